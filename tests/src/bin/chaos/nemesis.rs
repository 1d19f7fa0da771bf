//! Carries out one round's faults.
//!
//! Faults overlap, also on one node. So none is undone by itself: whenever one begins or ends, the
//! processes, disks and network are set to what those in force add up to.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use rustix::process::Signal;
use slotraft_tests::disk::Unsynced;

use crate::envelope::Envelope;
use crate::journal::{Journal, Tally};
use crate::layout::Layout;
use crate::network::{Loss, NODES, Network, READERS, WRITERS};
use crate::node::Node;
use crate::schedule::{Aim, Fault, Kind, STORM};
use crate::setup::{Persistence, Setup};

const TICK: Duration = Duration::from_millis(10);
const HOUR_MILLIS: i64 = 3_600_000;

/// A fault that is in force.
struct Strike {
    kind: Kind,
    nodes: Vec<usize>,
    /// Milliseconds for a slow disk or a clock, a percentage for lost packets.
    amount: i64,
    /// The hosts at the other end of the links that fail.
    others: Vec<usize>,
    unsynced: Unsynced,
    end: Duration,
}

impl Strike {
    fn losses(&self) -> Vec<Loss> {
        let percent = if self.kind == Kind::PacketLoss { self.amount as u8 } else { 100 };
        let pairs = self.nodes.iter().flat_map(|&a| self.others.iter().map(move |&b| (a, b)));
        let directed = pairs.flat_map(|(node, other)| match (self.kind, self.amount) {
            (Kind::OneWay, 0) => vec![(node, other)],
            (Kind::OneWay, _) => vec![(other, node)],
            _ => vec![(node, other), (other, node)],
        });
        directed.map(|(from, to)| Loss { from, to, percent }).collect()
    }

    fn describe(&self) -> String {
        let Strike { nodes, amount, others, unsynced, .. } = self;
        let details = match self.kind {
            Kind::SlowDisk | Kind::ClockJump => format!(" by {amount} ms"),
            Kind::PacketLoss => format!(" of {amount}%"),
            Kind::OneWay if *amount == 0 => ", mute".into(),
            Kind::OneWay => ", deaf".into(),
            Kind::Isolate | Kind::Split | Kind::Partial => format!(" from {others:?}"),
            Kind::PowerCut | Kind::TornWrite | Kind::Blackout => format!(", {unsynced:?}"),
            _ => String::new(),
        };
        format!("{} on {nodes:?}{details}", crate::name_of(&self.kind))
    }
}

pub struct Nemesis<'a> {
    setup: &'a Setup,
    journal: &'a Journal,
    envelope: &'a Envelope<'a>,
    nodes: &'a mut [Node],
    network: &'a mut Network,
    layout: Layout,
    strikes: Vec<Strike>,
    last_victim: usize,
}

