//! Loading keys into the cache before their commands run.
//!
//! A key is three dependent cache misses away: its slot, its table's cells, its entry. Each stage finds
//! the addresses for all the keys and then touches them in a burst, so that its misses overlap. A large
//! value takes further stages, which lead to the member that the command names.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::{Keyspace, Location, Shelf, SlotLock};
use crate::table::{self, Entry, Table};
use crate::value::{Stage, ValueRef};

/// More would push the first out of the cache before they are used.
const MAX_KEYS: usize = 128;
const LINE: usize = 64;

impl Keyspace {
    /// Each key comes with its database.
    pub fn prefetch(&self, keys: impl Iterator<Item = (Location, usize)> + Clone) {
        let keys = keys.take(MAX_KEYS).map(|(key, db)| (&self.slots[key.slot.index()], key, db));
        keys.clone().for_each(|(slot, ..)| table::prefetch_span(ptr::from_ref(slot).cast(), LINE));
        let (mut burst, mut count, mut boxed) = ([ptr::null(); MAX_KEYS], 0, vec![]);
        for ((slot, key, db), address) in keys.clone().zip(&mut burst) {
            (*address, count) = (slot.cells_address(key.hash, db), count + 1);
        }
        burst[..count].iter().for_each(|&address| table::prefetch_span(address, LINE));
        for ((slot, key, db), address) in keys.zip(&mut burst) {
            slot.with_entry(key.hash, db, |entry| {
                *address = entry.address();
                if entry.is_boxed() {
                    boxed.push((key, db));
                }
            });
        }
        burst[..count]
            .iter()
            .for_each(|&address| table::prefetch_span(address, table::TYPICAL_ENTRY_END));
        if !boxed.is_empty() {
            self.prefetch_values(&boxed);
        }
    }

    #[inline(never)]
    fn prefetch_values(&self, keys: &[(Location, usize)]) {
        // Neighbours often share their key, which is then looked up once for all.
        let runs = keys.chunk_by(|(a, a_db), (b, b_db)| (a.hash, a_db) == (b.hash, b_db));
        let visit = |(key, db): (Location, usize), visit: &dyn Fn(&Entry)| {
            self.slots[key.slot.index()].with_entry(key.hash, db, visit)
        };
        runs.clone().for_each(|run| visit(run[0], &Entry::prefetch_rest));
        for stage in [Stage::Index, Stage::Member] {
            for run in runs.clone().filter(|run| run.iter().any(|(key, _)| key.member != 0)) {
                visit(run[0], &|entry| {
                    if let ValueRef::Large(large) = entry.value() {
                        run.iter().for_each(|(key, _)| large.prefetch(key.member, stage));
                    }
                });
            }
        }
    }
}

impl SlotLock {
    #[inline(always)]
    fn cells_address(&self, hash: u64, db: usize) -> *const u8 {
        let hinted = Table::hinted_address(self.hint.load(Relaxed), hash).filter(|_| db == 0);
        let looked_up = || Some(self.data.try_lock()?.shelf(db)?.table.cells_address(hash));
        hinted.or_else(looked_up).unwrap_or(ptr::from_ref(self).cast())
    }

    /// Visits the entry that is probably the key's, unless the slot is taken. Refreshes the hint too,
    /// since it holds the lock anyway.
    #[inline(always)]
    fn with_entry(&self, hash: u64, db: usize, visit: impl FnOnce(&Entry)) {
        let Some(data) = self.data.try_lock() else { return };
        let Some(Shelf { table, .. }) = data.shelf(db) else { return };
        if db == 0 {
            self.hint.store(table.hint(), Relaxed);
        }
        if let Some(entry) = table.likely(hash) {
            visit(entry);
        }
    }
}
