//! Reading sizes, scores and ranks, and members in no particular order.

use super::span::{By, MAX_MEMBER, MAX_SCORE, MIN_MEMBER, MIN_SCORE, Span};
use super::{KEY, MEMBER, READ, WITHSCORES, list, read};
use crate::command::*;
use crate::commands::cursor::{self, Page};
use crate::commands::sampling::Count;
use crate::keyspace::Db;
use crate::types::View;
use crate::types::sorted_set::{End, Item, SortedSet};

const WITHSCORE: Arg = Arg::token("WITHSCORE").optional();

pub const ZCARD: Command = Command::new("zcard", zcard)
    .summary("Counts the members of a sorted set.")
    .since("1.2.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[KEY]);

fn zcard(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(read(db, args.bytes()?)?.len()))
}

pub const ZSCORE: Command = Command::new("zscore", zscore)
    .summary("Returns a member's score.")
    .since("1.2.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MEMBER]);

fn zscore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.double_or_null(read(db, args.bytes()?)?.score(args.bytes()?)))
}

pub const ZMSCORE: Command = Command::new("zmscore", zmscore)
    .summary("Returns the scores of several members.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MEMBER.multiple()]);

fn zmscore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let set = read(db, args.bytes()?)?;
    Ok(reply.array(|items| {
        for member in args {
            items.item().double_or_null(set.score(member));
        }
    }))
}

pub const ZRANK: Command = Command::new("zrank", zrank)
    .summary("Returns a member's place, counting from 0 at the lowest score.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MEMBER, WITHSCORE]);

fn zrank(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    rank(db, args, reply, End::Min, ZRANK.name)
}

pub const ZREVRANK: Command = Command::new("zrevrank", zrevrank)
    .summary("Returns a member's place, counting from 0 at the highest score.")
    .since("2.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MEMBER, WITHSCORE]);

fn zrevrank(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    rank(db, args, reply, End::Max, ZREVRANK.name)
}

fn rank(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, from: End, name: &str) -> Outcome {
    let (key, member) = (args.bytes()?, args.bytes()?);
    if args.len() > 1 {
        return Err(CommandError::arity(name));
    }
    let with_score = args.keyword("WITHSCORE");
    args.end()?;
    let set = read(db, key)?;
    let Some((rank, score)) = set.rank(member) else {
        return Ok(if with_score { reply.null_array() } else { reply.null() });
    };
    let rank = if from == End::Min { rank } else { set.len() - 1 - rank };
    if !with_score {
        return Ok(reply.count(rank));
    }
    Ok(reply.array(|items| {
        items.item().count(rank);
        items.item().double(score);
    }))
}

pub const ZCOUNT: Command = Command::new("zcount", zcount)
    .summary("Counts the members between two scores.")
    .since("2.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MIN_SCORE, MAX_SCORE]);

fn zcount(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    count(db, args, reply, By::Score)
}

pub const ZLEXCOUNT: Command = Command::new("zlexcount", zlexcount)
    .summary("Counts the members between two strings, where all scores are equal.")
    .since("2.8.9")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MIN_MEMBER, MAX_MEMBER]);

fn zlexcount(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    count(db, args, reply, By::Member)
}

fn count(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, by: By) -> Outcome {
    let (key, span) = (args.bytes()?, Span::parse(by, args.bytes()?, args.bytes()?, End::Min)?);
    Ok(reply.count(span.ranks(read(db, key)?).len()))
}

pub const ZRANDMEMBER: Command = Command::new("zrandmember", zrandmember)
    .summary("Picks members at random. A negative count allows repeats.")
    .since("6.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .tips(&["nondeterministic_output"])
    .args(&[KEY, Arg::block("options", &[Arg::integer("count"), WITHSCORES]).optional()]);

fn zrandmember(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    if args.is_empty() {
        return Ok(match db.read::<SortedSet>(key)? {
            Some(set) => set.at(fastrand::usize(..set.len())).with_member(|it| reply.bulk(it)),
            None => reply.null(),
        });
    }
    let (count, with_scores) = (Count::parse(&mut args)?, args.keyword("WITHSCORES"));
    args.end()?;
    if with_scores {
        count.check_for_pairs()?;
    }
    let size = |item: Item<'_>| item.with_member(<[u8]>::len);
    let picks = match read(db, key)? {
        set @ View::Packed(..) => count.among(set.iter(), size)?,
        set @ View::Large(_) => count.by_index(set.len(), |rank| set.at(rank), size)?,
    };
    Ok(list(picks.into_iter(), with_scores, reply))
}

pub const ZSCAN: Command = Command::new("zscan", zscan)
    .summary("Lists some members and their scores, with a cursor from which to list more.")
    .since("2.8.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .tips(&["nondeterministic_output"])
    .args(&[KEY, cursor::CURSOR, cursor::MATCH, cursor::COUNT]);

fn zscan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, cursor, mut page) = (args.bytes()?, cursor::parse(&mut args)?, Page::default());
    let Some(set) = db.read::<SortedSet>(key)? else { return Ok(page.reply(0, reply)) };
    let options = cursor::Options::parse(args)?;
    let next = set.scan(cursor, options.count, |member, score| {
        if options.matches(member) {
            page.push(member);
            page.push(score);
        }
    });
    Ok(page.reply(next, reply))
}
