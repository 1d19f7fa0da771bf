//! Asking whether keys exist, and deleting them. No command here looks inside a value.

use crate::command::*;
use crate::keyspace::{Db, Event};

pub const DEL: Command = Command::new("del", del)
    .summary("Deletes keys, and counts those that existed.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::from(1, &[KeyUse::Rm, KeyUse::Delete])])
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .args(&[Arg::key("key").multiple()]);

pub const UNLINK: Command = Command::new("unlink", del)
    .summary("Deletes keys as DEL does: either frees large values in the background.")
    .since("4.0.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::from(1, &[KeyUse::Rm, KeyUse::Delete])])
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .args(&[Arg::key("key").multiple()]);

fn del(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(args.filter(|key| db.remove(key, Event::Del)).count()))
}

pub const EXISTS: Command = Command::new("exists", exists)
    .summary("Counts the given keys that exist, each as often as it is named.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro])])
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .args(&[Arg::key("key").multiple()]);

pub const TOUCH: Command = Command::new("touch", touch)
    .summary("Marks keys as just used, and counts those that exist.")
    .since("3.2.1")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro])])
    .tips(&["request_policy:multi_shard", "response_policy:agg_sum"])
    .args(&[Arg::key("key").multiple()]);

fn exists(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(args.filter(|key| db.glance(key).is_some()).count()))
}

fn touch(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.touching(|db| args.filter(|key| db.get(key).is_some()).count())))
}

pub const TYPE: Command = Command::new("type", type_of)
    .summary("Names the kind of value that a key holds.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key")]);

fn type_of(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.status(db.glance(args.bytes()?).map_or("none", |entry| entry.value().kind().name())))
}
