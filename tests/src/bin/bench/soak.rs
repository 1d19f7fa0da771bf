//! A long, gentle, mixed load on a primary, its replica and a follower, to show that nothing grows with time.
//!
//! The data is bounded and reaches its size early, so whatever still grows later is a leak.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use slotraft_tests::cluster::Router;
use slotraft_tests::following::{catch_up, follow, info};
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Client, Cluster, Server};

use crate::servers::resident_bytes;
use crate::{header, median, row, verdict};

/// Small enough that the log is rewritten, and its backlog full, within minutes. A busy machine causes no
/// failover, which would change what each server holds.
const FLAGS: &str = "--auto-aof-rewrite-min-size 1mb --repl-backlog-size 512kb --notify-keyspace-events Ex \
    --cluster-node-timeout 10000 --replica-ack-timeout 10000";
const SAMPLES: u32 = 120;
const TAGS: u32 = 50;
/// Commands between two visits of a short-lived client.
const VISIT_EVERY: u64 = 50;

/// `#` is a hash tag, `%` a small number, `$` a number that never repeats and `@` a text of any length.
const COMMANDS: &[&str] = &[
    "SET #string% @",
    "GET #string%",
    "SET #brief$ @ PX 2000",
    "INCR #count",
    "SETBIT #bits % 1",
    "PFADD #sketch %",
    "HSET #hash % @",
    "HDEL #hash %",
    "HSETEX #fields PX 3000 FIELDS 1 $ @",
    "LPUSH #list @ @",
    "LTRIM #list 0 40",
    "SADD #set % member%",
    "SPOP #set",
    "ZADD #ranking $ member%",
    "ZPOPMIN #ranking",
    "GEOADD #places 13.% 52.% place%",
    "XADD #stream MAXLEN 50 * field @",
    "COPY #hash #copy REPLACE",
    "UNLINK #copy",
];
/// What short-lived clients send before they hang up, without reading the last reply.
const VISITS: &[&str] = &[
    "WATCH #count; MULTI; INCR #count; EXEC; WATCH #brief$",
    "EVAL return(redis.call('SET',KEYS[1],$,'PX',500)) 1 #scripted; PING",
    "XGROUP CREATE #stream g$ 0 MKSTREAM; XREADGROUP GROUP g$ c STREAMS #stream >; XGROUP DESTROY #stream g$; PING",
    "BLPOP #empty$ 0.001; BLPOP #empty$ 0",
    "HELLO 3; SUBSCRIBE news$; PSUBSCRIBE __key*; SSUBSCRIBE #$; PUBLISH news$ @; PING",
    "HELLO 3; CLIENT TRACKING ON; GET #string%; MULTI",
    "SCAN 0 COUNT 100; INFO everything",
];

#[derive(Clone, Copy, clap::Args)]
pub struct Plan {
    #[arg(long, default_value_t = 60)]
    minutes: u64,
    /// Commands a second
    #[arg(long, default_value_t = 200)]
    rate: u32,
}

struct Gauge {
    name: &'static str,
    read: fn(&Server) -> Result<f64>,
    /// What stands for a stretch of samples.
    summarize: fn(Vec<f64>) -> f64,
    /// How much it may rise, as a part of itself.
    tolerance: f64,
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        name: "Resident KB",
        read: |it| Ok(resident_bytes(it)? / 1024.0),
        summarize: median,
        tolerance: 0.05,
    },
    Gauge { name: "Allocated KB", read: allocated, summarize: median, tolerance: 0.05 },
    // It rises and falls with each rewrite.
    Gauge {
        name: "Disk KB",
        read: |it| Ok(size_of(it.dir()) as f64 / 1024.0),
        summarize: peak,
        tolerance: 0.2,
    },
    Gauge { name: "Descriptors", read: descriptors, summarize: median, tolerance: 0.05 },
];

