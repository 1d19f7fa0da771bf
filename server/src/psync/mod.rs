//! Redis's replication protocol, which carries data between slotraft and other servers. The nodes of one
//! shard do not use it among themselves.

mod link;
mod payload;

pub use link::{Change, Link, Position, Start, SyncError};
