//! Strings.

use crate::command::*;
use crate::keyspace::{Db, Expiry};
use crate::value::ValueRef;

pub const FAMILY: Family = Family { group: "string", commands: &[GET, SET] };

const GET: Command = Command::new("get", get)
    .summary("Returns the string that a key holds.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key")]);

fn get(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(match db.get(args.bytes()?).map(|entry| entry.value()) {
        Some(ValueRef::String(bytes)) => reply.bulk(bytes),
        None => reply.null(),
    })
}

const SET: Command = Command::new("set", set)
    .summary("Stores a string under a key, whatever the key held.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update, KeyUse::VariableFlags])])
    .args(&[Arg::key("key"), Arg::string("value")]);

fn set(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, value) = (args.bytes()?, args.bytes()?);
    args.end()?;
    db.set(key, ValueRef::String(value), Expiry::Never);
    Ok(reply.ok())
}