pub fn measure(plan: Plan) -> Result<()> {
    let flags = Vec::from_iter(FLAGS.split(' '));
    let (cluster, follower) = (Cluster::form(1, 1, &flags), Server::start(&flags));
    follow(&follower, &cluster.nodes[0]);
    let servers = Vec::from_iter(cluster.nodes.iter().chain([&follower]));
    let mut series = vec![[const { vec![] }; GAUGES.len()]; servers.len()];
    let mut load = Load { router: cluster.router(PATIENCE), random: Rng::with_seed(0), sent: 0 };
    let started = Instant::now();
    for sample in 1..=SAMPLES {
        while started.elapsed() < Duration::from_secs(plan.minutes * 60) * sample / SAMPLES {
            let due = Duration::from_secs(load.sent) / plan.rate;
            thread::sleep(due.saturating_sub(started.elapsed()));
            load.step(&cluster)?;
        }
        let mut totals = [0.0; GAUGES.len()];
        for (server, series) in servers.iter().zip(&mut series) {
            for ((gauge, series), total) in GAUGES.iter().zip(series).zip(&mut totals) {
                series.push((gauge.read)(server)?);
                *total += series[series.len() - 1];
            }
        }
        let totals = GAUGES.iter().zip(totals).map(|(it, total)| format!("{} {total:.0}", it.name));
        eprintln!("{} s: {}", started.elapsed().as_secs(), Vec::from_iter(totals).join(", "));
    }
    catch_up(&follower, &cluster.nodes[0]);

    let rewrites = servers.iter().filter_map(|it| info(it, "aof_rewrites").parse::<u64>().ok());
    let (minutes, sent, rewrites) = (plan.minutes, load.sent, rewrites.sum::<u64>());
    println!("\n## {minutes} minutes of mixed load: {sent} commands, {rewrites} rewrites\n");
    header(&["Server", "Measure", "Second quarter", "Last quarter", "Target"]);
    let (names, mut all_flat) = (["Primary", "Replica", "Follower"], true);
    for (name, series) in names.into_iter().zip(series) {
        for (gauge, series) in GAUGES.iter().zip(series) {
            let (early, late, is_flat) = gauge.judge(&series);
            all_flat &= is_flat;
            let (early, late) = (format!("{early:.0}"), format!("{late:.0}"));
            row([name.into(), gauge.name.into(), early, late, verdict("flat", is_flat)]);
        }
    }
    ensure!(all_flat, "something grows with time");
    Ok(())
}

impl Gauge {
    /// The first quarter is for warming up.
    fn judge(&self, series: &[f64]) -> (f64, f64, bool) {
        let quarters = Vec::from_iter(series.chunks(series.len() / 4));
        let [early, late] = [1, 3].map(|quarter| (self.summarize)(quarters[quarter].into()));
        (early, late, late <= early * (1.0 + self.tolerance))
    }
}

struct Load {
    router: Router,
    random: Rng,
    sent: u64,
}

impl Load {
    fn step(&mut self, cluster: &Cluster) -> Result<()> {
        self.sent += 1;
        let tag = format!("{{{}}}", self.random.u32(..TAGS));
        if self.sent.is_multiple_of(VISIT_EVERY) {
            let mut client = Client::connect(cluster.nodes[0].port())?;
            let visit = self.fill_in(VISITS, &tag);
            let (answered, last) = visit.rsplit_once("; ").context("a visit has two commands")?;
            for command in answered.split("; ") {
                let reply = client.call(&Vec::from_iter(command.split(' ')))?;
                ensure!(reply.error().is_none(), "{command}: {reply}");
            }
            return Ok(client.send(&Vec::from_iter(last.split(' ')))?);
        }
        let command = self.fill_in(COMMANDS, &tag);
        let reply = self.router.call(&Vec::from_iter(command.split(' ')))?;
        ensure!(reply.error().is_none(), "{command}: {reply}");
        Ok(())
    }

    fn fill_in(&mut self, shapes: &[&str], tag: &str) -> String {
        let shape = shapes[self.random.usize(..shapes.len())].replace('#', tag);
        let shape = shape.replace('%', &self.random.u32(..30).to_string());
        shape
            .replace('$', &self.sent.to_string())
            .replace('@', &"x".repeat(self.random.usize(1..200)))
    }
}

fn peak(values: Vec<f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

fn allocated(server: &Server) -> Result<f64> {
    Ok(info(server, "used_memory").parse::<f64>()? / 1024.0)
}

fn descriptors(server: &Server) -> Result<f64> {
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).context("this needs Linux")?;
    Ok(open.count() as f64)
}

/// Files may vanish while it counts.
fn size_of(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_is_told_from_a_warm_up() {
        for gauge in &GAUGES {
            let is_flat = |level: fn(f64) -> f64| {
                gauge.judge(&Vec::from_iter((0..SAMPLES).map(|at| level(at.into())))).2
            };
            assert!(is_flat(|at| 100.0 + at.min(25.0) + at % 3.0));
            assert!(!is_flat(|at| 100.0 + at / 2.0));
        }
    }
}
