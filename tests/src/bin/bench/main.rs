//! The benchmark: slotraft, Redis, Valkey and a do-nothing server take turns in one run, with the same
//! settings and every reply checked. docs/performance.md has the method and the current figures.

mod ask;
mod cache;
mod compact;
mod failover;
mod families;
mod import;
mod leaderboard;
mod load;
mod memory;
mod messages;
mod moves;
mod nothing;
mod pauses;
mod scale;
mod servers;
mod snapshots;
mod soak;
mod steady;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use slotraft_tests::{Cluster, Server, wait_until};

use load::{Load, Operation, Shape};
use servers::{NO_PERSISTENCE, Nothing, on_core, peer_pair, programs};

const FILL_PIPELINE: usize = 64;
const SNAPSHOT_KEYS: u64 = 5_000_000;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    shape: Shape,
    /// The length of one turn
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// How many turns each server gets. The median is reported
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// One part only
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// GET and SET on one core, without persistence
    Throughput,
    /// SET on a primary with one replica
    Replicated,
    /// Resident bytes for each kind of item
    Memory,
    /// A snapshot's extra memory, start-up from it, and a replica's full sync
    Snapshots {
        #[arg(default_value_t = SNAPSHOT_KEYS)]
        saved_keys: u64,
    },
    /// How long other keys wait while a table grows, keys expire, or a huge value is deleted or saved
    Pauses {
        /// Only those with this in their names
        #[arg(default_value = "")]
        only: String,
    },
    /// The top 100 and one player's rank. It takes 5 GB, and runs only when named
    Leaderboard {
        #[arg(default_value_t = 100_000_000)]
        players: u64,
    },
    /// From the loss of a primary to the next acknowledged write
    Failover,
    /// How long clients wait in a rolling restart, and when a host is lost
    Stalls,
    /// Loads that must cause no failover, and a replica that is added at the peak write rate
    Steady {
        /// How long every core is kept busy
        #[arg(long, default_value_t = 10.0)]
        minutes: f64,
        #[arg(long, default_value_t = 3_000_000)]
        flushed_keys: u64,
    },
    /// Forming, failing over and idling with 30 nodes
    Scale,
    /// Hit rate, memory and speed at `maxmemory`
    Cache,
    /// The size of a bitmap, and the error of a HyperLogLog
    Compact,
    /// A sample of each family's commands
    Families {
        /// Only those with this in their names
        #[arg(default_value = "")]
        only: String,
    },
    /// Pub/sub, and how late expiry events are
    Messages,
    /// Atomic slot moves: many small keys, and one huge one
    Moves(moves::Sizes),
    /// An hour of gentle mixed load, under which memory, disk use and descriptors must stay flat
    Soak(soak::Plan),
    /// `slotraft import` of an RDB, against `redis-cli --pipe`
    Import,
    /// Fill a server that already runs on this machine and load it for one turn, for profiling
    Load { port: u16, operation: Operation, pipeline: usize },
    #[command(hide = true)]
    Nothing { port: u16 },
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.part {
        None => {
            options.throughput()?;
            options.replicated()?;
            memory::measure(&options)?;
            snapshots::measure(Shape { keys: SNAPSHOT_KEYS, ..options.shape })?;
            pauses::measure("")?;
            failover::measure();
            scale::measure();
            moves::measure(moves::Sizes::USUAL)?;
            cache::measure(&options)?;
            compact::measure()?;
            families::measure(&options, "")?;
            messages::measure(&options)?;
            import::measure(&options)?;
        }
        Some(Part::Throughput) => options.throughput()?,
        Some(Part::Replicated) => options.replicated()?,
        Some(Part::Memory) => memory::measure(&options)?,
        Some(Part::Snapshots { saved_keys: keys }) => {
            snapshots::measure(Shape { keys, ..options.shape })?
        }
        Some(Part::Pauses { ref only }) => pauses::measure(only)?,
        Some(Part::Leaderboard { players }) => leaderboard::measure(players)?,
        Some(Part::Failover) => failover::measure(),
        Some(Part::Stalls) => steady::measure_stalls(),
        Some(Part::Steady { minutes, flushed_keys }) => {
            steady::measure(&options, minutes, flushed_keys)?
        }
        Some(Part::Scale) => scale::measure(),
        Some(Part::Moves(sizes)) => moves::measure(sizes)?,
        Some(Part::Cache) => cache::measure(&options)?,
        Some(Part::Compact) => compact::measure()?,
        Some(Part::Families { ref only }) => families::measure(&options, only)?,
        Some(Part::Messages) => messages::measure(&options)?,
        Some(Part::Soak(plan)) => soak::measure(plan)?,
        Some(Part::Import) => import::measure(&options)?,
        Some(Part::Load { port, operation, pipeline }) => {
            options.fill(port, Operation::Set)?;
            let rate = Load { spin: true, ..Load::new(options.shape, operation, pipeline) }
                .run(port, options.turn())?;
            println!("{rate:.0} commands a second");
        }
        Some(Part::Nothing { port }) => nothing::serve(port, options.shape.value_size)?,
    }
    Ok(())
}

