//! How much memory the log takes, so that `maxmemory` can leave it out.
//!
//! Batches are cut from shared buffers, and a buffer stays allocated, whole, while any of its batches is
//! kept. Up to half of it may be unused, so adding up the batches would not do.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::Shard;
use crate::ids::Offset;

/// The buffers that this primary's kept batches were cut from, oldest first.
#[derive(Default)]
pub(super) struct Buffers {
    /// The part of the log that each holds, and its size.
    kept: VecDeque<(Offset, Offset, usize)>,
    total: usize,
    /// The address at which the last of them ends.
    last_limit: usize,
}

fn limit_of(buffer: &BytesMut) -> usize {
    buffer.as_ptr().addr() + buffer.capacity()
}

impl Buffers {
    /// Call before `entries`, which reach to `end`, become a batch. The log starts at `start`.
    pub fn note(&mut self, entries: &BytesMut, start: Offset, end: Offset) {
        if entries.is_empty() {
            return;
        }
        match self.kept.back_mut() {
            Some(last) if self.last_limit == limit_of(entries) => last.1 = end,
            _ => {
                self.kept.push_back((
                    Offset(end.0 - entries.len() as u64),
                    end,
                    entries.capacity(),
                ));
                (self.total, self.last_limit) =
                    (self.total + entries.capacity(), limit_of(entries));
            }
        }
        self.forget_before(start, entries);
    }

    /// The buffer that is being filled stays.
    fn forget_before(&mut self, start: Offset, entries: &BytesMut) {
        let least = usize::from(self.last_limit == limit_of(entries));
        while self.kept.len() > least
            && let Some((.., size)) = self.kept.pop_front_if(|(_, end, _)| *end <= start)
        {
            self.total -= size;
        }
        if self.kept.is_empty() {
            self.last_limit = 0;
        }
    }
}

impl Shard {
    /// Batches that came from another primary, or that only a replica's queue still holds, count as their
    /// bytes.
    pub fn log_memory(&self) -> usize {
        let core = self.core.lock();
        let log = core.replicator.log();
        let queues = core.links.values().map(|outbox| outbox.queued_bytes());
        let batches = queues.fold(log.size() as usize, usize::max);

        let super::Tail { entries, buffers, .. } = &mut *self.tail.lock();
        buffers.forget_before(log.start(), entries);
        let in_buffers = buffers.kept.front().zip(buffers.kept.back());
        let in_buffers =
            in_buffers.map_or(0, |(first, last)| last.1.ahead_of(first.0.max(log.start())));
        let unnoted = if buffers.last_limit == limit_of(entries) { 0 } else { entries.capacity() };
        batches.saturating_sub(in_buffers as usize) + buffers.total + unnoted
    }
}
