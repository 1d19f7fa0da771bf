//! The clients that watch a slot's keys (`WATCH`) or wait for them (`BLPOP` and the like).
//!
//! They are kept inside the slot's lock, so a client registers in the same instant as it looks, and no
//! change can fall between. A slot that has none costs a write one comparison.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::db::Found;
use super::{Db, Keyspace, Location, SlotData};
use crate::blocking::Waiter;

/// Keys to offer to their waiters once the command that changed them is done, with their databases.
pub type Ready = VecDeque<(usize, Arc<[u8]>)>;

/// By database and the key's hash, which is keyed and has 64 bits.
#[derive(Default)]
pub struct Observers(HashMap<(usize, u64), Observed>);

struct Observed {
    key: Arc<[u8]>,
    watchers: Vec<Arc<AtomicBool>>,
    /// In the order that they came.
    waiters: VecDeque<Arc<Waiter>>,
    /// How many of them also want to know when the key is gone.
    mourners: usize,
}

impl Observed {
    fn notify(&mut self, db: usize, ready: &mut Ready) {
        self.watchers.drain(..).for_each(|changed| changed.store(true, Relaxed));
        if !self.waiters.is_empty()
            && ready.back().is_none_or(|(_, last)| !Arc::ptr_eq(last, &self.key))
        {
            ready.push_back((db, self.key.clone()));
        }
    }
}

impl SlotData {
    fn observed(&mut self, db: usize, key: &[u8]) -> &mut Observed {
        let new = || Observed {
            key: key.into(),
            watchers: vec![],
            waiters: VecDeque::new(),
            mourners: 0,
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
        if observed.watchers.is_empty() && observed.waiters.is_empty() {
            self.observers.take_if(|observers| {
                observers.0.remove(&(db, Location::of(key).hash));
                observers.0.is_empty()
            });
        }
    }

    fn remove_waiter(&mut self, key: &[u8], waiter: &Arc<Waiter>) {
        self.forget(waiter.db, key, |observed| {
            if let Some(place) = observed.waiters.iter().position(|it| Arc::ptr_eq(it, waiter)) {
                observed.waiters.remove(place);
                observed.mourners -= usize::from(waiter.mourns);
            }
        });
    }

    /// Tells the observers of every key that a database holds, when all of them go or have just come.
    pub(super) fn notify_present(&mut self, db: usize, ready: &mut Ready) {
        let Some(mut observers) = self.observers.take() else { return };
        let exists =
            |hash, key: &[u8]| self.shelf(db).is_some_and(|it| it.table.find(hash, key).is_some());
        for (&(observed_db, hash), observed) in &mut observers.0 {
            if observed_db == db && exists(hash, &observed.key) {
                observed.notify(db, ready);
            }
        }
        self.observers = Some(observers);
    }

    /// For a change of access. Whatever happens to the keys next, this node may not see it.
    pub(super) fn dismiss_observers(&mut self) {
        for observed in
            self.observers.take().into_iter().flat_map(|observers| observers.0.into_values())
        {
            observed.watchers.iter().for_each(|changed| changed.store(true, Relaxed));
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
        let observers = self.data(found).observers.as_mut();
        if let Some(observed) = observers.and_then(|it| it.0.get_mut(&(db, found.hash))) {
            observed.notify(db, &mut ready);
        }
        self.journal.ready = ready;
    }

    /// Has `changed` set by the key's next change. One that has already expired is deleted first.
    pub fn watch(&mut self, key: &[u8], changed: Arc<AtomicBool>) {
        let (db, found) = (self.index, self.find(key));
        self.data(found).observed(db, key).watchers.push(changed);
    }

    pub fn add_waiter(&mut self, waiter: &Arc<Waiter>) {
        for key in &waiter.keys {
            let observed = self.data(self.locate(key)).observed(waiter.db, key);
            observed.waiters.push_back(waiter.clone());
            observed.mourners += usize::from(waiter.mourns);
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
        let leave =
            |observed: &mut Observed| observed.watchers.retain(|it| !Arc::ptr_eq(it, changed));
        self.lock(Location::of(key).slot).forget(db, key, leave);
    }

    pub fn remove_waiter(&self, waiter: &Arc<Waiter>) {
        waiter
            .keys
            .iter()
            .for_each(|key| self.lock(Location::of(key).slot).remove_waiter(key, waiter));
    }

    /// The waiter after the first `passed`, unless the key has nothing to offer to any.
    pub fn next_waiter(&self, db: usize, key: &[u8], passed: usize) -> Option<Arc<Waiter>> {
        let Location { slot, hash } = Location::of(key);
        let data = self.lock(slot);
        let observed = data.observers.as_ref()?.0.get(&(db, hash))?;
        let exists = data.shelf(db).is_some_and(|shelf| shelf.table.find(hash, key).is_some());
        observed.waiters.get(passed).filter(|_| exists || observed.mourners > 0).cloned()
    }
}
