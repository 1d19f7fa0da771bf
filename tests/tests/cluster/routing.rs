//! Which node serves a key, and what clients are told when none does.

use slotraft_tests::{Cluster, Value, wait_until};

use crate::{HIGH_KEY, LOW_KEY, MIDDLE_KEY, ask, call, error, moved};

const DOWN: &str = "CLUSTERDOWN The cluster is down";

#[test]
fn every_other_node_redirects_to_a_keys_primary() {
    let cluster = Cluster::of_six(&[]);
    for key in [LOW_KEY, MIDDLE_KEY, HIGH_KEY] {
        let primary = cluster.copies(key)[0];
        let (write, read) = (format!("MSET {key} 1 {{{key}}}x 2"), format!("GET a{{{key}}}"));
        for node in 0..cluster.nodes.len() {
            let expected = match node == primary {
                true => [Value::ok(), Value::Null],
                false => [moved(&cluster, key, primary), moved(&cluster, key, primary)],
            };
            assert_eq!([&write, &read].map(|command| ask(&cluster, node, command)), expected);
            assert_eq!(
                ask(&cluster, node, &format!("MGET {key} elsewhere")),
                error("CROSSSLOT Keys in request don't hash to the same slot")
            );
        }
        assert_eq!(ask(&cluster, primary, "DBSIZE"), Value::Integer(2));
    }
}

#[test]
fn a_replica_serves_only_reads_of_its_own_slots_and_only_when_asked() {
    let cluster = Cluster::form(2, 1, &[]);
    let [primary, replica] = cluster.copies(HIGH_KEY)[..] else { panic!("expected two copies") };
    let mut writer = cluster.nodes[primary].client();
    assert_eq!(call(&mut writer, "SET foo 1"), Value::ok());
    assert_eq!(call(&mut writer, "WAIT 1 0"), Value::Integer(1));

    let (mut reader, redirect) = (cluster.nodes[replica].client(), moved(&cluster, "foo", primary));
    for (command, expected) in [
        ("GET foo", redirect.clone()),
        ("READONLY", Value::ok()),
        ("GET foo", Value::bulk("1")),
        ("SET foo 2", redirect.clone()),
        ("GET bar", moved(&cluster, "bar", cluster.copies("bar")[0])),
        ("FLUSHALL", error("READONLY You can't write against a read only replica.")),
        ("READWRITE", Value::ok()),
        ("GET foo", redirect),
        ("DBSIZE", Value::Integer(1)),
        ("CLUSTER COUNTKEYSINSLOT 12182", Value::Integer(1)),
    ] {
        assert_eq!(call(&mut reader, command), expected, "{command}");
    }
}

#[test]
fn an_unassigned_slot_stops_the_others_only_if_full_coverage_is_required() {
    for (required, expected) in [("no", Value::ok()), ("yes", error(DOWN))] {
        let cluster = Cluster::unformed(1, &["--cluster-require-full-coverage", required]);
        cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "9999"]);
        assert_eq!(ask(&cluster, 0, "SET foo 1"), error("CLUSTERDOWN Hash slot not served"));
        assert_eq!(ask(&cluster, 0, "SET bar 1"), expected);
        assert_eq!(ask(&cluster, 0, "CLUSTER INFO").field("cluster_state"), Some("fail"));

        cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "10000", "16383"]);
        cluster.order(0, &["SET", "foo", "1"]);
        cluster.order(0, &["SET", "bar", "1"]);
        assert_eq!(ask(&cluster, 0, "CLUSTER INFO").field("cluster_state"), Some("ok"));
    }
}

#[test]
fn a_dead_shard_keeps_its_slots_and_stops_the_others_only_if_full_coverage_is_required() {
    let mut cluster = Cluster::form(3, 0, &[]);
    let (dead, slots) = (cluster.id(2), ask(&cluster, 0, "CLUSTER SLOTS"));
    cluster.order(2, &["SET", HIGH_KEY, "kept"]);
    cluster.nodes[2].kill();
    wait_until("the shard has failed", || {
        cluster.info(0, "cluster_slots_fail").as_deref() == Some("5462")
    });
    assert_eq!(ask(&cluster, 0, "CLUSTER SLOTS"), slots);
    let nodes = ask(&cluster, 0, "CLUSTER NODES");
    let line = nodes.text().unwrap().lines().find(|line| line.starts_with(&dead)).unwrap();
    assert!(line.contains(" master,fail - ") && line.ends_with(" disconnected 10922-16383"));
    assert_eq!(ask(&cluster, 0, "GET foo"), error(DOWN));
    assert_eq!(ask(&cluster, 0, "CLUSTER INFO").field("cluster_state"), Some("ok"));
    cluster.order(0, &["SET", LOW_KEY, "served"]);

    cluster.order(0, &["CONFIG", "SET", "cluster-require-full-coverage", "yes"]);
    assert_eq!(ask(&cluster, 0, "CLUSTER INFO").field("cluster_state"), Some("fail"));
    wait_until("the live shard stops", || ask(&cluster, 0, "GET bar") == error(DOWN));

    cluster.nodes[2].restart();
    cluster.wait_until_healthy();
    assert_eq!(ask(&cluster, 0, "GET bar"), Value::bulk("served"));
    assert_eq!(ask(&cluster, 2, "GET foo"), Value::bulk("kept"));
}
