//! The large form of a set: a [`Table`] whose keys are the members. A member takes its bytes, a header
//! of 4 and about 10 in the table, so 34 for one of 20 bytes.

use slotraft_proto::rdb::{Encoder, ValueType};

use crate::table::{self, Entry, Place, Table};
use crate::value::{Kind, Large, Stage};

/// A table keeps its segments when it empties, and a random pick has to guess among them. So a set
/// that has shrunk to this fraction of its peak is moved to a new table.
const SHRUNKEN: usize = 32;
/// Below this a table is a few segments at most.
const LEAST_PEAK: usize = 4096;

#[derive(Default)]
pub struct Set {
    table: Table,
    peak: usize,
}

impl Set {
    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub(super) fn find(&self, member: &[u8]) -> Option<Place> {
        self.table.find(table::hash(member), member)
    }

    /// Returns whether the member is new.
    #[inline]
    pub(super) fn add(&mut self, member: &[u8]) -> bool {
        let hash = table::hash(member);
        let is_new = self.table.find(hash, member).is_none();
        if is_new {
            self.table.insert(hash, Entry::member(member, b"", None));
            self.peak = self.peak.max(self.table.len());
        }
        is_new
    }

    #[inline]
    pub(super) fn take(&mut self, place: Place) -> Entry {
        let entry = self.table.remove(place);
        if self.peak >= LEAST_PEAK && self.table.len() < self.peak / SHRUNKEN {
            self.rebuild();
        }
        entry
    }

    /// Cursors stay valid, since the order is that of the hashes.
    #[cold]
    fn rebuild(&mut self) {
        let old = std::mem::take(self);
        for entry in shuffled(old.table.iter().collect()) {
            self.add(entry.key());
        }
    }
}

/// Members that arrive in the order of their hashes crowd into one corner of each growing segment.
pub(super) fn shuffled<T>(mut members: Vec<T>) -> Vec<T> {
    fastrand::shuffle(&mut members);
    members
}

impl Large for Set {
    fn kind(&self) -> Kind {
        Kind::Set
    }

    fn encoding(&self) -> &'static str {
        "hashtable"
    }

    fn parts(&self) -> usize {
        self.table.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        self.table.footprint(samples)
    }

    fn is_spent(&self) -> bool {
        self.table.is_empty()
    }

    fn prefetch(&self, hash: u64, stage: Stage) {
        self.table.prefetch(hash, stage);
    }

    fn rdb_type(&self) -> ValueType {
        ValueType::SET
    }

    fn save(&self, out: &mut Encoder) {
        out.length(self.table.len() as u64);
        self.table.iter().for_each(|entry| out.string(entry.key()));
    }
}
