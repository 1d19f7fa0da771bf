//! Faults on real processes, under concurrent writers. No acknowledged write may be lost, and the
//! cluster must heal by itself. Settings are the defaults unless a test says otherwise.

mod syncs;

use std::time::Duration;

use slotraft_tests::server::PATIENCE;
use slotraft_tests::writers::{TAGS, Writers};
use slotraft_tests::{Cluster, Value, wait_until};

const KEY: &str = TAGS[0];
const TIMEOUT: Duration = Duration::from_secs(2);

/// The primary and the replica of [`KEY`]'s shard.
fn pair(cluster: &Cluster) -> (usize, usize) {
    let mut copies = vec![];
    wait_until("the shard has two copies", || {
        copies = cluster.copies(KEY);
        copies.len() >= 2
    });
    (copies[0], copies[1])
}

fn wait_for_promotion(cluster: &Cluster, node: usize) {
    wait_until("the replica is promoted", || {
        cluster.copies_seen_by(node, KEY).is_some_and(|it| it[0] == node)
    });
}

/// Every key of a node, with its value, read on the node itself.
fn contents(cluster: &Cluster, node: usize) -> Vec<(Value, Value)> {
    let mut client = cluster.nodes[node].client();
    client.call(&["READONLY"]).unwrap();
    let mut keys = client.call(&["KEYS", "*"]).unwrap().items().unwrap_or_default().to_vec();
    keys.sort();
    keys.iter().for_each(|key| client.send(&[b"GET", key.bytes().unwrap()]).unwrap());
    keys.into_iter().map(|key| (key, client.receive().unwrap())).collect()
}

/// Checks the writes, and that all copies of each shard end up the same.
fn finish(cluster: &Cluster, writers: Writers) -> Vec<String> {
    cluster.wait_until_healthy();
    let failures = writers.verify(cluster);
    for tag in TAGS {
        wait_until("all copies are equal", || {
            let copies =
                Vec::from_iter(cluster.copies(tag).into_iter().map(|node| contents(cluster, node)));
            copies.len() > 1
                && !copies[0].is_empty()
                && copies.iter().all(|copy| *copy == copies[0])
        });
    }
    failures
}

fn kill_the_primary(flags: &[&str]) {
    let mut cluster = Cluster::of_six(flags);
    let writers = Writers::start(&cluster);
    for _ in 0..2 {
        cluster.wait_until_healthy();
        let (primary, replica) = pair(&cluster);
        cluster.nodes[primary].kill();
        writers.wait_for_progress();
        cluster.nodes[primary].restart();
        cluster.wait_until_healthy();
        assert_eq!(pair(&cluster), (replica, primary), "the old primary is back as the replica");
    }
    finish(&cluster, writers);
}

#[test]
fn a_killed_primary_is_replaced_and_returns_as_a_replica() {
    kill_the_primary(&[]);
}

#[test]
fn the_same_with_everysec() {
    kill_the_primary(&["--appendfsync", "everysec"]);
}

#[test]
fn the_same_without_persistence() {
    kill_the_primary(&["--appendonly", "no", "--save", ""]);
}

/// The case in which asynchronous replication loses writes.
#[test]
fn a_primary_is_killed_just_after_its_replica_stalled() {
    let mut cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    cluster.nodes[replica].freeze();
    let mut client = cluster.nodes[primary].client();
    client.set_timeout(Duration::from_millis(200)).unwrap();
    // Normally it is still held. On a slow machine the replica may have been dropped first.
    let acknowledged = client.call(&["SET", KEY, "late"]).is_ok_and(|reply| reply.is_ok());
    cluster.nodes[primary].kill();
    cluster.nodes[replica].wake();
    wait_until("the replica leads, or knows that it may not", || {
        cluster.copies_seen_by(replica, KEY).is_some_and(|it| it[0] == replica)
            || cluster.info(replica, "cluster_my_in_sync").as_deref() == Some("0")
    });
    cluster.nodes[primary].restart();
    finish(&cluster, writers);
    assert!(!acknowledged || cluster.router(TIMEOUT).insist(&["GET", KEY]) == Value::bulk("late"));
}

#[test]
fn a_replica_that_was_left_behind_never_leads() {
    let mut cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    cluster.nodes[replica].freeze();
    writers.wait_for_progress();
    cluster.nodes[primary].kill();
    cluster.nodes[replica].wake();
    wait_until("the shard says that it is down", || {
        let reply = cluster.nodes[replica].client().call(&["GET", KEY]).unwrap();
        reply.error().expect("a stale copy answered").starts_with("CLUSTERDOWN")
    });
    cluster.nodes[primary].restart();
    finish(&cluster, writers);
    assert_eq!(pair(&cluster), (primary, replica));
}

