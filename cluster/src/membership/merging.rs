//! How one group hands its nodes to another.
//!
//! The one that moves freezes its topology, naming the other's round. The other takes in its shards as
//! they are, with their slots, in-sync sets and data, or raises its round, after which no copy of the
//! request can succeed. Only then does the first thaw. So no shard's record is ever live in two groups.

use serde::{Deserialize, Serialize};

use super::Objection;
use crate::topology::{Address, ShardRecord, Topology};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// Of any node there.
    pub address: Address,
    pub round: u64,
}

impl Topology {
    pub(crate) fn check_disjoint(&self, other: &Topology) -> Result<(), Objection> {
        if let Some(&node) = other.nodes.keys().find(|node| self.nodes.contains_key(node)) {
            return Err(Objection::ListedTwice(node));
        }
        let claims = other.shards.values().flat_map(|shard| shard.slots.iter());
        let twice = claims.filter(|&slot| self.owner(slot).is_some()).min();
        twice.map_or(Ok(()), |slot| Err(Objection::SlotClaimedTwice(slot)))
    }

    pub(super) fn dissolve(&mut self, round: u64, into: &Destination) -> Result<(), Objection> {
        match &self.roll.leaving_for {
            Some(already) if already == into => {}
            None if !self.moves.active().is_empty() => return Err(Objection::MovingSlots),
            None if self.roll.round == round => {
                self.roll.leaving_for = Some(into.clone());
                self.roll.round = round.wrapping_add(1);
            }
            _ => return Err(Objection::Merging),
        }
        Ok(())
    }

    /// The outcome shows in whether the group's nodes are awaited afterwards.
    pub(super) fn absorb(&mut self, round: u64, group: &Topology) {
        let is_repeat = group.nodes.iter().any(|(&id, node)| {
            let known = self.nodes.get(&id).or_else(|| self.former(id));
            known.is_some_and(|known| known.raft_id == node.raft_id)
        });
        if round != self.roll.round || self.roll.leaving_for.is_some() || is_repeat {
            return;
        } else if self.check_disjoint(group).is_err() {
            self.roll.round = round.wrapping_add(1);
            return;
        }
        self.epoch = self.epoch.max(group.epoch);
        for shard in group.shards.values() {
            // Each group gave out its own epochs, and no two offices may share one.
            let (epoch, version) = (self.next_epoch(), shard.version + 1);
            self.shards.insert(shard.id, ShardRecord { epoch, version, ..shard.clone() });
        }
        self.shared.inherit(&group.shared);
        self.nodes.extend(group.nodes.clone());
        self.roll.awaited.extend(group.nodes.keys());
        self.roll.profiles.extend(group.roll.profiles.clone());
        self.roll.generation = self.roll.generation.max(group.roll.generation + 1);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::Amendment;
    use super::super::testing::{cluster, node};
    use super::*;
    use crate::topology::{Change, Refusal};

    /// Nodes 0 and 2 with the first half of the slots, and nodes 1 and 3 with the second.
    fn halves() -> [Topology; 2] {
        [[1, 3], [0, 2]].map(|others| {
            let mut half = cluster(&["a", "b", "c", "d"], 1);
            others.into_iter().for_each(|number| half.strike_off(node(number)));
            half.roll.forgotten.clear();
            half
        })
    }

    fn dissolve(from: &mut Topology, into: &Topology) -> Change {
        let round = into.roll.round;
        let into = Destination { address: Address::default(), round };
        from.apply(&Amendment::Dissolve { round: from.roll.round, into }.into()).unwrap();
        Amendment::Absorb { round, group: from.clone().into() }.into()
    }

    #[test]
    fn shards_move_whole_and_once() {
        let [mut stays, mut moves] = halves();
        let absorb = dissolve(&mut moves, &stays);
        assert_eq!(moves.apply(&Amendment::Barrier.into()), Err(Refusal::from(Objection::Merging)));
        stays.apply(&absorb).unwrap();
        let (old, new) = (moves.shard_of(node(1)).unwrap(), stays.shard_of(node(1)).unwrap());
        assert_eq!((&new.in_sync, new.boot, new.log), (&old.in_sync, old.boot, old.log));
        assert!(new.epoch > moves.epoch && new.version > old.version);
        assert!(stays.covers_all_slots() && stays.roll.generation > moves.roll.generation);
        assert_eq!(stays.roll.awaited, BTreeSet::from([node(1), node(3)]));

        let once = stays.clone();
        stays.apply(&absorb).unwrap();
        assert_eq!(stays, once);
    }

    #[test]
    fn a_refused_request_stays_refused_after_its_cause_has_gone() {
        let [mut stays, mut moves] = halves();
        let slots = moves.shard_of(node(1)).unwrap().slots.clone();
        let absorb = dissolve(&mut moves, &stays);
        stays.apply(&Change::AddSlots { node: node(0), slots: slots.clone() }).unwrap();
        stays.apply(&absorb).unwrap();
        let shard = stays.shard_of(node(0)).unwrap().id;
        stays.apply(&Amendment::DropSlots(shard, slots).into()).unwrap();
        stays.apply(&absorb).unwrap();
        assert_eq!(stays.nodes.len(), 2);
    }

    #[test]
    fn groups_that_leave_for_each_other_both_stay() {
        let mut groups = halves();
        let before = groups.clone();
        let requests = [0, 1].map(|it| dissolve(&mut groups[it], &before[1 - it]));
        for (group, request) in groups.iter_mut().zip(requests.iter().rev()) {
            group.apply(request).unwrap();
            group.apply(&Amendment::Resume { round: group.roll.round }.into()).unwrap();
            group.apply(request).unwrap();
            assert_eq!((group.nodes.len(), &group.roll.leaving_for), (2, &None));
        }
    }
}
