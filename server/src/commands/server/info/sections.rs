//! The sections of `INFO` that the server's own state fills in.

use std::env::consts::{ARCH, OS};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use slotraft_cluster::NodeId;

use super::Report;
use crate::client::Handle;
use crate::commands::server::replication::{NOT_RESUMED, RESUMED};
use crate::commands::server::{REDIS_VERSION, mode, unix_time};
use crate::keyspace::{now, observed_keys};
use crate::metrics;
use crate::persistence::JobState;
use crate::pubsub::Kind;
use crate::server::Server;

/// Tools notice a restart by this changing. It has the form of a node's id.
static RUN_ID: LazyLock<NodeId> = LazyLock::new(NodeId::random);

pub(super) fn server(server: &Server, report: &mut Report) {
    let (config, uptime) = (server.settings.current(), server.started.elapsed().as_secs());
    report.field("redis_version", REDIS_VERSION);
    report.field("slotraft_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", mode(&config));
    report.field("os", format_args!("{OS} {ARCH}"));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", *RUN_ID);
    report.field("tcp_port", if config.port == 0 { config.tls_port } else { config.port });
    report.field("server_time_usec", unix_time().as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / (24 * 60 * 60));
    if let Ok(path) = std::env::current_exe() {
        report.field("executable", path.display());
    }
    report.field("config_file", server.settings.file().unwrap_or("".as_ref()).display());
    report.field("slotraft_workers", server.worker_count());
    let guarantees = config.guarantees();
    report.field("slotraft_durability", guarantees.durability);
    if let Some(failover) = guarantees.failover {
        report.field("slotraft_failover", failover);
    }
}

pub(super) fn clients(server: &Server, report: &mut Report) {
    let clients = server.clients.all();
    let count = |test: fn(&Handle) -> bool| clients.iter().filter(|client| test(client)).count();
    let most = |size: fn(&Handle) -> usize| clients.iter().map(|it| size(it)).max().unwrap_or(0);
    report.field("connected_clients", clients.len());
    report.field("maxclients", server.settings.current().maxclients);
    report.field("client_recent_max_input_buffer", most(|it| it.traffic.unconsumed.load(Relaxed)));
    report.field("client_recent_max_output_buffer", most(Handle::unsent));
    report.field("blocked_clients", count(Handle::is_blocked));
    report.field("tracking_clients", server.keyspace.hub.trackers.client_count());
    report.field("pubsub_clients", count(Handle::is_subscriber));
    report.field("watching_clients", count(|client| client.profile.lock().watched > 0));
    let names = ["total_watched_keys", "total_blocking_keys", "total_blocking_keys_on_nokey"];
    names.into_iter().zip(observed_keys()).for_each(|(name, keys)| report.field(name, keys));
}

pub(super) fn persistence(server: &Server, report: &mut Report) {
    let (state, aof) = (server.persistence.state(), server.shard.aof_status());
    let (save, rewrite) = (state.save, state.rewrite);
    let status = |job: JobState| if job.failed { "err" } else { "ok" };
    let seconds = |job: JobState| job.last_duration.map_or(-1, |time| time.as_secs() as i64);
    let changes = server.stats.total().changes.saturating_sub(state.saved_changes);
    report.flag("loading", server.shard.summary().loading);
    report.field("rdb_changes_since_last_save", changes);
    report.flag("rdb_bgsave_in_progress", save.running);
    report.field("rdb_last_save_time", state.last_save.seconds());
    report.field("rdb_last_bgsave_status", status(save));
    report.field("rdb_last_bgsave_time_sec", seconds(save));
    report.field("rdb_saves", save.completed);

    let enabled = server.settings.current().appendonly;
    report.flag("aof_enabled", enabled);
    report.flag("aof_rewrite_in_progress", rewrite.running);
    report.flag("aof_rewrite_scheduled", aof.needs_base && !rewrite.running);
    report.field("aof_last_rewrite_time_sec", seconds(rewrite));
    report.field("aof_last_bgrewrite_status", status(rewrite));
    report.field("aof_rewrites", rewrite.completed);
    report.field("aof_last_write_status", if server.has_bad_disk() { "err" } else { "ok" });
    if enabled {
        report.field("aof_current_size", aof.size);
        report.field("aof_base_size", aof.base_size);
    }
}

