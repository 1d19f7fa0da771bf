//! Frees large values and flushed tables on a thread of its own, where no client waits.

use std::sync::mpsc::{Sender, channel};

use crate::table::Entry;

/// Smaller values are freed faster than they could be handed over.
const LARGE_VALUE: usize = 1 << 20;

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
        if entry.value().size() >= LARGE_VALUE {
            self.free(entry);
        }
    }
}
