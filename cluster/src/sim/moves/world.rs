//! The nodes, their shards' logs and Raft, and what goes wrong with them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use fastrand::Rng;
use slotraft_proto::slot::Slot;

use super::actors::{self, Client};
use super::host::{Handle, Key, Pipe, Process, Write};
use super::{Time, Violation};
use crate::ids::{Boot, Epoch, MoveId, NodeId, ShardId};
use crate::moves::{self, Fault, MoveChange, Plan, Ticket};
use crate::sim::node::node_id;
use crate::store::Access;
use crate::topology::{Change, ShardRecord, Topology};

pub const SLOTS: usize = 2;
const NO_KEY: Key = [0, u8::MAX];
const COPIES: usize = 2;
const STEP: Time = 10;

pub type Proposed = Rc<Cell<Option<Result<(), Fault>>>>;
pub type Work = Pin<Box<dyn Future<Output = ()>>>;

pub fn number_of(node: NodeId) -> usize {
    node.0[0].into()
}

pub fn slots() -> impl Iterator<Item = Slot> {
    Slot::all().take(SLOTS)
}

#[derive(Default)]
pub struct Node {
    pub process: Process,
    boot: u64,
    pub down_until: Time,
    frozen_until: Time,
    deaf_until: Time,
    /// Until then it commits nothing.
    stalled_until: Time,
    /// The topology that it has its office from, and the one that its plan comes from.
    learned: usize,
    planned: Option<usize>,
    /// The tickets whose duties this process has started.
    duties: BTreeSet<Ticket>,
}

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub nodes: Vec<Node>,
    /// For each shard, the longest log that its next office may start from, and the shortest.
    logs: Vec<(Vec<Write>, usize)>,
    topologies: Vec<Arc<Topology>>,
    proposals: Vec<(Time, MoveChange, Proposed)>,
    /// New links, and the nodes that they lead to.
    pub callers: Vec<(usize, Rc<RefCell<Pipe>>)>,
    pub faulty: bool,
    /// The tool only opens slots and calls that off, and the only fault is to learn late.
    pub is_fickle: bool,
    /// How likely a message is to be lost, and to be late.
    loss: f32,
    lateness: f32,
    pub violation: Option<Violation>,
    hand_overs: u32,
    trace: bool,
}

pub struct Sim {
    world: Rc<RefCell<World>>,
    /// Each with its node, and the ticket that it is the duty of.
    tasks: Vec<(usize, Option<Ticket>, Work)>,
    clients: Vec<Client>,
    mean_gap: u32,
}

impl World {
    pub fn note(&self, what: std::fmt::Arguments<'_>) {
        if self.trace {
            println!("{:>5} {what}", self.now);
        }
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topologies[self.topologies.len() - 1].clone()
    }

    pub fn is_running(&self, node: usize) -> bool {
        self.now >= self.nodes[node].down_until.max(self.nodes[node].frozen_until)
    }

    /// Only the holder of a shard's newest office has a lease, and can commit.
    pub fn is_in_office(&self, node: usize) -> bool {
        let epoch = self.topology().shard_of(node_id(node)).unwrap().epoch;
        self.nodes[node].process.access == Access::Primary(epoch)
    }

    pub fn new_id(&mut self) -> MoveId {
        MoveId(std::array::from_fn(|_| self.rng.u8(..)))
    }

    pub fn loses(&mut self) -> bool {
        self.faulty && self.rng.f32() < self.loss
    }

    pub fn arrival(&mut self) -> Time {
        let is_late = self.faulty && self.rng.f32() < self.lateness;
        self.now + self.rng.u64(..if is_late { 1500 } else { 2 * STEP })
    }

    pub fn propose(&mut self, change: MoveChange, outcome: Proposed) {
        if !self.loses() {
            let arrival = self.arrival();
            self.proposals.push((arrival, change, outcome));
        }
    }

    fn commit(&mut self, mut topology: Topology, change: MoveChange) -> Result<(), Fault> {
        let (is_hand_over, change) =
            (matches!(change, MoveChange::HandOver { .. }), Change::Move(change));
        topology.apply(&change).map_err(|refusal| Fault::Refused(refusal.to_string()))?;
        self.note(format_args!("raft commits {change:?}"));
        self.hand_overs += u32::from(is_hand_over);
        self.topologies.push(Arc::new(topology));
        Ok(())
    }

