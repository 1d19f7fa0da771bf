//! Runs a script from `tests/clients/` against a cluster, and causes the faults that it asks for.
//!
//! The script's last argument is a node's port. Each line that it prints is an order, which is
//! answered with the line `done`:
//!
//! - `kill KEY` sends SIGKILL to the key's primary, and does not wait for the failover.
//! - `move KEY` moves the key's slot to another shard, atomically.
//! - `heal` restarts what was killed, and waits until every copy is in sync.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use slotraft_tests::Cluster;
use slotraft_tests::server::PATIENCE;

use crate::{Running, faults};

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients")
}

/// The script must succeed, and must have asked for a kill.
#[track_caller]
pub fn run(program: &mut Command, mut cluster: Cluster) {
    let log = tempfile::NamedTempFile::new().unwrap();
    program.current_dir(folder()).arg(cluster.nodes[0].port().to_string());
    program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
    let mut script = Running(program.spawn().unwrap());
    let mut answers = script.0.stdin.take().unwrap();
    let lines = BufReader::new(script.0.stdout.take().unwrap()).lines();
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let printed = || std::fs::read_to_string(log.path()).unwrap();
    let (mut down, mut kills) = (vec![], 0);
    loop {
        // Longer than the script's own waits, which can say what they waited for.
        let order = match orders.recv_timeout(2 * PATIENCE) {
            Ok(order) => order,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => panic!("{program:?} hangs:\n{}", printed()),
        };
        match Vec::from_iter(order.split_whitespace())[..] {
            ["kill", key] => {
                down.push(faults::kill_primary(&mut cluster, key));
                kills += 1;
            }
            ["move", key] => faults::move_atomically(&cluster, key),
            ["heal"] => {
                down.drain(..).for_each(|node| cluster.nodes[node].restart());
                cluster.wait_until_healthy();
            }
            _ => panic!("{program:?} gave the unknown order {order:?}"),
        }
        // A script that has ended is reported below.
        let _ = answers.write_all(b"done\n");
    }
    assert!(script.0.wait().unwrap().success(), "{program:?} failed:\n{}", printed());
    assert!(kills > 0, "{program:?} ended before its failover:\n{}", printed());
}
