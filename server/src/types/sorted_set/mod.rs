//! Sorted sets: members in order of their scores, and of their bytes where scores are equal.
//!
//! A *rank* is a place in that order, from 0. Every range of scores or members is first turned into a
//! range of ranks, which is then counted, walked or removed.
//!
//! The form never shows in the data, since a replica's settings may choose another. So a score is never
//! NaN or -0: Redis keeps the sign of zero, but only in its large form.

mod draft;
mod large;
mod members;
mod packed;
mod slab;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use slotraft_proto::double;
use slotraft_proto::listpack::{self, Element};

use super::{Collection, Edit, FormMut, View};
use crate::value::{Kind, Packing, Value};

pub use draft::{Draft, RDB_TYPES, load};
pub use large::SortedSet;

/// No setting keeps a set packed beyond this.
const MAX_PACKED_SIZE: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Moved,
}

/// A member with its score.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    member: Element<'a>,
    score: Score<'a>,
}

#[derive(Clone, Copy)]
enum Score<'a> {
    Packed(Element<'a>),
    Number(f64),
}

impl Item<'_> {
    #[inline]
    pub fn with_member<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        self.member.with_bytes(read)
    }

    #[inline]
    pub fn score(self) -> f64 {
        match self.score {
            Score::Packed(stored) => packed::score(stored),
            Score::Number(score) => score,
        }
    }
}

pub struct Items<'a>(Cursor<'a>);

enum Cursor<'a> {
    Packed { pairs: packed::Pairs<'a>, left: usize, from: End },
    Large(large::Walk<'a>),
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        match &mut self.0 {
            Cursor::Packed { pairs, left, from } => {
                *left = left.checked_sub(1)?;
                let (member, score) =
                    if *from == End::Min { pairs.next()? } else { pairs.next_back()? };
                Some(Item { member, score: Score::Packed(score) })
            }
            Cursor::Large(walk) => {
                let (member, score) = walk.next()?;
                Some(Item { member: Element::Text(member), score: Score::Number(score) })
            }
        }
    }
}

impl End {
    /// The first `count` of `ranks` from this end, after `skipped` others.
    #[inline]
    pub fn take(self, ranks: Range<usize>, skipped: usize, count: usize) -> Range<usize> {
        let skipped = skipped.min(ranks.len());
        let count = count.min(ranks.len() - skipped);
        match self {
            End::Min => ranks.start + skipped..ranks.start + skipped + count,
            End::Max => ranks.end - skipped - count..ranks.end - skipped,
        }
    }
}

/// Turns -0 into 0, and leaves any other score as it is.
#[inline]
fn storable(score: f64) -> f64 {
    score + 0.0
}

/// Makes room by growing to the allocator's next size, which is about a fifth more rather than double.
#[inline]
fn reserve_tightly<T>(items: &mut Vec<T>, more: usize) {
    if items.len() + more > items.capacity() {
        let size = (items.len() + more) * size_of::<T>();
        let size = size.next_multiple_of(((1usize << size.ilog2()) / 4).max(16));
        items.reserve_exact(size / size_of::<T>() - items.len());
    }
}

impl Collection for SortedSet {
    const KIND: Kind = Kind::SortedSet;

    fn empty() -> Value {
        Value::Packed(Packing::SortedSet, listpack::EMPTY.to_vec())
    }
}

impl<'a> View<'a, SortedSet> {
    /// What a missing key reads as.
    pub const NO_SCORES: Self = View::Packed(Packing::SortedSet, &listpack::EMPTY);

