//! Where the `metrics` crate's counters are kept, for `INFO` to read.
//!
//! Each use of `counter!` looks its name up under one lock, so they are for rare events.
//! What every command counts is in `stats`. Labels are not told apart, and all but counters is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use parking_lot::Mutex;

static COUNTERS: Cells = Cells::new();

/// Starts recording. Whatever was counted earlier is lost.
pub fn install() {
    metrics::set_global_recorder(Recorder).expect("a process starts one server");
}

pub fn counter(name: &str) -> u64 {
    COUNTERS.read(name)
}

pub fn reset_counters() {
    COUNTERS.0.lock().values().for_each(|cell| cell.store(0, Relaxed));
}

struct Cells(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Cells {
    const fn new() -> Cells {
        Cells(Mutex::new(BTreeMap::new()))
    }

    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        self.0.lock().entry(key.name().into()).or_default().clone()
    }

    fn read(&self, name: &str) -> u64 {
        self.0.lock().get(name).map_or(0, |cell| cell.load(Relaxed))
    }
}

struct Recorder;

impl metrics::Recorder for Recorder {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(COUNTERS.cell(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
