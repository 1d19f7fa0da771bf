//! What one slot holds, and its part of one database: a shelf.

use slotraft_cluster::{Access, Offset};
use slotraft_proto::time::UnixMillis;

use super::deadlines::Deadlines;
use crate::table::{self, Place, Table};

/// Everything behind one slot's lock. What every command reads comes first, to share a cache line.
#[derive(Default)]
#[repr(C)]
pub struct SlotData {
    pub access: Access,
    /// A reply that shows this slot waits until the log is committed up to here.
    pub last_write: Offset,
    first: Shelf,
    /// The shelves of databases 1 and up, as far as they have been used.
    others: Vec<Shelf>,
    /// An entry with the other parity has yet to be saved by the running snapshot.
    pub parity: bool,
    /// Whether the running snapshot has yet to finish this slot.
    pub unsaved: bool,
}

#[derive(Default)]
pub struct Shelf {
    pub table: Table,
    deadlines: Option<Box<Deadlines>>,
}

impl SlotData {
    #[inline]
    pub fn shelf(&self, db: usize) -> Option<&Shelf> {
        if db == 0 { Some(&self.first) } else { self.others.get(db - 1) }
    }

    #[inline]
    pub fn shelf_mut(&mut self, db: usize) -> &mut Shelf {
        if db == 0 {
            return &mut self.first;
        }
        if self.others.len() < db {
            self.others.resize_with(db, Shelf::default);
        }
        &mut self.others[db - 1]
    }

    /// The shelves in use, with their databases.
    pub fn shelves(&self) -> impl Iterator<Item = (usize, &Shelf)> {
        let all = std::iter::once(&self.first).chain(&self.others).enumerate();
        all.filter(|(_, shelf)| !shelf.table.is_empty())
    }

    /// The earliest deadline, and its database.
    pub fn next_deadline(&self) -> Option<(UnixMillis, usize)> {
        self.shelves()
            .filter_map(|(db, shelf)| Some((shelf.deadlines.as_ref()?.first()?.0, db)))
            .min()
    }
}

impl Shelf {
    pub fn deadline_count(&self) -> usize {
        self.deadlines.as_ref().map_or(0, |deadlines| deadlines.len())
    }

    /// Keeps the index in step with a change to a key's deadline.
    pub fn reindex(&mut self, hash: u64, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        let deadlines = self.deadlines.get_or_insert_default();
        if let Some(new) = new {
            deadlines.insert((new, hash));
        }
        if let Some(old) = old {
            deadlines.remove((old, hash));
        }
    }

    /// The entry with the earliest deadline, and its hash.
    pub fn first_to_expire(&self) -> Option<(Place, u64)> {
        let (deadline, hash) = self.deadlines.as_ref()?.first()?;
        let place = self.table.find_by(hash, |entry| {
            entry.deadline() == Some(deadline) && table::hash(entry.key()) == hash
        });
        Some((place.expect("every indexed deadline has its entry"), hash))
    }
}
