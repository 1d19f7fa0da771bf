//! The members of a large sorted set by name: linear hashing, chained through the [`Slab`]'s records.
//!
//! [`crate::table::Table`] owns its entries, so the tree could not share them. Here a member costs its
//! record and one bucket of 4 bytes. Each insert splits at most one bucket and each removal merges at
//! most two, so no command waits for a resize.

use super::slab::{NONE, Number, Record, Slab};
use crate::table::{hash, prefetch};
use crate::value::Stage;

pub struct Members {
    slab: Slab,
    /// The first record of each chain. There is at least one, and from one to two for each member.
    buckets: Vec<Number>,
    len: usize,
}

impl Default for Members {
    fn default() -> Members {
        Members { slab: Slab::default(), buckets: vec![NONE], len: 0 }
    }
}

impl Members {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, number: Number) -> Record<'_> {
        self.slab.get(number)
    }

    #[inline]
    pub fn set_score(&mut self, number: Number, score: f64) {
        self.slab.set_score(number, score);
    }

    pub fn footprint(&self, samples: usize) -> usize {
        crate::memory::of_vec(&self.buckets) + self.slab.footprint(samples, self.len)
    }

    pub fn page_count(&self) -> usize {
        self.slab.page_count()
    }

    /// The bits that choose this hash's bucket: one more if the bucket has been split in this round.
    #[inline]
    fn mask(&self, hash: u64) -> u64 {
        let wide = self.buckets.len().next_power_of_two() as u64 - 1;
        let upper_half = hash & wide | (wide ^ wide >> 1);
        if upper_half < self.buckets.len() as u64 { wide } else { wide >> 1 }
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (hash & self.mask(hash)) as usize
    }

    #[inline]
    fn chain(&self, mut next: Number) -> impl Iterator<Item = (Number, Record<'_>)> {
        std::iter::from_fn(move || {
            let (number, record) = (next, (next != NONE).then(|| self.get(next))?);
            next = record.link();
            Some((number, record))
        })
    }

    pub fn prefetch(&self, hash: u64, stage: Stage) {
        match (stage, &self.buckets[self.bucket(hash)]) {
            (Stage::Index, first) => prefetch(first),
            (Stage::Member, &NONE) => {}
            (Stage::Member, &first) => self.get(first).prefetch(),
        }
    }

    /// The member's number and score.
    #[inline]
    pub fn find(&self, member: &[u8]) -> Option<(Number, f64)> {
        let mut chain = self.chain(self.buckets[self.bucket(hash(member))]);
        chain.find(|(_, it)| it.member() == member).map(|(number, it)| (number, it.score()))
    }

    /// Adds a member that is not there.
    pub fn insert(&mut self, member: &[u8], score: f64) -> Number {
        let bucket = self.bucket(hash(member));
        let number = self.slab.add(member, score, self.buckets[bucket]);
        self.buckets[bucket] = number;
        self.len += 1;
        if self.len > self.buckets.len() {
            let added = self.buckets.len();
            self.buckets.push(NONE);
            let chain = std::mem::replace(&mut self.buckets[added ^ 1 << added.ilog2()], NONE);
            self.refile(chain);
        }
        number
    }

    pub fn remove(&mut self, number: Number) {
        let record = self.get(number);
        let (bucket, next) = (self.bucket(hash(record.member())), record.link());
        if self.buckets[bucket] == number {
            self.buckets[bucket] = next;
        } else {
            let before = self.chain(self.buckets[bucket]).find(|(_, it)| it.link() == number);
            self.slab.set_link(before.expect("a record is in its bucket's chain").0, next);
        }
        self.slab.free(number);
        self.len -= 1;
        while self.buckets.len() > (self.len * 2).max(1) {
            let chain = self.buckets.pop();
            self.refile(chain.unwrap_or(NONE));
        }
        if self.buckets.len() < self.buckets.capacity() / 4 {
            self.buckets.shrink_to(self.buckets.len() * 2);
        }
    }

    /// Moves each record of a detached chain to its bucket.
    fn refile(&mut self, mut number: Number) {
        while number != NONE {
            let record = self.get(number);
            let (bucket, next) = (self.bucket(hash(record.member())), record.link());
            self.slab.set_link(number, std::mem::replace(&mut self.buckets[bucket], number));
            number = next;
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Number, Record<'_>)> {
        self.buckets.iter().flat_map(|&first| self.chain(first))
    }

    /// Visits about `budget` members from `cursor` on. Returns the next cursor, which is 0 at the end.
    ///
    /// Read with their bits reversed, the hashes of a bucket are an interval, and a cursor is a point
    /// that moves up through them. Resizing only cuts and joins intervals, so no member is passed over.
    pub fn scan(
        &self,
        mut cursor: u64,
        mut budget: usize,
        mut visit: impl FnMut(Record<'_>),
    ) -> u64 {
        loop {
            for (_, record) in self.chain(self.buckets[self.bucket(cursor)]) {
                visit(record);
                budget = budget.saturating_sub(1);
            }
            cursor = (cursor | !self.mask(cursor)).reverse_bits().wrapping_add(1).reverse_bits();
            if cursor == 0 || budget == 0 {
                return cursor;
            }
        }
    }
}
