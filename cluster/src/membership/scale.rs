//! A large cluster in simulated time, with a real [`Detector`] on each node and a real [`Topology`].
//!
//! Each heartbeat, each request to Raft and each commit takes one tick. Raft's own messages and the
//! replication links are not simulated. To print the figures for 1,000 nodes:
//! `cargo test -p slotraft-cluster thousand -- --ignored --nocapture`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::choose_voters;
use super::testing::{cluster, condition, node};
use crate::clock::Moment;
use crate::detector::{Detector, Heartbeat};
use crate::ids::{Boot, NodeId};
use crate::replication::{PROMISE, TICK};
use crate::topology::{Change, Grounds, Promotion, ShardRecord, Topology};
use crate::{bus, codec};

const TIMEOUT: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

struct Member {
    detector: Detector,
    record: ShardRecord,
    heartbeat: Heartbeat,
    next_beats: BTreeMap<NodeId, Moment>,
    /// Messages and bytes.
    sent: [usize; 2],
    received: [usize; 2],
}

struct World {
    now: Moment,
    topology: Topology,
    index: u64,
    voters: BTreeSet<NodeId>,
    /// Those that run.
    members: BTreeMap<NodeId, Member>,
    in_flight: Vec<(NodeId, NodeId, Heartbeat)>,
}

impl World {
    /// Shards of two, over three zones.
    fn new(size: usize) -> World {
        let sites = Vec::from_iter((0..size).map(|number| format!("z{}/h{number}", number % 3)));
        let topology = cluster(&Vec::from_iter(sites.iter().map(String::as_str)), 1);
        let all = topology.nodes.keys().copied().collect();
        let voters = choose_voters(&topology, &[node(0)].into(), &all, &BTreeSet::new());
        let member = |id: NodeId| {
            let record = topology.shard_of(id).unwrap().clone();
            let mut detector = Detector::new(id, Moment::PAST);
            detector.watch(&topology, &voters, Moment::PAST);
            let (condition, suspicions) = (condition(&record, id), Default::default());
            let heartbeat = Heartbeat { condition, suspicions, applied_index: 0 };
            let (next_beats, sent, received) = Default::default();
            (id, Member { detector, record, heartbeat, next_beats, sent, received })
        };
        let members = all.into_iter().map(member).collect();
        World { now: Moment::PAST, topology, index: 0, voters, members, in_flight: vec![] }
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        for (from, to, heartbeat) in std::mem::take(&mut self.in_flight) {
            if let Some(member) = self.members.get_mut(&to) {
                count(&mut member.received, &heartbeat);
                member.detector.heard(from, heartbeat, self.now);
            }
        }
        for (&id, member) in &mut self.members {
            if member.heartbeat.applied_index != self.index {
                member.record = self.topology.shard_of(id).unwrap().clone();
                member.detector.watch(&self.topology, &self.voters, self.now);
            }
            member.detector.heard(id, member.heartbeat.clone(), self.now);
            member.detector.review(&self.topology, TIMEOUT, self.now);
            let heartbeat = Heartbeat {
                condition: condition(&member.record, id),
                suspicions: member.detector.suspicions().clone(),
                applied_index: self.index,
            };
            let has_news = heartbeat != member.heartbeat;
            for to in member.detector.watched() {
                let due = member.next_beats.entry(to).or_default();
                let pace = member.detector.pace(to, TIMEOUT);
                if has_news || *due <= self.now {
                    // Counted from when it was due, since a pace need not be whole ticks.
                    *due = self.now.min(*due) + pace;
                    count(&mut member.sent, &heartbeat);
                    self.in_flight.push((id, to, heartbeat.clone()));
                }
            }
            member.heartbeat = heartbeat;
        }
    }

    /// Returns the time since `start`.
    fn run_until(&mut self, start: Moment, mut done: impl FnMut(&World) -> bool) -> Duration {
        while !done(self) {
            assert!(self.now.since(start) < SECOND * 5, "it never came about");
            self.tick();
        }
        self.now.since(start)
    }

