//! Setting and deleting fields. Setting one drops its deadline.

use super::{DATA, pairs};
use crate::command::*;
use crate::keyspace::{Db, Event, Expiry};

pub const HSET: Command = Command::new("hset", hset)
    .summary("Sets fields, and returns how many are new.")
    .since("2.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), DATA]);

fn hset(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(set_all(db, args, HSET.name)?))
}

pub const HMSET: Command = Command::new("hmset", hmset)
    .summary("Sets fields. It is the older form of HSET.")
    .since("2.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), DATA]);

fn hmset(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_all(db, args, HMSET.name)?;
    Ok(reply.ok())
}

#[inline]
fn set_all(db: &mut Db<'_>, mut args: Args<'_>, command: &str) -> Result<usize, CommandError> {
    let key = args.bytes()?;
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::arity(command));
    }
    db.edit_hash(key, args.clone().step_by(2), &[Event::HSet], |hash| {
        hash.expect(args.clone());
        Ok(pairs(args).map(|(name, value)| usize::from(hash.set(name, value, Expiry::Never))).sum())
    })
}

pub const HSETNX: Command = Command::new("hsetnx", hsetnx)
    .summary("Sets a field unless it exists.")
    .since("2.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[Arg::key("key"), Arg::string("field"), Arg::string("value")]);

fn hsetnx(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, value) = (args.bytes()?, args.bytes()?, args.bytes()?);
    db.edit_hash(key, [name], &[Event::HSet], |hash| {
        let spot = hash.view().find(name);
        if spot.is_vacant() {
            hash.set_at(spot, name, value, Expiry::Never);
        }
        Ok(reply.integer(spot.is_vacant().into()))
    })
}

pub const HDEL: Command = Command::new("hdel", hdel)
    .summary("Deletes fields, and the key with the last of them.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[Arg::key("key"), Arg::string("field").multiple()]);

fn hdel(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    // Only events need the list, which takes an allocation.
    let (key, lists) = (args.bytes()?, db.raises_events());
    let (count, _) = db.edit_some_fields(key, args.clone(), Event::HDel, |hash, listed| {
        let deleted = args.filter(|name| hash.remove(name));
        deleted.inspect(|&name| listed.extend(lists.then_some(name))).count()
    })?;
    Ok(reply.count(count))
}
