//! `CLUSTER MEET`: one cluster dissolves, and the other takes in its nodes. `membership::merging` has
//! the rules. The one that moves must hold no keys. If neither does it is the smaller, and of two lone
//! nodes the one that was told to meet.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::greeting::{PATIENT, PROMPT, Request, Stranger, summons};
use super::proposals::{ADMIN_PATIENCE, poll_until};
use super::{AdminError, Cluster, serve};
use crate::ids::ClusterId;
use crate::membership::{Amendment, Destination, Objection};
use crate::raft::{Group, Identity};
use crate::topology::{Address, Change, Node, Refusal, ShardRecord, Topology};

/// Clusters that got in each other's way pause for a random time, whose limit doubles up to this.
const LONGEST_PAUSE_MS: u64 = 320;

type Description = Result<(ClusterId, Arc<Topology>), AdminError>;

impl Cluster {
    pub(super) async fn merge_with(&self, address: &Address) -> Result<(), AdminError> {
        let card = self.greet_at(address).await?;
        if card.identity.cluster == self.group().identity.cluster
            && card.is_member
            && self.group().lists_me()
        {
            // The greeting has told each where the other is, which needs no quorum.
            self.caught_up().await;
            return Ok(());
        }
        let (deadline, mut limit) = (Instant::now() + ADMIN_PATIENCE, 20);
        while let Err(error) = self.try_merge(address).await {
            let is_passing =
                matches!(error, AdminError::Refused(Refusal::Membership(Objection::Merging)));
            if !is_passing || Instant::now() >= deadline {
                return Err(error);
            }
            sleep(Duration::from_millis(fastrand::u64(..limit))).await;
            limit = LONGEST_PAUSE_MS.min(limit * 2);
        }
        self.commit(Amendment::Barrier.into()).await?;
        self.caught_up().await;
        Ok(())
    }

    async fn try_merge(&self, address: &Address) -> Result<(), AdminError> {
        let mut peer = Stranger::dial(self, address).await?;
        let (other, theirs) = peer.call::<Description>(&Request::Describe, PROMPT).await??;
        let (own, ours) = self.describe()?;
        if own == other {
            return Ok(());
        }
        let we_move_first = match (ours.nodes.len(), theirs.nodes.len()) {
            (1, _) => true,
            (our_size, their_size) => (our_size, own) < (their_size, other),
        };
        for we_move in [we_move_first, !we_move_first] {
            if we_move && !self.any_shard_holds_keys().await {
                return self.join(&peer, &ours, &theirs).await;
            } else if !we_move && !peer.call::<bool>(&Request::HoldsKeys, PATIENT).await? {
                self.settle_host(local_host(&peer)).await?;
                return peer.call(&Request::Invite(self.own_address()), PATIENT).await?;
            }
        }
        Err(AdminError::BothHoldKeys)
    }

    pub(super) fn describe(&self) -> Description {
        let group = self.group();
        let topology = group.topology();
        if self.is_removed() {
            Err(AdminError::Removed(group.identity.node))
        } else if !group.lists_me() || topology.roll.leaving_for.is_some() {
            Err(Objection::Merging.into())
        } else {
            Ok((group.identity.cluster, topology))
        }
    }

    /// A shard that owns slots and cannot be asked is taken to hold some.
    pub(super) async fn any_shard_holds_keys(&self) -> bool {
        let (me, topology) = (self.id(), self.group().topology());
        let holds = async |shard: &ShardRecord| {
            if shard.primary == me {
                return self.holds_keys().await;
            }
            let answer = timeout(PROMPT, self.ask(shard.primary, &serve::Request::HoldsKeys)).await;
            answer.ok().and_then(Result::ok).unwrap_or(!shard.slots.is_empty())
        };
        join_all(topology.shards.values().map(holds)).await.contains(&true)
    }

    pub(super) async fn accept_invitation(&self, address: &Address) -> Result<(), AdminError> {
        let mut peer = Stranger::dial(self, address).await?;
        let (other, theirs) = peer.call::<Description>(&Request::Describe, PROMPT).await??;
        let (own, ours) = self.describe()?;
        if own == other { Ok(()) } else { self.join(&peer, &ours, &theirs).await }
    }

