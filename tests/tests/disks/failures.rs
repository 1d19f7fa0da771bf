//! A lone server whose disk is full, fails or hangs.

use std::time::Duration;

use super::*;

const STATUS: &str = "aof_last_write_status";

#[track_caller]
fn refusal(server: &Server, command: &[&str]) -> String {
    let reply = server.client().call(command).unwrap();
    reply.error().unwrap_or_else(|| panic!("{command:?} answered {reply}")).into()
}

#[test]
fn a_full_disk_takes_no_write_and_serves_reads_until_there_is_room() {
    for fsync in ["always", "everysec", "no"] {
        let (mut server, mut ledger) =
            (on_faulty_disk(&["--appendfsync", fsync]), Ledger::default());
        ledger.write(&server).unwrap();
        ask(&server, &["SET", "kept", "old"]);
        ask(&server, &["SET", "brief", "1", "PX", "100000"]);
        ask(&server, &["SAVE"]);
        let snapshot = fs::read(server.dir().join("dump.rdb")).unwrap();

        server.disk().fill();
        // It is larger than the space that the log has prepared.
        assert!(server.client().call(&["SET", "kept", &"x".repeat(2 << 20)]).is_err());
        ledger.check(&server);
        server.disk().shift_clock(200_000);
        assert_eq!(ask(&server, &["GET", "kept"]), Value::bulk("old"));
        assert_eq!(ask(&server, &["GET", "brief"]), Value::Null);
        assert!(refusal(&server, &["SET", "other", "1"]).starts_with("MISCONF"));
        assert!(refusal(&server, &["FLUSHALL"]).starts_with("MISCONF"));
        let script = "return redis.call('SET', 'other', 1)";
        assert!(refusal(&server, &["EVAL", script, "0"]).contains("MISCONF"));
        assert_eq!(info(&server, STATUS), "err");
        assert_eq!(info(&server, "slotraft_ready"), "unable to write to its disk");
        assert!(refusal(&server, &["SAVE"]).starts_with("ERR"));
        assert!(fs::read(server.dir().join("dump.rdb")).unwrap() == snapshot);

        server.disk().mend();
        wait_for_info(&server, STATUS, "ok");
        ask(&server, &["SAVE"]);
        ledger.insist(&server);
        server.restart();
        ledger.check(&server);
        assert_eq!(ask(&server, &["GET", "kept"]), Value::bulk("old"));
    }
}

#[test]
fn a_server_starts_on_a_full_disk_and_shows_every_write() {
    let (mut server, mut ledger) = (on_faulty_disk(&[]), Ledger::default());
    (0..3).for_each(|_| ledger.write(&server).unwrap());
    server.disk().fill();
    server.restart();
    ledger.check(&server);
    assert!(refusal(&server, &["SET", "other", "1"]).starts_with("MISCONF"));
    server.disk().mend();
    ledger.insist(&server);
}

#[test]
fn turning_the_aof_off_lets_writes_through() {
    let (server, mut ledger) = (on_faulty_disk(&[]), Ledger::default());
    ledger.write(&server).unwrap();
    server.disk().fail_syncs(u64::MAX);
    assert!(ledger.write(&server).is_err());
    ask(&server, &["CONFIG", "SET", "appendonly", "no"]);
    ledger.insist(&server);
}

#[test]
fn a_write_whose_sync_fails_is_neither_acknowledged_nor_shown() {
    let (mut server, mut ledger) = (on_faulty_disk(&[]), Ledger::default());
    ledger.write(&server).unwrap();
    server.disk().fail_syncs(u64::MAX);
    assert!(ledger.write(&server).is_err());
    ledger.check(&server);
    assert_eq!(ledger.acknowledged, 1);
    server.disk().mend();
    ledger.insist(&server);
    server.cut_power(Unsynced::Dropped);
    server.restart();
    ledger.check(&server);
}

/// The system goes on showing those bytes, and would let a second sync succeed without storing them.
#[test]
fn what_a_failed_sync_dropped_is_written_again() {
    for restarts in [false, true] {
        let (mut server, mut ledger) =
            (on_faulty_disk(&["--appendfsync", "everysec"]), Ledger::default());
        server.disk().fail_syncs(u64::MAX);
        ledger.write(&server).unwrap();
        wait_for_info(&server, STATUS, "err");
        if restarts {
            server.kill();
        }
        server.disk().mend();
        if restarts {
            server.restart();
        }
        wait_for_info(&server, STATUS, "ok");
        server.cut_power(Unsynced::Dropped);
        server.restart();
        ledger.check(&server);
    }
}

#[test]
fn an_error_at_any_step_of_a_rewrite_loses_nothing() {
    const LANES: u64 = 4;
    let lane = |first: u64| {
        let (mut server, mut ledger) = (on_faulty_disk(&[]), Ledger::default());
        for step in (first..).step_by(LANES as usize) {
            ledger.insist(&server);
            server.disk().fail_at(step);
            run_job(&server, "BGREWRITEAOF").unwrap();
            if server.disk().is_armed() {
                return assert!(step > 20, "there were only {step} steps");
            }
            ledger.insist(&server);
            server.cut_power(Unsynced::Torn(step));
            server.restart();
            ledger.check(&server);
        }
    };
    side_by_side(1..=LANES, lane);
}

#[test]
fn a_hung_disk_is_reported_and_holds_up_only_what_waits_for_it() {
    let server = on_faulty_disk(&["--cluster-node-timeout", "150"]);
    ask(&server, &["SET", "quiet", "1"]);
    server.disk().slow_syncs(Duration::MAX);
    let mut writer = server.client();
    writer.send(&["SET", "held", "1"]).unwrap();
    wait_for_info(&server, STATUS, "err");
    assert_eq!(ask(&server, &["GET", "quiet"]), Value::bulk("1"));
    server.disk().mend();
    assert_eq!(writer.receive().unwrap(), Value::ok());
    wait_for_info(&server, STATUS, "ok");
}
