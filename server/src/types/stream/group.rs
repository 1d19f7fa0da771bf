//! A consumer group: how far it has read, and what was delivered to its consumers and not acknowledged.
//!
//! Invariant: each pending id is in its owner's set and in no other's. One that `XNACK` released has no
//! owner, and counts as delivered at time zero, before any other.
//!
//! A pending entry takes 72 bytes in the two trees, whose nodes are at least half full. An index by delivery time
//! adds 32, and is built only for a group that is read with `CLAIM`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotraft_proto::time::UnixMillis;

use super::layout::{ActivityLayout, LaterLayout};
use super::{Entries, Id};

#[derive(Clone, Default)]
pub struct Group {
    /// The last id that was delivered.
    pub last_id: Id,
    /// How many entries were ever added up to that id, if it is known.
    pub entries_read: Option<i64>,
    pending: BTreeMap<Id, Pending>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
    by_time: Option<BTreeMap<(UnixMillis, u64), Id>>,
    turns: u64,
    /// How many pending entries have no owner, if any.
    released: Option<(usize, LaterLayout)>,
}

#[derive(Clone)]
pub struct Pending {
    owner: Option<Arc<[u8]>>,
    pub delivery: Delivery,
    /// Orders the deliveries of one millisecond.
    turn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub time: UnixMillis,
    /// How often the entry has been delivered.
    pub count: i64,
}

#[derive(Clone)]
pub struct Consumer {
    name: Arc<[u8]>,
    /// When it last asked for entries.
    pub seen: UnixMillis,
    /// When it last got any.
    pub active: Option<UnixMillis>,
    pending: BTreeSet<Id>,
    _layout: ActivityLayout,
}

impl Pending {
    pub fn owner(&self) -> Option<&[u8]> {
        self.owner.as_deref()
    }

    /// Whether a claim that asks for this much idleness may take it.
    pub fn is_idle_for(&self, millis: i64, now: UnixMillis) -> bool {
        self.owner.is_none() || self.delivery.idle(now) >= millis
    }

    fn place_in_time(&self) -> (UnixMillis, u64) {
        (if self.owner.is_some() { self.delivery.time } else { UnixMillis(i64::MIN) }, self.turn)
    }
}

impl Delivery {
    pub fn idle(self, now: UnixMillis) -> i64 {
        now.0.saturating_sub(self.time.0).max(0)
    }

    /// The delivery that follows this one.
    pub fn again(self, time: UnixMillis) -> Delivery {
        Delivery { time, count: self.count.saturating_add(1) }
    }
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending(&self) -> &BTreeSet<Id> {
        &self.pending
    }
}

impl Group {
    pub fn new(last_id: Id, entries_read: Option<i64>) -> Group {
        Group { last_id, entries_read, ..Group::default() }
    }

    pub fn pending(&self) -> &BTreeMap<Id, Pending> {
        &self.pending
    }

    /// In the order of their names.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumers.values()
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    pub fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// Notes that a consumer was seen, and returns whether it is new.
    pub fn see(&mut self, name: &[u8], now: UnixMillis) -> bool {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.seen = now;
            return false;
        }
        let (name, pending) = (Arc::<[u8]>::from(name), BTreeSet::new());
        let (active, _layout) = (None, ActivityLayout::new());
        self.consumers.insert(name.clone(), Consumer { name, seen: now, active, pending, _layout });
        true
    }

    /// Drops a consumer with its pending entries, and returns how many it had.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        Some(consumer.pending.into_iter().filter(|&id| self.acknowledge(id)).count())
    }

    /// Makes an id pending for a consumer, which must exist, whoever had it before.
    pub fn deliver(&mut self, id: Id, name: &[u8], delivery: Delivery) {
        let consumer =
            self.consumers.get_mut(name).expect("a consumer is seen before it is served");
        let (is_new_owner, owner) = (consumer.pending.insert(id), consumer.name.clone());
        self.insert(id, Some(owner), delivery, is_new_owner);
    }

    /// Makes an id pending without an owner, behind the others that have none.
    pub fn release(&mut self, id: Id, count: i64) {
        self.released.get_or_insert_with(|| (0, LaterLayout::new())).0 += 1;
        self.insert(id, None, Delivery { time: UnixMillis(0), count }, true);
    }

    pub fn released_count(&self) -> usize {
        self.released.as_ref().map_or(0, |&(count, _)| count)
    }

    /// In the order that they were released.
    pub(super) fn released(&self) -> Vec<Id> {
        let unowned = self.pending.iter().filter(|(_, pending)| pending.owner.is_none());
        let mut ids = Vec::from_iter(unowned.map(|(&id, _)| id));
        ids.sort_by_cached_key(|id| self.pending[id].turn);
        ids
    }

    fn insert(&mut self, id: Id, owner: Option<Arc<[u8]>>, delivery: Delivery, disown: bool) {
        let pending = Pending { owner, delivery, turn: self.turns };
        self.turns += 1;
        if let Some(by_time) = &mut self.by_time {
            by_time.insert(pending.place_in_time(), id);
        }
        if let Some(old) = self.pending.insert(id, pending) {
            self.unindex(id, &old, disown);
        }
    }

    /// Returns whether the id was pending.
    pub fn acknowledge(&mut self, id: Id) -> bool {
        self.pending.remove(&id).map(|old| self.unindex(id, &old, true)).is_some()
    }

    fn unindex(&mut self, id: Id, old: &Pending, disown: bool) {
        match &old.owner {
            Some(name) if disown => {
                _ = self.consumers.get_mut(name).map(|it| it.pending.remove(&id))
            }
            Some(_) => {}
            None => drop(self.released.take_if(|(count, _)| {
                *count -= 1;
                *count == 0
            })),
        }
        if let Some(by_time) = &mut self.by_time {
            by_time.remove(&old.place_in_time());
        }
    }

    /// The pending entries, starting with the one that has been idle longest.
    pub fn by_idleness(&mut self) -> impl Iterator<Item = (Id, Delivery)> {
        let pending = &self.pending;
        let by_time = self.by_time.get_or_insert_with(|| {
            pending.iter().map(|(&id, it)| (it.place_in_time(), id)).collect()
        });
        by_time.values().map(move |id| (*id, pending[id].delivery))
    }

    /// Whether it has yet to read or to acknowledge this id.
    pub(super) fn needs(&self, id: Id) -> bool {
        self.last_id < id || self.pending.contains_key(&id)
    }

    /// Moves on to the next entry of `entries`, whose first id is `first`.
    pub fn advance(&mut self, id: Id, entries: &Entries, first: Id) {
        if let Some(read) = self.entries_read
            && self.last_id >= first
            && !entries.has_gaps_from(self.last_id)
        {
            self.entries_read = Some(read.wrapping_add(1));
        } else if entries.added != 0 {
            self.entries_read = entries.added_up_to(id, first);
        }
        // Files and the log spell "unknown" as -1, so nothing below zero may count as known.
        (self.last_id, self.entries_read) = (id, self.entries_read.filter(|&read| read >= 0));
    }

    /// How many entries it has yet to read, if the counters can tell.
    pub fn lag(&self, entries: &Entries) -> Option<i64> {
        let first = entries.first_id();
        if entries.added == 0 || entries.is_empty() {
            return Some(0);
        } else if self.last_id < first && entries.max_deleted < first {
            return Some(entries.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !entries.has_gaps_from(self.last_id));
        let read = counted.or_else(|| entries.added_up_to(self.last_id, first))?;
        Some(entries.added.wrapping_sub(read))
    }
}
