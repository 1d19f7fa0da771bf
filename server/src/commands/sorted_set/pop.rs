//! Taking members from either end.

use super::{KEY, list};
use crate::command::*;
use crate::commands::blocking::first_present;
use crate::commands::bounds::{self, MultiPop};
use crate::keyspace::{Db, Event};
use crate::types::sorted_set::{End, Items, SortedSet};

const TAKE: &[KeyUse] = &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete];
const COUNT: Arg = Arg::integer("count").optional();

pub const ZPOPMIN: Command = Command::new("zpopmin", zpopmin)
    .summary("Removes and returns the members with the lowest scores.")
    .since("5.0.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[KeySpec::at(1, TAKE)])
    .args(&[KEY, COUNT]);

fn zpopmin(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    pop_from_key(db, args, reply, End::Min)
}

pub const ZPOPMAX: Command = Command::new("zpopmax", zpopmax)
    .summary("Removes and returns the members with the highest scores.")
    .since("5.0.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[KeySpec::at(1, TAKE)])
    .args(&[KEY, COUNT]);

fn zpopmax(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    pop_from_key(db, args, reply, End::Max)
}

fn pop_from_key(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, end: End) -> Outcome {
    let key = args.bytes()?;
    if args.len() > 1 {
        return Err(CommandError::SYNTAX);
    }
    match bounds::pop_count(&mut args)? {
        Some(count) => pop(db, key, end, count, |items| list(items, true, reply)),
        // Without a count the pair is flat, even in RESP3.
        None => pop(db, key, end, 1, |items| {
            reply.array(|out| {
                for item in items {
                    item.with_member(|member| out.field(member).double(item.score()));
                }
            })
        }),
    }
}

pub const ZMPOP: Command = Command::new("zmpop", zmpop)
    .summary("Removes and returns members from one end of the first sorted set that has any.")
    .since("7.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::SortedSet])
    .keys(&[KeySpec::counted(1, TAKE)])
    .args(&[
        Arg::integer("numkeys"),
        KEY.multiple(),
        Arg::one_of("where", &[Arg::token("MIN"), Arg::token("MAX")]),
        COUNT.after("COUNT"),
    ]);

fn zmpop(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, take_end)?;
    match first_present::<SortedSet>(db, keys)? {
        Some(key) => pop_named(db, key, end, count, reply),
        None => Ok(reply.null_array()),
    }
}

pub fn take_end(args: &mut Args<'_>) -> Result<End, CommandError> {
    args.choice(&[("MIN", End::Min), ("MAX", End::Max)]).ok_or(CommandError::SYNTAX)
}

/// Pops, and replies as `ZMPOP` does: with the key, and pairs that are nested in either protocol.
pub fn pop_named(db: &mut Db<'_>, key: &[u8], end: End, count: usize, reply: Reply<'_>) -> Outcome {
    pop(db, key, end, count, |items| {
        reply.array(|out| {
            out.field(key).array(|pairs| {
                for item in items {
                    pairs.item().array(|pair| {
                        item.with_member(|member| pair.field(member).double(item.score()));
                    });
                }
            });
        })
    })
}

/// Shows `answer` up to `count` items from one end, and then removes them.
#[inline]
pub fn pop(
    db: &mut Db<'_>,
    key: &[u8],
    end: End,
    count: usize,
    answer: impl FnOnce(Items<'_>) -> Replied,
) -> Outcome {
    let event = match end {
        End::Min => Event::ZPopMin,
        End::Max => Event::ZPopMax,
    };
    db.edit::<SortedSet, _>(key, event, |set| {
        let ranks = end.take(0..set.view().len(), 0, count);
        let replied = answer(set.view().items(ranks.clone(), end));
        set.remove_ranks(ranks);
        Ok(replied)
    })
}
