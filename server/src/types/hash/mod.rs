//! Hashes: fields with values, and with deadlines if they are given any.
//!
//! | Form | Bytes beyond a short field and value | Lookup |
//! |---|---|---|
//! | `listpack` | 4 | O(n) |
//! | `listpackex`, once a command has dealt in deadlines | 6, or 14 with a deadline | O(n) |
//! | `hashtable` | About 14 and the allocator's rounding; 27 more with a deadline | O(1) |
//!
//! A hash only ever moves down this table. Every form knows its earliest deadline in O(1), which is what
//! the keyspace indexes it by. Nothing here reads a clock or expires a field.

mod large;
mod packed;
mod rdb;
#[cfg(test)]
mod tests;

use slotraft_proto::listpack::{self, Element};
use slotraft_proto::time::UnixMillis;

use super::{Collection, Edit, FormMut, View};
use crate::keyspace::Expiry;
use crate::table::{self, Place, Table};
use crate::value::{Kind, Packing, Value};
use packed::Packed;

pub use large::Hash;
pub use rdb::{RDB_TYPES, load, save_for_valkey, save_timed};

/// A listpack's size must fit in 32 bits, whatever the settings allow.
const MAX_PACKED_SIZE: usize = 1 << 30;
/// The latest deadline that Redis takes for a field.
pub const MAX_DEADLINE: UnixMillis = UnixMillis((1 << 46) - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub name: Element<'a>,
    pub value: Element<'a>,
    pub deadline: Option<UnixMillis>,
}

/// The outcome of looking a field up, until the hash next changes.
#[derive(Clone, Copy)]
pub struct Spot(Position);

#[derive(Clone, Copy)]
enum Position {
    Packed(Option<usize>),
    /// The name's hash, and its place.
    Large(u64, Option<Place>),
}

impl Spot {
    #[inline]
    pub fn is_vacant(self) -> bool {
        matches!(self.0, Position::Packed(None) | Position::Large(_, None))
    }
}

impl Collection for Hash {
    const KIND: Kind = Kind::Hash;

    fn empty() -> Value {
        Value::Packed(Packing::Hash, listpack::EMPTY.to_vec())
    }
}

/// The earliest deadline in a [`Packing::TimedHash`].
pub fn first_deadline(bytes: &[u8]) -> Option<UnixMillis> {
    Packed::new(Packing::TimedHash, bytes).iter().next()?.deadline
}

impl<'a> View<'a, Hash> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            View::Packed(packing, bytes) => Packed::new(packing, bytes).len(),
            View::Large(hash) => hash.table().len(),
        }
    }

    #[inline]
    pub fn find(self, name: &[u8]) -> Spot {
        Spot(match self {
            View::Packed(packing, bytes) => {
                Position::Packed(Packed::new(packing, bytes).find(name))
            }
            View::Large(large) => {
                let hash = table::hash(name);
                Position::Large(hash, large.table().find(hash, name))
            }
        })
    }

    #[inline]
    pub fn at(self, spot: Spot) -> Option<Field<'a>> {
        match (self, spot.0) {
            (View::Packed(packing, bytes), Position::Packed(Some(at))) => {
                Packed::new(packing, bytes).from(at).next()
            }
            (View::Large(hash), Position::Large(_, Some(place))) => {
                Some(Field::of(hash.table().at(place)))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.at(self.find(name))
    }

    #[inline]
    pub fn for_each(self, visit: impl FnMut(Field<'a>)) {
        match self {
            View::Packed(packing, bytes) => Packed::new(packing, bytes).iter().for_each(visit),
            View::Large(hash) => hash.table().iter().map(Field::of).for_each(visit),
        }
    }

    /// The large form's table, whose entries [`Field::of`] reads.
    pub fn table(self) -> Option<&'a Table> {
        if let View::Large(hash) = self { Some(hash.table()) } else { None }
    }

    /// How many fields have a deadline before `time`.
    pub fn count_due(self, time: UnixMillis) -> usize {
        match self {
            View::Packed(packing, bytes) => {
                Packed::new(packing, bytes).iter().take_while(|field| field.is_due(time)).count()
            }
            View::Large(hash) => hash.count_due(time),
        }
    }

    /// Where the field with the earliest deadline is, if any has one.
    pub fn first_to_expire(self) -> Spot {
        match self {
            View::Packed(packing, bytes) => {
                let deadline = Packed::new(packing, bytes).iter().next().and_then(|it| it.deadline);
                Spot(Position::Packed(deadline.map(|_| listpack::START)))
            }
            View::Large(hash) => Spot(match hash.first_to_expire() {
                Some((place, hash)) => Position::Large(hash, Some(place)),
                None => Position::Large(0, None),
            }),
        }
    }
}

