//! Frees large values and flushed tables on a thread of its own, where no client waits.

use std::sync::mpsc::{Sender, channel};

use crate::table::Entry;
use crate::value::ValueRef;

/// Smaller values are freed faster than they could be handed over.
const MANY_BYTES: usize = 1 << 20;
const MANY_PARTS: usize = 64;

pub struct Reclaimer(Sender<Box<dyn Send>>);

impl Reclaimer {
    pub fn start() -> Reclaimer {
        let (sender, garbage) = channel();
        let thread = std::thread::Builder::new().name("reclaim".into());
        thread
            .spawn(move || garbage.into_iter().for_each(drop))
            .expect("a thread starts at start-up");
        Reclaimer(sender)
    }

    pub fn free(&self, garbage: impl Send + 'static) {
        self.0.send(Box::new(garbage)).expect("the thread runs as long as its sender exists");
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
