//! Fields as counters. A missing field counts as zero, and a field keeps its deadline.

use slotraft_proto::listpack::Element;
use slotraft_proto::long_double::LongDouble;
use slotraft_proto::number::parse_i64;

use crate::command::*;
use crate::commands::string::{NOT_FINITE, OVERFLOW};
use crate::keyspace::{Db, Event, Expiry};

const NOT_INTEGER: CommandError = CommandError::fixed("ERR hash value is not an integer");
const NOT_FLOAT: CommandError = CommandError::fixed("ERR hash value is not a float");
const INFINITE_INCREMENT: CommandError = CommandError::fixed("ERR value is NaN or Infinity");

pub const HINCRBY: Command = Command::new("hincrby", hincrby)
    .summary("Adds an integer to a field.")
    .since("2.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::string("field"), Arg::integer("increment")]);

fn hincrby(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, increment) = (args.bytes()?, args.bytes()?, args.integer()?);
    db.edit_hash(key, [name], &[Event::HIncrBy], |hash| {
        let spot = hash.view().find(name);
        let old = match hash.view().at(spot).map(|field| field.value) {
            Some(Element::Integer(old)) => old,
            Some(Element::Text(text)) => parse_i64(text).ok_or(NOT_INTEGER)?,
            None => 0,
        };
        let sum = old.checked_add(increment).ok_or(OVERFLOW)?;
        hash.set_at(spot, name, itoa::Buffer::new().format(sum).as_bytes(), Expiry::Keep);
        Ok(reply.integer(sum))
    })
}

pub const HINCRBYFLOAT: Command = Command::new("hincrbyfloat", hincrbyfloat)
    .summary("Adds a floating-point number to a field.")
    .since("2.6.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::string("field"), Arg::double("increment")]);

fn hincrbyfloat(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    let increment = LongDouble::parse(args.bytes()?).ok_or(CommandError::NOT_FLOAT)?;
    if !increment.is_finite() {
        return Err(INFINITE_INCREMENT);
    }
    let (sum, deadline) = db.edit_hash(key, [name], &[Event::HIncrByFloat], |hash| {
        let spot = hash.view().find(name);
        let field = hash.view().at(spot);
        let old = field.map_or(Some(LongDouble::ZERO), |it| it.value.with_bytes(LongDouble::parse));
        let sum = old.ok_or(NOT_FLOAT)?.checked_add(increment).ok_or(NOT_FINITE)?.to_string();
        let deadline = field.and_then(|field| field.deadline);
        hash.set_at(spot, name, sum.as_bytes(), Expiry::Keep);
        Ok((sum, deadline))
    })?;
    // Another server's arithmetic may differ, so the log holds the sum.
    match deadline {
        Some(_) => db.log_as(&[b"HSETEX", key, b"KEEPTTL", b"FIELDS", b"1", name, sum.as_bytes()]),
        None => db.log_as(&[b"HSET", key, name, sum.as_bytes()]),
    }
    Ok(reply.bulk(sum))
}
