//! A seeded simulator of one shard under faults.
//!
//! It runs the real [`crate::replication`], [`crate::detector`] and [`crate::topology`] code. Raft is
//! replaced by a list of topologies that nodes learn late, and sockets, disks, clocks and the keyspace by
//! models. A run injects faults while clients read and write, then stops them and expects recovery.
//!
//! `SIM_SEEDS=0..100000` picks the seeds. A failure names its seed, and `SIM_TRACE=1` prints each step.

/// A test for each rule, by the `needs` and the `Rule` of the module that uses this.
macro_rules! each_rule_is_needed {
    ($($test:ident: $rule:ident,)*) => {
        $(#[test] fn $test() { needs(Rule::$rule) })*
    };
}

mod checker;
mod faults;
mod moves;
mod network;
mod node;
mod world;

use std::ops::Range;

use crate::rules::{BROKEN, Rule};
use checker::Violation;
use world::World;

/// Simulated milliseconds.
type Time = u64;

const FAULT_TIME: Time = 6000;
const RECOVERY_TIME: Time = 3000;

fn run(seed: u64) -> Result<(), Violation> {
    let mut world = World::new(seed);
    let mut faults = faults::Faults::new(&mut world.rng);
    while world.now < FAULT_TIME {
        faults.strike(&mut world);
        world.advance()?;
    }
    faults::stop(&mut world);
    let known = world.checker.acknowledged_writes;
    while !world.is_whole() || world.checker.acknowledged_writes < known + 10 {
        world.advance()?;
        if world.now > FAULT_TIME + RECOVERY_TIME {
            return Err(Violation::NoRecovery);
        }
    }
    world.clients_active = false;
    while !world.copies_are_equal() {
        world.advance()?;
        if world.now > FAULT_TIME + 2 * RECOVERY_TIME {
            return Err(Violation::CopiesDiffer);
        }
    }
    Ok(())
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SIM_SEEDS") else { return default };
    let (start, end) = range.split_once("..").expect("SIM_SEEDS is a range such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_reply_is_taken_back_and_the_shard_recovers() {
    for seed in seeds(0..1000) {
        let outcome = std::panic::catch_unwind(|| run(seed));
        assert_eq!(outcome.ok(), Some(Ok(())), "seed {seed}");
    }
}

/// Without the rule, some seed must show a client a lost write or a stale read.
fn needs(rule: Rule) {
    BROKEN.set(Some(rule.into()));
    // A broken rule can also trip one of the code's own assertions, which proves less.
    let shows = |&seed: &u64| {
        let outcome = std::panic::catch_unwind(|| run(seed));
        matches!(outcome, Ok(Err(Violation::LostWrite | Violation::StaleRead)))
    };
    let seed = seeds(0..20_000).find(shows).expect("no seed noticed that the rule was broken");
    println!("{rule:?} is missed first with seed {seed}");
}

each_rule_is_needed! {
    r1_is_needed: CatchUpFirst,
    r2_is_needed: NameTheVersion,
    r3_is_needed: WaitBeforeAsking,
    r4_is_needed: NoSuspectLeads,
    r5_is_needed: OfficePerBoot,
    r6_is_needed: LeaseToAnswer,
    r7_is_needed: AssumePromise,
    r8_is_needed: RefuseOldEpochs,
    r9_is_needed: OutwaitPromises,
}
