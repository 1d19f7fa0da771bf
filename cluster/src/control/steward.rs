//! The Raft leader's chores: keeping the group in step with the topology (who is a learner, who votes,
//! who leads), calling in the nodes that it awaits, and making the [`repairs`] that are due.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::Cluster;
use super::proposals::poll_until;
use crate::ids::NodeId;
use crate::membership::{Amendment, Health, Repair, choose_voters, repairs};
use crate::raft::{Group, Member, Roster};
use crate::topology::{Change, Topology};

const INTERVAL: Duration = Duration::from_millis(50);
/// A change of members never ends without a quorum.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the group is left alone before its leadership moves for mere preference.
const CALM: Duration = Duration::from_millis(500);
const STEP_ASIDE_PATIENCE: Duration = Duration::from_secs(1);
/// How long a voter is down before its vote goes to another node.
const VOTER_PATIENCE: Duration = Duration::from_secs(3);

/// What a leader keeps from one round to the next.
#[derive(Default)]
struct Steward {
    down_since: BTreeMap<NodeId, Instant>,
    /// Each with when its cause was first seen.
    repairs: Vec<(Repair, Instant)>,
    errand: Option<JoinHandle<()>>,
}

impl Steward {
    fn observe(&mut self, health: &Health, repairs: Vec<Repair>) {
        let now = Instant::now();
        let since = |node: &NodeId| (*node, self.down_since.get(node).copied().unwrap_or(now));
        self.down_since = health.failed.nodes.iter().map(since).collect();
        let since = |repair: Repair| {
            let earlier = self.repairs.iter().find(|(earlier, _)| *earlier == repair);
            (repair, earlier.map_or(now, |&(_, since)| since))
        };
        self.repairs = repairs.into_iter().map(since).collect();
    }

    fn dead(&self) -> BTreeSet<NodeId> {
        let dead = self.down_since.iter().filter(|(_, since)| since.elapsed() > VOTER_PATIENCE);
        dead.map(|(&node, _)| node).collect()
    }

    fn due(&self) -> Option<&Repair> {
        let due = self.repairs.iter().find(|(repair, since)| since.elapsed() >= repair.patience);
        due.map(|(repair, _)| repair)
    }
}

