//! The moves that Raft knows of.
//!
//! Invariants: a slot is in at most one open move, whose source owns it, and no ticket is issued twice.
//! A hand-over changes the owner and ends the move in one step. Every change is harmless to repeat.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::{Slot, SlotSet};
use slotraft_proto::time::UnixMillis;

use super::rules::{Rule, kept};
use crate::ids::{Epoch, MoveId, NodeId, ShardId};
use crate::topology::ShardRecord;

/// How many finished atomic moves are kept for tools to ask about. Older ones are forgotten.
const MAX_HISTORY: usize = 128;
/// An atomic move that has been tried again this often fails.
const MAX_RETRIES: u32 = 10;

type Shards = BTreeMap<ShardId, ShardRecord>;

/// One attempt at one move, between two given offices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    Atomic,
    /// Of a single slot, with `MIGRATE`.
    KeyByKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Completed,
    Cancelled,
    Failed,
}

/// One side of a move, as of its ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    pub shard: ShardId,
    pub primary: NodeId,
    epoch: Epoch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: MoveId,
    pub method: Method,
    pub source: Party,
    pub target: Party,
    /// Never empty.
    pub slots: SlotSet,
    pub ticket: Ticket,
    /// `None` while the move is open.
    pub outcome: Option<Outcome>,
    pub retries: u32,
    pub last_error: String,
    pub created: UnixMillis,
    pub updated: UnixMillis,
    /// For how many milliseconds the source had stopped serving when it asked for the hand-over.
    pub pause: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moves {
    issued: Ticket,
    /// How many moves that went key by key have been called off.
    call_offs: u64,
    /// The moves that are open, and those that have ended and left keys behind. Oldest first.
    active: Vec<Move>,
    history: VecDeque<Move>,
}

/// A move that is asked for. Its source is whoever owns the slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub id: MoveId,
    pub slots: SlotSet,
    pub target: ShardId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveChange {
    /// Opens all of these atomic moves, or none.
    Start {
        orders: Vec<Order>,
        at: UnixMillis,
    },
    /// Opens a move that goes key by key, unless more have been called off than its source knows of.
    Open {
        order: Order,
        call_offs: u64,
        at: UnixMillis,
    },
    /// Gives up on a ticket. With `for_good`, an atomic move fails instead of getting another.
    Retry {
        ticket: Ticket,
        error: String,
        for_good: bool,
        at: UnixMillis,
    },
    HandOver {
        id: MoveId,
        ticket: Ticket,
        pause: u64,
        at: UnixMillis,
    },
    /// Rolls back those of these atomic moves that are still open.
    Cancel {
        ids: Vec<MoveId>,
        at: UnixMillis,
    },
    /// Forgets a move that has left no key with the shard that does not own its slots.
    Close(Ticket),
    /// Gives a slot that has no owner to a shard.
    Grant {
        slot: Slot,
        shard: ShardId,
    },
    /// Changes nothing. Once it is confirmed, the nodes that are up know all that came before.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum MoveRefusal {
    #[error("slot has no owner: {0}")]
    NoOwner(Slot),
    #[error("slots belong to different source nodes")]
    SeveralOwners,
    #[error("this node is already the owner of the slot range")]
    AlreadyOwner,
    #[error("Slot {0} is already being moved")]
    Moving(Slot),
    #[error("Slot {0} is already busy")]
    Owned(Slot),
    #[error("The target has left the cluster")]
    NoTarget,
    #[error("The move has changed since the request was made")]
    Outdated,
}

impl Party {
    fn of(shard: &ShardRecord) -> Party {
        Party { shard: shard.id, primary: shard.primary, epoch: shard.epoch }
    }
}

impl Move {
    pub fn first_slot(&self) -> Slot {
        *self.slots.ranges()[0].start()
    }

    /// The side that an atomic move has left its keys with, once it has ended.
    pub(super) fn sweeper(&self) -> Option<Party> {
        self.outcome.map(|it| if it == Outcome::Completed { self.source } else { self.target })
    }

    fn end(&mut self, outcome: Outcome, at: UnixMillis, issued: &mut Ticket) {
        (self.outcome, self.updated, self.ticket) = (Some(outcome), at, issued.next());
    }
}