impl Options {
    fn turn(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    fn fill(&self, port: u16, operation: Operation) -> Result<()> {
        Load::new(self.shape, operation, FILL_PIPELINE).fill(port)
    }

    /// Each server's median rate. They take turns, so that a slow spell of the machine hits all alike.
    fn race<const N: usize>(&self, entrants: [(u16, Load); N]) -> Result<[f64; N]> {
        let mut rates = [const { vec![] }; N];
        for _ in 0..self.rounds {
            for ((port, load), rates) in entrants.iter().zip(&mut rates) {
                rates.push(load.run(*port, self.turn())?);
            }
        }
        Ok(rates.map(median))
    }

    fn throughput(&self) -> Result<()> {
        println!("\n## One core, no persistence, in thousands of commands a second\n");
        header(&[
            "Work",
            "slotraft",
            "Redis",
            "Valkey",
            "Do-nothing",
            "Against the better peer",
            "Target",
        ]);
        let (servers, nothing) = on_core(0, || {
            let servers =
                programs()?.map(|program| Server::start_program(program, &NO_PERSISTENCE));
            Ok((servers, Nothing::start(self.shape.value_size)?))
        })?;
        servers.iter().try_for_each(|server| self.fill(server.port(), Operation::Set))?;
        for (pipeline, goal) in [(64, Some(3.0)), (16, Some(2.0)), (1, None)] {
            for (name, operation) in [("GET", Operation::Get), ("SET", Operation::Set)] {
                let load = Load { spin: true, ..Load::new(self.shape, operation, pipeline) };
                let [ours, redis, valkey] = servers.each_ref().map(|server| (server.port(), load));
                let idle = (nothing.port(), Load { check_contents: false, ..load });
                let rates = on_core(1, || self.race([ours, redis, valkey, idle]))?;
                let (ratio, share) = (rates[0] / rates[1].max(rates[2]), rates[0] / rates[3]);
                let target = match goal {
                    Some(goal) => verdict(&format!("{goal}x"), ratio >= goal),
                    None => verdict(
                        &format!("90% of do-nothing, at {:.0}%", share * 100.0),
                        share >= 0.9,
                    ),
                };
                rate_row(format!("{name}, pipeline {pipeline}"), &rates, ratio, target);
            }
        }
        Ok(())
    }

    fn replicated(&self) -> Result<()> {
        println!("\n## SET on a primary and a replica, in thousands of commands a second\n");
        header(&["Work", "slotraft", "Redis", "Valkey", "Against the better peer", "Target"]);
        for (fsync, goals) in
            [("always", [(1, 1.5), (16, 2.0)]), ("everysec", [(1, 0.8), (16, 1.5)])]
        {
            // A snapshot would fall into one server's turn and slow the next one's.
            let flags = [
                "--appendonly",
                "yes",
                "--appendfsync",
                fsync,
                "--save",
                "",
                "--auto-aof-rewrite-percentage",
                "0",
            ];
            let [_, redis, valkey] = programs()?;
            let pairs = [
                Cluster::form(1, 1, &flags).nodes,
                peer_pair(&redis, &flags),
                peer_pair(&valkey, &flags),
            ];
            let [ours, redis, valkey] = pairs.each_ref().map(|pair| pair[0].port());
            [ours, redis, valkey]
                .into_iter()
                .try_for_each(|port| self.fill(port, Operation::Set))?;
            // A primary that went on without its replica would have an easier job.
            let mut primary = pairs[0][0].client();
            wait_until("our replica is in sync", || {
                primary
                    .call(&["CLUSTER", "INFO"])
                    .is_ok_and(|it| it.field("cluster_in_sync_copies") == Some("2"))
            });
            let in_sync_changes = || pairs[0][0].log().matches("in-sync set").count();
            let changes_before = in_sync_changes();
            for (pipeline, goal) in goals {
                let load = Load::new(self.shape, Operation::Set, pipeline);
                let theirs = Load { wait_for_aof: fsync == "always", ..load };
                let rates = self.race([(ours, load), (redis, theirs), (valkey, theirs)])?;
                ensure!(in_sync_changes() == changes_before, "our replica fell out of sync");
                let ratio = rates[0] / rates[1].max(rates[2]);
                rate_row(
                    format!("`{fsync}`, pipeline {pipeline}"),
                    &rates,
                    ratio,
                    verdict(&format!("{goal}x"), ratio >= goal),
                );
            }
        }
        Ok(())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(target: &str, met: bool) -> String {
    format!("{target}: {}", if met { "met" } else { "**missed**" })
}

fn header(names: &[&str]) {
    row(names.iter().map(|name| name.to_string()));
    row(names.iter().map(|_| "---".to_owned()));
}

fn rate_row(name: String, rates: &[f64], ratio: f64, target: String) {
    let cells = rates.iter().map(|rate| format!("{:.0}", rate / 1000.0));
    row([name].into_iter().chain(cells).chain([format!("{ratio:.2}x"), target]));
}

/// For figures of slotraft, Redis and Valkey of which less is better.
fn value_row(name: &str, values: [f64; 3], ratio: String, target: String) {
    let cells = values.map(|value| format!("{value:.*}", if value < 10.0 { 2 } else { 1 }));
    row([name.into()].into_iter().chain(cells).chain([ratio, target]));
}

fn share_row(name: &str, sizes: [f64; 3], goal: f64) {
    let share = sizes[0] / sizes[1].min(sizes[2]);
    value_row(name, sizes, format!("{share:.2}"), verdict(&goal.to_string(), share <= goal));
}

fn speedup_row(name: &str, times: [f64; 3], goal: f64) {
    let ratio = times[1].min(times[2]) / times[0];
    value_row(name, times, format!("{ratio:.2}x"), verdict(&format!("{goal}x"), ratio >= goal));
}

fn row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", Vec::from_iter(cells).join(" | "));
}
