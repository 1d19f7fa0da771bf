//! Frees large values and flushed tables on a thread of its own, where no client waits.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Sender, channel};

use super::Keyspace;
use crate::memory;
use crate::table::Entry;
use crate::value::ValueRef;

/// Smaller values are freed faster than they could be handed over.
const MANY_BYTES: usize = 1 << 20;
const MANY_PARTS: usize = 64;

pub struct Reclaimer {
    queue: Sender<Box<dyn Send>>,
    pending: Arc<AtomicUsize>,
}

impl Reclaimer {
    pub fn start() -> Reclaimer {
        let ((queue, garbage), pending) = (channel(), Arc::new(AtomicUsize::new(0)));
        let reclaimer = Reclaimer { queue, pending: pending.clone() };
        let work = move || {
            memory::count_in_steps();
            for item in garbage {
                drop(item);
                memory::settle();
                pending.fetch_sub(1, Release);
            }
        };
        let thread = std::thread::Builder::new().name("reclaim".into());
        thread.spawn(work).expect("a thread starts at start-up");
        reclaimer
    }

    pub fn free(&self, garbage: impl Send + 'static) {
        self.pending.fetch_add(1, Relaxed);
        self.queue.send(Box::new(garbage)).expect("the thread runs as long as its sender exists");
    }

    #[inline]
    pub fn free_entry(&self, entry: Entry) {
        let is_large = match entry.value() {
            ValueRef::String(bytes) | ValueRef::Packed(_, bytes) => bytes.len() >= MANY_BYTES,
            ValueRef::Large(large) => large.parts() >= MANY_PARTS,
        };
        if is_large {
            self.free(entry);
        }
    }
}

impl Keyspace {
    /// How many values and flushes are deleted and not yet freed.
    pub fn pending_frees(&self) -> usize {
        self.reclaimer.pending.load(Acquire)
    }
}
