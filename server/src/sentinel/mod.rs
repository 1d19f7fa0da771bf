//! Answering as a Sentinel, for clients that find their primary that way.
//!
//! Nothing is decided here. Raft elects the primary of the one shard, and each node only reports what its
//! [`View`] says, in Sentinel's words. A Sentinel port has its own commands and its own channels.

mod commands;
mod events;
mod instance;

use slotraft_cluster::{ShardRecord, View};
use slotraft_proto::slot::Slot;

use crate::pubsub::Hub;

pub use commands::resolve;
pub use events::Watcher;

/// The subscribers of the Sentinel ports. Events name addresses, so each [`crate::contact::Side`] has its own.
#[derive(Default)]
pub struct Sentinel {
    pub hubs: [Hub; 2],
}

/// The shard that holds the data, once the group has formed.
fn group(view: &View) -> Option<&ShardRecord> {
    view.topology.owner(Slot::of_key(b""))
}
