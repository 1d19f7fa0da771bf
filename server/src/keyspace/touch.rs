//! Keeping each key's [`Usage`]. Any lookup is a use, unless it is made [`Db::untouched`].
//!
//! Usage is this node's own: it is neither logged nor saved, and changing it is not a write.

use super::Db;
use super::db::Found;
use crate::config::Victim;
use crate::table::{self, Entry, Place, Usage};

impl Db<'_> {
    /// Looks a key up as [`Self::get`] does, for a command that asks about it without using it.
    pub fn glance(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.untouched(|db| db.find(key));
        self.count_lookup(found, key);
        self.entry(found)
    }

    /// The same for `OBJECT`, whose misses count but raise no event.
    pub fn examine(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.untouched(|db| db.find(key));
        let tally = &mut self.journal.tally;
        *if found.place.is_some() { &mut tally.hits } else { &mut tally.misses } += 1;
        self.entry(found)
    }

    pub fn untouched<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        self.with_no_touch(true, act)
    }

    /// Lookups are uses even for a client that has asked otherwise.
    pub fn touching<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        self.with_no_touch(false, act)
    }

    fn with_no_touch<T>(&mut self, no_touch: bool, act: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.journal.no_touch, no_touch);
        let result = act(self);
        self.journal.no_touch = before;
        result
    }

    pub fn set_usage(&mut self, key: &[u8], usage: Usage) {
        let found = self.locate(key);
        if let Some(place) = found.place {
            self.stamped(found, place).set_usage(usage);
        }
    }

    #[inline(always)]
    pub(super) fn touch(&mut self, found: Found) {
        let Some(place) = found.place.filter(|_| !self.journal.no_touch) else { return };
        match self.config().maxmemory_policy.victim {
            Victim::LeastFrequentlyUsed => self.count_use(found, place),
            Victim::LeastRecentlyModified => {}
            _ => {
                let usage = Usage::at(self.now());
                self.stamped(found, place).set_usage(usage);
            }
        }
    }

    /// A command that looks its key up twice uses it once.
    #[inline(never)]
    fn count_use(&mut self, found: Found, place: Place) {
        if self.last_used.replace(found.hash) != Some(found.hash) {
            let (now, config, entry) = (self.now(), self.config(), self.stamped(found, place));
            let usage = entry.usage().used_again(now, config.lfu_decay_time, config.lfu_log_factor);
            entry.set_usage(usage);
        }
    }

    #[inline(always)]
    pub(super) fn touch_changed(&mut self, found: Found) {
        if self.config().maxmemory_policy.victim == Victim::LeastRecentlyModified {
            self.stamp_change(found);
        }
    }

    /// The change may have moved or deleted the entry.
    #[inline(never)]
    fn stamp_change(&mut self, found: Found) {
        let (index, usage) = (self.index, Usage::at(self.now()));
        let table = &mut self.data(found).shelf_mut(index).table;
        if let Some(place) = table.find_by(found.hash, |it| table::hash(it.key()) == found.hash) {
            table.at_mut(place).set_usage(usage);
        }
    }

    /// Unlike `entry_mut`, this spares a running snapshot the copy.
    #[inline(always)]
    fn stamped(&mut self, found: Found, place: Place) -> &mut Entry {
        let index = self.index;
        self.data(found).shelf_mut(index).table.at_mut(place)
    }
}
