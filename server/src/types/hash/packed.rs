//! A small hash: a listpack of names and values. In a timed one each value is followed by its deadline,
//! or 0, and the fields are in order of deadline with those that have none at the end.

use std::ops::Range;

use slotraft_proto::listpack::{self, Element, Elements, Listpack};
use slotraft_proto::time::UnixMillis;

use super::Field;
use crate::keyspace::Expiry;
use crate::value::Packing;

/// Spare room that is not worth giving back.
const MAX_SLACK: usize = 512;

#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pack: Listpack<'a>,
    /// Elements for each field.
    width: usize,
}

pub struct Fields<'a> {
    elements: Elements<'a>,
    is_timed: bool,
}

#[inline]
pub fn width(packing: Packing) -> usize {
    if packing == Packing::TimedHash { 3 } else { 2 }
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn new(packing: Packing, bytes: &'a [u8]) -> Packed<'a> {
        Packed { pack: Listpack::new(bytes), width: width(packing) }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.pack.len() / self.width
    }

    #[inline]
    pub fn iter(self) -> Fields<'a> {
        self.from(listpack::START)
    }

    #[inline]
    pub fn from(self, at: usize) -> Fields<'a> {
        Fields { elements: self.pack.between(at..self.pack.end()), is_timed: self.width == 3 }
    }

    #[inline]
    pub fn find(self, name: &[u8]) -> Option<usize> {
        let (wanted, mut elements) = (Element::of(name), self.pack.iter());
        loop {
            let at = elements.positions().start;
            let found = match (elements.next()?, wanted) {
                // Names tend to differ at the end, and one byte is cheaper to compare than all.
                (Element::Text(text), Element::Text(_)) => {
                    text.last() == name.last() && text == name
                }
                (other, _) => other == wanted,
            };
            if found {
                return Some(at);
            }
            elements.nth(self.width - 2);
        }
    }

    /// The same fields in the same order, with or without their deadlines.
    pub fn repacked(self, packing: Packing) -> Vec<u8> {
        build(packing, self.iter())
    }

    /// The positions of `count` elements, after the first `skipped` from `at` on.
    #[inline]
    fn span(self, at: usize, skipped: usize, count: usize) -> Range<usize> {
        let mut elements = self.pack.between(at..self.pack.end());
        let [start, end] = [skipped, count].map(|steps| {
            elements.by_ref().take(steps).for_each(drop);
            elements.positions().start
        });
        start..end
    }

    /// Where a field with this deadline belongs: ahead of its equals, as in Redis.
    fn position_for(self, deadline: Option<UnixMillis>) -> usize {
        let Some(deadline) = deadline else { return self.pack.end() };
        let mut fields = self.iter();
        loop {
            let at = fields.elements.positions().start;
            if !fields.next().is_some_and(|field| field.is_due(deadline)) {
                return at;
            }
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (name, value) = (self.elements.next()?, self.elements.next()?);
        let deadline = match self.is_timed.then(|| self.elements.next()) {
            Some(Some(Element::Integer(time @ 1..))) => Some(UnixMillis(time)),
            _ => None,
        };
        Some(Field { name, value, deadline })
    }
}

#[inline]
fn elements(field: Field<'_>) -> [Element<'_>; 3] {
    // A log from elsewhere may give the deadline 0, which must not read as none.
    [field.name, field.value, Element::Integer(field.deadline.map_or(0, |it| it.0.max(1)))]
}

pub fn build<'a>(packing: Packing, fields: impl Iterator<Item = Field<'a>>) -> Vec<u8> {
    let mut bytes =
        listpack::build(fields.flat_map(|field| elements(field).into_iter().take(width(packing))));
    bytes.shrink_to_fit();
    bytes
}

/// Grows by no more than is needed: doubling would waste a third of a hash's memory.
#[inline]
fn splice(bytes: &mut Vec<u8>, span: Range<usize>, removed: usize, added: &[Element<'_>]) {
    let size = added.iter().map(|element| element.size()).sum::<usize>();
    bytes.reserve_exact(size.saturating_sub(span.len()));
    listpack::splice(bytes, span, removed, added);
}

#[inline]
fn insert(packing: Packing, bytes: &mut Vec<u8>, field: Field<'_>) {
    let at = Packed::new(packing, bytes).position_for(field.deadline);
    splice(bytes, at..at, 0, &elements(field)[..width(packing)]);
}

/// `at` is where the field is, if it exists.
#[inline]
pub fn set(
    packing: Packing,
    bytes: &mut Vec<u8>,
    at: Option<usize>,
    name: &[u8],
    value: &[u8],
    expiry: Expiry,
) {
    let value = Element::of(value);
    if let Some(at) = at {
        let hash = Packed::new(packing, bytes);
        let has_none = || {
            packing == Packing::Hash || hash.from(at).next().is_some_and(|it| it.deadline.is_none())
        };
        if expiry == Expiry::Keep || expiry == Expiry::Never && has_none() {
            let span = hash.span(at, 1, 1);
            return splice(bytes, span, 1, &[value]);
        }
        remove(packing, bytes, at);
    }
    insert(
        packing,
        bytes,
        Field { name: Element::of(name), value, deadline: expiry.applied_to(None) },
    );
}

/// For a timed hash.
pub fn set_deadline(bytes: &mut Vec<u8>, at: usize, deadline: Option<UnixMillis>) {
    let old = bytes[Packed::new(Packing::TimedHash, bytes).span(at, 0, 2)].to_vec();
    let mut pair = Listpack::new(&old).between(0..old.len());
    let (name, value) = pair.next().zip(pair.next()).expect("a field is at its position");
    remove(Packing::TimedHash, bytes, at);
    insert(Packing::TimedHash, bytes, Field { name, value, deadline });
}

#[inline]
pub fn remove(packing: Packing, bytes: &mut Vec<u8>, at: usize) {
    let span = Packed::new(packing, bytes).span(at, 0, width(packing));
    listpack::splice(bytes, span, width(packing), &[]);
    if bytes.capacity() > MAX_SLACK + 2 * bytes.len() {
        bytes.shrink_to_fit();
    }
}
