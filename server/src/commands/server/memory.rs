//! `MEMORY`. A field of Redis's that we have no figure for is left out.

use std::collections::BTreeMap;

use slotraft_proto::slot::Slot;
use tikv_jemalloc_ctl::stats_print::{Options, stats_print};

use super::{off_worker, unless_scripted};
use crate::client::Client;
use crate::command::*;
use crate::keyspace::{Db, uncounted};
use crate::memory::{self, Excess, Figures};
use crate::scripting::NOT_FROM_SCRIPT;
use crate::server::Server;

const DEFAULT_SAMPLES: usize = 5;
/// A key's share of its table, which is about four fifths full.
const CELL_SIZE: usize = 10;
/// What a key's deadline adds to the index of deadlines.
const INDEXED_DEADLINE_SIZE: usize = 14;
/// The doctor mentions no waste that is smaller.
const NOTABLE_BYTES: i64 = 32 << 20;

pub(super) const MEMORY: Command =
    Command::container("memory", &[DOCTOR, MALLOC_STATS, PURGE, STATS, USAGE, HELP])
        .summary("Reports on the use of memory.")
        .since("4.0.0");

const HELP: Command = Command::help("memory|help").since("4.0.0");

const fn report(name: &'static str, handler: WaitingHandler) -> Command {
    Command::waiting(name, handler).since("4.0.0").arity(Arity::Exactly(2)).tips(&[
        "nondeterministic_output",
        "request_policy:all_shards",
        "response_policy:special",
    ])
}

const USAGE: Command = Command::new("memory|usage", usage)
    .summary(
        "Returns the bytes that a key takes, judged by samples of a large value; 0 is for all.",
    )
    .since("4.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .keys(&[KeySpec::at(2, &[KeyUse::Ro])])
    .args(&[Arg::key("key"), Arg::integer("count").after("SAMPLES").optional()]);

fn usage(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, mut samples) = (args.bytes()?, DEFAULT_SAMPLES);
    while args.keyword("SAMPLES") {
        samples = match args.integer()? {
            ..0 => return Err(CommandError::SYNTAX),
            0 => usize::MAX,
            count => count as usize,
        };
    }
    args.end()?;
    let size = db.untouched(|db| {
        let entry = db.peek(key)?;
        let indexed = entry.deadline().map_or(0, |_| INDEXED_DEADLINE_SIZE);
        Some(entry.footprint(samples) + CELL_SIZE + indexed)
    });
    Ok(match size {
        Some(size) => reply.count(size),
        None => reply.null(),
    })
}

/// Where the memory in use has gone.
pub(super) struct Breakdown {
    pub figures: Figures,
    pub log: usize,
    pub snapshot: usize,
    pub keys: usize,
    /// For each database, the bytes of its tables and of its deadlines.
    databases: BTreeMap<usize, (usize, usize)>,
}

impl Breakdown {
    /// Waits for each slot in turn.
    pub fn of(server: &Server) -> Breakdown {
        let (mut keys, mut databases) = (0, BTreeMap::<usize, (usize, usize)>::new());
        for slot in Slot::all() {
            for (db, shelf) in server.keyspace.lock(slot).shelves() {
                let (sums, (table, deadlines)) =
                    (databases.entry(db).or_default(), shelf.overhead(DEFAULT_SAMPLES));
                (*sums, keys) = ((sums.0 + table, sums.1 + deadlines), keys + shelf.table.len());
            }
        }
        Breakdown { keys, databases, ..Breakdown::without_keys(server) }
    }

    /// Locks no slot, and so knows neither the overhead nor the dataset.
    pub fn without_keys(server: &Server) -> Breakdown {
        let (log, snapshot) = (server.shard.log_memory(), memory::used_by_snapshot());
        Breakdown { figures: Figures::read(), log, snapshot, keys: 0, databases: BTreeMap::new() }
    }

    pub fn overhead(&self) -> usize {
        let tables = self.databases.values().map(|(table, deadlines)| table + deadlines);
        memory::at_startup() + self.log + self.snapshot + tables.sum::<usize>()
    }

    /// Keys and values, and with them the clients' buffers.
    pub fn dataset(&self) -> usize {
        self.figures.used.saturating_sub(self.overhead())
    }

    fn growth(&self) -> usize {
        self.figures.used.saturating_sub(memory::at_startup())
    }

    pub fn dataset_percent(&self) -> f64 {
        100.0 * self.dataset() as f64 / self.growth().max(1) as f64
    }
}