#[test]
fn a_primary_woken_after_its_failover_serves_nothing() {
    let cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    let (lock, mut router) = (format!("{KEY}lock"), cluster.router(TIMEOUT));
    router.insist(&["SET", KEY, "old"]);
    let (mut reader, mut rival) =
        (cluster.nodes[primary].client(), cluster.nodes[primary].client());
    for client in [&mut reader, &mut rival] {
        client.call(&["PING"]).unwrap();
    }

    cluster.nodes[primary].freeze();
    wait_for_promotion(&cluster, replica);
    let mut winner = cluster.nodes[replica].client();
    wait_until("the new primary serves", || winner.call(&["SET", KEY, "new"]).unwrap().is_ok());
    assert_eq!(winner.call(&["SET", &lock, "winner", "NX"]).unwrap(), Value::ok());
    // These are waiting in its sockets when it wakes, before it can have heard any news.
    reader.send(&["GET", KEY]).unwrap();
    rival.send(&["SET", &lock, "rival", "NX"]).unwrap();
    cluster.nodes[primary].wake();

    for client in [&mut reader, &mut rival] {
        let reply = client.receive().unwrap();
        let refused = |error: &str| error.starts_with("MOVED") || error.starts_with("CLUSTERDOWN");
        assert!(reply.error().is_some_and(refused), "the woken primary answered {reply}");
    }
    finish(&cluster, writers);
    assert_eq!(router.insist(&["GET", &lock]), Value::bulk("winner"));
    assert_eq!(pair(&cluster), (replica, primary));
}

/// The primary executes writes that its replica never gets, and must undo them after the failover.
fn undo_uncommitted_writes(flags: &[&str]) {
    let flags =
        [flags, &["--replica-ack-timeout", "60000", "--cluster-node-timeout", "2000"]].concat();
    let cluster = Cluster::of_six(&flags);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    let end = || cluster.ask(primary, &["INFO"])?.field("master_repl_offset")?.parse::<u64>().ok();
    // Too large for the sockets' buffers, so the replica cannot get it while the primary is frozen.
    let command = slotraft_tests::client::encode(&["SET", KEY, &"x".repeat(20 << 20)]);
    let (most, last) = command.split_at(command.len() - 1);
    let mut client = cluster.nodes[primary].client();
    // It runs only within the lease that is left once the replica stops, which a slow machine can miss.
    wait_until("the write is executed, and cannot commit", || {
        cluster.nodes[replica].wake();
        cluster.wait_until_healthy();
        cluster.router(TIMEOUT).insist(&["DEL", KEY]);
        let Some(start) = end() else { return false };
        client.send_raw(most).unwrap();
        writers.wait_for_progress();
        cluster.nodes[replica].freeze();
        client.send_raw(last).unwrap();
        client.set_timeout(Duration::from_millis(5)).unwrap();
        let mut answered = false;
        wait_until("the write is executed or refused", || {
            answered = client.receive().is_ok();
            answered || end() > Some(start + most.len() as u64)
        });
        client.set_timeout(PATIENCE).unwrap();
        !answered
    });
    cluster.nodes[primary].freeze();
    cluster.nodes[replica].wake();
    wait_for_promotion(&cluster, replica);
    cluster.nodes[primary].wake();
    assert!(client.receive().is_err(), "a held reply must end in a closed connection");
    finish(&cluster, writers);
    assert_eq!(cluster.router(TIMEOUT).insist(&["EXISTS", KEY]), Value::Integer(0));
}

#[test]
fn a_deposed_primary_undoes_uncommitted_writes_from_its_log() {
    undo_uncommitted_writes(&[]);
}

#[test]
fn a_deposed_primary_without_a_log_undoes_them_from_a_snapshot() {
    undo_uncommitted_writes(&["--appendonly", "no"]);
}

#[test]
fn the_raft_leader_is_killed() {
    let mut cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    for _ in 0..2 {
        cluster.wait_until_healthy();
        let leader = cluster.raft_leader();
        cluster.nodes[leader].kill();
        writers.wait_for_progress();
        assert_ne!(cluster.raft_leader(), leader);
        cluster.nodes[leader].restart();
    }
    finish(&cluster, writers);
}

