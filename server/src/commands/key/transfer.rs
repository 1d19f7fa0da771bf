//! Giving a value another name or another database. It keeps its deadline.
//!
//! A key has the same slot in every database, so its one lock covers a move between them.

use crate::command::*;
use crate::keyspace::{Db, Event};

const SAME_KEY: CommandError =
    CommandError::fixed("ERR source and destination objects are the same");
const NOT_32_BITS: CommandError =
    CommandError::fixed("ERR value is out of range, value must between -2147483648 and 2147483647");
const NO_MOVE_IN_CLUSTER: CommandError =
    CommandError::fixed("ERR MOVE is not allowed in cluster mode");

pub const RENAME: Command = Command::new("rename", rename)
    .summary("Gives a key another name, and deletes whatever had that name.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete]),
        KeySpec::at(2, &[KeyUse::Ow, KeyUse::Update]),
    ])
    .args(&[Arg::key("key"), Arg::key("newkey")]);

fn rename(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, new_key) = (args.bytes()?, args.bytes()?);
    db.peek(key).ok_or(CommandError::NO_SUCH_KEY)?;
    if key != new_key {
        db.relocate(key, db.index(), new_key);
    }
    Ok(reply.ok())
}

pub const RENAMENX: Command = Command::new("renamenx", renamenx)
    .summary("Gives a key another name, unless that name is taken.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete]),
        KeySpec::at(2, &[KeyUse::Ow, KeyUse::Insert]),
    ])
    .args(&[Arg::key("key"), Arg::key("newkey")]);

fn renamenx(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, new_key) = (args.bytes()?, args.bytes()?);
    db.peek(key).ok_or(CommandError::NO_SUCH_KEY)?;
    let moved = db.peek(new_key).is_none() && db.relocate(key, db.index(), new_key);
    Ok(reply.count(moved.into()))
}

pub const MOVE: Command = Command::new("move", move_key)
    .summary("Moves a key to another database, unless it exists there.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("db")]);

fn move_key(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if db.config().cluster_enabled {
        return Err(NO_MOVE_IN_CLUSTER);
    }
    let (key, target) = (args.bytes()?, take_database(db, &mut args)?);
    if target == db.index() {
        return Err(SAME_KEY);
    }
    let moved = is_free(db, target, key) && db.relocate(key, target, key);
    Ok(reply.count(moved.into()))
}

pub const COPY: Command = Command::new("copy", copy)
    .summary("Copies a value to another key, which may be in another database.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Keyspace])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access]),
        KeySpec::at(2, &[KeyUse::Ow, KeyUse::Update]),
    ])
    .args(&[
        Arg::key("source"),
        Arg::key("destination"),
        Arg::integer("destination-db").after("DB").optional(),
        Arg::token("REPLACE").optional(),
    ]);

fn copy(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (source, destination) = (args.bytes()?, args.bytes()?);
    let (mut target, mut replaces) = (db.index(), false);
    while !args.is_empty() {
        if args.keyword("DB") {
            target = take_database(db, &mut args)?;
        } else if args.keyword("REPLACE") {
            replaces = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    if (source, db.index()) == (destination, target) {
        return Err(SAME_KEY);
    }
    db.raise_if_missing(source);
    if (replaces || is_free(db, target, destination))
        && let Some((value, expiry)) = db.duplicate(source).map_err(CommandError::general)?
    {
        db.in_database(target, |db| db.put(destination, value, expiry, Event::CopyTo));
        return Ok(reply.count(1));
    }
    Ok(reply.count(0))
}

fn take_database(db: &Db<'_>, args: &mut Args<'_>) -> Result<usize, CommandError> {
    super::database::existing(db, i32::try_from(args.integer()?).map_err(|_| NOT_32_BITS)?)
}

fn is_free(db: &mut Db<'_>, database: usize, key: &[u8]) -> bool {
    db.in_database(database, |db| db.peek(key).is_none())
}
