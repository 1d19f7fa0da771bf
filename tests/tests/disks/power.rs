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

fn rewrite(server: &Server) -> io::Result<()> {
    let mut client = Client::connect(server.port())?;
    client.call(&["BGREWRITEAOF"])?;
    wait_until("the rewrite ends", || {
        let info = client.call(&["INFO", "persistence"]);
        !info.is_ok_and(|info| info.field("aof_rewrite_in_progress") == Some("1"))
    });
    client.call(&["PING"]).map(drop)
}

#[test]
fn during_a_rewrite() {
    cut_at_every_step(20, |server, ledger| rewrite(server).and_then(|()| ledger.write(server)));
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
