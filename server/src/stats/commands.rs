//! How often each command ran, how long it took, and with which errors it was answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use hdrhistogram::Histogram;

use super::{Meter, Tally};
use crate::command::{Command, CommandError};

/// Scripts can make up any number of codes. Those beyond this many are counted only in the total.
const MAX_ERROR_CODES: usize = 128;
/// A long transaction or script hands its laps over when it has this many.
const MAX_LAPS: usize = 64;
/// Longer times count as this in percentiles, as in Redis.
const LONGEST_NANOS: u64 = 1_000_000_000;

#[derive(Clone)]
pub struct CommandStats {
    pub name: &'static str,
    pub calls: u64,
    pub time: Duration,
    /// Errors from before it ran, and from running it.
    pub rejected: u64,
    pub failed: u64,
    pub nanos: Histogram<u64>,
}

#[derive(Default)]
pub struct Ledger {
    /// By the address of the command's declaration.
    commands: HashMap<usize, CommandStats>,
    pub errors: BTreeMap<String, u64>,
}

/// One client's commands on their way to its worker's [`Meter`], which is locked once for many.
pub struct Laps {
    meter: Arc<Meter>,
    laps: Vec<Lap>,
}

/// So many calls of a command took this long together.
type Lap = (&'static Command, u32, Duration);

impl Ledger {
    fn of(&mut self, command: &'static Command) -> &mut CommandStats {
        self.commands.entry(std::ptr::from_ref(command).addr()).or_insert_with(|| CommandStats {
            name: command.name,
            calls: 0,
            time: Duration::ZERO,
            rejected: 0,
            failed: 0,
            nanos: Histogram::new_with_max(LONGEST_NANOS, 2).expect("these bounds are valid"),
        })
    }

    fn absorb(&mut self, laps: &mut Vec<Lap>) {
        for (command, count, time) in laps.drain(..) {
            let stats = self.of(command);
            stats.calls += u64::from(count);
            stats.time += time;
            stats
                .nanos
                .saturating_record_n(time.as_nanos() as u64 / u64::from(count), count.into());
        }
    }

    pub(super) fn add(&mut self, other: &Ledger) {
        for (&address, more) in &other.commands {
            // A Sentinel port has an `INFO` and a `ROLE` of its own.
            let namesake = self.commands.iter().find(|(_, it)| it.name == more.name);
            let address = namesake.map_or(address, |(&known, _)| known);
            let add = |stats: &mut CommandStats| {
                stats.calls += more.calls;
                stats.time += more.time;
                stats.rejected += more.rejected;
                stats.failed += more.failed;
                stats.nanos += &more.nanos;
            };
            self.commands.entry(address).and_modify(add).or_insert_with(|| more.clone());
        }
        for (code, count) in &other.errors {
            *self.errors.entry(code.clone()).or_default() += count;
        }
    }

    /// In the order of their names.
    pub fn commands(&self) -> impl Iterator<Item = &CommandStats> {
        BTreeMap::from_iter(self.commands.values().map(|stats| (stats.name, stats))).into_values()
    }
}

impl Laps {
    pub fn new(meter: Arc<Meter>) -> Laps {
        Laps { meter, laps: vec![] }
    }

    #[inline]
    pub fn ran(&mut self, command: &'static Command, count: u32, time: Duration) {
        self.laps.push((command, count, time));
        if self.laps.len() >= MAX_LAPS {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.absorb_with(&mut Tally::default());
    }

    /// Moves the laps and `tally` into the totals.
    #[inline]
    pub fn absorb_with(&mut self, tally: &mut Tally) {
        let counts = &mut *self.meter.0.lock();
        counts.tally.add(&std::mem::take(tally));
        counts.ledger.absorb(&mut self.laps);
    }

    /// Counts an error reply, to a command that may be unknown.
    #[cold]
    pub fn failed(&mut self, command: Option<&'static Command>, error: &CommandError) {
        self.count_error(error);
        if let Some(command) = command {
            self.count_failure(command, error.is_refusal());
        }
    }

    pub fn count_error(&mut self, error: &CommandError) {
        let counts = &mut *self.meter.0.lock();
        counts.tally.errors += 1;
        let (ledger, code) = (&mut counts.ledger, error.code());
        if ledger.errors.len() < MAX_ERROR_CODES || ledger.errors.contains_key(code) {
            *ledger.errors.entry(code.into()).or_default() += 1;
        }
    }

    pub fn count_failure(&mut self, command: &'static Command, was_refused: bool) {
        let counts = &mut *self.meter.0.lock();
        let stats = counts.ledger.of(command);
        *if was_refused { &mut stats.rejected } else { &mut stats.failed } += 1;
    }
}
