//! Reading a whole string. The reply is written straight from the entry, before any change to it.

use super::options::{Lifetime, Options, TIME_OR_PERSIST};
use super::string_of;
use crate::command::*;
use crate::commands::key::deadline;
use crate::keyspace::{Db, Expiry};

pub const GET: Command = Command::new("get", get)
    .summary("Returns the string that a key holds.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key")]);

fn get(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(string_of(db.get(args.bytes()?))?))
}

pub const GETDEL: Command = Command::new("getdel", getdel)
    .summary("Deletes a key, and returns the string that it held.")
    .since("6.2.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .args(&[Arg::key("key")]);

fn getdel(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let replied = reply.bulk_or_null(string_of(db.get(key))?);
    deadline::delete(db, key);
    Ok(replied)
}

pub const GETEX: Command = Command::new("getex", getex)
    .summary("Returns the string that a key holds, and sets or drops its deadline.")
    .since("6.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), TIME_OR_PERSIST]);

fn getex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, now) = (args.bytes()?, db.now());
    let lifetime = match Options::parse(args)? {
        Options { lifetime: Some(Lifetime::KeepTtl), .. } => return Err(CommandError::SYNTAX),
        Options { must_exist: None, comparison: None, get: false, lifetime } => lifetime,
        _ => return Err(CommandError::SYNTAX),
    };
    let Some(value) = string_of(db.get(key))? else { return Ok(reply.null()) };
    let expiry = lifetime.unwrap_or(Lifetime::KeepTtl).expiry(now, GETEX.name)?;
    let replied = reply.bulk(value);
    match expiry {
        Expiry::Keep => {}
        Expiry::Never => _ = deadline::clear(db, key),
        Expiry::At(deadline) => deadline::expire_at(db, key, deadline),
    }
    Ok(replied)
}