    /// Dissolves this cluster, and waits while its leader sees the rest through. A key that is written
    /// meanwhile moves with its shard.
    async fn join(
        &self,
        peer: &Stranger<'_>,
        ours: &Topology,
        theirs: &Topology,
    ) -> Result<(), AdminError> {
        if let Err(objection) = theirs.check_disjoint(ours) {
            // One description may be from before a merge of the two, and the other from after it.
            let is_merged = |(id, node): (_, &Node)| {
                theirs.nodes.get(id).is_some_and(|known| known.raft_id == node.raft_id)
                    && (theirs.roll.awaited.contains(id) || ours.roll.awaited.contains(id))
            };
            return Err(if ours.nodes.iter().any(is_merged) {
                Objection::Merging
            } else {
                objection
            }
            .into());
        }
        self.settle_host(local_host(peer)).await?;
        let into = Destination { address: peer.address.clone(), round: theirs.roll.round };
        let dissolve = Amendment::Dissolve { round: ours.roll.round, into };
        let (old, index) = self.insist(&dissolve.into(), ADMIN_PATIENCE).await?;
        let has_resumed = || {
            let applied = old.applied.borrow();
            applied.index >= index && applied.topology.roll.leaving_for.is_none()
        };
        let has_moved = || !Arc::ptr_eq(&old, &self.group());
        if !poll_until(ADMIN_PATIENCE, || has_resumed() || has_moved()).await {
            Err(AdminError::MergeUnfinished)
        } else if !has_moved() {
            Err(Objection::Merging.into())
        } else if poll_until(ADMIN_PATIENCE, || self.group().lists_me()).await {
            Ok(())
        } else {
            Err(AdminError::NotReachedBack)
        }
    }

    /// A node that lacks a host takes this one.
    async fn settle_host(&self, host: String) -> Result<(), AdminError> {
        let (node, mut address) = (self.id(), self.own_address());
        if address.host.is_empty() {
            address.host = host;
        }
        match self.group().topology().nodes.get(&node) {
            Some(listed) if listed.address != address => {
                self.commit(Change::SetAddress { node, address }).await
            }
            _ => Ok(()),
        }
    }

    /// For the leader of a dissolved group: one try at learning its fate.
    pub(super) async fn hand_in(&self, group: &Group, topology: &Topology) {
        let Some(Destination { address, .. }) = &topology.roll.leaving_for else { return };
        let (asker, reached_at) = (group.identity, address.host.clone());
        let request = Request::Absorb { group: topology.clone().into(), asker, reached_at };
        let outcome: Result<Option<Identity>, AdminError> =
            async { Stranger::dial(self, address).await?.call(&request, PATIENT).await? }.await;
        match outcome {
            Ok(Some(summons)) => self.obey(summons).await,
            Ok(None) => {
                drop(group.propose(Amendment::Resume { round: topology.roll.round }.into()).await)
            }
            Err(error) => tracing::debug!("Cannot join the other cluster yet: {error}"),
        }
    }

    /// Returns the asker's summons, or `None` if the request has failed for good.
    pub(super) async fn absorb(
        &self,
        other: Box<Topology>,
        asker: &Identity,
        reached_at: String,
    ) -> Result<Option<Identity>, AdminError> {
        let Some(Destination { round, .. }) = other.roll.leaving_for else { return Ok(None) };
        let topology = self.group().topology();
        if topology.roll.round == round {
            self.settle_host(reached_at).await?;
        }
        let absorb = Amendment::Absorb { round, group: other };
        let (group, index) = self.insist(&absorb.into(), ADMIN_PATIENCE).await?;
        let is_applied = || group.applied.borrow().index >= index;
        poll_until(ADMIN_PATIENCE, || is_applied() || group.has_left()).await;
        if is_applied() { Ok(summons(&group, asker)) } else { Err(Objection::Merging.into()) }
    }
}

/// This node's host, as `peer` sees it.
fn local_host(peer: &Stranger<'_>) -> String {
    super::search::local_host(&peer.connection).unwrap_or_default()
}
