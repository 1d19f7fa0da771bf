//! The clients that watch a slot's keys (`WATCH`) or wait for them (`BLPOP` and the like).
//!
//! They are kept inside the slot's lock, so a client registers in the same instant as it looks, and no
//! change can fall between. A slot that has none costs a write one comparison.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::db::Found;
use super::{Db, Keyspace, Location, SlotData, now};
use crate::blocking::Waiter;
use crate::table::Entry;

static OBSERVED_KEYS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

/// How many keys have watchers, how many have waiters, and how many have waiters that mourn.
pub fn observed_keys() -> [usize; 3] {
    OBSERVED_KEYS.each_ref().map(|count| count.load(Relaxed))
}

/// Keys to offer to their waiters once the command that changed them is done, with their databases.
pub type Ready = VecDeque<(usize, Arc<[u8]>)>;

/// By database and the key's hash, which is keyed and has 64 bits.
#[derive(Default)]
pub struct Observers(HashMap<(usize, u64), Observed>);

struct Observed {
    key: Arc<[u8]>,
    watchers: Vec<Watcher>,
    /// In the order that they came, which is that of their tickets.
    waiters: VecDeque<Arc<Waiter>>,
    /// How many of them also want to know when the key is gone.
    mourners: usize,
    /// Which of [`OBSERVED_KEYS`] it is counted in.
    counted: [bool; 3],
}

struct Watcher {
    changed: Arc<AtomicBool>,
    /// To one that found no key, the coming and going of an expired key is no change.
    found_key: bool,
}

impl Observed {
    fn notify(&mut self, db: usize, is_alive: bool, ready: &mut Ready) {
        let affected = self.watchers.extract_if(.., |watcher| watcher.found_key || is_alive);
        affected.for_each(|watcher| watcher.changed.store(true, Relaxed));
        self.recount();
        if !self.waiters.is_empty()
            && ready.back().is_none_or(|(_, last)| !Arc::ptr_eq(last, &self.key))
        {
            ready.push_back((db, self.key.clone()));
        }
    }

    /// Call after each change of its watchers or waiters.
    fn recount(&mut self) {
        self.count_in([!self.watchers.is_empty(), !self.waiters.is_empty(), self.mourners > 0]);
    }

    fn count_in(&mut self, wanted: [bool; 3]) {
        let before = std::mem::replace(&mut self.counted, wanted);
        for (count, change) in OBSERVED_KEYS.iter().zip(before.into_iter().zip(wanted)) {
            match change {
                (false, true) => _ = count.fetch_add(1, Relaxed),
                (true, false) => _ = count.fetch_sub(1, Relaxed),
                _ => {}
            }
        }
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        self.count_in([false; 3]);
    }
}

impl SlotData {
    fn observed(&mut self, db: usize, key: &[u8]) -> &mut Observed {
        let new = || Observed {
            key: key.into(),
            watchers: vec![],
            waiters: VecDeque::new(),
            mourners: 0,
            counted: [false; 3],
        };
        self.observers
            .get_or_insert_default()
            .0
            .entry((db, Location::of(key).hash))
            .or_insert_with(new)
    }

    fn forget(&mut self, db: usize, key: &[u8], leave: impl FnOnce(&mut Observed)) {
        let observed = self.observed(db, key);
        leave(observed);
        observed.recount();
        if observed.watchers.is_empty() && observed.waiters.is_empty() {
            self.observers.take_if(|observers| {
                observers.0.remove(&(db, Location::of(key).hash));
                observers.0.is_empty()
            });
        }
    }

    fn remove_waiter(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        self.forget(waiter.db, key, |observed| {
            if let Ok(place) = observed.waiters.binary_search_by_key(&waiter.ticket, |it| it.ticket)
            {
                observed.waiters.remove(place);
                observed.mourners -= usize::from(waiter.mourns);
            }
        });
    }

    fn observed_entry(&self, db: usize, hash: u64, key: &[u8]) -> Option<&Entry> {
        let table = &self.shelf(db)?.table;
        Some(table.at(table.find(hash, key)?))
    }