    /// Leaves a node's log to its successors, if it is in office.
    fn bequeath(&mut self, node: usize) {
        if self.is_in_office(node) {
            let Process { log, committed, .. } = &self.nodes[node].process;
            if *committed == 0 && self.rng.bool() {
                // Its replicas never heard from it, and have what the office before it left.
                return;
            }
            let committed = self.logs[node / COPIES].1.max(*committed);
            self.logs[node / COPIES] = (log.clone(), committed);
        }
    }

    fn promote(&mut self, node: usize) {
        let mut topology = Topology::clone(&self.topology());
        topology.epoch.0 += 1;
        let shard = topology.shards.values_mut().nth(node / COPIES).unwrap();
        self.bequeath(number_of(shard.primary));
        (shard.primary, shard.epoch) = (node_id(node), topology.epoch);
        shard.boot = Boot(self.nodes[node].boot);
        self.note(format_args!("node {node} is promoted"));
        self.commit(topology, MoveChange::Barrier).unwrap();
    }

    /// A node takes or leaves its office, and gets the plan to go with that, in two steps.
    fn learn(&mut self, number: usize) {
        let (node, me) = (&mut self.nodes[number], node_id(number));
        if self.now >= node.deaf_until && node.planned == Some(node.learned) && self.rng.bool() {
            node.learned = self.rng.usize(node.learned..self.topologies.len());
        }
        let (topology, process) = (&self.topologies[node.learned], &mut node.process);
        let record = topology.shard_of(me).unwrap();
        let leads = (record.primary, record.boot) == (me, Boot(node.boot));
        let access = if leads { Access::Primary(record.epoch) } else { Access::Closed };
        let mut changed = vec![];
        if std::mem::replace(&mut process.access, access) != access {
            (process.keys, process.log, process.committed) = Default::default();
            let (log, committed) = &self.logs[number / COPIES];
            log[..self.rng.usize(*committed..=log.len())].iter().for_each(|&it| process.write(it));
            // As the real opening entry does, this makes an office's first commit show.
            process.write((NO_KEY, 0));
            process.last_writes.fill(process.log.len());
            changed.extend(slots());
        } else if node.planned.replace(node.learned) != Some(node.learned) {
            let plan = Arc::new(Plan::new(me, topology.clone(), true));
            changed.extend(plan.differences(&process.plan, access).filter(|it| it.index() < SLOTS));
            process.plan = plan;
        }
        for slot in changed {
            process.doors[slot.index()]
                .assign(process.plan.part(slot), process.plan.slot_access(access));
        }
    }
}

impl Sim {
    pub fn new(seed: u64) -> Sim {
        let (mut rng, mut topology) = (Rng::with_seed(seed), Topology::default());
        let shards = rng.usize(2..=3);
        for number in 0..shards {
            let first = number * COPIES;
            let mut record = ShardRecord::vacant(ShardId([number as u8; 20]), node_id(first));
            record.members.extend((first..first + COPIES).map(node_id));
            record.slots = slots().filter(|_| number == 0).collect();
            (record.epoch, topology.epoch) = (Epoch(number as u64 + 1), Epoch(number as u64 + 1));
            topology.shards.insert(record.id, record);
        }
        let mean_gap = *rng.choice(&[10, 30, 100]).unwrap();
        let world = World {
            now: 0,
            nodes: (0..shards * COPIES).map(|_| Node::default()).collect(),
            logs: vec![(vec![], 0); shards],
            topologies: vec![Arc::new(topology)],
            proposals: vec![],
            callers: vec![],
            faulty: true,
            is_fickle: rng.u8(..8) == 0,
            loss: *rng.choice(&[0.0, 0.03, 0.15]).unwrap(),
            lateness: *rng.choice(&[0.0, 0.03, 0.15]).unwrap(),
            violation: None,
            hand_overs: 0,
            trace: std::env::var_os("SIM_TRACE").is_some(),
            rng,
        };
        Sim { world: Rc::new(RefCell::new(world)), tasks: vec![], clients: Client::all(), mean_gap }
    }

    pub fn now(&self) -> Time {
        self.world.borrow().now
    }

