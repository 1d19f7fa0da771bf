//! The `slotraft` command.

use std::process::ExitCode;

use clap::Parser;
use slotraft::admin::{check, cluster, health, local, transfer};
use slotraft::config::Settings;

#[global_allocator]
static ALLOCATOR: slotraft::memory::Allocator = slotraft::memory::Allocator;

/// Huge pages spare a large keyspace a TLB miss on each lookup, and cost nothing without a fork. Freed
/// memory goes back to the system within a second, also while the server is idle. The sizes named here
/// would otherwise get slabs of one page, whose bookkeeping costs 3% of what they hold.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
// SAFETY: jemalloc reads this symbol as a pointer to a C string, which is what it is.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 = &b"thp:always,background_thread:true,dirty_decay_ms:1000,slab_sizes:32-32:4|64-64:8|128-128:8\0"[0];

const USAGE: &str = "\
A Redis-compatible cluster server that loses no acknowledged write.

Usage: slotraft [FILE] [--DIRECTIVE VALUE ...]   Run a server, configured like redis-server
       slotraft local                            Run a six-node cluster on this machine
       slotraft cluster                          Look at a cluster, and change it
       slotraft import SOURCE --to HOST:PORT     Copy data in from Redis, or back out
       slotraft backup FOLDER --from HOST:PORT   Save a server or a cluster
       slotraft restore FOLDER --to HOST:PORT    Put a backup into one of any shape
       slotraft health                           Check a node, and set the exit status
       slotraft check DIR                        Verify or repair a data folder
       slotraft --version

Subcommands have their own --help. FILE is a redis.conf, or - for standard input, and
directives on the command line prevail over it. The usual ones, with their defaults:

  --port 6379               The port for clients
  --bind '* -::*'           The addresses to listen on
  --protected-mode yes      Refuse other machines, unless there is a password
  --requirepass ''          The password
  --dir .                   The folder for all data, which must exist
  --appendfsync always      When writes are synced: always, everysec or no
  --maxmemory 0             A limit such as 4gb; see also --maxmemory-policy
  --cluster-enabled no      Be a cluster node, with a bus on the client port + 10000
  --cluster-nodes ''        Every node's host:port, for a cluster that forms itself
  --cluster-replicas 0      How many replicas each primary then gets
  --metrics-port 0          An HTTP port for Prometheus, health checks and a status page
  --logfile ''              A file for the log, instead of standard output

CONFIG GET '*' lists them all, and docs/configuration.md explains them.

Examples:
  slotraft --port 6380 --dir /var/lib/slotraft --metrics-port 9121
  slotraft /etc/redis/redis.conf --cluster-enabled yes";

fn main() -> ExitCode {
    // A panic is a bug of ours. Stopping lets a replica take over; limping on with a dead thread does not.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        // A daemon has no standard error.
        tracing::error!("Stopping, because of a bug: {panic}");
        std::process::abort();
    }));
    match run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("slotraft: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<ExitCode> {
    let args = std::env::args_os().skip(1).map(|arg| arg.into_string());
    let args = args
        .collect::<Result<Vec<_>, _>>()
        .map_err(|arg| anyhow::anyhow!("{arg:?} is not UTF-8"))?;
    match args.first().map(String::as_str) {
        Some("-h" | "--help" | "help") => println!("{USAGE}"),
        Some("-v" | "--version") => println!("slotraft {}", env!("CARGO_PKG_VERSION")),
        Some("local") => local::run(&local::Options::parse_from(args))?,
        Some("cluster") => return cluster::run(cluster::Options::parse_from(args)),
        Some("check") => return check::run(check::Options::parse_from(args)),
        Some("import") => return transfer::import(transfer::Import::parse_from(args)),
        Some("backup") => transfer::backup(transfer::Backup::parse_from(args))?,
        Some("restore") => return transfer::restore(transfer::Restore::parse_from(args)),
        Some("health") => health::run(health::Options::parse_from(args))?,
        _ => slotraft::startup::run(Settings::load(args)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
