//! The two things that may lose acknowledged writes, and so take the operator's word: `CLUSTER RECOVER`
//! and `CLUSTER FAILOVER TAKEOVER`.
//!
//! A recovery founds a new group on this node, from what the survivors hold, and that group summons them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::greeting::PROMPT;
use super::proposals::{ADMIN_PATIENCE, poll_until};
use super::serve::Request;
use super::{AdminError, Cluster};
use crate::bus::Purpose;
use crate::ids::NodeId;
use crate::membership::{Amendment, Fate, Objection, rebuild};
use crate::raft::{Electorate, Group, Identity};
use crate::replication::Condition;
use crate::topology::{Address, Change, Grounds, Promotion, Refusal, Topology};

/// What one survivor holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Testimony {
    applied_index: u64,
    topology: Arc<Topology>,
    electorate: Electorate,
    condition: Condition,
    /// It may be founding a group of its own. Two such groups would never merge.
    is_moving: bool,
}

/// What a recovery would do, or has done.
pub struct Recovery {
    /// Whether the group has lost its majority. If not, it is left alone.
    pub is_needed: bool,
    /// The newest topology that a survivor holds.
    pub before: Arc<Topology>,
    pub unreachable: BTreeSet<NodeId>,
    pub shards: Vec<Fate>,
    after: Topology,
}

impl Cluster {
    pub(super) fn testify(&self, group: &Group) -> Testimony {
        let applied = group.applied.borrow().clone();
        Testimony {
            applied_index: applied.index,
            topology: applied.topology,
            electorate: group.electorate(),
            condition: self.heartbeat.borrow().condition,
            is_moving: self.moving.try_lock().is_err(),
        }
    }

    /// Asks every node what it holds, and changes nothing.
    pub async fn plan_recovery(&self) -> Result<Recovery, AdminError> {
        let group = self.group();
        let Testimony {
            mut applied_index, topology: mut before, mut electorate, condition, ..
        } = self.testify(&group);
        let me = group.identity.node;
        let (mut asked, mut survivors) = (BTreeSet::from([me]), BTreeMap::from([(me, condition)]));
        // A newer topology may list nodes that this one has not heard of.
        while before.nodes.keys().any(|node| !asked.contains(node)) {
            let listed = before.clone();
            let unasked = listed.nodes.iter().filter(|(id, _)| asked.insert(**id));
            let surveys =
                Vec::from_iter(unasked.map(|(&id, node)| survey(&group, id, &node.address)));
            for (node, testimony) in join_all(surveys).await.into_iter().flatten() {
                if testimony.is_moving {
                    return Err(Objection::Merging.into());
                }
                survivors.insert(node, testimony.condition);
                electorate = electorate.max(testimony.electorate);
                if testimony.applied_index > applied_index {
                    (applied_index, before) = (testimony.applied_index, testimony.topology);
                }
            }
        }
        if group.has_left() || !before.nodes.contains_key(&me) {
            return Err(AdminError::Removed(me));
        }
        let is_up = |node: &NodeId| survivors.contains_key(node);
        let (after, shards) = rebuild(&before, &survivors);
        let unreachable = before.nodes.keys().copied().filter(|node| !is_up(node)).collect();
        Ok(Recovery {
            is_needed: !electorate.has_majority(is_up),
            before,
            unreachable,
            shards,
            after,
        })
    }

    /// Every node that cannot be reached must be among `dead`. One that still ran could not be fenced.
    pub async fn recover(self: &Arc<Self>, dead: BTreeSet<NodeId>) -> Result<Recovery, AdminError> {
        self.administer(async move |cluster| {
            let moving = cluster.moving.lock().await;
            let plan = cluster.plan_recovery().await?;
            if !plan.is_needed {
                return Err(AdminError::HasMajority);
            } else if let Some(&node) = plan.unreachable.difference(&dead).next() {
                return Err(AdminError::NotConfirmedDead(node));
            } else if let Some(&node) = dead.difference(&plan.unreachable).next() {
                let is_known = plan.before.nodes.contains_key(&node);
                return Err(if is_known {
                    AdminError::NotDead(node)
                } else {
                    Refusal::UnknownNode(node).into()
                });
            }
            let Identity { node, raft_id, .. } = cluster.group().identity;
            let identity = Identity::founding(node, raft_id, plan.after.roll.generation);
            tracing::warn!("Rebuilding the Raft group without {dead:?}");
            cluster.enter((identity, Some(plan.after.clone()))).await;
            drop(moving);
            cluster.commit(Amendment::Barrier.into()).await?;
            cluster.caught_up().await;
            Ok(plan)
        })
        .await
    }

    /// Makes this replica the primary whatever it lacks. If Raft has lost its majority to this shard's
    /// other nodes alone, they are taken to be dead.
    pub async fn take_over(self: &Arc<Self>) -> Result<(), AdminError> {
        let view = self.shard.view();
        let shard = view.my_shard().filter(|_| view.is_replica()).ok_or(AdminError::NotReplica)?;
        let log = self.heartbeat.borrow().condition.log.log;
        if log != shard.log && view.topology.shards.values().any(|other| other.log == log) {
            return Err(AdminError::ForeignData);
        }
        let plan = self.plan_recovery().await?;
        if plan.is_needed && !plan.unreachable.is_subset(&shard.members) {
            return Err(AdminError::NeedsRecovery);
        } else if plan.is_needed {
            self.recover(plan.unreachable).await?;
        }
        let promote = async {
            while let Some(change) = self.seizure() {
                match self.change(change).await {
                    Ok(()) => {}
                    Err(AdminError::Refused(Refusal::Outdated)) => {
                        let seen = self.shard.view();
                        poll_until(PROMPT, || self.shard.view().my_shard() != seen.my_shard())
                            .await;
                    }
                    Err(error) => return Err(error),
                }
            }
            self.until_serving().await
        };
        timeout(ADMIN_PATIENCE, promote).await.unwrap_or(Err(AdminError::FailoverTimedOut))
    }

    /// The promotion that this node needs, unless it is the primary. A sound copy loses nothing by it.
    fn seizure(&self) -> Option<Change> {
        let (view, Condition { boot, log, suspect, .. }) =
            (self.shard.view(), self.heartbeat.borrow().condition);
        let shard = view.my_shard().filter(|_| view.is_replica())?;
        let grounds = match shard.in_sync.contains(&view.me) && !suspect {
            true => Grounds::Planned { primary_leaves: false },
            false => Grounds::LastResort,
        };
        let promotion =
            Promotion { node: view.me, boot, log: log.log, after: log.position.epoch, grounds };
        Some(Change::Promote { shard: shard.id, version: shard.version, promotion })
    }
}

async fn survey(group: &Group, node: NodeId, address: &Address) -> Option<(NodeId, Testimony)> {
    let ask = async {
        let mut peer = group.directory.dial(node, Some(address), Purpose::Requests).await?;
        peer.call(&Request::Survey).await
    };
    Some((node, timeout(PROMPT, ask).await.ok()?.ok()?))
}
