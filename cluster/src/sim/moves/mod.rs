//! Slot moves under faults: the real ledger, plans, doors and steps of [`crate::moves`].
//!
//! A shard here is what the parent module shows it to be: a log whose committed part survives a failover
//! and whose tail may not, and a deposed primary that runs on, unable to commit, until it finds out.
//! A tool starts, drives and calls off moves at random while clients read, write and delete. When the
//! faults stop, every move must end, and no shard may be left with a key that is not its own.

mod actors;
mod host;
mod world;

use super::{Time, seeds};
use crate::moves::rules::Rule;
use crate::rules::BROKEN;
use world::Sim;

const FAULT_TIME: Time = 8000;
const RECOVERY_TIME: Time = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Violation {
    /// A read showed a value that had been replaced or deleted, or lacked one that was acknowledged.
    WrongRead,
    /// `MIGRATE` found its key at the target already.
    TwoCopies,
    NoRecovery,
    StrayKey,
}

/// Returns how many hand-overs there were.
fn run(seed: u64) -> Result<u32, Violation> {
    let mut sim = Sim::new(seed);
    while sim.now() < FAULT_TIME {
        sim.strike();
        sim.advance()?;
    }
    sim.stop_faults();
    while !sim.is_at_rest() {
        sim.advance()?;
        if sim.now() > FAULT_TIME + RECOVERY_TIME {
            return Err(Violation::NoRecovery);
        }
    }
    sim.check_keys()
}

#[test]
fn no_reply_is_taken_back_and_every_move_ends() {
    let (seeds, mut hand_overs) = (seeds(0..500), 0);
    for seed in seeds.clone() {
        hand_overs += run(seed).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"));
    }
    assert!(hand_overs as usize > seeds.count(), "only {hand_overs} moves were completed");
}

/// Without the rule, some seed must show a client a wrong value.
fn needs(rule: Rule) {
    BROKEN.set(Some(rule.into()));
    let shows = |&seed: &u64| run(seed) == Err(Violation::WrongRead);
    // M15 is missed once in thousands of seeds, so the search starts just before such a one.
    let seed = seeds(3200..30_000).find(shows).expect("no seed noticed that the rule was broken");
    println!("{rule:?} is missed first with seed {seed}");
}

each_rule_is_needed! {
    m1_is_needed: FailoverVoidsTicket,
    m2_is_needed: RaftChecksTicket,
    m3_is_needed: DoorChecksTicket,
    m4_is_needed: TargetCommits,
    m5_is_needed: PlanOfThisOffice,
    m6_is_needed: ClearFirst,
    m7_is_needed: StopForHandOver,
    m8_is_needed: SweepFirst,
    m9_is_needed: FreezeInFlight,
    m10_is_needed: DoubtUnanswered,
    m11_is_needed: DoubtInherited,
    m12_is_needed: EndOnlyEmpty,
    m13_is_needed: UndoOnlyHeld,
    m14_is_needed: OpenAfterCallOffs,
    m15_is_needed: StopAsking,
}
