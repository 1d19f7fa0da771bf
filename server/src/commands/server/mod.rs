//! Commands that concern the server as a whole. None of them locks a slot on a worker.

mod command;
mod config;
mod debug;
mod info;
mod replication;
mod saving;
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
        replication::ROLE,
        saving::SAVE,
        saving::BGSAVE,
        saving::BGREWRITEAOF,
        saving::LASTSAVE,
        saving::SHUTDOWN,
        wait::WAIT,
        wait::WAITAOF,
        TIME,
    ],
};

/// The Redis whose replies we match. Clients decide by it which commands to use.
pub(super) const REDIS_VERSION: &str = "8.8.0";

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

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Runs what may wait for a disk or a lock, while the worker serves its other connections.
async fn off_worker<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a panic ends the process")
}
