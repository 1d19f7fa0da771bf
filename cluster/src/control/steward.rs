//! Keeping the Raft group in step with the topology: who is a learner, who votes, and who leads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Cluster;
use super::proposals::poll_until;
use crate::ids::NodeId;
use crate::raft::{Group, Member, Roster};
use crate::topology::{Address, Change, RaftId, Topology};

const INTERVAL: Duration = Duration::from_millis(50);
/// A change of members never ends without a quorum.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the group is left alone before its leadership moves for mere preference.
const CALM: Duration = Duration::from_millis(500);
const STEP_ASIDE_PATIENCE: Duration = Duration::from_secs(1);
const MAX_VOTERS: usize = 5;

impl Cluster {
    pub(super) async fn keep_group(self: Arc<Self>) {
        let mut calm_since = Instant::now();
        loop {
            let group = self.group();
            let mut updates = group.applied.clone();
            let topology = updates.borrow_and_update().topology.clone();
            self.correct_address(&topology).await;
            let step = self.tend(&group, &topology, calm_since.elapsed() > CALM);
            match timeout(STEP_TIMEOUT, step).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(true) => {}
                Ok(false) => calm_since = Instant::now(),
                Err(error) => tracing::debug!("Could not change the Raft group: {error}"),
            }
            tokio::select! {
                () = tokio::time::sleep(INTERVAL) => {}
                Ok(()) = updates.changed() => calm_since = Instant::now(),
            }
        }
    }

    async fn correct_address(&self, topology: &Topology) {
        let Some(known) = topology.nodes.get(&self.me).map(|node| &node.address) else { return };
        let host = if self.address.host.is_empty() { &known.host } else { &self.address.host };
        let address = Address { host: host.clone(), ..self.address };
        if address != *known {
            let _ = self.commit(Change::SetAddress { node: self.me, address }).await;
        }
    }

    /// Takes one step, if this node leads. Returns whether it leads and had nothing to do.
    async fn tend(&self, group: &Group, topology: &Topology, calm: bool) -> io::Result<bool> {
        let Some(roster) = group.roster() else { return Ok(false) };
        let nodes = topology.nodes.iter();
        let members =
            nodes.map(|(&id, node)| (node.raft_id, Member { id, address: node.address.clone() }));
        let mut members = BTreeMap::from_iter(members);
        let learners = &roster.members - &roster.voters;
        let gone = BTreeSet::from_iter(learners.into_iter().filter(|id| !members.contains_key(id)));
        members.retain(|id, _| !roster.members.contains(id));

        let fit = self.fit_nodes(topology, &roster);
        let voters = choose_voters(topology, &roster.voters, &fit);
        let leads_data = |node: NodeId| {
            topology.shard_of(node).is_some_and(|it| it.primary == node && !it.slots.is_empty())
        };
        let other_voters = fit
            .iter()
            .filter(|&&node| node != self.me && voters.contains(&topology.nodes[&node].raft_id));
        // One crash should not cost two elections, so a replica is the better leader.
        let successor = other_voters.min_by_key(|&&node| leads_data(node));
        let condition = self.heartbeat.borrow().condition;
        // openraft lets a leader that has lost its vote go on leading.
        let must_go =
            condition.retiring || condition.disk_hung || !voters.contains(&group.identity.raft_id);
        let successor = successor
            .filter(|&&node| must_go || (calm && leads_data(self.me) && !leads_data(node)));

        if let Some(node) = successor.filter(|_| condition.disk_hung) {
            // Every other step would wait for the disk.
            group.pass_leadership(topology.nodes[node].raft_id).await?;
        } else if roster.changing {
            group.set_voters(roster.voters).await?;
        } else if !members.is_empty() {
            group.add_learners(members).await?;
        } else if voters != roster.voters {
            group.set_voters(voters).await?;
        } else if !gone.is_empty() {
            group.remove_learners(gone).await?;
        } else if let Some(node) = successor {
            group.pass_leadership(topology.nodes[node].raft_id).await?;
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    /// The nodes that are up, staying, and have the whole Raft log.
    fn fit_nodes(&self, topology: &Topology, roster: &Roster) -> BTreeSet<NodeId> {
        let detector = self.detector.lock();
        let is_up = |node| {
            detector.alive(node).is_some_and(|it| !it.condition.retiring && !it.condition.disk_hung)
        };
        let fit = topology
            .nodes
            .iter()
            .filter(|&(&id, node)| is_up(id) && roster.current.contains(&node.raft_id));
        fit.map(|(&id, _)| id).collect()
    }

    /// For a retired node: waits until the group no longer depends on it, if it need not.
    pub async fn step_aside(&self) {
        let free = || {
            let (view, detector) = (self.shard.view(), self.detector.lock());
            let stays = |&node: &NodeId| {
                node != self.me && detector.alive(node).is_some_and(|it| !it.condition.retiring)
            };
            let can_pass_on = match view.voters.len() {
                1 => {
                    view.is_replica() && view.my_shard().is_some_and(|shard| stays(&shard.primary))
                }
                voters => {
                    view.voters.iter().filter(|node| stays(node)).count() >= voters.div_ceil(2)
                }
            };
            !can_pass_on || view.raft_leader.is_some_and(|leader| leader != self.me)
        };
        poll_until(STEP_ASIDE_PATIENCE, free).await;
    }
}

/// One, three or five voters, on as many hosts as possible. A voter is never dropped for being down.
fn choose_voters(
    topology: &Topology,
    current: &BTreeSet<RaftId>,
    fit: &BTreeSet<NodeId>,
) -> BTreeSet<RaftId> {
    // Two voters would fail if either did. So of two nodes one votes: the one that serves the data.
    if let (2, [shard]) = (topology.nodes.len(), &Vec::from_iter(topology.shards.values())[..])
        && fit.contains(&shard.primary)
    {
        return BTreeSet::from([topology.nodes[&shard.primary].raft_id]);
    }
    let mut voters =
        Vec::from_iter(topology.nodes.values().filter(|node| current.contains(&node.raft_id)));
    let mut spare = Vec::from_iter(
        fit.iter().map(|node| &topology.nodes[node]).filter(|node| !voters.contains(node)),
    );
    if voters.len() < current.len() {
        return current.clone();
    }
    while voters.len() + 2 <= MAX_VOTERS && spare.len() >= 2 {
        for _ in 0..2 {
            let crowding = |index: &usize| {
                voters.iter().filter(|it| it.address.host == spare[*index].address.host).count()
            };
            let best = (0..spare.len()).min_by_key(crowding).expect("two are spare");
            voters.push(spare.swap_remove(best));
        }
    }
    voters.iter().map(|node| node.raft_id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ShardId;
    use crate::topology::Node;

    #[test]
    fn voters_are_odd_in_number_and_spread_over_hosts() {
        let (mut topology, mut counts) = (Topology::default(), vec![]);
        let mut voters = BTreeSet::new();
        for (host, number) in ["a", "a", "a", "a", "a", "b", "c"].into_iter().zip(0u8..) {
            let node = Node {
                raft_id: number.into(),
                address: Address { host: host.into(), ..Address::default() },
            };
            let (id, shard) = (NodeId([number; 20]), ShardId([number; 20]));
            topology
                .apply(&Change::AddNode { id, node, shard, slots: Default::default() })
                .unwrap();
            voters =
                choose_voters(&topology, &[0].into(), &topology.nodes.keys().copied().collect());
            counts.push(voters.len());
        }
        assert_eq!(counts, [1, 1, 3, 3, 5, 5, 5]);
        assert!(voters.is_superset(&[0, 5, 6].into()));
    }
}
