//! Reading members in order: `ZRANGE`, and the older commands that its options replaced.

use std::ops::Range;

use super::span::{
    By, MAX_MEMBER, MAX_SCORE, MIN_MEMBER, MIN_SCORE, START, STOP, Span, log_with_ranks,
};
use super::{DESTINATION, KEY, READ, SOURCE, WITHSCORES, list, read, store};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::View;
use crate::types::sorted_set::{Draft, End, SortedSet};

const LIMIT_BY_RANK: CommandError = CommandError::fixed(
    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
);
const SCORES_BY_MEMBER: CommandError =
    CommandError::fixed("ERR syntax error, WITHSCORES not supported in combination with BYLEX");

const SORT_BY: Arg =
    Arg::one_of("sortby", &[Arg::token("BYSCORE"), Arg::token("BYLEX")]).optional();
const REV: Arg = Arg::token("REV").optional();
const LIMIT: Arg =
    Arg::block("limit", &[Arg::integer("offset"), Arg::integer("count")]).after("LIMIT").optional();

/// What a command's name settles, so that its options may not.
#[derive(Clone, Copy)]
enum Form {
    Open,
    Storing,
    Fixed(By, End),
}

struct Query<'a> {
    span: Span<'a>,
    from: End,
    skipped: usize,
    count: usize,
    with_scores: bool,
}

impl<'a> Query<'a> {
    #[inline]
    fn parse(mut args: Args<'a>, form: Form) -> Result<Query<'a>, CommandError> {
        let (first, last) = (args.bytes()?, args.bytes()?);
        let (mut by, mut from) =
            if let Form::Fixed(by, from) = form { (Some(by), Some(from)) } else { (None, None) };
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        while !args.is_empty() {
            if !matches!(form, Form::Storing) && args.keyword("WITHSCORES") {
                with_scores = true;
            } else if args.len() > 2 && args.keyword("LIMIT") {
                (offset, count) = (args.integer()?, args.integer()?);
            } else if from.is_none() && args.keyword("REV") {
                from = Some(End::Max);
            } else if by.is_none() && args.keyword("BYSCORE") {
                by = Some(By::Score);
            } else if by.is_none() && args.keyword("BYLEX") {
                by = Some(By::Member);
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Min));
        match by {
            By::Rank if count != -1 => return Err(LIMIT_BY_RANK),
            By::Rank => offset = 0,
            By::Member if with_scores => return Err(SCORES_BY_MEMBER),
            _ => {}
        }
        // A negative offset skips everything, and a negative count takes everything.
        let [skipped, count] = [offset, count].map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        Ok(Query { span: Span::parse(by, first, last, from)?, from, skipped, count, with_scores })
    }

    #[inline]
    fn ranks(&self, set: View<'_, SortedSet>) -> Range<usize> {
        self.from.take(self.span.ranks(set), self.skipped, self.count)
    }
}

fn range(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, form: Form) -> Outcome {
    let (key, query) = (args.bytes()?, Query::parse(args, form)?);
    let set = read(db, key)?;
    Ok(list(set.items(query.ranks(set), query.from), query.with_scores, reply))
}

pub const ZRANGE: Command = Command::new("zrange", zrange)
    .summary("Lists in order the members between two ranks, scores or strings.")
    .since("1.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, Arg::string("start"), Arg::string("stop"), SORT_BY, REV, LIMIT, WITHSCORES]);

fn zrange(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Open)
}

pub const ZRANGESTORE: Command = Command::new("zrangestore", zrangestore)
    .summary("Stores under another key the members between two ranks, scores or strings.")
    .since("6.2.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::SortedSet])
    .keys(&[DESTINATION, SOURCE])
    .args(&[Arg::key("dst"), Arg::key("src"), MIN_MEMBER, MAX_MEMBER, SORT_BY, REV, LIMIT]);

fn zrangestore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (destination, key) = (args.bytes()?, args.bytes()?);
    let (query, set) = (Query::parse(args, Form::Storing)?, read(db, key)?);
    let ranks = query.ranks(set);
    let draft = Draft::from_iter(set.items(ranks.clone(), End::Min));
    if matches!(query.span, Span::Members(..))
        && (draft.len() > 0 || db.peek(destination).is_some())
    {
        log_with_ranks(db, &[b"ZRANGESTORE", destination, key], ranks);
    }
    Ok(store(db, destination, draft, Event::ZRangeStore, reply))
}

pub const ZREVRANGE: Command = Command::new("zrevrange", zrevrange)
    .summary("Lists the members between two ranks, counting from the highest score.")
    .since("1.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, START, STOP, WITHSCORES]);

fn zrevrange(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Fixed(By::Rank, End::Max))
}

pub const ZRANGEBYSCORE: Command = Command::new("zrangebyscore", zrangebyscore)
    .summary("Lists the members between two scores, lowest first.")
    .since("1.0.5")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MIN_SCORE, MAX_SCORE, WITHSCORES, LIMIT]);

fn zrangebyscore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Fixed(By::Score, End::Min))
}

pub const ZREVRANGEBYSCORE: Command = Command::new("zrevrangebyscore", zrevrangebyscore)
    .summary("Lists the members between two scores, highest first.")
    .since("2.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MAX_SCORE, MIN_SCORE, WITHSCORES, LIMIT]);

fn zrevrangebyscore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Fixed(By::Score, End::Max))
}

pub const ZRANGEBYLEX: Command = Command::new("zrangebylex", zrangebylex)
    .summary("Lists the members between two strings, where all scores are equal.")
    .since("2.8.9")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MIN_MEMBER, MAX_MEMBER, LIMIT]);

fn zrangebylex(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Fixed(By::Member, End::Min))
}

pub const ZREVRANGEBYLEX: Command = Command::new("zrevrangebylex", zrevrangebylex)
    .summary("Lists backwards the members between two strings, where all scores are equal.")
    .since("2.8.9")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[READ])
    .args(&[KEY, MAX_MEMBER, MIN_MEMBER, LIMIT]);

fn zrevrangebylex(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    range(db, args, reply, Form::Fixed(By::Member, End::Max))
}
