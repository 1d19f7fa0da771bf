//! Pops and moves that wait for a list to exist.

use super::pop::{ENDS, move_element, pop_with_key, take_end};
use super::pop_event;
use crate::blocking::Wait;
use crate::command::*;
use crate::commands::blocking::{self, COUNTED_KEYS, KEYS_BEFORE_TIMEOUT, TIMEOUT, first_or_wait};
use crate::commands::bounds::MultiPop;
use crate::keyspace::Db;
use crate::types::list::{End, List};
use crate::value::Kind;

pub const BLPOP: Command = Command::new("blpop", |db, args, reply| pop(db, args, reply, End::Left))
    .summary("Removes and returns the leftmost element of the first list that has one, or waits.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Blocking])
    .acl(&[Acl::List])
    .keys(KEYS_BEFORE_TIMEOUT)
    .args(&[Arg::key("key").multiple(), TIMEOUT]);

pub const BRPOP: Command = Command {
    name: "brpop",
    handler: Handler::Data(|db, args, reply| pop(db, args, reply, End::Right)),
    summary: "Removes and returns the rightmost element of the first list that has one, or waits.",
    ..BLPOP
};

fn pop(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>, end: End) -> Outcome {
    let (keys, timeout) = blocking::keys_and_timeout(db, args)?;
    let Some(key) = first_or_wait::<List>(db, keys, timeout)? else {
        return Ok(reply.null_array());
    };
    db.edit::<List, _>(key, pop_event(end), |list| {
        let element = list.view().outermost(end).expect("a list is never empty");
        let replied = reply.array(|pair| _ = pair.field(key).element(element));
        list.discard(end, 1);
        Ok(replied)
    })
}

pub const BLMPOP: Command = Command::new("blmpop", blmpop)
    .summary("Pops as LMPOP does, or waits for one of the lists to exist.")
    .since("7.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Blocking])
    .acl(&[Acl::List])
    .keys(COUNTED_KEYS)
    .args(&[
        TIMEOUT,
        Arg::integer("numkeys"),
        Arg::key("key").multiple(),
        Arg::one_of("where", ENDS),
        Arg::integer("count").after("COUNT").optional(),
    ]);

fn blmpop(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let seconds = args.bytes()?;
    let MultiPop { keys, end, count } = MultiPop::parse(args, take_end)?;
    match first_or_wait::<List>(db, keys, blocking::timeout(db, seconds)?)? {
        Some(key) => pop_with_key(db, key, end, count, reply),
        None => Ok(reply.null_array()),
    }
}

pub const BLMOVE: Command = Command::new("blmove", blmove)
    .summary("Moves an element as LMOVE does, or waits for the source to exist.")
    .since("6.2.0")
    .arity(Arity::Exactly(6))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Blocking])
    .acl(&[Acl::List])
    .keys(super::pop::LMOVE.keys)
    .args(&[
        Arg::key("source"),
        Arg::key("destination"),
        Arg::one_of("wherefrom", ENDS),
        Arg::one_of("whereto", ENDS),
        TIMEOUT,
    ]);

fn blmove(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let keys = (args.bytes()?, args.bytes()?);
    let ends = (take_end(&mut args)?, take_end(&mut args)?);
    move_or_wait(db, keys, ends, args.bytes()?, reply)
}

pub const BRPOPLPUSH: Command = Command {
    name: "brpoplpush",
    handler: Handler::Data(brpoplpush),
    summary: "Moves an element as RPOPLPUSH does, or waits for the source to exist.",
    since: "2.2.0",
    arity: Arity::Exactly(4),
    args: &[Arg::key("source"), Arg::key("destination"), TIMEOUT],
    ..BLMOVE
};

fn brpoplpush(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let keys = (args.bytes()?, args.bytes()?);
    move_or_wait(db, keys, (End::Right, End::Left), args.bytes()?, reply)
}

fn move_or_wait(
    db: &mut Db<'_>,
    (source, destination): (&[u8], &[u8]),
    (from, to): (End, End),
    seconds: &[u8],
    reply: Reply<'_>,
) -> Outcome {
    let timeout = blocking::timeout(db, seconds)?;
    Ok(match move_element(db, source, from, destination, to)? {
        Some(element) => reply.bulk(element),
        None if db.wait_for(Wait::new([source], Kind::List, timeout)) => reply.null_array(),
        None => reply.null(),
    })
}