impl Ticket {
    fn next(&mut self) -> Ticket {
        self.0 += 1;
        *self
    }
}

impl Moves {
    pub fn open(&self) -> impl Iterator<Item = &Move> {
        self.active.iter().filter(|it| it.outcome.is_none())
    }

    pub fn open_on(&self, slot: Slot) -> Option<&Move> {
        self.open().find(|it| it.slots.contains(slot))
    }

    /// Every atomic move that is remembered, open or not.
    pub fn atomic(&self) -> impl Iterator<Item = &Move> {
        self.history.iter().chain(&self.active).filter(|it| it.method == Method::Atomic)
    }

    /// Refuses slots that are in an open move.
    pub fn check_idle(&self, slots: &SlotSet) -> Result<(), MoveRefusal> {
        let mut moving = self.open().flat_map(|it| it.slots.iter());
        moving.find(|&slot| slots.contains(slot)).map_or(Ok(()), |it| Err(MoveRefusal::Moving(it)))
    }

    /// Refuses a shard that may hold the only copy of keys in a slot that it does not own.
    pub(crate) fn check_imports_nothing(&self, shard: ShardId) -> Result<(), MoveRefusal> {
        let import =
            self.open().find(|it| it.method == Method::KeyByKey && it.target.shard == shard);
        import.map_or(Ok(()), |it| Err(MoveRefusal::Moving(it.first_slot())))
    }

    pub(crate) fn active(&self) -> &[Move] {
        &self.active
    }

    pub(crate) fn with_ticket(&self, ticket: Ticket) -> Option<&Move> {
        self.active.iter().find(|it| it.ticket == ticket)
    }

    /// Whether a ticket has been replaced, as opposed to current or not heard of yet.
    pub(super) fn has_voided(&self, ticket: Ticket) -> bool {
        ticket <= self.issued && self.with_ticket(ticket).is_none()
    }

    pub(super) fn call_offs(&self) -> u64 {
        self.call_offs
    }

    fn knows(&self, id: MoveId) -> bool {
        self.history.iter().chain(&self.active).any(|it| it.id == id)
    }

    pub(crate) fn apply(
        &mut self,
        change: &MoveChange,
        shards: &mut Shards,
    ) -> Result<(), MoveRefusal> {
        match *change {
            MoveChange::Start { ref orders, at } => return self.start(orders, at, shards),
            MoveChange::Open { ref order, call_offs, at } => {
                if call_offs != self.call_offs && kept(Rule::OpenAfterCallOffs) {
                    return Err(MoveRefusal::Outdated);
                } else if !self.knows(order.id) {
                    self.start_one((order, Method::KeyByKey), at, shards)?;
                }
            }
            MoveChange::Retry { ticket, ref error, for_good, at } => {
                let current = |it: &&mut Move| it.ticket == ticket && it.outcome.is_none();
                let it = self.active.iter_mut().find(current).ok_or(MoveRefusal::Outdated)?;
                it.last_error.clone_from(error);
                if it.method == Method::Atomic && (for_good || it.retries >= MAX_RETRIES) {
                    it.end(Outcome::Failed, at, &mut self.issued);
                } else {
                    it.retries = it.retries.saturating_add(1);
                    (it.updated, it.ticket) = (at, self.issued.next());
                }
            }
            MoveChange::HandOver { id, ticket, pause, at } => {
                let open = self.active.iter_mut().find(|it| it.id == id && it.outcome.is_none());
                let current =
                    open.filter(|it| it.ticket == ticket || !kept(Rule::RaftChecksTicket));
                let it = current.ok_or(MoveRefusal::Outdated)?;
                if let Some(source) = shards.get_mut(&it.source.shard) {
                    source.slots = source.slots.iter().filter(|&s| !it.slots.contains(s)).collect();
                }
                give(shards, it.target.shard, it.slots.iter())?;
                it.pause = pause;
                it.end(Outcome::Completed, at, &mut self.issued);
            }
            MoveChange::Cancel { ref ids, at } => {
                let open = |it: &&mut Move| it.outcome.is_none() && it.method == Method::Atomic;
                for it in self.active.iter_mut().filter(open).filter(|it| ids.contains(&it.id)) {
                    it.end(Outcome::Cancelled, at, &mut self.issued);
                }
            }
            MoveChange::Close(ticket) => {
                let method = self.with_ticket(ticket).ok_or(MoveRefusal::Outdated)?.method;
                self.call_offs += u64::from(method == Method::KeyByKey);
                self.retire(|it| it.ticket == ticket);
            }
            MoveChange::Grant { slot, shard } => match owner(shards, slot) {
                None => give(shards, shard, [slot])?,
                Some(owner) if owner.id == shard => {}
                Some(_) => return Err(MoveRefusal::Owned(slot)),
            },
            MoveChange::Barrier => {}
        }
        Ok(())
    }

