//! Commands that concern the server as a whole. None of them locks a slot on a worker.

mod command;
mod config;
mod debug;
mod failover;
mod info;
mod latency;
mod memory;
mod module;
mod replication;
mod saving;
mod slowlog;
mod wait;

use std::time::{Duration, SystemTime};

use crate::client::Client;
use crate::command::*;
use crate::config::Config;

pub const FAMILY: Family = Family {
    group: "server",
    commands: &[
        command::COMMAND,
        config::CONFIG,
        debug::DEBUG,
        info::INFO,
        memory::MEMORY,
        module::MODULE,
        replication::ROLE,
        failover::FAILOVER,
        replication::REPLICAOF,
        replication::SLAVEOF,
        replication::REPLCONF,
        replication::SYNC,
        replication::PSYNC,
        saving::SAVE,
        saving::BGSAVE,
        saving::BGREWRITEAOF,
        saving::LASTSAVE,
        saving::SHUTDOWN,
        wait::WAIT,
        wait::WAITAOF,
        slowlog::SLOWLOG,
        slowlog::MONITOR,
        latency::LATENCY,
        TIME,
        LOLWUT,
    ],
};

/// The Redis whose replies we match. Clients decide by it which commands to use.
pub const REDIS_VERSION: &str = "8.8.0";

/// The kind of server, as `HELLO` and `INFO` name it.
pub(super) fn mode(config: &Config) -> &'static str {
    if config.cluster_enabled { "cluster" } else { "standalone" }
}

const TIME: Command = Command::on_client("time", time)
    .summary("Returns the server's clock, as seconds since 1970 and microseconds.")
    .since("2.6.0")
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .tips(&["nondeterministic_output"]);

fn time(_: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let now = unix_time();
    Ok(reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]))
}

const LOLWUT: Command = Command::on_client("lolwut", lolwut)
    .summary("Names the server and its version.")
    .since("5.0.0")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .args(&[Arg::integer("version").after("VERSION").optional()]);

fn lolwut(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if args.len() >= 2 && args.keyword("VERSION") {
        args.integer()?;
    }
    Ok(reply.text(&format!("slotraft {}, Redis ver. {REDIS_VERSION}\n", env!("CARGO_PKG_VERSION"))))
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Runs what may wait for a disk or a lock, while the worker serves its other connections.
pub(super) async fn off_worker<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a panic ends the process")
}

/// As [`off_worker`], but at once for a script, which cannot wait. `work` must then lock no slot.
async fn unless_scripted<T: Send + 'static>(
    client: &mut Client,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if client.in_script { work() } else { off_worker(work).await }
}
