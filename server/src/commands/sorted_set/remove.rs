//! Removing members by name or by range.

use super::span::{
    By, MAX_MEMBER, MAX_SCORE, MIN_MEMBER, MIN_SCORE, START, STOP, Span, log_with_ranks,
};
use super::{KEY, MEMBER};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::sorted_set::{End, SortedSet};

const DELETE: KeySpec = KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete]);

pub const ZREM: Command = Command::new("zrem", zrem)
    .summary("Removes members from a sorted set.")
    .since("1.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[DELETE])
    .args(&[KEY, MEMBER.multiple()]);

fn zrem(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    db.edit::<SortedSet, _>(args.bytes()?, Event::ZRem, |set| {
        Ok(reply.count(args.filter(|member| set.remove(member)).count()))
    })
}

pub const ZREMRANGEBYRANK: Command = Command::new("zremrangebyrank", zremrangebyrank)
    .summary("Removes the members between two ranks.")
    .since("2.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::SortedSet])
    .keys(&[DELETE])
    .args(&[KEY, START, STOP]);

fn zremrangebyrank(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    remove_span(db, args, reply, By::Rank)
}

pub const ZREMRANGEBYSCORE: Command = Command::new("zremrangebyscore", zremrangebyscore)
    .summary("Removes the members between two scores.")
    .since("1.2.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::SortedSet])
    .keys(&[DELETE])
    .args(&[KEY, MIN_SCORE, MAX_SCORE]);

fn zremrangebyscore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    remove_span(db, args, reply, By::Score)
}

pub const ZREMRANGEBYLEX: Command = Command::new("zremrangebylex", zremrangebylex)
    .summary("Removes the members between two strings, where all scores are equal.")
    .since("2.8.9")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::SortedSet])
    .keys(&[DELETE])
    .args(&[KEY, MIN_MEMBER, MAX_MEMBER]);

fn zremrangebylex(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    remove_span(db, args, reply, By::Member)
}

fn remove_span(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, by: By) -> Outcome {
    let (key, span) = (args.bytes()?, Span::parse(by, args.bytes()?, args.bytes()?, End::Min)?);
    let event = match by {
        By::Rank => Event::ZRemRangeByRank,
        By::Score => Event::ZRemRangeByScore,
        By::Member => Event::ZRemRangeByLex,
    };
    let ranks = db.edit::<SortedSet, _>(key, event, |set| {
        let ranks = span.ranks(set.view());
        set.remove_ranks(ranks.clone());
        Ok(ranks)
    })?;
    if by == By::Member && !ranks.is_empty() {
        log_with_ranks(db, &[b"ZREMRANGEBYRANK", key], ranks.clone());
    }
    Ok(reply.count(ranks.len()))
}
