//! Changing the inside of a list.

use slotraft_proto::listpack::Element;

use super::check_sizes;
use crate::command::*;
use crate::commands::bounds;
use crate::keyspace::{Db, Event};
use crate::types::list::{End, List};

const BAD_INDEX: CommandError = CommandError::fixed("ERR index out of range");

pub const LSET: Command = Command::new("lset", lset)
    .summary("Replaces the element at an index.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("index"), Arg::string("element")]);

fn lset(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_sizes(args.clone())?;
    db.edit::<List, _>(args.bytes()?, Event::LSet, |list| {
        let len = list.view().len();
        if len == 0 {
            return Err(CommandError::NO_SUCH_KEY);
        }
        let index = bounds::index(args.integer()?, len).ok_or(BAD_INDEX)?;
        list.set(index, args.bytes()?);
        Ok(reply.ok())
    })
}

pub const LINSERT: Command = Command::new("linsert", linsert)
    .summary("Adds an element next to the leftmost copy of another.")
    .since("2.2.0")
    .arity(Arity::Exactly(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[
        Arg::key("key"),
        Arg::one_of("where", &[Arg::token("BEFORE"), Arg::token("AFTER")]),
        Arg::string("pivot"),
        Arg::string("element"),
    ]);

fn linsert(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_sizes(args.clone())?;
    let (key, is_after) = (args.bytes()?, args.keyword("AFTER"));
    if !is_after && !args.keyword("BEFORE") {
        return Err(CommandError::SYNTAX);
    }
    let (pivot, element) = (Element::of(args.bytes()?), args.bytes()?);
    db.edit::<List, _>(key, Event::LInsert, |list| {
        let found = list.view().starting_at(0).position(|it| it == pivot);
        match found {
            Some(index) => list.insert(index + usize::from(is_after), element),
            None if list.view().len() > 0 => return Ok(reply.integer(-1)),
            None => {}
        }
        Ok(reply.count(list.view().len()))
    })
}

pub const LREM: Command = Command::new("lrem", lrem)
    .summary("Removes copies of an element: some from the left or the right, or all.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[Arg::key("key"), Arg::integer("count"), Arg::string("element")]);

fn lrem(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, count, element) = (args.bytes()?, bounds::negatable(&mut args)?, args.bytes()?);
    let most = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    db.edit::<List, _>(key, Event::LRem, |list| {
        Ok(reply.count(list.remove(element, End::by_sign(count), most)))
    })
}

pub const LTRIM: Command = Command::new("ltrim", ltrim)
    .summary("Keeps only the elements between two indexes, both included.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[Arg::key("key"), Arg::integer("start"), Arg::integer("stop")]);

fn ltrim(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, first, last) = (args.bytes()?, args.integer()?, args.integer()?);
    let kept_all = db.edit::<List, _>(key, Event::LTrim, |list| {
        let len = list.view().len();
        let kept = bounds::range(first, last, len);
        list.discard(End::Left, kept.start);
        list.discard(End::Right, len - kept.end);
        Ok(len > 0 && kept.len() == len)
    })?;
    if kept_all {
        db.raise(Event::LTrim, key);
    }
    Ok(reply.ok())
}
