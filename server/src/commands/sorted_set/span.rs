//! The three ways to name a part of a sorted set, and the ranks that each comes to.

use std::ops::Range;

use slotraft_proto::double;
use slotraft_proto::number::parse_i64;

use crate::command::{Arg, CommandError};
use crate::commands::bounds;
use crate::keyspace::Db;
use crate::types::View;
use crate::types::sorted_set::{End, SortedSet};

const NOT_SCORES: CommandError = CommandError::fixed("ERR min or max is not a float");
const NOT_MEMBERS: CommandError = CommandError::fixed("ERR min or max not valid string range item");

pub const MIN_SCORE: Arg = Arg::double("min");
pub const MAX_SCORE: Arg = Arg::double("max");
pub const MIN_MEMBER: Arg = Arg::string("min");
pub const MAX_MEMBER: Arg = Arg::string("max");
pub const START: Arg = Arg::integer("start");
pub const STOP: Arg = Arg::integer("stop");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Member,
}

pub enum Span<'a> {
    /// Both included, and counted from this end.
    Ranks(i64, i64, End),
    Scores(Cut<f64>, Cut<f64>),
    Members(Cut<&'a [u8]>, Cut<&'a [u8]>),
}

/// A place between values.
#[derive(Clone, Copy)]
pub enum Cut<T> {
    BeforeAll,
    Before(T),
    After(T),
    AfterAll,
}

impl<T> Cut<T> {
    /// Where a span stops at this end, if it includes `value` or leaves it out.
    fn at(value: T, is_included: bool, end: End) -> Cut<T> {
        if is_included == (end == End::Min) { Cut::Before(value) } else { Cut::After(value) }
    }
}

fn score_cut(text: &[u8], end: End) -> Result<Cut<f64>, CommandError> {
    let excluded = text.strip_prefix(b"(");
    let score = double::parse_lenient(excluded.unwrap_or(text)).ok_or(NOT_SCORES)?;
    Ok(Cut::at(score, excluded.is_none(), end))
}

fn member_cut(text: &[u8], end: End) -> Result<Cut<&[u8]>, CommandError> {
    match text {
        [b'-'] | [b'-', 0, ..] => Ok(Cut::BeforeAll),
        [b'+'] | [b'+', 0, ..] => Ok(Cut::AfterAll),
        [bracket @ (b'[' | b'('), member @ ..] => Ok(Cut::at(member, *bracket == b'[', end)),
        _ => Err(NOT_MEMBERS),
    }
}

/// Logs `command` with a span that names these ranks.
pub fn log_with_ranks(db: &mut Db<'_>, command: &[&[u8]], ranks: Range<usize>) {
    let bounds = if ranks.is_empty() { [1, 0] } else { [ranks.start, ranks.end - 1] };
    let [first, last] = bounds.map(|rank| rank.to_string());
    db.log_as(&[command, &[first.as_bytes(), last.as_bytes()]].concat());
}

impl<'a> Span<'a> {
    /// `first` is the bound that lies towards `from`.
    #[inline]
    pub fn parse(by: By, first: &'a [u8], last: &'a [u8], from: End) -> Result<Self, CommandError> {
        let (min, max) = if from == End::Min { (first, last) } else { (last, first) };
        let rank = |text| parse_i64(text).ok_or(CommandError::NOT_INTEGER);
        Ok(match by {
            By::Rank => Span::Ranks(rank(first)?, rank(last)?, from),
            By::Score => Span::Scores(score_cut(min, End::Min)?, score_cut(max, End::Max)?),
            By::Member => Span::Members(member_cut(min, End::Min)?, member_cut(max, End::Max)?),
        })
    }

    #[inline]
    pub fn ranks(&self, set: View<'_, SortedSet>) -> Range<usize> {
        let len = set.len();
        let [start, end] = match *self {
            Span::Ranks(first, last, from) => {
                let counted = bounds::range(first, last, len);
                return from.take(0..len, counted.start, counted.len());
            }
            Span::Scores(min, max) => [min, max].map(|cut| match cut {
                Cut::BeforeAll | Cut::Before(f64::NEG_INFINITY) => 0,
                Cut::AfterAll | Cut::After(f64::INFINITY) => len,
                Cut::Before(bound) => set.count_by_score(|score| score < bound),
                Cut::After(bound) => set.count_by_score(|score| score <= bound),
            }),
            Span::Members(min, max) => [min, max].map(|cut| match cut {
                Cut::BeforeAll => 0,
                Cut::AfterAll => len,
                Cut::Before(bound) => set.count_by_member(|member| member < bound),
                Cut::After(bound) => set.count_by_member(|member| member <= bound),
            }),
        };
        start..end.max(start)
    }
}
