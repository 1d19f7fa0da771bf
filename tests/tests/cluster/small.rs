//! Clusters of one and two nodes, which cannot fail over by themselves but must otherwise work.

use slotraft_tests::{Cluster, Value, wait_until};

use crate::{NO_HOST, ask, moved};

#[test]
fn one_node_with_all_slots_serves_and_survives_a_crash() {
    let mut cluster = Cluster::unformed(1, NO_HOST);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    cluster.order(0, &["SET", "foo", "kept"]);
    // It has met nobody, and must still name a host that clients can dial.
    let (id, port) = (cluster.id(0), cluster.nodes[0].port());
    let slots = format!(r#"[[0, 16383, ["127.0.0.1", {port}, "{id}", []]]]"#);
    assert_eq!(ask(&cluster, 0, "CLUSTER SLOTS").to_string(), slots);
    let nodes = ask(&cluster, 0, "CLUSTER NODES");
    assert!(nodes.text().unwrap().starts_with(&format!("{id} 127.0.0.1:{port}@")), "{nodes}");

    cluster.restart_all();
    assert_eq!(ask(&cluster, 0, "CLUSTER SLOTS").to_string(), slots);
    assert_eq!(ask(&cluster, 0, "GET foo"), Value::bulk("kept"));
    cluster.order(0, &["SET", "foo", "changed"]);
}

#[test]
fn a_pair_hands_over_there_and_back() {
    let cluster = Cluster::form(1, 1, &[]);
    let rounds: [(_, _, &[_]); 3] = [(0, 1, &[]), (1, 0, &[]), (0, 1, &["FORCE"])];
    for (count, (old, new, options)) in (1..).zip(rounds) {
        assert_eq!(ask(&cluster, old, "INCR foo"), Value::Integer(count));
        cluster.order(new, &[&["CLUSTER", "FAILOVER"], options].concat());
        assert_eq!(ask(&cluster, new, "GET foo"), Value::bulk(count.to_string()));
        assert_eq!(ask(&cluster, old, "GET foo"), moved(&cluster, "foo", new));
        cluster.wait_until_healthy();
        assert_eq!(cluster.copies("foo"), [new, old]);
        // The only vote follows the office, so that the primary can go on without its replica.
        wait_until("the new primary leads Raft", || cluster.raft_leader() == new);
    }
}

#[test]
fn a_replica_is_listed_for_reading_only_while_it_is_in_sync() {
    let mut cluster = Cluster::form(1, 1, &[]);
    assert_eq!(cluster.info(0, "cluster_in_sync_copies").as_deref(), Some("2"));
    cluster.nodes[1].kill();
    wait_until("the primary goes on alone", || {
        cluster.info(0, "cluster_in_sync_copies").as_deref() == Some("1")
            && ask(&cluster, 0, "CLUSTER SHARDS").to_string().contains(r#""health", "fail""#)
    });
    assert_eq!(cluster.copies("foo"), [0]);
    cluster.order(0, &["SET", "foo", "missed"]);

    cluster.nodes[1].restart();
    cluster.wait_until_healthy();
    assert_eq!(cluster.copies("foo"), [0, 1]);
    cluster.order(1, &["CLUSTER", "FAILOVER"]);
    assert_eq!(ask(&cluster, 1, "GET foo"), Value::bulk("missed"));
}
