//! What a primary knows about one of its replicas.

use std::time::Duration;

use super::local::Local;
use super::pace::Pace;
use super::{Action, LEASE, LinkId, Message, Progress};
use crate::clock::Moment;
use crate::ids::Offset;

const REDIAL: Duration = Duration::from_millis(20);
/// The redial waits twice as long after each failed full sync but the first few, up to this many times.
const MAX_DOUBLINGS: u32 = 10;
const FREE_SYNCS: u32 = 2;
/// How far behind a replica may be when writes begin to wait for it.
const JOIN_DISTANCE: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Down { redial_at: Moment },
    Greeted(LinkId),
    AwaitingSnapshot(LinkId),
    Streaming(LinkId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Out,
    /// Waited for already. It is proposed for the in-sync set once it holds `target`.
    Joining {
        target: Offset,
    },
    /// Proposed. Until the record moves on, the proposal may yet be applied.
    Proposed,
    InSync,
}

pub(super) struct Peer {
    pub link: Link,
    pub standing: Standing,
    pub progress: Progress,
    pub lease_until: Moment,
    /// The commit offset that it has been told.
    pub told: Offset,
    /// Snapshots begun for it since it was last ready. Each costs this node a walk and a file.
    pub syncs: u32,
    pace: Pace,
    heard: Moment,
    beat_confirmed: Moment,
    /// An offset that it has been owing, and since when.
    owed: (Offset, Moment),
    /// When it was last slow, if it has held up writes by that although it answered beats.
    slow_at: Option<Moment>,
}

impl Peer {
    pub fn new(now: Moment) -> Peer {
        Peer {
            link: Link::Down { redial_at: now },
            standing: Standing::Out,
            progress: Progress::default(),
            lease_until: Moment::PAST,
            told: Offset(0),
            syncs: 0,
            pace: Pace::default(),
            heard: now,
            beat_confirmed: now,
            owed: (Offset(0), now),
            slow_at: None,
        }
    }

    pub fn link_id(&self) -> Option<LinkId> {
        match self.link {
            Link::Down { .. } => None,
            Link::Greeted(link) | Link::AwaitingSnapshot(link) | Link::Streaming(link) => {
                Some(link)
            }
        }
    }

    pub fn stream(&self) -> Option<LinkId> {
        if let Link::Streaming(link) = self.link { Some(link) } else { None }
    }

    pub fn greeted(&mut self, link: LinkId, now: Moment) {
        (self.link, self.heard) = (Link::Greeted(link), now);
    }

    pub fn disconnect(&mut self, local: &mut Local) {
        if let Some(link) = self.link_id() {
            local.act(Action::Disconnect(link));
            let doublings = self.syncs.saturating_sub(FREE_SYNCS).min(MAX_DOUBLINGS);
            self.link = Link::Down { redial_at: local.now + REDIAL * (1 << doublings) };
        }
    }

    pub fn start_stream(&mut self, local: &mut Local, link: LinkId, from: Offset) {
        let committed = local.log.committed();
        local.send(link, Message::Welcome { end: local.log.end() });
        for batch in Vec::from_iter(local.log.batches_after(from).cloned()) {
            local.send(link, Message::Batch { batch, committed });
        }
        local.send(link, Message::Commit(committed));
        (self.link, self.told) = (Link::Streaming(link), committed);
    }

    /// Beats sent up to `void_until` were given up in a hand-over, and make no lease.
    pub fn report(&mut self, progress: Progress, void_until: Moment, now: Moment) {
        if progress.beat > self.progress.beat.max(void_until) {
            (self.lease_until, self.beat_confirmed) = (progress.beat + LEASE, now);
        }
        if progress.ready && progress.beat > Moment::PAST {
            self.syncs = 0;
        }
        (self.progress, self.heard) = (progress, now);
    }

    /// Restarts every timeout, after a silence that was not the replica's fault.
    pub fn excuse(&mut self, now: Moment) {
        (self.heard, self.beat_confirmed, self.owed.1) = (now, now, now);
    }

    pub fn tick(&mut self, local: &mut Local) {
        if self.progress.held >= self.owed.0 {
            self.owed = (local.log.end(), local.now);
        }
        let timeout = local.tuning.replica_ack_timeout;
        let answers = local.now.since(self.beat_confirmed) < timeout / 2;
        let matters = self.standing != Standing::Out || !self.is_trusted(local);
        if local.now.since(self.owed.1) > timeout && answers && matters {
            self.slow_at = Some(local.now);
        }
        if self.standing == Standing::Out && self.stream().is_some() && self.progress.ready {
            self.pace.review(&self.progress, local.log.committed(), local.now, timeout);
        } else {
            self.pace = Pace::default();
        }
        if local.now.since(self.heard) > local.tuning.node_timeout * 2 {
            self.disconnect(local);
        }
    }

    /// Whether it has kept writes, or reads, waiting for too long.
    pub fn is_stalling(&self, local: &Local) -> bool {
        let waiting = local.now.since(self.owed.1.min(self.beat_confirmed));
        waiting > local.tuning.replica_ack_timeout || matches!(self.link, Link::AwaitingSnapshot(_))
    }

    /// A replica with a slow disk catches up after each sync, and would hold up writes again at the next.
    pub fn is_trusted(&self, local: &Local) -> bool {
        self.slow_at.is_none_or(|at| local.now.since(at) > local.tuning.replica_ack_timeout * 2)
    }

    /// The end of the last batch that may be committed while it catches up, if there is a limit.
    pub fn commit_limit(&self, local: &Local) -> Option<Offset> {
        let limit = self.pace.limit(&self.progress)?;
        if limit <= local.log.committed() {
            return Some(local.log.committed());
        }
        local.log.batches_after(Offset(limit.0 - 1)).next().map(|batch| batch.end.offset)
    }

    /// Whether it could take over after little delay.
    pub fn is_close_behind(&self, local: &Local) -> bool {
        self.stream().is_some()
            && self.progress.ready
            && self.lease_until > local.now
            && local.log.end().ahead_of(self.progress.held) <= JOIN_DISTANCE
            && local.log.committed().ahead_of(self.progress.applied) <= JOIN_DISTANCE * 4
    }
}
