//! Storing a whole string: `SET`, and the older commands that its options replaced.

use super::compare::{IFDEQ, IFDNE, IFEQ, IFNE};
use super::options::{Lifetime, Options, TIME_OR_KEEPTTL};
use super::{store, string_of};
use crate::command::*;
use crate::commands::key::deadline::TimeForm;
use crate::keyspace::{Db, Event, Expiry};

const CONDITION: Arg =
    Arg::one_of("condition", &[Arg::token("NX"), Arg::token("XX"), IFEQ, IFNE, IFDEQ, IFDNE])
        .optional();

pub const SET: Command = Command::new("set", set)
    .summary("Stores a string under a key, whatever the key held.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update, KeyUse::VariableFlags])])
    .key_uses(set_key_uses)
    .args(&[
        Arg::key("key"),
        Arg::string("value"),
        CONDITION,
        Arg::token("GET").optional(),
        TIME_OR_KEEPTTL,
    ]);

fn set_key_uses(args: Args<'_>) -> &'static [KeyUse] {
    let options = args.skip(2);
    let has = |word: &str| options.clone().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    if has("GET") {
        &[KeyUse::Rw, KeyUse::Access, KeyUse::Update]
    } else if ["IFEQ", "IFNE", "IFDEQ", "IFDNE"].into_iter().any(has) {
        &[KeyUse::Rw, KeyUse::Update]
    } else {
        &[KeyUse::Ow, KeyUse::Update]
    }
}

fn set(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, value) = (args.bytes()?, args.bytes()?);
    if !args.is_empty() {
        return set_with(db, key, value, Options::parse(args)?, reply);
    }
    // The hot path: one lookup, and the log takes the request's own bytes.
    db.set(key, value, Expiry::Never, Event::Set);
    Ok(reply.ok())
}

fn set_with(
    db: &mut Db<'_>,
    key: &[u8],
    value: &[u8],
    options: Options<'_>,
    reply: Reply<'_>,
) -> Outcome {
    let expiry = options.replacing_expiry(db.now(), SET.name)?;
    let mut allowed = options.must_exist.is_none_or(|wanted| db.peek(key).is_some() == wanted);
    if allowed && let Some(comparison) = options.comparison {
        allowed = comparison.holds(string_of(db.peek(key))?)?;
    }
    let replied = match (options.get, allowed) {
        (true, _) => reply.bulk_or_null(string_of(db.get(key))?),
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    };
    if allowed {
        store(db, key, value, expiry, Event::Set);
    }
    Ok(replied)
}

pub const GETSET: Command = Command::new("getset", getset)
    .summary("Stores a string, and returns the one that it replaces.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::string("value")]);

fn getset(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_with(db, args.bytes()?, args.bytes()?, Options { get: true, ..Options::default() }, reply)
}

pub const SETNX: Command = Command::new("setnx", setnx)
    .summary("Stores a string, unless the key exists.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ow, KeyUse::Insert])])
    .args(&[Arg::key("key"), Arg::string("value")]);

fn setnx(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, value) = (args.bytes()?, args.bytes()?);
    let is_new = db.peek(key).is_none();
    if is_new {
        db.set(key, value, Expiry::Never, Event::Set);
    }
    Ok(reply.integer(is_new.into()))
}

pub const SETEX: Command = Command::new("setex", setex)
    .summary("Stores a string that expires after a number of seconds.")
    .since("2.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("seconds"), Arg::string("value")]);

fn setex(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_timed(db, args, reply, TimeForm::Seconds, SETEX.name)
}

pub const PSETEX: Command = Command::new("psetex", psetex)
    .summary("Stores a string that expires after a number of milliseconds.")
    .since("2.6.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("milliseconds"), Arg::string("value")]);

fn psetex(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_timed(db, args, reply, TimeForm::Millis, PSETEX.name)
}

fn set_timed(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    form: TimeForm,
    command: &str,
) -> Outcome {
    let (key, time, value) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let expiry = Lifetime::Timed(form, time).expiry(db.now(), command)?;
    store(db, key, value, expiry, Event::Set);
    Ok(reply.ok())
}