    /// What a voter and another node send and receive in one quiet second.
    fn idle(&mut self) -> [([usize; 2], [usize; 2]); 2] {
        for _ in 0..2 {
            self.members.values_mut().for_each(|it| (it.sent, it.received) = Default::default());
            let start = self.now;
            self.run_until(start, |world| world.now.since(start) >= SECOND);
        }
        assert!(self.members.values().all(|it| it.heartbeat.suspicions == Default::default()));
        let outsider = self.shard_without_voters().primary;
        [*self.voters.first().unwrap(), outsider]
            .map(|id| (self.members[&id].sent, self.members[&id].received))
    }

    fn shard_without_voters(&self) -> ShardRecord {
        let mut shards = self.topology.shards.values();
        shards.find(|shard| shard.members.is_disjoint(&self.voters)).unwrap().clone()
    }

    /// Freezes a primary. Returns when its replica suspects it, when Raft's leader accepts the
    /// promotion, and when the replica may serve.
    fn fail_over(&mut self) -> [Duration; 3] {
        let (shard, start) = (self.shard_without_voters(), self.now);
        let (heir, leader) = (shard.replicas().next().unwrap(), *self.voters.first().unwrap());
        self.members.remove(&shard.primary);
        let suspects =
            |it: &World| it.members[&heir].heartbeat.suspicions.offices.contains(&shard.epoch);
        let suspected = self.run_until(start, suspects);
        let (log, after, grounds) = (shard.log, shard.epoch, Grounds::PrimaryDown);
        let promotion = Promotion { node: heir, boot: Boot(1), log, after, grounds };
        let change = Change::Promote { shard: shard.id, version: shard.version, promotion };
        self.tick();
        let agreed = self.run_until(start, |it| {
            it.members[&leader].detector.check(&change, &it.topology, &it.voters).is_ok()
        });
        self.tick();
        self.topology.apply(&change).unwrap();
        self.index += 1;
        let leads = |it: &World| it.members[&heir].heartbeat.condition.leading.is_some();
        [suspected, agreed, self.run_until(start, leads).max(PROMISE)]
    }
}

fn count([messages, bytes]: &mut [usize; 2], heartbeat: &Heartbeat) {
    *messages += 1;
    *bytes += bus::frame(heartbeat, 0).len();
}

#[test]
fn only_the_voters_work_grows_with_the_cluster() {
    let [mut small, mut large] = [20, 100].map(World::new);
    let [[small_voter, small_other], [large_voter, large_other]] = [small.idle(), large.idle()];
    assert_eq!((small_other.0[0], small_other.1[0]), (large_other.0[0], large_other.1[0]));
    // Each further node sends a voter eight heartbeats a second, and gets one.
    assert_eq!(
        (large_voter.1[0] - small_voter.1[0], large_voter.0[0] - small_voter.0[0]),
        (640, 80)
    );
    assert_eq!(small.fail_over(), large.fail_over());
}

#[test]
#[ignore = "it prints figures"]
fn a_thousand_nodes() {
    let mut world = World::new(1000);
    println!("| Heartbeats each second | Sent | Bytes | Received | Bytes |");
    for (name, (sent, received)) in ["A voter", "Any other node"].into_iter().zip(world.idle()) {
        println!("| {name} | {} | {} | {} | {} |", sent[0], sent[1], received[0], received[1]);
    }
    let [suspected, agreed, serving] = world.fail_over();
    println!(
        "A frozen primary is suspected after {suspected:?}, and agreed to be down after {agreed:?}."
    );
    println!("Its replica serves after {serving:?}.");
    let mut encoded = vec![];
    codec::encode_into(&world.topology, &mut encoded);
    println!("The topology takes {} bytes.", encoded.len());
    assert!(serving < SECOND);
}
