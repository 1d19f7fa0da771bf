//! Getting a change to the Raft leader, and what the leader checks before it proposes one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::serve::Request;
use super::{AdminError, Cluster};
use crate::bus::Purpose;
use crate::ids::NodeId;
use crate::membership::{Amendment, Objection};
use crate::raft::{Group, ProposalError};
use crate::topology::{Change, Grounds, Promotion, Refusal};

/// How long an administrator's change may wait for a leader and a quorum. It is long because
/// `redis-cli --cluster create` ignores some errors, and would leave a primary without its replica.
pub(super) const ADMIN_PATIENCE: Duration = Duration::from_secs(20);
/// How long the leader waits for live nodes to learn of such a change.
const SPREAD_PATIENCE: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const POLL: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Waits up to `patience` for something that sends no signal, and says whether it came.
pub(super) async fn poll_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let waiting = async {
        while !done() {
            sleep(POLL).await;
        }
    };
    timeout(patience, waiting).await.is_ok()
}

impl Cluster {
    /// The replicator repeats a request until it sees the outcome, so each gets one try.
    pub(super) async fn forward_proposals(
        self: Arc<Self>,
        mut proposed: watch::Receiver<Option<Change>>,
    ) {
        while proposed.changed().await.is_ok() {
            let Some(change) = proposed.borrow_and_update().clone() else { continue };
            match self.submit(&self.group(), &change, None).await {
                Ok(_)
                    if matches!(
                        change,
                        Change::Promote {
                            promotion: Promotion { grounds: Grounds::LastResort, .. },
                            ..
                        }
                    ) =>
                {
                    tracing::warn!(
                        "Every in-sync copy of this shard restarted without a fully synced log. This \
                         node's is the latest, so it leads; writes that no copy had stored are lost"
                    );
                }
                outcome => tracing::trace!("Proposed {change:?}: {outcome:?}"),
            }
        }
    }

    /// Commits a change that is harmless to repeat, and returns once this node has applied it.
    pub(super) async fn commit(&self, change: Change) -> Result<(), AdminError> {
        if self.is_removed() {
            return Err(AdminError::Removed(self.id()));
        }
        let (group, index) = self.insist(&change, ADMIN_PATIENCE).await?;
        let applied = || group.applied.borrow().index >= index || group.has_left();
        poll_until(ADMIN_PATIENCE, applied).await;
        Ok(())
    }

    /// Returns the group that committed the change, which follows the node through a merge, and its index.
    pub(super) async fn insist(
        &self,
        change: &Change,
        patience: Duration,
    ) -> Result<(Arc<Group>, u64), AdminError> {
        let (deadline, mut hint) = (Instant::now() + patience, None);
        loop {
            let (group, mut failure) = (self.group(), AdminError::NoQuorum);
            hint = match self.submit(&group, change, hint).await {
                Ok(index) => return Ok((group, index)),
                Err(ProposalError::Refused(Refusal::Membership(Objection::Merging)))
                    if !matches!(change, Change::Membership(Amendment::Dissolve { .. })) =>
                {
                    failure = Objection::Merging.into();
                    None
                }
                Err(ProposalError::Refused(refusal)) => return Err(refusal.into()),
                Err(ProposalError::NotLeader(leader)) => leader,
                Err(ProposalError::Unknown) => None,
            };
            if Instant::now() >= deadline {
                return Err(failure);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn submit(
        &self,
        group: &Group,
        change: &Change,
        hint: Option<NodeId>,
    ) -> Result<u64, ProposalError> {
        let known = group.leader();
        // A node that the leader cannot reach does not know it, but any voter can point the way.
        let any_voter = || fastrand::choice(group.applied.borrow().voters.clone());
        let leader = hint.or(known).or_else(any_voter).ok_or(ProposalError::NotLeader(None))?;
        let asking = async {
            if leader == group.identity.node {
                return self.decide(change.clone()).await;
            }
            let dialled = group.directory.dial(leader, None, Purpose::Requests).await;
            let mut connection = dialled.map_err(|_| ProposalError::NotLeader(None))?;
            connection
                .call(&Request::Propose(change.clone().into()))
                .await
                .unwrap_or(Err(ProposalError::Unknown))
        };
        // A frozen leader never answers, and the failover must not wait for it.
        tokio::select! {
            outcome = asking => outcome,
            _ = poll_until(CALL_TIMEOUT + SPREAD_PATIENCE, || group.leader() != known) => Err(ProposalError::Unknown),
        }
    }

    pub(super) async fn decide(&self, change: Change) -> Result<u64, ProposalError> {
        let group = self.group();
        if !group.is_leader() {
            return Err(ProposalError::NotLeader(group.leader()));
        }
        let applied = group.applied.borrow().clone();
        let is_removed = |node: &NodeId| !applied.topology.nodes.contains_key(node);
        let is_barrier = change == Amendment::Barrier.into();
        // A leader that was removed hears no heartbeats, and is about to be replaced.
        if !group.lists_me() || (is_barrier && applied.voters.iter().any(is_removed)) {
            return Err(ProposalError::NotLeader(None));
        }
        let must_spread = match &change {
            Change::Promote { .. } | Change::SetInSync { .. } => {
                let checked =
                    self.detector.lock().check(&change, &applied.topology, &applied.voters);
                checked.map_err(ProposalError::Refused)?;
                false
            }
            // A barrier follows these.
            Change::Membership(
                Amendment::Forget { .. } | Amendment::Dissolve { .. } | Amendment::Absorb { .. },
            ) => false,
            _ => true,
        };
        let index = timeout(CALL_TIMEOUT, group.propose(change))
            .await
            .unwrap_or(Err(ProposalError::Unknown))?;
        if must_spread {
            // Tools send the next command to any node at once, and expect it to know.
            let awaited =
                if is_barrier { &applied.topology.roll.awaited } else { &BTreeSet::new() };
            let spread = || {
                let detector = self.detector.lock();
                awaited.iter().all(|&node| detector.has_heard(node))
                    && detector.living().all(|(_, heartbeat)| heartbeat.applied_index >= index)
            };
            poll_until(SPREAD_PATIENCE, || group.has_left() || spread()).await;
        }
        Ok(index)
    }
}
