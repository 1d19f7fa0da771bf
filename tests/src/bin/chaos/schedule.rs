//! When which fault strikes, and at what kind of node. It depends on nothing but the seed.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

/// How long a round's faults last.
pub const STORM: Duration = Duration::from_secs(5);
const FAULTS_PER_ROUND: std::ops::RangeInclusive<usize> = 5..=13;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// SIGKILL
    Kill,
    /// SIGTERM, and SIGKILL if it is still there when the fault ends
    Terminate,
    /// SIGKILL, and what was not synced is lost or torn
    PowerCut,
    /// The same, just before one of the node's next changes to a file
    TornWrite,
    /// SIGKILL, and an empty disk
    Wipe,
    /// A power cut on every node at once or, under everysec, SIGKILL
    Blackout,
    /// SIGSTOP
    Pause,
    /// Each sync takes up to 3 s
    SlowDisk,
    /// No file can grow
    FullDisk,
    /// The wall clock is off by up to an hour
    ClockJump,
    /// One node is cut off from the others, and often from the clients that write
    Isolate,
    /// Two or three are
    Split,
    /// One node is deaf, or mute, to the others
    OneWay,
    /// One node is cut off from only some others
    Partial,
    /// One node loses 5 to 40% of its packets
    PacketLoss,
    /// Packets to one node queue for up to 400 ms
    Throttle,
    /// All of one node's connections are reset
    Reset,
}

impl Kind {
    pub fn ends_process(self) -> bool {
        use Kind::*;
        matches!(self, Kill | Terminate | PowerCut | TornWrite | Wipe | Blackout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Primary,
    Replica,
    RaftLeader,
    /// The shard that was struck last, while it recovers.
    SameShard,
    Any,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    pub aim: Aim,
    pub start: Duration,
    pub end: Duration,
    /// For its details.
    pub seed: u64,
}

/// One round's faults, by their start. They overlap, and those that last until [`STORM`] end together.
pub fn round(rng: &mut Rng, kinds: &[Kind]) -> Vec<Fault> {
    use Aim::*;
    let crashes = Vec::from_iter(kinds.iter().copied().filter(|kind| kind.ends_process()));
    let count = rng.usize(FAULTS_PER_ROUND);
    let mut fault = |number| {
        // A copy may be destroyed only while its shard is sound, which is mostly at the start.
        let is_opener = number == 0 && !crashes.is_empty();
        let (kinds, starts) = if is_opener { (&crashes[..], 100..500) } else { (kinds, 300..4700) };
        // Around nothing, the lease and the timeouts, or long enough for all that follows from them.
        let lengths = rng.choice([0..200, 200..700, 700..1500, 700..3000])?;
        let [start, length] = [starts, lengths].map(|it| Duration::from_millis(rng.u64(it)));
        Some(Fault {
            kind: *rng.choice(kinds)?,
            aim: rng.choice([Primary, Primary, Replica, RaftLeader, SameShard, SameShard, Any])?,
            start,
            end: STORM.min(start + length),
            seed: rng.u64(..),
        })
    };
    let mut faults = Vec::from_iter((0..count).filter_map(&mut fault));
    faults.sort_by_key(|fault| fault.start);
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_schedule_and_seeds_cover_every_kind() {
        let of = |seed| round(&mut Rng::with_seed(seed), Kind::value_variants());
        assert_eq!(of(1), of(1));
        assert_ne!(of(1), of(2));
        let faults = Vec::from_iter((0..20).flat_map(of));
        assert!(Kind::value_variants().iter().all(|&kind| faults.iter().any(|it| it.kind == kind)));
        assert!(faults.iter().all(|it| it.start <= it.end && it.end <= STORM));
    }
}
