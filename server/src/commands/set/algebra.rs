//! Intersection, union and difference, to return or to store. Every key's type is checked, even when
//! the answer is already known to be empty.

use slotraft_proto::listpack::Element;

use crate::command::*;
use crate::commands::bounds;
use crate::keyspace::{Db, Event, Expiry};
use crate::types::set;
use crate::types::set::algebra::{Operands, difference, intersection, union};

const TOO_FEW_KEYS: CommandError =
    CommandError::fixed("ERR Number of keys can't be greater than number of args");

const KEYS: Arg = Arg::key("key").multiple();

pub const SINTER: Command = Command::new("sinter", sinter)
    .summary("Lists the members that all the sets have.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[KEYS]);

fn sinter(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let members = intersection(db.read_all(args)?);
    Ok(reply.set(|items| items.elements(members)))
}

pub const SINTERSTORE: Command = Command::new("sinterstore", sinterstore)
    .summary("Stores, as a new set, the members that all the sets have.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Set])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update]),
        KeySpec::from(2, &[KeyUse::Ro, KeyUse::Access]),
    ])
    .args(&[Arg::key("destination"), KEYS]);

fn sinterstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    store(db, args, reply, Event::SInterStore, |sets| intersection(sets).collect())
}

pub const SUNION: Command = Command::new("sunion", sunion)
    .summary("Lists the members that any of the sets has.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[KEYS]);

fn sunion(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let members = union(db.read_all(args)?);
    Ok(reply.set(|items| items.elements(members)))
}

pub const SUNIONSTORE: Command = Command::new("sunionstore", sunionstore)
    .summary("Stores, as a new set, the members that any of the sets has.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Set])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update]),
        KeySpec::from(2, &[KeyUse::Ro, KeyUse::Access]),
    ])
    .args(&[Arg::key("destination"), KEYS]);

fn sunionstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    store(db, args, reply, Event::SUnionStore, |sets| union(sets).collect())
}

pub const SDIFF: Command = Command::new("sdiff", sdiff)
    .summary("Lists the members that only the first set has.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[KEYS]);

fn sdiff(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let members = difference(db.read_all(args)?);
    Ok(reply.set(|items| items.elements(members)))
}

pub const SDIFFSTORE: Command = Command::new("sdiffstore", sdiffstore)
    .summary("Stores, as a new set, the members that only the first set has.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Set])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update]),
        KeySpec::from(2, &[KeyUse::Ro, KeyUse::Access]),
    ])
    .args(&[Arg::key("destination"), KEYS]);

fn sdiffstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    store(db, args, reply, Event::SDiffStore, |sets| difference(sets).collect())
}

fn store(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    event: Event,
    combine: fn(Operands<'_>) -> Vec<Element<'_>>,
) -> Outcome {
    let (destination, config) = (args.bytes()?, db.config());
    let members = combine(db.read_all(args)?);
    let (len, value) = (members.len(), set::build(members, config));
    db.put(destination, value, Expiry::Never, event);
    Ok(reply.count(len))
}

pub const SINTERCARD: Command = Command::new("sintercard", sintercard)
    .summary("Counts the members that all the sets have, up to a limit.")
    .since("7.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::counted(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::integer("numkeys"), KEYS, Arg::integer("limit").after("LIMIT").optional()]);

fn sintercard(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (keys, mut limit) = (bounds::counted_keys(&mut args, TOO_FEW_KEYS)?, usize::MAX);
    while args.keyword("LIMIT") {
        limit = bounds::limit(&mut args, bounds::NEGATIVE_LIMIT)?;
    }
    args.end()?;
    Ok(reply.count(intersection(db.read_all(keys)?).take(limit).count()))
}
