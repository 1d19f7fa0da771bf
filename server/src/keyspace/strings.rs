//! Changing strings in place.

use super::db::Found;
use super::events::Edited;
use super::{Db, Event, Mode};
use crate::command::CommandError;
use crate::table::{Entry, Place};
use crate::value::{Value, ValueRef};

/// An edited string stays packed, and is copied by each edit, up to this size.
const MAX_PACKED_EDIT: usize = 128;

/// Less than this always fits in the room that writes leave below the ceiling.
const SMALL_GROWTH: usize = 1 << 20;

impl Db<'_> {
    /// For a command that takes far more memory than its request does. Replay is never refused.
    pub fn check_room(&self, size: usize) -> Result<(), CommandError> {
        let is_limited = size > SMALL_GROWTH && !matches!(self.mode(), Mode::Replay);
        let fits = !is_limited || crate::memory::has_room_for_data(size);
        if fits { Ok(()) } else { Err(CommandError::OUT_OF_MEMORY) }
    }

    /// The same before a string is padded to `len`.
    #[inline]
    pub fn check_room_to_pad(&mut self, key: &[u8], len: usize) -> Result<(), CommandError> {
        if len <= SMALL_GROWTH {
            return Ok(());
        }
        match self.peek(key).map(Entry::value) {
            Some(ValueRef::String(bytes)) => {
                let missing = len.saturating_sub(bytes.len());
                self.check_room(missing)
            }
            Some(_) => Ok(()),
            None => self.check_room(len),
        }
    }

    /// Changes a string in place, starting from an empty one if the key is missing.
    pub fn edit_string<T>(
        &mut self,
        key: &[u8],
        event: Event,
        edit: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> Result<T, CommandError> {
        self.update_string(key, event, |bytes| (edit(bytes), true))
    }

    /// As [`Self::edit_string`], for an edit that also says whether it changed anything. It must change
    /// an empty string, since that may be a new key's.
    #[inline]
    pub fn update_string<T>(
        &mut self,
        key: &[u8],
        event: Event,
        edit: impl FnOnce(&mut Vec<u8>) -> (T, bool),
    ) -> Result<T, CommandError> {
        let found = self.find(key);
        let place =
            found.place.unwrap_or_else(|| self.insert(found, Entry::new(key, None, b"", None)));
        let (result, changed) = self.edit_bytes(found, place, edit)?;
        if changed {
            self.note_edit(Edited { found, emptied: false }, 1, key, event);
        }
        Ok(result)
    }

    /// Changes a string in place if the key exists, and returns whether it does. `edit` says whether it
    /// changed anything.
    pub fn revise_string(
        &mut self,
        key: &[u8],
        event: Event,
        edit: impl FnOnce(&mut Vec<u8>) -> bool,
    ) -> Result<bool, CommandError> {
        let found = self.find(key);
        let Some(place) = found.place else { return Ok(false) };
        if self.edit_bytes(found, place, edit)? {
            self.note_edit(Edited { found, emptied: false }, 1, key, event);
        }
        Ok(true)
    }

    fn edit_bytes<T>(
        &mut self,
        found: Found,
        place: Place,
        edit: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> Result<T, CommandError> {
        self.entry_mut(found, place).edit(MAX_PACKED_EDIT, |value| match value {
            Value::String(bytes) => Ok(edit(bytes)),
            _ => Err(CommandError::WRONG_TYPE),
        })
    }
}
