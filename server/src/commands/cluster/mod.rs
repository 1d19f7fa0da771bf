//! `CLUSTER`. A lone server refuses every subcommand but `HELP`.
//!
//! Those that describe the cluster answer from one [`View`], so a reply is consistent, though it may
//! lag. Those that change it return once the change is committed, or say why it was not.

mod admin;
mod info;
mod keys;
mod listing;
pub mod member;
mod membership;
mod shared;
mod slot_stats;
mod view;

use std::sync::Arc;

use slotraft_cluster::{Cluster, NodeId, View};

use super::moves;
use crate::client::Client;
use crate::command::{Command, CommandError, Family};

pub const FAMILY: Family = Family { group: "cluster", commands: &[CLUSTER] };

const CLUSTER: Command = Command::container(
    "cluster",
    &[
        info::INFO,
        info::MYID,
        info::MYSHARDID,
        info::LINKS,
        info::COUNT_FAILURE_REPORTS,
        view::VIEW,
        shared::SHARED,
        slot_stats::SLOT_STATS,
        listing::NODES,
        listing::REPLICAS,
        listing::SLAVES,
        listing::SLOTS,
        listing::SHARDS,
        keys::KEYSLOT,
        keys::COUNTKEYSINSLOT,
        keys::GETKEYSINSLOT,
        admin::MEET,
        admin::ADDSLOTS,
        admin::ADDSLOTSRANGE,
        admin::SET_CONFIG_EPOCH,
        admin::REPLICATE,
        admin::FAILOVER,
        moves::setslot::SETSLOT,
        moves::atomic::MIGRATION,
        moves::atomic::MIGRATESLOTS,
        moves::atomic::GETSLOTMIGRATIONS,
        moves::atomic::CANCELSLOTMIGRATIONS,
        admin::DELSLOTS,
        admin::DELSLOTSRANGE,
        admin::FLUSHSLOTS,
        admin::BUMPEPOCH,
        admin::SAVECONFIG,
        membership::FORGET,
        membership::RESET,
        membership::RECOVER,
        Command::help("cluster|help"),
    ],
)
.summary("Describes and changes the cluster.")
.since("3.0.0");

fn cluster(client: &Client) -> Result<&Arc<Cluster>, CommandError> {
    client.server.cluster.as_ref().ok_or(CommandError::NO_CLUSTER)
}

/// For the subcommands that are about slots. A client must take a group for a lone server.
pub(super) fn sharded(client: &Client) -> Result<&Arc<Cluster>, CommandError> {
    let is_in_group = client.server.settings.current().is_in_group();
    if is_in_group { Err(CommandError::NO_CLUSTER) } else { cluster(client) }
}

fn view(client: &Client) -> Result<Arc<View>, CommandError> {
    Ok(sharded(client)?.shard().view())
}

/// Text that is no id at all is reported like an id that no node has.
fn node_id(text: &[u8]) -> Result<NodeId, CommandError> {
    NodeId::parse(text).ok_or_else(|| unknown_node(text))
}

fn unknown_node(id: &[u8]) -> CommandError {
    CommandError::general(format_args!("Unknown node {}", String::from_utf8_lossy(id)))
}