    #[inline]
    pub fn len(self) -> usize {
        match self {
            View::Packed(_, bytes) => packed::len(bytes),
            View::Large(set) => set.members().len(),
        }
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            View::Packed(_, bytes) => packed::find(bytes, member).map(|found| found.score),
            View::Large(set) => set.members().find(member).map(|(_, score)| score),
        }
    }

    /// The member's rank and score.
    #[inline]
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            View::Packed(_, bytes) => packed::find(bytes, member).map(|it| (it.rank, it.score)),
            View::Large(set) => set.rank(member),
        }
    }

    /// The items at these ranks, which must exist.
    #[inline]
    pub fn items(self, ranks: Range<usize>, from: End) -> Items<'a> {
        Items(match self {
            View::Packed(_, bytes) => {
                let pairs = packed::skip_to(bytes, &ranks, from);
                Cursor::Packed { pairs, left: ranks.len(), from }
            }
            View::Large(set) => Cursor::Large(set.walk(ranks, from)),
        })
    }

    pub fn iter(self) -> Items<'a> {
        self.items(0..self.len(), End::Min)
    }

    pub fn at(self, rank: usize) -> Item<'a> {
        self.items(rank..rank + 1, End::Min).next().expect("the rank exists")
    }

    /// How many scores pass `test`, which must hold for all that are below one that it holds for.
    #[inline]
    pub fn count_by_score(self, test: impl Fn(f64) -> bool) -> usize {
        match self {
            View::Packed(_, bytes) => packed::partition(bytes, |(_, it)| test(packed::score(it))).0,
            View::Large(set) => set.count_by_score(test),
        }
    }

    /// As [`Self::count_by_score`], for members. Under unequal scores they may be out of order, and then
    /// the count depends on the form, and on the shape of the tree.
    pub fn count_by_member(self, test: impl Fn(&[u8]) -> bool) -> usize {
        match self {
            View::Packed(_, bytes) => packed::partition(bytes, |(it, _)| it.with_bytes(&test)).0,
            View::Large(set) => set.count_by_member(test),
        }
    }

    /// Visits about `budget` members from `cursor` on, or all if they are packed, with their scores as
    /// `ZSCAN` spells them. Returns the next cursor, which is 0 at the end.
    pub fn scan(self, cursor: u64, budget: usize, mut visit: impl FnMut(&[u8], &[u8])) -> u64 {
        match self {
            View::Packed(_, bytes) => {
                for (member, score) in packed::pairs(bytes) {
                    member.with_bytes(|member| score.with_bytes(|score| visit(member, score)));
                }
                0
            }
            View::Large(set) => set.members().scan(cursor, budget, |record| {
                visit(record.member(), double::with_17_digits(record.score()).as_bytes());
            }),
        }
    }
}

impl Edit<'_, SortedSet> {
    /// Takes the large form at once if a command brings more members than a packed set may have.
    #[inline]
    pub fn expect_members(&mut self, count: usize) {
        if count > self.config.zset_max_listpack_entries {
            self.enlarge();
        }
    }

    fn enlarge(&mut self) {
        if let view @ View::Packed(..) = self.view() {
            *self.value = Value::Large(Box::new(Draft::from_iter(view.iter()).into_sorted()));
        }
    }

    /// Gives a member the score that `decide` makes of its present one, if any. It must not be NaN.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<Change> {
        let decide = |old| decide(old).map(storable).filter(|&new| Some(new) != old);
        let config = self.config;
        let change = match self.form() {
            FormMut::Large(set) => set.update(member, decide)?,
            FormMut::Packed(_, bytes) => {
                let found = packed::find(bytes, member);
                let score = decide(found.as_ref().map(|found| found.score))?;
                if let Some(found) = found {
                    packed::remove(bytes, found);
                    packed::insert(bytes, member, score);
                    Change::Moved
                } else if packed::len(bytes) < config.zset_max_listpack_entries
                    && member.len() <= config.zset_max_listpack_value
                    && bytes.len() + member.len() <= MAX_PACKED_SIZE
                {
                    packed::insert(bytes, member, score);
                    Change::Added
                } else {
                    self.enlarge();
                    let FormMut::Large(set) = self.form() else { unreachable!("it was enlarged") };
                    set.update(member, |_| Some(score))?
                }
            }
        };
        self.changes += 1;
        Some(change)
    }

    /// Returns whether the member was there.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let was_there = match self.form() {
            FormMut::Packed(_, bytes) => {
                packed::find(bytes, member).map(|found| packed::remove(bytes, found)).is_some()
            }
            FormMut::Large(set) => set.remove(member),
        };
        self.changes += usize::from(was_there);
        was_there
    }

    /// The ranks must exist.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        self.changes += ranks.len();
        match self.form() {
            FormMut::Packed(_, bytes) => packed::remove_ranks(bytes, ranks),
            FormMut::Large(set) => set.remove_ranks(ranks),
        }
    }
}
