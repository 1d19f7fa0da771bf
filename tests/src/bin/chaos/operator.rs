//! What an operator does while the faults rage: moves slots, hands offices over, rewrites logs, and adds
//! and removes nodes. None of it is allowed to lose a write. Any order may fail, but a change that has
//! begun must be able to end once the faults have.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use slotraft_proto::slot::Slot;
use slotraft_tests::Value;

use crate::clients::TAGS;
use crate::envelope::Envelope;
use crate::journal::{Journal, Tally};
use crate::layout::{Layout, Move};
use crate::network::{self, PORT, SEATS, SPARE};
use crate::router::ask;
use crate::run::{PATIENCE, insist};
use crate::setup::Setup;

const ORDER_TIMEOUT: Duration = Duration::from_secs(1);

/// A round's change of members.
#[derive(Clone, Copy)]
pub enum Errand {
    AddShard,
    AddReplica,
    RemoveSpare,
    /// Takes another node out, and puts it back.
    Rejoin,
}

impl Errand {
    pub fn choose(layout: &Layout, rng: &mut Rng) -> Option<Errand> {
        match (rng.u8(..5), layout.shard_of(SPARE)) {
            (0, None) => Some(Errand::AddShard),
            (1, None) => Some(Errand::AddReplica),
            (0 | 1, Some(_)) => Some(Errand::RemoveSpare),
            (2, _) => Some(Errand::Rejoin),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Operator<'a> {
    pub setup: &'a Setup,
    pub journal: &'a Journal,
    pub envelope: &'a Envelope<'a>,
    pub errand: Option<Errand>,
    /// Set when the faults have ended.
    pub calm: &'a AtomicBool,
}

impl Operator<'_> {
    /// Perhaps a stale one.
    fn look(&self, rng: &mut Rng) -> Result<Layout> {
        Layout::seen_by(rng.usize(..SEATS), self.setup)
    }

    fn order(&self, node: usize, command: &str) -> Result<Value> {
        self.journal.note(format!("order to node {node}: {command}"));
        ask(node, command, ORDER_TIMEOUT)
            .inspect_err(|error| self.journal.note(format!("node {node} fails it: {error}")))
    }

    fn change(&self, name: &str, node: usize, command: &str) -> Result<()> {
        self.order(node, command).map(|_| self.journal.count(Tally::Changes, name))
    }

    pub fn do_chores(self, mut rng: Rng) {
        while !self.calm.load(Relaxed) {
            sleep(Duration::from_millis(rng.u64(..600)));
            let Ok(layout) = self.look(&mut rng) else { continue };
            let shard = &layout.shards[rng.usize(..layout.shards.len())];
            let (last, any) = (shard.members.len() - 1, rng.usize(..SEATS));
            let replica = shard.members[rng.usize(last.min(1)..=last)].node;
            let _ = match rng.u8(..8) {
                0 | 1 => self.change("hand-overs", replica, "CLUSTER FAILOVER"),
                2 => self.change("forced failovers", replica, "CLUSTER FAILOVER FORCE"),
                3 => self.change("snapshots", any, "BGSAVE"),
                _ => self.change("rewrites", any, "BGREWRITEAOF"),
            };
        }
    }

    pub fn move_slots(self, mut rng: Rng) {
        // A slot is opened once a round, since a client on a slow link may still act on an old `ASK`.
        let mut opened = BTreeSet::new();
        while !self.calm.load(Relaxed) {
            sleep(Duration::from_millis(rng.u64(..120)));
            let Ok(layout) = self.look(&mut rng) else { continue };
            let _ = match rng.choice(&layout.moves) {
                Some(open) if rng.u8(..20) == 0 => self.call_off(open),
                Some(open) if layout.moves.len() > 1 || rng.u8(..6) > 0 => self.advance(open, 8),
                _ => self.begin_move(&layout, &mut opened, &mut rng),
            };
        }
    }

    fn begin_move(&self, layout: &Layout, opened: &mut BTreeSet<i64>, rng: &mut Rng) -> Result<()> {
        let slot = Slot::of_key(TAGS[rng.usize(..TAGS.len())].as_bytes()).index() as i64;
        let source = layout.owner(slot).context("no owner")?.primary();
        let others = layout.shards.iter().filter(|shard| shard.primary() != source);
        // A wiped node has no slots either, and a slot would keep it from taking its old place.
        let others = others.filter(|shard| match (shard.primary().node, self.errand) {
            // The tool rightly refuses to drop a shard that has gained slots behind its back.
            (SPARE, Some(Errand::AddReplica | Errand::RemoveSpare)) => false,
            (node, _) => node == SPARE || shard.has_slots(),
        });
        let target = rng.choice(Vec::from_iter(others)).context("no other shard")?.primary();
        if rng.bool() || !opened.insert(slot) {
            let command = format!("CLUSTER MIGRATION IMPORT {slot} {slot}");
            return self.change("atomic moves begun", target.node, &command);
        }
        let (node, side, peer) = match rng.bool() {
            true => (target.node, "IMPORTING", &source.id),
            false => (source.node, "MIGRATING", &target.id),
        };
        self.order(node, &format!("CLUSTER SETSLOT {slot} {side} {peer}")).map(drop)
    }

    fn call_off(&self, open: &Move) -> Result<()> {
        let command = match open.is_atomic {
            true => "CLUSTER MIGRATION CANCEL ALL".into(),
            false => format!("CLUSTER SETSLOT {} STABLE", open.slot),
        };
        self.change("moves called off", open.target.node, &command)
    }

    /// Takes a move that goes key by key one step further.
    fn advance(&self, open: &Move, batch: usize) -> Result<()> {
        let Move { is_atomic: false, slot, source, target } = open else { return Ok(()) };
        let list = format!("CLUSTER GETKEYSINSLOT {slot} {batch}");
        let keys = ask(source.node, &list, ORDER_TIMEOUT)?;
        let keys = Vec::from_iter(keys.items().into_iter().flatten().filter_map(Value::text));
        if keys.is_empty() {
            let command = format!("CLUSTER SETSLOT {slot} NODE {}", target.id);
            return self.change("moves made key by key", target.node, &command);
        }
        let (ip, keys) = (network::ip(target.node), keys.join(" "));
        // The two spaces stand for an empty argument.
        self.order(source.node, &format!("MIGRATE {ip} {PORT}  0 500 KEYS {keys}")).map(drop)
    }

    /// Does what `redis-cli --cluster fix` would, a step at a time.
    pub fn finish_moves(&self, rng: &mut Rng) -> Result<()> {
        self.look(rng)?.moves.iter().try_for_each(|open| self.advance(open, 1000))
    }

    pub fn change_members(self, layout: &Layout, mut rng: Rng) -> Result<()> {
        sleep(Duration::from_millis(rng.u64(..2000)));
        let (node, spare) = (rng.usize(..SEATS), network::address(SPARE));
        let (shard, address) = (layout.shard_of(node).context("no shard")?, network::address(node));
        match (self.errand, layout.shard_of(SPARE)) {
            (Some(Errand::AddShard), _) => {
                self.run_tool("shards added", &format!("add {spare} --primary"))
            }
            (Some(Errand::AddReplica), _) => {
                self.run_tool("replicas added", &format!("add {spare} --replica-of {address}"))
            }
            (Some(Errand::RemoveSpare), Some(own)) if self.envelope.admit_removal(own) => {
                self.run_tool("nodes removed", &format!("remove {spare}"))
            }
            (Some(Errand::Rejoin), _)
                if shard.members.len() > 1 && self.envelope.admit_removal(shard) =>
            {
                let peer = shard.nodes().find(|&it| it != node).map(network::address);
                self.run_tool("nodes removed", &format!("remove {address}"))?;
                let peer = peer.context("no peer")?;
                self.run_tool("replicas added", &format!("add {address} --replica-of {peer}"))
            }
            _ => Ok(()),
        }
    }

    /// The tool may give up under faults, but the same command must then do what is left.
    fn run_tool(&self, name: &str, arguments: &str) -> Result<()> {
        let seeds = Vec::from_iter((0..SEATS).map(|it| network::address(it).to_string())).join(",");
        insist(&format!("`slotraft cluster {arguments}` does not end"), || {
            self.journal.note(format!("slotraft cluster {arguments}"));
            let mut tool = Command::new("timeout");
            tool.arg(PATIENCE.as_secs().to_string()).arg(&self.setup.program).arg("cluster");
            tool.args(arguments.split(' ')).args(["--yes", "--seed", &seeds]);
            if let Err(error) = network::run(&mut tool, "") {
                self.journal.note(&error);
                sleep(Duration::from_millis(200));
                bail!(error);
            }
            Ok(())
        })?;
        self.journal.note(format!("slotraft cluster {arguments} is done"));
        self.journal.count(Tally::Changes, name);
        Ok(())
    }
}
