//! What the server tells this crate about its settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use slotraft_proto::aof::Fsync;

use crate::bus::Guard;

/// Settings that are fixed at start-up.
#[derive(Clone, Debug)]
pub struct Options {
    pub dir: PathBuf,
    pub snapshot_name: String,
    pub aof_dir_name: String,
    pub aof_name: String,
    /// What the bus demands of peers. The server keeps it up to date.
    pub guard: Arc<Guard>,
}

/// Settings that can change while the node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// `None` under `appendonly no`.
    pub fsync: Option<Fsync>,
    pub node_timeout: Duration,
    pub replica_ack_timeout: Duration,
    /// How many bytes of committed log stay in memory, for replicas that reconnect.
    pub backlog_size: u64,
    pub min_replicas: usize,
    /// Whether this node asks for promotion when its primary is down.
    pub automatic_failover: bool,
    pub require_full_coverage: bool,
}
