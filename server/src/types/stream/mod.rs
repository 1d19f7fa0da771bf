//! Streams: entries in the order of their ids, and the groups that read them.
//!
//! A stream has one form, and keeps its key even when it is empty. Finding an id takes O(log n) to reach
//! its node and then a walk through that. Where nodes begin depends on a node's settings, so nothing
//! that is logged may rest on it.

mod entries;
mod group;
mod id;
mod node;
mod rdb;
#[cfg(test)]
mod tests;
mod trim;

use std::collections::BTreeMap;

use slotraft_proto::rdb::{Encoder, ValueType};

use super::Collection;
use crate::value::{Kind, Large, Value};

pub use entries::{Entries, MAX_SIZE};
pub use group::{Consumer, Delivery, Group, Pending};
pub use id::{Id, IdText};
pub use node::Entry;
pub use rdb::{RDB_TYPES, load};
pub use trim::{References, Threshold, Trim, Trimmed};

pub type Groups = BTreeMap<Box<[u8]>, Group>;

#[derive(Clone, Default)]
pub struct Stream {
    pub entries: Entries,
    pub groups: Groups,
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
        self.entries.node_count() + self.groups.values().map(of_group).sum::<usize>()
    }

    fn is_spent(&self) -> bool {
        false
    }

    fn rdb_type(&self) -> ValueType {
        ValueType::STREAM_LISTPACKS_3
    }

    fn save(&self, out: &mut Encoder) {
        rdb::save(self, out);
    }
}
