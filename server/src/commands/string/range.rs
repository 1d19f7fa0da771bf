//! Reading and changing part of a string. A change that would make it longer than
//! `proto-max-bulk-len` is refused before anything is allocated.

use super::{make_room, pad, string_of};
use crate::command::*;
use crate::keyspace::{Db, Event, Expiry};

const BAD_OFFSET: CommandError = CommandError::fixed("ERR offset is out of range");
const TOO_LONG: CommandError =
    CommandError::fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)");

pub const STRLEN: Command = Command::new("strlen", strlen)
    .summary("Counts the bytes in a string.")
    .since("2.2.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key")]);

fn strlen(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(string_of(db.get(args.bytes()?))?.map_or(0, <[u8]>::len)))
}

pub const GETRANGE: Command = Command::new("getrange", getrange)
    .summary("Returns the bytes of a string from one offset to another, both included.")
    .since("2.4.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::integer("start"), Arg::integer("end")]);

pub const SUBSTR: Command = Command::new("substr", getrange)
    .summary("The old name of GETRANGE.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::integer("start"), Arg::integer("end")]);

fn getrange(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, first, last) = (args.bytes()?, args.integer()?, args.integer()?);
    Ok(reply.bulk(slice(string_of(db.get(key))?.unwrap_or_default(), first, last)))
}

/// A negative offset counts from the end, and stops at the first byte.
fn slice(value: &[u8], first: i64, last: i64) -> &[u8] {
    // Both might stop there, which would hide that they were in the wrong order.
    if last < first && first < 0 {
        return b"";
    }
    let index = |offset: i64| match usize::try_from(offset) {
        Ok(index) => index,
        Err(_) => value.len().saturating_sub(offset.unsigned_abs() as usize),
    };
    value.get(index(first)..value.len().min(index(last) + 1)).unwrap_or_default()
}

pub const APPEND: Command = Command::new("append", append)
    .summary("Adds bytes to the end of a string, which starts empty if the key is new.")
    .since("2.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[Arg::key("key"), Arg::string("value")]);

fn append(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, suffix) = (args.bytes()?, args.bytes()?);
    let Some(len) = string_of(db.peek(key))?.map(<[u8]>::len) else {
        db.set(key, suffix, Expiry::Never, Event::Append);
        return Ok(reply.count(suffix.len()));
    };
    let end = checked_end(db, len, suffix)?;
    db.edit_string(key, Event::Append, |value| {
        make_room(value, end);
        value.extend_from_slice(suffix);
    })?;
    Ok(reply.count(end))
}

pub const SETRANGE: Command = Command::new("setrange", setrange)
    .summary("Writes bytes into a string at an offset, and fills any gap with zeros.")
    .since("2.2.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("offset"), Arg::string("value")]);

fn setrange(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, offset, patch) = (args.bytes()?, args.integer()?, args.bytes()?);
    let offset = usize::try_from(offset).map_err(|_| BAD_OFFSET)?;
    let len = string_of(db.peek(key))?.map_or(0, <[u8]>::len);
    if patch.is_empty() {
        return Ok(reply.count(len));
    }
    let end = checked_end(db, offset, patch)?;
    let len = len.max(end);
    db.check_room_to_pad(key, len)?;
    db.edit_string(key, Event::SetRange, |value| {
        pad(value, len);
        value[offset..end].copy_from_slice(patch);
    })?;
    Ok(reply.count(len))
}

/// Where `bytes` would end if written at `offset`.
fn checked_end(db: &Db<'_>, offset: usize, bytes: &[u8]) -> Result<usize, CommandError> {
    offset.checked_add(bytes.len()).filter(|&end| end <= db.max_string()).ok_or(TOO_LONG)
}
