//! A run: elements side by side, in a listpack's encoding. A small list is one, and so is each node of a
//! large list, so what is done within a run is written once for both.

use std::ops::Range;

use slotraft_proto::listpack::{self, Element, Elements, Listpack};

use super::End;

/// A buffer that is moved to make room gains this fraction of its contents as spare room.
const SPARE: usize = 2;
const LEAST_SPARE: usize = 64;

/// Narrows `all`, which are `len` elements, to those from `index` on. It walks from the nearer end.
#[inline]
pub fn skip_to(mut all: Elements<'_>, len: usize, index: usize) -> Elements<'_> {
    if index <= len / 2 {
        all.by_ref().take(index).for_each(drop);
        return all;
    }
    let mut before = all.clone();
    before.by_ref().rev().take(len - index).for_each(drop);
    all.between(before.positions().end..all.positions().end)
}

/// Positions are byte offsets. A change leaves those before it as they were.
pub trait Run {
    fn len(&self) -> usize;

    fn elements(&self) -> Elements<'_>;

    /// Replaces the `removed` elements that lie between two positions.
    fn splice(&mut self, positions: Range<usize>, removed: usize, added: Option<Element<'_>>);

    /// Where the `count` elements from `index` on lie.
    #[inline]
    fn span(&self, index: usize, count: usize) -> Range<usize> {
        let mut rest = skip_to(self.elements(), self.len(), index);
        let Range { start, end } = rest.positions();
        if index + count == self.len() {
            return start..end;
        }
        rest.by_ref().take(count).for_each(drop);
        start..rest.positions().start
    }

    #[inline]
    fn replace(&mut self, index: usize, count: usize, added: Option<Element<'_>>) {
        self.splice(self.span(index, count), count, added);
    }

    #[inline]
    fn push_at(&mut self, end: End, element: Element<'_>) {
        self.replace(end.index_of(0, self.len()), 0, Some(element));
    }

    #[inline]
    fn discard(&mut self, end: End, count: usize) {
        self.replace(end.index_of(count, self.len()), count, None);
    }

    /// Removes up to `most` copies of `unwanted`, those nearest to `from` first. Returns how many.
    fn remove_copies(&mut self, unwanted: Element<'_>, from: End, most: usize) -> usize {
        let (mut unseen, size) = (self.elements().positions(), unwanted.size());
        for removed in 0..most {
            let mut rest = self.elements().between(unseen);
            let found = match from {
                End::Left => rest.find(|&it| it == unwanted),
                End::Right => rest.rfind(|&it| it == unwanted),
            };
            let Some(Range { start, end }) = found.map(|_| rest.positions()) else {
                return removed;
            };
            let at;
            (at, unseen) = match from {
                End::Left => (start - size, start - size..end - size),
                End::Right => (end, start..end),
            };
            self.splice(at..at + size, 1, None);
        }
        most
    }
}

/// A whole listpack.
pub struct Pack<'a>(pub &'a mut Vec<u8>);

impl Run for Pack<'_> {
    #[inline]
    fn len(&self) -> usize {
        Listpack::new(self.0).len()
    }

    #[inline]
    fn elements(&self) -> Elements<'_> {
        Listpack::new(self.0).iter()
    }

    #[inline]
    fn splice(&mut self, positions: Range<usize>, removed: usize, added: Option<Element<'_>>) {
        listpack::splice(self.0, positions, removed, added.as_slice());
    }
}

/// A listpack without its header and end byte, and with spare room on both sides. So a push or a pop
/// at the left moves no other element, where Redis moves the whole node.
#[derive(Default)]
pub struct Node {
    buffer: Vec<u8>,
    /// Where in the buffer the first element is.
    start: usize,
    len: usize,
}

impl Node {
    pub fn of(element: Element<'_>) -> Node {
        let mut buffer = vec![0; element.size()];
        element.write(&mut buffer);
        Node { buffer, start: 0, len: 1 }
    }

    pub fn from_listpack(pack: Listpack<'_>) -> Node {
        Node { buffer: pack.bytes()[listpack::START..pack.end()].into(), start: 0, len: pack.len() }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn footprint(&self) -> usize {
        crate::memory::of_vec(&self.buffer)
    }

    /// Its size as a listpack.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes().len() + listpack::EMPTY.len()
    }

    pub fn to_listpack(&self) -> Vec<u8> {
        listpack::frame(self.bytes(), self.len)
    }

    /// Keeps the elements before `index`, and returns the others.
    pub fn split_off(&mut self, index: usize) -> Node {
        let len = self.len - index;
        let buffer = self.buffer.split_off(self.start + self.span(index, len).start);
        self.len = index;
        self.compact();
        Node { buffer, start: 0, len }
    }

    pub fn append(&mut self, next: &Node) {
        self.buffer = [self.bytes(), next.bytes()].concat();
        (self.start, self.len) = (0, self.len + next.len);
    }

    /// Gives back the spare room.
    pub fn compact(&mut self) {
        if self.buffer.capacity() > self.bytes().len() {
            self.relocate(0, 0);
        }
    }

    fn relocate(&mut self, room_before: usize, room_after: usize) {
        let mut buffer = Vec::with_capacity(room_before + self.bytes().len() + room_after);
        buffer.resize(room_before, 0);
        buffer.extend_from_slice(self.bytes());
        (self.buffer, self.start) = (buffer, room_before);
    }

    fn spare(&self) -> usize {
        self.bytes().len() / SPARE + LEAST_SPARE
    }
}

impl Run for Node {
    #[inline]
    fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn elements(&self) -> Elements<'_> {
        Elements::unframed(self.bytes())
    }

    #[inline]
    fn splice(&mut self, positions: Range<usize>, removed: usize, added: Option<Element<'_>>) {
        let size = added.map_or(0, Element::size);
        let growth = size.saturating_sub(positions.len());
        if positions.start == 0 {
            if self.start < growth {
                self.relocate(growth + self.spare(), 0);
            }
            self.start = self.start + positions.end - size;
        } else {
            if self.buffer.capacity() - self.buffer.len() < growth {
                self.relocate(0, growth + self.spare());
            }
            let following = self.start + positions.end..self.buffer.len();
            let destination = self.start + positions.start + size;
            self.buffer.resize(following.end + growth, 0);
            self.buffer.copy_within(following.clone(), destination);
            self.buffer.truncate(destination + following.len());
        }
        if let Some(element) = added {
            element.write(&mut self.buffer[self.start + positions.start..]);
        }
        self.len = self.len - removed + usize::from(added.is_some());
    }
}
