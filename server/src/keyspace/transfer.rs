//! Moving and copying whole values, between keys and between databases.

use slotraft_proto::rdb::{Encoder, ReadError, Source};

use super::{Db, Event, Expiry};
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

    /// Gives a key's value another name or database, and returns whether the key existed. A large value
    /// is not copied.
    pub fn relocate(&mut self, key: &[u8], database: usize, new_key: &[u8]) -> bool {
        let found = self.find(key);
        let Some(place) = found.place else { return false };
        let entry = self.take(found, place);
        self.note_changes(found, key, 1);
        let (kind, expiry) = (entry.value().kind(), expiry_of(&entry));
        let replaced = self.in_database(database, |db| {
            let found = db.find(new_key);
            let replaced = db.entry(found).map(|old| old.value().kind());
            db.store_value(found, new_key, entry.into_value(), expiry);
            db.raise(Event::New, new_key);
            replaced
        });
        if database == self.index {
            self.raise(Event::RenameFrom, key);
            self.raise(Event::RenameTo, new_key);
            self.announce_replacement(new_key, replaced, kind);
        } else {
            self.raise(Event::MoveFrom, key);
            self.in_database(database, |db| db.raise(Event::MoveTo, new_key));
        }
        true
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
