//! All the data: 16,384 slots, each with its own lock and tables.
//!
//! Permission to serve a slot lives inside its lock, so stepping down passes through every lock, and a
//! write is logged before its slot is unlocked, so the log's order is the data's. A command waits only
//! briefly for a slot, and on a miss gives back all it holds. The one exception is the *roamer*: a single
//! holder of [`Keyspace::roamer`], who may take any slots and wait for them.

mod collections;
mod db;
mod doors;
mod events;
mod eviction;
mod expiry;
mod fields;
mod journal;
mod logging;
mod observers;
mod prefetch;
mod readers;
mod reclaim;
mod roaming;
mod shelf;
mod strings;
mod touch;
mod transfer;
mod whole;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed, Ordering::Release};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use slotraft_cluster::Access;
use slotraft_proto::slot::{SLOT_COUNT, Slot};
use slotraft_proto::time::UnixMillis;

use crate::pubsub::Hub;
use crate::scripting::Libraries;
use crate::snapshot::Capture;
use crate::table;
use reclaim::Reclaimer;
use roaming::LONG_WAIT;

pub use db::{Context, Db, Expiry, Mode};
pub use events::Event;
pub use eviction::{EVICTED_KEYS, MILLIS_OVER_LIMIT, Room, evict_excess, make_room, uncounted};
pub use expiry::expire_due_keys;
pub use journal::Journal;
pub use observers::observed_keys;
pub use roaming::wait_aside;
pub use shelf::{Shelf, SlotData, Timer};

/// How long a worker waits for a lock before it parks the connection and serves others.
const BRIEF_WAIT: Duration = Duration::from_micros(200);

pub fn now() -> UnixMillis {
    std::time::SystemTime::now().into()
}

/// Where a key lives.
#[derive(Clone, Copy)]
pub struct Location {
    pub slot: Slot,
    hash: u64,
    /// The hash of a member that its command will look for, or zero.
    member: u64,
}

impl Location {
    #[inline]
    pub fn of(key: &[u8]) -> Location {
        Location { slot: Slot::of_key(key), hash: table::hash(key), member: 0 }
    }

    #[inline]
    pub fn expect_member(&mut self, member: &[u8]) {
        self.member = table::hash(member);
    }
}

#[derive(Default)]
#[repr(C, align(64))]
struct SlotLock {
    /// Where database 0's cells were last seen, so that prefetching them needs no lock.
    hint: AtomicU64,
    data: Mutex<SlotData>,
}

pub struct Keyspace {
    slots: Box<[SlotLock; SLOT_COUNT]>,
    /// Holds the access of the node as a whole, which keyless commands go by.
    roamer: Mutex<Access>,
    /// For each slot, a time before which none of its keys or fields expires.
    quiet_until: Box<[AtomicI64; SLOT_COUNT]>,
    /// The same for all slots, which spares an idle node the look at each.
    all_quiet_until: AtomicI64,
    pub capture: Mutex<Capture>,
    /// Where changes are announced.
    pub hub: Arc<Hub>,
    pub eviction: eviction::Eviction,
    libraries: Mutex<Arc<Libraries>>,
    reclaimer: Reclaimer,
    databases: usize,
}

/// The slots that one command holds.
pub enum Locks<'a> {
    One(MutexGuard<'a, SlotData>),
    /// Sorted by slot. The roamer's grow as it goes.
    Several(Vec<(Slot, MutexGuard<'a, SlotData>)>, Option<MutexGuard<'a, Access>>),
}

/// One database's line in `INFO`.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub keys: usize,
    pub with_deadline: usize,
    pub deadline_sum: u128,
    pub with_field_deadlines: usize,
}

fn per_slot<T>(make: impl Fn() -> T) -> Box<[T; SLOT_COUNT]> {
    let all: Box<[T]> = Slot::all().map(|_| make()).collect();
    all.try_into().unwrap_or_else(|_| unreachable!("there is one for each slot"))
}

impl Keyspace {
    pub fn new(databases: usize) -> Keyspace {
        Keyspace {
            slots: per_slot(SlotLock::default),
            roamer: Mutex::default(),
            quiet_until: per_slot(|| AtomicI64::new(i64::MAX)),
            all_quiet_until: AtomicI64::new(i64::MAX),
            capture: Mutex::default(),
            hub: Arc::default(),
            eviction: Default::default(),
            libraries: Mutex::default(),
            reclaimer: Reclaimer::start(),
            databases,
        }
    }

    pub fn databases(&self) -> usize {
        self.databases
    }

