//! Slowing writes for a replica that would otherwise never catch up.
//!
//! A primary executes on every core and a replica replays on one, so at the peak rate the gap only grows.
//! Then the primary commits one byte for each two that the replica takes in, until that can join. This
//! only delays commits, so it has no bearing on safety.

use std::time::Duration;

use super::Progress;
use crate::clock::Moment;
use crate::ids::Offset;

/// A replica applies only what is committed, so commits must be let this far ahead of that.
const UNAPPLIED_SLACK: u64 = 16 << 20;

/// For a replica that follows the stream, and is not yet waited for.
#[derive(Default)]
pub(super) struct Pace {
    /// What the replica has both stored and applied, and when that last grew.
    reached: Offset,
    advanced_at: Moment,
    /// Where it stood when the present comparison, or the slowing, began.
    start: Option<Start>,
    is_slowing: bool,
}

#[derive(Clone, Copy)]
struct Start {
    at: Moment,
    reached: Offset,
    lag: u64,
}

impl Pace {
    /// No write waits for a replica that has made no progress for `patience`.
    pub fn review(
        &mut self,
        progress: &Progress,
        committed: Offset,
        now: Moment,
        patience: Duration,
    ) {
        let reached = progress.held.min(progress.applied);
        if std::mem::replace(&mut self.reached, reached) < reached {
            self.advanced_at = now;
        }
        let lag = committed.ahead_of(reached);
        match self.start {
            _ if now.since(self.advanced_at) > patience => {
                (self.start, self.is_slowing) = (None, false)
            }
            Some(start) if self.is_slowing || now.since(start.at) < patience * 2 => {}
            start => {
                self.is_slowing = start.is_some_and(|start| lag > start.lag / 8 * 7);
                self.start = Some(Start { at: now, reached, lag });
            }
        }
    }

    /// How far the log may be committed, if there is a limit.
    pub fn limit(&self, &Progress { held, applied, .. }: &Progress) -> Option<Offset> {
        let start = self.start.filter(|_| self.is_slowing)?;
        let lead = start.lag.saturating_sub(held.min(applied).ahead_of(start.reached) / 2);
        Some(Offset((held.0 + lead).min(applied.0 + lead.max(UNAPPLIED_SLACK))))
    }
}

#[cfg(test)]
mod tests {
    use super::super::TICK;
    use super::*;

    const MB: u64 = 1 << 20;
    const TICKS: u32 = 1000;

    /// Clients offer 3 MB a tick, and a replica that starts 100 MB behind takes in `speed(tick)`. Returns
    /// its lag at the end, and what each tick committed.
    fn race(speed: impl Fn(u32) -> u64) -> (u64, Vec<u64>) {
        let (mut pace, mut progress, mut committed) =
            (Pace::default(), Progress::default(), 100 * MB);
        let step = |tick| {
            progress.held.0 = (progress.held.0 + speed(tick)).min(committed + 3 * MB);
            progress.applied.0 = progress.held.0.min(committed);
            pace.review(&progress, Offset(committed), Moment::PAST + TICK * tick, TICK * 50);
            let allowed =
                pace.limit(&progress).map_or(u64::MAX, |it| it.ahead_of(Offset(committed)));
            committed += allowed.min(3 * MB);
            allowed.min(3 * MB)
        };
        let commits = (1..=TICKS).map(step).collect();
        (Offset(committed).ahead_of(progress.held), commits)
    }

    #[test]
    fn a_slower_replica_catches_up_while_writes_go_on() {
        let (lag, commits) = race(|_| 2 * MB);
        assert_eq!(lag, 0);
        assert!(commits.windows(2).all(|pair| pair[0] + pair[1] >= MB));
    }

    #[test]
    fn one_that_gains_by_itself_or_works_in_rare_bursts_slows_nothing() {
        for speed in [|_| 4 * MB, |tick| if tick % 300 == 0 { 50 * MB } else { 0 }] {
            assert!(race(speed).1.iter().all(|&size| size == 3 * MB));
        }
    }

    #[test]
    fn one_that_stalls_holds_writes_no_longer_than_an_in_sync_one() {
        let (_, commits) = race(|tick| if tick < 200 { 2 * MB } else { 0 });
        assert!((1..=51).contains(&commits[199..].iter().filter(|&&size| size == 0).count()));
    }
}