    /// Tells the observers of every key that a database holds, when all of them go or have just come.
    pub(super) fn notify_present(&mut self, db: usize, ready: &mut Ready) {
        let Some(mut observers) = self.observers.take() else { return };
        for (&(_, hash), observed) in observers.0.iter_mut().filter(|(id, _)| id.0 == db) {
            if let Some(entry) = self.observed_entry(db, hash, &observed.key) {
                observed.notify(db, entry.deadline().is_none_or(|it| it >= now()), ready);
            }
        }
        self.observers = Some(observers);
    }

    /// For a change of access. Whatever happens to the keys next, this node may not see it.
    pub(super) fn dismiss_observers(&mut self) {
        for observed in
            self.observers.take().into_iter().flat_map(|observers| observers.0.into_values())
        {
            observed.watchers.iter().for_each(|watcher| watcher.changed.store(true, Relaxed));
            observed.waiters.iter().for_each(|waiter| waiter.send_back());
        }
    }
}

impl Db<'_> {
    #[inline]
    pub(super) fn notify_observers(&mut self, found: Found) {
        if self.data(found).observers.is_some() {
            self.notify_observed(found);
        }
    }

    #[cold]
    fn notify_observed(&mut self, found: Found) {
        let (db, mut ready) = (self.index, std::mem::take(&mut self.journal.ready));
        let data = self.data(found);
        let mut observers = data.observers.take();
        if let Some(observed) = observers.as_mut().and_then(|it| it.0.get_mut(&(db, found.hash))) {
            let exists = data.observed_entry(db, found.hash, &observed.key).is_some();
            observed.notify(db, exists, &mut ready);
        }
        data.observers = observers;
        self.journal.ready = ready;
    }

    /// Has `changed` set by the key's next change. One that has already expired is deleted first.
    pub fn watch(&mut self, key: &[u8], changed: Arc<AtomicBool>) {
        let (db, found) = (self.index, self.find(key));
        let observed = self.data(found).observed(db, key);
        observed.watchers.push(Watcher { changed, found_key: found.place.is_some() });
        observed.recount();
    }

    pub fn add_waiter(&mut self, waiter: &Arc<Waiter>) {
        for key in &waiter.keys {
            let observed = self.data(self.locate(key)).observed(waiter.db, key);
            observed.waiters.push_back(waiter.clone());
            observed.mourners += usize::from(waiter.mourns);
            observed.recount();
        }
    }

    pub fn remove_waiter(&mut self, waiter: &Arc<Waiter>) {
        for key in &waiter.keys {
            self.data(self.locate(key)).remove_waiter(key, waiter);
        }
    }
}

/// These lock one slot at a time, so the caller must hold none.
impl Keyspace {
    pub fn unwatch(&self, db: usize, key: &[u8], changed: &Arc<AtomicBool>) {
        let leave = |observed: &mut Observed| {
            observed.watchers.retain(|it| !Arc::ptr_eq(&it.changed, changed))
        };
        self.lock(Location::of(key).slot).forget(db, key, leave);
    }

    pub fn remove_waiter(&self, waiter: &Arc<Waiter>) {
        waiter
            .keys
            .iter()
            .for_each(|key| self.lock(Location::of(key).slot).remove_waiter(key, waiter));
    }

    /// The first waiter with a later ticket than `passed`, unless the key has nothing to offer to any.
    /// A place in the queue would not do, since others leave it meanwhile.
    pub fn next_waiter(&self, db: usize, key: &[u8], passed: u64) -> Option<Arc<Waiter>> {
        let Location { slot, hash, .. } = Location::of(key);
        let data = self.lock(slot);
        let observed = data.observers.as_ref()?.0.get(&(db, hash))?;
        let exists = data.observed_entry(db, hash, key).is_some();
        let place = observed.waiters.partition_point(|waiter| waiter.ticket <= passed);
        observed.waiters.get(place).filter(|_| exists || observed.mourners > 0).cloned()
    }
}
