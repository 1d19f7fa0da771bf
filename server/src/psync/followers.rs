//! The outsiders that follow this node, or fetch a snapshot from it, by `SYNC` or `PSYNC`.

use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use slotraft_cluster::{Offset, Outlet};

use crate::contact::HostPort;

/// What a client has said by `REPLCONF`.
#[derive(Default)]
pub struct Wishes {
    pub host: Option<String>,
    pub port: u16,
    pub snapshot_only: bool,
    pub functions_only: bool,
    /// Set by `SYNC` or `PSYNC`, after which the connection runs no more commands.
    pub feed: Option<Feed>,
}

pub struct Feed {
    pub seat: Arc<Seat>,
    /// `None` if only a snapshot is wanted.
    pub outlet: Option<Outlet>,
    pub functions_only: bool,
    /// It asked by `PSYNC`, so it is told where its stream starts, and acknowledges it.
    pub counts_offsets: bool,
    pub is_resumed: bool,
}

#[derive(Default)]
pub struct Followers(Mutex<Vec<Weak<Seat>>>);

/// One follower's place, which is free again when this is dropped.
pub struct Seat {
    pub address: HostPort,
    pub progress: Mutex<Progress>,
}

#[derive(Clone, Copy)]
pub struct Progress {
    pub stage: Stage,
    pub acknowledged: Offset,
    pub last_heard: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    AwaitsSnapshot,
    GetsSnapshot,
    Online,
}

impl Stage {
    /// As `INFO` names it.
    pub fn name(self) -> &'static str {
        match self {
            Stage::AwaitsSnapshot => "wait_bgsave",
            Stage::GetsSnapshot => "send_bulk",
            Stage::Online => "online",
        }
    }
}

impl Followers {
    /// Each may need a snapshot of its own on the disk.
    pub const MAX: usize = 16;

    pub fn admit(&self, address: HostPort) -> Option<Arc<Seat>> {
        let mut seats = self.0.lock();
        seats.retain(|seat| seat.strong_count() > 0);
        (seats.len() < Followers::MAX).then(|| {
            let (stage, last_heard) = (Stage::AwaitsSnapshot, Instant::now());
            let progress = Mutex::new(Progress { stage, acknowledged: Offset(0), last_heard });
            let seat = Arc::new(Seat { address, progress });
            seats.push(Arc::downgrade(&seat));
            seat
        })
    }

    pub fn all(&self) -> Vec<(HostPort, Progress)> {
        let seats = self.0.lock();
        let taken = seats.iter().filter_map(Weak::upgrade);
        taken.map(|seat| (seat.address.clone(), *seat.progress.lock())).collect()
    }

    /// How many have acknowledged the log up to `offset`.
    pub fn holding(&self, offset: Offset) -> usize {
        let holds = |it: &Progress| it.stage == Stage::Online && it.acknowledged >= offset;
        self.all().iter().filter(|(_, progress)| holds(progress)).count()
    }
}
