//! What a node tells its disk, its peers and its operator about itself.

use serde::{Deserialize, Serialize};

use super::Progress;
use crate::ids::{Boot, Epoch, LogId, NodeId, Offset, ShardId};
use crate::log::Stamp;

/// What a node must not forget in a crash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub boot: Boot,
    pub shard: ShardId,
    /// The highest epoch seen in that shard.
    pub epoch: Epoch,
    /// The log on disk, if it is sure to hold all that this node has confirmed. A node that starts
    /// with any other is suspect.
    pub complete_log: Option<LogId>,
    /// Whether it has dropped a torn tail, and has not matched a primary's log since.
    pub dropped_tail: bool,
    /// Whether it has set a damaged log aside, and has not matched a primary's log since.
    pub lost_log: bool,
}

/// What other nodes need to know about this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub boot: Boot,
    pub leading: Option<Epoch>,
    pub log: Stamp,
    /// It may lack entries that it confirmed.
    pub suspect: bool,
    /// It would ask to replace a primary that is down.
    pub volunteers: bool,
    /// It would ask for its office back, if it held one before it restarted.
    pub reclaims: bool,
    pub retiring: bool,
    /// Its disk has failed, or does not answer.
    pub disk_hung: bool,
}

/// Replication as `INFO`, `ROLE` and `WAIT` see it.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub log: LogId,
    pub end: Offset,
    pub committed: Offset,
    pub applied: Offset,
    /// `None` without an AOF.
    pub synced: Option<Offset>,
    pub backlog_start: Offset,
    /// On a primary, the replicas that it streams to.
    pub replicas: Vec<(NodeId, Progress)>,
    /// On a replica, whether it follows its primary's stream.
    pub streaming: bool,
    pub loading: bool,
    /// Whether a retiring node has nothing left to wait for.
    pub settled: bool,
}
