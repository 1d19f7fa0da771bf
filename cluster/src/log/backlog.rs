//! The log as it is kept in memory: its shape, and its latest batches.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Batch, Position, Stamp};
use crate::ids::{Epoch, LogId, Offset};

/// A replica that missed more elections than this gets a snapshot.
const REMEMBERED_EPOCHS: usize = 64;
/// Roughly what a batch costs beyond its entries, so that tiny batches are bounded too.
const BATCH_OVERHEAD: u64 = 96;

/// Where each recent epoch of a log ends, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    log: LogId,
    earlier: Vec<Position>,
    last: Position,
}

impl History {
    fn ends(&self) -> impl DoubleEndedIterator<Item = &Position> {
        self.earlier.iter().chain([&self.last])
    }

    /// How much of this log the primary's shares, if that can be told.
    pub fn shared_with(&self, primary: &History) -> Option<Offset> {
        if self.log != primary.log {
            return None;
        }
        // Epoch zero is a lone server's, and many of those may have written it.
        self.ends().rev().take_while(|ours| ours.epoch > Epoch(0)).find_map(|ours| {
            let theirs = primary.ends().find(|theirs| theirs.epoch == ours.epoch)?;
            // The primary's own epoch is still growing, so its stated end may be old.
            Some(if *theirs == primary.last { ours.offset } else { ours.offset.min(theirs.offset) })
        })
    }
}

#[derive(Clone, Debug)]
pub struct Backlog {
    history: History,
    batches: VecDeque<Batch>,
    /// Where the first of `batches` starts.
    start: Offset,
    committed: Offset,
}

impl Backlog {
    /// The log that continues a snapshot.
    pub fn after(stamp: Stamp) -> Backlog {
        let history = History { log: stamp.log, earlier: vec![], last: stamp.position };
        let start = stamp.position.offset;
        Backlog { history, batches: VecDeque::new(), start, committed: start }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { log: self.history.log, position: self.history.last }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.history.last.offset
    }

    /// How far this node knows the log to be committed.
    pub fn committed(&self) -> Offset {
        self.committed
    }

    pub fn commit(&mut self, offset: Offset) {
        self.committed = self.committed.max(offset.min(self.end()));
    }

    /// The stamp of a snapshot taken at `offset`.
    pub fn stamp_at(&self, offset: Offset) -> Option<Stamp> {
        let epoch = self.history.ends().find(|end| end.offset >= offset)?.epoch;
        Some(Stamp { log: self.history.log, position: Position { epoch, offset } })
    }

    /// Whether it still has all that follows `position` in the log that was written in that epoch.
    pub fn continues(&self, position: Position) -> bool {
        let shares = |end: &Position| end.epoch == position.epoch && end.offset >= position.offset;
        position.offset >= self.start && self.history.ends().any(shares)
    }

    pub fn is_next(&self, batch: &Batch) -> bool {
        batch.end.epoch >= self.history.last.epoch
            && batch.end.offset.0.checked_sub(batch.size()) == Some(self.end().0)
    }

    pub fn push(&mut self, batch: Batch) {
        let History { earlier, last, .. } = &mut self.history;
        if batch.end.epoch != last.epoch {
            earlier.push(*last);
        }
        *last = batch.end;
        self.batches.push_back(batch);
    }

    pub fn batches_after(&self, offset: Offset) -> impl Iterator<Item = &Batch> {
        self.batches.range(self.batches.partition_point(|batch| batch.end.offset <= offset)..)
    }

    /// Drops all after `offset`, which must be the end of a batch and not before `committed`.
    pub fn cut(&mut self, offset: Offset) {
        while self.batches.pop_back_if(|batch| batch.end.offset > offset).is_some() {}
        let History { earlier, last, .. } = &mut self.history;
        while let Some(previous) = earlier.pop_if(|previous| previous.offset >= offset) {
            *last = previous;
        }
        last.offset = offset;
    }

    /// About how much memory it takes.
    pub fn size(&self) -> u64 {
        self.end().ahead_of(self.start) + self.batches.len() as u64 * BATCH_OVERHEAD
    }

    /// Forgets the oldest batches until about `size` bytes are left, but none after `needed`.
    pub fn trim(&mut self, needed: Offset, size: u64) {
        while self.size() > size
            && let Some(batch) = self.batches.pop_front_if(|batch| batch.end.offset <= needed)
        {
            self.start = batch.end.offset;
        }
        let earlier = &mut self.history.earlier;
        if earlier.len() > REMEMBERED_EPOCHS && earlier[0].offset < needed {
            earlier.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One byte of entries for each of `epochs`.
    fn log(epochs: &[u64]) -> Backlog {
        let mut log = Backlog::after(Stamp::default());
        for (&epoch, offset) in epochs.iter().zip(1..) {
            let end = Position { epoch: Epoch(epoch), offset: Offset(offset) };
            log.push(Batch { end, entries: "x".into() });
        }
        log
    }

    #[test]
    fn logs_part_where_their_last_common_epoch_ends_first() {
        let shared = |ours, theirs| log(ours).history.shared_with(&log(theirs).history);
        assert_eq!(shared(&[1, 1, 1], &[1, 1, 2]), Some(Offset(2)));
        assert_eq!(shared(&[1, 2, 2], &[1, 1, 3]), Some(Offset(1)));
        assert_eq!(shared(&[1, 2, 2], &[1, 2]), Some(Offset(3)));
        assert_eq!(shared(&[0, 1], &[0, 2]), None);
    }

    #[test]
    fn a_cut_forgets_the_epochs_that_it_removes() {
        let mut cut = log(&[1, 1, 2, 3]);
        cut.cut(Offset(2));
        assert_eq!(cut.history, log(&[1, 1]).history);
        assert_eq!(cut.batches_after(Offset(0)).count(), 2);
    }
}
