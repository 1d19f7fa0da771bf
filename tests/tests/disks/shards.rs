//! One node of a shard has a bad disk.

use std::time::Duration;

use slotraft_tests::disk::Disk;
use slotraft_tests::writers::Writers;

use super::*;

/// Uses up the space that the log has prepared.
fn overflow(server: &Server) {
    let mut client = server.client();
    client.send(&["SET", "filler", &"x".repeat(2 << 20)]).unwrap();
    let _ = client.receive();
}

/// Under writers, breaks the replica's disk and then the primary's. Neither process may end.
fn each_copy_in_turn(fault: fn(&Disk)) {
    let mut cluster = pair_and_voter(&[]);
    let writers = Writers::start(&cluster);
    for (bad, good) in [(1, 0), (0, 1)] {
        fault(cluster.nodes[bad].disk());
        overflow(&cluster.nodes[0]);
        wait_for_copies(&cluster, &[good]);
        writers.wait_for_progress();
        wait_for_info(&cluster.nodes[bad], "aof_last_write_status", "err");
        wait_until("it sends clients to the healthy copy", || {
            let reply = cluster.ask(bad, &["SET", "key", "1"]);
            let moved = format!(":{}", cluster.nodes[good].port());
            reply.is_some_and(|reply| reply.error().is_some_and(|error| error.ends_with(&moved)))
        });
        cluster.nodes[bad].disk().mend();
        wait_for_copies(&cluster, &[good, bad]);
        cluster.wait_until_healthy();
    }
    // What the mended disk has confirmed must be on it.
    cluster.nodes[1].kill();
    cluster.nodes[0].cut_power(Unsynced::Dropped);
    cluster.nodes[0].restart();
    writers.verify(&cluster);
}

#[test]
fn a_full_disk_is_left_out_until_it_has_room() {
    each_copy_in_turn(Disk::fill);
}

#[test]
fn a_disk_whose_syncs_fail_is_left_out_until_they_work() {
    each_copy_in_turn(|disk| disk.fail_syncs(u64::MAX));
}

#[test]
fn a_hung_disk_is_left_out_until_it_answers() {
    each_copy_in_turn(|disk| disk.slow_syncs(Duration::MAX));
}

/// It then refuses writes, although its log may still have room.
#[test]
fn a_primary_that_cannot_save_hands_its_office_over() {
    let (cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    ledger.insist(&cluster.nodes[0]);
    cluster.nodes[0].disk().fill();
    run_job(&cluster.nodes[0], "BGSAVE").unwrap();
    ledger.insist(&cluster.nodes[1]);
}

#[test]
fn without_an_aof_a_disk_that_fails_under_raft_is_reported() {
    let server = on_faulty_disk(&["--cluster-enabled", "yes", "--appendonly", "no"]);
    server.disk().fail_syncs(u64::MAX);
    let mut admin = server.client();
    admin.send(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).unwrap();
    wait_for_info(&server, "aof_last_write_status", "err");
    server.disk().mend();
    Ledger::default().insist(&server);
}

#[test]
fn with_every_copy_full_reads_go_on_and_writes_are_refused() {
    let (cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    ledger.insist(&cluster.nodes[0]);
    cluster.nodes[1].disk().fill();
    overflow(&cluster.nodes[0]);
    wait_for_copies(&cluster, &[0]);
    cluster.nodes[0].disk().fill();
    let mut held = cluster.nodes[0].client();
    held.send(&["SET", "filler", &"y".repeat(2 << 20)]).unwrap();
    wait_for_info(&cluster.nodes[0], "aof_last_write_status", "err");
    assert!(ledger.write(&cluster.nodes[0]).unwrap_err().to_string().starts_with("MISCONF"));
    ledger.check(&cluster.nodes[0]);
    assert_eq!(cluster.ask(0, &["GETRANGE", "filler", "0", "0"]), None);
    let redirect = cluster.ask(2, &["LLEN", "ledger"]).unwrap();
    assert!(redirect.error().unwrap().starts_with("MOVED"), "{redirect}");

    cluster.nodes.iter().for_each(|node| node.disk().mend());
    assert_eq!(held.receive().unwrap(), Value::ok());
    ledger.insist(&cluster.nodes[0]);
    wait_for_copies(&cluster, &[0, 1]);
}

#[test]
fn five_second_syncs_on_one_node_do_not_make_roles_flap() {
    side_by_side([a_slow_primary_costs_one_failover, a_slow_replica_costs_none], |case| case());
}

fn a_slow_primary_costs_one_failover() {
    let cluster = pair_and_voter(&[]);
    let (writers, slow) = (Writers::start(&cluster), &cluster.nodes[0]);
    let offices = || cluster.nodes.iter().map(|it| it.log().matches("Now the primary").count());
    let before: usize = offices().sum();
    slow.disk().slow_syncs(Duration::from_secs(5));
    wait_for_copies(&cluster, &[1]);
    let records = || cluster.nodes[1].log().matches("This shard is in epoch").count();
    writers.wait_for_progress();
    let settled = records();
    // Long enough for two syncs to end, after each of which the node looks well for a moment.
    std::thread::sleep(Duration::from_secs(9));
    assert_eq!(records(), settled, "the office or the in-sync set changed again");
    slow.disk().mend();
    wait_for_copies(&cluster, &[1, 0]);
    assert_eq!(offices().sum::<usize>(), before + 1);
    writers.verify(&cluster);
}

fn a_slow_replica_costs_none() {
    let cluster = pair_and_voter(&[]);
    let writers = Writers::start(&cluster);
    cluster.nodes[1].disk().slow_syncs(Duration::from_secs(5));
    wait_for_copies(&cluster, &[0]);
    writers.wait_for_progress();
    let records = || cluster.nodes[0].log().matches("This shard is in epoch").count();
    let settled = records();
    std::thread::sleep(Duration::from_secs(11));
    assert_eq!(records(), settled, "the office or the in-sync set changed again");
    cluster.nodes[1].disk().mend();
    wait_for_copies(&cluster, &[0, 1]);
    writers.verify(&cluster);
}
