//! The metrics that every server has, in a cluster or alone.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::sync::Semaphore;

use super::Sheet;
use crate::keyspace::uncounted;
use crate::memory::Figures;
use crate::monitoring::health::Check;
use crate::server::Server;

/// Counting keys waits for each slot, which a script can hold for long. The scrape then goes without.
const CENSUS_PATIENCE: Duration = Duration::from_secs(1);
/// So that scrapes which gave up leave no more than one thread waiting.
static CENSUS_TURN: Semaphore = Semaphore::const_new(1);

/// What is known even while the data loads.
pub fn process(server: Option<&Server>, sheet: &mut Sheet) {
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    sheet.gauges("slotraft_build_info", "The version that runs.").add(&version, 1);
    sheet.flag("slotraft_ready", "Whether /readyz passes.", Check::Ready.run(server).is_ok());
    let is_stoppable = Check::Stoppable.run(server).is_ok();
    sheet.flag("slotraft_stoppable", "Whether /stoppablez passes.", is_stoppable);

    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        sheet.counter("process_cpu_seconds_total", "User and system time.", seconds);
    }
    let memory = Figures::read();
    if let Some(resident) = memory.resident {
        sheet.gauge("process_resident_memory_bytes", "What the system has given out.", resident);
    }
    sheet.gauge("slotraft_memory_used_bytes", "All that is allocated.", memory.used);
}

pub fn write(server: &Server, sheet: &mut Sheet) {
    let (config, uptime) = (server.settings.current(), server.started.elapsed().as_secs());
    sheet.gauge("slotraft_uptime_seconds", "The time since the data was loaded.", uptime);
    let counted = crate::memory::used().saturating_sub(uncounted(&server.shard));
    sheet.gauge("slotraft_memory_counted_bytes", "What counts towards maxmemory.", counted);
    sheet.gauge("slotraft_memory_limit_bytes", "maxmemory, or 0 for none.", config.maxmemory);

    let clients = server.clients.all();
    let blocked = clients.iter().filter(|client| client.is_blocked()).count();
    sheet.gauge("slotraft_clients", "Connected clients.", clients.len());
    sheet.gauge("slotraft_clients_blocked", "Those in a blocking command.", blocked);
    sheet.gauge("slotraft_clients_limit", "maxclients.", config.maxclients);

    let (state, aof) = (server.persistence.state(), server.shard.aof_status());
    sheet.gauge("slotraft_aof_bytes", "The size of the AOF.", aof.size);
    sheet.flag("slotraft_disk_failed", "Whether the disk fails or hangs.", server.has_bad_disk());
    sheet.flag("slotraft_aof_rewrite_failed", "Whether the last one did.", state.rewrite.failed);
    sheet.flag("slotraft_save_failed", "Whether the last snapshot did.", state.save.failed);
    let help = "When the last snapshot was saved, or the server started.";
    sheet.gauge("slotraft_last_save_timestamp_seconds", help, state.last_save.seconds());

    let log = server.shard.summary();
    let (uncommitted, unapplied) =
        (log.end.ahead_of(log.committed), log.committed.ahead_of(log.applied));
    sheet.gauge("slotraft_log_offset_bytes", "The end of this node's log.", log.end.0);
    sheet.gauge("slotraft_log_uncommitted_bytes", "Writes that await their commit.", uncommitted);
    sheet.gauge("slotraft_log_unapplied_bytes", "Committed writes not yet replayed.", unapplied);
}

pub async fn keys(server: &Arc<Server>, sheet: &mut Sheet) {
    let server = server.clone();
    let counting = tokio::time::timeout(CENSUS_PATIENCE, async {
        let turn = CENSUS_TURN.acquire().await;
        tokio::task::spawn_blocking(move || (server.keyspace.census(), turn).0).await
    });
    let Ok(Ok(census)) = counting.await else { return };
    let (keys, expiring) =
        census.values().fold((0, 0), |sum, db| (sum.0 + db.keys, sum.1 + db.with_deadline));
    sheet.gauge("slotraft_keys", "Keys in all databases.", keys);
    sheet.gauge("slotraft_keys_expiring", "Those with a deadline.", expiring);
}
