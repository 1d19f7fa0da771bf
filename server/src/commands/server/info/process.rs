//! The sections of `INFO` that the allocator and the operating system fill in.

use nix::sys::resource::{UsageWho, getrusage};

use super::Report;
use crate::commands::server::memory::Breakdown;
use crate::keyspace::{EVICTED_KEYS, MILLIS_OVER_LIMIT};
use crate::memory::{self, Excess};
use crate::metrics;
use crate::server::Server;

pub(super) fn memory(server: &Server, report: &mut Report) {
    let measure = if report.may_lock { Breakdown::of } else { Breakdown::without_keys };
    let (config, parts) = (server.settings.current(), measure(server));
    let figures = &parts.figures;
    for (name, bytes) in [
        ("used_memory", Some(figures.used)),
        ("used_memory_rss", figures.resident),
        ("used_memory_peak", Some(figures.peak)),
        ("total_system_memory", memory::system_total()),
        ("slotraft_memory_ceiling", Some(memory::ceiling()).filter(|&it| it < usize::MAX)),
        ("maxmemory", Some(config.maxmemory)),
    ] {
        let Some(bytes) = bytes else { continue };
        report.field(name, bytes);
        report.field(format_args!("{name}_human"), human(bytes));
    }
    report.field("maxmemory_policy", config.maxmemory_policy.name());
    report.field("used_memory_peak_perc", format_args!("{:.2}%", figures.percent_of_peak()));
    report.field("used_memory_startup", memory::at_startup());
    if report.may_lock {
        report.field("used_memory_overhead", parts.overhead());
        report.field("used_memory_dataset", parts.dataset());
        report.field("used_memory_dataset_perc", format_args!("{:.2}%", parts.dataset_percent()));
    }
    report.field("allocator_allocated", figures.allocator_allocated);
    report.field("allocator_active", figures.allocator_active);
    report.field("allocator_resident", figures.allocator_resident);
    for (name, excess) in [
        ("allocator_frag", Some(figures.allocator_fragmentation())),
        ("allocator_rss", Some(figures.allocator_slack())),
        ("rss_overhead", figures.process_overhead()),
        ("mem_fragmentation", figures.fragmentation()),
    ] {
        let Some(Excess { ratio, bytes }) = excess else { continue };
        report.field(format_args!("{name}_ratio"), format_args!("{ratio:.2}"));
        report.field(format_args!("{name}_bytes"), bytes);
    }
    report.field("mem_not_counted_for_evict", parts.log + parts.snapshot);
    report.field("mem_replication_backlog", parts.log);
    report.field("mem_total_replication_buffers", parts.log);
    report.field(
        "mem_clients_normal",
        server.clients.all().iter().map(|it| it.memory()).sum::<usize>(),
    );
    report.field("mem_allocator", memory::allocator_name());
    report.field("lazyfree_pending_objects", server.keyspace.pending_frees());
}

/// Part of the stats section.
pub(super) fn eviction(server: &Server, report: &mut Report) {
    let current = server.keyspace.eviction.time_over_limit();
    report.field("evicted_keys", metrics::counter(EVICTED_KEYS));
    report.field("total_eviction_exceeded_time", metrics::counter(MILLIS_OVER_LIMIT));
    report.field("current_eviction_exceeded_time", current.as_millis());
}

fn human(bytes: usize) -> String {
    match (bytes.max(1).ilog(1024) as usize).min(5) {
        0 => format!("{bytes}B"),
        power => {
            let unit = ['K', 'M', 'G', 'T', 'P'][power - 1];
            format!("{:.2}{unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

pub(super) fn cpu(_: &Server, report: &mut Report) {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) else { return };
    for (name, time) in
        [("used_cpu_sys", usage.system_time()), ("used_cpu_user", usage.user_time())]
    {
        report.field(name, format_args!("{}.{:06}", time.tv_sec(), time.tv_usec()));
    }
}

#[cfg(test)]
mod tests {
    use super::human;

    #[test]
    fn sizes_are_spelled_as_redis_spells_them() {
        let sizes = [0, 1023, 1024, 874_744, 7_999_488, 25_273_536_512];
        assert_eq!(sizes.map(human), ["0B", "1023B", "1.00K", "854.24K", "7.63M", "23.54G"]);
    }
}
