//! What a key can hold.
//!
//! A string, or a collection that is small, is bytes, and lives inside its key's entry. The bytes of a
//! small collection are those that an RDB file holds for it. A collection that has outgrown that form
//! is a [`Large`] structure from `types/`.

use std::any::Any;

use slotraft_proto::listpack;
use slotraft_proto::rdb::{Encoder, ValueType};
use slotraft_proto::time::UnixMillis;

use crate::types::hash;

/// The types that clients know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

/// What the bytes of a small collection are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// A listpack of the elements.
    List,
    /// A listpack of the members.
    Set,
    /// Redis's intset: the integers' width and their count (4 bytes each), then the integers, ascending.
    IntSet,
    /// A listpack of members and scores in turn, in order.
    SortedSet,
    /// A listpack of fields and values in turn.
    Hash,
    /// A listpack of fields, values and deadlines in turn, the earliest deadline first.
    TimedHash,
}

/// The two cache misses on the way to a member of a large collection.
#[derive(Clone, Copy)]
pub enum Stage {
    Index,
    Member,
}

/// The large form of a collection.
pub trait Large: Any + Send {
    fn kind(&self) -> Kind;

    /// The name that `OBJECT ENCODING` gives.
    fn encoding(&self) -> &'static str;

    /// Roughly how many allocations it has, which is what freeing it costs.
    fn parts(&self) -> usize;

    /// The bytes that it has allocated, judged by `samples` of its parts.
    fn footprint(&self, samples: usize) -> usize;

    /// Whether its key should be deleted.
    fn is_spent(&self) -> bool;

    /// The earliest deadline among a hash's fields.
    fn field_deadline(&self) -> Option<UnixMillis> {
        None
    }

    /// Starts loading what a lookup of the member with this hash needs at a stage.
    fn prefetch(&self, _hash: u64, _: Stage) {}

    fn rdb_type(&self) -> ValueType;

    fn save(&self, out: &mut Encoder);
}

pub enum Value {
    String(Vec<u8>),
    Packed(Packing, Vec<u8>),
    Large(Box<dyn Large>),
}

/// A value wherever it lives: packed into its entry, or in a [`Value`].
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    String(&'a [u8]),
    Packed(Packing, &'a [u8]),
    Large(&'a dyn Large),
}

impl Kind {
    /// The name that `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
            Kind::List => "list",
            Kind::Set => "set",
            Kind::SortedSet => "zset",
            Kind::Hash => "hash",
            Kind::Stream => "stream",
        }
    }
}

impl Packing {
    pub const ALL: [Packing; 6] = [
        Packing::List,
        Packing::Set,
        Packing::IntSet,
        Packing::SortedSet,
        Packing::Hash,
        Packing::TimedHash,
    ];

    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Packing::List => Kind::List,
            Packing::Set | Packing::IntSet => Kind::Set,
            Packing::SortedSet => Kind::SortedSet,
            Packing::Hash | Packing::TimedHash => Kind::Hash,
        }
    }

    /// The bytes of a collection that has nothing in it.
    #[inline]
    pub fn empty(self) -> &'static [u8] {
        if self == Packing::IntSet { &[2, 0, 0, 0, 0, 0, 0, 0] } else { &listpack::EMPTY }
    }
}

impl Value {
    #[inline]
    pub fn borrow(&self) -> ValueRef<'_> {
        match self {
            Value::String(bytes) => ValueRef::String(bytes),
            Value::Packed(packing, bytes) => ValueRef::Packed(*packing, bytes),
            Value::Large(large) => ValueRef::Large(&**large),
        }
    }
}

impl<'a> ValueRef<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            ValueRef::String(_) => Kind::String,
            ValueRef::Packed(packing, _) => packing.kind(),
            ValueRef::Large(large) => large.kind(),
        }
    }

    /// Its bytes, with their packing unless they are a string.
    #[inline]
    pub fn flat(self) -> Option<(Option<Packing>, &'a [u8])> {
        match self {
            ValueRef::String(bytes) => Some((None, bytes)),
            ValueRef::Packed(packing, bytes) => Some((Some(packing), bytes)),
            ValueRef::Large(_) => None,
        }
    }

    /// Whether it is a collection whose key should be deleted.
    #[inline]
    pub fn is_spent(self) -> bool {
        match self {
            ValueRef::String(_) => false,
            ValueRef::Packed(packing, bytes) => bytes.len() == packing.empty().len(),
            ValueRef::Large(large) => large.is_spent(),
        }
    }

    /// The earliest deadline among a hash's fields.
    #[inline]
    pub fn field_deadline(self) -> Option<UnixMillis> {
        match self {
            ValueRef::Packed(Packing::TimedHash, bytes) => hash::first_deadline(bytes),
            ValueRef::Large(large) => large.field_deadline(),
            _ => None,
        }
    }

    pub fn rdb_type(self) -> ValueType {
        match self {
            ValueRef::String(_) => ValueType::STRING,
            ValueRef::Packed(Packing::List, _) => ValueType::LIST_QUICKLIST_2,
            ValueRef::Packed(Packing::Set, _) => ValueType::SET_LISTPACK,
            ValueRef::Packed(Packing::IntSet, _) => ValueType::SET_INTSET,
            ValueRef::Packed(Packing::SortedSet, _) => ValueType::SORTED_SET_LISTPACK,
            ValueRef::Packed(Packing::TimedHash, _) if self.field_deadline().is_some() => {
                ValueType::HASH_LISTPACK_EX
            }
            ValueRef::Packed(Packing::Hash | Packing::TimedHash, _) => ValueType::HASH_LISTPACK,
            ValueRef::Large(large) => large.rdb_type(),
        }
    }

    pub fn save(self, out: &mut Encoder) {
        match self {
            ValueRef::Packed(Packing::List, bytes) => {
                out.length(1);
                out.length(slotraft_proto::rdb::PACKED_LIST_NODE);
                out.listpack(bytes);
            }
            ValueRef::Packed(Packing::TimedHash, bytes) => hash::save_timed(bytes, out),
            ValueRef::String(bytes) | ValueRef::Packed(Packing::IntSet, bytes) => out.string(bytes),
            ValueRef::Packed(_, bytes) => out.listpack(bytes),
            ValueRef::Large(large) => large.save(out),
        }
    }
}
