//! Reading a primary's log as it is written. Batches are shared as they are sealed, so commands pay nothing.

use std::sync::{Arc, mpsc};

use bytes::Bytes;

use super::Shard;
use crate::ids::Offset;

pub struct Tap {
    batches: mpsc::Receiver<(Bytes, Offset)>,
    /// The end of what has been read. Its reader must give up if this falls too far behind.
    pub offset: Offset,
}

#[derive(Default)]
pub(super) struct Taps(Vec<mpsc::Sender<(Bytes, Offset)>>);

impl Taps {
    pub fn feed(&mut self, entries: &Bytes, end: Offset) {
        self.0.retain(|tap| tap.send((entries.clone(), end)).is_ok());
    }
}

impl Shard {
    /// Starts reading at the log's end.
    pub fn tap(self: &Arc<Self>) -> Tap {
        let (mut driver, (sender, batches)) = (self.driver(), mpsc::channel());
        driver.seal();
        driver.core.taps.0.push(sender);
        Tap { batches, offset: driver.replicator().log().end() }
    }
}

impl Tap {
    /// The entries of the next batch, if one has been sealed.
    pub fn read(&mut self) -> Option<Bytes> {
        let entries;
        (entries, self.offset) = self.batches.try_recv().ok()?;
        Some(entries)
    }
}
