//! The simulation's main loop, and its counterpart of the real driver.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use slotraft_proto::aof::Fsync;

use super::Time;
use super::checker::{Checker, Data, Violation};
use super::network::{Network, Packet, Stream};
use super::node::{Node, Process, StoreJob, Tenure, node_id};
use crate::clock::Moment;
use crate::detector::Heartbeat;
use crate::ids::{NodeId, Offset, ShardId};
use crate::options::Tuning;
use crate::replication::{Action, BEAT, Event, LinkId, Message, TICK};
use crate::store::Access;
use crate::topology::{self, Change, Grounds, ShardRecord, Topology};

pub const STEP: Time = TICK.as_millis() as Time / 2;

pub const DEFAULTS: Tuning = Tuning {
    fsync: Some(Fsync::Always),
    node_timeout: Duration::from_millis(500),
    replica_ack_timeout: Duration::from_millis(500),
    backlog_size: 1 << 20,
    min_replicas: 0,
    automatic_failover: true,
    require_full_coverage: false,
};

pub struct World {
    pub rng: Rng,
    pub now: Time,
    /// The shard's members come first. The others only vote.
    pub nodes: Vec<Node>,
    pub copies: usize,
    pub network: Network,
    pub tuning: Tuning,
    pub checker: Checker,
    pub clients_active: bool,
    /// How likely a client's request is to be a write.
    write_share: f32,

    /// Raft: every topology so far, and the proposals on their way to its leader.
    topologies: Vec<Topology>,
    voters: BTreeSet<NodeId>,
    pub leader: usize,
    pub proposals: Vec<(Time, Change)>,
    pub longest_proposal_delay: Time,

