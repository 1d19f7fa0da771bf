//! Hash fields expire as keys do: the primary deletes one and logs that, a replica hides it until
//! then, and replay ignores its deadline.
//!
//! A shelf indexes each hash by its earliest deadline, for the expiry thread. A command expires only the
//! due fields that it names and has the rest hidden, so it never pays for a million that are due at
//! once. `tests/tests/field_expiry.rs` checks all this.

use slotraft_proto::time::UnixMillis;

use super::db::Found;
use super::{Db, Event, Mode};
use crate::command::CommandError;
use crate::table::Table;
use crate::types::hash::{Field, Hash, Spot};
use crate::types::{Edit, View};

/// The most fields that one step of the expiry thread deletes.
const FIELDS_PER_STEP: usize = 64;

/// A hash to read, less the fields that are due. A missing key reads as an empty hash.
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
    /// `names` are the fields that the command will look up.
    #[inline]
    pub fn read_hash<'n>(
        &mut self,
        key: &[u8],
        names: impl IntoIterator<Item = &'n [u8]>,
    ) -> Result<LiveFields<'_>, CommandError> {
        let horizon =
            if let Mode::Replay = self.mode() { UnixMillis(i64::MIN) } else { self.now() };
        let found = self.find_hash(key, names);
        self.count_lookup(found, key);
        Ok(LiveFields { hash: super::collections::view(self.entry(found))?, horizon })
    }

    /// As [`Self::edit`], which no command may use for a hash. `change` changes all these `names`
    /// or none, and no other field.
    #[inline]
    pub fn edit_hash<'n, R>(
        &mut self,
        key: &[u8],
        names: impl IntoIterator<Item = &'n [u8]> + Clone,
        events: &[Event],
        change: impl FnOnce(&mut Edit<'_, Hash>) -> Result<R, CommandError>,
    ) -> Result<R, CommandError> {
        let found = self.find_hash(key, names.clone());
        self.edit_found(found, key, change, |db, edited, count| {
            db.note_changes(edited.found, key, count);
            if db.raises_events() {
                db.announce_edit(edited, key, events, &Vec::from_iter(names));
            }
        })
    }

    /// The same for a `change` that may pass some of `names` over. It lists those that it changes in its
    /// second argument, and that list is returned too.
    #[inline]
    pub fn edit_some_fields<'n, R>(
        &mut self,
        key: &[u8],
        names: impl IntoIterator<Item = &'n [u8]>,
        event: Event,
        change: impl FnOnce(&mut Edit<'_, Hash>, &mut Vec<&'n [u8]>) -> R,
    ) -> Result<(R, Vec<&'n [u8]>), CommandError> {
        let (found, mut changed, mut outcome) = (self.find_hash(key, names), vec![], None);
        let change = |hash: &mut Edit<'_, Hash>| Ok(change(hash, &mut changed));
        let result = self.edit_found(found, key, change, |db, edited, count| {
            db.note_changes(edited.found, key, count);
            outcome = Some(edited);
        })?;
        if let Some(edited) = outcome.filter(|_| self.raises_events()) {
            self.announce_edit(edited, key, &[event], &changed);
        }
        Ok((result, changed))
    }

    /// For a command that may look at any field.
    pub fn expire_all_fields(&mut self, key: &[u8]) {
        while let found = self.find(key)
            && self.has_due_fields(found)
        {
            self.expire_first_fields(key, found);
        }
    }

    pub(super) fn expire_first_fields(&mut self, key: &[u8], found: Found) {
        let (now, mut steps) = (self.now(), 0..FIELDS_PER_STEP);
        self.expire_fields(key, found, |hash| {
            steps
                .next()
                .map(|_| hash.first_to_expire())
                .filter(|&spot| hash.at(spot).is_some_and(|field| field.is_due(now)))
        });
    }

    #[inline]
    fn find_hash<'n>(&mut self, key: &[u8], names: impl IntoIterator<Item = &'n [u8]>) -> Found {
        let found = self.find(key);
        if !self.has_due_fields(found) {
            return found;
        }
        let mut names = names.into_iter();
        self.expire_fields(key, found, |hash| Some(hash.find(names.next()?)));
        self.locate(key)
    }

    #[inline]
    fn has_due_fields(&self, found: Found) -> bool {
        self.field_deadline(found).is_some_and(|deadline| deadline < self.now())
            && matches!(self.mode(), Mode::Primary(_))
    }

    /// Expires each field that `next` finds, if it is due. Like a key's expiry, that is a write but not
    /// the command's own.
    #[cold]
    fn expire_fields(
        &mut self,
        key: &[u8],
        found: Found,
        mut next: impl FnMut(View<'_, Hash>) -> Option<Spot>,
    ) {
        let (now, mut names) = (self.now(), vec![]);
        let remove_due = |hash: &mut Edit<'_, Hash>| {
            while let Some(spot) = next(hash.view()) {
                if let Some(field) = hash.view().at(spot).filter(|field| field.is_due(now)) {
                    names.push(field.name.to_vec());
                    hash.remove_at(spot);
                }
            }
            Ok(())
        };
        let mut outcome = None;
        self.edit_found(found, key, remove_due, |_, edited, _| outcome = Some(edited))
            .expect("only a hash has field deadlines");
        let Some(edited) = outcome else { return };
        let names = Vec::from_iter(names.iter().map(Vec::as_slice));
        self.notify_observers(found);
        self.invalidate(found, key, false);
        self.record(&[&[b"HDEL", key], &names[..]].concat());
        self.journal.tally.expired_fields += names.len() as u64;
        if self.raises_events() {
            self.announce_edit(edited, key, &[Event::HExpired], &names);
        }
    }
}
