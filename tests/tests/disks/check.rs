//! `slotraft check`, and what its repair keeps.

use super::*;

/// Its snapshot file has one entry of the ledger, its base two, and its log five.
fn crashed(flags: &[&str]) -> Server {
    let (mut server, mut ledger) = (Server::start(flags), Ledger::default());
    if flags.contains(&"--cluster-enabled") {
        ask(&server, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    }
    ledger.insist(&server);
    ask(&server, &["SAVE"]);
    ledger.insist(&server);
    run_job(&server, "BGREWRITEAOF").unwrap();
    (0..3).for_each(|_| ledger.insist(&server));
    server.kill();
    server
}

#[track_caller]
fn assert_starts_with(server: &mut Server, entries: usize) {
    let mut ledger = Ledger { acknowledged: entries, sent: entries };
    server.restart();
    ledger.insist(server);
    server.restart();
    ledger.check(server);
}

#[test]
fn it_says_what_a_folder_or_a_snapshot_holds_and_changes_nothing() {
    let mut server = crashed(&["--cluster-enabled", "yes"]);
    server.restart();
    Ledger { acknowledged: 5, sent: 5 }.check(&server);
    ask(&server, &["SET", "brief", "1", "EX", "1000"]);
    let (succeeded, said) = run_check(server.dir(), &[]);
    assert!(!succeeded && said.contains("another server is using"), "{said}");
    server.kill();
    edit(&server, ".incr.aof", |bytes| bytes.extend(b"junk"));

    let before = files_under(server.dir());
    for flags in [&[][..], &["--repair"]] {
        let (succeeded, said) = run_check(server.dir(), flags);
        let facts = [
            "the primary",
            "slots: 16384",
            "keys 2 (list 1, string 1), with a deadline 1",
            "torn tail",
        ];
        assert!(succeeded && facts.iter().all(|fact| said.contains(fact)), "{said}");
    }
    assert!(files_under(server.dir()) == before);

    let (succeeded, said) = run_check(&file(&server, "dump.rdb"), &[]);
    assert!(succeeded && said.contains("keys 1 (list 1)"), "{said}");
    spoil(&server, "dump.rdb");
    let (succeeded, said) = run_check(&file(&server, "dump.rdb"), &[]);
    assert!(!succeeded && said.contains("DAMAGED"), "{said}");
    assert!(!run_check(&server.dir().join("absent.rdb"), &[]).0);
}

#[test]
fn a_repair_loses_what_the_start_up_message_says() {
    let cluster = &["--cluster-enabled", "yes"][..];
    for (flags, suffix, cost, kept) in [
        (&[][..], ".incr.aof", "every write from the damaged place on is lost", 2),
        (&[], ".base.rdb", "every write since the snapshot file was last saved is lost", 1),
        (&[], ".manifest", "nothing is lost", 5),
        (cluster, ".incr.aof", "every write from the damaged place on is lost", 2),
    ] {
        let mut server = crashed(flags);
        let spoiled = spoil(&server, suffix);
        let (before, complaint) = (files_under(server.dir()), server.fail_to_start());
        assert!(complaint.contains("check --repair") && complaint.contains(cost), "{complaint}");
        let (succeeded, said) = run_check(server.dir(), &[]);
        assert!(!succeeded && said.contains("DAMAGED") && said.contains(suffix), "{said}");
        assert!(files_under(server.dir()) == before);

        let (succeeded, said) = run_check(server.dir(), &["--repair"]);
        assert!(succeeded && is_kept_aside(&server, &spoiled), "{said}");
        assert!(run_check(server.dir(), &[]).0);
        assert_starts_with(&mut server, kept);
    }
}

#[test]
fn a_node_whose_state_was_repaired_keeps_its_keys() {
    for suffix in ["identity", ".log"] {
        let mut server = crashed(&["--cluster-enabled", "yes"]);
        spoil(&server, suffix);
        assert!(server.fail_to_start().contains("loses its id"));
        assert!(run_check(server.dir(), &["--repair"]).0);
        server.restart();
        ask(&server, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        assert_starts_with(&mut server, 5);
    }
}

#[test]
fn data_that_the_settings_do_not_allow_is_not_damage() {
    let mut server = Server::start(&["--databases", "32"]);
    let mut client = server.client();
    client.call(&["SELECT", "20"]).unwrap();
    client.call(&["SET", "key", "1"]).unwrap();
    for in_base in [false, true] {
        if in_base {
            server.restart();
            run_job(&server, "BGREWRITEAOF").unwrap();
        }
        server.kill();
        let before = files_under(server.dir());
        let (succeeded, said) = run_check(server.dir(), &["--repair"]);
        assert!(!succeeded && said.contains("database") && files_under(server.dir()) == before);
        assert!(run_check(server.dir(), &["--", "--databases", "32"]).1.contains("db20: keys 1"));
    }
}
