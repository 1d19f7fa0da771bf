//! Who belongs to the cluster: the [`Roll`] that Raft keeps within the topology, and the decisions that
//! are made from it. Nothing here does I/O.
//!
//! Raft groups cannot merge or shed a lost majority, so nodes move between groups instead. A group lists
//! a node as *awaited* before the node moves in, and only a group of a higher generation can call it, so
//! no node moves backwards, and no Raft id enters one group twice.

mod merging;
mod placement;
mod recovery;
mod repair;
#[cfg(test)]
mod scale;
#[cfg(test)]
mod testing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::{Slot, SlotSet};

use crate::ids::{Epoch, NodeId, ShardId};
use crate::raft::Identity;
use crate::topology::{Address, Change, Node, Refusal, Topology};

pub use merging::Destination;
pub use placement::{Applicant, Hand, Site, choose_voters, crowding, deal, lay_out};
pub use recovery::{Fate, Risk, rebuild};
pub use repair::{Health, Repair, repairs};

/// A node that was removed before this many others is no longer told so when it comes back.
const REMEMBERED_REMOVALS: usize = 1024;

/// The settings of one node that other nodes act on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preferences {
    pub zone: String,
    /// How many in-sync replicas must stay behind if this one moves to another primary. `None` if it
    /// never moves.
    pub migration_barrier: Option<usize>,
    /// Whether it may be promoted although it lacks acknowledged writes.
    pub promote_stale: bool,
    pub contact: crate::Contact,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub preferences: Preferences,
    /// The entry of `cluster-nodes` at which the node answers.
    pub seat: Option<Address>,
    /// Whether it has had another seat, and so is no replacement for this one's last holder.
    pub moved: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    /// Higher than that of every group that has handed nodes to this one. Zero for a node that has
    /// never been in a cluster.
    pub generation: u64,
    /// Starts at random, and is raised to void every request to merge that names it.
    pub round: u64,
    /// While this is set, the topology is frozen.
    pub leaving_for: Option<Destination>,
    /// Listed, but not yet heard in this group.
    pub awaited: BTreeSet<NodeId>,
    /// The latest removals, oldest first.
    pub forgotten: VecDeque<(NodeId, Node)>,
    pub profiles: BTreeMap<NodeId, Profile>,
}

/// A change to the membership. Each is harmless to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amendment {
    /// Gives a new group its first topology, or a fresh node the cluster that it forms.
    Found(Box<Topology>),
    SetProfile(NodeId, Profile),
    /// The shard keeps their keys.
    DropSlots(ShardId, SlotSet),
    Forget {
        node: NodeId,
        abandon_slots: bool,
    },
    Dissolve {
        round: u64,
        into: Destination,
    },
    /// The destination has refused for good.
    Resume {
        round: u64,
    },
    Absorb {
        round: u64,
        group: Box<Topology>,
    },
    Arrived(BTreeSet<NodeId>),
    /// Changes nothing. Its proposer waits for all that came before to take full effect.
    Barrier,
}

