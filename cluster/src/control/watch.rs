//! The loop that exchanges heartbeats, and tells the shard what Raft and the detector have found.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::Cluster;
use crate::bus::{Connection, Purpose};
use crate::clock::Moment;
use crate::detector::Heartbeat;
use crate::files::stop_on_failure;
use crate::ids::NodeId;
use crate::moves::Plan;
use crate::raft::{Applied, Group};
use crate::replication::{BEAT, Condition, Event, TICK};
use crate::route::View;

const REDIAL: Duration = Duration::from_millis(20);
/// A peer that is silent is dialled anew this often, since TCP's own retries back off for minutes.
const SILENT_REDIAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Watch {
    senders: BTreeMap<NodeId, AbortHandle>,
    plan: Arc<Plan>,
}

impl Cluster {
    pub(super) async fn watch(self: Arc<Self>) {
        let (mut watch, mut ticks) = (Watch::default(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let group = self.group();
            stop_on_failure("Raft's storage", group.failure());
            group.pace_elections();
            let mut updates = group.applied.clone();
            let applied = updates.borrow_and_update().clone();
            // A node that has just joined replays the group's past, in which it did not exist.
            if applied
                .topology
                .nodes
                .get(&self.me)
                .is_some_and(|me| me.raft_id == group.identity.raft_id)
            {
                self.review(&mut watch, &group, applied);
            }
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = updates.changed() => {}
            }
        }
    }

    fn review(self: &Arc<Self>, watch: &mut Watch, group: &Group, applied: Applied) {
        let Applied { index: applied_index, topology, voters } = applied;
        let (old, tuning, now) = (self.shard.view(), self.shard.tuning(), Moment::now());
        let record = topology.shard_of(self.me).expect("every node is in a shard");

        let mut detector = self.detector.lock();
        detector.watch(&topology, &voters, now);
        detector.heard(self.me, self.heartbeat.borrow().clone(), now);
        detector.review(&topology, tuning.node_timeout, now);
        let offset = |&node| Some((node, detector.alive(node)?.condition.log.position.offset));
        let view = View {
            me: self.me,
            cluster: group.identity.cluster,
            topology: topology.clone(),
            raft_leader: group.leader(),
            suspected: detector.suspicions().clone(),
            failed: detector.verdict(&voters),
            offsets: topology.nodes.keys().filter_map(offset).collect(),
            voters,
        };
        let (observation, watched) = (detector.observe(record), Vec::from_iter(detector.watched()));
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
            watch.plan = Arc::new(Plan::new(self.me, topology.clone(), covered));
            self.shard.set_plan(watch.plan.clone());
        }
        self.shard.step(Event::Tick(observation));
        self.publish(Heartbeat {
            condition: self.shard.condition(group.disk_wait()),
            suspicions,
            applied_index,
        });

        watch
            .senders
            .extract_if(.., |node, _| !watched.contains(node))
            .for_each(|(_, task)| task.abort());
        for node in watched {
            let start = || tokio::spawn(self.clone().send_heartbeats(node)).abort_handle();
            watch.senders.entry(node).or_insert_with(start);
        }
    }

    /// Sends the heartbeat at once if it has news. A log that has merely grown is none.
    fn publish(&self, new: Heartbeat) {
        self.heartbeat.send_if_modified(|old| {
            old.condition = Condition { log: new.condition.log, ..old.condition };
            std::mem::replace(old, new) != *old
        });
    }

    async fn send_heartbeats(self: Arc<Self>, to: NodeId) {
        loop {
            match timeout(SILENT_REDIAL, self.dial(to, Purpose::Heartbeats)).await {
                // Dialled again at once when it closes, which is how a crash is noticed in a moment.
                Ok(Ok(connection)) => drop(self.keep_sending(to, connection).await),
                Ok(Err(error)) => {
                    if error.kind() == io::ErrorKind::ConnectionRefused {
                        self.detector.lock().refused(to);
                    }
                    tracing::trace!("Cannot reach {to}: {error}");
                    sleep(REDIAL).await;
                }
                Err(_) => {}
            }
        }
    }

    async fn keep_sending(&self, to: NodeId, mut connection: Connection) -> io::Result<()> {
        let (mut heartbeats, opened) = (self.heartbeat.subscribe(), Instant::now());
        while opened.elapsed() < SILENT_REDIAL || self.detector.lock().alive(to).is_some() {
            let heartbeat = heartbeats.borrow_and_update().clone();
            timeout(SILENT_REDIAL, connection.send(&heartbeat)).await??;
            tokio::select! {
                () = sleep(BEAT) => {}
                _ = heartbeats.changed() => {}
                closed = connection.reader.receive::<()>() => return closed,
            }
        }
        Ok(())
    }

    pub(super) async fn receive_heartbeats(
        &self,
        from: NodeId,
        mut peer: Connection,
    ) -> io::Result<Infallible> {
        loop {
            let heartbeat = timeout(SILENT_REDIAL * 5, peer.reader.receive()).await??;
            self.detector.lock().heard(from, heartbeat, Moment::now());
        }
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
    for node in old.suspected.nodes.difference(&new.suspected.nodes) {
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
