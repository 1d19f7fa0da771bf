//! A stream's entries: an ordered map of nodes, and the counters that say how far a reader has come.

use std::collections::BTreeMap;

use super::Id;
use super::node::{Entry, Node};
use crate::config::Config;

/// No node grows past this by taking another entry, and no entry is larger, so a listpack's size fits
/// its 32 bits.
pub const MAX_SIZE: usize = 1 << 30;

#[derive(Clone, Default)]
pub struct Entries {
    /// By their bases. A node's live entries lie from its base to before the next node's.
    pub(super) nodes: BTreeMap<Id, Node>,
    pub(super) len: usize,
    /// New ids are above this. No live entry's is.
    pub last_id: Id,
    /// The highest id that was deleted other than by trimming, or [`Id::MIN`].
    pub max_deleted: Id,
    /// How many entries were ever added. A client may set it to anything, so sums with it wrap.
    pub added: i64,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        self.nodes.values().next()?.entries().next()
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.nodes.values().next_back()?.entries().next_back()
    }

    /// [`Id::MIN`] if there is no entry.
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::MIN, |entry| entry.id)
    }

    pub fn has_any_after(&self, id: Id) -> bool {
        id < self.last_id && self.last().is_some_and(|entry| entry.id > id)
    }

    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        let (_, node) = self.nodes.range(..=id).next_back()?;
        node.entries().find(|entry| entry.id >= id).filter(|entry| entry.id == id)
    }

    /// The entries from `first` to `last`, both included.
    pub fn range(&self, first: Id, last: Id) -> impl Iterator<Item = Entry<'_>> {
        let base = self.nodes.range(..=first).next_back().map_or(first, |(&base, _)| base);
        let entries = self.nodes.range(base..).flat_map(|(_, node)| node.entries());
        entries.skip_while(move |entry| entry.id < first).take_while(move |entry| entry.id <= last)
    }

    /// The same entries, newest first.
    pub fn range_back(&self, first: Id, last: Id) -> impl Iterator<Item = Entry<'_>> {
        let entries = self.nodes.range(..=last).rev().flat_map(|(_, node)| node.entries().rev());
        entries.skip_while(move |entry| entry.id > last).take_while(move |entry| entry.id >= first)
    }

    pub fn after(&self, id: Id) -> impl Iterator<Item = Entry<'_>> {
        self.range(id, Id::MAX).skip_while(move |entry| entry.id == id)
    }

    /// `id` must be above `last_id`. `fields` are names and values in turn, at least one of each.
    pub fn push<'f>(
        &mut self,
        id: Id,
        fields: impl ExactSizeIterator<Item = &'f [u8]> + Clone,
        config: &Config,
    ) {
        let or_unlimited = |limit| if limit == 0 { MAX_SIZE } else { MAX_SIZE.min(limit) };
        let size: usize = fields.clone().map(<[u8]>::len).sum();
        let has_room = |node: &Node| {
            node.size() + size < or_unlimited(config.stream_node_max_bytes)
                && node.added() < or_unlimited(config.stream_node_max_entries)
        };
        let node = match self.nodes.values_mut().next_back() {
            Some(node) if has_room(node) => node,
            full => {
                full.map(Node::seal);
                self.nodes.entry(id).or_insert(Node::new(id, fields.clone()))
            }
        };
        node.push(id, fields);
        (self.len, self.last_id, self.added) = (self.len + 1, id, self.added.wrapping_add(1));
    }

    /// Returns whether there was such an entry.
    pub fn delete(&mut self, id: Id) -> bool {
        let Some((&base, node)) = self.nodes.range_mut(..=id).next_back() else { return false };
        let before = node.live();
        node.delete_where(|other| (other <= id).then_some(other == id));
        if node.live() == before {
            return false;
        } else if node.live() == 0 {
            self.nodes.remove(&base);
        }
        (self.len, self.max_deleted) = (self.len - 1, self.max_deleted.max(id));
        true
    }

    /// Whether an entry at or after `id` may have been deleted from among those that are left.
    pub(super) fn has_gaps_from(&self, id: Id) -> bool {
        !self.is_empty() && self.max_deleted != Id::MIN && id <= self.max_deleted
    }

    /// How many entries were ever added up to and including `id`, if the counters can tell.
    /// `first` is [`Self::first_id`].
    pub(super) fn added_up_to(&self, id: Id, first: Id) -> Option<i64> {
        if self.added == 0 || (self.is_empty() && id <= self.last_id) {
            Some(self.added)
        } else if id != Id::MIN && id < self.max_deleted {
            None
        } else if id >= self.last_id {
            (id == self.last_id).then_some(self.added)
        } else {
            let gone = self.added.wrapping_sub(self.len as i64);
            (id <= first && self.max_deleted < first)
                .then(|| gone.wrapping_add((id == first).into()))
        }
    }
}
