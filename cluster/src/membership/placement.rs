//! Spreading voters, and the copies of a shard, so that one zone or host takes down as few as possible.

use std::collections::BTreeSet;

use slotraft_proto::slot::{SLOT_COUNT, Slot, SlotSet};

use super::Profile;
use crate::ids::{NodeId, ShardId};
use crate::topology::{Node, ShardRecord, Topology};

const MAX_VOTERS: usize = 5;

/// A zone, and a host within it.
pub type Site<'a> = (&'a str, &'a str);

impl Topology {
    pub(super) fn site(&self, node: NodeId) -> Site<'_> {
        (self.zone(node), &self.nodes[&node].address.host)
    }
}

/// How many of `others` share the site's zone, and how many its host.
pub fn crowding(site: Site<'_>, others: &[Site<'_>]) -> (usize, usize) {
    let in_zone = others.iter().filter(|other| other.0 == site.0);
    (in_zone.clone().count(), in_zone.filter(|other| other.1 == site.1).count())
}

/// A node that a cluster is formed from.
pub struct Applicant {
    pub id: NodeId,
    pub node: Node,
    pub profile: Profile,
    /// The id of the shard that it would lead.
    pub shard: ShardId,
}

impl Applicant {
    fn site(&self) -> Site<'_> {
        (&self.profile.preferences.zone, &self.node.address.host)
    }
}

/// One shard of a new cluster. Nodes are named by their places in the list that was dealt.
pub struct Hand {
    pub primary: usize,
    pub members: Vec<usize>,
    pub slots: SlotSet,
}

