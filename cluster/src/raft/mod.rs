//! The Raft group that keeps the [`Topology`]. Everything that names openraft is in this folder.
//!
//! Data never passes through here: the group commits only who owns what, a few entries per failover.

mod directory;
mod log_store;
mod network;
mod state_machine;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::type_config::alias::LogIdOf;
use openraft::{ChangeMembers, Config, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::bus::Guard;
use crate::files;
use crate::ids::{ClusterId, NodeId};
use crate::topology::{Address, Change, RaftId, Refusal, Topology};
pub use directory::{Directory, Sighting};
use log_store::LogStore;
use state_machine::StateMachine;
pub use stored::stored_topology;

openraft::declare_raft_types!(
    pub Types:
        D = Change,
        R = Result<(), Refusal>,
        NodeId = RaftId,
        Node = Member,
);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// How to reach a member that the applied topology does not show yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub address: Address,
}

/// A node's name, and its place in a group.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster: ClusterId,
    pub raft_id: RaftId,
    /// The group's, when the node entered it.
    pub generation: u64,
    /// Whether it starts the group, rather than waiting to hear from it.
    pub founder: bool,
}

impl Identity {
    /// For the first node of a new group.
    pub fn founding(node: NodeId, raft_id: RaftId, generation: u64) -> Identity {
        Identity { node, cluster: ClusterId::random(), raft_id, generation, founder: true }
    }
}

/// The voters that a node's log names last, whether or not that is committed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Electorate {
    /// First, so that the greater electorate is the later.
    since: Option<LogIdOf<Types>>,
    /// Two during a change of voters.
    sets: Vec<BTreeSet<NodeId>>,
}

impl Electorate {
    pub fn has_majority(&self, is_up: impl Fn(&NodeId) -> bool) -> bool {
        self.sets.iter().all(|set| set.iter().filter(|node| is_up(node)).count() > set.len() / 2)
    }
}

/// The state that this node has applied.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub index: u64,
    pub topology: Arc<Topology>,
    pub voters: BTreeSet<NodeId>,
    /// Without those that a change in progress is adding, who cannot yet stand in for the others.
    pub proven_voters: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProposalError {
    Refused(Refusal),
    /// Nothing was proposed. This is who leads, if known.
    NotLeader(Option<NodeId>),
    /// It may yet be committed.
    Unknown,
}

/// The group's members as its leader sees them.
pub struct Roster {
    pub members: BTreeMap<RaftId, NodeId>,
    /// During a change of voters, those that it leads to.
    pub voters: BTreeSet<RaftId>,
    pub changing: bool,
    /// Those that have the whole log.
    pub current: BTreeSet<RaftId>,
}

pub struct Group {
    pub identity: Identity,
    pub applied: watch::Receiver<Applied>,
    pub directory: Directory,
    /// Set once this node knows that it was removed, or has begun to move to another group.
    has_left: AtomicBool,
    is_removed: AtomicBool,
    raft: openraft::Raft<Types, StateMachine>,
    log: LogStore,
    may_campaign: AtomicBool,
}

/// A follower campaigns 300-400 ms after it last heard the leader. That is within
/// `cluster-node-timeout`, so a primary that also led Raft takes no longer to replace.
fn config() -> Config {
    Config {
        heartbeat_interval: 30,
        election_timeout_min: 100,
        election_timeout_max: 200,
        enable_pre_vote: Some(true),
        quorum_loss_probe_interval: Some(400),
        backoff: Some("20ms 40ms ...100ms".into()),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(512),
        max_in_snapshot_log_to_keep: 128,
        ..Config::default()
    }
}

fn file_stem(identity: &Identity) -> String {
    format!("raft-{}", identity.cluster)
}

impl Group {
    /// Makes the empty log. Call it before the identity is stored, so that a missing log is a lost one.
    pub fn create(dir: &Path, identity: &Identity) -> io::Result<()> {
        LogStore::create(&dir.join(file_stem(identity) + ".log"))
    }

    /// Starts this node's part of the group, and deletes the files of any group that it was in before.
    pub async fn open(dir: &Path, identity: Identity, guard: Arc<Guard>) -> io::Result<Group> {
        let stem = file_stem(&identity);
        let path = dir.join(format!("{stem}.log"));
        files::sweep(dir, |name| name.starts_with("raft-") && !name.starts_with(&stem))?;
        let log = LogStore::open(path)?;
        let (machine, applied) =
            StateMachine::open(dir.join(format!("{stem}.snapshot")), log.clone())?;
        let directory = Directory::new(identity, guard, applied.clone());
        let config = Arc::new(config().validate().map_err(io::Error::other)?);
        let network = directory.clone();
        let raft = openraft::Raft::new(identity.raft_id, config, network, log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;
        if identity.founder && !raft.is_initialized().await.map_err(io::Error::other)? {
            let me = Member { id: identity.node, address: Address::default() };
            raft.initialize(BTreeMap::from([(identity.raft_id, me)]))
                .await
                .map_err(io::Error::other)?;
        }
        let (has_left, is_removed, may_campaign) = (false.into(), false.into(), true.into());
        Ok(Group { identity, applied, directory, has_left, is_removed, raft, log, may_campaign })
    }

    pub async fn shut_down(&self) {
        self.leave();
        let _ = self.raft.shutdown().await;
        self.synced().await;
    }

    pub async fn synced(&self) {
        self.log.synced().await;
    }

    pub fn leave(&self) {
        self.has_left.store(true, Relaxed);
    }

    /// Returns whether that is news. Raft runs on, since the node's vote may be needed to remove it.
    pub fn note_removal(&self) -> bool {
        self.is_removed.store(true, Relaxed);
        !self.has_left.swap(true, Relaxed)
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }

    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }

