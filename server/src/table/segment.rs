//! One array of the table: entries sorted by tag, each at or soon after the cell that its tag names.
//!
//! A tag is the 16 bits of the hash that follow the segment's prefix. Its home is proportional to it,
//! so a segment can have any size and is resized without reading a single entry. Sizes step by about a
//! quarter, which keeps a segment 73-92% full: about 10 bytes a key.

use std::ops::Range;

use super::entry::Entry;

/// A full segment of this size is split instead of grown, so no step moves more entries than this.
pub(super) const MAX_CELLS: usize = 1024;
/// Cells left free at the end when rebuilding, for entries that are pushed past the last home.
const END_ROOM: usize = 4;
/// How many cells a lookup compares at once.
const WINDOW: usize = 8;

#[derive(Default)]
pub(super) struct Segment {
    cells: Box<[Option<Entry>]>,
    len: u16,
    /// How many of the first cells can be a home.
    homes: u16,
    /// How many leading bits of the hash all its entries share.
    pub depth: u8,
}

fn capacity(cells: usize) -> usize {
    cells - cells / 12
}

/// The smallest size that holds `len` entries.
fn cells_for(len: usize) -> usize {
    let mut cells = super::good_sizes().map(|bytes| bytes / size_of::<Entry>());
    cells.find(|&cells| capacity(cells) >= len).expect("the sizes have no end")
}

#[inline]
fn home(tag: u16, homes: usize) -> usize {
    (usize::from(tag) * homes) >> 16
}

#[inline]
fn tag(hash: u64, depth: u8) -> u16 {
    (hash << depth >> 48) as u16
}

#[inline]
fn tag_in(cell: &Option<Entry>) -> u16 {
    cell.as_ref().map_or(0, Entry::tag)
}

impl Segment {
    /// Takes entries, which must be sorted by tag and have no gaps, and leaves room for `extra` more.
    fn build(entries: &mut [Option<Entry>], extra: usize, depth: u8) -> Segment {
        let (len, size) = (entries.len(), cells_for(entries.len() + extra));
        let (mut homes, usable) = (size - 1, size - END_ROOM.min(size - len));
        for (index, entry) in entries.iter().enumerate() {
            while home(tag_in(entry), homes) + (len - index) > usable {
                homes -= 1;
            }
        }
        let mut cells: Box<[_]> = std::iter::repeat_with(|| None).take(size).collect();
        let mut next = 0;
        for entry in entries {
            next = next.max(home(tag_in(entry), homes));
            std::mem::swap(&mut cells[next], entry);
            next += 1;
        }
        Segment { cells, len: len as u16, homes: homes as u16, depth }
    }

    /// Closes the gaps. Every cell is swapped, since a branch on which are free would be mispredicted.
    fn compact(&mut self) -> &mut [Option<Entry>] {
        let mut len = 0;
        for index in 0..self.cells.len() {
            let is_taken = self.cells[index].is_some();
            self.cells.swap(len, index);
            len += usize::from(is_taken);
        }
        &mut self.cells[..len]
    }

    fn rebuild(&mut self, extra: usize) {
        let depth = self.depth;
        *self = Segment::build(self.compact(), extra, depth);
    }

    pub fn reserve(&mut self, more: usize) {
        let len = usize::from(self.len);
        let more = more.min(capacity(MAX_CELLS).saturating_sub(len));
        if len + more > capacity(self.cells.len()) {
            self.rebuild(more);
        }
    }

    #[inline]
    pub fn tag_of(&self, hash: u64) -> u16 {
        tag(hash, self.depth)
    }