/// Shards with all slots, in which each primary has at least `replicas` replicas.
pub fn deal(sites: &[Site<'_>], replicas: usize) -> Vec<Hand> {
    let count = (sites.len() / (replicas + 1)).clamp(1, SLOT_COUNT);
    // Neighbours are dealt to different shards, so a site has two of one shard's copies only if it has
    // more nodes than there are shards.
    let (mut sorted, mut primaries) = (Vec::from_iter(0..sites.len()), vec![]);
    sorted.sort_by_key(|&node| sites[node]);
    let hand = |number: usize| {
        let members = Vec::from_iter(sorted.iter().copied().skip(number).step_by(count));
        let primary = members.iter().min_by_key(|&&node| crowding(sites[node], &primaries));
        let primary = *primary.expect("there are no more shards than nodes");
        primaries.push(sites[primary]);
        let [first, end] = [number, number + 1].map(|number| number * SLOT_COUNT / count);
        Hand { primary, members, slots: Slot::all().take(end).skip(first).collect() }
    };
    (0..count).map(hand).collect()
}

/// A new cluster, as [`deal`] has it.
pub fn lay_out(applicants: &[Applicant], replicas: usize) -> Topology {
    let mut topology = Topology::default();
    for hand in deal(&Vec::from_iter(applicants.iter().map(Applicant::site)), replicas) {
        let primary = &applicants[hand.primary];
        let shard = ShardRecord {
            epoch: topology.next_epoch(),
            members: hand.members.iter().map(|&node| applicants[node].id).collect(),
            slots: hand.slots,
            ..ShardRecord::vacant(primary.shard, primary.id)
        };
        topology.shards.insert(shard.id, shard);
    }
    topology.nodes = applicants.iter().map(|it| (it.id, it.node.clone())).collect();
    topology.roll.profiles = applicants.iter().map(|it| (it.id, it.profile.clone())).collect();
    topology.roll.generation = 1;
    topology
}

/// One, three or five voters. Only a `fit` node gains a vote, and a `dead` one loses its vote only to
/// a replacement. The voters stay as they are unless others would be better.
pub fn choose_voters(
    topology: &Topology,
    current: &BTreeSet<NodeId>,
    fit: &BTreeSet<NodeId>,
    dead: &BTreeSet<NodeId>,
) -> BTreeSet<NodeId> {
    // Two voters would fail if either did. So of two nodes one votes: the one that serves the data.
    if let (2, 1, Some(shard)) =
        (topology.nodes.len(), topology.shards.len(), topology.shards.values().next())
        && fit.contains(&shard.primary)
    {
        return BTreeSet::from([shard.primary]);
    }
    let candidates = current.union(fit).filter(|node| topology.nodes.contains_key(node));
    let mut candidates = Vec::from_iter(candidates.map(|&node| (node, topology.site(node))));
    let Some(others) = candidates.len().min(MAX_VOTERS).checked_sub(1) else {
        return current.clone();
    };
    let (mut chosen, mut sites) = (BTreeSet::new(), vec![]);
    for _ in 0..=others / 2 * 2 {
        let rank = |&index: &usize| {
            let (node, site) = &candidates[index];
            let is_new = !current.contains(node);
            (dead.contains(node), crowding(*site, &sites), is_new, !fit.contains(node))
        };
        let best = (0..candidates.len()).min_by_key(rank).expect("there are enough candidates");
        let (node, site) = candidates.remove(best);
        chosen.insert(node);
        sites.push(site);
    }

    let flaws = |voters: &BTreeSet<NodeId>| {
        let sites = Vec::from_iter(voters.iter().map(|&node| topology.site(node)));
        let crowds = sites.iter().map(|&site| crowding(site, &sites));
        let crowds = crowds.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        (voters.intersection(dead).count(), crowds)
    };
    let is_better = chosen.len() != current.len()
        || current.iter().any(|node| !topology.nodes.contains_key(node))
        || flaws(&chosen) < flaws(current);
    let can_commit = chosen.intersection(fit).count() > chosen.len() / 2;
    if is_better && can_commit { chosen } else { current.clone() }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{cluster, node, nodes};
    use super::*;

    fn voters(sites: &[&str], current: &[usize], down: &[usize], dead: &[usize]) -> Vec<usize> {
        let (topology, all) = (cluster(sites, 0), Vec::from_iter(0..sites.len()));
        let (fit, dead) = (&(&nodes(&all) - &nodes(down)) - &nodes(dead), nodes(dead));
        let chosen = choose_voters(&topology, &nodes(current), &fit, &dead);
        assert_eq!(choose_voters(&topology, &chosen, &fit, &dead), chosen, "they never settle");
        (0..10).filter(|&number| chosen.contains(&node(number))).collect()
    }

    #[test]
    fn voters_are_odd_in_number() {
        let counts = (1..8).map(|count| voters(&["a"; 7][..count], &[0], &[], &[]).len());
        assert_eq!(Vec::from_iter(counts), [1, 1, 3, 3, 5, 5, 5]);
    }

    #[test]
    fn votes_move_to_other_zones_and_then_to_other_hosts() {
        let hosts = ["a", "a", "a", "a", "a", "b", "c"];
        assert_eq!(voters(&hosts, &[0, 1, 2, 3, 4], &[], &[]), [0, 1, 2, 5, 6]);
        let zones = ["x/a", "x/a", "x/b", "x/c", "x/d", "y/e", "y/e", "z/f"];
        assert_eq!(voters(&zones, &[0, 1, 2, 3, 4], &[], &[]), [0, 2, 5, 6, 7]);
    }

    #[test]
    fn only_a_long_dead_voter_is_replaced_and_only_if_a_node_is_spare() {
        let five = [0, 1, 2, 3, 4];
        assert_eq!(voters(&["a"; 6], &five, &[1], &[]), five);
        assert_eq!(voters(&["a"; 6], &five, &[], &[1]), [0, 2, 3, 4, 5]);
        assert_eq!(voters(&["a"; 5], &five, &[], &[1]), five);
    }

    #[test]
    fn a_forgotten_voter_is_dropped_if_those_left_can_commit() {
        assert_eq!(voters(&["a"; 4], &[0, 1, 2, 3, 9], &[0], &[]), [1, 2, 3]);
        assert_eq!(voters(&["a"], &[9], &[], &[]), [0]);
        assert_eq!(voters(&["a"], &[9], &[0], &[]), [9]);
    }

    #[test]
    fn copies_share_a_zone_or_host_only_when_they_must() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (count, replicas) = (rng.usize(3..14), rng.usize(..3));
            let names =
                Vec::from_iter((0..count).map(|_| format!("{0}/{0}{1}", rng.u8(..3), rng.u8(..2))));
            let topology = cluster(&Vec::from_iter(names.iter().map(String::as_str)), replicas);
            let shards = topology.shards.len();
            assert!(topology.covers_all_slots() && shards == count / (replicas + 1));
            let all = Vec::from_iter(topology.nodes.keys().map(|&node| topology.site(node)));
            for shard in topology.shards.values() {
                assert!(shard.members.len() > replicas);
                let own = Vec::from_iter(shard.members.iter().map(|&node| topology.site(node)));
                for &site in &own {
                    let (here, overall) = (crowding(site, &own), crowding(site, &all));
                    assert!(here.0 <= overall.0.div_ceil(shards), "{names:?}");
                    assert!(here.1 <= overall.1.div_ceil(shards), "{names:?}");
                }
            }
        }
    }

    #[test]
    fn primaries_are_spread_over_hosts() {
        let topology = cluster(&["a", "a", "b", "b", "c", "c"], 1);
        let hosts = topology.shards.values().map(|shard| topology.site(shard.primary));
        assert_eq!(BTreeSet::from_iter(hosts).len(), 3);
    }
}
