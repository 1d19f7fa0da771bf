//! What `CLUSTER INFO` and `CLUSTER LINKS` say about the bus.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;
use slotraft_proto::time::UnixMillis;

use super::Cluster;
use crate::ids::NodeId;

/// Messages, then bytes.
static SENT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static RECEIVED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// This process's messages in one direction. The log entries and snapshots that they carry do not count.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl Traffic {
    pub fn sent_and_received() -> [Traffic; 2] {
        [&SENT, &RECEIVED].map(|[messages, bytes]| Traffic {
            messages: messages.load(Relaxed),
            bytes: bytes.load(Relaxed),
        })
    }

    pub(crate) fn count_sent(size: usize) {
        count(&SENT, size);
    }

    pub(crate) fn count_received(size: usize) {
        count(&RECEIVED, size);
    }
}

fn count([messages, bytes]: &[AtomicU64; 2], size: usize) {
    messages.fetch_add(1, Relaxed);
    bytes.fetch_add(size as u64, Relaxed);
}

/// A connection that carries heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub node: NodeId,
    pub outbound: bool,
    pub created: UnixMillis,
}

#[derive(Default)]
pub(super) struct Links(Mutex<BTreeMap<u64, Link>>);

/// A link is listed until this is dropped.
pub(super) struct Listed<'a>(&'a Links, u64);

impl Links {
    pub(super) fn list(&self, node: NodeId, outbound: bool) -> Listed<'_> {
        let mut links = self.0.lock();
        let number = links.last_key_value().map_or(0, |(last, _)| last + 1);
        links.insert(number, Link { node, outbound, created: SystemTime::now().into() });
        Listed(self, number)
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Cluster {
    pub fn links(&self) -> Vec<Link> {
        self.links.0.lock().values().copied().collect()
    }
}
