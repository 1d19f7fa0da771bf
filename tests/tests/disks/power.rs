//! A power cut before any write, sync or rename loses no acknowledged write.

use std::time::{SystemTime, UNIX_EPOCH};

use super::*;

/// Cuts the power before the first change that `work` makes to the disk, then before the second, and so
/// on until it gets through, which must take at least `steps`.
fn cut_at_every_step(steps: u64, work: impl Fn(&mut Server, &mut Ledger) -> io::Result<()>) {
    let (mut server, mut ledger) = (on_faulty_disk(&["--save", ""]), Ledger::default());
    for step in 1.. {
        for unsynced in [Unsynced::Dropped, Unsynced::Torn(step)] {
            ledger.write(&server).unwrap();
            server.disk().crash_at(step);
            let outcome = work(&mut server, &mut ledger);
            if server.disk().is_armed() {
                outcome.unwrap();
                return assert!(step > steps, "there were only {step} steps");
            }
            server.cut_power(unsynced);
            server.restart();
            ledger.check(&server);
        }
    }
}

#[test]
fn during_a_rewrite() {
    cut_at_every_step(20, |server, ledger| {
        run_job(server, "BGREWRITEAOF").and_then(|()| ledger.write(server))
    });
}

#[test]
fn during_a_clean_stop_and_the_next_start() {
    cut_at_every_step(12, |server, ledger| {
        if !server.terminate().success() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        try_start(server);
        ledger.write(server)
    });
}

#[test]
fn during_the_first_start() {
    let mut server = on_faulty_disk(&[]);
    for step in 1.. {
        server.wipe();
        server.disk().crash_at(step);
        try_start(&mut server);
        let mut ledger = Ledger::default();
        let is_through = ledger.write(&server).is_ok();
        server.disk().mend();
        server.cut_power(Unsynced::Torn(step));
        server.restart();
        ledger.check(&server);
        if is_through {
            return assert!(step > 20, "there were only {step} steps");
        }
    }
}

/// Without an AOF it is a snapshot's `OK` that acknowledges.
#[test]
fn during_a_snapshot() {
    let mut server = on_faulty_disk(&["--appendonly", "no", "--save", ""]);
    let mut ledger = Ledger::default();
    for step in 1.. {
        for unsynced in [Unsynced::Dropped, Unsynced::Torn(step)] {
            ledger.write(&server).unwrap();
            ask(&server, &["SAVE"]);
            ledger.write(&server).unwrap();
            server.disk().crash_at(step);
            let is_saved = server.client().call(&["SAVE"]).is_ok_and(|reply| reply.is_ok());
            ledger.acknowledged -= usize::from(!is_saved);
            server.disk().mend();
            server.cut_power(unsynced);
            server.restart();
            ledger.check(&server);
            if is_saved {
                return assert!(step > 4, "there were only {step} steps");
            }
        }
    }
}

/// Here rotations carry uncommitted batches along, and the cut may fall on any thread's step.
#[test]
fn during_rewrites_under_load() {
    let (mut server, mut ledger) = (on_faulty_disk(&[]), Ledger::default());
    for seed in 0..12 {
        server.disk().crash_at(fastrand::Rng::with_seed(seed).u64(1..150));
        std::thread::scope(|scope| {
            scope.spawn(|| while run_job(&server, "BGREWRITEAOF").is_ok() {});
            while ledger.write(&server).is_ok() {}
        });
        server.cut_power(Unsynced::Torn(seed));
        server.restart();
        ledger.check(&server);
    }
}

/// The replica must start from whatever each cut leaves, and end with every write on its own disk.
fn cut_a_full_sync(unsynced: fn(u64) -> Unsynced) {
    let mut cluster = pair_and_voter(&["--repl-backlog-size", "16kb"]);
    let (mut ledger, beyond_backlog) = (Ledger::default(), "x".repeat(40_000));
    for step in 1.. {
        cluster.nodes[1].kill();
        ledger.insist(&cluster.nodes[0]);
        cluster.order(0, &["SET", "filler", &beyond_backlog]);
        cluster.nodes[0].freeze();
        cluster.nodes[1].restart();
        cluster.nodes[1].disk().crash_at(step);
        cluster.nodes[0].wake();
        wait_until("the sync ends", || {
            !cluster.nodes[1].is_running()
                || cluster.copies_seen_by(0, "ledger") == Some(vec![0, 1])
        });
        if cluster.nodes[1].disk().is_armed() {
            assert!(step > 20, "there were only {step} steps");
            break;
        }
        cluster.nodes[1].cut_power(unsynced(step));
        cluster.nodes[1].restart();
        wait_for_copies(&cluster, &[0, 1]);
    }
    cluster.nodes[1].disk().mend();
    cluster.wait_until_healthy();
    cluster.nodes[0].kill();
    cluster.nodes[1].cut_power(unsynced(0));
    cluster.nodes[1].restart();
    ledger.check(&cluster.nodes[1]);
    assert!(!cluster.nodes[1].log().contains("damaged"));
}

#[test]
fn during_a_full_sync_with_unsynced_data_dropped() {
    cut_a_full_sync(|_| Unsynced::Dropped);
}

#[test]
fn during_a_full_sync_with_unsynced_data_torn() {
    cut_a_full_sync(Unsynced::Torn);
}

#[test]
fn the_faulty_disk_drops_what_was_not_synced() {
    let mut server = on_faulty_disk(&["--appendfsync", "no"]);
    ask(&server, &["SET", "synced", "1"]);
    server.restart();
    ask(&server, &["SET", "unsynced", "1"]);
    server.cut_power(Unsynced::Dropped);
    server.restart();
    assert_eq!(ask(&server, &["KEYS", "*"]), Value::Array(vec![Value::bulk("synced")]));
}

#[test]
fn the_wall_clock_can_be_shifted() {
    let server = on_faulty_disk(&[]);
    for hours in [1, -1] {
        server.disk().shift_clock(hours * 3_600_000);
        let time = ask(&server, &["TIME"]);
        let theirs: i64 = time.items().unwrap()[0].text().unwrap().parse().unwrap();
        let ours = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
        assert!((theirs - ours - hours * 3600).abs() < 600, "{theirs} against {ours}");
    }
}
