//! What passes over a link. The primary dials; a link delivers in order, or breaks.

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::ids::{Epoch, Offset, ShardId};
use crate::log::{Batch, History, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkId {
    Dialed(u64),
    Accepted(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// The primary's first message.
    Lead {
        shard: ShardId,
        epoch: Epoch,
        history: History,
    },
    /// The answer: where the replica's log now ends, or `None` if it needs a snapshot.
    Follow {
        from: Option<Offset>,
    },
    /// The snapshot's bytes come with this message.
    Snapshot(Stamp),
    /// Starts the stream of batches. A replica that reaches `end` holds all it ever confirmed.
    Welcome {
        end: Offset,
    },
    Batch {
        batch: Batch,
        committed: Offset,
    },
    Commit(Offset),
    /// Asks for a lease. `eager` asks for every bit of progress, because a client waits on it.
    Beat {
        sent: Moment,
        eager: bool,
    },
    /// The primary has stopped, committed everything and given up its lease: take over.
    Resign {
        leaving: bool,
    },
    Progress(Progress),
}

/// How far a replica has got with its primary's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// What it confirms: on disk under `appendfsync always`, else in memory.
    pub held: Offset,
    /// `None` without an AOF.
    pub synced: Option<Offset>,
    pub applied: Offset,
    /// When the last beat that it answered was sent. The lease runs from then.
    pub beat: Moment,
    /// Whether it could take over at once.
    pub ready: bool,
}
