//! What a cluster mends by itself.

use slotraft_tests::{Cluster, Value, wait_until};

use crate::{ask, assert_keys, insist, strand_stale_replica, voters, wait_to_see, write_keys};

#[test]
fn a_dead_voter_is_replaced_so_that_another_may_die() {
    let mut cluster = Cluster::form(1, 3, &[]);
    write_keys(&cluster, "kept");
    let before = voters(&cluster, 0);
    let spare = (0..4).find(|node| !before.contains(node)).unwrap();
    cluster.nodes[before[0]].kill();
    wait_until("the spare node votes instead", || {
        let now = voters(&cluster, spare);
        now.len() == 3 && !now.contains(&before[0])
    });
    cluster.nodes[before[1]].kill();
    assert_keys(&cluster, "kept");
    write_keys(&cluster, "and changed");
}

#[test]
fn a_vote_moves_to_a_zone_that_has_none() {
    let cluster = Cluster::form(1, 3, &[]);
    let spare = (0..4).find(|node| !voters(&cluster, 0).contains(node)).unwrap();
    cluster.order(spare, &["CONFIG", "SET", "availability-zone", "far"]);
    wait_to_see(&cluster, 0, &cluster.id(spare), "voter", "1");
    wait_until("three nodes vote", || voters(&cluster, 0).len() == 3);
}

#[test]
fn a_primary_without_a_replica_gets_the_spare_that_may_move() {
    let cluster = Cluster::form(2, 1, &[]);
    write_keys(&cluster, "kept");
    cluster.wait_until_healthy();
    let [stays, moves] = [cluster.copies("bar")[1], cluster.copies("foo")[1]];
    let [donor, orphan] = [cluster.copies("bar")[0], cluster.copies("foo")[0]];
    cluster.order(stays, &["CONFIG", "SET", "cluster-allow-replica-migration", "no"]);
    cluster.order(moves, &["CLUSTER", "REPLICATE", &cluster.id(donor)]);
    assert_eq!(cluster.copies("foo"), [orphan]);
    wait_until("the spare has moved", || cluster.copies("foo").len() == 2);
    assert!(cluster.copies("foo").contains(&moves) && !cluster.copies("bar").contains(&moves));
    assert_keys(&cluster, "kept");
}

#[test]
fn a_stale_copy_leads_only_once_the_setting_for_caches_is_on() {
    let cluster = strand_stale_replica(&[]);
    wait_until("the slot is down", || {
        let reply = ask(&cluster, 1, "GET foo");
        reply.error().expect("a stale copy answered").starts_with("CLUSTERDOWN")
    });
    cluster.order(1, &["CONFIG", "SET", "cluster-allow-stale-promotion", "yes"]);
    assert_keys(&cluster, "old");
}

#[test]
fn a_cache_comes_back_empty_without_waiting_for_a_dead_member() {
    let flags = ["--cluster-allow-stale-promotion", "yes", "--appendonly", "no", "--save", ""];
    assert_eq!(insist(&strand_stale_replica(&flags), &["GET", "foo"]), Value::Null);
}
