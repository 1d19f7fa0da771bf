//! What the allocator and the operating system say about this process. Too slow for a command on data.

use tikv_jemalloc_ctl::{epoch, stats, version};

pub struct Figures {
    pub used: usize,
    pub peak: usize,
    /// `None` where there is no `/proc`, as on macOS.
    pub resident: Option<usize>,
    /// What jemalloc has handed out, which includes what waits in threads' caches.
    pub allocator_allocated: usize,
    /// The pages that hold any of that.
    pub allocator_active: usize,
    /// Those, its own bookkeeping, and free pages that it has not given back yet.
    pub allocator_resident: usize,
}

/// How much larger one figure is than another.
#[derive(Clone, Copy)]
pub struct Excess {
    pub ratio: f64,
    pub bytes: i64,
}

impl Excess {
    pub fn of(larger: usize, smaller: usize) -> Excess {
        Excess {
            ratio: larger as f64 / smaller.max(1) as f64,
            bytes: larger as i64 - smaller as i64,
        }
    }
}

impl Figures {
    pub fn read() -> Figures {
        // jemalloc's figures are as of the last time that they were asked to advance.
        let built_with_stats = "jemalloc is built with statistics";
        epoch::advance().expect(built_with_stats);
        let used = super::used();
        Figures {
            used,
            peak: super::peak().max(used),
            resident: size_in("/proc/self/status", "VmRSS:"),
            allocator_allocated: stats::allocated::read().expect(built_with_stats),
            allocator_active: stats::active::read().expect(built_with_stats),
            allocator_resident: stats::resident::read().expect(built_with_stats),
        }
    }

    pub fn percent_of_peak(&self) -> f64 {
        100.0 * Excess::of(self.used, self.peak).ratio
    }

    /// Gaps between allocations.
    pub fn allocator_fragmentation(&self) -> Excess {
        Excess::of(self.allocator_active, self.allocator_allocated)
    }

    /// Pages that the allocator could give back.
    pub fn allocator_slack(&self) -> Excess {
        Excess::of(self.allocator_resident, self.allocator_active)
    }

    /// Code, stacks and all else that is not the allocator's.
    pub fn process_overhead(&self) -> Option<Excess> {
        Some(Excess::of(self.resident?, self.allocator_resident))
    }

    /// All three together.
    pub fn fragmentation(&self) -> Option<Excess> {
        Some(Excess::of(self.resident?, self.used))
    }
}

pub fn system_total() -> Option<usize> {
    size_in("/proc/meminfo", "MemTotal:")
}

pub fn allocator_name() -> String {
    let build = version::read().unwrap_or_default();
    format!("jemalloc-{}", build.split(['-', '\0']).next().unwrap_or_default())
}

fn size_in(path: &str, label: &str) -> Option<usize> {
    let text = std::fs::read_to_string(path).ok()?;
    let size = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(size.trim().parse::<usize>().ok()? << 10)
}
