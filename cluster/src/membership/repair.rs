//! What the Raft leader mends by itself. Each repair names how long its cause must last first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::Amendment;
use super::placement::crowding;
use crate::detector::Suspicions;
use crate::ids::NodeId;
use crate::replication::Condition;
use crate::topology::{Change, Grounds, Promotion, ShardRecord, Topology};

/// Longer than a replica takes to restart, since moving another costs a full sync.
const SPARE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Health {
    /// The nodes that the leader hears, and that are staying.
    pub up: BTreeMap<NodeId, Condition>,
    /// The voters' verdict.
    pub failed: Suspicions,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Repair {
    pub change: Change,
    pub patience: Duration,
    /// For the log.
    pub reason: &'static str,
}

pub fn repairs(topology: &Topology, health: &Health, node_timeout: Duration) -> Vec<Repair> {
    let repair = |patience, reason| move |change| Repair { change, patience, reason };
    let stale = topology.shards.values().filter_map(|it| promote_stale(topology, it, health));
    let stale = stale.map(repair(
        node_timeout,
        "No in-sync copy is up, so a stale one leads. The writes that it lacks are lost",
    ));
    let heirs = succeed(topology, health).into_iter();
    let heirs = heirs.map(repair(Duration::ZERO, "A new node takes a dead one's place"));
    let spares = lend_spares(topology, health).into_iter();
    let spares = spares.map(repair(SPARE_PATIENCE, "A primary without replicas gets a spare one"));
    stale.chain(heirs).chain(spares).collect()
}

/// For caches: the latest copy that is up, if no copy is that could lead without loss.
fn promote_stale(topology: &Topology, shard: &ShardRecord, health: &Health) -> Option<Change> {
    let up = || shard.members.iter().filter_map(|&node| Some((node, health.up.get(&node)?)));
    if !health.failed.offices.contains(&shard.epoch)
        || up().any(|(node, it)| shard.in_sync.contains(&node) && !it.suspect)
    {
        return None;
    }
    // A replica that has just moved here still holds another shard's keys.
    let is_foreign = |log| topology.shards.values().any(|it| it.log == log && it.id != shard.id);
    let willing = up().filter(|&(node, it)| {
        topology.profile(node).preferences.promote_stale && !is_foreign(it.log.log)
    });
    let (node, best) = willing.max_by_key(|(_, it)| it.log.progress_in(shard.log))?;
    let (log, after) = (best.log.log, best.log.position.epoch);
    let promotion = Promotion { node, boot: best.boot, log, after, grounds: Grounds::LastResort };
    Some(Change::Promote { shard: shard.id, version: shard.version, promotion })
}

/// A wiped node comes back under a new id, at the seat of its old one. It becomes a replica in that
/// one's shard, and the old id is forgotten once the shard no longer counts on its copy.
fn succeed(topology: &Topology, health: &Health) -> Vec<Change> {
    let seat = |node: NodeId| {
        let seat = topology.profile(node).seat.as_ref()?;
        Some((&seat.host, seat.bus_port))
    };
    let vacated = health.failed.nodes.iter().filter_map(|&node| Some((seat(node)?, node)));
    let vacated = BTreeMap::from_iter(vacated);
    let is_bare = |shard: &ShardRecord| {
        shard.members.len() == 1
            && shard.slots.is_empty()
            && topology.moves.check_imports_nothing(shard.id).is_ok()
    };
    let step = |&heir: &NodeId| {
        let old = *vacated.get(&seat(heir)?).filter(|&&old| old != heir)?;
        let (own, shard) = (topology.shard_of(heir)?, topology.shard_of(old)?);
        if is_bare(shard) || (own.id == shard.id && !shard.in_sync.contains(&old)) {
            Some(Amendment::Forget { node: old, abandon_slots: false }.into())
        } else {
            is_bare(own).then_some(Change::Replicate { node: heir, primary: shard.primary })
        }
    };
    health.up.keys().filter(|&&node| !topology.profile(node).moved).filter_map(step).collect()
}

/// Gives each working primary that has slots and no live replica one from a shard that has several.
fn lend_spares(topology: &Topology, health: &Health) -> Vec<Change> {
    let working = topology.shards.values().filter(|shard| {
        health.up.contains_key(&shard.primary) && !health.failed.offices.contains(&shard.epoch)
    });
    let orphans = working.clone().filter(|shard| {
        !shard.slots.is_empty() && shard.replicas().all(|it| health.failed.nodes.contains(&it))
    });
    let donors = working.map(|shard| {
        let is_sound = |it: &NodeId| shard.in_sync.contains(it) && health.up.contains_key(it);
        Vec::from_iter(shard.replicas().filter(is_sound))
    });
    // A donor's last replica stays whatever its barrier, or it would be lent back.
    let mut donors = Vec::from_iter(donors.filter(|replicas| replicas.len() > 1));
    let lend = |orphan: &ShardRecord| {
        let offers = donors.iter().enumerate().flat_map(|(donor, replicas)| {
            let may_move = |&&node: &&NodeId| {
                let barrier = topology.profile(node).preferences.migration_barrier;
                barrier.is_some_and(|barrier| replicas.len() > barrier.max(1))
            };
            replicas.iter().filter(may_move).map(move |&node| (donor, node))
        });
        let beside = [topology.site(orphan.primary)];
        let (donor, node) = offers.min_by_key(|&(donor, node)| {
            (crowding(topology.site(node), &beside), Reverse(donors[donor].len()))
        })?;
        donors[donor].retain(|&replica| replica != node);
        Some(Change::Replicate { node, primary: orphan.primary })
    };
    orphans.filter_map(lend).collect()
}

#[cfg(test)]
mod tests {
    use super::super::Profile;
    use super::super::testing::{cluster, health, node};
    use super::*;
    use crate::ids::{LogId, Offset};

    fn changes(topology: &Topology, health: &Health) -> Vec<Change> {
        let repairs = repairs(topology, health, Duration::ZERO);
        repairs.into_iter().map(|repair| repair.change).collect()
    }

    fn profile(topology: &mut Topology, number: usize) -> &mut Profile {
        topology.roll.profiles.get_mut(&node(number)).unwrap()
    }

    fn fall_behind(topology: &mut Topology, number: usize) {
        topology.shards.values_mut().for_each(|shard| _ = shard.in_sync.remove(&node(number)));
    }

    #[test]
    fn the_latest_willing_stale_copy_leads_if_no_sound_one_is_up() {
        let mut topology = cluster(&["a", "b", "c", "d"], 3);
        let mut health = health(&topology, &[0]);
        health.up.get_mut(&node(1)).unwrap().log.position.offset = Offset(9);
        // It is further on, but in a history of its own.
        let wiped = &mut health.up.get_mut(&node(2)).unwrap().log;
        (wiped.log, wiped.position.offset) = (LogId([9; 20]), Offset(99));
        let promoted = |topology: &Topology| match &changes(topology, &health)[..] {
            [Change::Promote { promotion, .. }] => Some(promotion.node),
            _ => None,
        };
        (1..4).for_each(|number| fall_behind(&mut topology, number));
        assert_eq!(promoted(&topology), None);
        profile(&mut topology, 2).preferences.promote_stale = true;
        assert_eq!(promoted(&topology), Some(node(2)));
        profile(&mut topology, 1).preferences.promote_stale = true;
        assert_eq!(promoted(&topology), Some(node(1)));
        topology.shards.values_mut().for_each(|shard| _ = shard.in_sync.insert(node(3)));
        assert_eq!(promoted(&topology), None);
    }

    #[test]
    fn a_spare_comes_from_another_host_and_respects_its_barrier() {
        // The shards are 0, 2 and 4, and 1, 3 and 5.
        let mut topology = cluster(&["a", "b", "c", "d", "e", "f"], 2);
        topology.nodes.get_mut(&node(3)).unwrap().address.host = "a".into();
        let lent = |number| [Change::Replicate { node: node(number), primary: node(0) }];
        assert_eq!(changes(&topology, &health(&topology, &[2])), []);
        let orphaned = health(&topology, &[2, 4]);
        assert_eq!(changes(&topology, &orphaned), lent(5));
        profile(&mut topology, 5).preferences.migration_barrier = None;
        assert_eq!(changes(&topology, &orphaned), lent(3));
        profile(&mut topology, 3).preferences.migration_barrier = Some(2);
        assert_eq!(changes(&topology, &orphaned), []);
        profile(&mut topology, 3).preferences.migration_barrier = Some(0);
        fall_behind(&mut topology, 5);
        assert_eq!(changes(&topology, &orphaned), []);
    }

    #[test]
    fn one_spare_is_not_lent_twice() {
        // Only the shard of node 0 has two replicas.
        let topology = cluster(&["a"; 7], 1);
        assert_eq!(changes(&topology, &health(&topology, &[4, 5])).len(), 1);
    }

    #[test]
    fn an_heir_joins_first_and_the_old_id_goes_once_it_is_out_of_sync() {
        let mut topology = cluster(&["a", "b"], 1);
        let (id, shard) = (node(2), crate::ids::ShardId([9; 20]));
        let old = topology.nodes[&node(1)].clone();
        topology
            .apply(&Change::AddNode { id, node: old, shard, slots: Default::default() })
            .unwrap();
        let seated = topology.profile(node(1)).clone();
        topology.roll.profiles.insert(id, Profile { moved: true, ..seated });
        assert_eq!(changes(&topology, &health(&topology, &[1])), []);
        profile(&mut topology, 2).moved = false;
        assert_eq!(changes(&topology, &health(&topology, &[])), []);

        let (health, join) =
            (health(&topology, &[1]), Change::Replicate { node: id, primary: node(0) });
        assert_eq!(changes(&topology, &health), std::slice::from_ref(&join));
        topology.apply(&join).unwrap();
        assert_eq!(changes(&topology, &health), []);
        fall_behind(&mut topology, 1);
        let forget = Amendment::Forget { node: node(1), abandon_slots: false };
        assert_eq!(changes(&topology, &health), [forget.into()]);
    }
}
