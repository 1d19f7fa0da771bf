//! A cluster node that finds damage refills from its shard, if that can lose nothing.

use super::*;

fn fill(ledger: &mut Ledger, primary: &Server) {
    (0..3).for_each(|_| ledger.insist(primary));
}

#[track_caller]
fn assert_is_down(server: &Server) {
    let reply = server.client().call(&["LLEN", "ledger"]).unwrap();
    assert!(reply.error().is_some_and(|it| it.starts_with("CLUSTERDOWN")), "{reply}");
}

/// Each damaged node is the primary, and next takes over from the copy that refilled it.
#[test]
fn a_damaged_log_or_promise_is_kept_aside_and_refilled() {
    let (mut cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    for (round, suffix) in [".incr.aof", ".base.rdb", ".manifest", "promises"].iter().enumerate() {
        let (bad, good) = (round % 2, 1 - round % 2);
        fill(&mut ledger, &cluster.nodes[bad]);
        let (id, node) = (cluster.id(bad), &mut cluster.nodes[bad]);
        node.kill();
        let spoiled = spoil(node, suffix);
        node.disk().settle();
        node.restart();
        assert!(is_kept_aside(node, &spoiled), "{suffix}");
        ledger.insist(&cluster.nodes[good]);
        wait_for_copies(&cluster, &[good, bad]);
        cluster.wait_until_healthy();
        assert_eq!(cluster.id(bad), id);
    }
    cluster.nodes[0].kill();
    ledger.check(&cluster.nodes[1]);
}

#[test]
fn a_power_cut_at_any_step_of_setting_a_log_aside_leads_to_the_same_end() {
    let (mut cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    fill(&mut ledger, &cluster.nodes[0]);
    cluster.nodes.iter_mut().for_each(Server::kill);
    let node = &mut cluster.nodes[0];
    let spoiled = spoil(node, ".incr.aof");
    let files = files_under(node.dir());
    for step in 1..100 {
        node.wipe();
        files.iter().for_each(|(path, bytes)| write_file(path, bytes));
        node.disk().crash_at(step);
        let earlier = node.log().len();
        try_start(node);
        let is_through = node.log()[earlier..].contains("Found damage");
        node.cut_power(Unsynced::Torn(step));
        node.disk().mend();
        node.restart();
        node.kill();
        let (is_sound, said) = run_check(node.dir(), &[]);
        assert!(is_sound && said.contains("has not been refilled"), "{said}");
        assert!(is_kept_aside(node, &spoiled));
        if is_through {
            break;
        }
    }
    cluster.restart_all();
    ledger.check(&cluster.nodes[1]);
    wait_for_copies(&cluster, &[1, 0]);
}

#[test]
fn the_only_in_sync_copy_stops_and_leads_again_once_repaired() {
    let (mut cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    ledger.insist(&cluster.nodes[0]);
    cluster.nodes[1].kill();
    fill(&mut ledger, &cluster.nodes[0]);
    let node = &mut cluster.nodes[0];
    node.kill();
    edit(node, ".incr.aof", |bytes| {
        let third = position(bytes, &Ledger::entry(3));
        bytes[third] ^= 1;
    });
    let before = files_under(node.dir());
    assert!(node.fail_to_start().contains("slotraft check --repair"));
    assert!(files_under(node.dir()) == before);

    assert!(run_check(node.dir(), &["--repair"]).0);
    node.disk().settle();
    cluster.restart_all();
    // What is left of it is still more than its replica has.
    (ledger.acknowledged, ledger.sent) = (2, 2);
    ledger.check(&cluster.nodes[0]);
    wait_for_copies(&cluster, &[0, 1]);
}

#[test]
fn two_damaged_copies_do_not_make_an_empty_shard() {
    let (mut cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    fill(&mut ledger, &cluster.nodes[0]);
    // Or the survivor would be made the only copy.
    cluster.nodes[2].kill();
    cluster.nodes[..2].iter().for_each(Server::freeze);
    for node in &mut cluster.nodes[..2] {
        node.kill();
        spoil(node, ".incr.aof");
        node.disk().settle();
    }
    // The second start finds no damage, and must remember the first.
    for _ in 0..2 {
        cluster.restart_all();
        cluster.raft_leader();
        assert_is_down(&cluster.nodes[0]);
    }
    cluster.order(1, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_for_copies(&cluster, &[1, 0]);
}

#[test]
fn a_listed_node_with_damaged_state_takes_its_old_place_as_a_new_node() {
    let mut cluster = Cluster::listed(4, 3, |_| String::new());
    cluster.restart_all();
    cluster.wait_until_healthy();
    let mut router = cluster.router(std::time::Duration::from_secs(2));
    router.insist(&["SET", "key", "kept"]);
    for suffix in ["identity", ".log"] {
        let bad = cluster.copies("key")[0];
        let (old, node) = (cluster.id(bad), &mut cluster.nodes[bad]);
        node.kill();
        let spoiled = spoil(node, suffix);
        node.restart();
        assert!(is_kept_aside(node, &spoiled), "{suffix}");
        wait_until("the old id is gone", || {
            let members = cluster.members(bad);
            members.len() == 4 && !members.contains_key(&old)
        });
        cluster.wait_until_healthy();
        assert_eq!(cluster.copies("key").len(), 4);
        assert_eq!(router.insist(&["GET", "key"]), Value::bulk("kept"));
    }
}

#[test]
fn a_later_version_is_refused_untouched_even_where_damage_would_be_refilled() {
    let (mut cluster, mut ledger) = (pair_and_voter(&[]), Ledger::default());
    fill(&mut ledger, &cluster.nodes[0]);
    let node = &mut cluster.nodes[1];
    node.kill();
    let first = |old: &'static str, new: &'static str| {
        move |bytes: &mut Vec<u8>| {
            let start = position(bytes, old);
            bytes.splice(start..start + old.len(), new.bytes());
        }
    };
    let last_mark = |bytes: &mut Vec<u8>| {
        let start = bytes.windows(4).rposition(|it| it == b"#B1 ").unwrap();
        bytes[start + 2] = b'2';
    };
    type Change<'a> = &'a dyn Fn(&mut Vec<u8>);
    let cases: [(&str, Change<'_>); 6] = [
        (".incr.aof", &first("#B1 ", "#B12 ")),
        (".incr.aof", &last_mark),
        (".base.rdb", &first("REDIS00", "REDIS09")),
        ("identity", &first("state 2", "state 3")),
        ("promises", &first("state 2", "state 10")),
        (".log", &first("log 2", "log 3")),
    ];
    for (suffix, change) in cases {
        let sound = edit(node, suffix, |_| {});
        edit(node, suffix, change);
        let before = files_under(node.dir());
        let (repaired, verdict) = run_check(node.dir(), &["--repair"]);
        for complaint in [node.fail_to_start(), verdict] {
            assert!(complaint.contains("version") && complaint.contains(suffix), "{complaint}");
            assert!(!complaint.contains("damaged"), "{complaint}");
        }
        assert!(!repaired && files_under(node.dir()) == before, "{suffix}");
        edit(node, suffix, |bytes| *bytes = sound);
    }
}
