//! What goes wrong. Each run draws its own mix, since some bugs need one fault often and others never.

use fastrand::Rng;

use super::Time;
use super::node::node_id;
use super::world::{DEFAULTS, World};
use crate::options::Tuning;
use crate::replication::Event;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Unsynced data is lost, and the node is back after the fault's time.
    Crash,
    /// A clean stop.
    Retire,
    Pause,
    Isolate,
    CutOneWay,
    CutBothWays,
    BreakLinks,
    LoseAndDelay,
    DelayProposals,
    /// The node learns nothing from Raft.
    Deafen,
    StallDisk,
    FailDisk,
    /// A crash after which the node sets its log aside, if another in-sync copy is sound.
    DamageLog,
    StallStore,
    HandOver,
    ForceFailover,
    /// The primary is cut off just as another node restarts, and so forgets what it promised.
    IsolateAndRestart,
}

use Fault::*;

const ALL: [Fault; 17] = [
    Crash,
    Retire,
    Pause,
    Isolate,
    CutOneWay,
    CutBothWays,
    BreakLinks,
    LoseAndDelay,
    DelayProposals,
    Deafen,
    StallDisk,
    FailDisk,
    DamageLog,
    StallStore,
    HandOver,
    ForceFailover,
    IsolateAndRestart,
];
/// Time for the shard to form.
const GRACE: Time = 300;

pub struct Faults {
    /// A fault is listed as often as its weight.
    mix: Vec<Fault>,
    mean_gap: Time,
    next_at: Time,
    /// Nodes that are retiring, and when each is stopped at the latest.
    retiring: Vec<(usize, Time)>,
}

impl Faults {
    pub fn new(rng: &mut Rng) -> Faults {
        let weights = ALL.map(|fault| vec![fault; *rng.choice(&[0, 0, 1, 1, 4]).unwrap()]);
        let mix = [weights.concat(), vec![Crash, Isolate]].concat();
        Faults {
            mix,
            mean_gap: *rng.choice(&[60, 150, 400]).unwrap(),
            next_at: GRACE,
            retiring: vec![],
        }
    }

    pub fn strike(&mut self, world: &mut World) {
        let now = world.now;
        for (node, _) in Vec::from_iter(self.retiring.extract_if(.., |(_, at)| *at <= now)) {
            stop_cleanly(world, node);
        }
        // Faults often come together.
        while now >= self.next_at {
            self.next_at =
                now + if world.rng.bool() { 0 } else { world.rng.u64(..self.mean_gap * 4) };
            let fault = *world.rng.choice(&self.mix).unwrap();
            let among = if world.rng.u8(..8) == 0 { world.nodes.len() } else { world.copies };
            let (node, other) = (world.rng.usize(..among), world.rng.usize(..world.nodes.len()));
            let longest = *world.rng.choice(&[20, 300, 1200]).unwrap();
            let until = now + world.rng.u64(..longest);
            world.note(format_args!("FAULT {fault:?} on node {node} (and {other}) until {until}"));
            self.inject(world, fault, node, other, until);
        }
    }

    fn inject(&mut self, world: &mut World, fault: Fault, node: usize, other: usize, until: Time) {
        let cuts = &mut world.network.cut_until;
        match fault {
            Crash => crash(world, node, until),
            Pause => world.nodes[node].stopped_until = until,
            Isolate => {
                for peer in (0..cuts.len()).filter(|&peer| peer != node) {
                    (cuts[node][peer], cuts[peer][node]) = (until, until);
                }
            }
            IsolateAndRestart => {
                self.inject(world, Isolate, world.record().primary.0[0].into(), other, until);
                crash(world, node, world.now);
            }
            CutOneWay => cuts[node][other] = until,
            CutBothWays => (cuts[node][other], cuts[other][node]) = (until, until),
            BreakLinks => world.close_streams(|stream| stream.from == node || stream.to == node),
            LoseAndDelay => {
                (world.network.loss, world.network.longest_delay) =
                    (world.rng.f32() / 3.0, (until - world.now) / 4);
            }
            DelayProposals => world.longest_proposal_delay = until - world.now,
            Deafen => world.nodes[node].deaf_until = until,
            StallDisk => world.nodes[node].disk.stalled_until = until,
            _ if !world.is_running(node) => {}
            FailDisk => {
                let disk = &mut world.nodes[node].disk;
                (disk.stalled_until, disk.has_failed) = (until, true);
                world.step(node, Event::DiskFailed);
            }
            DamageLog => {
                if others_are_sound(world, node) {
                    world.nodes[node].disk.is_damaged = true;
                    crash(world, node, until);
                }
            }
            StallStore => world.nodes[node].process.as_mut().unwrap().store_stalled_until = until,
            HandOver => world.step(node, Event::HandOver(node_id(other))),
            ForceFailover => world.step(node, Event::ForceFailover),
            Retire => {
                world.step(node, Event::Retire { hand_over: true });
                self.retiring.push((node, until));
            }
        }
    }
}

/// Whether the shard is whole, and each of its other copies has a complete log.
fn others_are_sound(world: &World, node: usize) -> bool {
    let is_sound = |other: usize| {
        let disk = &world.nodes[other].disk;
        disk.memory.complete_log == Some(world.record().log) && !disk.is_damaged
    };
    node < world.copies
        && world.is_whole()
        && (0..world.copies).all(|other| other == node || is_sound(other))
}

fn crash(world: &mut World, node: usize, until: Time) {
    (world.nodes[node].process, world.nodes[node].stopped_until) = (None, until);
    world.close_streams(|stream| stream.from == node);
}

fn stop_cleanly(world: &mut World, number: usize) {
    let node = &mut world.nodes[number];
    if let Some(process) = node.process.as_ref().filter(|_| world.tuning.fsync.is_some()) {
        node.disk.synced_batches = node.disk.batches.len();
        let end = process.replicator.log().end();
        world.step(number, Event::LogClosed(end));
        world.store_memories(number);
    }
    crash(world, number, world.now);
}

/// Ends every fault, and returns to the default timeouts.
pub fn stop(world: &mut World) {
    world.note(format_args!("FAULTS STOP"));
    let Tuning { node_timeout, replica_ack_timeout, .. } = DEFAULTS;
    world.tuning = Tuning { node_timeout, replica_ack_timeout, ..world.tuning };
    world.network.cut_until.iter_mut().for_each(|cuts| cuts.fill(0));
    (world.network.loss, world.network.longest_delay, world.longest_proposal_delay) = (0.0, 0, 0);
    for number in 0..world.nodes.len() {
        let node = &mut world.nodes[number];
        (node.stopped_until, node.deaf_until, node.disk.stalled_until) = (0, 0, 0);
        if let Some(process) = &mut node.process {
            (process.tuning, process.store_stalled_until) = (world.tuning, 0);
            world.step(number, Event::Tune(world.tuning));
            world.step(number, Event::Resume);
        }
    }
}
