//! Counts of what happens too often to share a counter: each thread keeps its own, and `INFO` adds
//! them up. Rarer events go through the `metrics` crate.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub commands: u64,
    pub errors: u64,
    pub hits: u64,
    pub misses: u64,
    /// Keys written or deleted by commands, which is what `save` rules count.
    pub changes: u64,
    pub expired: u64,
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
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
    }
}

/// One thread's running total, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Meter(Mutex<Tally>);

impl Meter {
    /// Moves `tally` into the total.
    #[inline]
    pub fn absorb(&self, tally: &mut Tally) {
        self.0.lock().add(&std::mem::take(tally));
    }
}

#[derive(Default)]
pub struct Stats(Mutex<Vec<Arc<Meter>>>);

impl Stats {
    pub fn new_meter(&self) -> Arc<Meter> {
        let meter = Arc::new(Meter::default());
        self.0.lock().push(meter.clone());
        meter
    }

    /// Everything since start-up.
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.0.lock().iter().for_each(|meter| total.add(&meter.0.lock()));
        total
    }
}
