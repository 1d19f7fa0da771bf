//! Where a large sorted set keeps its members, once each, under numbers that never change.
//!
//! A record is a score (8 bytes), a link (4) and the member, with no header or padding: all the members
//! of a page have one length. A freed record is reused by the next member of that length, and an emptied
//! page goes back to the allocator. There are numbers for 2^24 pages, which is 64 GB in one set.

use std::collections::BTreeSet;

use super::reserve_tightly;
use crate::memory::{extrapolate, of_vec};
use crate::table::prefetch;

pub type Number = u32;
/// No record has this number.
pub const NONE: Number = Number::MAX;

const PAGE_SIZE: usize = 4096;
const SLOT_BITS: u32 = 8;
/// One short of what the bits allow, to keep [`NONE`] free.
const MAX_SLOTS: usize = (1 << SLOT_BITS) - 1;
const LINK_AT: usize = 8;
const MEMBER_AT: usize = 12;

#[derive(Default)]
pub struct Slab {
    pages: Vec<Page>,
    /// The record size and the index of each page that is in use and has room.
    roomy: BTreeSet<(usize, u32)>,
    /// The pages that are not in use.
    spare: Vec<u32>,
}

struct Page {
    bytes: Vec<u8>,
    record_size: usize,
    live: u32,
    /// The first freed record. Each links to the next.
    freed: Number,
}

#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    #[inline]
    pub fn score(self) -> f64 {
        f64::from_le_bytes(self.0[..LINK_AT].try_into().expect("a score has 8 bytes"))
    }

    #[inline]
    pub fn link(self) -> Number {
        Number::from_le_bytes(self.0[LINK_AT..MEMBER_AT].try_into().expect("a link has 4 bytes"))
    }

    #[inline]
    pub fn member(self) -> &'a [u8] {
        &self.0[MEMBER_AT..]
    }

    #[inline]
    pub fn prefetch(self) {
        prefetch(self.0.as_ptr());
        prefetch(self.0.as_ptr_range().end);
    }
}

impl Page {
    fn new(record_size: usize) -> Page {
        Page { bytes: vec![], record_size, live: 0, freed: NONE }
    }

    fn is_full(&self) -> bool {
        let slots = self.live as usize + 1;
        slots > MAX_SLOTS || slots * self.record_size > PAGE_SIZE
    }
}

/// The page and the slot.
#[inline]
fn split(number: Number) -> (usize, usize) {
    ((number >> SLOT_BITS) as usize, (number % (1 << SLOT_BITS)) as usize)
}

impl Slab {
    #[inline]
    pub fn get(&self, number: Number) -> Record<'_> {
        let (index, slot) = split(number);
        let page = &self.pages[index];
        Record(&page.bytes[slot * page.record_size..][..page.record_size])
    }

    #[inline]
    fn write(&mut self, number: Number, offset: usize, bytes: &[u8]) {
        let (index, slot) = split(number);
        let page = &mut self.pages[index];
        page.bytes[slot * page.record_size + offset..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline]
    pub fn set_score(&mut self, number: Number, score: f64) {
        self.write(number, 0, &score.to_le_bytes());
    }

    #[inline]
    pub fn set_link(&mut self, number: Number, link: Number) {
        self.write(number, LINK_AT, &link.to_le_bytes());
    }

    pub fn add(&mut self, member: &[u8], score: f64, link: Number) -> Number {
        let size = MEMBER_AT + member.len();
        let index = self.page_with_room(size);
        let page = &mut self.pages[index as usize];
        let mut number = page.freed;
        if number == NONE {
            number = index << SLOT_BITS | page.live;
            reserve_tightly(&mut page.bytes, size);
            page.bytes.resize(page.bytes.len() + size, 0);
        } else {
            page.freed = Record(&page.bytes[split(number).1 * size..]).link();
        }
        page.live += 1;
        if page.is_full() {
            self.roomy.remove(&(size, index));
        }
        self.set_score(number, score);
        self.set_link(number, link);
        self.write(number, MEMBER_AT, member);
        number
    }

    /// The first such page, so that the later ones get the chance to empty.
    fn page_with_room(&mut self, record_size: usize) -> u32 {
        if let Some(&(_, index)) = self.roomy.range((record_size, 0)..(record_size + 1, 0)).next() {
            return index;
        }
        let index = self.spare.pop().unwrap_or_else(|| {
            assert!(self.pages.len() <= split(NONE).0, "a sorted set holds at most 64 GB");
            self.pages.push(Page::new(0));
            self.pages.len() as u32 - 1
        });
        self.pages[index as usize].record_size = record_size;
        self.roomy.insert((record_size, index));
        index
    }

    pub fn free(&mut self, number: Number) {
        let index = split(number).0;
        let page = &mut self.pages[index];
        let (listing, was_full) = ((page.record_size, index as u32), page.is_full());
        page.live -= 1;
        if page.live == 0 {
            *page = Page::new(0);
            self.roomy.remove(&listing);
            return self.spare.push(index as u32);
        }
        let next = std::mem::replace(&mut page.freed, number);
        self.set_link(number, next);
        if was_full {
            self.roomy.insert(listing);
        }
    }

    /// The bytes that it takes for so many records.
    pub fn footprint(&self, samples: usize, records: usize) -> usize {
        let pages = self.pages.iter().filter(|page| page.live > 0);
        let pages = pages.map(|page| (of_vec(&page.bytes), page.live as usize));
        of_vec(&self.pages) + extrapolate(pages, samples, records)
    }

    pub fn page_count(&self) -> usize {
        self.pages.len() - self.spare.len()
    }
}
