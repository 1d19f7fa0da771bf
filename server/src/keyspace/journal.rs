//! What a command did, on its way into the log and the statistics.

use slotraft_cluster::{Offset, Shard};
use slotraft_proto::request;

use super::observers::Ready;
use crate::blocking::Wait;
use crate::pubsub::Posts;
use crate::stats::Tally;

/// Above this the buffer is given back after use.
const KEPT_CAPACITY: usize = 16 << 10;

#[derive(Default)]
pub struct Journal {
    pub tally: Tally,
    pub ready: Ready,
    pub posts: Posts,
    /// A snapshot is being loaded, after which clients drop their whole caches.
    pub is_loading: bool,
    /// What is replayed comes from another server, and so has yet to be logged.
    pub logs_replay: bool,
    /// `CLIENT NO-TOUCH`.
    pub no_touch: bool,
    pub(super) in_script: bool,
    /// What the command that has just run waits for.
    pub(super) wait: Option<Box<Wait>>,
    /// Commands that have the same effect wherever and whenever they are replayed.
    effects: Vec<u8>,
}

impl Journal {
    pub(super) fn record(&mut self, command: &[&[u8]]) {
        request::encode(&mut self.effects, command);
    }

    pub(super) fn mark(&self) -> usize {
        self.effects.len()
    }

    /// Makes the effects since `mark` happen in `db`, amid others that happen in `home`.
    pub(super) fn enclose(&mut self, mark: usize, db: usize, home: usize) {
        let len = self.effects.len() - mark;
        if len > 0 && db != home {
            self.select(db);
            self.effects[mark..].rotate_left(len);
            self.select(home);
        }
    }

    pub(super) fn record_verbatim(&mut self, request: &[u8]) {
        self.effects.extend_from_slice(request);
    }

    /// Has the effects replayed all at once.
    pub(super) fn make_atomic(&mut self) {
        let len = self.effects.len();
        if len > 0 {
            self.record(&[b"MULTI"]);
            self.effects.rotate_left(len);
            self.record(&[b"EXEC"]);
        }
    }

    fn select(&mut self, db: usize) {
        self.record(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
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
        self.enclose(0, db, 0);
        let end = shard.append(&self.effects);
        self.effects.clear();
        self.effects.shrink_to(KEPT_CAPACITY);
        Some(end)
    }
}
