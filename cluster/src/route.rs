//! Where a command goes when this node cannot serve its slot right now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotraft_proto::slot::Slot;

use crate::detector::Suspicions;
use crate::ids::{ClusterId, NodeId, Offset};
use crate::moves::Method;
use crate::topology::{ShardRecord, Topology};

/// The cluster as one node sees it. It may lag, so a redirect can cost an extra hop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub me: NodeId,
    pub cluster: ClusterId,
    pub topology: Arc<Topology>,
    pub voters: BTreeSet<NodeId>,
    pub raft_leader: Option<NodeId>,
    /// What this node suspects (SDOWN).
    pub suspected: Suspicions,
    /// What most voters suspect (ODOWN).
    pub failed: Suspicions,
    /// The log's end on each node that this one hears from.
    pub offsets: BTreeMap<NodeId, Offset>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Moved(NodeId),
    /// An office is changing hands, or waits for a lease. Clients rarely retry errors and use up their
    /// redirects in milliseconds, so the command waits for the outcome.
    Hold,
    Unassigned,
    /// `cluster-require-full-coverage` is on, and some slot has no working owner.
    Down,
}

impl View {
    pub fn my_shard(&self) -> Option<&ShardRecord> {
        self.topology.shard_of(self.me)
    }

    pub fn is_replica(&self) -> bool {
        self.my_shard().is_some_and(|shard| shard.primary != self.me)
    }

    pub fn has_failed(&self, shard: &ShardRecord) -> bool {
        self.failed.offices.contains(&shard.epoch)
    }

    /// Whether every slot has an owner that is up.
    pub fn is_whole(&self) -> bool {
        let mut owners = self.topology.shards.values().filter(|shard| !shard.slots.is_empty());
        self.topology.covers_all_slots() && !owners.any(|shard| self.has_failed(shard))
    }

    /// `taking_over` says that this node has been handed its shard's office and awaits the record.
    pub(crate) fn route(&self, slot: Slot, taking_over: bool, needs_coverage: bool) -> Route {
        let Some(owner) = self.topology.owner(slot) else { return Route::Unassigned };
        if needs_coverage && !self.topology.covers_all_slots() {
            Route::Down
        } else if taking_over && owner.members.contains(&self.me) {
            Route::Hold
        } else {
            self.route_to(owner)
        }
    }

    /// Where a command goes whose keys have left a migrating slot.
    pub fn route_asked(&self, slot: Slot) -> Route {
        self.importer(slot).map_or(Route::Hold, |target| self.route_to(target))
    }

    /// The shard that a slot is moving to key by key.
    pub fn importer(&self, slot: Slot) -> Option<&ShardRecord> {
        let open = self.topology.moves.open_on(slot).filter(|it| it.method == Method::KeyByKey)?;
        self.topology.shards.get(&open.target.shard)
    }

    fn route_to(&self, shard: &ShardRecord) -> Route {
        let is_down = self.suspected.offices.contains(&shard.epoch) || self.has_failed(shard);
        match is_down || shard.primary == self.me {
            true => Route::Hold,
            false => Route::Moved(shard.primary),
        }
    }
}
