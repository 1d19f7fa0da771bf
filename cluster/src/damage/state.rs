//! A cluster node's state files, read without changing them.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::control::{Charter, IDENTITY_FILE};
use crate::files::{self, tolerate};
use crate::ids::{Boot, NodeId};
use crate::log::Stamp;
use crate::options::Options;
use crate::raft::stored_topology;
use crate::replication::Memory;
use crate::shard::{STATE_DIR, memory_path};
use crate::topology::{ShardRecord, Topology};

#[derive(Default)]
pub(super) struct State {
    pub charter: Option<Charter>,
    pub topology: Option<Topology>,
    pub memory: Memory,
    /// To the identity or to Raft's files. Without its votes a node cannot go on as itself.
    pub damage: Option<io::Error>,
    pub lost_promises: Option<io::Error>,
}

impl State {
    pub fn read(options: &Options) -> io::Result<State> {
        let (dir, mut state) = (options.dir.join(STATE_DIR), State::default());
        let (identity, promises) = (dir.join(IDENTITY_FILE), memory_path(options));
        state.charter = tolerate(files::load_state(&identity), &mut state.damage)?.flatten();
        let topology = state.charter.as_ref().map(|(identity, _)| stored_topology(&dir, identity));
        state.topology = tolerate(topology.transpose(), &mut state.damage)?.flatten();
        let memory = tolerate(files::load_state(&promises), &mut state.lost_promises)?;
        state.memory = memory.flatten().unwrap_or_default();
        // A first start stores the identity, then the promises, and only then starts Raft.
        if promises.exists() && !identity.exists() {
            state.damage = Some(files::damage(&identity, "is missing"));
        } else if !promises.exists() && state.record().is_some() {
            state.lost_promises = Some(files::damage(&promises, "is missing"));
        }
        Ok(state)
    }

    pub fn me(&self) -> Option<NodeId> {
        Some(self.charter.as_ref()?.0.node)
    }

    pub fn record(&self) -> Option<&ShardRecord> {
        self.topology.as_ref()?.shard_of(self.me()?)
    }

    /// Whether another node holds every committed write, if that is known. The record may be old, but a
    /// node stores the one that leaves it alone before it commits alone.
    pub fn has_other_copy(&self) -> Option<bool> {
        Some(self.record()?.in_sync.iter().any(|&node| Some(node) != self.me()))
    }

    /// Stands in for lost promises, and makes the node suspect. No counter has reached the clock (R5), and
    /// a synced log shows every epoch that the node has confirmed anything in (R8).
    pub fn new_promises(&self, log: Option<Stamp>) -> Memory {
        let record = self.record().cloned().unwrap_or_default();
        let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let logged = log.and_then(|log| log.progress_in(record.log)).unwrap_or_default();
        Memory {
            boot: record.boot.max(Boot(clock.as_millis() as u64)),
            shard: record.id,
            epoch: record.epoch.max(logged.epoch),
            ..Memory::default()
        }
    }
}
