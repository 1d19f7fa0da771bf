//! Three questions about a node, each stricter than the last.
//!
//! Readiness depends on nothing outside the node's own shard. A healthy shard serves without Raft and
//! without the other shards, and a check that failed with them would spread their outage.

use slotraft_cluster::{NodeId, View};

use crate::server::Server;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Check {
    /// The process answers, even if it is still loading its data
    Live,
    /// It serves as a primary, or is an in-sync replica of one
    Ready,
    /// It is ready, and the cluster would keep serving and electing without it
    Stoppable,
}

/// The texts go into `INFO`, so they hold no commas or colons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("loading its data")]
    Loading,
    #[error("shutting down")]
    Stopping,
    #[error("unable to write to its disk")]
    DiskFailed,
    #[error("waiting for a disk that does not answer")]
    DiskHung,
    #[error("not yet in a cluster that has slots")]
    Unformed,
    #[error("a primary without a lease")]
    NoLease,
    #[error("not connected to its primary")]
    Disconnected,
    #[error("catching up with its primary")]
    Behind,
    #[error("the only in-sync copy of its data")]
    OnlyCopy,
    #[error("needed for min-replicas-to-write")]
    NeededReplica,
    #[error("Raft has no leader")]
    NoLeader,
    #[error("needed for a majority of Raft's voters")]
    NeededVoter,
}

impl Check {
    pub const ALL: [Check; 3] = [Check::Live, Check::Ready, Check::Stoppable];

    pub fn name(self) -> &'static str {
        match self {
            Check::Live => "live",
            Check::Ready => "ready",
            Check::Stoppable => "stoppable",
        }
    }

    pub fn path(self) -> String {
        format!("/{}z", self.name())
    }

    pub fn at(path: &str) -> Option<Check> {
        Check::ALL.into_iter().find(|check| check.path() == path)
    }

    /// There is no `server` while the data loads.
    pub fn run(self, server: Option<&Server>) -> Result<(), Problem> {
        match (self, server) {
            (Check::Live, _) => Ok(()),
            (_, None) => Err(Problem::Loading),
            (Check::Ready, Some(server)) => ready(server),
            (Check::Stoppable, Some(server)) => {
                ready(server)?;
                require(server.cluster.is_some(), Problem::OnlyCopy)?;
                spare(&server.shard.view(), server.settings.current().min_replicas_to_write)
            }
        }
    }
}

fn require(holds: bool, otherwise: Problem) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn ready(server: &Server) -> Result<(), Problem> {
    let (view, summary) = (server.shard.view(), server.shard.summary());
    let condition = server.shard.condition(Default::default());
    require(!condition.retiring, Problem::Stopping)?;
    require(!server.shard.has_failed_disk(), Problem::DiskFailed)?;
    require(!server.has_bad_disk(), Problem::DiskHung)?;
    require(!summary.loading, Problem::Loading)?;
    if server.cluster.is_none() {
        return Ok(());
    }
    let has_slots = view.topology.shards.values().any(|shard| !shard.slots.is_empty());
    let shard = view.my_shard().filter(|_| has_slots).ok_or(Problem::Unformed)?;
    if shard.primary == view.me {
        return require(server.shard.tenure().has_lease(), Problem::NoLease);
    }
    require(summary.streaming, Problem::Disconnected)?;
    require(shard.in_sync.contains(&view.me) && !condition.suspect, Problem::Behind)
}

/// Whether the node's shard and Raft can both do without it.
fn spare(view: &View, min_replicas: usize) -> Result<(), Problem> {
    let stays = |node: &&NodeId| **node != view.me && !view.suspected.nodes.contains(node);
    if let Some(shard) = view.my_shard().filter(|shard| !shard.slots.is_empty()) {
        let copies = shard.in_sync.iter().filter(stays).count();
        require(copies > 0, Problem::OnlyCopy)?;
        require(copies > min_replicas, Problem::NeededReplica)?;
    }
    require(has_raft_leader(view), Problem::NoLeader)?;
    require(view.voters.iter().filter(stays).count() > view.voters.len() / 2, Problem::NeededVoter)
}

/// A leader that is cut off still takes itself for one, and its followers name it until they elect another.
pub fn has_raft_leader(view: &View) -> bool {
    view.raft_leader.is_some_and(|leader| !view.suspected.nodes.contains(&leader))
        && voters_up(view) > view.voters.len() / 2
}

pub fn voters_up(view: &View) -> usize {
    view.voters.difference(&view.suspected.nodes).count()
}

#[cfg(test)]
mod tests {
    use slotraft_cluster::{ShardRecord, Topology};
    use slotraft_proto::slot::Slot;

    use super::*;

    /// As node 0 sees it. Nodes 0 to 2 are its shard, and node 3 leads Raft.
    fn verdict(in_sync: &[u8], voters: &[u8], down: &[u8], min: usize) -> Result<(), Problem> {
        let nodes = |numbers: &[u8]| numbers.iter().map(|&number| NodeId([number; 20])).collect();
        let (members, in_sync, slots) = (nodes(&[0, 1, 2]), nodes(in_sync), Slot::all().collect());
        let shard = ShardRecord { members, in_sync, slots, ..Default::default() };
        let mut topology = Topology::default();
        topology.shards.insert(shard.id, shard);
        let (topology, raft_leader) = (topology.into(), Some(NodeId([3; 20])));
        let mut view = View { topology, raft_leader, voters: nodes(voters), ..View::default() };
        view.suspected.nodes = nodes(down);
        spare(&view, min)
    }

    #[test]
    fn a_node_is_spare_only_if_its_shard_and_raft_can_do_without_it() {
        assert_eq!(verdict(&[0, 1], &[0, 3, 4], &[], 0), Ok(()));
        assert_eq!(verdict(&[0], &[0, 3, 4], &[], 0), Err(Problem::OnlyCopy));
        assert_eq!(verdict(&[0, 1], &[0, 3, 4], &[1], 0), Err(Problem::OnlyCopy));
        assert_eq!(verdict(&[0, 1], &[0, 3, 4], &[], 1), Err(Problem::NeededReplica));
        assert_eq!(verdict(&[0, 1, 2], &[0, 3, 4], &[], 1), Ok(()));
        assert_eq!(verdict(&[0, 1], &[0, 3, 4], &[3], 0), Err(Problem::NoLeader));
        assert_eq!(verdict(&[0, 1], &[0, 3, 4], &[4], 0), Err(Problem::NeededVoter));
        assert_eq!(verdict(&[0, 1], &[1, 3, 4], &[4], 0), Ok(()));
    }
}
