//! Slowing writes for a replica that would otherwise never catch up.
//!
//! A primary executes on every core and a replica replays on one, so at the peak rate the gap only grows.
//! Then the primary commits one byte for each two that the replica takes in, until that can join. This
//! only delays commits, so it has no bearing on safety.

use super::Progress;
use super::local::Local;
use crate::clock::Moment;
use crate::ids::Offset;

/// A replica applies only what is committed, so commits must be let this far ahead of that.
const UNAPPLIED_SLACK: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Pace {
    /// What the replica has both stored and applied, and when that last grew.
    reached: Offset,
    advanced_at: Moment,
    /// Where it stood when the present comparison, or the slowing, began.
    mark: Option<Mark>,
    is_slowing: bool,
}

#[derive(Clone, Copy)]
struct Mark {
    at: Moment,
    reached: Offset,
    lag: u64,
}

impl Pace {
    /// `progress` is `None` unless the replica is out of the in-sync set and follows the stream.
    pub fn review(&mut self, local: &Local, progress: Option<Progress>) {
        let Some(progress) = progress else { return *self = Pace::default() };
        let (reached, now) = (progress.held.min(progress.applied), local.now);
        if std::mem::replace(&mut self.reached, reached) < reached {
            self.advanced_at = now;
        }
        let patience = local.tuning.replica_ack_timeout;
        let lag = local.log.committed().ahead_of(reached);
        match self.mark {
            // No write waits for one that has stalled.
            _ if now.since(self.advanced_at) > patience => {
                (self.mark, self.is_slowing) = (None, false)
            }
            Some(mark) if self.is_slowing || now.since(mark.at) < patience * 2 => {}
            mark => {
                self.is_slowing = mark.is_some_and(|mark| lag > mark.lag / 8 * 7);
                self.mark = Some(Mark { at: now, reached, lag });
            }
        }
    }

    /// The end of the last batch that may be committed, if there is a limit.
    pub fn limit(&self, local: &Local, progress: &Progress) -> Option<Offset> {
        let mark = self.mark.filter(|_| self.is_slowing)?;
        let gained = progress.held.min(progress.applied).ahead_of(mark.reached);
        let lead = mark.lag.saturating_sub(gained / 2);
        let limit = (progress.held.0 + lead).min(progress.applied.0 + lead.max(UNAPPLIED_SLACK));
        if limit <= local.log.committed().0 {
            return Some(local.log.committed());
        }
        local.log.batches_after(Offset(limit - 1)).next().map(|batch| batch.end.offset)
    }
}
