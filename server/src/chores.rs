//! What a server does by the clock, on threads of its own, since most of it may wait for a slot.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, sleep};
use std::time::{Duration, Instant};

use crate::keyspace::{Journal, evict_excess, expire_due_keys};
use crate::sentinel::Watcher;
use crate::server::Server;

const EXPIRY_INTERVAL: Duration = Duration::from_millis(10);
const LIMITS_INTERVAL: Duration = Duration::from_millis(100);
const GROUP_INTERVAL: Duration = Duration::from_millis(10);
/// Time limits are whole seconds, so clients are inspected only this often unless their memory is limited.
const TURNS_PER_INSPECTION: u64 = 10;

pub fn start(server: &Arc<Server>) -> io::Result<()> {
    crate::memory::measure_ceiling();
    let group = server.settings.current().is_in_group().then_some(("sentinel", watch_group as _));
    let always: [(_, fn(&Server)); 2] = [("expiry", expire), ("limits", enforce_limits)];
    for (name, chore) in always.into_iter().chain(group) {
        let server = server.clone();
        Builder::new().name(name.into()).spawn(move || chore(&server))?;
    }
    Ok(())
}

fn expire(server: &Server) {
    crate::memory::count_in_steps();
    let (meter, mut journal) = (server.stats.new_meter(), Journal::default());
    loop {
        wait_while_paused(server);
        let (config, started) = (server.settings.current(), Instant::now());
        let is_paused = server.expiry_paused.load(Relaxed) || server.pause.current().is_some();
        let more =
            !is_paused && expire_due_keys(&server.keyspace, &config, &server.shard, &mut journal);
        meter.absorb(&mut journal.tally);
        server.diagnostics.latency.observe("expire-cycle", started.elapsed(), &config);
        let evicted = server.pause.current().is_none()
            && evict_excess(&server.keyspace, &config, &server.shard, &mut journal);
        if !more && !evicted {
            sleep(EXPIRY_INTERVAL);
        }
    }
}

fn enforce_limits(server: &Server) {
    for turn in 0.. {
        wait_while_paused(server);
        server.follow_shared();
        let config = server.settings.current();
        if turn % TURNS_PER_INSPECTION == 0 {
            crate::memory::measure_ceiling();
        }
        if turn % TURNS_PER_INSPECTION == 0 || config.client_memory_limit() > 0 {
            server.clients.inspect(&config, server.pause.current().is_some());
        }
        server.keyspace.limit_tracked_keys(config.tracking_table_max_keys);
        sleep(LIMITS_INTERVAL);
    }
}

fn wait_while_paused(server: &Server) {
    while server.chores_paused.load(Relaxed) {
        sleep(EXPIRY_INTERVAL);
    }
}

fn watch_group(server: &Server) {
    let mut watcher = Watcher::new(server);
    loop {
        sleep(GROUP_INTERVAL);
        watcher.look(server);
    }
}
