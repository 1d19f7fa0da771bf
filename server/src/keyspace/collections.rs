//! Reading and changing collections. Here a wrong type is refused, a missing key is created, and an
//! emptied one is deleted, so that no handler has to.

use super::db::Found;
use super::events::Edited;
use super::{Db, Event, Expiry, Timer};
use crate::command::CommandError;
use crate::table::Entry;
use crate::types::{Collection, Edit, View};
use crate::value::{Kind, Value};

/// A packed collection stays inside its entry, and is copied by each edit, up to this size.
const MAX_INLINE: usize = 512;

#[inline]
pub(super) fn view<T: Collection>(
    entry: Option<&Entry>,
) -> Result<Option<View<'_, T>>, CommandError> {
    entry.map(|entry| View::of(entry.value()).ok_or(CommandError::WRONG_TYPE)).transpose()
}

impl Db<'_> {
    #[inline]
    pub fn read<T: Collection>(&mut self, key: &[u8]) -> Result<Option<View<'_, T>>, CommandError> {
        view(self.get(key))
    }

    /// As [`Self::read`], on the way to a write: it counts as neither a hit nor a miss.
    #[inline]
    pub fn inspect<T: Collection>(
        &mut self,
        key: &[u8],
    ) -> Result<Option<View<'_, T>>, CommandError> {
        view(self.peek(key))
    }

    /// Looks up several keys, to be read side by side. It stops at one that holds none of these kinds.
    pub fn get_all<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        kinds: &[Kind],
    ) -> Result<Vec<Option<&Entry>>, CommandError> {
        // An expiry moves other entries, so all have happened before the first is borrowed.
        let present = keys.clone().map(|key| match self.get(key) {
            Some(entry) if !kinds.contains(&entry.value().kind()) => Err(CommandError::WRONG_TYPE),
            entry => Ok(entry.is_some()),
        });
        let present = present.collect::<Result<Vec<_>, _>>()?;
        let find = |(key, present)| self.entry(self.locate(key)).filter(|_| present);
        Ok(keys.zip(present).map(find).collect())
    }

    pub fn read_all<'k, T: Collection>(
        &mut self,
        keys: impl Iterator<Item = &'k [u8]> + Clone,
    ) -> Result<Vec<Option<View<'_, T>>>, CommandError> {
        self.get_all(keys, &[T::KIND])?.into_iter().map(view).collect()
    }

    /// Changes a collection, which starts empty if the key is missing. `change` must not fail once it has
    /// changed anything, since its command would be logged and then fail again on replay.
    #[inline]
    pub fn edit<T: Collection, R>(
        &mut self,
        key: &[u8],
        event: Event,
        change: impl FnOnce(&mut Edit<'_, T>) -> Result<R, CommandError>,
    ) -> Result<R, CommandError> {
        let found = self.find(key);
        self.edit_found(found, key, change, |db, edited, count| {
            db.note_edit(edited, count, key, event)
        })
    }

    /// `note` is told of the changes, if there are any.
    #[inline]
    pub(super) fn edit_found<T: Collection, R>(
        &mut self,
        found: Found,
        key: &[u8],
        change: impl FnOnce(&mut Edit<'_, T>) -> Result<R, CommandError>,
        note: impl FnOnce(&mut Self, Edited, usize),
    ) -> Result<R, CommandError> {
        let (config, mut changes) = (self.config(), 0);
        let apply = |value: &mut Value| {
            let mut edit = Edit::new(value, config);
            let result = change(&mut edit);
            changes = edit.changes;
            result
        };
        view::<T>(self.entry(found))?;
        let (result, emptied) = if let Some(place) = found.place {
            let entry = self.entry_mut(found, place);
            let fields_due =
                |entry: &Entry| (T::KIND == Kind::Hash).then(|| Timer::Fields.of(entry)).flatten();
            let old = fields_due(entry);
            let result = entry.edit(MAX_INLINE, apply);
            let (new, is_spent) = (fields_due(entry), entry.value().is_spent());
            self.reindex(Timer::Fields, found, key, old, new);
            if is_spent {
                let entry = self.take(found, place);
                self.keyspace.reclaimer.free_entry(entry);
            }
            (result, is_spent)
        } else {
            let mut value = T::empty();
            let result = apply(&mut value);
            let is_spent = value.borrow().is_spent();
            if changes > 0 && !is_spent {
                self.insert(found, Entry::owning(key, value, None));
            }
            (result, is_spent)
        };
        if changes > 0 {
            debug_assert!(result.is_ok(), "a command failed after changing data");
            note(self, Edited { found, emptied }, changes);
        }
        result
    }

    /// Stores a value that was built elsewhere, whatever the key held. An empty one deletes the key.
    pub fn put(&mut self, key: &[u8], value: Value, expiry: Expiry, event: Event) {
        if value.borrow().is_spent() {
            self.remove(key, Event::Del);
            return;
        }
        let found = self.find(key);
        if self.raises_events() {
            self.announce_store(found, key, value.borrow().kind(), event);
        }
        self.store_value(found, key, value, expiry);
    }

    pub(super) fn store_value(&mut self, found: Found, key: &[u8], value: Value, expiry: Expiry) {
        self.store(found, key, expiry, |slot, deadline| match slot {
            Some(entry) => Some(entry.swap_in(Entry::owning(key, value, deadline))),
            None => Some(Entry::owning(key, value, deadline)),
        });
    }
}
