//! `CLUSTER MEET`, and what else may knock on the bus port. A refusal leaves both sides as they were.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use slotraft_tests::port::Ports;
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Cluster, Value, wait_until};

use crate::{
    NO_HOST, ask, assert_error, assert_keys, call, error, insist, meet, moved, write_keys,
};

#[track_caller]
fn assert_known_nodes(cluster: &Cluster, expected: &str) {
    for node in 0..cluster.nodes.len() {
        let info = ask(cluster, node, "CLUSTER INFO");
        assert_eq!(info.field("cluster_known_nodes"), Some(expected), "on node {node}");
    }
}

#[test]
fn the_empty_node_joins_whichever_is_told_to_meet() {
    let cluster = Cluster::unformed(3, NO_HOST);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "9999"]);
    cluster.order(0, &["SET", "bar", "kept"]);
    cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "10000", "16383"]);
    let ids = [0, 1, 2].map(|node| cluster.id(node));

    // The last two are between nodes that already know each other.
    for (node, other) in [(0, 1), (2, 1), (0, 2), (0, 0)] {
        assert_eq!(meet(&cluster, node, other), Value::ok());
    }
    assert_known_nodes(&cluster, "3");
    assert_eq!([0, 1, 2].map(|node| cluster.id(node)), ids);
    assert_eq!(ask(&cluster, 0, "GET bar"), Value::bulk("kept"));
    assert_eq!(ask(&cluster, 2, "GET foo"), moved(&cluster, "foo", 1));
    cluster.order(1, &["SET", "foo", "1"]);
}

#[track_caller]
fn meet_at_once(cluster: &Cluster, pairs: &[(usize, usize)]) {
    let mut clients = Vec::from_iter(pairs.iter().map(|&(node, _)| cluster.nodes[node].client()));
    for (client, &(_, other)) in clients.iter_mut().zip(pairs) {
        let port = cluster.nodes[other].port().to_string();
        client.send(&["CLUSTER", "MEET", "127.0.0.1", &port]).unwrap();
    }
    for (mut client, pair) in clients.into_iter().zip(pairs) {
        assert_eq!(client.receive().unwrap(), Value::ok(), "{pair:?}");
    }
}

#[test]
fn nodes_may_all_meet_at_once_in_any_pattern() {
    let ring = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)];
    let star = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 0), (2, 0)];
    let pairs = [(0, 1), (1, 0), (2, 3), (3, 2), (1, 3), (4, 2)];
    for pattern in [&ring[..], &star, &pairs] {
        let cluster = Cluster::unformed(5, NO_HOST);
        cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "0", "4999"]);
        cluster.order(3, &["CLUSTER", "ADDSLOTSRANGE", "5000", "9999"]);
        meet_at_once(&cluster, pattern);
        cluster.order(4, &["CLUSTER", "ADDSLOTSRANGE", "10000", "16383"]);
        cluster.wait_until_healthy();
        assert_known_nodes(&cluster, "5");
        assert_eq!(crate::KEYS.map(|key| cluster.copies(key)), [[3], [3], [4]]);
    }
}

/// Nodes 0 and 1 are a shard with the low slots. Nodes 2 to 4 are a cluster with the others, in which
/// node 3 replicates node 2.
fn two_clusters() -> Cluster {
    let cluster = Cluster::unformed(5, &[]);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "9999"]);
    cluster.order(2, &["CLUSTER", "ADDSLOTSRANGE", "10000", "16383"]);
    meet_at_once(&cluster, &[(1, 0), (3, 2), (4, 2)]);
    cluster.order(1, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
    cluster.order(3, &["CLUSTER", "REPLICATE", &cluster.id(2)]);
    cluster
}

#[test]
fn clusters_of_several_nodes_merge_unless_both_hold_keys() {
    let cluster = two_clusters();
    cluster.order(0, &["SET", "bar", "kept"]);
    cluster.order(2, &["SET", "foo", "kept"]);
    for (node, other) in [(1, 4), (4, 1)] {
        assert_error(meet(&cluster, node, other), "Both clusters hold keys");
    }
    assert_eq!(ask(&cluster, 2, "GETDEL foo"), Value::bulk("kept"));

    // The larger cluster has to move, and neither of these nodes leads anything.
    assert_eq!(meet(&cluster, 1, 3), Value::ok());
    cluster.wait_until_healthy();
    assert_known_nodes(&cluster, "5");
    let copies = ["bar", "foo"].map(|key| BTreeSet::from_iter(cluster.copies(key)));
    assert_eq!(copies, [[0, 1].into(), [2, 3].into()]);
    assert_eq!(insist(&cluster, &["GET", "bar"]), Value::bulk("kept"));
}

