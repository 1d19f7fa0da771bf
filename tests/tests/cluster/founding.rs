//! Clusters that form themselves from `cluster-nodes`.

use std::collections::BTreeSet;

use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

use crate::{KEYS, NO_HOST, ask, assert_error, assert_keys, insist, seen, wait_to_see, write_keys};

fn formed(count: usize, replicas: usize, flags_of: impl Fn(usize) -> String) -> Cluster {
    let mut cluster = Cluster::listed(count, replicas, flags_of);
    cluster.restart_all();
    cluster.wait_until_healthy();
    cluster
}

#[test]
fn it_forms_once_all_are_up_across_zones_and_later_starts_change_nothing() {
    // Taken in the listed order, the copies of a shard would share a zone.
    let flags = |node| format!("--availability-zone z{} {}", node % 3, NO_HOST.join(" "));
    let mut cluster = Cluster::listed(6, 1, flags);
    cluster.nodes[..5].iter_mut().for_each(Server::restart);
    let last = cluster.nodes[5].port() + 10_000;
    wait_until("only the last is missed", || {
        cluster.nodes[0].log().contains(&format!("127.0.0.1:{last}"))
    });
    assert_eq!(cluster.members(0).len(), 1);
    cluster.nodes[5].restart();
    cluster.wait_until_healthy();
    let shards = |cluster: &Cluster| KEYS.map(|key| BTreeSet::from_iter(cluster.copies(key)));
    for shard in shards(&cluster) {
        assert_eq!(BTreeSet::from_iter(shard.iter().map(|node| node % 3)).len(), 2, "{shard:?}");
    }

    write_keys(&cluster, "kept");
    let before = shards(&cluster);
    cluster.restart_all();
    assert_keys(&cluster, "kept");
    wait_until("the shards are as they were", || shards(&cluster) == before);
}

#[test]
#[cfg(target_os = "linux")]
fn copies_go_to_different_hosts() {
    let host = |node: usize| format!("127.0.0.{}", 2 + node % 2);
    let cluster =
        formed(4, 1, |it| format!("--bind 127.0.0.1 {0} --cluster-announce-ip {0}", host(it)));
    for key in KEYS {
        let hosts =
            cluster.copies(key).into_iter().map(|it| seen(&cluster, 0, &cluster.id(it), "host"));
        assert_eq!(BTreeSet::from_iter(hosts), BTreeSet::from([Some(host(0)), Some(host(1))]));
    }
}

#[test]
fn a_wiped_first_node_takes_its_old_place_under_a_new_id_and_refills() {
    let mut cluster = formed(4, 1, |_| String::new());
    write_keys(&cluster, "kept");
    cluster.wait_until_healthy();
    let (old, shard) = (cluster.id(0), ask(&cluster, 0, "CLUSTER MYSHARDID"));
    cluster.wipe(0);
    cluster.nodes[0].restart();
    let new = cluster.id(0);
    assert_ne!(new, old);
    assert_keys(&cluster, "kept");
    wait_until("the old id is gone", || {
        let members = cluster.members(1);
        members.len() == 4 && members.contains_key(&new)
    });
    cluster.wait_until_healthy();
    assert_eq!(ask(&cluster, 0, "CLUSTER MYSHARDID"), shard);
    cluster.order(0, &["CLUSTER", "FAILOVER"]);
    assert_eq!(ask(&cluster, 0, "GET bar"), Value::bulk("kept"));
}

#[test]
fn a_wiped_only_copy_serves_nothing_until_it_is_told_to() {
    let mut cluster = formed(3, 0, |_| String::new());
    write_keys(&cluster, "lost");
    let old = cluster.id(0);
    cluster.wipe(0);
    cluster.nodes[0].restart();
    wait_to_see(&cluster, 0, &cluster.id(0), "role", "replica");
    assert_eq!(seen(&cluster, 1, &old, "role").as_deref(), Some("primary"));
    wait_until("the slot is down", || {
        let reply = ask(&cluster, 0, "GET bar");
        reply.error().expect("an empty copy answered").starts_with("CLUSTERDOWN")
    });
    cluster.order(0, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    assert_eq!(insist(&cluster, &["GET", "bar"]), Value::Null);
    wait_until("the old id is gone", || !cluster.members(1).contains_key(&old));
}

#[test]
fn a_node_that_has_lost_only_its_raft_log_does_not_start() {
    let mut node = Server::start(&["--cluster-enabled", "yes"]);
    node.kill();
    let files = std::fs::read_dir(node.dir().join("cluster-state")).unwrap();
    let log = files.map(|it| it.unwrap().path()).find(|it| it.extension() == Some("log".as_ref()));
    std::fs::remove_file(log.unwrap()).unwrap();
    assert!(node.fail_to_start().contains("the Raft log is gone"));
}

#[test]
fn a_listed_node_that_holds_keys_keeps_the_cluster_from_forming() {
    let mut cluster = Cluster::listed(2, 1, |_| String::new());
    let lone = Server::start(&[]);
    for command in ["SET foo kept", "SAVE"] {
        assert_eq!(crate::call(&mut lone.client(), command), Value::ok());
    }
    std::fs::copy(lone.dir().join("dump.rdb"), cluster.nodes[1].dir().join("dump.rdb")).unwrap();
    cluster.restart_all();
    wait_until("it says why", || cluster.nodes[0].log().contains("has slots or keys"));
    assert_eq!(ask(&cluster, 1, "DBSIZE"), Value::Integer(1));
    assert_eq!(cluster.members(0).len(), 1);
}

#[test]
fn a_node_that_was_reset_stays_out() {
    let mut cluster = formed(3, 2, |_| String::new());
    let replica = cluster.copies("foo")[1];
    cluster.order(replica, &["CLUSTER", "RESET", "HARD"]);
    cluster.nodes[replica].restart();
    // A fresh node would have joined by the time that another has, which started later.
    let seed = format!("127.0.0.1:{}", cluster.nodes[cluster.copies("foo")[0]].port());
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes", "--cluster-nodes", &seed]));
    wait_until("the new node has joined", || cluster.members(3).len() > 1);
    assert_eq!([replica, 3].map(|node| cluster.members(node).len()), [1, 3]);
    assert_error(ask(&cluster, replica, "GET foo"), "not served");
}

#[test]
fn a_lone_seed_forms_a_cluster_but_not_a_second_one_after_a_wipe() {
    let mut cluster = formed(1, 0, |_| String::new());
    let seed = format!("127.0.0.1:{}", cluster.nodes[0].port());
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes", "--cluster-nodes", &seed]));
    wait_until("the other node has joined", || cluster.members(1).len() == 2);
    cluster.wipe(0);
    cluster.nodes[0].restart();
    wait_until("it holds back", || cluster.nodes[0].log().contains("an existing cluster dial"));
    assert_error(ask(&cluster, 0, "GET foo"), "not served");
}

#[test]
fn a_list_that_cannot_work_stops_the_start() {
    let mut node = Server::prepare(tools::slotraft(), &[]);
    let own = format!("127.0.0.1:{}", node.port());
    let twice = format!("{own},{own}");
    for (list, replicas, complaint) in [
        ("127.0.0.1", "0", "is not host:port"),
        (twice.as_str(), "0", "is listed twice"),
        (own.as_str(), "1", "at least 2"),
    ] {
        node.set_flags(&[
            "--cluster-enabled",
            "yes",
            "--cluster-nodes",
            list,
            "--cluster-replicas",
            replicas,
        ]);
        let said = node.fail_to_start();
        assert!(said.contains(complaint), "{said}");
    }
}
