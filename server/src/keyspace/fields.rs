//! Hash fields expire as keys do: the primary deletes one and logs that, a replica hides it until
//! then, and replay ignores its deadline.
//!
//! A shelf indexes each hash by its earliest deadline. A command on a hash first expires all its due
//! fields, so handlers never meet one. `tests/tests/field_expiry.rs` checks all this.

use slotraft_proto::time::UnixMillis;

use super::db::Found;
use super::{Db, Mode};
use crate::command::CommandError;
use crate::table::Table;
use crate::types::hash::{Field, Hash};
use crate::types::{Edit, View};

/// The most fields in one logged `HDEL`, and in one step of the expiry thread.
const FIELDS_PER_STEP: usize = 64;

/// A hash to read, less the fields that a replica hides. A missing key reads as an empty hash.
#[derive(Clone, Copy)]
pub struct LiveFields<'a> {
    hash: Option<View<'a, Hash>>,
    /// A field with an earlier deadline is hidden.
    horizon: UnixMillis,
}

impl<'a> LiveFields<'a> {
    pub fn len(self) -> usize {
        self.hash.map_or(0, |hash| hash.len() - hash.count_due(self.horizon))
    }

    #[inline]
    pub fn shows(self, field: &Field<'_>) -> bool {
        !field.is_due(self.horizon)
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.hash?.get(name).filter(|field| self.shows(field))
    }

    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(Field<'a>)) {
        let Some(hash) = self.hash else { return };
        hash.for_each(|field| {
            if self.shows(&field) {
                visit(field);
            }
        });
    }

    /// The table of a large hash, with the hidden fields too.
    pub fn table(self) -> Option<&'a Table> {
        self.hash?.table()
    }

    pub fn exists(self) -> bool {
        self.hash.is_some()
    }
}

impl Db<'_> {
    #[inline]
    pub fn read_hash(&mut self, key: &[u8]) -> Result<LiveFields<'_>, CommandError> {
        let horizon =
            if let Mode::Replica = self.mode() { self.now() } else { UnixMillis(i64::MIN) };
        let found = self.find_hash(key);
        self.count_lookup(found);
        Ok(LiveFields { hash: super::collections::view(self.entry(found))?, horizon })
    }

    /// As [`Self::edit`], which no command may use for a hash.
    #[inline]
    pub fn edit_hash<R>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(&mut Edit<'_, Hash>) -> Result<R, CommandError>,
    ) -> Result<R, CommandError> {
        let found = self.find_hash(key);
        self.edit_found(found, key, change, Self::note_changes)
    }

    #[inline]
    fn find_hash(&mut self, key: &[u8]) -> Found {
        let mut found = self.find(key);
        while self.has_due_fields(found) {
            self.expire_fields(key, found);
            found = self.locate(key);
        }
        found
    }

    #[inline]
    fn has_due_fields(&self, found: Found) -> bool {
        self.field_deadline(found).is_some_and(|deadline| deadline < self.now())
            && matches!(self.mode(), Mode::Primary(_))
    }

    /// Expires some of the due fields. Like a key's expiry, it is a write but not the command's own.
    #[cold]
    pub(super) fn expire_fields(&mut self, key: &[u8], found: Found) {
        let (now, mut names) = (self.now(), vec![]);
        let remove_due = |hash: &mut Edit<'_, Hash>| {
            while names.len() < FIELDS_PER_STEP {
                let spot = hash.view().first_to_expire();
                let Some(field) = hash.view().at(spot).filter(|it| it.is_due(now)) else { break };
                names.push(field.name.to_vec());
                hash.remove_at(spot);
            }
            Ok(())
        };
        self.edit_found(found, key, remove_due, |_, _| {})
            .expect("only a hash has field deadlines");
        self.record(&Vec::from_iter(
            [b"HDEL", key].into_iter().chain(names.iter().map(Vec::as_slice)),
        ));
        self.journal.tally.expired_fields += names.len() as u64;
    }
}
