//! Counts of what happens too often to share a counter: each thread keeps its own, and `INFO` adds
//! them up. Rarer events go through the `metrics` crate.

mod commands;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use commands::Ledger;

pub use commands::{CommandStats, Laps};

/// About how far back a rate looks.
const RATE_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub commands: u64,
    pub errors: u64,
    pub hits: u64,
    pub misses: u64,
    /// Keys written or deleted by commands, which is what `save` rules count.
    pub changes: u64,
    pub expired: u64,
    pub expired_fields: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, other: &Tally) {
        self.commands += other.commands;
        self.errors += other.errors;
        self.hits += other.hits;
        self.misses += other.misses;
        self.changes += other.changes;
        self.expired += other.expired;
        self.expired_fields += other.expired_fields;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
    }
}

/// One thread's running total, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Meter(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    tally: Tally,
    ledger: Ledger,
}

impl Meter {
    /// Moves `tally` into the total.
    #[inline]
    pub fn absorb(&self, tally: &mut Tally) {
        self.0.lock().tally.add(&std::mem::take(tally));
    }
}

#[derive(Default)]
pub struct Stats {
    meters: Mutex<Vec<Arc<Meter>>>,
    /// Recent totals, oldest first.
    samples: Mutex<VecDeque<(Instant, Tally)>>,
}

impl Stats {
    pub fn new_meter(&self) -> Arc<Meter> {
        let meter = Arc::new(Meter::default());
        self.meters.lock().push(meter.clone());
        meter
    }

    /// Everything since start-up or [`Self::reset`].
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.meters.lock().iter().for_each(|meter| total.add(&meter.0.lock().tally));
        total
    }

    /// The same for each command and error.
    pub fn ledger(&self) -> Ledger {
        let mut total = Ledger::default();
        self.meters.lock().iter().for_each(|meter| total.add(&meter.0.lock().ledger));
        total
    }

    /// Zeroes every count but `changes`, which the `save` rules depend on.
    pub fn reset(&self) {
        let mut samples = self.samples.lock();
        samples.clear();
        for meter in self.meters.lock().iter() {
            let mut counts = meter.0.lock();
            let tally = Tally { changes: counts.tally.changes, ..Tally::default() };
            *counts = Counts { tally, ledger: Ledger::default() };
        }
    }

    /// Notes the total for [`Self::rate`]. Call it several times a second.
    pub fn sample(&self) {
        let mut samples = self.samples.lock();
        samples.retain(|(taken, _)| taken.elapsed() < RATE_WINDOW);
        samples.push_back((Instant::now(), self.total()));
    }

    /// By how much a count has lately grown each second.
    pub fn rate(&self, count: fn(&Tally) -> u64) -> f64 {
        let samples = self.samples.lock();
        match (samples.front(), samples.back()) {
            (Some((start, first)), Some((end, last))) if start < end => {
                (count(last) - count(first)) as f64 / (*end - *start).as_secs_f64()
            }
            _ => 0.0,
        }
    }
}
