//! What a stopped node knows of its cluster.

use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::EntryPayload;

use super::state_machine::State;
use super::{Identity, LogStore, file_stem};
use crate::files;
use crate::topology::Topology;

/// The last topology that the node has acted on. It checks Raft's files, and changes none.
pub fn stored_topology(dir: &Path, identity: &Identity) -> io::Result<Topology> {
    let [log, snapshot] = [".log", ".snapshot"].map(|end| dir.join(file_stem(identity) + end));
    let saved: Option<State> = files::load_state(&snapshot)?;
    if !log.exists() {
        return Err(files::damage(&log, "the Raft log is gone, and with it this node's votes"));
    }
    let (entries, is_purged) = LogStore::peek(&log)?;
    if saved.is_none() && is_purged {
        return Err(files::damage(&snapshot, "is missing"));
    }
    let (meta, topology) = saved.unwrap_or_default();
    let mut topology = Arc::unwrap_or_clone(topology);
    for entry in entries.iter().filter(|entry| Some(entry.log_id) > meta.last_log_id) {
        if let EntryPayload::Normal(change) = &entry.payload {
            // A change that was refused is in the log too.
            let _ = topology.apply(change);
        }
    }
    Ok(topology)
}
