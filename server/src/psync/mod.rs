//! Redis's replication protocol, which carries data between slotraft and other servers. The nodes of one
//! shard do not use it among themselves.
//!
//! `link` is the replica's end, for `follow` (`REPLICAOF`) and for imports. `followers` and
//! `connection::feed` are the primary's end.

mod apply;
mod failover;
mod follow;
mod followers;
mod link;
mod payload;

pub use failover::Order;
pub use follow::{Following, Phase, Status};
pub use followers::{Feed, Followers, Stage, Wishes};
pub use link::{Change, Link, Position, Start, SyncError};
