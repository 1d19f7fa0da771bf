//! Who owns what, and the replicated log. This crate knows no commands and no data types.
//!
//! The server calls one [`Shard`] handle and implements one [`Store`] trait. Decisions are made by
//! state machines without I/O (`topology`, `detector`, `replication`), which `sim` runs under faults
//! and `shard` and `control` run for real.

mod accept;
mod bus;
mod clock;
mod codec;
mod contact;
mod control;
pub mod damage;
mod detector;
pub mod files;
pub mod fuzzing;
mod gate;
mod ids;
mod log;
mod membership;
pub mod moves;
mod names;
mod options;
mod raft;
mod replication;
mod route;
mod rules;
mod shard;
mod shared;
#[cfg(test)]
mod sim;
mod store;
mod topology;

pub use accept::next_connection;
pub use bus::{
    Connection as PeerStream, Credentials, Guard, Reader as PeerReader, Secret, frame,
    is_same_machine,
};
pub use contact::Contact;
pub use control::{AdminError, Callers, Cluster, Service};
pub use control::{Blueprint, Link, Recovery, Traffic};
pub use gate::{Deposed, Lobby, Tenure};
pub use ids::{Epoch, LogId, MoveId, NodeId, Offset, ShardId};
pub use log::FSYNC_SECONDS;
pub use membership::{Fate, Hand, Preferences, Risk, Site, crowding, deal};
pub use options::{Options, Tuning};
pub use replication::{EMPTY_ENTRY, Progress, Summary};
pub use route::{Route, View};
pub use shard::{AofStatus, COMMIT_SECONDS, Outlet, Shard, Tap};
pub use shared::Shared;
pub use store::{Access, Snapshot, Store};
pub use topology::{Address, Grounds, Node, Refusal, ShardRecord, Topology};
