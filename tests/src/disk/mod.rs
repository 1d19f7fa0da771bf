//! A disk and a wall clock that misbehave on command, under an unmodified server.
//!
//! The library built from `tests/shim` is preloaded into the server, and stands between it and the C
//! library. It obeys the [`Switches`], and keeps a [`Platter`]: what a power cut would leave. Linux only.

mod platter;
mod power;
mod switches;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use platter::Platter;
pub use power::Unsynced;
pub use switches::{Switch, Switches};

/// The variables that tell the shim which folder to watch, and where to keep its own files.
pub const DIR_VARIABLE: &str = "FAULT_SHIM_DIR";
pub const HOME_VARIABLE: &str = "FAULT_SHIM_HOME";

/// Every fault takes effect at once, and lasts across restarts until it is lifted.
pub struct Disk {
    dir: PathBuf,
    home: PathBuf,
    switches: Switches,
}

impl Disk {
    /// Watches the data folder `dir`. `home` is a folder outside it, and is created.
    pub fn new(dir: &Path, home: &Path) -> Disk {
        fs::create_dir_all(home).expect("cannot create the shim's folder");
        let [dir, home] = [dir, home].map(|path| path.canonicalize().expect("no such folder"));
        Disk { switches: Switches::open(&home), dir, home }
    }

    /// The environment that puts a process on this disk.
    pub fn environment(&self) -> [(&'static str, OsString); 3] {
        [
            ("LD_PRELOAD", crate::tools::fault_shim().into()),
            (DIR_VARIABLE, self.dir.clone().into()),
            (HOME_VARIABLE, self.home.clone().into()),
        ]
    }

    /// Leaves the folder as a power cut would. The process must be dead.
    pub fn cut_power(&self, unsynced: Unsynced) {
        power::cut(&Platter::at(&self.home), &self.dir, unsynced).expect("cannot cut the power");
        self.settle();
    }

    /// Takes all that the folder holds as synced. Call it after changing a dead server's files.
    pub fn settle(&self) {
        Platter::at(&self.home).forget().expect("cannot reset the shim's folder");
    }

    /// Kills the process just before its `nth` change to the folder from now, counting from 1. A change
    /// is a write, truncation, sync, creation, rename or removal.
    pub fn crash_at(&self, nth: u64) {
        self.switches.set(Switch::CrashIn, nth);
    }

    /// Fails that one change with `EIO`.
    pub fn fail_at(&self, nth: u64) {
        self.switches.set(Switch::FailIn, nth);
    }

    /// Whether a [`Self::crash_at`] or [`Self::fail_at`] has yet to strike.
    pub fn is_armed(&self) -> bool {
        self.switches.get(Switch::CrashIn) + self.switches.get(Switch::FailIn) > 0
    }

    /// No file can grow, though it can be overwritten.
    pub fn fill(&self) {
        self.limit(0);
    }

    /// Writes get `ENOSPC` once the folder's files add up to `bytes`.
    pub fn limit(&self, bytes: u64) {
        self.switches.set(Switch::Capacity, bytes + 1);
    }

    /// The next `count` syncs get `EIO`. As on Linux, the data that they were to store can still be read,
    /// but no later sync stores it.
    pub fn fail_syncs(&self, count: u64) {
        self.switches.set(Switch::FailingSyncs, count);
    }

    /// A sync that is under way follows a change of `delay`, so `Duration::MAX` hangs until it is lifted.
    pub fn slow_syncs(&self, delay: Duration) {
        self.switches.set(Switch::SyncMillis, delay.as_millis().try_into().unwrap_or(u64::MAX));
    }

    /// Sets the wall clock this far ahead of the true one. The monotonic clocks are left alone.
    pub fn shift_clock(&self, millis: i64) {
        self.switches.set(Switch::ClockMillis, millis.cast_unsigned());
    }

    /// Lifts every fault of the disk.
    pub fn mend(&self) {
        use Switch::*;
        for switch in [CrashIn, FailIn, Capacity, FailingSyncs, SyncMillis] {
            self.switches.set(switch, 0);
        }
    }
}
