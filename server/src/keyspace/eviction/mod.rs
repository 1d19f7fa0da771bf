//! Keeping within `maxmemory`. docs/memory.md has the rules as a user sees them.
//!
//! An eviction is a write: only a primary makes it, and logs it as `DEL`. Each worker evicts before its own
//! commands, with one slot locked at a time, so eviction keeps pace with any number of them. It does a
//! bounded amount for each command, and the expiry thread does the rest.
//!
//! Eviction must never feed itself. So the log and a running snapshot, which it makes grow, do not count,
//! and it pauses while memory is being freed in the background. `tests/tests/memory/` checks all this.

mod population;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slotraft_cluster::{Access, Shard, Tenure};

use super::{Context, Db, Event, Journal, Keyspace, Locks, Mode, SlotData, now};
use crate::blocking::serve_waiters;
use crate::config::{Config, Victim};
use crate::memory;
use crate::table::{self, Entry};
use crate::value::ValueRef;
use population::{Candidate, Population};

pub const EVICTED_KEYS: &str = "slotraft_evicted_keys_total";
pub const MILLIS_OVER_LIMIT: &str = "slotraft_over_maxmemory_milliseconds_total";

/// How much is done for one command, counted in small keys: about half a millisecond.
const EFFORT: usize = 1024;
/// A large request earns more, so that it frees what it takes, up to this much.
const MAX_EFFORT: usize = 16 * EFFORT;
const BYTES_PER_EFFORT: usize = 32;
/// What choosing victims counts as.
const DRAW_EFFORT: usize = 32;
const PARTS_PER_EFFORT: usize = 16;
/// A value with more is freed in the background.
const MAX_PARTS: usize = EFFORT * PARTS_PER_EFFORT;
/// Eviction goes a little below the limit, so that its set-up is shared by many keys.
const MAX_MARGIN: usize = 32 << 10;

/// How things stand after an attempt to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// Over the limit, and eviction is under way.
    Coming,
    /// Well over it, but deleted values are still being freed. Ask again in a moment.
    Undecided,
    /// Over it, with nothing to evict.
    None,
}

#[derive(Default)]
pub struct Eviction {
    /// [`uncounted`], when it was last worked out.
    uncounted: AtomicUsize,
    population: Mutex<Option<Arc<Population>>>,
    /// Whether keys may have become eligible since they were last counted.
    has_news: AtomicBool,
    /// Whether the last attempt left work for the next.
    behind: AtomicBool,
    /// When the limit was first and last seen to be exceeded, if it still is.
    exceeded: Mutex<Option<(Instant, Instant)>>,
}

/// The part of the memory in use that does not count against the limit.
pub fn uncounted(shard: &Shard) -> usize {
    shard.log_memory() + memory::used_by_snapshot()
}

impl Eviction {
    /// Says that there may be keys to evict where there were none.
    #[inline]
    pub fn reconsider(&self) {
        if !self.has_news.load(Relaxed) {
            self.has_news.store(true, SeqCst);
        }
    }

    /// A quick test that may wrongly say no.
    #[inline]
    pub fn has_room(&self, config: &Config) -> bool {
        let has_room = memory::used() <= config.maxmemory + self.uncounted.load(Relaxed);
        if has_room {
            self.reconsider();
        }
        has_room
    }

    pub fn is_behind(&self) -> bool {
        self.behind.load(Relaxed)
    }

    pub fn time_over_limit(&self) -> Duration {
        self.exceeded.lock().map_or(Duration::ZERO, |(first, _)| first.elapsed())
    }

    /// The memory that counts against the limit.
    fn measure(&self, shard: &Shard) -> usize {
        let uncounted = uncounted(shard);
        self.uncounted.store(uncounted, Relaxed);
        memory::used().saturating_sub(uncounted)
    }

    fn population(&self, context: Context<'_>, access: Access) -> Arc<Population> {
        let (volatile, mut last) =
            (context.config.maxmemory_policy.volatile, self.population.lock());
        last.take_if(|it| {
            !it.is_current(access, volatile, context.now)
                || (it.keys == 0 && self.has_news.load(SeqCst))
        });
        let count = || {
            self.has_news.store(false, SeqCst);
            Arc::new(Population::count(context.keyspace, access, volatile, context.now))
        };
        last.get_or_insert_with(count).clone()
    }

    fn clock_excess(&self, is_over: bool) {
        let (now, mut exceeded) = (Instant::now(), self.exceeded.lock());
        let (first, last) = exceeded.unwrap_or((now, now));
        *exceeded = is_over.then_some((first, now));
        if last < now {
            let millis = (now - first).as_millis() - (last - first).as_millis();
            metrics::counter!(MILLIS_OVER_LIMIT).increment(millis as u64);
        }
    }
}