impl From<Amendment> for Change {
    fn from(amendment: Amendment) -> Change {
        Change::Membership(amendment)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Objection {
    #[error("One of the nodes is joining another cluster: try again")]
    Merging,
    #[error("Both clusters claim slot {0}, so neither can join the other")]
    SlotClaimedTwice(Slot),
    #[error("Both clusters list node {0}: if it was reset, CLUSTER FORGET it first")]
    ListedTwice(NodeId),
    #[error("The cluster that would join the other is moving slots: finish that first")]
    MovingSlots,
    #[error("Can't forget a master that has replicas: promote or forget them first")]
    HasReplicas,
    #[error("Can't forget a master that is up and owns slots: move them first")]
    OwnsSlots,
}

impl Topology {
    pub(crate) fn check_unfrozen(&self, change: &Change) -> Result<(), Refusal> {
        use Amendment::{Absorb, Dissolve, Resume};
        match change {
            Change::Membership(Absorb { .. } | Dissolve { .. } | Resume { .. }) => Ok(()),
            _ if self.roll.leaving_for.is_some() => Err(Objection::Merging.into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn amend(&mut self, amendment: &Amendment) -> Result<(), Refusal> {
        match amendment {
            Amendment::Found(first) => {
                if self.nodes.is_empty() || (self.is_fresh() && !first.is_fresh()) {
                    *self = Topology::clone(first);
                }
            }
            Amendment::SetProfile(node, profile) => {
                self.nodes.get(node).ok_or(Refusal::UnknownNode(*node))?;
                self.roll.profiles.insert(*node, profile.clone());
            }
            Amendment::DropSlots(shard, slots) => {
                self.moves.check_idle(slots)?;
                let shard = self.shards.get_mut(shard).ok_or(Refusal::Outdated)?;
                shard.slots = shard.slots.iter().filter(|&slot| !slots.contains(slot)).collect();
            }
            Amendment::Forget { node, abandon_slots } => self.forget(*node, *abandon_slots)?,
            Amendment::Dissolve { round, into } => self.dissolve(*round, into)?,
            Amendment::Resume { round } => {
                self.roll.leaving_for.take_if(|_| self.roll.round == *round);
            }
            Amendment::Absorb { round, group } => self.absorb(*round, group),
            Amendment::Arrived(nodes) => self.roll.awaited.retain(|node| !nodes.contains(node)),
            Amendment::Barrier => {}
        }
        Ok(())
    }

    fn forget(&mut self, node: NodeId, abandon_slots: bool) -> Result<(), Refusal> {
        let Some(shard) = self.shard_of(node) else {
            return self.former(node).map(drop).ok_or(Refusal::UnknownNode(node));
        };
        let is_importing = self.moves.check_imports_nothing(shard.id).is_err();
        let has_slots = !shard.slots.is_empty() || is_importing;
        if shard.primary == node && shard.members.len() > 1 {
            return Err(Objection::HasReplicas.into());
        } else if shard.primary == node && has_slots && !abandon_slots {
            return Err(Objection::OwnsSlots.into());
        }
        self.strike_off(node);
        Ok(())
    }

    /// A shard goes with its last member. One that loses its primary must be given another.
    fn strike_off(&mut self, node: NodeId) {
        self.shards.retain(|_, shard| {
            if shard.members.remove(&node) {
                shard.in_sync.remove(&node);
                shard.version += 1;
            }
            !shard.members.is_empty()
        });
        self.roll.awaited.remove(&node);
        self.roll.profiles.remove(&node);
        self.roll.forgotten.extend(self.nodes.remove_entry(&node));
        if self.roll.forgotten.len() > REMEMBERED_REMOVALS {
            self.roll.forgotten.pop_front();
        }
    }

    fn next_epoch(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }

    /// What a removed node last was.
    pub(crate) fn former(&self, node: NodeId) -> Option<&Node> {
        self.roll.forgotten.iter().rev().find(|(id, _)| *id == node).map(|(_, node)| node)
    }

    pub(crate) fn has_removed(&self, identity: &Identity) -> bool {
        self.former(identity.node).is_some_and(|node| node.raft_id == identity.raft_id)
    }

    /// Whether this is one node that has never been in a cluster, and claims no slots.
    pub(crate) fn is_fresh(&self) -> bool {
        self.roll.generation == 0
            && self.nodes.len() == 1
            && self.shards.values().all(|shard| shard.slots.is_empty())
    }

    pub fn profile(&self, node: NodeId) -> &Profile {
        static BLANK: LazyLock<Profile> = LazyLock::new(Profile::default);
        self.roll.profiles.get(&node).unwrap_or(&BLANK)
    }

    /// A node's `availability-zone`, which may be empty.
    pub fn zone(&self, node: NodeId) -> &str {
        &self.profile(node).preferences.zone
    }
}

#[cfg(test)]
mod tests {
    use slotraft_proto::time::UnixMillis;

    use super::testing::{cluster, node};
    use super::*;
    use crate::moves::{MoveChange, Order};

    fn forget(topology: &mut Topology, number: usize, abandon_slots: bool) -> Result<(), Refusal> {
        topology.apply(&Amendment::Forget { node: node(number), abandon_slots }.into())
    }

    #[test]
    fn a_primary_is_forgotten_last_and_only_with_leave_to_abandon_its_slots() {
        let mut topology = cluster(&["a", "b", "c", "d"], 1);
        let before = topology.clone();
        assert_eq!(forget(&mut topology, 0, true), Err(Objection::HasReplicas.into()));
        assert_eq!(forget(&mut topology, 9, true), Err(Refusal::UnknownNode(node(9))));
        assert_eq!(topology, before);

        forget(&mut topology, 2, false).unwrap();
        let shard = topology.shard_of(node(0)).unwrap();
        assert_eq!((&shard.members, &shard.in_sync), (&[node(0)].into(), &[node(0)].into()));
        assert!(shard.version > before.shard_of(node(0)).unwrap().version);
        assert_eq!(forget(&mut topology, 0, false), Err(Objection::OwnsSlots.into()));
        forget(&mut topology, 0, true).unwrap();
        assert_eq!((topology.nodes.len(), topology.shards.len()), (2, 1));
        assert_eq!(forget(&mut topology, 0, false), Ok(()));
    }

    #[test]
    fn a_move_in_progress_keeps_its_slots_its_target_and_its_cluster() {
        let mut topology = cluster(&["a", "b"], 0);
        let [source, target] = [0, 1].map(|it| topology.shard_of(node(it)).unwrap().clone());
        topology.apply(&Amendment::DropSlots(target.id, target.slots).into()).unwrap();
        let slots = SlotSet::from_iter(Slot::new(0));
        let order = Order { id: Default::default(), slots: slots.clone(), target: target.id };
        let open = MoveChange::Open { order, call_offs: 0, at: UnixMillis(0) };
        topology.apply(&Change::Move(open)).unwrap();

        let into = Destination { address: Address::default(), round: 0 };
        let before = topology.clone();
        for amendment in [
            Amendment::DropSlots(source.id, slots),
            Amendment::Forget { node: node(1), abandon_slots: false },
            Amendment::Dissolve { round: topology.roll.round, into },
        ] {
            assert!(topology.apply(&amendment.into()).is_err());
            assert_eq!(topology, before);
        }
    }

    #[test]
    fn a_late_founding_does_not_undo_what_followed_it() {
        let found = Change::from(Amendment::Found(cluster(&["a", "b"], 1).into()));
        let mut topology = Topology::default();
        topology.apply(&found).unwrap();
        forget(&mut topology, 1, false).unwrap();
        topology.apply(&found).unwrap();
        assert_eq!(topology.nodes.len(), 1);
    }
}
