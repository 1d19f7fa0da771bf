//! How long commits take, from a sample of the batches: one at a time, and at most one a millisecond.
//! So timing costs the same however many batches there are.

use std::time::Duration;

use crate::clock::Moment;
use crate::ids::Offset;

pub const COMMIT_SECONDS: &str = "slotraft_commit_duration_seconds";
const SPACING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct CommitTimer {
    started: Moment,
    /// The end of the batch that is being timed.
    awaited: Option<Offset>,
}

impl CommitTimer {
    pub fn sealed(&mut self, end: Offset) {
        if self.awaited.is_none()
            && let now = Moment::now()
            && now.since(self.started) >= SPACING
        {
            *self = CommitTimer { started: now, awaited: Some(end) };
        }
    }

    pub fn committed(&mut self, offset: Offset) {
        if self.awaited.take_if(|end| *end <= offset).is_some() {
            metrics::histogram!(COMMIT_SECONDS).record(Moment::now().since(self.started));
        }
    }
}
