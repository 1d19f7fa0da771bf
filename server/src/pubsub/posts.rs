//! What a command has to tell others, gathered until its place in the log is known.

use slotraft_cluster::Offset;

use super::Kind;
use crate::tracking::Invalidations;

/// Above this the buffer is given back after use.
const KEPT_CAPACITY: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Post {
    Published(Kind),
    KeyspaceEvent,
}

#[derive(Default)]
pub struct Posts {
    /// Each with the ends of its channel and its message in `bytes`.
    entries: Vec<(Post, usize, usize)>,
    bytes: Vec<u8>,
    has_dropped: bool,
    pub invalidations: Option<Box<Invalidations>>,
    /// The client whose commands these are, or 0.
    pub author: u64,
    /// What the author's earlier replies wait for. A message may tell of them, so it waits too.
    pub floor: Offset,
}

impl Posts {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.invalidations.is_none()
    }

    #[inline]
    pub fn push(&mut self, post: Post, channel: &[u8], message: &[u8]) {
        self.bytes.extend_from_slice(channel);
        let channel_end = self.bytes.len();
        self.bytes.extend_from_slice(message);
        self.entries.push((post, channel_end, self.bytes.len()));
    }

    /// Returns false if the event is dropped, since the posts already take `limit` bytes. A small
    /// request can raise events without end: a script's, or those that repeat a key for each field.
    pub fn push_event(&mut self, channel: &[&[u8]], message: &[u8], limit: usize) -> bool {
        if self.bytes.len() + size_of_val(&self.entries[..]) >= limit {
            if !std::mem::replace(&mut self.has_dropped, true) {
                tracing::warn!(
                    "Dropping a command's keyspace events beyond client-query-buffer-limit"
                );
            }
            return false;
        }
        // An entry notes only where its channel ends.
        channel.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.push(Post::KeyspaceEvent, b"", message);
        true
    }

    /// Moves the messages of `other` behind these.
    #[inline]
    pub fn append(&mut self, other: &mut Posts) {
        if self.entries.is_empty() {
            std::mem::swap(&mut self.entries, &mut other.entries);
            std::mem::swap(&mut self.bytes, &mut other.bytes);
        } else {
            other.messages().for_each(|(post, channel, message)| self.push(post, channel, message));
            other.clear_messages();
        }
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = (Post, &[u8], &[u8])> {
        let mut start = 0;
        self.entries.iter().map(move |&(post, channel_end, end)| {
            let start = std::mem::replace(&mut start, end);
            (post, &self.bytes[start..channel_end], &self.bytes[channel_end..end])
        })
    }

    pub(super) fn clear_messages(&mut self) {
        self.has_dropped = false;
        self.entries.clear();
        self.entries.shrink_to(KEPT_CAPACITY / size_of::<(Post, usize, usize)>());
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
    }
}
