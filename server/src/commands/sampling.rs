//! The random picks of `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER`.
//!
//! A positive count asks for distinct items, and at most all. A negative one asks for exactly that
//! many, with repeats, so a short request can ask for a reply of any size. Redis builds it until memory
//! runs out. We refuse more than [`MAX_REPEATS`] picks, or more than [`MAX_REPEATED_BYTES`] in them.
//!
//! Each way to pick takes a `size`, which says roughly how many bytes an item adds to the reply.

use ahash::AHashSet;
use fastrand::Rng;

use super::bounds;
use crate::command::{Args, CommandError};
use crate::table::{Entry, Table};

const OUT_OF_RANGE: CommandError = CommandError::fixed("ERR value is out of range");

const MAX_REPEATS: usize = 10_000_000;
const MAX_REPEATED_BYTES: usize = 1 << 30;
/// Guessing finds distinct items quickly while no more than one in this many is wanted.
const FEW: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Distinct(usize),
    Repeating(usize),
}

impl Count {
    pub fn parse(args: &mut Args<'_>) -> Result<Count, CommandError> {
        let count = bounds::negatable(args)?;
        let picks = count.unsigned_abs() as usize;
        Ok(if count < 0 { Count::Repeating(picks) } else { Count::Distinct(picks) })
    }

    /// For `WITHVALUES` and `WITHSCORES`, with which twice the count must be an integer too.
    pub fn check_for_pairs(self) -> Result<(), CommandError> {
        let (Count::Distinct(picks) | Count::Repeating(picks)) = self;
        if picks > i64::MAX as usize / 2 { Err(OUT_OF_RANGE) } else { Ok(()) }
    }

    /// Picks from items that can only be walked, such as a listpack's. Distinct picks keep their order.
    pub fn among<T: Copy>(
        self,
        items: impl Iterator<Item = T>,
        size: impl Fn(T) -> usize,
    ) -> Result<Vec<T>, CommandError> {
        let items = Vec::from_iter(items);
        self.by_index(items.len(), |index| items[index], size)
    }

    /// Picks from `len` items that `get` finds by their index.
    pub fn by_index<T: Copy>(
        self,
        len: usize,
        mut get: impl FnMut(usize) -> T,
        size: impl Fn(T) -> usize,
    ) -> Result<Vec<T>, CommandError> {
        let mut rng = Rng::new();
        match self {
            _ if len == 0 => Ok(vec![]),
            Count::Repeating(picks) => repeat(picks, || get(rng.usize(..len)), size),
            Count::Distinct(picks) if picks > len / FEW => {
                Ok(select(picks, len, 0..len).map(get).collect())
            }
            Count::Distinct(picks) => {
                let mut indexes = guess(picks, || rng.usize(..len), |index| index);
                indexes.sort_unstable();
                Ok(indexes.into_iter().map(get).collect())
            }
        }
    }

    pub fn in_table(
        self,
        table: &Table,
        size: impl Fn(&Entry) -> usize,
    ) -> Result<Vec<&Entry>, CommandError> {
        let mut rng = Rng::new();
        let probe = || table.at(table.random(&mut rng).expect("the table is not empty"));
        match self {
            _ if table.is_empty() => Ok(vec![]),
            Count::Repeating(picks) => repeat(picks, probe, size),
            Count::Distinct(picks) if picks > table.len() / FEW => {
                Ok(select(picks, table.len(), table.iter()).collect())
            }
            Count::Distinct(picks) => {
                Ok(guess(picks, probe, |entry| std::ptr::from_ref(entry).addr()))
            }
        }
    }
}

fn repeat<T: Copy>(
    picks: usize,
    probe: impl FnMut() -> T,
    size: impl Fn(T) -> usize,
) -> Result<Vec<T>, CommandError> {
    if picks > MAX_REPEATS {
        return Err(OUT_OF_RANGE);
    }
    let mut room = MAX_REPEATED_BYTES;
    let admit = |item| {
        room = room.checked_sub(size(item)).ok_or(OUT_OF_RANGE)?;
        Ok(item)
    };
    std::iter::repeat_with(probe).take(picks).map(admit).collect()
}

/// Walks `len` items once, and keeps each with the chance that leaves `picks` of them in the end.
fn select<T>(
    mut picks: usize,
    mut len: usize,
    items: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
    let mut rng = Rng::new();
    items.filter(move |_| {
        let is_kept = rng.usize(..len) < picks;
        (picks, len) = (picks - usize::from(is_kept), len - 1);
        is_kept
    })
}

fn guess<T: Copy>(picks: usize, probe: impl FnMut() -> T, id: impl Fn(T) -> usize) -> Vec<T> {
    let mut seen = AHashSet::with_capacity(picks);
    std::iter::repeat_with(probe).filter(|&item| seen.insert(id(item))).take(picks).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinct_picks_are_distinct_and_even() {
        fastrand::seed(1);
        for picks in [2, 8] {
            let mut tally = [0usize; 12];
            for _ in 0..3000 {
                let picked = Count::Distinct(picks).among(0..12, |_| 1).unwrap();
                assert!(picked.len() == picks && picked.is_sorted_by(|a, b| a < b));
                picked.into_iter().for_each(|index| tally[index] += 1);
            }
            assert!(tally.iter().all(|times| times.abs_diff(250 * picks) < 120), "{tally:?}");
        }
    }

    #[test]
    fn repeats_are_bounded_in_number_and_in_bytes() {
        let pick = |picks, size| Count::Repeating(picks).among(0..1, |_| size);
        assert_eq!(pick(2, MAX_REPEATED_BYTES / 2), Ok(vec![0, 0]));
        assert_eq!(pick(3, MAX_REPEATED_BYTES / 2), Err(OUT_OF_RANGE));
        assert_eq!(pick(MAX_REPEATS + 1, 0), Err(OUT_OF_RANGE));
    }
}
