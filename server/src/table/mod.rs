//! The hash table: extendible hashing over small [`Segment`]s, with entries kept in hash order.
//!
//! It is ours because no crate has all of these:
//! - Growth in small steps. One hash tag can put every key in one table, and no insert moves more
//!   than one segment's entries.
//! - `SCAN`'s guarantee. A cursor is a hash, and resizing never changes the order, so an entry that
//!   is there throughout a scan is visited.
//! - Prefetching in stages, which is where the server's speed comes from: a lookup in a large
//!   keyspace costs cache misses and little else.
//!
//! The hash is keyed at random for each process, so clients cannot aim keys at one segment.

mod deadlines;
mod entry;
mod segment;
mod usage;

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use crate::memory::{extrapolate, of_vec, size_class};
use crate::value::Stage;
use segment::{MAX_CELLS, Segment};

pub use deadlines::Deadlines;
pub use entry::{Entry, TYPICAL_ENTRY_END, prefetch, prefetch_span};
pub use usage::Usage;

/// A table with fewer entries than one in this many possible cells is sparse.
const SPARSE: usize = 2048;

static HASH_KEYS: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[inline]
pub fn hash(key: &[u8]) -> u64 {
    let mut hasher = HASH_KEYS.build_hasher();
    hasher.write(key);
    hasher.finish()
}

/// The sizes in bytes that growing arrays step through: 4, 5 or 6 times a power of two. The allocator has
/// classes for 7 times too, but in slabs so large that the few arrays left in them pin 2 bytes a key.
fn good_sizes() -> impl Iterator<Item = usize> {
    [16].into_iter().chain((3..).flat_map(|power| [4 << power, 5 << power, 6 << power]))
}

#[derive(Default)]
pub struct Table {
    /// The only segment of most tables, kept here to spare a cache miss.
    first: Segment,
    directory: Option<Box<Directory>>,
    len: usize,
}

struct Directory {
    /// A segment's number for each prefix of the hash. Its length is a power of two, and at least 2.
    prefixes: Vec<u32>,
    /// The segments after the first.
    rest: Vec<Segment>,
}

/// Where an entry is, until the next insert or removal.
#[derive(Clone, Copy)]
pub struct Place {
    segment: usize,
    cell: usize,
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn number_for(&self, hash: u64) -> usize {
        self.directory.as_ref().map_or(0, |it| it.prefixes[it.prefix_of(hash)] as usize)
    }

    #[inline]
    fn segment(&self, number: usize) -> &Segment {
        match &self.directory {
            Some(directory) if number > 0 => &directory.rest[number - 1],
            _ => &self.first,
        }
    }