    /// False while a node that has just joined replays the group's past, and once it is out.
    pub fn lists_me(&self) -> bool {
        let Identity { node, raft_id, .. } = self.identity;
        !self.has_left() && self.topology().nodes.get(&node).is_some_and(|it| it.raft_id == raft_id)
    }

    pub fn generation(&self) -> u64 {
        self.identity.generation.max(self.topology().roll.generation)
    }

    pub fn electorate(&self) -> Electorate {
        let metrics = self.raft.server_metrics();
        let members = metrics.borrow_watched().membership_config.clone();
        let nodes = |set: &BTreeSet<RaftId>| {
            set.iter().filter_map(|id| Some(members.get_node(id)?.id)).collect()
        };
        let sets = members.get_joint_config().iter().map(nodes).collect();
        Electorate { since: *members.log_id(), sets }
    }

    /// Call often. On a disk that is slower than the election timeout, each campaign would otherwise be
    /// overtaken by the next before its votes were stored.
    pub fn pace_elections(&self) {
        let may_campaign = !self.log.is_voting();
        if self.may_campaign.swap(may_campaign, Relaxed) != may_campaign {
            self.raft.runtime_config().elect(may_campaign);
        }
    }

    /// Call often, so that a learner that gains a vote gets a voter's heartbeats.
    pub fn pace_heartbeats(&self) {
        let voters = self.electorate().sets.into_iter().flatten().collect();
        self.directory.voters.send_if_modified(|known| std::mem::replace(known, voters) != *known);
    }

    /// How long the log's current write has been waiting for the disk.
    pub fn disk_wait(&self) -> Duration {
        self.log.activity.elapsed()
    }

    /// Why the group has stopped on this node, if it has. A storage error does that.
    pub fn failure(&self) -> io::Result<()> {
        match &self.raft.metrics().borrow_watched().running_state {
            Ok(()) | Err(openraft::errors::Fatal::Stopped) => Ok(()),
            Err(fatal) => Err(io::Error::other(fatal.clone())),
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.applied.borrow().topology.clone()
    }

    pub fn leader(&self) -> Option<NodeId> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        Some(metrics.membership_config.get_node(&metrics.current_leader?)?.id)
    }

    pub fn term(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term
    }

    pub fn is_leader(&self) -> bool {
        self.leader() == Some(self.identity.node)
    }

    /// On the leader, commits a change and returns its index.
    pub async fn propose(&self, change: Change) -> Result<u64, ProposalError> {
        match self.raft.client_write(change).await {
            Ok(response) => {
                response.data.map(|()| response.log_id.index).map_err(ProposalError::Refused)
            }
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(to))) => {
                Err(ProposalError::NotLeader(to.leader_node.map(|member| member.id)))
            }
            Err(_) => Err(ProposalError::Unknown),
        }
    }

    /// `None` unless this node leads.
    pub fn roster(&self) -> Option<Roster> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let configs = metrics.membership_config.get_joint_config();
        let matched = metrics.replication.as_ref()?.iter();
        let current = matched.filter(|(_, at)| at.map(|at| at.index) >= metrics.last_log_index);
        Some(Roster {
            members: metrics.membership_config.nodes().map(|(&id, it)| (id, it.id)).collect(),
            voters: configs.last()?.clone(),
            changing: configs.len() > 1,
            current: current.map(|(&id, _)| id).collect(),
        })
    }

    pub async fn add_learners(&self, learners: BTreeMap<RaftId, Member>) -> io::Result<()> {
        self.change_members(ChangeMembers::AddNodes(learners)).await
    }

    pub async fn remove_learners(&self, learners: BTreeSet<RaftId>) -> io::Result<()> {
        self.change_members(ChangeMembers::RemoveNodes(learners)).await
    }

    /// Former voters stay as learners.
    pub async fn set_voters(&self, voters: BTreeSet<RaftId>) -> io::Result<()> {
        self.change_members(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    async fn change_members(&self, change: ChangeMembers<RaftId, Member>) -> io::Result<()> {
        self.raft.change_membership(change, true).await.map(drop).map_err(io::Error::other)
    }

    pub async fn pass_leadership(&self, to: RaftId) -> io::Result<()> {
        self.raft.trigger().transfer_leader(to).await.map_err(io::Error::other)
    }
}
