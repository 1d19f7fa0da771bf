//! The sections of `INFO` that the allocator and the operating system fill in.

use nix::sys::resource::{UsageWho, getrusage};
use tikv_jemalloc_ctl::{epoch, stats, version};

use super::Report;
use crate::server::Server;

pub(super) fn memory(_: &Server, report: &mut Report) {
    // jemalloc's figures are as of the last time that they were asked to advance.
    let allocated = epoch::advance().and_then(|_| stats::allocated::read()).ok();
    let resident = resident_size();
    for (name, bytes) in [("used_memory", allocated), ("used_memory_rss", resident)] {
        if let Some(bytes) = bytes {
            report.field(name, bytes);
            report.field(format_args!("{name}_human"), human(bytes));
        }
    }
    let allocator = [
        ("allocator_allocated", allocated),
        ("allocator_active", stats::active::read().ok()),
        ("allocator_resident", stats::resident::read().ok()),
    ];
    for (name, bytes) in allocator {
        if let Some(bytes) = bytes {
            report.field(name, bytes);
        }
    }
    // There is no limit, so nothing is evicted. Job queues warn unless they read that here.
    report.field("maxmemory", 0);
    report.field("maxmemory_human", human(0));
    report.field("maxmemory_policy", "noeviction");
    if let (Some(resident), Some(allocated @ 1..)) = (resident, allocated) {
        let ratio = resident as f64 / allocated as f64;
        report.field("mem_fragmentation_ratio", format_args!("{ratio:.2}"));
    }
    if let Ok(build) = version::read() {
        let release = build.split(['-', '\0']).next().unwrap_or_default();
        report.field("mem_allocator", format_args!("jemalloc-{release}"));
    }
}

/// `None` where there is no `/proc`, as on macOS.
fn resident_size() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(size.trim().parse::<usize>().ok()? << 10)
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