    /// The first cell that is free or holds this tag or a greater one.
    #[inline(always)]
    fn seek(&self, tag: u16) -> usize {
        let mut index = home(tag, self.homes.into());
        // Counting has no branch to mispredict. It is right because no smaller tag follows a free cell.
        while let Some(window) = self.cells[index..].first_chunk::<WINDOW>() {
            let before = window.iter().filter(|cell| Entry::is_before(cell, tag)).count();
            index += before;
            if before < WINDOW {
                return index;
            }
        }
        while self.get(index).is_some_and(|entry| entry.tag() < tag) {
            index += 1;
        }
        index
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Entry> {
        self.cells.get(index)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut Entry> {
        self.cells.get_mut(index)?.as_mut()
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_wanted: impl FnMut(&Entry) -> bool) -> Option<usize> {
        let tag = self.tag_of(hash);
        let mut index = self.seek(tag);
        while !is_wanted(self.get(index).filter(|entry| entry.tag() == tag)?) {
            index += 1;
        }
        Some(index)
    }

    #[inline]
    pub fn home_address(&self, hash: u64) -> *const u8 {
        self.cells.as_ptr().wrapping_add(home(self.tag_of(hash), self.homes.into())).cast()
    }

    /// The cells' address, and above it the number of homes.
    #[inline(always)]
    pub fn hint(&self) -> u64 {
        self.cells.as_ptr().addr() as u64 | (u64::from(self.homes) << 48)
    }

    /// For a segment of depth zero.
    #[inline(always)]
    pub fn hinted_address(hint: u64, hash: u64) -> *const u8 {
        let home = home((hash >> 48) as u16, (hint >> 48) as usize);
        std::ptr::without_provenance((hint << 16 >> 16) as usize + home * size_of::<Entry>())
    }

    pub fn must_split(&self) -> bool {
        usize::from(self.len) >= capacity(MAX_CELLS)
    }

    pub fn insert(&mut self, hash: u64, mut entry: Entry) -> usize {
        entry.set_tag(self.tag_of(hash));
        if usize::from(self.len) == capacity(self.cells.len()) {
            self.rebuild(1);
        }
        loop {
            let index = self.seek(entry.tag());
            match self.cells[index..].iter().position(Option::is_none) {
                Some(free) => {
                    let mut carried = Some(entry);
                    for cell in &mut self.cells[index..=index + free] {
                        std::mem::swap(cell, &mut carried);
                    }
                    self.len += 1;
                    return index;
                }
                None => self.rebuild(1),
            }
        }
    }

    pub fn remove(&mut self, index: usize) -> Option<Entry> {
        let entry = self.cells[index].take()?;
        let homes = self.homes.into();
        let displaced =
            |&next: &usize| self.get(next).is_some_and(|it| home(it.tag(), homes) < next);
        let run = (index + 1..).take_while(displaced).count();
        self.cells[index..=index + run].rotate_left(1);
        self.len -= 1;
        if usize::from(self.len) * 3 < self.cells.len() && self.cells.len() > 4 {
            self.rebuild(usize::from(self.len) / 2);
        }
        Some(entry)
    }

    /// Keeps the entries whose next hash bit is zero, and returns the others.
    pub fn split(&mut self, hash_of: impl Fn(&Entry) -> u64) -> Segment {
        let depth = self.depth + 1;
        let entries = self.compact();
        entries.iter().flatten().for_each(Entry::prefetch);
        let middle = entries.partition_point(|entry| tag_in(entry) < 1 << 15);
        let [low, high] = <[_; 2]>::from(entries.split_at_mut(middle)).map(|half| {
            half.iter_mut().flatten().for_each(|entry| entry.set_tag(tag(hash_of(entry), depth)));
            half.sort_by_key(tag_in);
            Segment::build(half, 1, depth)
        });
        *self = low;
        high
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.cells.iter().flatten()
    }

    /// The cells from `tag` on, as far as uses up `budget` and ends a tag. Also gives the next tag.
    pub fn run(&self, tag: u16, budget: &mut usize) -> (Range<usize>, Option<u16>) {
        let (start, mut last) = (self.seek(tag), None);
        let mut run = (start..self.cells.len(), None);
        for (cell, entry) in (start..).zip(&self.cells[start..]) {
            let Some(entry) = entry else { continue };
            if *budget == 0 && last != Some(entry.tag()) {
                run = (start..cell, Some(entry.tag()));
                break;
            }
            (*budget, last) = (budget.saturating_sub(1), Some(entry.tag()));
            entry.prefetch();
        }
        self.cells[run.0.clone()].iter().flatten().for_each(Entry::prefetch_rest);
        run
    }

    pub fn size(&self) -> usize {
        self.cells.len()
    }
}
