//! The topology that a new group starts from, after the old one has lost its majority for good.
//!
//! It is the newest that any survivor holds, less the dead. A shard whose members all survive loses
//! nothing, since none of them can have acted on a newer record.

use std::collections::{BTreeMap, BTreeSet};

use slotraft_proto::slot::SlotSet;

use crate::ids::{Boot, NodeId, ShardId};
use crate::replication::Condition;
use crate::topology::{ShardRecord, Topology};

/// Far more epochs than the old group can have given out unseen, so all of its offices are fenced.
const EPOCH_GAP: u64 = 1_000_000;

/// Which of a shard's acknowledged writes may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    None,
    /// Any that its dead members took by themselves, after they were cut off from the survivors.
    CutOff,
    /// All since the best surviving copy was last in sync.
    Stale,
    /// All. Its slots are left without an owner.
    Total,
}

#[derive(Clone, Debug)]
pub struct Fate {
    pub shard: ShardId,
    pub slots: SlotSet,
    pub dead: BTreeSet<NodeId>,
    /// `None` if no member survives.
    pub primary: Option<NodeId>,
    pub risk: Risk,
}

pub fn rebuild(
    newest: &Topology,
    survivors: &BTreeMap<NodeId, Condition>,
) -> (Topology, Vec<Fate>) {
    let fates = Vec::from_iter(newest.shards.values().map(|shard| judge(shard, survivors)));
    let mut topology = newest.clone();
    topology.epoch.0 += EPOCH_GAP;
    for fate in &fates {
        fate.dead.iter().for_each(|&node| topology.strike_off(node));
        let epoch = topology.next_epoch();
        let Some((shard, primary)) = topology.shards.get_mut(&fate.shard).zip(fate.primary) else {
            continue;
        };
        (shard.epoch, shard.version) = (epoch, shard.version + 1);
        if shard.primary != primary {
            // It asks for the office under the usual rules, as after a restart.
            (shard.primary, shard.boot, shard.grounds) = (primary, Boot(0), None);
            shard.in_sync.insert(primary);
        }
    }
    topology.roll.generation += 1;
    topology.roll.round = topology.roll.round.wrapping_add(1);
    topology.roll.leaving_for = None;
    topology.roll.awaited = topology.nodes.keys().copied().collect();
    (topology, fates)
}

fn judge(shard: &ShardRecord, survivors: &BTreeMap<NodeId, Condition>) -> Fate {
    let (alive, dead): (BTreeSet<_>, BTreeSet<_>) =
        shard.members.iter().partition(|node| survivors.contains_key(node));
    let is_sound = |node: &NodeId| shard.in_sync.contains(node) && !survivors[node].suspect;
    let rank = |node: &&NodeId| {
        (**node == shard.primary, is_sound(node), survivors[node].log.progress_in(shard.log))
    };
    let risk = if dead.is_empty() {
        Risk::None
    } else if alive.iter().any(is_sound) {
        Risk::CutOff
    } else if alive.is_empty() {
        Risk::Total
    } else {
        Risk::Stale
    };
    let primary = alive.iter().max_by_key(rank).copied();
    Fate { shard: shard.id, slots: shard.slots.clone(), dead, primary, risk }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{cluster, health, node, nodes};
    use super::*;
    use crate::ids::Offset;

    #[test]
    fn each_shard_goes_to_its_best_surviving_copy() {
        // Shard n is nodes n, n + 5 and n + 10.
        let mut old = cluster(&["a"; 15], 2);
        for shard in old.shards.values_mut() {
            shard.in_sync = &shard.in_sync - &nodes(&[7, 8, 13]);
        }
        let mut survivors = health(&old, &[6, 2, 3, 4, 9, 14]).up;
        for ahead in [7, 8] {
            survivors.get_mut(&node(ahead)).unwrap().log.position.offset = Offset(9);
        }
        let (new, fates) = rebuild(&old, &survivors);
        let outcomes = fates.iter().map(|fate| (fate.primary, fate.risk));
        let expected = [
            (Some(node(0)), Risk::None),
            (Some(node(1)), Risk::CutOff),
            (Some(node(12)), Risk::CutOff),
            (Some(node(8)), Risk::Stale),
            (None, Risk::Total),
        ];
        assert_eq!(Vec::from_iter(outcomes), expected);

        assert!(new.nodes.keys().eq(survivors.keys()) && new.shards.len() == 4);
        let epochs = BTreeSet::from_iter(new.shards.values().map(|shard| shard.epoch));
        assert!(epochs.len() == 4 && epochs.iter().all(|&epoch| epoch.0 > EPOCH_GAP));
        let office = |number| new.shard_of(node(number)).map(|it| (it.boot, it.in_sync.clone()));
        assert_eq!(office(1), Some((Boot(1), nodes(&[1, 11]))));
        assert_eq!(office(8), Some((Boot(0), nodes(&[8]))));
    }
}