impl Edit<'_, Hash> {
    /// Moves to the large form if writing these names and values, in turn, calls for it.
    #[inline]
    pub fn expect<'t>(&mut self, texts: impl ExactSizeIterator<Item = &'t [u8]>) {
        let (config, mut texts) = (self.config, texts);
        if matches!(self.value, Value::Packed(..))
            && (texts.len() / 2 > config.hash_max_listpack_entries
                || texts.any(|text| text.len() > config.hash_max_listpack_value))
        {
            self.enlarge();
        }
    }

    /// Gives a packed hash room for deadlines.
    pub fn expect_deadlines(&mut self) {
        if let Value::Packed(packing @ Packing::Hash, bytes) = self.value {
            *bytes = Packed::new(*packing, bytes).repacked(Packing::TimedHash);
            *packing = Packing::TimedHash;
        }
    }

    /// Returns whether the field is new.
    #[inline]
    pub fn set(&mut self, name: &[u8], value: &[u8], expiry: Expiry) -> bool {
        let spot = self.view().find(name);
        self.set_at(spot, name, value, expiry);
        spot.is_vacant()
    }

    /// `spot` is what looking `name` up gave.
    #[inline]
    pub fn set_at(&mut self, mut spot: Spot, name: &[u8], value: &[u8], expiry: Expiry) {
        if let View::Packed(packing, bytes) = self.view() {
            let len = Packed::new(packing, bytes).len() + usize::from(spot.is_vacant());
            if len > self.config.hash_max_listpack_entries
                || name.len().max(value.len()) > self.config.hash_max_listpack_value
                || bytes.len() + name.len() + value.len() > MAX_PACKED_SIZE
            {
                self.enlarge();
                spot = self.view().find(name);
            } else if packing == Packing::Hash && matches!(expiry, Expiry::At(_)) {
                self.expect_deadlines();
                spot = self.view().find(name);
            }
        }
        self.changes += 1;
        match (self.form(), spot.0) {
            (FormMut::Packed(packing, bytes), Position::Packed(at)) => {
                packed::set(packing, bytes, at, name, value, expiry);
            }
            (FormMut::Large(large), Position::Large(hash, place)) => {
                large.set(hash, place, name, value, expiry);
            }
            _ => unreachable!("a spot has the form of its hash"),
        }
    }

    /// Does nothing at a vacant spot. [`Self::expect_deadlines`] must come before the lookup, unless
    /// the field has a deadline already.
    pub fn set_deadline(&mut self, spot: Spot, deadline: Option<UnixMillis>) {
        match (self.form(), spot.0) {
            (FormMut::Packed(_, bytes), Position::Packed(Some(at))) => {
                packed::set_deadline(bytes, at, deadline);
            }
            (FormMut::Large(large), Position::Large(hash, Some(place))) => {
                large.set_deadline(hash, place, deadline);
            }
            _ => return,
        }
        self.changes += 1;
    }

    /// Returns whether the field existed.
    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.remove_at(self.view().find(name))
    }

    #[inline]
    pub fn remove_at(&mut self, spot: Spot) -> bool {
        match (self.form(), spot.0) {
            (FormMut::Packed(packing, bytes), Position::Packed(Some(at))) => {
                packed::remove(packing, bytes, at);
            }
            (FormMut::Large(large), Position::Large(hash, Some(place))) => {
                large.remove(hash, place)
            }
            _ => return false,
        }
        self.changes += 1;
        true
    }

    #[cold]
    fn enlarge(&mut self) {
        let mut large = Hash::default();
        self.view().for_each(|field| _ = large.add(field));
        *self.value = Value::Large(Box::new(large));
    }
}

impl Field<'_> {
    #[inline]
    pub fn is_due(&self, time: UnixMillis) -> bool {
        self.deadline.is_some_and(|deadline| deadline < time)
    }
}