#[test]
fn a_killed_replica_is_dropped_and_catches_up_from_the_log() {
    let mut cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    let full_syncs = |cluster: &Cluster| {
        cluster.nodes[primary]
            .client()
            .call(&["INFO"])
            .unwrap()
            .field("sync_full")
            .unwrap()
            .to_owned()
    };
    let before = full_syncs(&cluster);
    cluster.nodes[replica].kill();
    writers.wait_for_progress();
    cluster.nodes[replica].restart();
    finish(&cluster, writers);
    assert_eq!(full_syncs(&cluster), before);
}

#[test]
fn a_replica_that_is_behind_the_backlog_catches_up_from_a_snapshot() {
    let mut cluster = Cluster::of_six(&["--repl-backlog-size", "16kb"]);
    let writers = Writers::start(&cluster);
    let (primary, replica) = pair(&cluster);
    cluster.nodes[replica].kill();
    cluster.router(TIMEOUT).insist(&["SET", KEY, &"x".repeat(100_000)]);
    cluster.nodes[replica].restart();
    cluster.wait_until_healthy();
    assert_eq!(cluster.nodes[replica].log().matches("Loading the primary's snapshot").count(), 2);
    // What it was sent must be on its disk too.
    cluster.nodes[primary].kill();
    cluster.nodes[replica].restart();
    writers.wait_for_progress();
    cluster.nodes[primary].restart();
    finish(&cluster, writers);
}

#[test]
fn a_primary_is_restarted_before_anyone_notices() {
    for flags in [&[][..], &["--appendonly", "no", "--save", ""]] {
        let mut cluster = Cluster::of_six(flags);
        let writers = Writers::start(&cluster);
        for _ in 0..2 {
            cluster.wait_until_healthy();
            let (primary, _) = pair(&cluster);
            cluster.nodes[primary].restart();
            writers.wait_for_progress();
        }
        finish(&cluster, writers);
    }
}

#[test]
fn all_six_are_killed_and_restarted() {
    for fsync in ["always", "everysec"] {
        let mut cluster = Cluster::of_six(&["--appendfsync", fsync]);
        let writers = Writers::start(&cluster);
        for _ in 0..2 {
            cluster.restart_all();
            writers.wait_for_progress();
        }
        finish(&cluster, writers);
    }
}

#[test]
fn rewrites_on_both_copies_survive_failovers() {
    let mut cluster = Cluster::of_six(&[
        "--auto-aof-rewrite-min-size",
        "1kb",
        "--auto-aof-rewrite-percentage",
        "1",
    ]);
    let writers = Writers::start(&cluster);
    for _ in 0..2 {
        cluster.wait_until_healthy();
        let (primary, replica) = pair(&cluster);
        for node in [primary, replica] {
            let rewrites = || cluster.nodes[node].log().matches("ms to rewrite the AOF").count();
            let before = rewrites();
            wait_until("the AOF is rewritten", || rewrites() > before);
        }
        cluster.nodes[primary].kill();
        cluster.nodes[replica].restart();
        cluster.nodes[primary].restart();
    }
    finish(&cluster, writers);
}

#[test]
fn a_shard_of_three_survives_the_loss_of_two() {
    let mut cluster = Cluster::form(2, 2, &[]);
    let writers = Writers::start(&cluster);
    let mut killed = vec![];
    for _ in 0..2 {
        let (primary, _) = pair(&cluster);
        cluster.nodes[primary].kill();
        killed.push(primary);
        writers.wait_for_progress();
    }
    killed.into_iter().for_each(|node| cluster.nodes[node].restart());
    finish(&cluster, writers);
}

#[test]
fn a_healthy_shard_serves_without_a_raft_quorum() {
    let mut cluster = Cluster::of_six(&[]);
    let (primary, replica) = pair(&cluster);
    (0..6)
        .filter(|node| ![primary, replica].contains(node))
        .for_each(|node| cluster.nodes[node].kill());
    wait_until("the others are missed", || cluster.nodes[primary].log().contains("+sdown"));
    let mut router = cluster.router(TIMEOUT);
    for turn in 0..200 {
        router.insist(&["SET", KEY, &turn.to_string()]);
        assert_eq!(router.insist(&["GET", KEY]), Value::bulk(turn.to_string()));
    }
}

#[test]
fn sigterm_hands_the_office_over() {
    // With two nodes the one Raft vote has to move as well.
    for (primaries, replicas) in [(3, 1), (1, 1)] {
        let mut cluster = Cluster::form(primaries, replicas, &[]);
        let writers = Writers::start(&cluster);
        for _ in 0..2 {
            cluster.wait_until_healthy();
            let (primary, replica) = pair(&cluster);
            assert!(cluster.nodes[primary].terminate().success());
            wait_for_promotion(&cluster, replica);
            writers.wait_for_progress();
            cluster.nodes[primary].restart();
        }
        finish(&cluster, writers);
    }
}

