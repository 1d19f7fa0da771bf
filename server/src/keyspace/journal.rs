//! What a command did, on its way into the log and the statistics.

use slotraft_cluster::{Offset, Shard};
use slotraft_proto::request;

use crate::stats::Tally;

/// Above this the buffer is given back after use.
const KEPT_CAPACITY: usize = 16 << 10;

#[derive(Default)]
pub struct Journal {
    pub tally: Tally,
    /// Commands that have the same effect wherever and whenever they are replayed.
    effects: Vec<u8>,
}

impl Journal {
    pub(super) fn record(&mut self, command: &[&[u8]]) {
        request::encode(&mut self.effects, command);
    }

    /// Appends the recorded effects and then `verbatim` as one entry, which starts and ends in
    /// database 0. Returns its end, unless there was nothing to log.
    #[inline]
    pub(super) fn append(&mut self, shard: &Shard, db: usize, verbatim: &[u8]) -> Option<Offset> {
        if self.effects.is_empty() && verbatim.is_empty() {
            return None;
        } else if self.effects.is_empty() && db == 0 {
            return Some(shard.append(verbatim));
        }
        self.effects.extend_from_slice(verbatim);
        if db != 0 {
            let len = self.effects.len();
            self.record(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
            self.effects.rotate_left(len);
            self.record(&[b"SELECT", b"0"]);
        }
        let end = shard.append(&self.effects);
        self.effects.clear();
        self.effects.shrink_to(KEPT_CAPACITY);
        Some(end)
    }
}
