//! Reading a key's deadline.

use super::deadline::TimeForm;
use crate::command::*;
use crate::keyspace::Db;

pub const NO_DEADLINE: i64 = -1;
const NO_KEY: i64 = -2;

pub const TTL: Command = Command::new("ttl", ttl)
    .summary("Returns the seconds that a key has left.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key")]);

fn ttl(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadline(db, args, reply, TimeForm::Seconds)
}

pub const PTTL: Command = Command::new("pttl", pttl)
    .summary("Returns the milliseconds that a key has left.")
    .since("2.6.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key")]);

fn pttl(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadline(db, args, reply, TimeForm::Millis)
}

pub const EXPIRETIME: Command = Command::new("expiretime", expiretime)
    .summary("Returns a key's deadline as a Unix time in seconds.")
    .since("7.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key")]);

fn expiretime(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadline(db, args, reply, TimeForm::UnixSeconds)
}

pub const PEXPIRETIME: Command = Command::new("pexpiretime", pexpiretime)
    .summary("Returns a key's deadline as a Unix time in milliseconds.")
    .since("7.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key")]);

fn pexpiretime(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadline(db, args, reply, TimeForm::UnixMillis)
}

fn read_deadline(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, form: TimeForm) -> Outcome {
    let now = db.now();
    Ok(reply.integer(match db.glance(args.bytes()?) {
        Some(entry) => entry.deadline().map_or(NO_DEADLINE, |deadline| form.time(deadline, now)),
        None => NO_KEY,
    }))
}