    #[inline]
    fn segment_mut(&mut self, number: usize) -> &mut Segment {
        match &mut self.directory {
            Some(directory) if number > 0 => &mut directory.rest[number - 1],
            _ => &mut self.first,
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Place> {
        self.find_by(hash, |entry| entry.key() == key)
    }

    /// Asks `is_wanted` about the few entries whose hash may be `hash`.
    #[inline(always)]
    pub fn find_by(&self, hash: u64, is_wanted: impl FnMut(&Entry) -> bool) -> Option<Place> {
        let segment = self.number_for(hash);
        Some(Place { segment, cell: self.segment(segment).find(hash, is_wanted)? })
    }

    #[inline]
    fn get(&self, place: Place) -> Option<&Entry> {
        self.segment(place.segment).get(place.cell)
    }

    #[inline]
    pub fn at(&self, place: Place) -> &Entry {
        self.get(place).expect("a place holds an entry")
    }

    #[inline]
    pub fn at_mut(&mut self, place: Place) -> &mut Entry {
        self.segment_mut(place.segment).get_mut(place.cell).expect("a place holds an entry")
    }

    /// Where a lookup starts, for prefetching.
    #[inline(always)]
    pub fn cells_address(&self, hash: u64) -> *const u8 {
        self.segment(self.number_for(hash)).home_address(hash)
    }

    /// One word from which [`Self::hinted_address`] can tell that, while the table has one segment and
    /// is not resized. An old hint only prefetches the wrong line.
    #[inline(always)]
    pub fn hint(&self) -> u64 {
        if self.directory.is_none() { self.first.hint() } else { 0 }
    }

    #[inline(always)]
    pub fn hinted_address(hint: u64, hash: u64) -> Option<*const u8> {
        (hint != 0).then(|| Segment::hinted_address(hint, hash))
    }

    /// The entry that a lookup probably ends at. This reads the cells, and not the entry.
    #[inline(always)]
    pub fn likely(&self, hash: u64) -> Option<&Entry> {
        self.get(self.find_by(hash, |_| true)?)
    }

    #[inline]
    pub fn prefetch(&self, hash: u64, stage: Stage) {
        match stage {
            Stage::Index => prefetch_span(self.cells_address(hash), TYPICAL_ENTRY_END),
            Stage::Member => self.likely(hash).into_iter().for_each(Entry::prefetch),
        }
    }

    /// Spares a small table the steps of growing by `more` entries.
    pub fn reserve(&mut self, more: usize) {
        if self.directory.is_none() {
            self.first.reserve(more);
        }
    }

    /// Adds an entry whose key is not in the table.
    pub fn insert(&mut self, hash: u64, entry: Entry) -> Place {
        if self.segment(self.number_for(hash)).must_split() {
            self.split(hash);
        }
        self.len += 1;
        let segment = self.number_for(hash);
        Place { segment, cell: self.segment_mut(segment).insert(hash, entry) }
    }

    pub fn remove(&mut self, place: Place) -> Entry {
        let entry = self.segment_mut(place.segment).remove(place.cell);
        self.len -= 1;
        if self.len == 0 && self.directory.is_some() {
            *self = Table::default();
        }
        entry.expect("a place holds an entry")
    }

    fn split(&mut self, at: u64) {
        let high = self.segment_mut(self.number_for(at)).split(|entry| hash(entry.key()));
        let new = || Box::new(Directory { prefixes: vec![0; 2], rest: vec![] });
        let directory = self.directory.get_or_insert_with(new);
        if directory.prefixes.len() < 1 << high.depth {
            directory.prefixes =
                directory.prefixes.iter().flat_map(|&number| [number; 2]).collect();
        }
        let count = directory.prefixes.len() >> high.depth;
        let start = ((directory.prefix_of(at) / count) | 1) * count;
        directory.rest.push(high);
        directory.prefixes[start..][..count].fill(directory.rest.len() as u32);
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        let rest = self.directory.iter().flat_map(|directory| &directory.rest);
        std::iter::once(&self.first).chain(rest)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.segments().flat_map(Segment::iter)
    }

    /// The bytes that it takes without its entries, judged by `samples` segments.
    pub fn overhead(&self, samples: usize) -> usize {
        let (directory, more) = self.directory.as_ref().map_or((0, 0), |it| {
            (size_of::<Directory>() + of_vec(&it.prefixes) + of_vec(&it.rest), it.rest.len())
        });
        let cells = self.segments().map(|it| (size_class(it.size() * size_of::<Entry>()), 1));
        directory + extrapolate(cells, samples, 1 + more)
    }

    pub fn footprint(&self, samples: usize) -> usize {
        let entries = self.iter().map(|entry| (entry.footprint(samples), 1));
        self.overhead(samples) + extrapolate(entries, samples, self.len)
    }

    /// Visits about `count` neighbouring entries, from anywhere.
    pub fn sample(&self, count: usize, rng: &mut fastrand::Rng, mut visit: impl FnMut(&Entry)) {
        let mut budget = count.min(self.len);
        let start = if count < self.len { rng.u64(..) } else { 0 };
        if self.scan(start, &mut budget, &mut visit).is_none() {
            self.scan(0, &mut budget, visit);
        }
    }

    /// Any entry, each as likely as the others.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Place> {
        let (segments, cells) = match &self.directory {
            Some(directory) => (directory.rest.len() + 1, MAX_CELLS),
            None => (1, self.first.size()),
        };
        // Guessing takes long in a table that was once far larger, and then walking is quick.
        if self.len * SPARSE < segments * cells || self.is_empty() {
            let places = (0..segments).flat_map(|segment| {
                (0..self.segment(segment).size()).map(move |cell| Place { segment, cell })
            });
            return places
                .filter(|&place| self.get(place).is_some())
                .nth(rng.usize(..self.len.max(1)));
        }
        let guess = || Place { segment: rng.usize(..segments), cell: rng.usize(..cells) };
        std::iter::repeat_with(guess).find(|&place| self.get(place).is_some())
    }

    /// Visits about `budget` entries from `cursor` on, and takes them off it. Returns the next cursor,
    /// unless the table has ended.
    pub fn scan(
        &self,
        cursor: u64,
        budget: &mut usize,
        mut visit: impl FnMut(&Entry),
    ) -> Option<u64> {
        let mut next = Some(cursor);
        while let Some(cursor) = next.filter(|_| *budget > 0) {
            let places;
            (places, next) = self.run(cursor, budget);
            places.filter_map(|place| self.get(place)).for_each(&mut visit);
        }
        next
    }

    /// One step of a scan, within one segment, that may change the entries.
    pub fn scan_mut(
        &mut self,
        cursor: u64,
        mut budget: usize,
        mut visit: impl FnMut(&mut Entry),
    ) -> Option<u64> {
        let (places, next) = self.run(cursor, &mut budget);
        for Place { segment, cell } in places {
            self.segment_mut(segment).get_mut(cell).into_iter().for_each(&mut visit);
        }
        next
    }

    fn run(
        &self,
        cursor: u64,
        budget: &mut usize,
    ) -> (impl Iterator<Item = Place> + use<>, Option<u64>) {
        let number = self.number_for(cursor);
        let segment = self.segment(number);
        let ((cells, next_tag), suffix) =
            (segment.run(segment.tag_of(cursor), budget), u64::MAX >> segment.depth);
        let next = match next_tag {
            Some(tag) => Some((cursor & !suffix) | (u64::from(tag) << 48 >> segment.depth)),
            None => (cursor | suffix).checked_add(1),
        };
        (cells.map(move |cell| Place { segment: number, cell }), next)
    }
}

impl Directory {
    #[inline]
    fn prefix_of(&self, hash: u64) -> usize {
        (hash >> (64 - self.prefixes.len().trailing_zeros())) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use slotraft_proto::time::UnixMillis;

    use super::*;
    use crate::value::Value;

    type Model = HashMap<Vec<u8>, (Vec<u8>, Option<UnixMillis>)>;

    /// Writes or removes one of `keys` keys, in the table and in the model.
    fn mutate(table: &mut Table, model: &mut Model, rng: &mut fastrand::Rng, keys: u32, add: bool) {
        let number = rng.u32(..keys);
        let key =
            number.to_string().repeat(if number.is_multiple_of(97) { 300 } else { 1 }).into_bytes();
        let len = [0, 3, 3, 40, 5000][rng.usize(..5)];
        let mut value = vec![rng.u8(..); len];
        let deadline = rng.bool().then(|| UnixMillis(rng.i64(..)));
        let found = table.find(hash(&key), &key);
        assert_eq!(found.is_some(), model.contains_key(&key));
        match found {
            None if !add => return,
            None => drop(table.insert(hash(&key), Entry::new(&key, None, &value, deadline))),
            Some(place) if !add => {
                model.remove(table.remove(place).key());
                return;
            }
            Some(place) if rng.bool() => {
                table.at_mut(place).overwrite(None, &value, deadline);
            }
            Some(place) => {
                table.at_mut(place).edit(20, |value| {
                    if let Value::String(bytes) = value {
                        bytes.push(7)
                    }
                });
                table.at_mut(place).set_deadline(deadline);
                value = [&model[&key].0[..], &[7]].concat();
            }
        }
        model.insert(key, (value, deadline));
    }

    #[test]
    fn agrees_with_a_model_while_growing_and_shrinking() {
        let (mut rng, mut table, mut model) =
            (fastrand::Rng::with_seed(1), Table::default(), Model::new());
        for (keys, adding) in [(5, 0.5), (200, 0.9), (8000, 0.9), (8000, 0.0), (3000, 0.6)] {
            for _ in 0..30_000 {
                let add = rng.f32() < adding;
                mutate(&mut table, &mut model, &mut rng, keys, add);
            }
            let contents = table.iter().map(|entry| {
                let (_, value) = entry.value().flat().unwrap();
                (entry.key().to_vec(), (value.to_vec(), entry.deadline()))
            });
            assert!(contents.collect::<Model>() == model);
            assert_eq!(table.len(), model.len());
        }
    }

    #[test]
    fn a_scan_visits_once_every_entry_that_stays() {
        let (mut rng, mut table, mut model) =
            (fastrand::Rng::with_seed(2), Table::default(), Model::new());
        let lasting = HashSet::<Vec<u8>>::from_iter((0..500).map(|n| format!("k{n}").into_bytes()));
        for key in &lasting {
            table.insert(hash(key), Entry::new(key, None, b"", None));
        }
        let (mut cursor, mut seen, mut steps) = (Some(0), vec![], 0);
        while let Some(at) = cursor {
            cursor = table.scan(at, &mut 10, |entry| seen.push(entry.key().to_vec()));
            steps += 1;
            (0..200).for_each(|_| mutate(&mut table, &mut model, &mut rng, 6000, steps % 100 < 40));
        }
        seen.retain(|key| key.starts_with(b"k"));
        assert_eq!(seen.len(), lasting.len());
        assert_eq!(HashSet::from_iter(seen), lasting);
    }
}
