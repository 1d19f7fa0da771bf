//! What a run did: a log of its events beside those of the nodes, and counts for its report.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970, on a clock that never steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub const MAX: Time = Time(i64::MAX);

    pub fn now() -> Time {
        static START: LazyLock<(Duration, Instant)> = LazyLock::new(|| {
            (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
        });
        Time((START.0 + START.1.elapsed()).as_micros() as i64)
    }
}

/// The time of day in UTC, as in the nodes' logs.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, micros) = (self.0 / 1_000_000, self.0 % 1_000_000);
        let (hours, minutes) = (seconds / 3600 % 24, seconds / 60 % 60);
        write!(f, "{hours:02}:{minutes:02}:{:02}.{micros:06}", seconds % 60)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tally {
    Faults,
    Changes,
    Answered,
    Unknown,
    Refused,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub counts: BTreeMap<Tally, BTreeMap<String, u64>>,
    /// For each round, how long after its faults every slot in use had taken a write.
    pub recoveries: Vec<Duration>,
    pub failures: Vec<String>,
}

impl Report {
    pub fn total(&self, tally: Tally) -> u64 {
        self.counts.get(&tally).map_or(0, |counts| counts.values().sum())
    }

    fn add(&mut self, tally: Tally, name: &str, count: u64) {
        *self.counts.entry(tally).or_default().entry(name.into()).or_default() += count;
    }

    pub fn merge(&mut self, other: Report) {
        for (tally, counts) in other.counts {
            counts.iter().for_each(|(name, &count)| self.add(tally, name, count));
        }
        self.recoveries.extend(other.recoveries);
        self.failures.extend(other.failures);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (&tally, counts) in &self.counts {
            writeln!(f, "{tally:?}: {}", self.total(tally))?;
            counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:9}  {name}"))?;
        }
        let mut times = self.recoveries.clone();
        times.sort();
        if let Some(worst) = times.last() {
            let (rounds, median) = (times.len(), times[times.len() / 2].as_millis());
            let worst = worst.as_millis();
            writeln!(
                f,
                "Service returned in {rounds} rounds: median {median} ms, worst {worst} ms"
            )?;
        }
        self.failures.iter().try_for_each(|failure| writeln!(f, "FAILED {failure}"))
    }
}

pub struct Journal {
    events: File,
    report: Mutex<Report>,
}

impl Journal {
    pub fn create(path: &Path) -> std::io::Result<Journal> {
        let events = File::options().create(true).append(true).open(path)?;
        Ok(Journal { events, report: Mutex::default() })
    }

    pub fn note(&self, event: impl fmt::Display) {
        let line = format!("{} {event}\n", Time::now());
        (&self.events).write_all(line.as_bytes()).expect("cannot write the journal");
    }

    pub fn count(&self, tally: Tally, name: &str) {
        self.report.lock().unwrap().add(tally, name, 1);
    }

    pub fn recovered(&self, time: Duration) {
        self.note(format!("service is back after {} ms", time.as_millis()));
        self.report.lock().unwrap().recoveries.push(time);
    }

    pub fn take_report(&self) -> Report {
        std::mem::take(&mut self.report.lock().unwrap())
    }
}
