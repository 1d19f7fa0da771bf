//! Indexes, ranges and counts, as the commands of several collections state them.

use std::iter::Take;
use std::ops::Range;

use crate::command::{Args, CommandError};

const NOT_NEGATABLE: CommandError = CommandError::fixed(
    "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807",
);
const NEGATIVE: CommandError = CommandError::fixed("ERR value is out of range, must be positive");
const NO_KEYS: CommandError = CommandError::fixed("ERR numkeys should be greater than 0");
const NO_COUNT: CommandError = CommandError::fixed("ERR count should be greater than 0");
pub const NEGATIVE_LIMIT: CommandError = CommandError::fixed("ERR LIMIT can't be negative");

/// A negative index counts from the end.
#[inline]
fn from_start(index: i64, len: usize) -> i64 {
    if index < 0 { index + len as i64 } else { index }
}

/// The item that `index` names, if there is one.
#[inline]
pub fn index(index: i64, len: usize) -> Option<usize> {
    usize::try_from(from_start(index, len)).ok().filter(|&index| index < len)
}

/// The items from `first` to `last`, both included. It is `0..0` if there are none.
#[inline]
pub fn range(first: i64, last: i64, len: usize) -> Range<usize> {
    let (first, last) = (from_start(first, len).max(0), from_start(last, len).min(len as i64 - 1));
    if first <= last { first as usize..last as usize + 1 } else { 0..0 }
}

/// Takes an integer whose sign chooses a direction.
pub fn negatable(args: &mut Args<'_>) -> Result<i64, CommandError> {
    Some(args.integer()?).filter(|&number| number != i64::MIN).ok_or(NOT_NEGATABLE)
}

/// Takes an integer. `error` is for one that is too small, and also for what is not a number.
pub fn at_least(
    args: &mut Args<'_>,
    least: usize,
    error: CommandError,
) -> Result<usize, CommandError> {
    let number = slotraft_proto::number::parse_i64(args.bytes()?);
    number.and_then(|it| usize::try_from(it).ok()).filter(|&it| it >= least).ok_or(error)
}

/// Takes a limit, where zero means that there is none.
pub fn limit(args: &mut Args<'_>, error: CommandError) -> Result<usize, CommandError> {
    at_least(args, 0, error).map(|limit| if limit == 0 { usize::MAX } else { limit })
}

/// Takes the count that may follow the key of `LPOP`, `SPOP` or `ZPOPMIN`.
#[inline]
pub fn pop_count(args: &mut Args<'_>) -> Result<Option<usize>, CommandError> {
    if Args::is_empty(args) { Ok(None) } else { at_least(args, 0, NEGATIVE).map(Some) }
}

/// Takes `numkeys` and that many keys. `too_few` is for a request that ends before they do.
pub fn counted_keys<'a>(
    args: &mut Args<'a>,
    too_few: CommandError,
) -> Result<Take<Args<'a>>, CommandError> {
    let count = at_least(args, 1, NO_KEYS)?;
    let keys = args.clone().take(count);
    args.nth(count - 1).map(|_| keys).ok_or(too_few)
}

/// The arguments of `LMPOP` and `ZMPOP`: `numkeys key... end [COUNT count]`.
pub struct MultiPop<'a, End> {
    pub keys: Take<Args<'a>>,
    pub end: End,
    pub count: usize,
}

impl<'a, End> MultiPop<'a, End> {
    pub fn parse(
        mut args: Args<'a>,
        take_end: impl FnOnce(&mut Args<'a>) -> Result<End, CommandError>,
    ) -> Result<Self, CommandError> {
        let keys = counted_keys(&mut args, CommandError::SYNTAX)?;
        let end = take_end(&mut args)?;
        let count = if args.keyword("COUNT") { at_least(&mut args, 1, NO_COUNT)? } else { 1 };
        args.end().map(|()| MultiPop { keys, end, count })
    }
}
