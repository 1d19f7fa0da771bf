//! Where the `metrics` crate's figures go: to Prometheus's recorder if there is a `metrics-port`, and
//! the counters also to cells that `INFO` reads and `CONFIG RESETSTAT` zeroes.
//!
//! Each use of `counter!` looks its name up under one lock, so they are for rare events.
//! What every command counts is in `stats`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics::{Counter, CounterFn, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusRecorder;
use parking_lot::Mutex;

static COUNTERS: Mutex<BTreeMap<Key, Arc<Cell>>> = Mutex::new(BTreeMap::new());

/// Starts recording. Whatever was counted earlier is lost.
pub fn install(exporter: Option<PrometheusRecorder>) {
    let recorder = match exporter {
        Some(exporter) => Recorder(Box::new(exporter)),
        None => Recorder(Box::new(metrics::NoopRecorder)),
    };
    metrics::set_global_recorder(recorder).expect("a process starts one server");
}

/// The value of a counter that has no labels.
pub fn counter(name: &'static str) -> u64 {
    COUNTERS.lock().get(&Key::from_static_name(name)).map_or(0, |cell| cell.count.load(Relaxed))
}

pub fn reset_counters() {
    COUNTERS.lock().values().for_each(|cell| cell.count.store(0, Relaxed));
}

struct Cell {
    count: AtomicU64,
    exported: Counter,
}

impl CounterFn for Cell {
    fn increment(&self, value: u64) {
        self.count.increment(value);
        self.exported.increment(value);
    }

    fn absolute(&self, value: u64) {
        self.count.absolute(value);
        self.exported.absolute(value);
    }
}

struct Recorder(Box<dyn metrics::Recorder + Send + Sync>);

impl metrics::Recorder for Recorder {
    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        let new = || Cell { count: 0.into(), exported: self.0.register_counter(key, metadata) };
        let mut counters = COUNTERS.lock();
        Counter::from_arc(counters.entry(key.clone()).or_insert_with(|| new().into()).clone())
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.0.register_gauge(key, metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.0.register_histogram(key, metadata)
    }

    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_gauge(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_histogram(name, unit, help);
    }
}
