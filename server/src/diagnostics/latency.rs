//! The latency monitor: for each kind of event, the worst delay in each recent second that had one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Config;
use crate::keyspace::now;

const KEPT_SAMPLES: usize = 160;

#[derive(Default)]
pub struct Latency(Mutex<BTreeMap<&'static str, History>>);

#[derive(Clone, Default)]
pub struct History {
    /// Oldest first, and never empty.
    pub samples: VecDeque<Sample>,
    pub worst_ever: usize,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub unix_seconds: i64,
    pub millis: usize,
}

impl Latency {
    pub fn observe(&self, event: &'static str, duration: Duration, config: &Config) {
        let threshold = config.latency_monitor_threshold;
        if threshold.is_zero() || duration < threshold {
            return;
        }
        let (unix_seconds, millis) = (now().seconds(), duration.as_millis() as usize);
        let mut events = self.0.lock();
        let History { samples, worst_ever } = events.entry(event).or_default();
        *worst_ever = millis.max(*worst_ever);
        match samples.back_mut().filter(|last| last.unix_seconds == unix_seconds) {
            Some(last) => last.millis = last.millis.max(millis),
            None => samples.push_back(Sample { unix_seconds, millis }),
        }
        samples.drain(..samples.len().saturating_sub(KEPT_SAMPLES));
    }

    pub fn events(&self) -> BTreeMap<&'static str, History> {
        self.0.lock().clone()
    }

    /// Returns how many events it forgot.
    pub fn forget(&self, mut is_forgotten: impl FnMut(&str) -> bool) -> usize {
        self.0.lock().extract_if(.., |event, _| is_forgotten(event)).count()
    }
}
