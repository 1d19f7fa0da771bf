//! Loading keys into the cache before their commands run.
//!
//! A key is three dependent cache misses away: its slot, its table's cells, its entry. Each stage finds
//! the addresses for all the keys and then touches them in a burst, so that its misses overlap.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::{Keyspace, Location, SlotLock};
use crate::table::{self, Table};

/// More would push the first out of the cache before they are used.
const MAX_KEYS: usize = 128;
const LINE: usize = 64;

impl Keyspace {
    /// Each key comes with its database.
    pub fn prefetch(&self, keys: impl Iterator<Item = (Location, usize)> + Clone) {
        let keys =
            keys.take(MAX_KEYS).map(|(key, db)| (&self.slots[key.slot.index()], key.hash, db));
        keys.clone().for_each(|(slot, ..)| table::prefetch_span(ptr::from_ref(slot).cast(), LINE));
        let mut burst = [ptr::null(); MAX_KEYS];
        let mut count = 0;
        for ((slot, hash, db), address) in keys.clone().zip(&mut burst) {
            (*address, count) = (slot.cells_address(hash, db), count + 1);
        }
        burst[..count].iter().for_each(|&address| table::prefetch_span(address, LINE));
        for ((slot, hash, db), address) in keys.zip(&mut burst) {
            *address = slot.entry_address(hash, db).unwrap_or(*address);
        }
        burst[..count]
            .iter()
            .for_each(|&address| table::prefetch_span(address, table::TYPICAL_ENTRY_END));
    }
}

impl SlotLock {
    #[inline(always)]
    fn cells_address(&self, hash: u64, db: usize) -> *const u8 {
        let hinted = Table::hinted_address(self.hint.load(Relaxed), hash).filter(|_| db == 0);
        let looked_up = || Some(self.data.try_lock()?.shelf(db)?.table.cells_address(hash));
        hinted.or_else(looked_up).unwrap_or(ptr::from_ref(self).cast())
    }

    /// Refreshes the hint too, since it holds the lock anyway.
    #[inline(always)]
    fn entry_address(&self, hash: u64, db: usize) -> Option<*const u8> {
        let data = self.data.try_lock()?;
        let table = &data.shelf(db)?.table;
        if db == 0 {
            self.hint.store(table.hint(), Relaxed);
        }
        table.entry_address(hash)
    }
}
