//! What the `CLUSTER` commands ask for. Each returns once its effect shows on every node that is up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::{Slot, SlotSet};

use super::Cluster;
use super::greeting::within;
use super::proposals::{ADMIN_PATIENCE, poll_until};
use super::serve::Request;
use crate::ids::{Epoch, NodeId};
use crate::membership::{Amendment, Objection};
use crate::moves::MoveChange;
use crate::replication::{Event, HAND_OVER_TIME};
use crate::shared::Edit;
use crate::topology::{Address, Change, Refusal};

/// How long `REPLICATE` waits for the first sync. An empty shard takes far less, and is then safe from
/// the moment that its creation returns.
const FIRST_SYNC_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(
        "Most voters cannot be reached, so the change was not confirmed. It may still take effect"
    )]
    NoQuorum,
    #[error("Cannot reach the cluster bus at {0}")]
    Unreachable(String),
    #[error("This node was admitted, but the cluster has not reached it on its own bus address")]
    NotReachedBack,
    #[error("Both clusters hold keys, so neither can join the other")]
    BothHoldKeys,
    #[error("The other cluster has not answered. This one will join it once it does")]
    MergeUnfinished,
    #[error("Node {0} was removed from its cluster: send it CLUSTER RESET first")]
    Removed(NodeId),
    #[error("I tried hard but I can't forget myself...")]
    ForgetSelf,
    #[error("Can't forget my master!")]
    ForgetPrimary,
    #[error("CLUSTER RESET can't be called with master nodes containing keys")]
    ResetWithKeys,
    #[error("DB must be empty to perform CLUSTER FLUSHSLOTS.")]
    FlushWithKeys,
    #[error("Slot {0} is already unassigned")]
    Unassigned(Slot),
    #[error("Slot {0} belongs to another master, which is up: send this command there")]
    NotMine(Slot),
    #[error("Most voters can be reached, so there is nothing to recover from")]
    HasMajority,
    #[error("Node {0} cannot be reached: start it, or stop it for good and name it after DEAD")]
    NotConfirmedDead(NodeId),
    #[error("Node {0} is not dead: it answers")]
    NotDead(NodeId),
    #[error("Most voters, and nodes of other shards, cannot be reached: see CLUSTER RECOVER")]
    NeedsRecovery,
    #[error(
        "This replica still holds another shard's keys: FORGET it and its master, then ADDSLOTS"
    )]
    ForeignData,
    #[error("You should send CLUSTER FAILOVER to a replica")]
    NotReplica,
    #[error("Master is down or failed, please use CLUSTER FAILOVER FORCE")]
    PrimaryDown,
    #[error("This replica is not in sync, so it may lack acknowledged writes")]
    NotInSync,
    #[error("The failover did not complete in time. It may still take effect")]
    FailoverTimedOut,
}

impl From<Objection> for AdminError {
    fn from(objection: Objection) -> AdminError {
        AdminError::Refused(objection.into())
    }
}