    /// Waits as long as it takes, so only for a caller that holds no other slot, or is the roamer.
    pub fn lock(&self, slot: Slot) -> MutexGuard<'_, SlotData> {
        let data = &self.slots[slot.index()].data;
        data.try_lock_for(LONG_WAIT).unwrap_or_else(|| wait_aside(|| data.lock()))
    }

    /// Locks the slots of `keys`, or with no keys becomes the roamer. `None` means try again later.
    #[inline(always)]
    pub fn try_lock(&self, keys: &[Location]) -> Option<Locks<'_>> {
        match keys {
            [first, rest @ ..] if rest.iter().all(|key| key.slot == first.slot) => {
                self.try_slot(first.slot).map(Locks::One)
            }
            _ => self.try_lock_several(keys),
        }
    }

    #[inline(always)]
    fn try_slot(&self, slot: Slot) -> Option<MutexGuard<'_, SlotData>> {
        self.slots[slot.index()].data.try_lock_for(BRIEF_WAIT)
    }

    fn try_lock_several(&self, keys: &[Location]) -> Option<Locks<'_>> {
        if keys.is_empty() {
            return Some(Locks::Several(vec![], Some(self.roamer.try_lock_for(BRIEF_WAIT)?)));
        }
        let mut slots = Vec::from_iter(keys.iter().map(|key| key.slot));
        slots.sort_unstable();
        slots.dedup();
        let held = slots.into_iter().map(|slot| Some((slot, self.try_slot(slot)?)));
        Some(Locks::Several(held.collect::<Option<_>>()?, None))
    }

    /// As [`Self::try_lock`], for a thread that may wait.
    pub fn lock_keys(&self, keys: &[Location]) -> Locks<'_> {
        let mut tries = std::iter::repeat_with(|| self.try_lock(keys));
        let soon =
            tries.by_ref().take(LONG_WAIT.div_duration_f32(BRIEF_WAIT) as usize).flatten().next();
        soon.or_else(|| wait_aside(|| tries.flatten().next())).expect("the tries have no end")
    }

    /// Becomes the roamer and locks every slot.
    pub fn lock_all(&self) -> Locks<'_> {
        self.roam(self.roamer.lock())
    }

    pub fn try_lock_all(&self) -> Option<Locks<'_>> {
        Some(self.roam(self.roamer.try_lock_for(BRIEF_WAIT)?))
    }

    fn roam<'a>(&'a self, roamer: MutexGuard<'a, Access>) -> Locks<'a> {
        Locks::Several(Slot::all().map(|slot| (slot, self.lock(slot))).collect(), Some(roamer))
    }

    /// Counts the keys of each database that has any, slot by slot, so not at one instant.
    pub fn census(&self) -> BTreeMap<usize, Census> {
        let mut census = BTreeMap::<usize, Census>::new();
        for slot in Slot::all() {
            let data = self.lock(slot);
            for (db, shelf) in data.shelves().filter(|_| !data.door.hides_keys()) {
                let census = census.entry(db).or_default();
                census.keys += shelf.table.len();
                census.with_deadline += shelf.count(Timer::Key);
                census.deadline_sum += shelf.deadline_sum();
                census.with_field_deadlines += shelf.count(Timer::Fields);
            }
        }
        census
    }

    fn is_slot_of(&self, data: &SlotData, key: &[u8]) -> bool {
        self.is_slot(data, Slot::of_key(key))
    }

    /// Call with the slot locked.
    fn note_deadline(&self, slot: Slot, deadline: UnixMillis) {
        self.eviction.reconsider();
        let quiet_until = &self.quiet_until[slot.index()];
        if deadline.0 < quiet_until.load(Relaxed) {
            quiet_until.store(deadline.0, Relaxed);
            self.all_quiet_until.fetch_min(deadline.0, Release);
        }
    }
}

impl Locks<'_> {
    /// What all the held slots allow, or for the roamer what the node does.
    #[inline]
    pub fn access(&self) -> Access {
        match self {
            Locks::One(data) => data.access,
            Locks::Several(_, Some(roamer)) => **roamer,
            Locks::Several(held, None) => {
                held.iter().fold(held[0].1.access, |access, (_, data)| access.and(data.access))
            }
        }
    }

    /// The same for a holder of `keys`, who may be the roamer too.
    pub fn access_to(&self, keys: &[Location]) -> Access {
        match self {
            Locks::Several(held, Some(node)) => {
                let of_key =
                    |key: &Location| roaming::access_among(held, key.slot).unwrap_or_default();
                keys.iter().map(of_key).fold(**node, Access::and)
            }
            _ => self.access(),
        }
    }

    #[inline]
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut SlotData)) {
        match self {
            Locks::One(data) => visit(data),
            Locks::Several(held, _) => held.iter_mut().for_each(|(_, data)| visit(data)),
        }
    }
}
