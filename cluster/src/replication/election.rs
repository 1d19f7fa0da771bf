//! When a node that is not in office asks for it.

use super::HAND_OVER_TIME;
use super::local::Local;
use crate::clock::Moment;
use crate::detector::Observation;
use crate::ids::{Epoch, LogId, NodeId};
use crate::log::{Position, Stamp};
use crate::topology::{Grounds, ShardRecord};

#[derive(Default)]
pub(super) struct Candidacy {
    plan: Option<Plan>,
    /// Since when this node has been the shard's last resort.
    last_resort_since: Option<Moment>,
}

/// A hand-over to this node.
struct Plan {
    from: Epoch,
    primary_leaves: bool,
    until: Moment,
}

impl Candidacy {
    pub fn is_planned(&self) -> bool {
        self.plan.is_some()
    }

    pub fn plan(&mut self, local: &mut Local, primary_leaves: bool) {
        let (from, until) = (local.memory.epoch, local.now + HAND_OVER_TIME);
        self.plan = Some(Plan { from, primary_leaves, until });
        self.review(local, &Observation::default());
    }

    pub fn review(&mut self, local: &mut Local, seen: &Observation) {
        self.plan.take_if(|plan| plan.from != local.memory.epoch || local.now >= plan.until);
        let Some(record) = &local.record else { return };
        let already_promoted = record.primary == local.me && record.boot == local.memory.boot;
        if already_promoted || record.epoch < local.memory.epoch || local.retiring {
            return;
        }
        if let Some(grounds) = self.grounds(local, record, seen) {
            local.ask_for_office(grounds);
        }
    }

    fn grounds(
        &mut self,
        local: &Local,
        shard: &ShardRecord,
        seen: &Observation,
    ) -> Option<Grounds> {
        let alone = shard.members.len() == 1;
        let waited = |since: Moment| alone || local.now.since(since) >= local.tuning.node_timeout;
        // Heartbeats may be old, so the case for a last resort has to hold for a while.
        let since = self.last_resort_since.unwrap_or(local.now);
        self.last_resort_since = is_last_resort(local, shard, seen).then_some(since);
        if self.last_resort_since.is_some_and(waited) {
            return Some(Grounds::LastResort);
        }
        if !local.may_lead() || !local.is_in_sync() {
            return None;
        }
        if shard.primary == local.me {
            // What looked like a torn tail may have been damage to a confirmed batch.
            let volunteers = |node| seen.peers.get(node).is_some_and(|peer| peer.volunteers);
            let no_better = waited(local.started) && !shard.in_sync.iter().any(volunteers);
            return (!local.memory.dropped_tail || no_better).then_some(Grounds::Restarted);
        }
        if let Some(Plan { primary_leaves, .. }) = self.plan {
            return Some(Grounds::Planned { primary_leaves });
        }
        let down = seen.suspicions.offices.contains(&shard.epoch);
        (down && local.tuning.automatic_failover).then_some(Grounds::PrimaryDown)
    }
}

impl Stamp {
    /// For ranking the copies of a shard. A log of another history ranks last.
    pub fn progress_in(self, history: LogId) -> Option<Position> {
        (self.log == history).then_some(self.position)
    }
}

/// Whether every in-sync member is suspect, every member is back, and this node's log is the latest.
fn is_last_resort(local: &Local, shard: &ShardRecord, seen: &Observation) -> bool {
    let rank =
        |node: NodeId, stamp: Stamp| (stamp.progress_in(shard.log), node == shard.primary, node);
    let mine = rank(local.me, local.log.stamp());
    let is_emptied = local.memory.lost_log && mine.0.is_none();
    shard.members.iter().all(|&node| match seen.peers.get(&node) {
        _ if node == local.me => (local.suspect || !local.is_in_sync()) && !is_emptied,
        Some(peer) => {
            (peer.suspect || !shard.in_sync.contains(&node))
                && (node != shard.primary || peer.boot > shard.boot)
                && rank(node, peer.log) < mine
        }
        None => false,
    })
}