    fn start(&mut self, orders: &[Order], at: UnixMillis, all: &Shards) -> Result<(), MoveRefusal> {
        if orders.iter().any(|order| self.knows(order.id)) {
            return Ok(());
        }
        let before = (self.active.len(), self.issued);
        let started =
            orders.iter().try_for_each(|order| self.start_one((order, Method::Atomic), at, all));
        if started.is_err() {
            self.active.truncate(before.0);
            self.issued = before.1;
        }
        started
    }

    fn start_one(
        &mut self,
        (order, method): (&Order, Method),
        at: UnixMillis,
        all: &Shards,
    ) -> Result<(), MoveRefusal> {
        let Some(first) = order.slots.iter().next() else { return Ok(()) };
        let source = owner(all, first).ok_or(MoveRefusal::NoOwner(first))?;
        if let Some(other) = order.slots.iter().find(|&slot| !source.slots.contains(slot)) {
            owner(all, other).ok_or(MoveRefusal::NoOwner(other))?;
            return Err(MoveRefusal::SeveralOwners);
        } else if source.id == order.target {
            return Err(MoveRefusal::AlreadyOwner);
        }
        let target = all.get(&order.target).ok_or(MoveRefusal::NoTarget)?;
        self.check_idle(&order.slots)?;
        self.active.push(Move {
            id: order.id,
            method,
            source: Party::of(source),
            target: Party::of(target),
            slots: order.slots.clone(),
            ticket: self.issued.next(),
            outcome: None,
            retries: 0,
            last_error: String::new(),
            created: at,
            updated: at,
            pause: 0,
        });
        Ok(())
    }

    /// Brings the moves in line with the shards, after any change to the topology.
    pub(crate) fn review(&mut self, shards: &Shards) {
        for it in &mut self.active {
            let [source, target] = [it.source, it.target].map(|party| shards.get(&party.shard));
            let owns = |source: &ShardRecord| it.slots.iter().all(|s| source.slots.contains(s));
            if it.outcome.is_none() && !(source.is_some_and(owns) && target.is_some()) {
                it.last_error = "a shard has left the cluster or given up the slots".into();
                self.call_offs += u64::from(it.method == Method::KeyByKey);
                it.end(Outcome::Failed, it.updated, &mut self.issued);
            }
            let now = (source.map_or(it.source, Party::of), target.map_or(it.target, Party::of));
            if now != (it.source, it.target) {
                (it.source, it.target) = now;
                if kept(Rule::FailoverVoidsTicket) {
                    it.ticket = self.issued.next();
                }
            }
        }
        // Keys that moved one by one have no other copy, so they are never swept.
        self.retire(|it| {
            let is_gone = |party: Party| !shards.contains_key(&party.shard);
            it.sweeper().is_some_and(|party| it.method == Method::KeyByKey || is_gone(party))
        });
    }

    fn retire(&mut self, is_over: impl Fn(&Move) -> bool) {
        let over = self.active.extract_if(.., |it| is_over(it));
        self.history.extend(over.filter(|it| it.method == Method::Atomic));
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
    }
}

fn owner(shards: &Shards, slot: Slot) -> Option<&ShardRecord> {
    shards.values().find(|shard| shard.slots.contains(slot))
}

fn give(
    shards: &mut Shards,
    shard: ShardId,
    slots: impl IntoIterator<Item = Slot>,
) -> Result<(), MoveRefusal> {
    let shard = shards.get_mut(&shard).ok_or(MoveRefusal::NoTarget)?;
    shard.slots = shard.slots.iter().chain(slots).collect();
    Ok(())
}
