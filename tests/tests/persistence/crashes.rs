//! `kill -9` under load loses no acknowledged write, and runs none twice.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;

const WRITERS: usize = 4;
const PIPELINE: usize = 4;
/// How many more writes each writer must have had acknowledged before the next step.
const PROGRESS: u64 = 40;

/// Each writer appends consecutive numbers to its own key, in its own database.
#[derive(Default)]
struct Ledger {
    sent: [AtomicU64; WRITERS],
    acknowledged: [AtomicU64; WRITERS],
}

impl Ledger {
    fn write(&self, writer: usize, client: &mut Client) -> std::io::Result<()> {
        let first = self.sent[writer].fetch_add(PIPELINE as u64, Relaxed);
        let mut requests = encode(&["SELECT", &writer.to_string()]);
        for number in (first..).take(PIPELINE) {
            requests.extend(encode(&["APPEND", "ledger", &format!("{number} ")]));
        }
        client.send_raw(&requests)?;
        assert!(client.receive()?.is_ok());
        for _ in 0..PIPELINE {
            assert_eq!(client.receive()?.error(), None);
            self.acknowledged[writer].fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn await_progress(&self) {
        for count in &self.acknowledged {
            let goal = count.load(Relaxed) + PROGRESS;
            wait_until("the writers get on", || count.load(Relaxed) >= goal);
        }
    }

    /// Checks what a restarted server holds, and has the writers continue from there.
    fn settle(&self, server: &Server) {
        let mut client = server.client();
        for writer in 0..WRITERS {
            run(&mut client, &["SELECT", &writer.to_string()]);
            let ledger = run(&mut client, &["GET", "ledger"]);
            let numbers = ledger.text().unwrap_or_default().split_whitespace();
            let numbers = Vec::from_iter(numbers.map(|number| number.parse::<u64>().unwrap()));
            let kept = numbers.len() as u64;
            assert!(numbers.iter().copied().eq(0..kept), "writer {writer} has {ledger}");
            let acknowledged = self.acknowledged[writer].swap(kept, Relaxed);
            let sent = self.sent[writer].swap(kept, Relaxed);
            assert!(
                (acknowledged..=sent).contains(&kept),
                "kept {kept} of {acknowledged}..={sent}"
            );
        }
    }
}

/// Crashes a busy server `rounds` times, each time just after `step`.
fn crash_repeatedly(flags: &[&str], rounds: usize, step: impl Fn(&Server, &Ledger, usize)) {
    let (mut server, ledger) = (Server::start(flags), Ledger::default());
    for round in 0..rounds {
        with_writers(
            server.port(),
            WRITERS,
            |writer, client| ledger.write(writer, client),
            || {
                ledger.await_progress();
                step(&server, &ledger, round);
                server.kill();
            },
        );
        server.restart();
        ledger.settle(&server);
    }
}

#[test]
fn with_appendfsync_always() {
    crash_repeatedly(&["--appendfsync", "always"], 3, |_, _, _| {});
}

#[test]
fn with_appendfsync_everysec() {
    crash_repeatedly(&["--appendfsync", "everysec"], 3, |_, _, _| {});
}

#[test]
fn with_appendfsync_no() {
    crash_repeatedly(&["--appendfsync", "no"], 3, |_, _, _| {});
}

#[test]
fn before_during_and_after_a_rewrite() {
    crash_repeatedly(&[], 6, |server, ledger, round| {
        let increments = aof_files(server, ".incr.aof");
        ask(server, &["BGREWRITEAOF"]);
        if round % 3 >= 1 {
            wait_until("the log moves to a new file", || {
                aof_files(server, ".incr.aof") != increments
            });
        }
        if round % 3 == 2 {
            finish_jobs(server);
            ledger.await_progress();
        }
    });
}

#[test]
fn after_an_automatic_rewrite() {
    crash_repeatedly(&["--auto-aof-rewrite-min-size", "1kb"], 2, |server, _, _| {
        wait_until("the AOF is rewritten twice", || count(server, "aof_rewrites") >= 2);
    });
}

#[test]
fn after_the_aof_was_turned_off_and_on() {
    crash_repeatedly(&[], 3, |server, ledger, round| {
        ask(server, &["CONFIG", "SET", "appendonly", "no"]);
        ledger.await_progress();
        // Each further change of mind overtakes the rewrite that the last one started.
        for _ in 0..round {
            ask(server, &["CONFIG", "SET", "appendonly", "yes"]);
            ask(server, &["CONFIG", "SET", "appendonly", "no"]);
        }
        ask(server, &["CONFIG", "SET", "appendonly", "yes"]);
        finish_jobs(server);
        ledger.await_progress();
    });
}

#[test]
fn after_appendfsync_was_changed() {
    crash_repeatedly(&[], 1, |server, ledger, _| {
        for policy in ["everysec", "no", "always", "everysec"] {
            ask(server, &["CONFIG", "SET", "appendfsync", policy]);
            ledger.await_progress();
        }
    });
}

#[test]
fn a_clean_stop_under_load_loses_nothing_even_without_an_aof() {
    for appendonly in ["yes", "no"] {
        let (mut server, ledger) =
            (Server::start(&["--appendonly", appendonly]), Ledger::default());
        with_writers(
            server.port(),
            WRITERS,
            |writer, client| ledger.write(writer, client),
            || {
                ledger.await_progress();
                assert!(server.terminate().success());
            },
        );
        server.restart();
        ledger.settle(&server);
    }
}
