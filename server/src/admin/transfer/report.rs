//! How a transfer ended. Whatever did not arrive is said here, and shows in the exit status.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use super::target::{MAX_NAMED, Tally};
use crate::admin::console::{count, say};

/// The transfer ran to its end, and the target is not a true copy.
const DIFFERENT: u8 = 3;

#[derive(Default)]
pub struct Report {
    /// What the comparison found, if there was one.
    pub comparison: Option<Comparison>,
    /// The number of keys in each database that `--db` leaves out.
    pub left_out: BTreeMap<usize, u64>,
    /// Other reasons not to trust the copy.
    pub doubts: BTreeSet<String>,
}

#[derive(Default)]
pub struct Comparison {
    pub keys: u64,
    pub differences: u64,
    named: Vec<String>,
}

impl Comparison {
    pub fn add(&mut self, difference: impl Display) {
        self.differences += 1;
        if self.named.len() < MAX_NAMED {
            self.named.push(difference.to_string());
        }
    }
}

impl Report {
    pub fn conclude(self, tally: &Tally) -> ExitCode {
        for (db, &keys) in &self.left_out {
            say(format_args!(
                "Left out, by --db: {} in database {db}.",
                count(keys as usize, "key")
            ));
        }
        let refused = tally.refused.load(Relaxed);
        if refused > 0 {
            say(format_args!("The target refused {}:", count(refused as usize, "write")));
            list(&tally.refusals.lock(), refused);
        }
        self.doubts.iter().for_each(|doubt| say(format_args!("Warning: {doubt}.")));
        let is_true = match &self.comparison {
            Some(Comparison { keys, differences: 0, .. }) => {
                let keys = count(*keys as usize, "key");
                say(format_args!("Compared {keys}: every value and deadline is equal."));
                true
            }
            Some(Comparison { keys, differences, named }) => {
                let [keys, found] = [(keys, "key"), (differences, "difference")]
                    .map(|(&number, noun)| count(number as usize, noun));
                say(format_args!("Compared {keys}, and found {found}:"));
                list(named, *differences);
                false
            }
            None => refused == 0,
        };
        if is_true && self.doubts.is_empty() { ExitCode::SUCCESS } else { DIFFERENT.into() }
    }
}

fn list(named: &[String], all: u64) {
    named.iter().for_each(|line| say(format_args!("  {line}")));
    if all > named.len() as u64 {
        say(format_args!("  and {} more", all - named.len() as u64));
    }
}
