//! Pops that wait for a sorted set to exist.

use super::pop::{pop, pop_named, take_end};
use crate::command::*;
use crate::commands::blocking::{self, COUNTED_KEYS, KEYS_BEFORE_TIMEOUT, TIMEOUT, first_or_wait};
use crate::commands::bounds::MultiPop;
use crate::keyspace::Db;
use crate::types::sorted_set::{End, SortedSet};

pub const BZPOPMIN: Command =
    Command::new("bzpopmin", |db, args, reply| pop_one(db, args, reply, End::Min))
        .summary(
            "Removes and returns the lowest member of the first sorted set that has one, or waits.",
        )
        .since("5.0.0")
        .arity(Arity::AtLeast(3))
        .flags(&[Flag::Write, Flag::Blocking, Flag::Fast])
        .acl(&[Acl::SortedSet])
        .keys(KEYS_BEFORE_TIMEOUT)
        .args(&[Arg::key("key").multiple(), TIMEOUT]);

pub const BZPOPMAX: Command = Command {
    name: "bzpopmax",
    handler: Handler::Data(|db, args, reply| pop_one(db, args, reply, End::Max)),
    summary: "Removes and returns the highest member of the first sorted set that has one, or waits.",
    ..BZPOPMIN
};

fn pop_one(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>, end: End) -> Outcome {
    let (keys, timeout) = blocking::keys_and_timeout(db, args)?;
    let Some(key) = first_or_wait::<SortedSet>(db, keys, timeout)? else {
        return Ok(reply.null_array());
    };
    pop(db, key, end, 1, |items| {
        reply.array(|out| {
            out.item().bulk(key);
            for item in items {
                item.with_member(|member| out.field(member).double(item.score()));
            }
        })
    })
}

pub const BZMPOP: Command = Command::new("bzmpop", bzmpop)
    .summary("Pops as ZMPOP does, or waits for one of the sorted sets to exist.")
    .since("7.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Blocking])
    .acl(&[Acl::SortedSet])
    .keys(COUNTED_KEYS)
    .args(&[
        TIMEOUT,
        Arg::integer("numkeys"),
        Arg::key("key").multiple(),
        Arg::one_of("where", &[Arg::token("MIN"), Arg::token("MAX")]),
        Arg::integer("count").after("COUNT").optional(),
    ]);

fn bzmpop(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let seconds = args.bytes()?;
    let MultiPop { keys, end, count } = MultiPop::parse(args, take_end)?;
    match first_or_wait::<SortedSet>(db, keys, blocking::timeout(db, seconds)?)? {
        Some(key) => pop_named(db, key, end, count, reply),
        None => Ok(reply.null_array()),
    }
}
