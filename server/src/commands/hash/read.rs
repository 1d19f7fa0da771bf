//! Reading fields by name, or all of them.

use super::{bulk, value_or_null};
use crate::command::*;
use crate::keyspace::Db;
use crate::types::hash::Field;

pub const HGET: Command = Command::new("hget", hget)
    .summary("Returns a field's value.")
    .since("2.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::string("field")]);

fn hget(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(value_or_null(reply, named(db, args)?))
}

/// Looks up a key and one of its fields.
#[inline]
fn named<'a>(db: &'a mut Db<'_>, mut args: Args<'_>) -> Result<Option<Field<'a>>, CommandError> {
    let (key, name) = (args.bytes()?, args.bytes()?);
    Ok(db.read_hash(key, [name])?.get(name))
}

pub const HMGET: Command = Command::new("hmget", hmget)
    .summary("Returns the values of several fields.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::string("field").multiple()]);

fn hmget(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    values(db, args.bytes()?, args, reply)
}

pub fn values<'a>(
    db: &mut Db<'_>,
    key: &[u8],
    names: impl Iterator<Item = &'a [u8]> + Clone,
    reply: Reply<'_>,
) -> Outcome {
    let hash = db.read_hash(key, names.clone())?;
    Ok(reply.array(|items| {
        for name in names {
            value_or_null(items.item(), hash.get(name));
        }
    }))
}

pub const HEXISTS: Command = Command::new("hexists", hexists)
    .summary("Says whether a hash has a field.")
    .since("2.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key"), Arg::string("field")]);

fn hexists(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.integer(named(db, args)?.is_some().into()))
}

pub const HSTRLEN: Command = Command::new("hstrlen", hstrlen)
    .summary("Returns how many bytes a field's value has.")
    .since("3.2.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key"), Arg::string("field")]);

fn hstrlen(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let field = named(db, args)?;
    Ok(reply.count(field.map_or(0, |field| field.value.with_bytes(<[u8]>::len))))
}

pub const HLEN: Command = Command::new("hlen", hlen)
    .summary("Counts a hash's fields.")
    .since("2.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key")]);

fn hlen(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.read_hash(args.bytes()?, [])?.len()))
}

pub const HGETALL: Command = Command::new("hgetall", hgetall)
    .summary("Returns every field with its value.")
    .since("2.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[Arg::key("key")]);

fn hgetall(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let hash = db.read_hash(args.bytes()?, [])?;
    Ok(reply.map(|items| {
        hash.for_each(|field| {
            bulk(items.item(), field.name);
            bulk(items.item(), field.value);
        })
    }))
}

pub const HKEYS: Command = Command::new("hkeys", hkeys)
    .summary("Returns the name of every field.")
    .since("2.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[Arg::key("key")]);

fn hkeys(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let hash = db.read_hash(args.bytes()?, [])?;
    Ok(reply.array(|items| {
        hash.for_each(|field| {
            bulk(items.item(), field.name);
        })
    }))
}

pub const HVALS: Command = Command::new("hvals", hvals)
    .summary("Returns the value of every field.")
    .since("2.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[Arg::key("key")]);

fn hvals(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let hash = db.read_hash(args.bytes()?, [])?;
    Ok(reply.array(|items| {
        hash.for_each(|field| {
            bulk(items.item(), field.value);
        })
    }))
}
