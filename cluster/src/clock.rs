//! The clock for leases and timeouts. It never steps, and it keeps counting while the machine is
//! suspended: a lease must run out even if its holder sleeps through it.

use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
/// On macOS this clock counts sleep.
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// Nanoseconds on one node's clock. Moments of different nodes cannot be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub const PAST: Moment = Moment(0);
    pub const FOREVER: Moment = Moment(u64::MAX);

    pub fn now() -> Moment {
        let time = clock_gettime(CLOCK);
        Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Lets other threads see how long one thread's current operation has been running.
#[derive(Default)]
pub struct Activity(AtomicU64);

impl Activity {
    pub fn during<T>(&self, operation: impl FnOnce() -> T) -> T {
        self.0.store(Moment::now().0, Relaxed);
        let result = operation();
        self.0.store(Moment::PAST.0, Relaxed);
        result
    }

    pub fn elapsed(&self) -> Duration {
        let started = Some(Moment(self.0.load(Relaxed))).filter(|&started| started != Moment::PAST);
        started.map_or(Duration::ZERO, |started| Moment::now().since(started))
    }
}