    /// The data that came with the snapshot message now being stepped.
    received: Option<Data>,
    links_accepted: u64,
    trace: bool,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let (copies, count) = *rng.choice(&[(2, 3), (2, 3), (3, 3), (3, 5)]).unwrap();
        let mut topology = Topology::default();
        for number in 0..count {
            let (id, shard) = (node_id(number), ShardId([number as u8; 20]));
            let node = topology::Node { raft_id: number as u64, address: Default::default() };
            topology
                .apply(&Change::AddNode { id, node, shard, slots: Default::default() })
                .unwrap();
            if (1..copies).contains(&number) {
                topology.apply(&Change::Replicate { node: id, primary: node_id(0) }).unwrap();
            }
        }
        // Safety must not rest on timing, so most runs suspect far too soon.
        let mut timeout = || Duration::from_millis(*rng.choice(&[70, 120, 500]).unwrap());
        let tuning = Tuning {
            node_timeout: timeout(),
            replica_ack_timeout: timeout(),
            fsync: *rng
                .choice(&[DEFAULTS.fsync, DEFAULTS.fsync, Some(Fsync::EverySecond), None])
                .unwrap(),
            backlog_size: *rng.choice(&[1 << 10, 1 << 20]).unwrap(),
            ..DEFAULTS
        };
        World {
            now: 0,
            nodes: (0..count).map(|number| Node::new(number, &mut rng)).collect(),
            copies,
            network: Network::new(count),
            tuning,
            checker: Checker::default(),
            clients_active: true,
            write_share: *rng.choice(&[0.05, 0.5]).unwrap(),
            voters: topology.nodes.keys().copied().collect(),
            topologies: vec![topology],
            leader: count - 1,
            proposals: vec![],
            longest_proposal_delay: 0,
            received: None,
            links_accepted: 0,
            trace: std::env::var_os("SIM_TRACE").is_some(),
            rng,
        }
    }

    pub fn note(&self, what: std::fmt::Arguments<'_>) {
        if self.trace {
            println!("{:>5} {what}", self.now);
        }
    }

    /// The newest record of the shard under test.
    pub fn record(&self) -> &ShardRecord {
        self.topologies[self.topologies.len() - 1].shard_of(node_id(0)).unwrap()
    }

    pub fn is_whole(&self) -> bool {
        self.record().in_sync.len() == self.copies
    }

    pub fn copies_are_equal(&self) -> bool {
        let data = |node: usize| self.nodes[node].process.as_ref().map(|process| &process.data);
        (1..self.copies).all(|node| data(node) == data(0))
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.nodes[node].process.is_some() && self.now >= self.nodes[node].stopped_until
    }

    fn process(&mut self, node: usize) -> &mut Process {
        self.nodes[node].process.as_mut().expect("the node is running")
    }

    pub fn advance(&mut self) -> Result<(), Violation> {
        self.now += STEP;
        self.commit_proposals();
        let first = self.rng.usize(..self.nodes.len());
        for number in (first..self.nodes.len()).chain(0..first) {
            let node = &mut self.nodes[number];
            if let Some(process) =
                node.process.as_mut().filter(|_| self.clients_active && number < self.copies)
            {
                process.requests.push((self.checker.send(), self.rng.f32() < self.write_share));
            }
            if node.process.is_none() && self.now >= node.stopped_until {
                node.start(self.tuning, &mut self.rng, self.now);
                self.learn(number);
            }
            if self.is_running(number) {
                self.run(number)?;
            }
        }
        Ok(())
    }

    fn commit_proposals(&mut self) {
        let (now, running) =
            (self.now, (0..self.nodes.len()).filter(|&node| self.is_running(node)).count());
        if !self.is_running(self.leader) || running <= self.nodes.len() / 2 {
            self.leader = self.rng.usize(..self.nodes.len());
            return;
        }
        for (_, change) in Vec::from_iter(self.proposals.extract_if(.., |(at, _)| *at <= now)) {
            let mut topology = self.topologies[self.topologies.len() - 1].clone();
            let detector = &self.nodes[self.leader].process.as_ref().unwrap().detector;
            if detector
                .check(&change, &topology, &self.voters)
                .and_then(|()| topology.apply(&change))
                .is_ok()
            {
                self.note(format_args!("raft commits {change:?}"));
                self.topologies.push(topology);
                if let Change::Promote { shard, promotion, .. } = change
                    && (shard, promotion.grounds) == (self.record().id, Grounds::LastResort)
                    && self.tuning.fsync != Some(Fsync::Always)
                {
                    self.checker.forgive();
                }
            }
        }
    }

    fn learn(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        let (topology, clock) = (&self.topologies[node.learned], node.clock(self.now));
        node.process.as_mut().unwrap().detector.watch(topology, &self.voters, clock);
        self.step(number, Event::Record(topology.shard_of(node_id(number)).unwrap().clone()));
    }

    /// One turn of a process. Clients come first, as they may when it wakes from a pause.
    fn run(&mut self, number: usize) -> Result<(), Violation> {
        let (now, node) = (self.now, &mut self.nodes[number]);
        let (clock, life, process) = (node.clock(now), node.life, node.process.as_mut().unwrap());
        process.execute_requests(clock, &mut self.rng);
        process.release_replies(&mut self.checker)?;
        if process.access == Access::Replica {
            self.checker.receive_from_replica(&process.data)?;
        }
        if self.rng.bool() {
            self.seal(number);
        }
        while let Some((link, packet)) = self.network.receive(number, life, now) {
            match packet {
                Packet::Message(message, data) => {
                    self.received = data;
                    self.step(number, Event::Received(link, message));
                }
                Packet::Closed => self.step(number, Event::LinkClosed(link)),
            }
        }
        self.run_disk(number);
        self.run_store(number);

        let hears_leader = self.network.passes(self.leader, number, now);
        let node = &mut self.nodes[number];
        if node.learned + 1 < self.topologies.len() && now >= node.deaf_until && hears_leader {
            node.learned = self.rng.usize(node.learned + 1..self.topologies.len());
            self.learn(number);
        }
        if (now / STEP).is_multiple_of(2) {
            self.tick(number, clock);
        }
        Ok(())
    }

    fn seal(&mut self, number: usize) {
        if let Some(event) = self.process(number).seal() {
            self.step(number, event);
        }
    }

    pub fn store_memories(&mut self, number: usize) {
        for memory in std::mem::take(&mut self.process(number).unstored_memories) {
            self.nodes[number].disk.memory = memory;
            self.step(number, Event::Remembered);
        }
    }

    fn run_disk(&mut self, number: usize) {
        if self.now < self.nodes[number].disk.stalled_until {
            return;
        }
        if std::mem::take(&mut self.nodes[number].disk.has_failed) {
            self.step(number, Event::DiskMended);
        }
        self.store_memories(number);
        for _ in 0..std::mem::take(&mut self.process(number).unreported_resets) {
            self.step(number, Event::LogReset);
        }
        if let Some(fsync) = self.tuning.fsync {
            let event = self.nodes[number].disk.work(fsync, &mut self.rng);
            self.step(number, event);
        }
    }

    fn run_store(&mut self, number: usize) {
        while self.now >= self.process(number).store_stalled_until
            && let Some(job) = self.process(number).store_jobs.pop_front()
        {
            match job {
                StoreJob::Apply(batch) => {
                    self.process(number).data.apply(&batch.entries);
                    self.step(number, Event::Applied(batch.end.offset));
                }
                StoreJob::Load(data, offset) => {
                    self.process(number).data = data;
                    self.step(number, Event::Loaded);
                    self.step(number, Event::Applied(offset));
                }
                StoreJob::SetAccess(access) => {
                    self.process(number).access = access;
                    if access == Access::Closed {
                        self.seal(number);
                        self.step(number, Event::Stopped);
                    }
                }
                StoreJob::Snapshot(link) => {
                    self.seal(number);
                    let process = self.process(number);
                    let Some(stamp) = process.replicator.content() else {
                        self.break_link(number, link);
                        continue;
                    };
                    process.snapshots.push((link, stamp, process.data.clone()));
                    self.step(number, Event::SnapshotCut(link, stamp.position.offset));
                }
            }
        }
        let (life, process) =
            (self.nodes[number].life, self.nodes[number].process.as_mut().unwrap());
        let committed = process.replicator.log().committed();
        for (link, stamp, data) in
            process.snapshots.extract_if(.., |(_, it, _)| it.position.offset <= committed)
        {
            if let Some(stream) =
                self.network.stream(number, life, link).filter(|it| it.awaiting_snapshot)
            {
                stream
                    .packets
                    .push_front((self.now, Packet::Message(Message::Snapshot(stamp), Some(data))));
                stream.awaiting_snapshot = false;
            }
        }
    }

    fn tick(&mut self, number: usize, clock: Moment) {
        let (now, me) = (self.now, node_id(number));
        let refusing = |peer: &usize| {
            self.nodes[*peer].process.is_none() && self.network.passes(*peer, number, now)
        };
        let refusing = Vec::from_iter((0..self.nodes.len()).filter(refusing));
        let node = &mut self.nodes[number];
        let (topology, process) = (&self.topologies[node.learned], node.process.as_mut().unwrap());
        let condition = process.replicator.condition(false);
        let heartbeat = Heartbeat {
            condition,
            suspicions: process.detector.suspicions().clone(),
            applied_index: 0,
        };
        for (from, heard) in self.network.heartbeats_for(number, now) {
            process.detector.heard(node_id(from), heard, clock);
        }
        refusing.into_iter().for_each(|peer| process.detector.refused(node_id(peer)));
        if now >= process.next_heartbeat {
            process.next_heartbeat = now + BEAT.as_millis() as Time;
            for to in process.detector.watched() {
                self.network.send_heartbeat(number, to.0[0].into(), &heartbeat, &mut self.rng, now);
            }
        }
        process.detector.heard(me, heartbeat, clock);
        process.detector.review(topology, process.tuning.node_timeout, clock);
        let observation = process.detector.observe(topology.shard_of(me).unwrap());
        self.step(number, Event::Tick(observation));
    }

    pub fn step(&mut self, number: usize, event: Event) {
        if !matches!(event, Event::Tick(_) | Event::Stored { .. }) {
            self.note(format_args!("node {number} <- {event:?}"));
        }
        let (clock, mut actions) = (self.nodes[number].clock(self.now), vec![]);
        self.process(number).replicator.step(event, clock, &mut actions);
        for action in actions {
            self.note(format_args!("node {number} -> {action:?}"));
            self.perform(number, action);
        }
    }

    fn perform(&mut self, number: usize, action: Action) {
        let (now, Node { life, process, disk, .. }) = (self.now, &mut self.nodes[number]);
        let process = process.as_mut().unwrap();
        match action {
            Action::Remember(memory) => process.unstored_memories.push(memory),
            Action::Propose(_) if self.network.loses(number, self.leader, &mut self.rng, now) => {}
            Action::Propose(change) => {
                self.proposals.push((now + self.rng.u64(..=self.longest_proposal_delay), change));
            }
            Action::Connect(link, to) => self.connect(number, link, to.0[0].into()),
            Action::Send(link, message) => {
                let arrival = self.network.arrival(&mut self.rng, now);
                if let Some(stream) = self.network.stream(number, *life, link) {
                    stream.packets.push_back((arrival, Packet::Message(message, None)));
                }
            }
            Action::SendSnapshot(link) => {
                if let Some(stream) = self.network.stream(number, *life, link) {
                    stream.awaiting_snapshot = true;
                    process.store_jobs.push_back(StoreJob::Snapshot(link));
                }
            }
            Action::Disconnect(link) => self.break_link(number, link),
            Action::Write(batch) => {
                disk.batches.push((batch, process.replicator.log().committed()))
            }
            Action::Cut(offset) => {
                disk.batches.retain(|(batch, _)| batch.end.offset <= offset);
                disk.synced_batches = disk.batches.len();
                process.unreported_resets += 1;
            }
            Action::Install(stamp) => {
                let data = self.received.take().expect("a snapshot message comes with data");
                (disk.base, disk.batches, disk.synced_batches) = ((stamp, data.clone()), vec![], 0);
                process.store_jobs.push_back(StoreJob::Load(data, stamp.position.offset));
                process.unreported_resets += 1;
            }
            Action::Apply(batch) => process.store_jobs.push_back(StoreJob::Apply(batch)),
            Action::Reload(offset) => {
                process.store_jobs.push_back(StoreJob::Load(disk.data_at(offset), offset))
            }
            Action::SetAccess(access) => process.store_jobs.push_back(StoreJob::SetAccess(access)),
            Action::TakeOffice(epoch, end) => {
                let (committed, lease_until, held) = (Offset(0), Moment::PAST, VecDeque::new());
                (process.tenure, process.end) =
                    (Some(Tenure { epoch, committed, lease_until, held }), end);
            }
            Action::Commit(offset) => process.tenure.as_mut().unwrap().committed = offset,
            Action::Lease(until) => process.tenure.as_mut().unwrap().lease_until = until,
            Action::LeaveOffice => process.tenure = None,
        }
    }

    fn connect(&mut self, dialler: usize, dialled: LinkId, peer: usize) {
        self.links_accepted += 1;
        let (near, far) = ((dialler, dialled), (peer, LinkId::Accepted(self.links_accepted)));
        for ((from, sent_on), (to, received_on)) in [(near, far), (far, near)] {
            let (lives, packets) = ((self.nodes[from].life, self.nodes[to].life), VecDeque::new());
            let stream =
                Stream { from, to, sent_on, received_on, lives, packets, awaiting_snapshot: false };
            self.network.streams.push(stream);
        }
        if self.nodes[peer].process.is_none() {
            self.break_link(dialler, dialled);
        }
    }

    /// Closes both directions of a link, which `node` knows by this name.
    pub fn break_link(&mut self, node: usize, link: LinkId) {
        let end = (node, self.nodes[node].life, link);
        self.close_streams(|it| {
            (it.from, it.lives.0, it.sent_on) == end || (it.to, it.lives.1, it.received_on) == end
        });
    }

    pub fn close_streams(&mut self, is_closed: impl Fn(&Stream) -> bool) {
        let heard = |it: &Stream| {
            self.nodes[it.to].process.is_some() && self.nodes[it.to].life == it.lives.1
        };
        self.network.streams.retain(heard);
        for stream in self.network.streams.iter_mut().filter(|stream| is_closed(stream)) {
            stream.close(&mut self.rng, self.now);
        }
    }
}
