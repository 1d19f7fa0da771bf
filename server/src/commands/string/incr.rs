//! Strings as counters. A missing key counts as zero, and a key keeps its deadline.
//!
//! A counter is stored as its digits: they are packed beside the key, and overwritten in place for as
//! long as their number stays the same.

use slotraft_proto::long_double::LongDouble;
use slotraft_proto::number::parse_i64;

use super::{store, string_of};
use crate::command::*;
use crate::keyspace::{Db, Event, Expiry};

pub const OVERFLOW: CommandError = CommandError::fixed("ERR increment or decrement would overflow");
const DECREMENT_OVERFLOW: CommandError = CommandError::fixed("ERR decrement would overflow");
pub const NOT_FINITE: CommandError =
    CommandError::fixed("ERR increment would produce NaN or Infinity");

pub const INCR: Command = Command::new("incr", incr)
    .summary("Adds one to a counter.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key")]);

fn incr(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    add(db, args.bytes()?, 1, reply)
}

pub const DECR: Command = Command::new("decr", decr)
    .summary("Takes one from a counter.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key")]);

fn decr(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    add(db, args.bytes()?, -1, reply)
}

pub const INCRBY: Command = Command::new("incrby", incrby)
    .summary("Adds an integer to a counter.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("increment")]);

fn incrby(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    add(db, args.bytes()?, args.integer()?, reply)
}

pub const DECRBY: Command = Command::new("decrby", decrby)
    .summary("Takes an integer from a counter.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("decrement")]);

fn decrby(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    add(db, args.bytes()?, args.integer()?.checked_neg().ok_or(DECREMENT_OVERFLOW)?, reply)
}

fn add(db: &mut Db<'_>, key: &[u8], increment: i64, reply: Reply<'_>) -> Outcome {
    let sum = stored_integer(db, key)?.checked_add(increment).ok_or(OVERFLOW)?;
    db.set(key, itoa::Buffer::new().format(sum).as_bytes(), Expiry::Keep, Event::IncrBy);
    Ok(reply.integer(sum))
}

pub const INCRBYFLOAT: Command = Command::new("incrbyfloat", incrbyfloat)
    .summary("Adds a floating-point number to a counter.")
    .since("2.6.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::double("increment")]);

fn incrbyfloat(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let old = stored_float(db, key)?;
    let increment = LongDouble::parse(args.bytes()?).ok_or(CommandError::NOT_FLOAT)?;
    let sum = old.checked_add(increment).ok_or(NOT_FINITE)?.to_string();
    store(db, key, sum.as_bytes(), Expiry::Keep, Event::IncrByFloat);
    Ok(reply.bulk(sum))
}

pub fn stored_integer(db: &mut Db<'_>, key: &[u8]) -> Result<i64, CommandError> {
    string_of(db.peek(key))?.map_or(Some(0), parse_i64).ok_or(CommandError::NOT_INTEGER)
}

pub fn stored_float(db: &mut Db<'_>, key: &[u8]) -> Result<LongDouble, CommandError> {
    string_of(db.peek(key))?
        .map_or(Some(LongDouble::ZERO), LongDouble::parse)
        .ok_or(CommandError::NOT_FLOAT)
}