pub(super) fn stats(server: &Server, report: &mut Report) {
    let (stats, total) = (&server.stats, server.stats.total());
    let kilobytes = |bytes: f64| format!("{:.2}", bytes / 1024.0);
    report.field("total_connections_received", metrics::counter("slotraft_connections_total"));
    report.field("total_commands_processed", total.commands);
    report.field("instantaneous_ops_per_sec", stats.rate(|it| it.commands).round());
    report.field("evicted_scripts", metrics::counter(crate::scripting::EVICTED_SCRIPTS));
    report.field("total_net_input_bytes", total.bytes_in);
    report.field("total_net_output_bytes", total.bytes_out);
    report.field("instantaneous_input_kbps", kilobytes(stats.rate(|it| it.bytes_in)));
    report.field("instantaneous_output_kbps", kilobytes(stats.rate(|it| it.bytes_out)));
    report.field("rejected_connections", metrics::counter("slotraft_connections_rejected_total"));
    // Snapshots are taken without a fork.
    report.field("total_forks", 0);
    report.field("latest_fork_usec", 0);
    report.field("migrate_cached_sockets", crate::commands::Remote::open_count());
    report.field("sync_full", metrics::counter("slotraft_full_syncs_total"));
    report.field("sync_partial_ok", metrics::counter(RESUMED));
    report.field("sync_partial_err", metrics::counter(NOT_RESUMED));
    report.field("expired_subkeys", total.expired_fields);
    report.field("expired_keys", total.expired);
    super::process::eviction(server, report);
    report.field("keyspace_hits", total.hits);
    report.field("keyspace_misses", total.misses);
    let hub = &server.keyspace.hub;
    let names = ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"];
    for (name, kind) in names.into_iter().zip(Kind::ALL) {
        report.field(name, hub.subscribers().names(kind).len());
    }
    report.field("tracking_total_keys", hub.trackers.keys.load(Relaxed));
    report.field("tracking_total_items", hub.trackers.readers.load(Relaxed));
    report.field("tracking_total_prefixes", hub.trackers.prefix_count());
    report.field("total_error_replies", total.errors);
    for (name, counter) in [
        ("evicted_clients", "slotraft_evicted_clients_total"),
        ("client_query_buffer_limit_disconnections", "slotraft_query_limit_disconnections_total"),
        ("client_output_buffer_limit_disconnections", "slotraft_output_limit_disconnections_total"),
        ("slotraft_relayed_bytes", "slotraft_relayed_bytes_total"),
    ] {
        report.field(name, metrics::counter(counter));
    }
    for (name, counter) in crate::access::Reason::ALL.map(|reason| reason.counter()) {
        report.field(name, metrics::counter(counter));
    }
    report.field("slotraft_offices_taken", metrics::counter("slotraft_offices_taken_total"));
}

pub(super) fn cluster(server: &Server, report: &mut Report) {
    report.flag("cluster_enabled", server.settings.current().cluster_enabled);
}

pub(super) fn keyspace(server: &Server, report: &mut Report) {
    for (db, census) in server.keyspace.census() {
        let mean_deadline = census.deadline_sum / census.with_deadline.max(1) as u128;
        let mean_ttl = mean_deadline.saturating_sub(now().0 as u128);
        let line = format!(
            "keys={},expires={},avg_ttl={mean_ttl},subexpiry={}",
            census.keys, census.with_deadline, census.with_field_deadlines
        );
        report.field(format_args!("db{db}"), line);
    }
}
