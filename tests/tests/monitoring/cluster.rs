//! What the port shows of a cluster, through its formation, failovers and moves.

use slotraft_tests::{Cluster, wait_until};

use super::{Monitor, health, monitored};

/// A cluster whose first nodes have a metrics port.
pub fn watched<const N: usize>(primaries: usize, replicas: usize) -> (Cluster, [Monitor; N]) {
    // A node that is killed is noticed at once, so the long timeouts only prevent false alarms.
    let flags = ["--cluster-node-timeout", "5000", "--replica-ack-timeout", "5000"];
    let flags =
        [&flags[..], &["--cluster-enabled", "yes", "--enable-debug-command", "yes"]].concat();
    let mut cluster = Cluster::form(primaries, replicas, &flags);
    let monitors = std::array::from_fn(|_| Monitor::new());
    for (node, monitor) in cluster.nodes.iter_mut().zip(&monitors) {
        node.set_flags(&[&flags[..], &["--metrics-port", &monitor.port()]].concat());
    }
    cluster.restart_all();
    cluster.wait_until_healthy();
    (cluster, monitors)
}

#[test]
fn a_node_is_ready_once_its_cluster_has_slots() {
    let (server, monitor) = monitored(&["--cluster-enabled", "yes"]);
    assert_eq!(monitor.wait_for_text("/readyz", "not yet in a cluster that has slots").status, 503);
    monitor.wait_for_text("/", "16,384 slots not served");
    monitor.wait_for_metric(r#"cluster_slots{state="unassigned"} 16384"#);
    server.client().call(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).unwrap();
    assert_eq!(monitor.wait_for_text("/readyz", "ok").status, 200);
    assert_eq!(monitor.wait_for_text("/stoppablez", "the only in-sync copy").status, 503);
    monitor.wait_for_text("/", "Healthy");
    let failovers = monitor.get("/metrics").metric(r#"failovers_total{cause="last_resort"}"#);
    assert_eq!(failovers, 0.0);
}

#[test]
fn failovers_show_in_checks_metrics_and_the_page() {
    let (mut cluster, monitors) = watched::<3>(1, 2);
    let address =
        |cluster: &Cluster, node: usize| format!("127.0.0.1:{}", cluster.nodes[node].port());
    let old = cluster.copies("key")[0];
    monitors.iter().for_each(|monitor| drop(monitor.wait_for_text("/stoppablez", "ok")));
    monitors[old].wait_for_metric("shard_in_sync_copies 3");
    let count = |node: usize, cause: &str| {
        monitors[node].get("/metrics").metric(&format!("failovers_total{{cause=\"{cause}\"}}"))
    };
    let failures = [0, 1, 2].map(|node| count(node, "failure"));

    cluster.nodes[old].kill();
    let (witness, mut new) = ((old + 1) % 3, old);
    wait_until("another node leads", || {
        new = cluster.copies_seen_by(witness, "key").map_or(old, |copies| copies[0]);
        new != old
    });
    let change = format!("{} → {}", address(&cluster, old), address(&cluster, new));
    let (monitor, replica) = (&monitors[new], 3 - old - new);
    monitor.wait_for_text("/", &change);
    monitor.wait_for_text("/", "Serving, with 1 node down");
    assert_eq!(count(new, "failure"), failures[new] + 1.0);
    let labels = format!(
        "{{replica=\"{}\",address=\"{}\"}}",
        cluster.id(replica),
        address(&cluster, replica)
    );
    for line in [
        "primary 1",
        "shard_copies 3",
        "shard_in_sync_copies 2",
        "raft_voters_up 2",
        "raft_has_leader 1",
        "log_unapplied_bytes 0",
        r#"cluster_nodes{state="failed"} 1"#,
        r#"cluster_slots{state="up"} 16384"#,
        &format!("replica_in_sync{labels} 1"),
        &format!("replica_lag_bytes{labels} 0"),
        &format!("address=\"{}\"}} 0", address(&cluster, old)),
    ] {
        monitor.wait_for_text("/metrics", &format!("{line}\n"));
    }
    monitor.wait_for_text("/readyz", "ok");
    let port = cluster.nodes[replica].port().to_string();
    let needed = (1, "slotraft: not stoppable: needed for a majority of Raft's voters".into());
    wait_until("the replica is needed", || health(&["stoppable", "--port", &port]) == needed);

    // A replica that confirms nothing lags by what was written.
    cluster.nodes[old].restart();
    monitors[old].wait_for_text("/stoppablez", "ok");
    cluster.wait_until_healthy();
    let lag = format!("replica_lag_bytes{labels}");
    let mut writer = cluster.nodes[new].client();
    cluster.nodes[replica].freeze();
    writer.send(&["SET", "key", &"v".repeat(1000)]).unwrap();
    wait_until("the replica lags", || monitor.get("/metrics").metric(&lag) > 1000.0);
    cluster.nodes[replica].wake();
    assert!(writer.receive().unwrap().is_ok());

    cluster.wait_until_healthy();
    wait_until("the old primary leads again", || {
        cluster.ask(old, &["CLUSTER", "FAILOVER"]);
        count(new, "planned") > 0.0
    });
    monitor.wait_for_text("/", "Healthy");
}

#[test]
fn a_replica_without_its_primary_is_not_ready() {
    let (mut cluster, monitors) = watched::<2>(1, 1);
    let primary = cluster.copies("key")[0];
    let monitor = &monitors[1 - primary];
    monitor.wait_for_text("/readyz", "ok");
    cluster.order(1 - primary, &["CONFIG", "SET", "cluster-replica-no-failover", "yes"]);
    cluster.nodes[primary].kill();
    assert_eq!(monitor.wait_for_text("/readyz", "not connected to its primary").status, 503);
    assert_eq!(monitor.get("/livez").status, 200);
    monitor.wait_for_text("/", "16,384 slots not served");
}

#[test]
fn moves_and_other_nodes_show_on_one_port() {
    let (cluster, [monitor]) = watched(2, 0);
    let _clients = Vec::from_iter((0..77).map(|_| cluster.nodes[1].client()));
    monitor.wait_for_text("/", "<td class=\"figure\">77</td>");

    let before = monitor.get("/metrics");
    assert!(before.metric("raft_term") >= 1.0);
    cluster.order(0, &["DEBUG", "PAUSE-MOVES", "stopped"]);
    let started = cluster.ask(1, &["CLUSTER", "MIGRATION", "IMPORT", "0", "99"]);
    assert!(started.is_none_or(|reply| reply.error().is_none()));
    monitor.wait_for_metric("moves_open_slots 100");
    monitor.wait_for_text("/", "1 under way");
    cluster.order(0, &["DEBUG", "PAUSE-MOVES", "none"]);
    monitor.wait_for_metric(r#"moves_total{outcome="completed"} 1"#);
    monitor.wait_for_metric("moves_open 0");
    assert!(
        monitor.get("/metrics").metric("raft_applied_index") > before.metric("raft_applied_index")
    );
    monitor.wait_for_metric("shard_slots 8092");
    monitor.wait_for_text("/", "completed");
}
