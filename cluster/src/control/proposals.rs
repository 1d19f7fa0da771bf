//! Getting a change to the Raft leader, and what the leader checks before it proposes one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::serve::Request;
use super::{AdminError, Cluster};
use crate::bus::Purpose;
use crate::ids::NodeId;
use crate::raft::ProposalError;
use crate::topology::{Change, Grounds, Promotion};

/// How long an administrator's change may wait for a leader and a quorum. It is long because
/// `redis-cli --cluster create` ignores some errors, and would leave a primary without its replica.
pub(super) const ADMIN_PATIENCE: Duration = Duration::from_secs(20);
/// How long the leader waits for live nodes to learn of such a change.
const SPREAD_PATIENCE: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);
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
            match self.submit(&change, None).await {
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

    /// Commits a change that is harmless to repeat, and returns once this node has acted on it.
    pub(super) async fn commit(&self, change: Change) -> Result<(), AdminError> {
        let (deadline, mut hint) = (Instant::now() + ADMIN_PATIENCE, None);
        while Instant::now() < deadline {
            hint = match self.submit(&change, hint).await {
                Ok(index) => {
                    let applied = self.group().applied.clone();
                    poll_until(ADMIN_PATIENCE, || applied.borrow().index >= index).await;
                    return Ok(());
                }
                Err(ProposalError::Refused(refusal)) => return Err(refusal.into()),
                Err(ProposalError::NotLeader(leader)) => leader,
                Err(ProposalError::Unknown) => None,
            };
            sleep(RETRY_PAUSE).await;
        }
        Err(AdminError::NoQuorum)
    }

    async fn submit(&self, change: &Change, hint: Option<NodeId>) -> Result<u64, ProposalError> {
        let group = self.group();
        let known = group.leader();
        // A node that the leader cannot reach does not know it, but any voter can point the way.
        let any_voter = || fastrand::choice(group.applied.borrow().voters.clone());
        let leader = hint.or(known).or_else(any_voter).ok_or(ProposalError::NotLeader(None))?;
        let asking = async {
            if leader == self.me {
                return self.decide(change.clone()).await;
            }
            let dialled = self.dial(leader, Purpose::Requests).await;
            let mut connection = dialled.map_err(|_| ProposalError::NotLeader(None))?;
            connection
                .call(&Request::Propose(change.clone()))
                .await
                .unwrap_or(Err(ProposalError::Unknown))
        };
        // A frozen leader never answers, and the failover must not wait for it.
        tokio::select! {
            outcome = asking => outcome,
            _ = poll_until(CALL_TIMEOUT, || group.leader() != known) => Err(ProposalError::Unknown),
        }
    }

    pub(super) async fn decide(&self, change: Change) -> Result<u64, ProposalError> {
        let group = self.group();
        if !group.is_leader() {
            return Err(ProposalError::NotLeader(group.leader()));
        }
        let from_replicator = matches!(change, Change::Promote { .. } | Change::SetInSync { .. });
        if from_replicator {
            let applied = group.applied.borrow().clone();
            let checked = self.detector.lock().check(&change, &applied.topology, &applied.voters);
            checked.map_err(ProposalError::Refused)?;
        }
        let index = timeout(CALL_TIMEOUT, group.propose(change))
            .await
            .unwrap_or(Err(ProposalError::Unknown))?;
        if !from_replicator {
            // Tools send the next command to any node at once, and expect it to know.
            let topology = group.topology();
            let spread = || {
                let detector = self.detector.lock();
                let mut heartbeats = topology.nodes.keys().filter_map(|&node| detector.alive(node));
                heartbeats.all(|heartbeat| heartbeat.applied_index >= index)
            };
            poll_until(SPREAD_PATIENCE, spread).await;
        }
        Ok(index)
    }
}
