//! Each server as a cache that is too small for its keys, under the same skewed requests.
//!
//! A request is `SET key value NX GET`, which is a cache's read and its fill after a miss in one command.

use anyhow::{Context, Result};
use slotraft_tests::Server;

use crate::load::{Load, Operation};
use crate::servers::{NO_PERSISTENCE, on_core, programs, resident_bytes};
use crate::{Options, header, row, verdict};

const PIPELINE: usize = 16;
/// The key of rank `n` is asked for in proportion to `n` to the minus this.
const SKEW: f64 = 0.9;
/// For each key, in the warm-up and again in the measurement.
const REQUESTS_PER_KEY: usize = 4;
/// `maxmemory` is what an idle server uses, and this part of the bytes of all keys and values.
const SHARE: f64 = 0.4;
const KEY_SIZE: u64 = 16;
const MB: f64 = (1 << 20) as f64;

struct Outcome {
    hit_rate: f64,
    limit: f64,
    resident: f64,
    /// By how much resident memory grew, over the room that the limit gave.
    growth: f64,
    rate: f64,
}

pub fn measure(options: &Options) -> Result<()> {
    println!("\n## As a cache under a Zipf load, pipeline {PIPELINE}, one core\n");
    header(&["Figure", "slotraft", "Redis", "Valkey", "Target"]);
    let keys = options.shape.keys;
    let requests = zipf(keys, 2 * REQUESTS_PER_KEY * keys as usize);
    for policy in ["allkeys-lru", "allkeys-lfu"] {
        let run = |program| {
            let server = on_core(0, || Ok(Server::start_program(program, &NO_PERSISTENCE)))?;
            on_core(1, || serve(&server, policy, options, &requests))
        };
        let all = programs()?.into_iter().map(run).collect::<Result<Vec<_>>>()?;
        let show = |name: &str, cell: fn(&Outcome) -> String, target: String| {
            let name = format!("`{policy}`: {name}");
            row([name].into_iter().chain(all.iter().map(cell)).chain([target]));
        };
        let beats_peers = |of: fn(&Outcome) -> f64| all.iter().all(|it| of(it) <= of(&all[0]));
        let hits = verdict("the better peer's", beats_peers(|it| it.hit_rate));
        show("hit rate", |it| format!("{:.1}%", it.hit_rate * 100.0), hits);
        let sizes = |it: &Outcome| format!("{:.1} / {:.1}", it.resident / MB, it.limit / MB);
        show("MB resident / `maxmemory`", sizes, String::new());
        let near = verdict("1.1x", all[0].growth <= 1.1);
        show("resident growth over the room given", |it| format!("{:.2}x", it.growth), near);
        let speed = verdict("1x", beats_peers(|it| it.rate));
        show("thousands of requests a second", |it| format!("{:.0}", it.rate / 1000.0), speed);
    }
    Ok(())
}

fn serve(server: &Server, policy: &str, options: &Options, requests: &[u64]) -> Result<Outcome> {
    let (shape, mut client) = (options.shape, server.client());
    let figure = |name: &str| -> Result<f64> {
        Ok(server.client().call(&["INFO"])?.field(name).context("INFO lacks a field")?.parse()?)
    };
    let room = (shape.keys * (KEY_SIZE + u64::from(shape.value_size))) as f64 * SHARE;
    let (limit, idle) = ((figure("used_memory")? + room).round(), resident_bytes(server)?);
    client.call(&["CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", &limit.to_string()])?;

    let command = format!("SET key:# {} NX GET", "v".repeat(shape.value_size as usize));
    let load = Load { spin: true, ..Load::new(shape, Operation::Other(command.leak()), PIPELINE) };
    let (warm_up, measured) = requests.split_at(requests.len() / 2);
    load.play(server.port(), warm_up)?;
    client.call(&["CONFIG", "RESETSTAT"])?;
    let rate = load.play(server.port(), measured)?;
    let (resident, hits) = (resident_bytes(server)?, figure("keyspace_hits")?);
    let hit_rate = hits / (hits + figure("keyspace_misses")?);
    Ok(Outcome { hit_rate, limit, resident, growth: (resident - idle) / room, rate })
}

fn zipf(keys: u64, count: usize) -> Vec<u64> {
    let sums = Vec::from_iter((1..=keys).scan(0.0, |sum, rank| {
        *sum += (rank as f64).powf(-SKEW);
        Some(*sum)
    }));
    let (total, mut rng) = (sums.last().copied().unwrap_or(0.0), fastrand::Rng::with_seed(1));
    let draw = |_| {
        let point = rng.f64() * total;
        sums.partition_point(|&sum| sum < point) as u64
    };
    (0..count).map(draw).collect()
}
