//! A large hash is a keyspace in small: a table whose entries hold name, value and deadline in one
//! allocation, and an ordered index of the deadlines.

use slotraft_proto::listpack::Element;
use slotraft_proto::rdb::{Encoder, ValueType};
use slotraft_proto::time::UnixMillis;

use super::{Field, rdb};
use crate::keyspace::Expiry;
use crate::table::{self, Deadlines, Entry, Place, Table};
use crate::value::{Kind, Large, Stage};

#[derive(Default)]
pub struct Hash {
    table: Table,
    deadlines: Deadlines,
}

impl<'a> Field<'a> {
    /// Both name and value come as text, even if they spell integers.
    #[inline]
    pub fn of(entry: &'a Entry) -> Field<'a> {
        let (_, value) = entry.value().flat().expect("a field's value is a string");
        let deadline = entry.deadline();
        Field { name: Element::Text(entry.key()), value: Element::Text(value), deadline }
    }
}

impl Hash {
    #[inline]
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    pub(super) fn count_due(&self, time: UnixMillis) -> usize {
        self.deadlines.count_before(time)
    }

    pub(super) fn first_to_expire(&self) -> Option<(Place, u64)> {
        self.deadlines.first_in(&self.table, Entry::deadline)
    }

    /// Returns whether the name is new.
    pub(super) fn add(&mut self, field: Field<'_>) -> bool {
        field.name.with_bytes(|name| {
            let (hash, expiry) =
                (table::hash(name), field.deadline.map_or(Expiry::Never, Expiry::At));
            let place = self.table.find(hash, name);
            field.value.with_bytes(|value| self.set(hash, place, name, value, expiry));
            place.is_none()
        })
    }

    #[inline]
    pub(super) fn set(
        &mut self,
        hash: u64,
        place: Option<Place>,
        name: &[u8],
        value: &[u8],
        expiry: Expiry,
    ) {
        let old = place.and_then(|place| self.table.at(place).deadline());
        let new = expiry.applied_to(old);
        match place {
            Some(place) => drop(self.table.at_mut(place).overwrite(None, value, new)),
            None => drop(self.table.insert(hash, Entry::member(name, value, new))),
        }
        self.deadlines.update(hash, old, new);
    }

    pub(super) fn set_deadline(&mut self, hash: u64, place: Place, new: Option<UnixMillis>) {
        let entry = self.table.at_mut(place);
        self.deadlines.update(hash, entry.deadline(), new);
        entry.set_deadline(new);
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u64, place: Place) {
        self.deadlines.update(hash, self.table.remove(place).deadline(), None);
    }
}

impl Large for Hash {
    fn kind(&self) -> Kind {
        Kind::Hash
    }

    fn encoding(&self) -> &'static str {
        "hashtable"
    }

    fn parts(&self) -> usize {
        self.table.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        self.table.footprint(samples) + self.deadlines.footprint()
    }

    fn is_spent(&self) -> bool {
        self.table.is_empty()
    }

    fn field_deadline(&self) -> Option<UnixMillis> {
        self.deadlines.earliest()
    }

    fn prefetch(&self, hash: u64, stage: Stage) {
        self.table.prefetch(hash, stage);
    }

    fn rdb_type(&self) -> ValueType {
        self.field_deadline().map_or(ValueType::HASH, |_| ValueType::HASH_METADATA)
    }

    fn save(&self, out: &mut Encoder) {
        rdb::save_large(&self.table, self.field_deadline(), out);
    }
}
