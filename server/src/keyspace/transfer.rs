//! Moving and copying whole values, between keys and between databases.

use slotraft_proto::rdb::{Encoder, ReadError, Source};

use super::{Db, Expiry};
use crate::table::Entry;
use crate::types;
use crate::value::{Value, ValueRef};

fn expiry_of(entry: &Entry) -> Expiry {
    entry.deadline().map_or(Expiry::Never, Expiry::At)
}

impl Db<'_> {
    /// The selected database.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn databases(&self) -> usize {
        self.keyspace.databases()
    }

    /// Acts in another database. What is logged meanwhile, such as an expiry, is logged for that one.
    pub fn in_database<R>(&mut self, index: usize, act: impl FnOnce(&mut Self) -> R) -> R {
        let (home, mark) = (std::mem::replace(&mut self.index, index), self.journal.mark());
        let result = act(self);
        self.index = home;
        self.journal.enclose(mark, index, home);
        result
    }

    /// Deletes a key, and returns its value for [`Self::put`]. A large value is not copied.
    pub fn extract(&mut self, key: &[u8]) -> Option<(Value, Expiry)> {
        let found = self.find(key);
        let entry = self.take(found, found.place?);
        self.note_changes(found, 1);
        let expiry = expiry_of(&entry);
        Some((entry.into_value(), expiry))
    }

    /// A copy of a key's value for [`Self::put`]. A large one is saved and loaded, which every type can
    /// do, so the copy takes the form that its size calls for.
    pub fn duplicate(&mut self, key: &[u8]) -> Result<Option<(Value, Expiry)>, ReadError> {
        let config = self.config();
        let Some(entry) = self.peek(key) else { return Ok(None) };
        let value = match entry.value() {
            ValueRef::String(bytes) => Value::String(bytes.into()),
            ValueRef::Packed(packing, bytes) => Value::Packed(packing, bytes.into()),
            ValueRef::Large(large) => {
                let mut saved = Encoder::default();
                large.save(&mut saved);
                types::load(large.rdb_type(), &mut Source::new(&mut saved.bytes()), config)?
            }
        };
        Ok(Some((value, expiry_of(entry))))
    }
}