    pub fn strike(&mut self) {
        let mut world = self.world.borrow_mut();
        if world.rng.u32(..self.mean_gap) > 0 {
            return;
        }
        let (count, longest) = (world.nodes.len(), *world.rng.choice(&[100, 400, 1500]).unwrap());
        let (number, until) = (world.rng.usize(..count), world.now + world.rng.u64(..longest));
        let fault = if world.is_fickle { 1 } else { world.rng.u8(..6) };
        world.note(format_args!("FAULT {fault} on node {number} until {until}"));
        match fault {
            0 => world.nodes[number].frozen_until = until,
            1 => world.nodes[number].deaf_until = until,
            2 => world.nodes[number].stalled_until = until,
            3 | 4 => world.promote(number),
            _ => {
                world.bequeath(number);
                drop(world);
                self.tasks.retain(|task| task.0 != number);
                let mut world = self.world.borrow_mut();
                world.callers.retain(|caller| caller.0 != number);
                let Node { boot, learned, .. } = world.nodes[number];
                world.nodes[number] =
                    Node { boot: boot + 1, learned, down_until: until, ..Node::default() };
            }
        }
    }

    pub fn stop_faults(&mut self) {
        self.world.borrow_mut().faulty = false;
    }

    pub fn advance(&mut self) -> Result<(), Violation> {
        let mut world = self.world.borrow_mut();
        world.now += STEP;
        let now = world.now;
        for (_, change, outcome) in Vec::from_iter(world.proposals.extract_if(.., |it| it.0 <= now))
        {
            let topology = Topology::clone(&world.topology());
            outcome.set(Some(world.commit(topology, change)));
        }
        let running = Vec::from_iter((0..world.nodes.len()).filter(|&node| world.is_running(node)));
        for &node in &running {
            let record = world.topology().shards.values().nth(node / COPIES).cloned().unwrap();
            let has_crashed = record.boot != Boot(world.nodes[number_of(record.primary)].boot);
            if has_crashed && world.rng.u8(..20) == 0 {
                world.promote(node);
            }
            world.learn(node);
            if world.is_in_office(node)
                && now >= world.nodes[node].stalled_until
                && world.rng.bool()
            {
                world.nodes[node].process.committed = world.nodes[node].process.log.len();
            }
        }
        self.clients.iter_mut().for_each(|client| client.act(&mut world));
        drop(world);
        running.iter().for_each(|&node| self.supervise(node));
        self.tasks.extend(actors::use_tool(&self.world).map(|(node, work)| (node, None, work)));
        let mut context = Context::from_waker(Waker::noop());
        self.tasks.retain_mut(|(node, _, work)| {
            !running.contains(node) || work.as_mut().poll(&mut context).is_pending()
        });
        for (node, pipe) in std::mem::take(&mut self.world.borrow_mut().callers) {
            self.tasks.push((
                node,
                None,
                Box::pin(Handle { world: self.world.clone(), node }.serve(pipe)),
            ));
        }
        self.world.borrow().violation.map_or(Ok(()), Err)
    }

    /// Starts and ends a node's duties, as the real mover does.
    fn supervise(&mut self, node: usize) {
        let plan = self.world.borrow().nodes[node].process.plan.clone();
        let is_over = |ticket| plan.topology.moves.with_ticket(ticket).is_none();
        self.tasks.retain(|task| task.0 != node || !task.1.is_some_and(is_over));
        for duty in plan.duties() {
            if self.world.borrow_mut().nodes[node].duties.insert(duty.ticket) {
                let (host, duty) = (Handle { world: self.world.clone(), node }, duty.clone());
                let ticket = Some(duty.ticket);
                self.tasks.push((
                    node,
                    ticket,
                    Box::pin(async move { moves::perform(&host, &duty).await }),
                ));
            }
        }
    }

    pub fn is_at_rest(&self) -> bool {
        let world = self.world.borrow();
        let topology = world.topology();
        topology.moves.active().is_empty()
            && topology.shards.values().all(|it| world.is_in_office(number_of(it.primary)))
            && self.clients.iter().all(Client::has_finished)
    }

    pub fn check_keys(&self) -> Result<u32, Violation> {
        let world = self.world.borrow();
        let has_strays = |shard: &ShardRecord| {
            let process = &world.nodes[number_of(shard.primary)].process;
            slots()
                .any(|slot| !shard.slots.contains(slot) && process.keys_in(slot).next().is_some())
        };
        match world.topology().shards.values().any(has_strays) {
            true => Err(Violation::StrayKey),
            false => Ok(world.hand_overs),
        }
    }
}
