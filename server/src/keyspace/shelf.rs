//! What one slot holds, and its part of one database: a shelf.

use slotraft_cluster::moves::Door;
use slotraft_cluster::{Access, Offset};
use slotraft_proto::time::UnixMillis;

use super::observers::Observers;
use super::readers::Readers;
use crate::table::{Deadlines, Entry, Place, Table};

/// If fewer than one key in this many has a deadline, the index finds them sooner than a walk.
const SPARSE_DEADLINES: usize = 4;

/// Everything behind one slot's lock. What every command reads comes first, to share a cache line.
#[derive(Default)]
#[repr(C)]
pub struct SlotData {
    pub access: Access,
    /// A reply that shows this slot waits until the log is committed up to here.
    pub last_write: Offset,
    first: Shelf,
    /// The shelves of databases 1 and up that have been used, in order. There is seldom more than one.
    others: Vec<(usize, Shelf)>,
    /// An entry with the other parity has yet to be saved by the running snapshot.
    pub parity: bool,
    /// Whether the running snapshot has yet to finish this slot.
    pub unsaved: bool,
    pub(super) observers: Option<Box<Observers>>,
    pub(super) readers: Option<Box<Readers>>,
    /// What `access` follows from.
    pub door: Door,
}

#[derive(Default)]
pub struct Shelf {
    pub table: Table,
    /// An index for each [`Timer`].
    deadlines: Option<Box<[Deadlines; 2]>>,
}

/// The two deadlines that a key can have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Key,
    /// The earliest among a hash's fields.
    Fields,
}

impl SlotData {
    #[inline]
    pub fn shelf(&self, db: usize) -> Option<&Shelf> {
        if db == 0 {
            Some(&self.first)
        } else {
            self.other(db).ok().map(|place| &self.others[place].1)
        }
    }

    #[inline]
    pub fn shelf_mut(&mut self, db: usize) -> &mut Shelf {
        if db == 0 {
            return &mut self.first;
        }
        let place = self.other(db).unwrap_or_else(|place| {
            self.others.reserve_exact(1);
            self.others.insert(place, (db, Shelf::default()));
            place
        });
        &mut self.others[place].1
    }

    fn other(&self, db: usize) -> Result<usize, usize> {
        self.others.binary_search_by_key(&db, |(db, _)| *db)
    }

    /// Frees what emptied shelves keep for their next key. Over all slots, that is megabytes.
    pub(super) fn shed_empty_shelves(&mut self) {
        if self.first.table.is_empty() {
            self.first = Shelf::default();
        }
        self.others.retain(|(_, shelf)| !shelf.table.is_empty());
        self.others.shrink_to_fit();
    }

    /// The shelves in use, with their databases.
    pub fn shelves(&self) -> impl Iterator<Item = (usize, &Shelf)> {
        let all =
            std::iter::once((0, &self.first)).chain(self.others.iter().map(|(db, it)| (*db, it)));
        all.filter(|(_, shelf)| !shelf.table.is_empty())
    }

    /// The earliest deadline, its database and what it is the deadline of.
    pub fn next_deadline(&self) -> Option<(UnixMillis, usize, Timer)> {
        let firsts = self.shelves().flat_map(|(db, shelf)| {
            [Timer::Key, Timer::Fields]
                .map(|timer| Some((shelf.index(timer)?.earliest()?, db, timer)))
        });
        firsts.flatten().min()
    }
}

impl Shelf {
    fn index(&self, timer: Timer) -> Option<&Deadlines> {
        Some(&self.deadlines.as_ref()?[timer as usize])
    }

    /// How many keys have such a deadline.
    pub fn count(&self, timer: Timer) -> usize {
        self.index(timer).map_or(0, Deadlines::len)
    }

    pub fn deadline_sum(&self) -> u128 {
        self.index(Timer::Key).map_or(0, Deadlines::sum)
    }

    /// Visits about `count` keys from anywhere or, if `volatile`, as many that have a deadline.
    pub fn sample(
        &self,
        volatile: bool,
        count: usize,
        rng: &mut fastrand::Rng,
        mut visit: impl FnMut(&Entry),
    ) {
        let (all, timed) = (self.table.len(), self.count(Timer::Key));
        if !volatile {
            self.table.sample(count, rng, visit);
        } else if timed * SPARSE_DEADLINES > all {
            self.table.sample(count * all / timed, rng, |entry| {
                if entry.deadline().is_some() {
                    visit(entry);
                }
            });
        } else if let Some(index) = self.index(Timer::Key) {
            index.sample(&self.table, count, rng).for_each(visit);
        }
    }

    /// The bytes of its table without the entries, and those of its deadlines.
    pub fn overhead(&self, samples: usize) -> (usize, usize) {
        let indexes = self.deadlines.iter().flat_map(|it| it.iter());
        (self.table.overhead(samples), indexes.map(Deadlines::footprint).sum())
    }

    /// Keeps an index in step with a change to a key.
    pub fn reindex(
        &mut self,
        timer: Timer,
        hash: u64,
        old: Option<UnixMillis>,
        new: Option<UnixMillis>,
    ) {
        self.deadlines.get_or_insert_default()[timer as usize].update(hash, old, new);
    }

    /// The entry with the earliest such deadline, and its hash.
    pub fn first_to_expire(&self, timer: Timer) -> Option<(Place, u64)> {
        self.index(timer)?.first_in(&self.table, |entry| timer.of(entry))
    }
}

impl Timer {
    #[inline]
    pub fn of(self, entry: &Entry) -> Option<UnixMillis> {
        match self {
            Timer::Key => entry.deadline(),
            Timer::Fields => entry.value().field_deadline(),
        }
    }
}
