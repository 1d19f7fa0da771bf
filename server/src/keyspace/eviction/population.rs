//! Drawing keys evenly from 16,384 slots, however unevenly those are filled.
//!
//! No write pays for a shared count of each slot's keys. Instead the slots are counted when eviction needs
//! it, and the count serves until it is a second old or an eighth of its keys are gone.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use slotraft_cluster::Access;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use crate::config::{Config, Victim};
use crate::keyspace::{BRIEF_WAIT, Context, Keyspace, Shelf, Timer};
use crate::table::{self, Entry, Usage};

/// How many neighbouring keys are drawn at a time, so that their cache misses overlap.
const RUN: usize = 8;
/// How many victims are chosen at a time, from `maxmemory-samples` times as many keys.
const VICTIMS: usize = 32;
const LIFETIME_MILLIS: u64 = 1000;
/// A count or a draw gives up after waiting for this many locked slots.
const MAX_MISSES: usize = 4;

/// The shelves that have keys to evict.
pub(super) struct Population {
    /// The slots that were counted are those with this access.
    access: Access,
    volatile: bool,
    counted_at: UnixMillis,
    /// Each with the sum of the weights up to its own.
    shelves: Vec<(usize, Slot, u32)>,
    pub keys: usize,
    /// Whether no slot was missed, for being locked or not open yet.
    pub complete: bool,
    pub evicted: AtomicUsize,
}

/// A key as it was when it was drawn.
pub(super) struct Candidate {
    /// The lowest goes first.
    rank: i64,
    pub slot: Slot,
    pub db: usize,
    pub hash: u64,
    pub usage: Usage,
    pub deadline: Option<UnixMillis>,
}

fn eligible(shelf: &Shelf, volatile: bool) -> usize {
    if volatile { shelf.count(Timer::Key) } else { shelf.table.len() }
}

fn rank(entry: &Entry, config: &Config, now: UnixMillis) -> i64 {
    let idle = || entry.usage().idle(now).as_millis() as i64;
    match (config.maxmemory_policy.victim, entry.deadline()) {
        (_, Some(deadline)) if deadline < now => i64::MIN,
        (Victim::SoonestToExpire, deadline) => deadline.map_or(i64::MAX, |it| it.0),
        (Victim::LeastRecentlyUsed | Victim::LeastRecentlyModified, _) => -idle(),
        (Victim::LeastFrequentlyUsed, _) => {
            (i64::from(entry.usage().frequency(now, config.lfu_decay_time)) << 48) - idle()
        }
        (Victim::Random | Victim::None, _) => fastrand::i64(0..),
    }
}

impl Population {
    pub fn count(keyspace: &Keyspace, access: Access, volatile: bool, now: UnixMillis) -> Self {
        let (mut shelves, mut keys, mut weight, mut misses) = (vec![], 0, 0, 0);
        // A new primary has its lease a moment before its slots open.
        let node_access = keyspace.roamer.try_lock_for(BRIEF_WAIT).map(|access| *access);
        let is_open = !matches!(node_access, None | Some(Access::Closed | Access::Replica));
        for slot in Slot::all() {
            match keyspace.try_slot(slot) {
                Some(data) if data.access == access => {
                    for (db, shelf) in data.shelves() {
                        let count @ 1.. = eligible(shelf, volatile) else { continue };
                        // A shelf with less than a run must be drawn as often as if it had one.
                        (keys, weight) = (keys + count, weight + count.max(RUN));
                        shelves.push((weight, slot, db as u32));
                    }
                }
                Some(_) => {}
                None if misses == MAX_MISSES => break,
                None => misses += 1,
            }
        }
        let (complete, evicted) = (misses == 0 && (keys > 0 || is_open), AtomicUsize::new(0));
        Population { access, volatile, counted_at: now, shelves, keys, complete, evicted }
    }

    pub fn is_current(&self, access: Access, volatile: bool, now: UnixMillis) -> bool {
        let lifetime = match (self.complete, self.keys) {
            // It may have missed most of the keys.
            (false, _) => LIFETIME_MILLIS / 100,
            // Writes are refused on its word.
            (true, 0) => LIFETIME_MILLIS / 10,
            (true, _) => LIFETIME_MILLIS,
        };
        (self.access, self.volatile) == (access, volatile)
            && now.0.abs_diff(self.counted_at.0) < lifetime
            && self.evicted.load(Relaxed) <= self.keys / 8
    }

    /// The keys to evict next, in order. Among few keys the choice is exact.
    pub fn victims(&self, context: Context<'_>) -> Vec<Candidate> {
        let Context { keyspace, config, now, .. } = context;
        let (wanted, mut rng) = (VICTIMS * config.maxmemory_samples, fastrand::Rng::new());
        let (is_exact, mut misses) = (self.keys <= wanted, 0);
        let (draws, run) = if is_exact { (self.shelves.len(), wanted) } else { (wanted, RUN) };
        let mut drawn = Vec::with_capacity(wanted + RUN);
        for draw in 0..draws {
            let (_, slot, db) = self.shelves[if is_exact { draw } else { self.pick(&mut rng) }];
            let (db, data) = (db as usize, keyspace.try_slot(slot));
            misses += usize::from(data.is_none());
            if let Some(shelf) = data.as_ref().and_then(|data| data.shelf(db)) {
                shelf.sample(self.volatile, run, &mut rng, |entry| {
                    let (rank, hash) = (rank(entry, config, now), table::hash(entry.key()));
                    let (usage, deadline) = (entry.usage(), entry.deadline());
                    drawn.push(Candidate { rank, slot, db, hash, usage, deadline });
                });
            }
            if drawn.len() >= wanted || misses > MAX_MISSES {
                break;
            }
        }
        let kept = if is_exact { VICTIMS } else { drawn.len().div_ceil(config.maxmemory_samples) };
        if kept < drawn.len() {
            drawn.select_nth_unstable_by_key(kept, |it| it.rank);
            drawn.truncate(kept);
        }
        drawn.sort_unstable_by_key(|it| it.rank);
        drawn
    }

    fn pick(&self, rng: &mut fastrand::Rng) -> usize {
        let point = rng.usize(..self.shelves[self.shelves.len() - 1].0);
        self.shelves.partition_point(|&(weight, ..)| weight <= point)
    }
}
