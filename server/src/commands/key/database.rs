//! Listing, counting, deleting and swapping all of a database's keys.
//!
//! These commands name no key, so they run as the roamer. `SCAN` holds one slot at a time; the others
//! hold every slot, and so see or change the keyspace at one instant.

use slotraft_proto::glob;

use crate::command::*;
use crate::commands::cursor::{self, Options, Page};
use crate::keyspace::Db;

const NO_SWAP_IN_CLUSTER: CommandError =
    CommandError::fixed("ERR SWAPDB is not allowed in cluster mode");

const FLUSH_TYPE: Arg =
    Arg::one_of("flush-type", &[Arg::token("ASYNC"), Arg::token("SYNC")]).optional();

pub const KEYS: Command = Command::new("keys", keys)
    .summary("Lists, in one reply, every key that fits a glob pattern.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "nondeterministic_output_order"])
    .args(&[Arg::new("pattern", ArgKind::Pattern)]);

fn keys(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let pattern = cursor::pattern(args.bytes()?)?;
    Ok(reply.array(|items| {
        db.for_each(|entry| {
            if glob::matches(pattern, entry.key()) {
                items.item().bulk(entry.key());
            }
        });
    }))
}

pub const SCAN: Command = Command::new("scan", scan)
    .summary("Lists some keys, with a cursor from which to list more.")
    .since("2.8.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
    .args(&[
        cursor::CURSOR,
        cursor::MATCH,
        cursor::COUNT,
        Arg::string("type").after("TYPE").optional(),
    ]);

fn scan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (cursor, mut type_name) = (cursor::parse(&mut args)?, None);
    let options = Options::parse_with(args, |args| {
        let is_type = args.keyword("TYPE");
        if is_type {
            type_name = Some(args.bytes()?);
        }
        Ok(is_type)
    })?;
    let mut page = Page::default();
    let next = db.scan(cursor, options.count, |entry| {
        let own_type = entry.value().kind().name().as_bytes();
        if type_name.is_none_or(|wanted| wanted.eq_ignore_ascii_case(own_type))
            && options.matches(entry.key())
        {
            page.push(entry.key());
        }
    });
    Ok(page.reply(next, reply))
}

pub const RANDOMKEY: Command = Command::new("randomkey", randomkey)
    .summary("Returns a random key of the selected database.")
    .arity(Arity::Exactly(1))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .tips(&["request_policy:all_shards", "response_policy:special", "nondeterministic_output"]);

fn randomkey(db: &mut Db<'_>, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(db.random_key()))
}

pub const DBSIZE: Command = Command::new("dbsize", dbsize)
    .summary("Counts the keys in the selected database.")
    .arity(Arity::Exactly(1))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .tips(&["request_policy:all_shards", "response_policy:agg_sum"]);

fn dbsize(db: &mut Db<'_>, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.key_count()))
}

pub const FLUSHDB: Command = Command::new("flushdb", flushdb)
    .summary("Deletes every key in the selected database.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
    .args(&[FLUSH_TYPE]);

fn flushdb(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_flush_type(args)?;
    db.flush();
    Ok(reply.ok())
}

pub const FLUSHALL: Command = Command::new("flushall", flushall)
    .summary("Deletes every key in every database.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
    .args(&[FLUSH_TYPE]);

fn flushall(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_flush_type(args)?;
    db.flush_all();
    Ok(reply.ok())
}

/// Both types do the same: the keys go at once, and their memory in the background.
fn check_flush_type(mut args: Args<'_>) -> Result<(), CommandError> {
    if !args.keyword("ASYNC") {
        args.keyword("SYNC");
    }
    args.end()
}

pub const SWAPDB: Command = Command::new("swapdb", swapdb)
    .summary("Exchanges the contents of two databases.")
    .since("4.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .args(&[Arg::integer("index1"), Arg::integer("index2")]);

fn swapdb(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if db.config().cluster_enabled {
        return Err(NO_SWAP_IN_CLUSTER);
    }
    let mut take = |which: &str| {
        let index = args.integer().ok().and_then(|index| i32::try_from(index).ok());
        index.ok_or_else(|| CommandError::general(format_args!("invalid {which} DB index")))
    };
    let (first, second) = (take("first")?, take("second")?);
    db.swap(existing(db, first)?, existing(db, second)?);
    Ok(reply.ok())
}

pub(super) fn existing(db: &Db<'_>, index: i32) -> Result<usize, CommandError> {
    let index = usize::try_from(index).ok().filter(|&index| index < db.databases());
    index.ok_or(CommandError::NO_SUCH_DATABASE)
}