#[test]
fn a_rolling_restart_of_every_node_loses_nothing() {
    let mut cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    for node in 0..6 {
        assert!(cluster.nodes[node].terminate().success());
        writers.wait_for_progress();
        cluster.nodes[node].restart();
        cluster.wait_until_healthy();
    }
    finish(&cluster, writers);
}

#[test]
fn a_planned_failover_fails_no_command() {
    let cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    for _ in 0..4 {
        cluster.wait_until_healthy();
        let (primary, replica) = pair(&cluster);
        cluster.order(replica, &["CLUSTER", "FAILOVER"]);
        writers.wait_for_progress();
        assert_eq!(pair(&cluster), (replica, primary));
    }
    assert_eq!(finish(&cluster, writers), [""; 0]);
}

#[test]
fn min_replicas_to_write_refuses_writes_on_one_copy() {
    let mut cluster = Cluster::form(1, 1, &["--min-replicas-to-write", "1"]);
    let mut client = cluster.nodes[0].client();
    assert_eq!(client.call(&["SET", KEY, "two copies"]).unwrap(), Value::ok());
    cluster.nodes[1].kill();
    // Refused or cut off, depending on whether the loss has been noticed.
    let other_key = TAGS[1];
    assert!(
        !cluster.nodes[0]
            .client()
            .call(&["SET", other_key, "one"])
            .is_ok_and(|reply| reply.is_ok())
    );
    wait_until("the replica is dropped", || {
        cluster.info(0, "cluster_in_sync_copies").as_deref() == Some("1")
    });
    assert!(client.call(&["SET", KEY, "one"]).unwrap().error().unwrap().starts_with("NOREPLICAS"));
    assert_eq!(client.call(&["GET", KEY]).unwrap(), Value::bulk("two copies"));
    cluster.nodes[1].restart();
    wait_until("writes are taken again", || client.call(&["SET", KEY, "two"]).unwrap().is_ok());
}

#[test]
fn a_slow_replica_catches_up_from_what_the_primary_spilled_to_disk() {
    // The link outlives the replica's place in the in-sync set, and the backlog alone is too short.
    let cluster =
        Cluster::form(1, 1, &["--cluster-node-timeout", "60000", "--repl-backlog-size", "16kb"]);
    let (full_syncs, value) =
        (|| cluster.nodes[1].log().matches("Loading").count(), "x".repeat(1 << 20));
    let before = full_syncs();
    let mut client = cluster.nodes[0].client();
    cluster.nodes[1].freeze();
    wait_until("the primary goes on alone", || {
        client.call(&["SET", KEY, "alone"]).unwrap().is_ok()
    });
    for number in 0..48 {
        assert_eq!(client.call(&["SET", &number.to_string(), &value]).unwrap(), Value::ok());
    }
    cluster.nodes[1].wake();
    assert_eq!(client.call(&["WAIT", "1", "0"]).unwrap(), Value::Integer(1));
    assert!(contents(&cluster, 1) == contents(&cluster, 0));
    assert_eq!(full_syncs(), before);
}

#[test]
fn a_shutdown_that_cannot_save_the_only_copy_is_refused() {
    let patient = ["--cluster-node-timeout", "60000", "--replica-ack-timeout", "60000"];
    let cluster = Cluster::form(1, 1, &[&patient[..], &["--appendonly", "no"]].concat());
    let (mut writer, mut admin) = (cluster.nodes[0].client(), cluster.nodes[0].client());
    // A write runs only within the lease, so on a slow machine this takes several tries.
    wait_until("a write is executed and cannot commit", || {
        cluster.nodes[1].wake();
        wait_until("the primary serves", || {
            admin.call(&["SET", KEY, "committed"]).unwrap().is_ok()
        });
        cluster.nodes[1].freeze();
        writer.send(&["SET", KEY, "held"]).unwrap();
        let info = admin.call(&["INFO", "replication"]).unwrap();
        info.field("master_repl_offset") != info.field("slotraft_committed_offset")
    });
    assert!(admin.call(&["SHUTDOWN", "SAVE", "NOW"]).unwrap().error().is_some());
    assert!(!cluster.nodes[0].dir().join("dump.rdb").exists());
    cluster.nodes[1].wake();
    assert_eq!(writer.receive().unwrap(), Value::ok());
}