impl Cluster {
    /// Runs on the control thread, whichever runtime awaits it, and to its end.
    pub(super) async fn administer<T, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Cluster>) -> F,
    ) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        self.control.spawn(work(self.clone())).await.expect("the control thread outlives its tasks")
    }

    pub(super) async fn change(self: &Arc<Self>, change: Change) -> Result<(), AdminError> {
        self.administer(async move |cluster| {
            cluster.commit(change).await?;
            cluster.caught_up().await;
            Ok(())
        })
        .await
    }

    /// Waits until this node's view and shard show all that it has applied, and says whether they do.
    pub(super) async fn caught_up(&self) -> bool {
        let group = self.group();
        let index = group.applied.borrow().index.max(1);
        let shown = || self.heartbeat.borrow().applied_index >= index || group.has_left();
        poll_until(ADMIN_PATIENCE, shown).await
    }

    pub async fn meet(self: &Arc<Self>, address: Address) -> Result<(), AdminError> {
        self.administer(async move |cluster| cluster.merge_with(&address).await).await
    }

    /// Leaves slots without an owner. Their keys stay, and are served again if their shard takes them back.
    pub async fn delete_slots(self: &Arc<Self>, slots: SlotSet) -> Result<(), AdminError> {
        let (view, mut owners) = (self.shard.view(), BTreeSet::new());
        for slot in slots.iter() {
            let owner = view.topology.owner(slot).ok_or(AdminError::Unassigned(slot))?;
            // In Redis this edits one node's view, and does a working shard no harm.
            if owner.primary != view.me && !view.has_failed(owner) {
                return Err(AdminError::NotMine(slot));
            }
            owners.insert(owner.id);
        }
        for shard in owners {
            self.change(Amendment::DropSlots(shard, slots.clone()).into()).await?;
        }
        Ok(())
    }

    pub async fn flush_slots(self: &Arc<Self>) -> Result<(), AdminError> {
        if self.holds_keys().await {
            return Err(AdminError::FlushWithKeys);
        }
        let view = self.shard.view();
        let own = view.my_shard().filter(|_| !view.is_replica());
        self.delete_slots(own.map(|shard| shard.slots.clone()).unwrap_or_default()).await
    }

    /// Gives this primary the cluster's highest epoch, and says whether it lacked that.
    pub async fn bump_epoch(self: &Arc<Self>) -> Result<bool, AdminError> {
        let view = self.shard.view();
        if view.is_replica() || view.my_shard().is_none_or(|it| it.epoch == view.topology.epoch) {
            return Ok(false);
        }
        self.shard.step(Event::RenewOffice);
        let renewed = || self.shard.tenure().epoch() > view.topology.epoch;
        poll_until(HAND_OVER_TIME * 2, renewed).await.then_some(true).ok_or(AdminError::NoQuorum)
    }

    /// Resolves once all that this node knows of the cluster is on its disk.
    pub async fn save_config(&self) {
        self.group().synced().await;
    }

    /// How many other nodes tell this one that they suspect `node`.
    pub fn failure_reports(&self, node: NodeId) -> usize {
        let (me, detector) = (self.id(), self.detector.lock());
        detector
            .living()
            .filter(|(from, it)| *from != me && it.suspicions.nodes.contains(&node))
            .count()
    }

    /// The count passes through every slot's lock, which the control thread must not wait for.
    pub(super) async fn holds_keys(&self) -> bool {
        let shard = self.shard.clone();
        tokio::task::spawn_blocking(move || shard.holds_keys()).await.unwrap_or(true)
    }

    pub async fn add_slots(self: &Arc<Self>, slots: SlotSet) -> Result<(), AdminError> {
        self.group().topology().check_free(&slots)?;
        self.change(Change::AddSlots { node: self.id(), slots }).await
    }

    pub async fn move_slots(self: &Arc<Self>, change: MoveChange) -> Result<(), AdminError> {
        self.change(Change::Move(change)).await
    }

    pub async fn share(self: &Arc<Self>, edit: Edit) -> Result<(), AdminError> {
        self.change(Change::Share(edit)).await
    }

    pub async fn set_config_epoch(self: &Arc<Self>, epoch: Epoch) -> Result<(), AdminError> {
        self.change(Change::SetEpoch { node: self.id(), epoch }).await
    }

    pub async fn replicate(self: &Arc<Self>, primary: NodeId) -> Result<(), AdminError> {
        let change = Change::Replicate { node: self.id(), primary };
        let view = self.shard.view();
        if !view.is_replica() && self.holds_keys().await {
            view.topology.as_ref().clone().apply(&change)?;
            return Err(Refusal::NotEmpty.into());
        }
        self.change(change).await?;
        let in_sync =
            || self.shard.view().my_shard().is_some_and(|it| it.in_sync.contains(&self.id()));
        poll_until(FIRST_SYNC_PATIENCE, in_sync).await;
        Ok(())
    }

    /// Makes this replica the primary. With `force` the primary is not asked to hand over, so its held
    /// replies are dropped and its lease is waited out. Neither way loses an acknowledged write.
    pub async fn fail_over(self: &Arc<Self>, force: bool) -> Result<(), AdminError> {
        self.administer(async move |cluster| {
            let (shard, view) = (&cluster.shard, cluster.shard.view());
            let record =
                view.my_shard().filter(|_| view.is_replica()).ok_or(AdminError::NotReplica)?;
            if !record.in_sync.contains(&view.me) || cluster.heartbeat.borrow().condition.suspect {
                return Err(AdminError::NotInSync);
            } else if force {
                shard.step(Event::ForceFailover);
            } else if view.suspected.offices.contains(&record.epoch) {
                return Err(AdminError::PrimaryDown);
            } else {
                let request = Request::HandOver(view.me);
                let ask = cluster.ask(record.primary, &request);
                within::<()>(HAND_OVER_TIME, &view.topology.nodes[&record.primary].address, ask)
                    .await?;
            }
            cluster.until_serving().await
        })
        .await
    }

    /// Has an in-sync replica lead its shard, as its own [`Self::fail_over`] would. Any node may ask.
    pub async fn hand_office_to(self: &Arc<Self>, heir: NodeId) -> Result<(), AdminError> {
        self.administer(async move |cluster| {
            let primary =
                || cluster.shard.view().topology.shard_of(heir).map(|shard| shard.primary);
            let (view, old) = (cluster.shard.view(), primary().ok_or(Refusal::UnknownNode(heir))?);
            if old == view.me {
                cluster.shard.step(Event::HandOver(heir));
            } else {
                let (node, request) = (view.topology.nodes.get(&old), Request::HandOver(heir));
                let address = &node.ok_or(Refusal::UnknownNode(old))?.address;
                within::<()>(HAND_OVER_TIME, address, cluster.ask(old, &request)).await?;
            }
            let leads = poll_until(HAND_OVER_TIME * 2, || primary() == Some(heir)).await;
            leads.then_some(()).ok_or(AdminError::FailoverTimedOut)
        })
        .await
    }

    pub(super) async fn until_serving(&self) -> Result<(), AdminError> {
        let serving = poll_until(HAND_OVER_TIME * 2, || self.shard.tenure().has_lease()).await;
        serving.then_some(()).ok_or(AdminError::FailoverTimedOut)
    }
}