impl Cluster {
    pub(super) async fn keep_group(self: Arc<Self>) {
        let (mut steward, mut calm_since) = (Steward::default(), Instant::now());
        loop {
            let group = self.group();
            let mut updates = group.applied.clone();
            let topology = updates.borrow_and_update().topology.clone();
            if let Some(roster) = group.roster() {
                if steward.errand.as_ref().is_none_or(JoinHandle::is_finished) {
                    steward.errand = self.start_errand(&group, &topology);
                }
                let calm = calm_since.elapsed() > CALM;
                let step = self.tend(&group, roster, &topology, &mut steward, calm);
                match timeout(STEP_TIMEOUT, step).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(true) => {}
                    Ok(false) => calm_since = Instant::now(),
                    Err(error) => tracing::debug!("Could not change the Raft group: {error}"),
                }
            } else {
                (steward, calm_since) = (Steward::default(), Instant::now());
            }
            tokio::select! {
                () = tokio::time::sleep(INTERVAL) => {}
                Ok(()) = updates.changed() => calm_since = Instant::now(),
            }
        }
    }

    /// Calls to other groups, which may take long, run beside the chores.
    fn start_errand(
        self: &Arc<Self>,
        group: &Arc<Group>,
        topology: &Arc<Topology>,
    ) -> Option<JoinHandle<()>> {
        let (cluster, group, topology) = (self.clone(), group.clone(), topology.clone());
        if topology.roll.leaving_for.is_some() {
            Some(tokio::spawn(async move { cluster.hand_in(&group, &topology).await }))
        } else if !topology.roll.awaited.is_empty() {
            Some(tokio::spawn(async move { cluster.summon_awaited(&group, &topology).await }))
        } else {
            None
        }
    }

    /// Takes one step. Returns whether there was nothing to do.
    async fn tend(
        &self,
        group: &Group,
        roster: Roster,
        topology: &Topology,
        steward: &mut Steward,
        calm: bool,
    ) -> io::Result<bool> {
        let (me, health) = (group.identity.node, self.health());
        steward.observe(&health, repairs(topology, &health, self.shard.tuning().node_timeout));
        let raft_id = |node: &NodeId| topology.nodes.get(node).map(|node| node.raft_id);
        let new = topology.nodes.iter().filter(|(_, it)| !roster.members.contains_key(&it.raft_id));
        let new =
            new.map(|(&id, node)| (node.raft_id, Member { id, address: node.address.clone() }));
        let new = BTreeMap::from_iter(new);
        let gone = roster.members.iter().filter(|&(&id, node)| raft_id(node) != Some(id));
        let gone = &BTreeSet::from_iter(gone.map(|(&id, _)| id)) - &roster.voters;
        let awaited = &topology.roll.awaited;
        let arrived =
            BTreeSet::from_iter(awaited.iter().copied().filter(|it| health.up.contains_key(it)));

        let is_current =
            |node: &NodeId| raft_id(node).is_some_and(|it| roster.current.contains(&it));
        let fit =
            health.up.keys().copied().filter(|node| is_current(node) && !awaited.contains(node));
        let fit = BTreeSet::from_iter(fit);
        let current = BTreeSet::from_iter(roster.voters.iter().map(|id| roster.members[id]));
        let voters = choose_voters(topology, &current, &fit, &steward.dead());
        let voters: Option<BTreeSet<_>> = voters.iter().map(raft_id).collect();

        let leads_data = |node: NodeId| {
            topology.shard_of(node).is_some_and(|it| it.primary == node && !it.slots.is_empty())
        };
        // One crash should not cost two elections, so a replica is the better leader.
        let others = current.intersection(&fit).filter(|&&node| node != me);
        let successor = others.min_by_key(|&&node| leads_data(node));
        let condition = self.heartbeat.borrow().condition;
        // openraft lets a leader that has lost its vote go on leading.
        let must_go = condition.retiring || condition.disk_hung || !current.contains(&me);
        let successor =
            successor.filter(|&&node| must_go || (calm && leads_data(me) && !leads_data(node)));
        let successor = successor.and_then(raft_id);

        let propose = async |change: Change| {
            let outcome = group.propose(change).await;
            outcome.map(drop).map_err(|error| io::Error::other(format!("{error:?}")))
        };
        if let Some(node) = successor.filter(|_| condition.disk_hung) {
            // Every other step would wait for the disk.
            group.pass_leadership(node).await?;
        } else if roster.changing {
            group.set_voters(roster.voters).await?;
        } else if !new.is_empty() {
            group.add_learners(new).await?;
        } else if topology.roll.leaving_for.is_some() {
            return Ok(true);
        } else if !arrived.is_empty() {
            propose(Amendment::Arrived(arrived).into()).await?;
        } else if let Some(voters) = voters.filter(|voters| *voters != roster.voters) {
            group.set_voters(voters).await?;
        } else if let Some(node) = successor {
            group.pass_leadership(node).await?;
        } else if !group.lists_me() {
            return Ok(true);
        } else if !gone.is_empty() {
            group.remove_learners(gone).await?;
        } else if let Some(Repair { change, reason, .. }) = steward.due() {
            propose(change.clone()).await?;
            tracing::warn!("{reason}: {change:?}");
        } else {
            return Ok(true);
        }
        Ok(false)
    }

    fn health(&self) -> Health {
        let (failed, detector) = (self.shard.view().failed.clone(), self.detector.lock());
        let up = detector.living().map(|(node, heartbeat)| (node, heartbeat.condition));
        Health { up: up.filter(|(_, it)| !it.retiring && !it.disk_hung).collect(), failed }
    }

    /// For a retired node: waits until the group no longer depends on it, if it need not.
    pub async fn step_aside(&self) {
        let free = || {
            let (view, detector) = (self.shard.view(), self.detector.lock());
            let stays = |&node: &NodeId| {
                node != view.me && detector.alive(node).is_some_and(|it| !it.condition.retiring)
            };
            let can_pass_on = match view.voters.len() {
                1 => {
                    view.is_replica() && view.my_shard().is_some_and(|shard| stays(&shard.primary))
                }
                voters => {
                    view.voters.iter().filter(|node| stays(node)).count() >= voters.div_ceil(2)
                }
            };
            !can_pass_on || view.raft_leader.is_some_and(|leader| leader != view.me)
        };
        poll_until(STEP_ASIDE_PATIENCE, free).await;
    }
}
