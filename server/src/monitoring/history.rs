//! What a node remembers of the recent past: its traffic, and what it has seen change in the cluster.
//!
//! The view is polled, since a subscriber to the shard's changes would be woken by every commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotraft_cluster::moves::Outcome;
use slotraft_cluster::{Address, Grounds, NodeId, ShardId, View};

use super::Node;

const POLL: Duration = Duration::from_millis(100);
const POLLS_PER_SECOND: u32 = 10;
/// Older seconds and failovers are forgotten.
pub const TRAFFIC_SECONDS: usize = 60;
const MAX_FAILOVERS: usize = 8;

pub const FAILOVERS: &str = "slotraft_failovers_total";
pub const LEADER_CHANGES: &str = "slotraft_raft_leader_changes_total";
pub const MOVES: &str = "slotraft_moves_total";

pub struct History {
    view: Arc<View>,
    /// The last leader known, which outlasts an election.
    raft_leader: Option<NodeId>,
    /// Commands a second, newest first.
    pub traffic: VecDeque<u64>,
    /// Newest first.
    pub failovers: VecDeque<Failover>,
}

#[derive(Clone)]
pub struct Failover {
    pub seen: Instant,
    pub shard: ShardId,
    pub from: Address,
    pub to: Address,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Failure,
    Planned,
    /// No copy that was sure to hold every write was left.
    LastResort,
}

impl Cause {
    pub const ALL: [Cause; 3] = [Cause::Failure, Cause::Planned, Cause::LastResort];

    pub fn label(self) -> &'static str {
        match self {
            Cause::Failure => "failure",
            Cause::Planned => "planned",
            Cause::LastResort => "last_resort",
        }
    }
}

pub const OUTCOMES: [Outcome; 3] = [Outcome::Completed, Outcome::Cancelled, Outcome::Failed];

pub fn outcome_label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Completed => "completed",
        Outcome::Cancelled => "cancelled",
        Outcome::Failed => "failed",
    }
}

pub(super) async fn keep(node: Arc<Node>) {
    let mut polls = tokio::time::interval(POLL);
    polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        for _ in 0..POLLS_PER_SECOND {
            polls.tick().await;
            node.history.lock().compare(node.server.shard.view());
        }
        let rate = node.server.stats.rate(|tally| tally.commands).round() as u64;
        remember(&mut node.history.lock().traffic, rate, TRAFFIC_SECONDS);
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    list.truncate(most - 1);
    list.push_front(item);
}

impl History {
    pub fn new(view: Arc<View>) -> History {
        let (traffic, failovers) = Default::default();
        History { raft_leader: view.raft_leader, view, traffic, failovers }
    }

    fn compare(&mut self, view: Arc<View>) {
        let old = std::mem::replace(&mut self.view, view.clone());
        if view.raft_leader.is_some() && view.raft_leader != self.raft_leader {
            let is_change = std::mem::replace(&mut self.raft_leader, view.raft_leader).is_some();
            metrics::counter!(LEADER_CHANGES).increment(is_change.into());
        }
        // A node that joins a cluster learns of a past that it has not seen.
        if !Arc::ptr_eq(&old.topology, &view.topology) && old.cluster == view.cluster {
            self.note_failovers(&old, &view);
            count_ended_moves(&old, &view);
        }
    }

    fn note_failovers(&mut self, old: &View, view: &View) {
        for (&id, shard) in &view.topology.shards {
            let Some(before) = old.topology.shards.get(&id) else { continue };
            let is_new_primary = before.primary != shard.primary;
            let cause = match shard.grounds.filter(|_| before.epoch != shard.epoch) {
                Some(Grounds::LastResort) if before.grounds.is_some() => Cause::LastResort,
                Some(Grounds::Planned { .. }) if is_new_primary => Cause::Planned,
                Some(_) if is_new_primary => Cause::Failure,
                _ => continue,
            };
            metrics::counter!(FAILOVERS, "cause" => cause.label()).increment(1);
            let from = old.topology.nodes[&before.primary].address.clone();
            let to = view.topology.nodes[&shard.primary].address.clone();
            let failover = Failover { seen: Instant::now(), shard: id, from, to, cause };
            remember(&mut self.failovers, failover, MAX_FAILOVERS);
        }
    }
}

fn count_ended_moves(old: &View, view: &View) {
    let ended = |view: &View| {
        Vec::from_iter(view.topology.moves.atomic().filter_map(|it| Some((it.id, it.outcome?))))
    };
    let known = ended(old);
    for (_, outcome) in ended(view).into_iter().filter(|it| !known.contains(it)) {
        metrics::counter!(MOVES, "outcome" => outcome_label(outcome)).increment(1);
    }
}
