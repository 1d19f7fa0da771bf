//! The large form: [`Members`] to find a member by name, and a [`Tree`] to keep them in order.
//!
//! A member of 13 bytes costs 45 to 48, where Redis spends 74: 25 in its record, 4 or 5 in the buckets
//! and about 15 in the tree. Its score is in both record and tree, so that neither a lookup nor a
//! search has to visit the other.

use std::cmp::Ordering;
use std::ops::Range;

use slotraft_proto::rdb::{Encoder, ValueType};

use super::members::Members;
use super::slab::Number;
use super::tree::{Key, Tree};
use super::{Change, End};
use crate::value::{Kind, Large, Stage};

const TREE_BYTES_PER_MEMBER: usize = 15;

#[derive(Default)]
pub struct SortedSet {
    members: Members,
    tree: Tree,
}

/// Reads the members only if the scores are equal.
#[inline]
fn compare(members: &Members, a: Key, b: Key) -> Ordering {
    let member = |key: Key| members.get(key.number).member();
    match { a.score }.partial_cmp(&{ b.score }) {
        Some(Ordering::Equal) | None => member(a).cmp(member(b)),
        Some(order) => order,
    }
}

#[inline]
fn up_to(members: &Members, last: Key) -> impl Fn(&Key) -> bool {
    move |&key| compare(members, key, last).is_le()
}

impl SortedSet {
    pub(super) fn ordering(members: Members) -> SortedSet {
        let keys = members.iter().map(|(number, record)| Key { score: record.score(), number });
        let mut keys = Vec::from_iter(keys);
        keys.sort_unstable_by(|&a, &b| compare(&members, a, b));
        SortedSet { tree: Tree::of_sorted(&keys), members }
    }

    #[inline]
    pub(super) fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub(super) fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let (number, score) = self.members.find(member)?;
        Some((self.tree.rank(number, up_to(&self.members, Key { score, number })), score))
    }

    #[inline]
    pub(super) fn count_by_score(&self, test: impl Fn(f64) -> bool) -> usize {
        self.tree.count_while(|key| test(key.score))
    }

    pub(super) fn count_by_member(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        self.tree.count_while(|key| test(self.members.get(key.number).member()))
    }

    #[inline]
    pub(super) fn walk(&self, ranks: Range<usize>, from: End) -> Walk<'_> {
        Walk { set: self, ranks, run: &[], from }
    }

    #[inline]
    pub(super) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<Change> {
        let old = self.members.find(member);
        let score = decide(old.map(|(_, score)| score))?;
        let (number, change) = match old {
            Some((number, old)) => {
                self.unlist(number, old);
                self.members.set_score(number, score);
                (number, Change::Moved)
            }
            None => (self.members.insert(member, score), Change::Added),
        };
        let key = Key { score, number };
        self.tree.insert(key, up_to(&self.members, key));
        Some(change)
    }

    #[inline]
    fn unlist(&mut self, number: Number, score: f64) {
        self.tree.remove(number, up_to(&self.members, Key { score, number }));
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let Some((number, score)) = self.members.find(member) else { return false };
        self.unlist(number, score);
        self.members.remove(number);
        true
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        self.tree.remove_ranks(ranks, |keys| {
            keys.iter().for_each(|key| self.members.get(key.number).prefetch());
            keys.iter().for_each(|key| self.members.remove(key.number));
        });
    }
}

/// Members and their scores in order, a leaf at a time.
pub struct Walk<'a> {
    set: &'a SortedSet,
    /// What is left after `run`.
    ranks: Range<usize>,
    run: &'a [Key],
    from: End,
}

impl Walk<'_> {
    fn next_run(&mut self) {
        let Walk { set, ranks, run, from } = self;
        if *from == End::Min {
            let (leaf, first) = set.tree.leaf_at(ranks.start);
            *run = &leaf[first..leaf.len().min(first + ranks.len())];
            ranks.start += run.len();
        } else {
            let (leaf, last) = set.tree.leaf_at(ranks.end - 1);
            *run = &leaf[(last + 1).saturating_sub(ranks.len())..=last];
            ranks.end -= run.len();
        }
        run.iter().for_each(|key| set.members.get(key.number).prefetch());
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = (&'a [u8], f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.run.is_empty() && !self.ranks.is_empty() {
            self.next_run();
        }
        let key = match self.from {
            End::Min => self.run.split_off_first()?,
            End::Max => self.run.split_off_last()?,
        };
        Some((self.set.members.get(key.number).member(), key.score))
    }
}

impl Large for SortedSet {
    fn kind(&self) -> Kind {
        Kind::SortedSet
    }

    fn encoding(&self) -> &'static str {
        "skiplist"
    }

    fn parts(&self) -> usize {
        self.members.page_count() + self.members.len() / 32
    }

    fn footprint(&self, samples: usize) -> usize {
        self.members.footprint(samples) + self.members.len() * TREE_BYTES_PER_MEMBER
    }

    fn is_spent(&self) -> bool {
        self.members.len() == 0
    }

    fn prefetch(&self, hash: u64, stage: Stage) {
        self.members.prefetch(hash, stage);
    }

    fn rdb_type(&self) -> ValueType {
        ValueType::SORTED_SET_2
    }

    /// From the highest score down, which is the order that Redis loads fastest.
    fn save(&self, out: &mut Encoder) {
        out.length(self.members.len() as u64);
        for (member, score) in self.walk(0..self.members.len(), End::Max) {
            out.string(member);
            out.raw(&score.to_le_bytes());
        }
    }
}
