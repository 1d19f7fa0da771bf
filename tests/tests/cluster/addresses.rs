//! Nodes that all come back somewhere else.

use std::fs;

use slotraft_tests::{Cluster, Server, Value, tools};

use crate::{assert_keys, meet, voters, write_keys};

/// The same folders under new ports, not started.
fn relocate(mut old: Cluster) -> Cluster {
    old.nodes.iter_mut().for_each(Server::kill);
    let nodes = old.nodes.iter().map(|node| {
        let moved = Server::prepare(tools::slotraft(), &["--cluster-enabled", "yes"]);
        fs::rename(node.dir(), moved.dir()).unwrap();
        moved
    });
    Cluster { nodes: nodes.collect() }
}

#[track_caller]
fn assert_reunited(cluster: &Cluster) {
    assert_keys(cluster, "kept");
    slotraft_tests::wait_until("every node is listed at its new port", || {
        let members = cluster.members(0);
        let port = |node| members.get(&cluster.id(node))?.get("port")?.integer();
        (0..cluster.nodes.len()).all(|node| port(node) == Some(cluster.nodes[node].port().into()))
    });
    cluster.wait_until_healthy();
}

#[test]
fn one_seed_is_enough_even_if_it_has_no_vote() {
    let cluster = Cluster::form(2, 1, &[]);
    write_keys(&cluster, "kept");
    let seed = (0..4).find(|node| !voters(&cluster, 0).contains(node)).unwrap();
    let mut cluster = relocate(cluster);
    let seed = format!("localhost:{}", cluster.nodes[seed].port());
    for node in &mut cluster.nodes {
        node.set_flags(&["--cluster-enabled", "yes", "--cluster-nodes", &seed]);
    }
    cluster.restart_all();
    assert_reunited(&cluster);
}

#[test]
fn meet_does_as_well_as_a_seed() {
    let cluster = Cluster::form(3, 0, &[]);
    write_keys(&cluster, "kept");
    let mut cluster = relocate(cluster);
    cluster.restart_all();
    for node in [1, 2] {
        assert_eq!(meet(&cluster, node, 0), Value::ok());
    }
    assert_reunited(&cluster);
}

/// `127.2` and `127.1` are names to the server, so it has to learn its host from its peers.
#[test]
#[cfg(target_os = "linux")]
fn a_learned_host_is_learned_again() {
    let mut cluster = Cluster::unformed(2, &["--bind", "127.1", "127.2"]);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let (id, port) = (cluster.id(0), cluster.nodes[0].port().to_string());
    cluster.order(1, &["CLUSTER", "MEET", "127.0.0.2", &port]);
    cluster.order(1, &["CLUSTER", "REPLICATE", &id]);
    crate::wait_to_see(&cluster, 1, &id, "host", "127.0.0.2");
    write_keys(&cluster, "kept");

    cluster.nodes[0].set_flags(&["--cluster-enabled", "yes", "--bind", "127.1"]);
    cluster.nodes[0].restart();
    crate::wait_to_see(&cluster, 1, &id, "host", "127.0.0.1");
    assert_reunited(&cluster);
}
