//! `/metrics`, in two parts.
//!
//! Events are recorded through the `metrics` crate as they happen, and its exporter renders them. State,
//! and all that commands count, is read from the server for each scrape and written to a [`Sheet`]. So
//! commands pay nothing, and a replica that has left leaves no series behind.

mod cluster;
mod commands;
mod node;
mod sheet;

use std::sync::Arc;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use slotraft_cluster::{COMMIT_SECONDS, FSYNC_SECONDS};

use super::history::{Cause, FAILOVERS, LEADER_CHANGES, MOVES, OUTCOMES, outcome_label};
use crate::keyspace::{EVICTED_KEYS, MILLIS_OVER_LIMIT};
use crate::server::Server;
use sheet::Sheet;

/// The exporter keeps each sample of a histogram until it is told to sort them into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const WAIT_BUCKETS: &[f64] =
    &[1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];

/// These are exported from zero, or Prometheus would miss their first event.
const COUNTERS: &[(&str, &str)] = &[
    ("slotraft_connections_total", "Clients accepted."),
    ("slotraft_connections_rejected_total", "Clients refused by maxclients or protected mode."),
    ("slotraft_denied_peers_total", "Bus connections that failed over credentials."),
    ("slotraft_evicted_clients_total", "Clients closed by maxmemory-clients."),
    ("slotraft_output_limit_disconnections_total", "Clients closed for too much unsent output."),
    ("slotraft_query_limit_disconnections_total", "Clients closed for too much unread input."),
    ("slotraft_denied_logins_total", "Wrong passwords and unknown users."),
    ("slotraft_denied_certificates_total", "Client certificates that named no user."),
    ("slotraft_denied_commands_total", "Commands that their user may not run."),
    ("slotraft_denied_keys_total", "Commands on keys that their user may not use."),
    ("slotraft_denied_channels_total", "Commands on channels that their user may not use."),
    (EVICTED_KEYS, "Keys evicted by maxmemory."),
    (MILLIS_OVER_LIMIT, "Time spent over maxmemory."),
    (crate::scripting::EVICTED_SCRIPTS, "Scripts from EVAL that made room for others."),
    ("slotraft_relayed_bytes_total", "Published messages sent on to other nodes."),
    ("slotraft_disk_failures_total", "Times that a write or a sync took the disk out of use."),
    ("slotraft_damage_found_total", "Damaged files that this start has set aside."),
    ("slotraft_full_syncs_total", "Snapshots sent to replicas."),
    ("slotraft_offices_taken_total", "Times that this node became a primary."),
    (LEADER_CHANGES, "New Raft leaders that this node has seen."),
];

pub struct Scraper(PrometheusHandle);

impl Scraper {
    pub fn install() -> anyhow::Result<Scraper> {
        let recorder = PrometheusBuilder::new().set_buckets(WAIT_BUCKETS)?.build_recorder();
        let scraper = Scraper(recorder.handle());
        crate::metrics::install(Some(recorder));
        for &(name, help) in COUNTERS {
            metrics::describe_counter!(name, help);
            metrics::counter!(name).increment(0);
        }
        metrics::describe_counter!(FAILOVERS, "Failovers that this node has seen, in any shard.");
        for cause in Cause::ALL {
            metrics::counter!(FAILOVERS, "cause" => cause.label()).increment(0);
        }
        metrics::describe_counter!(MOVES, "Atomic slot moves that this node has seen end.");
        for outcome in OUTCOMES {
            metrics::counter!(MOVES, "outcome" => outcome_label(outcome)).increment(0);
        }
        for (name, help) in [
            (COMMIT_SECONDS, "From sealing a batch of writes to its commit, sampled."),
            (FSYNC_SECONDS, "The time that each sync of the AOF took."),
        ] {
            metrics::describe_histogram!(name, help);
            let _ = metrics::histogram!(name);
        }
        Ok(scraper)
    }

    pub async fn keep_up(&self) {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            self.0.run_upkeep();
        }
    }

    /// There is no `server` while the data loads.
    pub async fn scrape(&self, server: Option<&Arc<Server>>) -> String {
        let mut sheet = Sheet::default();
        node::process(server.map(Arc::as_ref), &mut sheet);
        if let Some(server) = server {
            commands::write(server, &mut sheet);
            node::write(server, &mut sheet);
            cluster::write(server, &mut sheet);
            node::keys(server, &mut sheet).await;
        }
        sheet.finish() + &self.0.render()
    }
}