#[test]
fn a_node_that_was_down_follows_its_cluster_into_another() {
    let mut cluster = two_clusters();
    cluster.order(0, &["SET", "bar", "stays"]);
    wait_until("three nodes vote", || {
        cluster.info(2, "cluster_raft_voters").as_deref() == Some("3")
    });
    cluster.nodes[3].kill();
    assert_eq!(meet(&cluster, 2, 0), Value::ok());
    write_keys(&cluster, "missed");
    cluster.nodes[3].restart();
    cluster.wait_until_healthy();
    cluster.nodes[2].kill();
    assert_keys(&cluster, "missed");
}

#[test]
fn a_copy_of_a_folder_cannot_join_beside_the_original() {
    let mut cluster = Cluster::unformed(3, &[]);
    cluster.nodes[1].kill();
    cluster.wipe(2);
    let [original, copy] = [1, 2].map(|node| cluster.nodes[node].dir());
    assert!(
        Command::new("cp").arg("-R").arg(original.join(".")).arg(copy).status().unwrap().success()
    );
    cluster.restart_all();
    assert_eq!(meet(&cluster, 1, 0), Value::ok());
    wait_until("the copy is refused", || {
        meet(&cluster, 2, 0).error().is_some_and(|it| it.contains("Both clusters list node"))
    });
    assert_eq!(cluster.info(2, "cluster_known_nodes").as_deref(), Some("1"));
}

#[test]
fn an_unreachable_address_is_named_in_the_error() {
    let (cluster, unused) = (Cluster::unformed(1, &[]), Ports::reserve(1));
    let port = unused.first();
    for (ports, dialled) in [(port.to_string(), port + 10_000), (format!("1 {port}"), port)] {
        let reply = ask(&cluster, 0, &format!("CLUSTER MEET 127.0.0.1 {ports}"));
        let expected = format!("ERR Cannot reach the cluster bus at 127.0.0.1:{dialled}: ");
        assert!(reply.error().is_some_and(|text| text.starts_with(&expected)), "{reply}");
    }
    assert_known_nodes(&cluster, "1");
}

#[test]
fn nodes_with_overlapping_slots_stay_apart() {
    let cluster = Cluster::unformed(2, &[]);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "9000"]);
    cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "9000", "16383"]);
    let slots = || [0, 1].map(|node| ask(&cluster, node, "CLUSTER SLOTS"));
    let before = slots();
    let refusal = "ERR Both clusters claim slot 9000, so neither can join the other";
    assert_eq!(meet(&cluster, 0, 1), error(refusal));
    assert_eq!(meet(&cluster, 1, 0), error(refusal));
    assert_known_nodes(&cluster, "1");
    assert_eq!(slots(), before);
    cluster.order(0, &["SET", "bar", "1"]);
    cluster.order(1, &["SET", "foo", "1"]);
}

#[test]
fn nodes_that_both_hold_keys_stay_apart_until_one_is_emptied() {
    let cluster = Cluster::unformed(2, &[]);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "9999"]);
    cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "10000", "16383"]);
    cluster.order(0, &["SET", "bar", "0"]);
    cluster.order(1, &["SET", "foo", "1"]);
    let refusal = "ERR Both clusters hold keys, so neither can join the other";
    assert_eq!(meet(&cluster, 0, 1), error(refusal));
    assert_eq!(meet(&cluster, 1, 0), error(refusal));
    assert_known_nodes(&cluster, "1");
    assert_eq!(ask(&cluster, 1, "GETDEL foo"), Value::bulk("1"));

    assert_eq!(meet(&cluster, 0, 1), Value::ok());
    assert_known_nodes(&cluster, "2");
    assert_eq!(ask(&cluster, 0, "GET bar"), Value::bulk("0"));
}

/// What the node says before it hangs up.
#[track_caller]
fn knock(bus_port: u16, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, bus_port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let mut answer = vec![];
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
    }
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn junk_on_the_bus_closes_only_its_own_connection() {
    let cluster = Cluster::form(1, 1, &[]);
    let mut client = cluster.nodes[0].client();
    let greeting = |message_size: u32, payload_size: u64, message: &[u8]| {
        // The zeros are the caller's random number and its two proofs.
        let opening = [&b"SLOTRAFT\x02"[..], &[0; 96]].concat();
        [&opening, &message_size.to_be_bytes()[..], &payload_size.to_be_bytes(), message].concat()
    };
    for node in &cluster.nodes {
        let bus_port = node.port() + 10_000;
        assert!(knock(bus_port, b"SLOTRAFT\xff").contains("the version of the bus"));
        knock(bus_port, b"*1\r\n$4\r\nPING\r\n");
        knock(bus_port, &greeting(u32::MAX, 0, b""));
        knock(bus_port, &greeting(4, 0, b"\xff\xff\xff\xff"));
        knock(bus_port, &greeting(1, u64::MAX, b"\0"));
    }
    assert_eq!(call(&mut client, "SET foo 1"), Value::ok());
    assert_eq!(call(&mut client, "WAIT 1 0"), Value::Integer(1));
    assert_known_nodes(&cluster, "2");
}
