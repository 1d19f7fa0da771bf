//! `LCS`: a longest common subsequence of two strings, and among equals the one that Redis picks.
//!
//! The textbook table holds the answer's length for every pair of prefixes. Along a row that length
//! grows by at most one, so a cell needs one bit, and one addition computes 64 cells. The work is still
//! quadratic and is done with the slots locked, so we refuse what Redis refuses: strings whose table, at
//! its four bytes a cell, would exceed `proto-max-bulk-len`.

use super::string_of;
use crate::command::*;
use crate::keyspace::Db;

const NOT_STRINGS: CommandError =
    CommandError::fixed("ERR The specified keys must contain string values");
const LEN_WITH_IDX: CommandError =
    CommandError::fixed("ERR If you want both the length and indexes, please just use IDX.");
const TOO_LARGE: CommandError = CommandError::fixed(
    "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
);
const NO_MEMORY: CommandError =
    CommandError::fixed("ERR Insufficient memory, failed allocating transient memory for LCS");

const REDIS_CELL_SIZE: usize = 4;

pub const LCS: Command = Command::new("lcs", lcs)
    .summary("Returns the longest sequence of bytes that two strings both contain in order.")
    .since("7.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::String])
    .keys(&[KeySpec::range(1, 1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[
        Arg::key("key1"),
        Arg::key("key2"),
        Arg::token("LEN").optional(),
        Arg::token("IDX").optional(),
        Arg::integer("min-match-len").after("MINMATCHLEN").optional(),
        Arg::token("WITHMATCHLEN").optional(),
    ]);

fn lcs(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key_a, key_b) = (args.bytes()?, args.bytes()?);
    let mut prefixes = |key| string_of(db.get(key)).map(|value| value.map_or(0, <[u8]>::len) + 1);
    let cells = prefixes(key_a).and_then(|a| Ok(a.saturating_mul(prefixes(key_b)?)));
    let cells = cells.map_err(|_| NOT_STRINGS)?;
    let options = Options::parse(args)?;
    if cells > db.max_string() / REDIS_CELL_SIZE {
        return Err(TOO_LARGE);
    }

    // `Db` lends one value at a time.
    let a = string_of(db.peek(key_a))?.unwrap_or_default().to_vec();
    let runs = common_runs(&a, string_of(db.peek(key_b))?.unwrap_or_default())?;
    let len = runs.iter().map(|run| run.len).sum();
    Ok(if options.idx {
        reply.map(|map| {
            write_runs(map.field("matches"), &runs, &options);
            map.field("len").count(len);
        })
    } else if options.len {
        reply.count(len)
    } else {
        reply.bulk(Vec::from_iter(
            runs.iter().rev().flat_map(|run| &a[run.in_a..][..run.len]).copied(),
        ))
    })
}

fn write_runs(reply: Reply<'_>, runs: &[Run], options: &Options) -> Replied {
    reply.array(|items| {
        for run in runs.iter().filter(|run| run.len >= options.min_match_len) {
            items.item().array(|parts| {
                for first in [run.in_a, run.in_b] {
                    parts.item().array(|ends| {
                        ends.item().count(first);
                        ends.item().count(first + run.len - 1);
                    });
                }
                if options.with_match_len {
                    parts.item().count(run.len);
                }
            });
        }
    })
}

#[derive(Default)]
struct Options {
    len: bool,
    idx: bool,
    min_match_len: usize,
    with_match_len: bool,
}

impl Options {
    fn parse(mut args: Args<'_>) -> Result<Options, CommandError> {
        let mut options = Options::default();
        while !args.is_empty() {
            if args.keyword("LEN") {
                options.len = true;
            } else if args.keyword("IDX") {
                options.idx = true;
            } else if args.keyword("MINMATCHLEN") {
                options.min_match_len = args.integer()?.try_into().unwrap_or(0);
            } else if args.keyword("WITHMATCHLEN") {
                options.with_match_len = true;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        if options.len && options.idx { Err(LEN_WITH_IDX) } else { Ok(options) }
    }
}

/// A part of the subsequence that is unbroken in both strings.
struct Run {
    in_a: usize,
    in_b: usize,
    len: usize,
}

/// The subsequence, last run first, found by walking back from the table's last cell.
fn common_runs(a: &[u8], b: &[u8]) -> Result<Vec<Run>, CommandError> {
    let table = Table::fill(a, b)?;
    let mut runs: Vec<Run> = vec![];
    let (mut end_a, mut end_b) = (a.len(), b.len());
    while end_a > 0 && end_b > 0 {
        let (in_a, in_b) = (end_a - 1, end_b - 1);
        if a[in_a] == b[in_b] {
            match runs.last_mut() {
                Some(run) if (run.in_a, run.in_b) == (end_a, end_b) => {
                    *run = Run { in_a, in_b, len: run.len + 1 };
                }
                _ => runs.push(Run { in_a, in_b, len: 1 }),
            }
            (end_a, end_b) = (in_a, in_b);
        } else if table.can_spare(in_a, in_b) {
            end_b = in_b;
        } else {
            end_a = in_a;
        }
    }
    Ok(runs)
}

/// A row of bits for each byte of `a`, with a bit for each byte of `b`.
struct Table {
    words: Vec<u64>,
    words_per_row: usize,
}

impl Table {
    /// Whether `a[..=in_a]` has as much in common with `b[..in_b]` as with `b[..=in_b]`.
    fn can_spare(&self, in_a: usize, in_b: usize) -> bool {
        self.words[in_a * self.words_per_row + in_b / 64] >> (in_b % 64) & 1 == 1
    }

    /// A row's zeros are the columns where the length grows. The next byte of `a` pulls each zero back
    /// to the first match in the stretch of ones below it, and the last stretch yields a new zero. Adding
    /// the matches does that for all stretches at once: each carry runs from a match up to its zero.
    fn fill(a: &[u8], b: &[u8]) -> Result<Table, CommandError> {
        let words_per_row = b.len().div_ceil(64);
        let mut words = vec![];
        words.try_reserve_exact(a.len() * words_per_row).map_err(|_| NO_MEMORY)?;
        let mut row = vec![u64::MAX; words_per_row];
        // Only for bytes that occur in `a`, so these never outweigh the table.
        let mut places: [Option<Vec<u64>>; 256] = [const { None }; 256];
        for &byte in a {
            let places = places[usize::from(byte)].get_or_insert_with(|| places_of(byte, b));
            let mut carry = false;
            for (word, &matches) in row.iter_mut().zip(places.iter()) {
                let sum;
                (sum, carry) = word.carrying_add(*word & matches, carry);
                *word = sum | (*word & !matches);
            }
            words.extend_from_slice(&row);
        }
        Ok(Table { words, words_per_row })
    }
}

/// A bit for each byte of `text`, set where it is `wanted`.
fn places_of(wanted: u8, text: &[u8]) -> Vec<u64> {
    let word =
        |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 1 | u64::from(byte == wanted));
    text.chunks(64).map(word).collect()
}
