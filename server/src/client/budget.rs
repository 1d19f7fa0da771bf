//! How much memory all clients may hold together, and closing the largest when they hold more.
//!
//! Without `maxmemory-clients` they get half of what the data leaves free. Adding their memory up takes a
//! look at each, so it is done only when the whole process has grown by as much as they had left. Closed
//! clients give their memory back when their tasks next run, and until then no command starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Closed, Handle, Registry};
use crate::config::{ClientClass, Config};
use crate::memory;

/// However much the data takes, clients may have this part of the ceiling.
const LEAST_SHARE: usize = 32;
/// The default budget closes no client that holds less.
const ORDINARY: usize = 64 << 10;
/// The longest that commands wait for closed clients to go.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Budget {
    /// While the process uses less than this, clients are within their budget.
    safe_below: AtomicUsize,
    /// Clients that have been closed and still hold their buffers, and since when.
    leaving: Mutex<Vec<(Arc<Handle>, Instant)>>,
}

impl Registry {
    /// Whether commands should wait a moment, for memory that is being given back.
    #[inline]
    pub fn must_wait(&self, config: &Config) -> bool {
        memory::used() > self.budget.safe_below.load(Relaxed) && self.keep_to_budget(config)
    }

    #[cold]
    pub(super) fn keep_to_budget(&self, config: &Config) -> bool {
        let Some(mut leaving) = self.budget.leaving.try_lock() else { return true };
        leaving.retain(|(it, at)| it.traffic.buffers.load(Relaxed) > 0 && at.elapsed() < PATIENCE);
        if !leaving.is_empty() {
            return true;
        }
        let mut sized = Vec::from_iter(self.all().into_iter().map(|it| (it.memory(), it)));
        let mut total: usize = sized.iter().map(|(size, _)| size).sum();
        let (rest, least) = (memory::used().saturating_sub(total), memory::ceiling() / LEAST_SHARE);
        let share = (memory::most_with_buffers().saturating_sub(rest) / 2).max(least);
        // Going well below the default spares a flood a look at every client for each that is closed.
        let (limit, goal, spared) = match config.client_memory_limit() {
            0 => (share, share / 4 * 3, ORDINARY),
            limit => (limit, limit, 0),
        };
        if total > limit {
            sized.retain(|(size, it)| {
                *size > spared && it.class() != ClientClass::Replica && !it.profile.lock().no_evict
            });
            sized.sort_unstable_by_key(|&(size, _)| size);
            while total > goal
                && let Some((size, handle)) = sized.pop()
            {
                self.disconnect(&handle, Closed::Evicted);
                leaving.push((handle, Instant::now()));
                total -= size;
            }
        }
        let left = share.saturating_sub(total).max(least / 4);
        self.budget.safe_below.store(rest + total + left, Relaxed);
        !leaving.is_empty()
    }
}
