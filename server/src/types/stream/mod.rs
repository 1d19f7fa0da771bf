//! Streams: entries in the order of their ids, and the groups that read them.
//!
//! A stream has one form, and keeps its key even when it is empty. Finding an id takes O(log n) to reach
//! its node and then a walk through that. Where nodes begin depends on a node's settings, so nothing
//! that is logged may rest on it.

mod entries;
mod group;
mod id;
mod layout;
mod node;
mod producers;
mod rdb;
#[cfg(test)]
mod tests;
mod trim;

use std::collections::BTreeMap;

use slotraft_proto::rdb::{Encoder, ValueType};
use slotraft_proto::time::UnixMillis;

use super::Collection;
use crate::memory::{extrapolate, size_class};
use crate::value::{Kind, Large, Value};

pub use entries::{Entries, MAX_SIZE};
pub use group::{Consumer, Delivery, Group, Pending};
pub use id::{Id, IdText};
pub use layout::needed_version;
pub use node::Entry;
pub use producers::{Limits, Producers, name_by_content};
pub use rdb::{RDB_TYPES, load, save_as};
pub use trim::{References, Threshold, Trim, Trimmed};

pub type Groups = BTreeMap<Box<[u8]>, Group>;

#[derive(Clone, Default)]
pub struct Stream {
    pub entries: Entries,
    pub groups: Groups,
    /// `None` until it has an idempotent producer or limits of its own.
    pub producers: Option<Box<Producers>>,
}

impl Stream {
    pub fn limits(&self) -> Limits {
        self.producers.as_ref().map_or(Limits::USUAL, |producers| producers.limits())
    }

    /// Call for each new entry, with its producer and its message's name if it has them.
    #[inline]
    pub fn note_message(&mut self, origin: Option<(&[u8], &[u8])>, id: Id, now: UnixMillis) {
        if let Some(producers) = &mut self.producers {
            producers.sweep(now);
        }
        if let Some((producer, message)) = origin {
            let producers = self.producers_mut();
            producers.remember(producer, message, id);
            producers.added = producers.added.wrapping_add(1);
        }
    }

    pub fn producers_mut(&mut self) -> &mut Producers {
        self.producers.get_or_insert_with(|| Producers::new(Limits::USUAL))
    }
}

impl Collection for Stream {
    const KIND: Kind = Kind::Stream;

    fn empty() -> Value {
        Value::Large(Box::new(Stream::default()))
    }
}

impl Large for Stream {
    fn kind(&self) -> Kind {
        Kind::Stream
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn parts(&self) -> usize {
        let of_group = |group: &Group| 1 + group.consumers().len() + group.pending().len() / 4;
        let messages = self.producers.iter().flat_map(|it| it.iter()).map(|(_, all)| all.len());
        self.entries.node_count()
            + messages.sum::<usize>()
            + self.groups.values().map(of_group).sum::<usize>()
    }

    fn footprint(&self, samples: usize) -> usize {
        // A map's nodes are about two thirds full, and `group` gives the cost of a pending entry.
        let place = size_of::<(Id, node::Node)>() * 3 / 2;
        let nodes =
            self.entries.nodes.values().map(|node| (size_class(node.size()) + place, node.live()));
        let groups = self.groups.values().map(|group| {
            (
                size_of::<Group>()
                    + group.consumers().len() * size_of::<Consumer>()
                    + group.pending().len() * 72,
                1,
            )
        });
        extrapolate(nodes, samples, self.entries.len())
            + extrapolate(groups, samples, self.groups.len())
            + self.producers.as_ref().map_or(0, |producers| producers.footprint(samples))
    }

    fn is_spent(&self) -> bool {
        false
    }

    fn rdb_type(&self) -> ValueType {
        rdb::layout(self)
    }

    fn save(&self, out: &mut Encoder) {
        rdb::save_as(rdb::layout(self), self, out);
    }
}