/// Evicts for a request of this size. The caller holds the lease and no slot, and has the log sealed
/// afterwards.
pub fn make_room(
    context: Context<'_>,
    tenure: &Arc<Tenure>,
    journal: &mut Journal,
    request_size: usize,
) -> Room {
    let Mode::Primary(shard) = context.mode else { return Room::Enough };
    let effort = (EFFORT + request_size / BYTES_PER_EFFORT).min(MAX_EFFORT);
    let access = Access::Primary(tenure.epoch());
    let mut attempt = Attempt { context, shard, access, journal, effort, evicted: 0 };
    let (room, evicted) = (attempt.run(), attempt.evicted);
    context.keyspace.eviction.behind.store(room != Room::Enough, Relaxed);
    if evicted > 0 {
        metrics::counter!(EVICTED_KEYS).increment(evicted);
        memory::settle();
        serve_waiters(context, Some(tenure), journal);
    }
    room
}

/// One turn of the expiry thread. Returns whether another should follow at once.
pub fn evict_excess(
    keyspace: &Keyspace,
    config: &Config,
    shard: &Arc<Shard>,
    journal: &mut Journal,
) -> bool {
    let (tenure, eviction) = (shard.tenure(), &keyspace.eviction);
    let is_over = config.maxmemory > 0 && eviction.measure(shard) > config.maxmemory;
    eviction.clock_excess(is_over);
    if !is_over || !tenure.has_lease() || tenure.congestion().is_some() {
        eviction.behind.store(is_over, Relaxed);
        return false;
    }
    let context = Context { keyspace, config, mode: Mode::Primary(shard), now: now() };
    let before = crate::metrics::counter(EVICTED_KEYS);
    make_room(context, &tenure, journal, 0);
    shard.seal();
    crate::metrics::counter(EVICTED_KEYS) != before
}

struct Attempt<'a> {
    context: Context<'a>,
    shard: &'a Shard,
    access: Access,
    journal: &'a mut Journal,
    /// What is left of it.
    effort: usize,
    evicted: u64,
}

impl Attempt<'_> {
    fn run(&mut self) -> Room {
        let Context { keyspace, config, .. } = self.context;
        let (eviction, limit) = (&keyspace.eviction, config.maxmemory);
        let evicts = config.maxmemory_policy.victim != Victim::None;
        let mut goal = limit;
        loop {
            // In this order, so that a free which ends in between is not missed by both.
            let (is_freeing, used) = (keyspace.pending_frees() > 0, eviction.measure(self.shard));
            let unless_enough = |room| if used <= limit { Room::Enough } else { room };
            if used <= goal {
                return Room::Enough;
            } else if is_freeing {
                let is_close = evicts && used <= limit + limit / 64;
                return unless_enough(if is_close { Room::Coming } else { Room::Undecided });
            } else if !evicts {
                return Room::None;
            } else if self.effort == 0 {
                return unless_enough(Room::Coming);
            }
            let population = eviction.population(self.context, self.access);
            if population.keys == 0 {
                return unless_enough(if population.complete {
                    Room::None
                } else {
                    Room::Undecided
                });
            }
            goal = limit - (limit / 256).min(MAX_MARGIN);
            self.evict_some(&population, goal + eviction.uncounted.load(Relaxed));
        }
    }

    /// Evicts from one draw, until no more than `goal` bytes are in use.
    fn evict_some(&mut self, population: &Population, goal: usize) {
        let (keyspace, before) = (self.context.keyspace, self.evicted);
        // Other threads evict too, so this is asked before each key, with its slot locked.
        let is_done = || keyspace.pending_frees() > 0 || memory::used() <= goal;
        for victim in population.victims(self.context) {
            let Some(data) = keyspace.try_slot(victim.slot) else { break };
            if self.effort == 0 || is_done() {
                break;
            } else if data.access == self.access {
                self.evict(Locks::One(data), &victim);
            }
        }
        let (gone, effort) = match (self.evicted - before) as usize {
            // A draw in vain means that the count is out of date or that slots are locked.
            0 if !is_done() => (population.keys, EFFORT / 2),
            gone => (gone, DRAW_EFFORT),
        };
        population.evicted.fetch_add(gone, Relaxed);
        self.effort = self.effort.saturating_sub(effort);
    }

    /// Frees the value here if it can, since only then is it known whether that was enough.
    fn evict(&mut self, locks: Locks<'_>, victim: &Candidate) {
        let mut db = Db::new(self.context, locks, victim.db, self.journal);
        let Some(entry) = db.evict(victim) else { return };
        let parts = if let ValueRef::Large(large) = entry.value() { large.parts() } else { 0 };
        if parts > MAX_PARTS {
            self.context.keyspace.reclaimer.free(entry);
        } else {
            self.effort = self.effort.saturating_sub(1 + parts / PARTS_PER_EFFORT);
            drop(entry);
        }
        db.finish(b"");
        db.locks.for_each(SlotData::shed_empty_shelves);
        self.evicted += 1;
    }
}

impl Db<'_> {
    /// Deletes a key of the one held slot, unless it has been used or changed since it was drawn.
    fn evict(&mut self, victim: &Candidate) -> Option<Entry> {
        let Locks::One(data) = &self.locks else { return None };
        let place = data.shelf(self.index)?.table.find_by(victim.hash, |entry| {
            (entry.usage(), entry.deadline()) == (victim.usage, victim.deadline)
                && table::hash(entry.key()) == victim.hash
        })?;
        Some(self.discard(0, victim.hash, place, Event::Evicted))
    }
}
