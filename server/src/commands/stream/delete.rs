//! Deleting entries by their ids.

use slotraft_proto::number::parse_i64;

use super::trim::{REFERENCES, take_references};
use super::{GROUP, KEY, edit, ids, stream_of, write_each};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::stream::{References, Stream};

const BAD_NUMIDS: CommandError =
    CommandError::fixed("ERR Number of IDs must be a positive integer");
const TOO_FEW_IDS: CommandError =
    CommandError::fixed("ERR The `numids` parameter must match the number of arguments");

pub const IDS: Arg =
    Arg::block("ids", &[Arg::integer("numids"), Arg::string("id").multiple()]).after("IDS");

/// What `XDELEX` and `XACKDEL` answer for an id.
#[derive(Clone, Copy)]
enum Fate {
    Unknown = -1,
    Deleted = 1,
    StillNeeded = 2,
}

pub const XDEL: Command = Command::new("xdel", xdel)
    .summary("Deletes entries from a stream, and counts them.")
    .since("5.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[KEY, Arg::string("id").multiple()]);

fn xdel(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let ids = match ids::all(args) {
        Ok(ids) => ids,
        Err(error) => return db.inspect::<Stream>(key)?.map_or(Ok(reply.count(0)), |_| Err(error)),
    };
    edit(db, key, Event::XDel, |stream, deleted| {
        *deleted = ids.filter(|&id| stream.entries.delete(id)).count();
        Ok(reply.count(*deleted))
    })
}

pub const XDELEX: Command = Command::new("xdelex", xdelex)
    .summary("Deletes entries from a stream, with a choice about groups that still refer to them.")
    .since("8.2.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[KEY, REFERENCES, IDS]);

fn xdelex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    delete(db, key, None, args, reply)
}

pub const XACKDEL: Command = Command::new("xackdel", xackdel)
    .summary("Acknowledges entries for a group, and deletes them as XDELEX does.")
    .since("8.2.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update, KeyUse::Delete])])
    .args(&[KEY, GROUP, REFERENCES, IDS]);

fn xackdel(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, group) = (args.bytes()?, args.bytes()?);
    db.raise_if_missing(key);
    delete(db, key, Some(group), args, reply)
}

/// Given a group, it deletes only what it can acknowledge there first.
fn delete(
    db: &mut Db<'_>,
    key: &[u8],
    group: Option<&[u8]>,
    args: Args<'_>,
    reply: Reply<'_>,
) -> Outcome {
    let found = stream_of(db.inspect(key)?)
        .is_some_and(|stream| group.is_none_or(|group| stream.groups.contains_key(group)));
    let (references, texts) = parse(args)?;
    if !found {
        return Ok(write_each(texts, reply, |_, reply| reply.integer(Fate::Unknown as i64)));
    }
    let ids = ids::all(texts)?;
    let (replied, shrank) =
        edit(db, key, Event::Unnamed, |Stream { entries, groups, .. }, changes| {
            let len = entries.len();
            let replied = write_each(ids, reply, |id, reply| {
                let acknowledged =
                    group.and_then(|name| Some(groups.get_mut(name)?.acknowledge(id)));
                let fate = if acknowledged == Some(false) {
                    Fate::Unknown
                } else if !references.release(id, groups, changes) {
                    Fate::StillNeeded
                } else if entries.delete(id) || acknowledged.is_some() {
                    Fate::Deleted
                } else {
                    Fate::Unknown
                };
                *changes +=
                    usize::from(acknowledged == Some(true) || matches!(fate, Fate::Deleted));
                reply.integer(fate as i64)
            });
            Ok((replied, entries.len() < len))
        })?;
    if shrank {
        db.raise(Event::XDel, key);
    }
    Ok(replied)
}

/// The policy, and the arguments that are ids.
fn parse(mut args: Args<'_>) -> Result<(References, std::iter::Take<Args<'_>>), CommandError> {
    let (mut references, mut ids) = (None, None);
    while !args.is_empty() {
        if args.len() >= 2 && args.keyword("IDS") {
            let count = parse_i64(args.bytes()?).filter(|&count| count > 0).ok_or(BAD_NUMIDS)?;
            ids = Some(args.clone().take(count as usize));
            args.nth(count as usize - 1).ok_or(TOO_FEW_IDS)?;
        } else if !take_references(&mut args, &mut references) {
            return Err(CommandError::SYNTAX);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(CommandError::SYNTAX)?))
}
