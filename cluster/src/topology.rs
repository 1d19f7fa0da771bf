//! Who owns what: the state that the Raft group agrees on.
//!
//! Invariants: every node is a member of exactly one shard, no slot has two owners, and no two
//! offices share an epoch. [`Topology::apply`] is the only writer. It reads nothing but the change and
//! the state, and changes nothing when it refuses, so nodes that applied the same changes are equal.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::{SLOT_COUNT, Slot, SlotSet};

use crate::ids::{Boot, Epoch, LogId, NodeId, ShardId};
use crate::membership::{Amendment, Objection, Roll};
use crate::moves::{MoveChange, MoveRefusal, Moves};
use crate::rules::{Rule, kept};
use crate::shared::{Conflict, Edit, Shared};

/// A node's name within the Raft group. It gets a new one with each group, so that an id never comes
/// back with an empty log.
pub type RaftId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Empty until the node has met another, unless it was configured.
    pub host: String,
    /// The same as `tls_port` if it has no other.
    pub port: u16,
    /// Zero if it has none.
    pub tls_port: u16,
    pub bus_port: u16,
}

impl Address {
    /// The port to name to a client, which expects to connect as it did here.
    pub fn client_port(&self, uses_tls: bool) -> u16 {
        if uses_tls && self.tls_port != 0 { self.tls_port } else { self.port }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub raft_id: RaftId,
    pub address: Address,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRecord {
    pub id: ShardId,
    /// Raised by every change to the office or the in-sync set.
    pub version: u64,
    pub epoch: Epoch,
    pub primary: NodeId,
    /// The boot that was promoted. Zero while the office has never been held.
    pub boot: Boot,
    /// Why it was. `None` while the office has never been held.
    pub grounds: Option<Grounds>,
    /// The history that the primary continues.
    pub log: LogId,
    /// The members that hold every committed write, the primary included.
    pub in_sync: BTreeSet<NodeId>,
    pub members: BTreeSet<NodeId>,
    pub slots: SlotSet,
}

impl ShardRecord {
    /// A shard of one, whose member has yet to ask for its office.
    pub(crate) fn vacant(id: ShardId, node: NodeId) -> ShardRecord {
        let members = BTreeSet::from([node]);
        ShardRecord { id, primary: node, in_sync: members.clone(), members, ..Default::default() }
    }

    pub fn replicas(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.members.iter().copied().filter(|&node| node != self.primary)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// The highest epoch given out.
    pub epoch: Epoch,
    pub nodes: BTreeMap<NodeId, Node>,
    pub shards: BTreeMap<ShardId, ShardRecord>,
    pub moves: Moves,
    pub shared: Shared,
    pub(crate) roll: Roll,
}

/// Why a node asks to lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grounds {
    /// The only grounds that a majority of voters must confirm.
    PrimaryDown,
    Planned {
        primary_leaves: bool,
    },
    /// It held the office in an earlier boot.
    Restarted,
    /// Every in-sync member is suspect, and this node has the latest log.
    LastResort,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promotion {
    pub node: NodeId,
    pub boot: Boot,
    pub log: LogId,
    /// The last epoch in the node's log, which may come from another cluster.
    pub after: Epoch,
    pub grounds: Grounds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The node enters as a shard of its own, with the slots that it claimed while alone.
    AddNode {
        id: NodeId,
        node: Node,
        shard: ShardId,
        slots: SlotSet,
    },
    Membership(Amendment),
    SetAddress {
        node: NodeId,
        address: Address,
    },
    AddSlots {
        node: NodeId,
        slots: SlotSet,
    },
    SetEpoch {
        node: NodeId,
        epoch: Epoch,
    },
    Replicate {
        node: NodeId,
        primary: NodeId,
    },
    SetInSync {
        shard: ShardId,
        version: u64,
        in_sync: BTreeSet<NodeId>,
    },
    Promote {
        shard: ShardId,
        version: u64,
        promotion: Promotion,
    },
    Move(MoveChange),
    Share(Edit),
}

/// Why a change was not made, in the words that clients expect where Redis has some.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("Unknown node {0}")]
    UnknownNode(NodeId),
    #[error(transparent)]
    Membership(#[from] Objection),
    #[error("Slot {0} is already busy")]
    SlotBusy(Slot),
    #[error("Slots can be given only to a master")]
    SlotsForReplica,
    #[error("The user can assign a config epoch only when the node does not know any other node.")]
    NotAlone,
    #[error("Node config epoch is already non-zero")]
    EpochPassed,
    #[error("Can't replicate myself")]
    ReplicateSelf,
    #[error("I can only replicate a master, not a replica.")]
    ReplicateReplica,
    #[error("To set a master the node must be empty and without assigned slots.")]
    NotEmpty,
    #[error("A master that has replicas cannot become a replica")]
    HasReplicas,
    #[error("The shard has changed since the request was made")]
    Outdated,
    #[error("Most voters do not see the master as down")]
    NotAgreed,
    #[error(transparent)]
    Share(#[from] Conflict),
    #[error(transparent)]
    Move(#[from] MoveRefusal),
}

impl Topology {
    pub fn shard_of(&self, node: NodeId) -> Option<&ShardRecord> {
        self.shards.values().find(|shard| shard.members.contains(&node))
    }

    pub fn owner(&self, slot: Slot) -> Option<&ShardRecord> {
        self.shards.values().find(|shard| shard.slots.contains(slot))
    }

    pub fn covers_all_slots(&self) -> bool {
        self.shards.values().map(|shard| shard.slots.len()).sum::<usize>() == SLOT_COUNT
    }

    pub fn apply(&mut self, change: &Change) -> Result<(), Refusal> {
        self.check_unfrozen(change)?;
        match change {
            Change::Membership(amendment) => self.amend(amendment)?,
            Change::AddNode { id, node, shard, slots } => {
                // A node that never heard the answer to its first request asks again.
                if !self.nodes.contains_key(id) {
                    self.check_free(slots)?;
                    let record = ShardRecord::vacant(*shard, *id);
                    self.shards.insert(*shard, ShardRecord { slots: slots.clone(), ..record });
                }
                self.nodes.insert(*id, node.clone());
            }
            Change::SetAddress { node, address } => {
                let node = self.nodes.get_mut(node).ok_or(Refusal::UnknownNode(*node))?;
                node.address = address.clone();
            }
            Change::AddSlots { node, slots } => {
                // Its own slots are let through, so that the request is harmless to repeat.
                let own = self.shard_of_mut(*node)?.slots.clone();
                self.check_free(&slots.iter().filter(|&slot| !own.contains(slot)).collect())?;
                let shard = self.shard_of_mut(*node)?;
                if shard.primary != *node {
                    return Err(Refusal::SlotsForReplica);
                }
                shard.slots = shard.slots.iter().chain(slots.iter()).collect();
            }
            Change::SetEpoch { node, epoch } => self.set_epoch(*node, *epoch)?,
            Change::Replicate { node, primary } => self.replicate(*node, *primary)?,
            Change::SetInSync { shard, version, in_sync } => {
                let shard = self.shard_at(*shard, *version)?;
                shard.in_sync = in_sync & &shard.members;
                shard.version += 1;
            }
            Change::Promote { shard, version, promotion } => {
                let epoch = Epoch(self.epoch.max(promotion.after).0 + 1);
                promote(self.shard_at(*shard, *version)?, promotion, epoch)?;
                self.epoch = epoch;
            }
            Change::Share(edit) => self.shared.apply(edit)?,
            Change::Move(change) => self.moves.apply(change, &mut self.shards)?,
        }
        self.moves.review(&self.shards);
        Ok(())
    }

    pub(crate) fn check_free(&self, slots: &SlotSet) -> Result<(), Refusal> {
        let busy = slots.iter().find(|&slot| self.owner(slot).is_some());
        busy.map_or(Ok(()), |slot| Err(Refusal::SlotBusy(slot)))
    }

    fn shard_of_mut(&mut self, node: NodeId) -> Result<&mut ShardRecord, Refusal> {
        let shard = self.shards.values_mut().find(|shard| shard.members.contains(&node));
        shard.ok_or(Refusal::UnknownNode(node))
    }

    fn shard_at(&mut self, shard: ShardId, version: u64) -> Result<&mut ShardRecord, Refusal> {
        let shard = self.shards.get_mut(&shard);
        let current = shard.filter(|shard| shard.version == version || !kept(Rule::NameTheVersion));
        current.ok_or(Refusal::Outdated)
    }

    fn set_epoch(&mut self, node: NodeId, epoch: Epoch) -> Result<(), Refusal> {
        if self.nodes.len() > 1 {
            return Err(Refusal::NotAlone);
        }
        let shard = self.shard_of_mut(node)?;
        if epoch < shard.epoch {
            return Err(Refusal::EpochPassed);
        }
        (shard.epoch, shard.version) = (epoch, shard.version + 1);
        self.epoch = epoch;
        Ok(())
    }

    fn replicate(&mut self, node: NodeId, primary: NodeId) -> Result<(), Refusal> {
        let target = self.shard_of_mut(primary)?;
        if node == primary {
            return Err(Refusal::ReplicateSelf);
        } else if target.primary != primary {
            return Err(Refusal::ReplicateReplica);
        } else if target.members.contains(&node) {
            return Ok(());
        }
        let old = self.shard_of_mut(node)?;
        if old.primary != node {
            old.members.remove(&node);
            old.in_sync.remove(&node);
            old.version += 1;
        } else if !old.slots.is_empty() {
            return Err(Refusal::NotEmpty);
        } else if old.members.len() > 1 {
            return Err(Refusal::HasReplicas);
        } else {
            let id = old.id;
            self.moves.check_imports_nothing(id)?;
            self.shards.remove(&id);
        }
        self.shard_of_mut(primary)?.members.insert(node);
        Ok(())
    }
}

fn promote(shard: &mut ShardRecord, promotion: &Promotion, epoch: Epoch) -> Result<(), Refusal> {
    let &Promotion { node, boot, log, grounds, .. } = promotion;
    let eligible = if grounds == Grounds::LastResort { &shard.members } else { &shard.in_sync };
    if !eligible.contains(&node) {
        return Err(Refusal::Outdated);
    }
    match grounds {
        Grounds::LastResort => shard.in_sync.clear(),
        Grounds::PrimaryDown | Grounds::Planned { primary_leaves: true } => {
            shard.in_sync.remove(&shard.primary);
        }
        Grounds::Planned { primary_leaves: false } | Grounds::Restarted => {}
    }
    shard.in_sync.insert(node);
    (shard.primary, shard.boot, shard.log, shard.epoch) = (node, boot, log, epoch);
    shard.grounds = Some(grounds);
    shard.version += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(number: u8) -> NodeId {
        NodeId([number; 20])
    }

    fn add_node(number: u8, slots: &[i64]) -> Change {
        Change::AddNode {
            id: node(number),
            node: Node { raft_id: number.into(), address: Address::default() },
            shard: ShardId([number; 20]),
            slots: slots.iter().filter_map(|&slot| Slot::new(slot)).collect(),
        }
    }

    #[test]
    fn a_refused_change_changes_nothing() {
        let mut topology = Topology::default();
        let replicate = |a, b| Change::Replicate { node: node(a), primary: node(b) };
        for change in [add_node(1, &[5]), add_node(2, &[]), add_node(3, &[]), replicate(2, 3)] {
            topology.apply(&change).unwrap();
        }
        let promote = |version| Change::Promote {
            shard: ShardId([3; 20]),
            version,
            promotion: Promotion {
                node: node(2),
                boot: Boot(1),
                log: LogId::default(),
                after: Epoch(0),
                grounds: Grounds::PrimaryDown,
            },
        };
        let before = topology.clone();
        for (change, refusal) in [
            (add_node(4, &[4, 5]), Refusal::SlotBusy(Slot::new(5).unwrap())),
            (replicate(1, 3), Refusal::NotEmpty),
            (replicate(3, 1), Refusal::HasReplicas),
            (replicate(1, 2), Refusal::ReplicateReplica),
            (replicate(1, 9), Refusal::UnknownNode(node(9))),
            (Change::SetEpoch { node: node(1), epoch: Epoch(9) }, Refusal::NotAlone),
            // Node 2 is a member, but not in sync.
            (promote(0), Refusal::Outdated),
            (promote(1), Refusal::Outdated),
        ] {
            assert_eq!(topology.apply(&change), Err(refusal));
            assert_eq!(topology, before);
        }
    }
}
