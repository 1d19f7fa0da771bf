//! `CLUSTER FORGET`, `RESET` and `DELSLOTS` among several nodes.

use slotraft_tests::{Cluster, Value, wait_until};

use crate::{ask, assert_error, assert_keys, insist, meet, moved, voters, wait_to_see, write_keys};

#[track_caller]
fn forget(cluster: &Cluster, node: usize, id: &str) -> Value {
    ask(cluster, node, &format!("CLUSTER FORGET {id}"))
}

#[test]
fn a_forgotten_replica_keeps_its_data_until_it_is_reset_and_can_then_return() {
    let mut cluster = Cluster::form(1, 2, &[]);
    write_keys(&cluster, "1");
    let [primary, _, id] = [0, 1, 2].map(|node| cluster.id(node));
    assert_error(forget(&cluster, 2, &id), "can't forget myself");
    assert_error(forget(&cluster, 2, &primary), "Can't forget my master");
    for node in [1, 0, 1] {
        assert_eq!(forget(&cluster, node, &id), Value::ok());
        assert_eq!((cluster.members(node).len(), voters(&cluster, node)), (2, vec![0]));
    }
    wait_until("it knows", || {
        ask(&cluster, 2, "CLUSTER VIEW").get("removed") == Some(&Value::Integer(1))
    });
    assert_eq!(ask(&cluster, 2, "GET foo"), moved(&cluster, "foo", 0));
    assert!(ask(&cluster, 2, "INFO keyspace").field("db0").is_some());
    assert_error(meet(&cluster, 2, 0), "CLUSTER RESET first");
    assert_error(meet(&cluster, 0, 2), "CLUSTER RESET first");

    cluster.order(2, &["CLUSTER", "RESET", "SOFT"]);
    cluster.nodes[2].restart();
    assert_eq!((cluster.id(2), cluster.members(2).len()), (id, 1));
    assert_eq!(ask(&cluster, 2, "DBSIZE"), Value::Integer(0));
    write_keys(&cluster, "2");
    assert_eq!(meet(&cluster, 2, 0), Value::ok());
    cluster.order(2, &["CLUSTER", "REPLICATE", &primary]);
    cluster.wait_until_healthy();
    cluster.order(2, &["CLUSTER", "FAILOVER"]);
    assert_keys(&cluster, "2");
}

#[test]
fn the_raft_leader_and_the_only_voter_can_be_forgotten() {
    let mut cluster = Cluster::unformed(4, &[]);
    (1..4).for_each(|node| assert_eq!(meet(&cluster, node, 0), Value::ok()));
    while cluster.nodes.len() > 1 {
        let leader = cluster.raft_leader();
        let (id, other) = (cluster.id(leader), usize::from(leader == 0));
        assert_eq!(forget(&cluster, other, &id), Value::ok());
        cluster.nodes.remove(leader);
    }
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    write_keys(&cluster, "1");
}

#[test]
fn a_primary_gives_up_its_slots_only_by_itself_or_by_being_down() {
    let mut cluster = Cluster::form(3, 0, &[]);
    write_keys(&cluster, "1");
    let id = cluster.id(2);
    assert_error(forget(&cluster, 0, &id), "is up and owns slots");
    assert_error(ask(&cluster, 0, "CLUSTER DELSLOTS 12182"), "belongs to another master");
    assert_keys(&cluster, "1");

    cluster.nodes[2].kill();
    wait_to_see(&cluster, 0, &id, "health", "failed");
    cluster.order(0, &["CLUSTER", "DELSLOTS", "16383"]);
    assert_eq!(forget(&cluster, 0, &id), Value::ok());
    assert_error(ask(&cluster, 1, "GET foo"), "Hash slot not served");
    cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "10922", "16383"]);
    assert_eq!(insist(&cluster, &["GET", "foo"]), Value::Null);

    cluster.nodes[2].restart();
    assert_error(ask(&cluster, 2, "GET foo"), "CLUSTERDOWN");
    wait_until("it knows", || {
        ask(&cluster, 2, "CLUSTER VIEW").get("removed") == Some(&Value::Integer(1))
    });
    cluster.order(2, &["CLUSTER", "RESET", "HARD"]);
    assert_ne!(cluster.id(2), id);
}

#[test]
fn a_cluster_can_be_reset_node_by_node_and_made_again() {
    let cluster = Cluster::form(2, 1, &[]);
    write_keys(&cluster, "1");
    assert_error(ask(&cluster, 0, "CLUSTER RESET"), "master nodes containing keys");
    cluster.order(3, &["CLUSTER", "RESET", "HARD"]);
    assert_eq!(cluster.members(0).len(), 3);
    assert_keys(&cluster, "1");

    // The first primary leaves its slots to its replica.
    for node in [0, 1] {
        cluster.order(node, &["FLUSHALL"]);
    }
    for node in 0..3 {
        let id = cluster.id(node);
        cluster.order(node, &["CLUSTER", "RESET", "HARD"]);
        assert_ne!(cluster.id(node), id);
        assert_eq!(cluster.info(node, "cluster_slots_assigned").as_deref(), Some("0"));
    }
    (1..4).for_each(|node| assert_eq!(meet(&cluster, node, 0), Value::ok()));
    cluster.order(3, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    cluster.order(1, &["CLUSTER", "REPLICATE", &cluster.id(3)]);
    cluster.wait_until_healthy();
    assert_eq!(ask(&cluster, 3, "DBSIZE"), Value::Integer(0));
    write_keys(&cluster, "2");
    cluster.order(1, &["CLUSTER", "FAILOVER"]);
    assert_keys(&cluster, "2");
}