impl<'a> Nemesis<'a> {
    pub fn new(
        setup: &'a Setup,
        journal: &'a Journal,
        envelope: &'a Envelope<'a>,
        (nodes, network): (&'a mut [Node], &'a mut Network),
        layout: Layout,
    ) -> Nemesis<'a> {
        Nemesis {
            setup,
            journal,
            envelope,
            nodes,
            network,
            layout,
            strikes: vec![],
            last_victim: 0,
        }
    }

    /// Returns once the last fault has ended, and every process has been started.
    pub fn rage(mut self, faults: &[Fault]) -> Result<()> {
        let (start, mut faults) = (Instant::now(), faults.iter().peekable());
        while faults.peek().is_some() || !self.strikes.is_empty() {
            for (number, node) in self.nodes.iter_mut().enumerate() {
                let excuses = |it: &Strike| it.nodes.contains(&number) && it.kind.ends_process();
                node.reap(self.strikes.iter().any(excuses))?;
            }
            let now = start.elapsed();
            for strike in Vec::from_iter(self.strikes.extract_if(.., |it| it.end <= now)) {
                self.lift(&strike)?;
            }
            self.enforce()?;
            match faults.next_if(|fault| fault.start <= now) {
                Some(fault) => self.inflict(fault, start)?,
                None => sleep(TICK),
            }
        }
        Ok(())
    }

    fn inflict(&mut self, fault: &Fault, start: Instant) -> Result<()> {
        let mut rng = Rng::with_seed(fault.seed);
        let Some(victim) = self.choose_victim(fault, &mut rng) else { return Ok(()) };
        let mut strike = self.shape(fault.kind, victim, &mut rng);
        // On a busy machine a fault may start late, and should last all the same.
        strike.end = (start.elapsed() + (fault.end - fault.start)).min(STORM);
        match fault.kind {
            Kind::Terminate => self.nodes[victim].signal(Signal::TERM)?,
            Kind::TornWrite => self.nodes[victim].disk.crash_at(rng.u64(1..12)),
            Kind::Reset if !self.network.reset_connections(victim)? => return Ok(()),
            kind if kind.ends_process() => {
                // No node outlives another by much.
                strike.nodes.iter().try_for_each(|&it| self.nodes[it].signal(Signal::KILL))?;
                strike.nodes.iter().try_for_each(|&it| self.nodes[it].kill())?;
            }
            _ => {}
        }
        self.journal.note(format!("begin {}, in {}", strike.describe(), self.layout));
        self.journal.count(Tally::Faults, &crate::name_of(&fault.kind));
        self.envelope.disturb(strike.nodes.iter().skip(1).copied());
        self.last_victim = victim;
        self.strikes.push(strike);
        self.enforce()
    }

    /// The first node that the envelope admits, of those that fit the aim and then of the others.
    fn choose_victim(&mut self, fault: &Fault, rng: &mut Rng) -> Option<usize> {
        let unharmed = (0..self.nodes.len()).filter(|&node| !self.is_under(node, |_| true));
        let mut views = unharmed.take(2).filter_map(|node| Layout::seen_by(node, self.setup).ok());
        if let Some(layout) = views.next() {
            self.layout = layout;
        }
        let layout = &self.layout;
        let mut victims = Vec::from_iter(layout.members().map(|member| member.node));
        victims.retain(|&node| {
            self.nodes[node].is_running()
                && !self.is_under(node, |kind| kind == fault.kind || kind.ends_process())
        });
        rng.shuffle(&mut victims);
        let leads = |node| layout.shard_of(node).is_some_and(|shard| shard.primary().node == node);
        victims.sort_by_key(|&node| match fault.aim {
            Aim::Primary => !leads(node),
            Aim::Replica => leads(node),
            Aim::RaftLeader => layout.raft_leader != Some(node),
            Aim::SameShard => layout.shard_of(node) != layout.shard_of(self.last_victim),
            Aim::Any => false,
        });
        let has_disk = self.setup.persistence != Persistence::None;
        victims.into_iter().find(|&node| match fault.kind {
            Kind::Blackout => self.envelope.admit_blackout(),
            // Without a log it would seldom write, and the fault would be a plain kill.
            Kind::TornWrite if !has_disk => false,
            kind => layout.shard_of(node).is_some_and(|shard| self.envelope.admit(kind, shard)),
        })
    }

    fn is_under(&self, node: usize, is_meant: impl Fn(Kind) -> bool) -> bool {
        self.strikes.iter().any(|it| is_meant(it.kind) && it.nodes.contains(&node))
    }

    fn shape(&self, kind: Kind, victim: usize, rng: &mut Rng) -> Strike {
        let mut rest = Vec::from_iter((0..self.nodes.len()).filter(|&node| node != victim));
        rng.shuffle(&mut rest);
        let (mut nodes, mut others) = (vec![victim], vec![]);
        match kind {
            Kind::Blackout => nodes.append(&mut rest),
            Kind::Isolate | Kind::Split => {
                nodes.extend(rest.drain(..if kind == Kind::Split { rng.usize(1..=2) } else { 0 }));
                // A write to a deposed primary would make its reads of that slot wait, and hide stale ones.
                others = rest.into_iter().chain(rng.bool().then_some(WRITERS)).collect();
            }
            Kind::OneWay => others = rest,
            Kind::Partial => others = rest.split_off(rng.usize(2..rest.len())),
            Kind::PacketLoss => others = (0..NODES).chain([READERS, WRITERS]).collect(),
            _ => {}
        }
        let amount = match kind {
            Kind::SlowDisk if rng.bool() => rng.i64(20..400),
            Kind::SlowDisk => rng.i64(400..3000),
            Kind::ClockJump if rng.bool() => rng.i64(-2000..2000),
            Kind::ClockJump => rng.i64(-HOUR_MILLIS..HOUR_MILLIS),
            Kind::PacketLoss => rng.i64(5..=40),
            _ => rng.i64(0..=1),
        };
        let unsynced = if rng.bool() { Unsynced::Dropped } else { Unsynced::Torn(rng.u64(..)) };
        Strike { kind, nodes, amount, others, unsynced, end: STORM }
    }

    /// A dead node's disk is damaged just before it restarts.
    fn lift(&mut self, strike: &Strike) -> Result<()> {
        self.journal.note(format!("end {}", strike.describe()));
        for &number in strike.nodes.iter().filter(|_| strike.kind.ends_process()) {
            let node = &mut self.nodes[number];
            node.kill()?;
            node.disk.crash_at(0);
            match strike.kind {
                Kind::Blackout if self.setup.persistence != Persistence::Always => {}
                Kind::PowerCut | Kind::TornWrite | Kind::Blackout => {
                    node.disk.cut_power(strike.unsynced);
                }
                Kind::Wipe => node.wipe()?,
                _ => {}
            }
        }
        if strike.kind == Kind::FullDisk {
            self.nodes[strike.nodes[0]].disk.limit(u64::MAX / 2);
        }
        Ok(())
    }

    fn enforce(&mut self) -> Result<()> {
        self.network.set_losses(self.strikes.iter().flat_map(Strike::losses).collect())?;
        let throttled = self.strikes.iter().filter(|strike| strike.kind == Kind::Throttle);
        self.network.set_throttled(BTreeSet::from_iter(throttled.map(|it| it.nodes[0])))?;
        for (number, node) in self.nodes.iter_mut().enumerate() {
            let own = || self.strikes.iter().filter(|strike| strike.nodes.contains(&number));
            let amount = |kind| own().find(|strike| strike.kind == kind).map(|it| it.amount);
            node.disk.slow_syncs(Duration::from_millis(amount(Kind::SlowDisk).unwrap_or(0) as u64));
            node.disk.shift_clock(amount(Kind::ClockJump).unwrap_or(0));
            let is_full = amount(Kind::FullDisk).is_some();
            if is_full {
                node.disk.fill();
            }
            if !node.is_running() && !is_full && !own().any(|strike| strike.kind.ends_process()) {
                node.start()?;
            }
            node.set_frozen(amount(Kind::Pause).is_some())?;
        }
        Ok(())
    }
}
