//! `CLUSTER FORGET` and `CLUSTER RESET`.
//!
//! A node that is forgotten stops serving, but keeps its data and its last view, and so still redirects
//! clients. Only a reset discards anything.

use std::sync::Arc;
use std::time::Duration;

use super::{AdminError, Cluster, alone};
use crate::ids::NodeId;
use crate::membership::{Amendment, Objection};
use crate::moves::{Method, Move, MoveRefusal};
use crate::raft::Group;
use crate::replication::Event;
use crate::topology::Refusal;

/// How long a node that is being reset tries to have its cluster strike it off.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(5);

impl Cluster {
    /// Removes a node for every member, and returns once it has no vote.
    pub async fn forget(self: &Arc<Self>, node: NodeId) -> Result<(), AdminError> {
        let view = self.shard.view();
        if node == view.me {
            return Err(AdminError::ForgetSelf);
        } else if view.my_shard().is_some_and(|shard| shard.primary == node) {
            return Err(AdminError::ForgetPrimary);
        }
        // Tools send this to every node in turn.
        let is_gone = !view.topology.nodes.contains_key(&node) && !view.voters.contains(&node);
        if is_gone && view.topology.former(node).is_some() {
            return Ok(());
        }
        let abandon_slots = view.failed.nodes.contains(&node);
        self.change(Amendment::Forget { node, abandon_slots }.into()).await?;
        self.change(Amendment::Barrier.into()).await
    }

    /// Whether the cluster has forgotten this node.
    pub fn is_removed(&self) -> bool {
        self.group().is_removed()
    }

    pub(super) fn accept_removal(&self, group: &Group) {
        if group.note_removal() {
            self.shard.step(Event::Leave);
            tracing::warn!(
                "This node was removed from its cluster, and serves nothing until CLUSTER RESET"
            );
        }
    }

    /// Makes this node an empty cluster of its own. `hard` gives it a new id.
    pub async fn reset(self: &Arc<Self>, hard: bool) -> Result<(), AdminError> {
        self.administer(async move |cluster| {
            let _moving = cluster.moving.lock().await;
            let group = cluster.group();
            if !cluster.is_removed() {
                cluster.withdraw(&group).await?;
            }
            group.leave();
            cluster.shard.discard().await;

            let id = if hard { NodeId::random() } else { group.identity.node };
            let (address, preferences) =
                (cluster.address.clone(), cluster.preferences.lock().clone());
            // It is not fresh, so that `cluster-nodes` does not lead it straight back.
            let mut charter = alone(id, address, preferences, group.generation() + 1);
            if let Some(first) = charter.1.as_mut().filter(|_| !hard) {
                first.epoch = group.topology().epoch;
            }
            cluster.enter(charter).await;
            cluster.shard.step(Event::StartOver(id));
            tracing::info!("This node was reset, and is now {id}");
            cluster.caught_up().await;
            cluster.until_serving().await.or(Ok(()))
        })
        .await
    }

    /// Stops serving, passes on any office, and leaves the cluster if that can still commit.
    async fn withdraw(&self, group: &Group) -> Result<(), AdminError> {
        let leads_with_keys = async || !self.shard.view().is_replica() && self.holds_keys().await;
        if leads_with_keys().await {
            return Err(AdminError::ResetWithKeys);
        }
        // The keys that it has sent are found only through it, until the slot is handed over.
        let topology = group.topology();
        let is_sending =
            |it: &&Move| it.method == Method::KeyByKey && it.source.primary == self.id();
        if let Some(open) = topology.moves.open().find(is_sending) {
            return Err(Refusal::from(MoveRefusal::Moving(open.first_slot())).into());
        }
        self.shard.retire(true).await;
        // A write or a promotion may have come first.
        if leads_with_keys().await {
            self.shard.resume();
            return Err(AdminError::ResetWithKeys);
        }
        if group.topology().nodes.len() > 1 && self.hears_majority() {
            let abandon_slots = !self.shard.view().is_replica();
            for amendment in
                [Amendment::Forget { node: self.id(), abandon_slots }, Amendment::Barrier]
            {
                if let Err(error) = self.insist(&amendment.into(), FAREWELL_PATIENCE).await {
                    let leads = [Objection::HasReplicas, Objection::OwnsSlots].map(Refusal::from);
                    if !abandon_slots
                        && matches!(&error, AdminError::Refused(it) if leads.contains(it))
                    {
                        // It was promoted meanwhile, and may be the only in-sync copy.
                        self.shard.resume();
                        return Err(AdminError::ResetWithKeys);
                    }
                    tracing::warn!(
                        "The cluster will see this node as down, not as removed: {error}"
                    );
                    break;
                }
            }
        }
        Ok(())
    }
}
