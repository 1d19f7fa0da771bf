//! Snapshots without a fork.
//!
//! At the cut, with every slot locked, each slot flips its parity, which marks all its entries as
//! unsaved at once. A walker then saves them a few at a time, and a writer that is about to change an
//! unsaved entry saves it first. Either flips the entry's own bit, so each is saved exactly once, as
//! it was at the cut. The extra memory is what writers save between two steps of the walker.
//! A value is saved in one piece, and a huge one holds up the keys of its slot for that long.
//! An entry is saved under the database that it was in at the cut, wherever `SWAPDB` has moved it since.

mod load;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use slotraft_proto::rdb::{FileWriter, Record, Records, Version};
use slotraft_proto::slot::Slot;

use crate::config::Config;
use crate::keyspace::{Keyspace, Shelf, SlotData, Timer, wait_aside};
use crate::memory;
use crate::scripting::Libraries;
use crate::table::Entry;
use crate::types::{Dialect, stream};

pub use load::{load, read};

/// The auxiliary field that says which point of the log a snapshot is exact at.
const LABEL_FIELD: &str = "slotraft-position";
/// How many entries the walker saves before it gives a slot's lock back.
const ENTRIES_PER_STEP: usize = 128;
const WRITE_SIZE: usize = 256 << 10;
/// Saving a value that takes this much memory can take a millisecond.
const BULKY: usize = 1 << 20;

/// What writers leave for the walker.
#[derive(Default)]
pub struct Capture {
    preserved: Records,
    bulky: Vec<Records>,
    /// Shelves that were flushed before the walker had finished them, with their database and parity.
    adopted: Vec<(usize, Shelf, bool)>,
    /// For each database that has been swapped since the cut, where its contents were then.
    origins: BTreeMap<usize, usize>,
    dialect: Dialect,
}

impl Capture {
    /// Call with the entry's slot locked, which keeps the walker from finishing meanwhile.
    #[cold]
    pub fn preserve(capture: &Mutex<Capture>, db: usize, entry: &mut Entry, parity: bool) {
        let is_bulky = entry.footprint(1) > BULKY;
        let mut locked = capture.lock();
        let (origin, dialect) = (locked.origin(db), locked.dialect);
        let mut save =
            |to: &mut _| memory::for_snapshot(|| save_once(to, dialect, origin, entry, parity));
        if !is_bulky {
            return save(&mut locked.preserved);
        }
        // Neither other slots' writers nor this worker's other clients wait for it.
        drop(locked);
        let mut records = Records::default();
        wait_aside(|| save(&mut records));
        capture.lock().bulky.push(records);
    }

    pub fn adopt(&mut self, db: usize, shelf: Shelf, parity: bool) {
        self.adopted.push((self.origin(db), shelf, parity));
    }

    /// Call with every slot locked.
    pub fn note_swap(&mut self, first: usize, second: usize) {
        self.origins.extend([(first, self.origin(second)), (second, self.origin(first))]);
    }

    fn origin(&self, db: usize) -> usize {
        self.origins.get(&db).copied().unwrap_or(db)
    }

    /// The shelf in use with the lowest origin from `least` on: that origin, and its database now.
    fn next_shelf(&self, data: &SlotData, least: usize) -> Option<(usize, usize)> {
        let shelves = data.shelves().map(|(db, _)| (self.origin(db), db));
        shelves.filter(|&(origin, _)| origin >= least).min()
    }
}

fn save_once(records: &mut Records, dialect: Dialect, db: usize, entry: &mut Entry, parity: bool) {
    if entry.parity() != parity {
        let (key, deadline, value) = (entry.key(), entry.deadline(), entry.value());
        let value_type = value.layout(dialect);
        value.save_as(value_type, dialect, records.push(&Record { db, key, deadline, value_type }));
        entry.set_parity(parity);
    }
}

pub struct Snapshot<'a> {
    keyspace: &'a Keyspace,
    dialect: Dialect,
    libraries: Arc<Libraries>,
    walked: bool,
}

impl Snapshot<'_> {
    pub fn cut<'a>(
        keyspace: &'a Keyspace,
        config: &Config,
        at_cut: &mut dyn FnMut(),
    ) -> Snapshot<'a> {
        let mut locks = keyspace.lock_all();
        locks.for_each(|data| (data.parity, data.unsaved) = (!data.parity, true));
        keyspace.capture.lock().origins.clear();
        let mut needed = stream::needed_version();
        locks.for_each(|data| {
            if data.shelves().any(|(_, shelf)| shelf.count(Timer::Fields) > 0) {
                needed = needed.max(Version::Twelve);
            }
        });
        let dialect = Dialect::new(needed, config.rdb_compatibility);
        keyspace.capture.lock().dialect = dialect;
        at_cut();
        Snapshot { keyspace, dialect, libraries: keyspace.libraries(), walked: false }
    }

    /// Gives every record to `write`, with no lock held.
    fn walk(&mut self, mut write: impl FnMut(&Records) -> io::Result<()>) -> io::Result<()> {
        let (keyspace, dialect, mut records) = (self.keyspace, self.dialect, Records::default());
        let step = |shelf: &mut Shelf, cursor, out: &mut Records, db, parity| {
            let save = |entry: &mut Entry| save_once(out, dialect, db, entry, parity);
            shelf.table.scan_mut(cursor, ENTRIES_PER_STEP, save)
        };
        let mut drain = |records: &mut Records, least: usize| {
            if records.size() >= least {
                write(records)?;
                records.clear();
            }
            let mut capture = keyspace.capture.lock();
            let mut ready = std::mem::take(&mut capture.bulky);
            if capture.preserved.size() >= least {
                ready.push(std::mem::take(&mut capture.preserved));
            }
            drop(capture);
            ready.iter().try_for_each(&mut write)
        };
        for slot in Slot::all() {
            let (mut db, mut cursor) = (0, 0);
            loop {
                let mut data = keyspace.lock(slot);
                let parity = data.parity;
                let Some((next_db, moved_to)) = keyspace.capture.lock().next_shelf(&data, db)
                else {
                    data.unsaved = false;
                    break;
                };
                if next_db != db {
                    (db, cursor) = (next_db, 0);
                }
                let next = step(data.shelf_mut(moved_to), cursor, &mut records, db, parity);
                (db, cursor) = next.map_or((db + 1, 0), |next| (db, next));
                drop(data);
                drain(&mut records, WRITE_SIZE)?;
            }
        }
        let adopted = std::mem::take(&mut keyspace.capture.lock().adopted);
        for (db, mut shelf, parity) in adopted {
            let mut cursor = Some(0);
            while let Some(at) = cursor {
                cursor = step(&mut shelf, at, &mut records, db, parity);
                drain(&mut records, WRITE_SIZE)?;
            }
        }
        self.walked = true;
        drain(&mut records, 0)
    }
}

impl slotraft_cluster::Snapshot for Snapshot<'_> {
    fn write(mut self: Box<Self>, label: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
        let aux = Vec::from_iter(label.map(|label| (LABEL_FIELD, label)));
        let mut file = FileWriter::new(out, self.dialect.version, &aux)?;
        let mut libraries = Records::default();
        self.libraries.sources().for_each(|source| libraries.push_library(source));
        file.write(&libraries)?;
        memory::for_snapshot(|| self.walk(|records| file.write(records)))?;
        file.finish().map(drop)
    }
}

/// The next snapshot needs every entry to have its slot's parity, so one that is abandoned walks on.
impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        if !self.walked {
            self.walk(|_| Ok(())).expect("discarding cannot fail");
        }
        *self.keyspace.capture.lock() = Capture::default();
        memory::end_snapshot();
    }
}