const STATS: Command = report("memory|stats", stats).summary("Says where the memory has gone.");

fn stats<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        // It would wait for the script's own slots.
        if client.in_script {
            return Err(NOT_FROM_SCRIPT);
        }
        let server = client.server.clone();
        let parts = off_worker(move || Breakdown::of(&server)).await;
        let figures = &parts.figures;
        Ok(reply.map(|map| {
            map.field("peak.allocated").count(figures.peak);
            map.field("total.allocated").count(figures.used);
            map.field("startup.allocated").count(memory::at_startup());
            map.field("replication.backlog").count(parts.log);
            for (db, &(table, deadlines)) in &parts.databases {
                map.field(format!("db.{db}")).map(|map| {
                    map.field("overhead.hashtable.main").count(table);
                    map.field("overhead.hashtable.expires").count(deadlines);
                });
            }
            map.field("overhead.total").count(parts.overhead());
            map.field("keys.count").count(parts.keys);
            map.field("keys.bytes-per-key")
                .count(parts.growth().checked_div(parts.keys).unwrap_or(0));
            map.field("dataset.bytes").count(parts.dataset());
            map.field("dataset.percentage").double(parts.dataset_percent());
            map.field("peak.percentage").double(figures.percent_of_peak());
            map.field("allocator.allocated").count(figures.allocator_allocated);
            map.field("allocator.active").count(figures.allocator_active);
            map.field("allocator.resident").count(figures.allocator_resident);
            for (name, suffix, excess) in [
                ("allocator-fragmentation", ".ratio", Some(figures.allocator_fragmentation())),
                ("allocator-rss", ".ratio", Some(figures.allocator_slack())),
                ("rss-overhead", ".ratio", figures.process_overhead()),
                ("fragmentation", "", figures.fragmentation()),
            ] {
                let Some(Excess { ratio, bytes }) = excess else { continue };
                map.field(format!("{name}{suffix}")).double(ratio);
                map.field(format!("{name}.bytes")).integer(bytes);
            }
        }))
    })
}

const DOCTOR: Command =
    report("memory|doctor", doctor).summary("Describes any problems with memory, in words.");

fn doctor<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let server = client.server.clone();
    Box::pin(
        async move { Ok(reply.text(&unless_scripted(client, move || diagnose(&server)).await)) },
    )
}

fn diagnose(server: &Server) -> String {
    let (figures, uncounted) = (Figures::read(), uncounted(&server.shard));
    let limit = server.settings.current().maxmemory;
    let is_notable = |excess: Excess| excess.ratio > 1.2 && excess.bytes > NOTABLE_BYTES;
    let findings = [
        (
            limit > 0 && figures.used > limit + limit / 64 + uncounted,
            "More memory is in use than maxmemory allows. Either the policy finds nothing to evict, \
             eviction is catching up, or this is a replica, which never evicts.",
        ),
        (
            is_notable(Excess::of(figures.peak, figures.used)),
            "Far more memory was in use at the peak than is now. The machine needs room for the peak.",
        ),
        (
            is_notable(figures.allocator_fragmentation()),
            "Deleted keys have left gaps between those that remain. New keys of like sizes will fill \
             them, and a restart removes them.",
        ),
        (
            is_notable(figures.allocator_slack()),
            "The allocator holds many free pages. They go back within seconds, or on MEMORY PURGE.",
        ),
        (
            is_notable(Excess::of(figures.used, figures.used.saturating_sub(uncounted))),
            "The log or a snapshot takes much memory. Look for a slow disk or replica, or a large \
             repl-backlog-size.",
        ),
    ];
    let found = findings.iter().filter(|(holds, _)| *holds).map(|(_, text)| format!("{text}\n"));
    found.reduce(|all, next| all + &next).unwrap_or_else(|| "No problems with memory.\n".into())
}

const MALLOC_STATS: Command =
    report("memory|malloc-stats", malloc_stats).summary("Returns the allocator's own report.");

fn malloc_stats<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let print = || {
            let mut text = vec![];
            stats_print(&mut text, Options::default()).map(|()| text)
        };
        let text = unless_scripted(client, print).await.map_err(CommandError::general)?;
        Ok(reply.text(&String::from_utf8_lossy(&text)))
    })
}

const PURGE: Command = report("memory|purge", purge)
    .summary("Gives the allocator's free pages back to the system now.")
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"]);

fn purge<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        unless_scripted(client, memory::purge).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}
