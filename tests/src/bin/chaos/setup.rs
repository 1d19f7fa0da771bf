//! What one run is made of. All that the options leave open follows from its seed.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use slotraft_tests::tools;

use crate::Options;
use crate::schedule::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Persistence {
    Always,
    Everysec,
    None,
}

pub struct Setup {
    pub seed: u64,
    pub program: PathBuf,
    pub is_redis: bool,
    pub broken_rule: Option<String>,
    pub copies: usize,
    pub persistence: Persistence,
    /// Whether the backlog and the log are kept tiny.
    pub is_cramped: bool,
    pub kinds: Vec<Kind>,
    /// Whether slots, offices and nodes are moved about during the faults.
    pub has_operator: bool,
    pub rounds: usize,
    /// The mean time between a client's commands.
    pub pace: Duration,
}

impl Setup {
    /// Any twelve seeds in a row cover every combination of settings.
    pub fn new(options: &Options, seed: u64) -> Result<Setup> {
        let program = match options.redis {
            true => tools::redis_server().context("found no Redis")?,
            false => tools::slotraft(),
        };
        let mut kinds = options.only.clone();
        if kinds.is_empty() {
            kinds = Kind::value_variants().into();
        }
        // Redis does not take a wiped node back by itself.
        kinds.retain(|&kind| !options.redis || kind != Kind::Wipe);
        let persistence = Persistence::value_variants()[(seed % 3) as usize];
        Ok(Setup {
            seed,
            program,
            is_redis: options.redis,
            broken_rule: options.break_rule.clone(),
            copies: options.copies.map_or(2 + (seed % 2) as usize, usize::from),
            persistence: options.persistence.unwrap_or(persistence),
            is_cramped: seed % 4 >= 2,
            kinds,
            has_operator: !options.redis && !options.no_operator,
            rounds: options.rounds,
            pace: Duration::from_millis(options.pace),
        })
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let persistence = crate::name_of(&self.persistence);
        write!(f, "seed {} ({} copies, {persistence})", self.seed, self.copies)
    }
}
