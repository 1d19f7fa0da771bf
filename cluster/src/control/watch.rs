//! The loop that tells the shard what Raft and the detector have found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::AbortHandle;
use tokio::time::MissedTickBehavior;

use super::Cluster;
use crate::clock::Moment;
use crate::detector::Heartbeat;
use crate::files::stop_on_failure;
use crate::ids::{ClusterId, NodeId};
use crate::moves::Plan;
use crate::raft::{Applied, Group};
use crate::replication::{Condition, Event, TICK};
use crate::route::View;

#[derive(Default)]
struct Watch {
    /// The Raft entry that `senders` were chosen at.
    chosen_at: Option<(ClusterId, u64)>,
    senders: BTreeMap<NodeId, AbortHandle>,
    plan: Arc<Plan>,
}

impl Watch {
    fn keep_senders(&mut self, wanted: impl Fn(&NodeId) -> bool) {
        self.senders.extract_if(.., |node, _| !wanted(node)).for_each(|(_, task)| task.abort());
    }
}

impl Cluster {
    pub(super) async fn watch(self: Arc<Self>) {
        let (mut watch, mut ticks) = (Watch::default(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let group = self.group();
            stop_on_failure("Raft's storage", group.failure());
            group.pace_elections();
            group.pace_heartbeats();
            let mut updates = group.applied.clone();
            let applied = updates.borrow_and_update().clone();
            if group.lists_me() {
                self.review(&mut watch, &group, applied);
            } else {
                watch.keep_senders(|_| false);
                if applied.topology.has_removed(&group.identity) {
                    self.accept_removal(&group);
                }
            }
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = updates.changed() => {}
            }
        }
    }

    fn review(self: &Arc<Self>, watch: &mut Watch, group: &Group, applied: Applied) {
        let Applied { index: applied_index, topology, voters, proven_voters } = applied;
        let (old, tuning, now) = (self.shard.view(), self.shard.tuning(), Moment::now());
        let (me, cluster) = (group.identity.node, group.identity.cluster);
        let Some(record) = topology.shard_of(me) else { return };

        let mut detector = self.detector.lock();
        let earlier = watch.chosen_at.replace((cluster, applied_index));
        if earlier != watch.chosen_at {
            detector.watch(&topology, &voters, now);
            let watched = BTreeSet::from_iter(detector.watched());
            watch.keep_senders(|node| old.cluster == cluster && watched.contains(node));
            for node in watched {
                let start = || tokio::spawn(self.clone().send_heartbeats(node)).abort_handle();
                watch.senders.entry(node).or_insert_with(start);
            }
        }
        detector.heard(me, self.heartbeat.borrow().clone(), now);
        detector.review(&topology, tuning.node_timeout, now);
        let offsets = detector.living().map(|(node, it)| (node, it.condition.log.position.offset));
        let view = View {
            me,
            cluster,
            topology: topology.clone(),
            raft_leader: group.leader(),
            suspected: detector.suspicions().clone(),
            failed: detector.verdict(&voters),
            offsets: offsets.collect(),
            voters: proven_voters,
        };
        let observation = detector.observe(record);
        drop(detector);

        let (suspicions, covered) =
            (view.suspected.clone(), !tuning.require_full_coverage || view.is_whole());
        if view != *old {
            log_changes(&old, &view);
            self.shard.set_view(view);
        }
        // A node that moves to another shard must not open the new slots on its old data.
        if old.my_shard() != Some(record) {
            self.shard.step(Event::Record(record.clone()));
        }
        if !watch.plan.is_for(&topology, covered) {
            watch.plan = Arc::new(Plan::new(me, topology.clone(), covered));
            self.shard.set_plan(watch.plan.clone());
        }
        self.shard.step(Event::Tick(observation));
        self.publish(Heartbeat {
            condition: self.shard.condition(group.disk_wait()),
            suspicions,
            applied_index,
        });
    }

    /// Sends the heartbeat at once if it has news. A log that has merely grown is none.
    fn publish(&self, new: Heartbeat) {
        self.heartbeat.send_if_modified(|old| {
            old.condition = Condition { log: new.condition.log, ..old.condition };
            std::mem::replace(old, new) != *old
        });
    }
}

fn log_changes(old: &View, new: &View) {
    let name = |node: &NodeId| match new.topology.nodes.get(node) {
        Some(known) => format!("{node:?} at {}:{}", known.address.host, known.address.port),
        None => format!("{node:?}"),
    };
    for node in new.suspected.nodes.difference(&old.suspected.nodes) {
        tracing::warn!("+sdown: node {} does not answer", name(node));
    }
    let cleared = old.suspected.nodes.difference(&new.suspected.nodes);
    for node in cleared.filter(|node| new.offsets.contains_key(node)) {
        tracing::info!("-sdown: node {} answers again", name(node));
    }
    for shard in new.topology.shards.values().filter(|it| new.has_failed(it) && !old.has_failed(it))
    {
        tracing::warn!("+odown: most voters see primary {} as down", name(&shard.primary));
    }
    if let Some(leader) = new.raft_leader.filter(|_| new.raft_leader != old.raft_leader) {
        tracing::debug!("Node {} leads Raft", name(&leader));
    }
    let (before, after) = (old.my_shard(), new.my_shard());
    if let Some(shard) = after
        .filter(|shard| before.is_none_or(|old| old.version != shard.version || old.id != shard.id))
    {
        let (epoch, primary) = (shard.epoch.0, name(&shard.primary));
        tracing::info!(
            "This shard is in epoch {epoch}, with primary {primary} and in-sync set {:?}",
            shard.in_sync
        );
    }
}
