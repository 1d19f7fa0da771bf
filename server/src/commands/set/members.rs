//! Adding, removing, testing and listing members.

use slotraft_proto::listpack::Element;

use crate::command::*;
use crate::commands::cursor::{self, Options, Page};
use crate::keyspace::{Db, Event};
use crate::types::View;
use crate::types::set::Set;

const MEMBER: Arg = Arg::string("member");

fn has(set: Option<View<'_, Set>>, member: &[u8]) -> bool {
    set.is_some_and(|set| set.contains(Element::Text(member)))
}

pub const SADD: Command = Command::new("sadd", sadd)
    .summary("Adds members to a set, and counts those that are new.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[Arg::key("key"), MEMBER.multiple()]);

fn sadd(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    db.edit::<Set, _>(args.bytes()?, Event::SAdd, |set| Ok(reply.count(set.add(args))))
}

pub const SREM: Command = Command::new("srem", srem)
    .summary("Removes members from a set, and counts those that were in it.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[Arg::key("key"), MEMBER.multiple()]);

fn srem(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    db.edit::<Set, _>(args.bytes()?, Event::SRem, |set| {
        Ok(reply.count(args.filter(|it| set.remove(it)).count()))
    })
}

pub const SMOVE: Command = Command::new("smove", smove)
    .summary("Moves a member from one set to another.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete]),
        KeySpec::at(2, &[KeyUse::Rw, KeyUse::Insert]),
    ])
    .args(&[Arg::key("source"), Arg::key("destination"), MEMBER]);

fn smove(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (source, destination, member) = (args.bytes()?, args.bytes()?, args.bytes()?);
    // Without a source, the destination may have any type.
    let Some(set) = db.inspect::<Set>(source)? else { return Ok(reply.count(0)) };
    let is_member = has(Some(set), member);
    db.inspect::<Set>(destination)?;
    if is_member && source != destination {
        db.edit::<Set, _>(source, Event::SRem, |set| Ok(set.remove(member)))?;
        db.edit::<Set, _>(destination, Event::SAdd, |set| Ok(set.add([member].into_iter())))?;
    }
    Ok(reply.count(is_member.into()))
}

pub const SCARD: Command = Command::new("scard", scard)
    .summary("Counts a set's members.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key")]);

fn scard(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.read::<Set>(args.bytes()?)?.map_or(0, |set| set.len())))
}

pub const SISMEMBER: Command = Command::new("sismember", sismember)
    .summary("Says whether a string is in a set.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key"), MEMBER]);

fn sismember(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(has(db.read(args.bytes()?)?, args.bytes()?).into()))
}

pub const SMISMEMBER: Command = Command::new("smismember", smismember)
    .summary("Says for each of several strings whether it is in a set.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), MEMBER.multiple()]);

fn smismember(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let set = db.read(args.bytes()?)?;
    Ok(reply.array(|items| args.for_each(|member| _ = items.item().count(has(set, member).into()))))
}

pub const SMEMBERS: Command = Command::new("smembers", smembers)
    .summary("Lists all of a set's members.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output_order"])
    .args(&[Arg::key("key")]);

fn smembers(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let set = db.read::<Set>(args.bytes()?)?;
    Ok(reply.set(|items| set.into_iter().for_each(|set| items.elements(set.iter()))))
}

pub const SSCAN: Command = Command::new("sscan", sscan)
    .summary("Lists some of a set's members, with a cursor from which to list more.")
    .since("2.8.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key"), cursor::CURSOR, cursor::MATCH, cursor::COUNT]);

fn sscan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, cursor, mut page) = (args.bytes()?, cursor::parse(&mut args)?, Page::default());
    let Some(set) = db.read::<Set>(key)? else { return Ok(page.reply(0, reply)) };
    let options = Options::parse(args)?;
    if let View::Large(set) = set {
        let next = options.scan(set.table(), cursor, |entry| page.push(entry.key()));
        return Ok(page.reply(next, reply));
    }
    for member in set.iter() {
        member.with_bytes(|text| {
            if options.matches(text) {
                page.push(text);
            }
        });
    }
    Ok(page.reply(0, reply))
}
