//! What the `CLUSTER` commands ask for. Each returns once its effect shows on every node that is up.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::SlotSet;

use super::Cluster;
use super::merge::within;
use super::proposals::{ADMIN_PATIENCE, poll_until};
use super::serve::Request;
use crate::bus::Purpose;
use crate::ids::{Epoch, NodeId};
use crate::moves::MoveChange;
use crate::replication::{Event, HAND_OVER_TIME};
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
    #[error("Both nodes hold keys or know other nodes, so neither can join the other")]
    CannotMerge,
    #[error("One of the nodes is joining another cluster: try again")]
    Merging,
    #[error("The cluster already has a node with the id {0}: this one's folder is a copy")]
    DuplicateId(NodeId),
    #[error("You should send CLUSTER FAILOVER to a replica")]
    NotReplica,
    #[error("Master is down or failed, please use CLUSTER FAILOVER FORCE")]
    PrimaryDown,
    #[error("This replica is not in sync, so it may lack acknowledged writes")]
    NotInSync,
    #[error("The failover did not complete in time. It may still take effect")]
    FailoverTimedOut,
}

impl Cluster {
    /// Runs on the control thread, whichever runtime awaits it.
    async fn administer<F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Cluster>) -> F,
    ) -> Result<(), AdminError>
    where
        F: Future<Output = Result<(), AdminError>> + Send + 'static,
    {
        self.control.spawn(work(self.clone())).await.expect("the control thread outlives its tasks")
    }

    async fn change(self: &Arc<Self>, change: Change) -> Result<(), AdminError> {
        self.administer(async move |cluster| {
            let _staying = cluster.merging.read().await;
            cluster.commit(change).await?;
            let index = cluster.group().applied.borrow().index;
            poll_until(ADMIN_PATIENCE, || cluster.heartbeat.borrow().applied_index >= index).await;
            Ok(())
        })
        .await
    }

    pub async fn meet(self: &Arc<Self>, address: Address) -> Result<(), AdminError> {
        self.administer(async move |cluster| cluster.merge_with(&address).await).await
    }

    pub async fn add_slots(self: &Arc<Self>, slots: SlotSet) -> Result<(), AdminError> {
        self.group().topology().check_free(&slots)?;
        self.change(Change::AddSlots { node: self.me, slots }).await
    }

    pub async fn move_slots(self: &Arc<Self>, change: MoveChange) -> Result<(), AdminError> {
        self.change(Change::Move(change)).await
    }

    pub async fn set_config_epoch(self: &Arc<Self>, epoch: Epoch) -> Result<(), AdminError> {
        self.change(Change::SetEpoch { node: self.me, epoch }).await
    }

    pub async fn replicate(self: &Arc<Self>, primary: NodeId) -> Result<(), AdminError> {
        let change = Change::Replicate { node: self.me, primary };
        let view = self.shard.view();
        if !view.is_replica() && self.shard.holds_keys() {
            view.topology.as_ref().clone().apply(&change)?;
            return Err(Refusal::NotEmpty.into());
        }
        self.change(change).await?;
        let in_sync =
            || self.shard.view().my_shard().is_some_and(|it| it.in_sync.contains(&self.me));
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
            if !record.in_sync.contains(&cluster.me) || cluster.heartbeat.borrow().condition.suspect
            {
                return Err(AdminError::NotInSync);
            } else if force {
                shard.step(Event::ForceFailover);
            } else if view.suspected.offices.contains(&record.epoch) {
                return Err(AdminError::PrimaryDown);
            } else {
                let ask = async {
                    cluster
                        .dial(record.primary, Purpose::Requests)
                        .await?
                        .call(&Request::HandOver)
                        .await
                };
                within::<()>(HAND_OVER_TIME, &view.topology.nodes[&record.primary].address, ask)
                    .await?;
            }
            let serving = poll_until(HAND_OVER_TIME * 2, || shard.tenure().has_lease()).await;
            serving.then_some(()).ok_or(AdminError::FailoverTimedOut)
        })
        .await
    }
}
