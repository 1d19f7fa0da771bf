//! Every connected client, and the limits that are checked by time instead of by command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::budget::Budget;
use super::{Closed, Handle};
use crate::config::{ClientClass, Config};
use crate::transport::Arrival;

#[derive(Default)]
pub struct Registry {
    clients: Mutex<BTreeMap<u64, Arc<Handle>>>,
    last_id: AtomicU64,
    pub(super) budget: Budget,
}

impl Registry {
    pub fn add(&self, arrival: &Arrival) -> Arc<Handle> {
        let handle = Arc::new(Handle::new(self.last_id.fetch_add(1, Relaxed) + 1, arrival));
        self.clients.lock().insert(handle.id, handle.clone());
        handle
    }

    /// Has the client's connection close, if it is still open, without sending what is left.
    pub fn disconnect(&self, handle: &Handle, reason: Closed) {
        handle.mailbox.close(reason);
        if self.clients.lock().remove(&handle.id).is_none() {
            return;
        }
        let counter = match reason {
            Closed::Overflow => "slotraft_output_limit_disconnections_total",
            Closed::Evicted => "slotraft_evicted_clients_total",
            Closed::Killed | Closed::Idle | Closed::Demoted | Closed::Gone => return,
        };
        metrics::counter!(counter).increment(1);
        tracing::warn!("Closing the client at {}, since {reason}", handle.peer);
    }

    pub fn count(&self) -> usize {
        self.clients.lock().len()
    }

    pub fn find(&self, id: i64) -> Option<Arc<Handle>> {
        self.clients.lock().get(&u64::try_from(id).ok()?).cloned()
    }

    /// In the order that they connected.
    pub fn all(&self) -> Vec<Arc<Handle>> {
        self.clients.lock().values().cloned().collect()
    }

    /// Disconnects the clients that are idle, slow or too large. While commands are `paused`, none
    /// counts as idle.
    pub fn inspect(&self, config: &Config, paused: bool) {
        for handle in self.all() {
            let is_waiting = || {
                handle.class() != ClientClass::Normal
                    || handle.is_blocked()
                    || handle.profile.lock().is_monitor
            };
            let is_idle = handle.idle() > config.timeout && !config.timeout.is_zero();
            if is_idle && !paused && !is_waiting() {
                self.disconnect(&handle, Closed::Idle);
            } else if let Err(reason) =
                handle.check_output(handle.unsent(), &config.client_output_buffer_limit)
            {
                self.disconnect(&handle, reason);
            }
        }
        self.keep_to_budget(config);
    }
}
