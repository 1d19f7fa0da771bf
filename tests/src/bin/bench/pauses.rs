//! The longest that other keys wait while a server does something big.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use slotraft_proto::time::UnixMillis;
use slotraft_tests::Server;

use crate::ask::{call, info};
use crate::load::{Load, Operation, Shape};
use crate::servers::{NO_PERSISTENCE, programs};
use crate::{header, value_row, verdict};

const PROBE_GAP: Duration = Duration::from_micros(200);
const PROBED_KEYS: u32 = 1000;
const POLL: Duration = Duration::from_millis(10);
/// Time to write the keys that are to expire together.
const LEAD: Duration = Duration::from_secs(5);
/// A server may free a value in the background.
const AFTERMATH: Duration = Duration::from_secs(1);

type Trial = fn(&Server) -> Result<f64>;

const TRIALS: [(&str, Trial); 4] = [
    ("A table grows to 20M keys", grow),
    ("1M keys expire together", expire),
    ("A sorted set of 10M is deleted", delete),
    ("A sorted set of 10M is saved, and written to", save),
];

pub fn measure(only: &str) -> Result<()> {
    println!("\n## The longest wait of other keys' writes, in milliseconds\n");
    header(&["While", "slotraft", "Redis", "Valkey", "", "Target"]);
    for (name, trial) in TRIALS.iter().filter(|(name, _)| name.contains(only)) {
        let mut longest = [0.0; 3];
        for (program, longest) in programs()?.into_iter().zip(&mut longest) {
            *longest = trial(&Server::start_program(program, &NO_PERSISTENCE))?;
        }
        value_row(name, longest, String::new(), verdict("under 10", longest[0] < 10.0));
    }
    Ok(())
}

/// One connection, so that the probe never queues behind many pipelines.
fn fill(server: &Server, items: u64, command: &'static str) -> Result<()> {
    let shape = Shape { keys: items, value_size: 32, connections: 1 };
    Load::new(shape, Operation::Other(command), 256).fill(server.port())
}

fn grow(server: &Server) -> Result<f64> {
    longest_during(server, || fill(server, 20_000_000, "SET {one}# 1"))
}

fn expire(server: &Server) -> Result<f64> {
    let deadline = SystemTime::now() + LEAD;
    fill(server, 1_000_000, format!("SET key:# 1 PXAT {}", UnixMillis::from(deadline).0).leak())?;
    sleep(deadline.duration_since(SystemTime::now())?.saturating_sub(POLL * 10));
    longest_during(server, || {
        while info(server, "expired_keys")? < Some(1e6) {
            sleep(POLL);
        }
        Ok(())
    })
}

fn delete(server: &Server) -> Result<f64> {
    fill(server, 10_000_000, "ZADD huge @ m:#")?;
    longest_during(server, || call(server, &["DEL", "huge"]).map(|_| sleep(AFTERMATH)))
}

fn save(server: &Server) -> Result<f64> {
    fill(server, 10_000_000, "ZADD huge @ m:#")?;
    longest_during(server, || {
        call(server, &["BGSAVE"])?;
        while info(server, "rdb_bgsave_in_progress")? != Some(0.0) {
            call(server, &["ZINCRBY", "huge", "1", "busy"])?;
            sleep(PROBE_GAP);
        }
        Ok(())
    })
}

/// Several connections take turns, so that every worker is probed.
fn longest_during(server: &Server, work: impl FnOnce() -> Result<()> + Send) -> Result<f64> {
    let mut clients = [(); 4].map(|()| server.client());
    let keys = Vec::from_iter((0..PROBED_KEYS).map(|number| format!("probe:{number}")));
    let mut probe = |turn: usize| {
        let (client, started) = (turn % clients.len(), Instant::now());
        let reply = clients[client].call(&["SET", &keys[turn % keys.len()], "1"])?;
        ensure!(reply.is_ok(), "a probe was answered with {reply}");
        Ok(started.elapsed())
    };
    (0..keys.len()).try_for_each(|turn| probe(turn).map(drop))?;
    scope(|scope| {
        let (working, mut longest) = (scope.spawn(work), Duration::ZERO);
        for turn in (0..).take_while(|_| !working.is_finished()) {
            longest = longest.max(probe(turn)?);
            sleep(PROBE_GAP);
        }
        working.join().expect("the work does not panic")?;
        Ok(longest.as_secs_f64() * 1000.0)
    })
}
