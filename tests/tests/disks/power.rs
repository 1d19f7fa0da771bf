//! A power cut before any write, sync or rename loses no acknowledged write.

use std::time::{SystemTime, UNIX_EPOCH};

use slotraft_tests::disk::Disk;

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
            power_cycle(&mut server, unsynced);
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
        power_cycle(&mut server, Unsynced::Torn(step));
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
            power_cycle(&mut server, unsynced);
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
    for seed in 0..8 {
        server.disk().crash_at(fastrand::Rng::with_seed(seed).u64(1..150));
        std::thread::scope(|scope| {
            scope.spawn(|| while run_job(&server, "BGREWRITEAOF").is_ok() {});
            while ledger.write(&server).is_ok() {}
        });
        power_cycle(&mut server, Unsynced::Torn(seed));
        ledger.check(&server);
    }
}

/// Has a replica that is beyond its primary's backlog meet `fault` at each of `steps` of its full sync, which
/// `recover` ends. Afterwards every write must be on its own disk.
fn disturb_a_full_sync(
    steps: impl Iterator<Item = u64>,
    fault: fn(&Disk, u64),
    recover: fn(&mut Server, u64),
) {
    let mut cluster = pair_and_voter(&["--repl-backlog-size", "16kb"]);
    let (mut ledger, beyond_backlog) = (Ledger::default(), "x".repeat(40_000));
    for step in steps {
        cluster.nodes[1].kill();
        ledger.insist(&cluster.nodes[0]);
        cluster.order(0, &["SET", "filler", &beyond_backlog]);
        cluster.nodes[0].freeze();
        cluster.nodes[1].restart();
        fault(cluster.nodes[1].disk(), step);
        cluster.nodes[0].wake();
        wait_until("the sync ends", || {
            !cluster.nodes[1].is_running()
                || cluster.copies_seen_by(0, "ledger") == Some(vec![0, 1])
        });
        if cluster.nodes[1].disk().is_armed() {
            assert!(step > 20, "there were only {step} steps");
            break;
        }
        recover(&mut cluster.nodes[1], step);
        wait_for_copies(&cluster, &[0, 1]);
    }
    cluster.nodes[1].disk().mend();
    cluster.wait_until_healthy();
    cluster.nodes[0].kill();
    power_cycle(&mut cluster.nodes[1], Unsynced::Dropped);
    ledger.check(&cluster.nodes[1]);
    assert!(!cluster.nodes[1].log().contains("damage"));
}

fn power_cycle(server: &mut Server, unsynced: Unsynced) {
    server.cut_power(unsynced);
    server.restart();
}

#[test]
fn during_a_full_sync() {
    let cuts: [fn(&mut Server, u64); 2] = [
        |node, _| power_cycle(node, Unsynced::Dropped),
        |node, seed| power_cycle(node, Unsynced::Torn(seed)),
    ];
    side_by_side(cuts, |cut| disturb_a_full_sync(1.., Disk::crash_at, cut));
}

/// Each error costs a pause, so it takes every third step.
#[test]
fn after_an_error_in_a_full_sync() {
    disturb_a_full_sync((1..).step_by(3), Disk::fail_at, |node, seed| {
        assert!(node.is_running());
        power_cycle(node, Unsynced::Torn(seed));
    });
}

#[test]
fn the_faulty_disk_drops_what_was_not_synced() {
    let mut server = on_faulty_disk(&["--appendfsync", "no"]);
    ask(&server, &["SET", "synced", "1"]);
    server.restart();
    ask(&server, &["SET", "unsynced", "1"]);
    power_cycle(&mut server, Unsynced::Dropped);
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
