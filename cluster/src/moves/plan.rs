//! What one topology means for one node: the part that its shard has in each slot.

use std::collections::BTreeMap;
use std::sync::Arc;

use slotraft_proto::slot::{Slot, SlotSet};

use super::ledger::{Method, Move, Ticket};
use super::rules::{Rule, kept};
use crate::ids::{Epoch, NodeId};
use crate::store::Access;
use crate::topology::Topology;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Foreign,
    Owned,
    /// Owned, and being copied for an atomic move.
    Exporting(Ticket),
    /// Receiving that copy, which no client sees.
    Staging(Ticket),
    /// Owned, and leaving key by key.
    Migrating(Ticket),
    /// Arriving key by key.
    Importing(Ticket),
    /// Holding keys that an atomic move has left behind.
    Sweeping(Ticket),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub(crate) me: NodeId,
    pub(crate) topology: Arc<Topology>,
    /// The office in the shard's record. `None` on a lone server.
    epoch: Option<Epoch>,
    /// False while `cluster-require-full-coverage` closes every slot.
    covered: bool,
    owned: SlotSet,
    moving: BTreeMap<Slot, Part>,
}

impl Part {
    pub fn ticket(self) -> Option<Ticket> {
        match self {
            Part::Foreign | Part::Owned => None,
            Part::Exporting(it)
            | Part::Staging(it)
            | Part::Migrating(it)
            | Part::Importing(it)
            | Part::Sweeping(it) => Some(it),
        }
    }
}

impl Plan {
    pub(crate) fn alone() -> Plan {
        Plan { covered: true, owned: Slot::all().collect(), ..Plan::default() }
    }

    pub(crate) fn new(me: NodeId, topology: Arc<Topology>, covered: bool) -> Plan {
        let Some(shard) = topology.shard_of(me) else {
            return Plan { me, topology, covered, epoch: Some(Epoch(0)), ..Plan::default() };
        };
        let (mut moving, mut mark) = (BTreeMap::new(), vec![]);
        for it in topology.moves.open() {
            let parts = match it.method {
                Method::Atomic => [Part::Exporting(it.ticket), Part::Staging(it.ticket)],
                Method::KeyByKey => [Part::Migrating(it.ticket), Part::Importing(it.ticket)],
            };
            let side = [it.source, it.target].iter().position(|party| party.shard == shard.id);
            mark.extend(side.map(|side| (&it.slots, parts[side])));
        }
        for it in topology.moves.active() {
            if it.sweeper().is_some_and(|party| party.shard == shard.id) {
                let place = if kept(Rule::SweepFirst) { mark.len() } else { 0 };
                mark.insert(place, (&it.slots, Part::Sweeping(it.ticket)));
            }
        }
        for (slots, part) in mark {
            moving.extend(slots.iter().map(|slot| (slot, part)));
        }
        let (epoch, owned) = (Some(shard.epoch), shard.slots.clone());
        Plan { me, epoch, covered, owned, moving, topology }
    }

    /// Whether this is the plan that [`Self::new`] would make.
    pub(crate) fn is_for(&self, topology: &Arc<Topology>, covered: bool) -> bool {
        Arc::ptr_eq(&self.topology, topology) && self.covered == covered
    }

    pub fn part(&self, slot: Slot) -> Part {
        let settled = || if self.owned.contains(slot) { Part::Owned } else { Part::Foreign };
        self.moving.get(&slot).copied().unwrap_or_else(settled)
    }

    /// What the node as a whole allows, given what replication does. A node learns of its office and of
    /// its slots in two steps, and between them it would open slots that its shard has given away.
    pub fn node_access(&self, access: Access) -> Access {
        match (access, self.epoch) {
            (Access::Primary(office), Some(known))
                if office != known && kept(Rule::PlanOfThisOffice) =>
            {
                Access::Closed
            }
            _ => access,
        }
    }

    /// The same for each slot's [`super::Door`].
    pub fn slot_access(&self, access: Access) -> Access {
        if self.covered { self.node_access(access) } else { Access::Closed }
    }

    /// The slots whose doors must be told of a change of plan. Some may come twice.
    pub(crate) fn differences(&self, old: &Plan, access: Access) -> impl Iterator<Item = Slot> {
        if self.slot_access(access) != old.slot_access(access) {
            return Vec::from_iter(Slot::all()).into_iter();
        }
        let mut slots = vec![];
        for (one, other) in [(self, old), (old, self)] {
            if one.owned != other.owned {
                slots.extend(one.owned.iter().filter(|&slot| !other.owned.contains(slot)));
            }
            let moved = one.moving.iter().filter(|(slot, it)| other.moving.get(slot) != Some(it));
            slots.extend(moved.map(|(&slot, _)| slot));
        }
        slots.into_iter()
    }

    /// The moves that this node has to drive: those that it is the source of, or has to sweep after.
    pub(crate) fn duties(&self) -> impl Iterator<Item = &Move> {
        self.topology.moves.active().iter().filter(|it| {
            it.sweeper().unwrap_or(it.source).primary == self.me && self.is_ready_for(it)
        })
    }

    /// False while some of a move's slots are still being swept after an earlier one.
    pub(super) fn is_ready_for(&self, it: &Move) -> bool {
        it.slots.iter().all(|slot| self.part(slot).ticket() == Some(it.ticket))
    }
}
