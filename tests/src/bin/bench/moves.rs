//! Atomic slot moves between two primaries without persistence, on all cores.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use slotraft_proto::slot::Slot;
use slotraft_tests::{Cluster, Server, Value, wait_until};

use crate::ask::{PATIENCE, call};
use crate::servers::{NO_PERSISTENCE, programs};
use crate::{header, median, row, verdict};

const FLAGS: [&str; 6] = [
    "--cluster-enabled",
    "yes",
    "--enable-debug-command",
    "yes",
    "--cluster-allow-replica-migration",
    "no",
];
const ROUNDS: usize = 3;
const VALUE_SIZE: &str = "100";
const MEMBERS_PER_COMMAND: usize = 1000;
const POLL: Duration = Duration::from_millis(2);
/// Time for a source to free what it has given away, before the next move.
const REST: Duration = Duration::from_secs(3);

const HUGE_KEY: &str = "{b}huge";
/// In the slot that moves, in another of the source's, and in one of the target's.
const OTHER_KEYS: [&str; 3] = ["{b}other", "{c}other", "{a}other"];
/// Requests fall due at this pace, and one that is sent late counts from when it was due.
const PROBE_GAP: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, clap::Args)]
pub struct Sizes {
    /// Half of these are moved
    #[arg(long, default_value_t = Sizes::USUAL.cluster_keys)]
    cluster_keys: usize,
    #[arg(long, default_value_t = Sizes::USUAL.members)]
    members: usize,
}

impl Sizes {
    pub const USUAL: Sizes = Sizes { cluster_keys: 3_000_000, members: 10_000_000 };
}

pub fn measure(sizes: Sizes) -> Result<()> {
    println!("\n## Atomic slot moves, no persistence\n");
    header(&["Figure", "slotraft", "Redis", "Valkey", "Target"]);
    let show = |name: String, figures: &[f64], target: String| {
        row([name].into_iter().chain(figures.iter().map(|it| format!("{it:.2}"))).chain([target]));
    };
    let times = programs()?.map(|program| move_half(program, sizes.cluster_keys));
    let times = times.into_iter().collect::<Result<Vec<_>>>()?;
    let twice = verdict("2x", times[0] * 2.0 <= times[1].min(times[2]));
    show(format!("Seconds for half of {} keys", sizes.cluster_keys), &times, twice);

    let runs = programs()?.map(|program| move_huge_key(program, sizes.members));
    let runs = runs.into_iter().collect::<Result<Vec<_>>>()?;
    let figures = |index: usize| Vec::from_iter(runs.iter().map(|run| run[index]));
    show(format!("Seconds for a sorted set of {}", sizes.members), &figures(0), String::new());
    show(
        "Other keys meanwhile, p99 in ms".into(),
        &figures(1),
        verdict("under 10", runs[0][1] < 10.0),
    );
    show("Other keys meanwhile, longest in ms".into(), &figures(2), String::new());
    Ok(())
}

fn move_half(program: PathBuf, keys: usize) -> Result<f64> {
    let cluster = pair(program)?;
    let [first, second] = &cluster.nodes[..] else { unreachable!("it is a pair") };
    call(first, &["DEBUG", "POPULATE", &keys.to_string(), "key", VALUE_SIZE])?;
    let mut times = vec![];
    for (source, target) in [(first, second), (second, first)].into_iter().cycle().take(ROUNDS) {
        times.push(move_slots(source, target, ["8192", "16383"])?);
        sleep(REST);
        let counts = [call(first, &["DBSIZE"])?, call(second, &["DBSIZE"])?];
        let total: i64 = counts.iter().filter_map(Value::integer).sum();
        ensure!(total == keys as i64, "{total} keys are left of {keys}");
    }
    Ok(median(times))
}

/// The move's time in seconds, and the p99 and the longest of the other keys' latencies in milliseconds.
fn move_huge_key(program: PathBuf, members: usize) -> Result<[f64; 3]> {
    let cluster = pair(program)?;
    let [source, target] = &cluster.nodes[..] else { unreachable!("it is a pair") };
    move_slots(source, target, ["8192", "16383"])?;
    let (mut client, mut rng) = (source.client(), fastrand::Rng::with_seed(1));
    for first in (0..members).step_by(MEMBERS_PER_COMMAND) {
        let pairs = (first..members.min(first + MEMBERS_PER_COMMAND))
            .flat_map(|number| [rng.u32(..).to_string(), format!("member:{number}")]);
        client.call(&Vec::from_iter(["ZADD".into(), HUGE_KEY.into()].into_iter().chain(pairs)))?;
    }
    let (mut router, slot) =
        (cluster.router(PATIENCE), Slot::of_key(HUGE_KEY.as_bytes()).to_string());
    let (mut latencies, started) = (vec![], Instant::now());
    let time = std::thread::scope(|scope| {
        let moving = scope.spawn(|| move_slots(source, target, [&slot, &slot]));
        for (turn, key) in
            (0..).zip(OTHER_KEYS.iter().cycle()).take_while(|_| !moving.is_finished())
        {
            let due = started + PROBE_GAP * turn;
            sleep(due.saturating_duration_since(Instant::now()));
            let reply = router.call(&["INCR", key])?;
            ensure!(reply == Value::Integer(i64::from(turn) / 3 + 1), "INCR {key} gave {reply}");
            latencies.push(due.elapsed().as_secs_f64() * 1000.0);
        }
        moving.join().expect("the move's thread does not panic")
    })?;
    ensure!(
        call(target, &["ZCARD", HUGE_KEY])? == Value::Integer(members as i64),
        "members are lost"
    );
    latencies.sort_by(f64::total_cmp);
    let longest = *latencies.last().context("the move ended before any request")?;
    Ok([time, latencies[latencies.len() * 99 / 100], longest])
}

/// Two primaries, of which the first has every slot.
fn pair(program: PathBuf) -> Result<Cluster> {
    let flags = [&NO_PERSISTENCE[..], &FLAGS].concat();
    let nodes = Vec::from([(); 2].map(|()| Server::start_program(&program, &flags)));
    call(&nodes[0], &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"])?;
    call(&nodes[1], &["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port().to_string()])?;
    let cluster = Cluster { nodes };
    wait_until("the two know each other", || {
        let has = |node, field, value| cluster.info(node, field).as_deref() == Some(value);
        (0..2).all(|node| has(node, "cluster_state", "ok") && has(node, "cluster_known_nodes", "2"))
    });
    Ok(cluster)
}

/// Returns the seconds from the command until the target serves the slots, in each server's own dialect.
fn move_slots(source: &Server, target: &Server, [first, last]: [&str; 2]) -> Result<f64> {
    let is_valkey = call(source, &["INFO", "server"])?.field("valkey_version").is_some();
    let (name, mut client) = (call(target, &["CLUSTER", "MYID"])?, target.client());
    let is_in_range = |key: &String| Slot::of_key(key.as_bytes()).to_string() == last;
    let key = (0..).map(|number: u32| number.to_string()).find(is_in_range).context("no key")?;
    let started = Instant::now();
    if is_valkey {
        let name = name.text().context("an id is text")?;
        call(source, &["CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", first, last, "NODE", name])?;
    } else {
        call(target, &["CLUSTER", "MIGRATION", "IMPORT", first, last])?;
    }
    while client.call(&["EXISTS", &key])?.error().is_some() {
        ensure!(started.elapsed() < PATIENCE, "the move does not end");
        sleep(POLL);
    }
    Ok(started.elapsed().as_secs_f64())
}
