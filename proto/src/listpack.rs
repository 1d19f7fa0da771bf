//! Redis's listpack: strings and integers packed into one byte string that can be walked both ways.
//!
//! Small collections are kept in this form, so saving one is a copy. It is the total size (4 bytes), the
//! count (2), the elements and an end byte. An element is an encoding with its data, and then the size of
//! those two, written to be read backwards. A *position* is the byte offset of an element or of the end.

use std::ops::Range;

use crate::number::parse_i64;

const HEADER_SIZE: usize = 6;
const END: u8 = 0xFF;
/// The header's count when there are too many elements for it.
const UNCOUNTED: u16 = u16::MAX;

pub const EMPTY: [u8; 7] = [7, 0, 0, 0, 0, 0, END];
/// The position of the first element.
pub const START: usize = HEADER_SIZE;

/// Text that spells an integer is always held as one, so equal texts are equal elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Element<'a> {
        parse_i64(bytes).map_or(Element::Text(bytes), Element::Integer)
    }

    #[inline]
    pub fn with_bytes<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Element::Integer(value) => read(itoa::Buffer::new().format(value).as_bytes()),
            Element::Text(bytes) => read(bytes),
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.with_bytes(<[u8]>::to_vec)
    }

    /// How many bytes it takes in a listpack.
    #[inline]
    pub fn size(self) -> usize {
        let (_, head_size, text) = self.encoding();
        with_back_length(head_size + text.len())
    }

    /// The first bytes, how many of them count, and the text that follows.
    #[inline]
    fn encoding(self) -> ([u8; 9], usize, &'a [u8]) {
        let head = |first: u8, rest: u64| {
            let mut head = [first; 9];
            head[1..].copy_from_slice(&rest.to_le_bytes());
            head
        };
        match self {
            Element::Integer(value) => {
                let (first, size) = match value {
                    0..128 => (value as u8, 1),
                    -4096..4096 => (0xC0 | (value >> 8) as u8 & 0x1F, 2),
                    -0x8000..0x8000 => (0xF1, 3),
                    -0x80_0000..0x80_0000 => (0xF2, 4),
                    -0x8000_0000..0x8000_0000 => (0xF3, 5),
                    _ => (0xF4, 9),
                };
                (head(first, value as u64), size, &[])
            }
            Element::Text(text) => {
                let (first, size) = match text.len() {
                    len @ 0..64 => (0x80 | len as u8, 1),
                    len @ 64..4096 => (0xE0 | (len >> 8) as u8, 2),
                    _ => (0xF0, 5),
                };
                (head(first, text.len() as u64), size, text)
            }
        }
    }

    /// Writes it at the start of `out`, and returns its size.
    #[inline]
    pub fn write(self, out: &mut [u8]) -> usize {
        let (head, head_size, text) = self.encoding();
        let (size, total) = (head_size + text.len(), self.size());
        out[..head_size].copy_from_slice(&head[..head_size]);
        out[head_size..size].copy_from_slice(text);
        for (group, byte) in out[size..total].iter_mut().rev().enumerate() {
            *byte = (size >> (7 * group)) as u8 | 0x80;
        }
        out[size] &= 0x7F;
        total
    }

    /// The element that `bytes` start with, and its size. `None` at the end or if it is cut short.
    #[inline]
    fn read(bytes: &'a [u8]) -> Option<(Element<'a>, usize)> {
        let text = |start: usize, len: usize| {
            Some((Element::Text(bytes.get(start..start + len)?), start + len))
        };
        let integer =
            |size: usize| Some((Element::Integer(signed(bytes.get(1..=size)?)), size + 1));
        let (element, size) = match *bytes {
            [first @ 0..0x80, ..] => (Element::Integer(first.into()), 1),
            [first @ 0x80..0xC0, ..] => text(1, usize::from(first & 0x3F))?,
            [high @ 0xC0..0xE0, low, ..] => {
                (Element::Integer((i16::from_be_bytes([high, low]) << 3 >> 3).into()), 2)
            }
            [high @ 0xE0..=0xEF, low, ..] => {
                text(2, u16::from_be_bytes([high & 0x0F, low]).into())?
            }
            [0xF0, a, b, c, d, ..] => text(5, u32::from_le_bytes([a, b, c, d]) as usize)?,
            [first @ 0xF1..=0xF3, ..] => integer(usize::from(first - 0xEF))?,
            [0xF4, ..] => integer(8)?,
            _ => return None,
        };
        Some((element, with_back_length(size)))
    }
}

/// A little-endian integer of one to eight bytes.
#[inline]
pub(crate) fn signed(bytes: &[u8]) -> i64 {
    let mut value = [0; 8];
    value[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(value) >> (64 - 8 * bytes.len())
}

#[inline]
fn with_back_length(size: usize) -> usize {
    size + match size {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        0x20_0000..0x1000_0000 => 4,
        _ => 5,
    }
}

/// Redis before 8.8 and Valkey before 9.1 start the back length with a needless zero byte for three sizes of
/// element, and neither generation reads the other's form. Given an element's whole size, this is where
/// that zero goes.
fn padding_at(total: usize) -> Option<usize> {
    [0x3FFF, 0x1F_FFFF, 0xFFF_FFFF].into_iter().find(|&size| with_back_length(size) == total)
}

/// A valid listpack.
#[derive(Clone, Copy, Debug)]
pub struct Listpack<'a>(&'a [u8]);

impl<'a> Listpack<'a> {
    /// For bytes that this module made, or that [`Self::rebuild`] returned.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Listpack<'a> {
        Listpack(bytes)
    }

    /// Checks bytes from a file or a client, and gives them in the form that this module would write.
    pub fn rebuild(bytes: &[u8]) -> Option<Vec<u8>> {
        let (&[a, b, c, d, low, high], _) = bytes.split_first_chunk()?;
        let (mut rest, mut elements) = (bytes[HEADER_SIZE..].strip_suffix(&[END])?, vec![]);
        while !rest.is_empty() {
            let (element, size) = Element::read(rest)?;
            elements.push(if let Element::Text(text) = element {
                Element::of(text)
            } else {
                element
            });
            let is_padded = padding_at(size).is_some_and(|at| rest.get(at) == Some(&0));
            rest = rest.get(size + usize::from(is_padded)..)?;
        }
        let count = u16::from_le_bytes([low, high]);
        let sound = u32::from_le_bytes([a, b, c, d]) as usize == bytes.len()
            && (count == UNCOUNTED || usize::from(count) == elements.len());
        sound.then(|| try_build(&elements))?
    }

    /// Its bytes as earlier servers need them: see [`padding_at`].
    pub fn padded(self) -> Vec<u8> {
        let (mut bytes, mut rest) = (self.0[..START].to_vec(), &self.0[START..]);
        while let Some((_, size)) = Element::read(rest) {
            let start = bytes.len();
            bytes.extend_from_slice(rest.split_off(..size).expect("it is valid"));
            if let Some(at) = padding_at(size) {
                bytes[start + at] = 0xFF;
                bytes.insert(start + at, 0);
            }
        }
        bytes.push(END);
        write_header(&mut bytes, u16::from_le_bytes([self.0[4], self.0[5]]));
        bytes
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn len(self) -> usize {
        match u16::from_le_bytes([self.0[4], self.0[5]]) {
            UNCOUNTED => self.iter().count(),
            count => count.into(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.len() == EMPTY.len()
    }

    /// The position after the last element.
    #[inline]
    pub fn end(self) -> usize {
        self.0.len() - 1
    }

    #[inline]
    pub fn iter(self) -> Elements<'a> {
        self.between(START..self.end())
    }

    #[inline]
    pub fn between(self, positions: Range<usize>) -> Elements<'a> {
        Elements { bytes: self.0, positions }
    }
}

#[derive(Clone)]
pub struct Elements<'a> {
    bytes: &'a [u8],
    positions: Range<usize>,
}

impl<'a> Elements<'a> {
    /// For whole elements that have no header or end byte around them.
    #[inline]
    pub fn unframed(bytes: &'a [u8]) -> Elements<'a> {
        Elements { bytes, positions: 0..bytes.len() }
    }

    /// Other elements of the same bytes.
    #[inline]
    pub fn between(&self, positions: Range<usize>) -> Elements<'a> {
        Elements { bytes: self.bytes, positions }
    }

    /// Where the elements that are left start and end.
    #[inline]
    pub fn positions(&self) -> Range<usize> {
        self.positions.clone()
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        let (element, size) = Element::read(&self.bytes[self.positions.clone()])?;
        self.positions.start += size;
        Some(element)
    }
}

impl DoubleEndedIterator for Elements<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (mut size, mut groups) =
            (0, self.bytes[self.positions.clone()].iter().rev().enumerate());
        loop {
            let (group, byte) = groups.next()?;
            size |= usize::from(byte & 0x7F) << (7 * group);
            if byte & 0x80 == 0 {
                break;
            }
        }
        self.positions.end -= with_back_length(size);
        Element::read(&self.bytes[self.positions.end..]).map(|(element, _)| element)
    }
}

pub fn build<'a>(elements: impl IntoIterator<Item = Element<'a>>) -> Vec<u8> {
    let mut bytes = EMPTY.to_vec();
    elements.into_iter().for_each(|element| push(&mut bytes, &[element]));
    bytes
}

/// `None` if they are too large for one listpack.
pub(crate) fn try_build(elements: &[Element<'_>]) -> Option<Vec<u8>> {
    let size = EMPTY.len() + elements.iter().map(|element| element.size()).sum::<usize>();
    let mut bytes = Vec::with_capacity(u32::try_from(size).ok()? as usize);
    bytes.extend(EMPTY);
    extend(&mut bytes, elements.iter().copied());
    Some(bytes)
}

/// Makes a listpack of `count` unframed elements.
pub fn frame(elements: &[u8], count: usize) -> Vec<u8> {
    let mut bytes = [&EMPTY[..HEADER_SIZE], elements, &[END]].concat();
    write_header(&mut bytes, count.try_into().unwrap_or(UNCOUNTED));
    bytes
}

#[inline]
fn write_header(bytes: &mut [u8], count: u16) {
    let size = u32::try_from(bytes.len()).expect("a listpack is small");
    bytes[..4].copy_from_slice(&size.to_le_bytes());
    bytes[4..HEADER_SIZE].copy_from_slice(&count.to_le_bytes());
}

#[inline]
pub fn push(bytes: &mut Vec<u8>, elements: &[Element<'_>]) {
    splice(bytes, bytes.len() - 1..bytes.len() - 1, 0, elements);
}

/// As [`push`], for elements that are not in a slice.
#[inline]
pub fn extend<'a>(bytes: &mut Vec<u8>, elements: impl Iterator<Item = Element<'a>>) {
    let mut added = 0;
    bytes.pop();
    elements.for_each(|element| {
        let at = bytes.len();
        bytes.resize(at + element.size(), 0);
        element.write(&mut bytes[at..]);
        added += 1;
    });
    bytes.push(END);
    recount(bytes, 0, added);
}

/// Replaces the `removed` elements that lie between two positions. The result must stay below 4 GB.
#[inline]
pub fn splice(bytes: &mut Vec<u8>, positions: Range<usize>, removed: usize, added: &[Element<'_>]) {
    let (old_size, added_size) =
        (bytes.len(), added.iter().map(|element| element.size()).sum::<usize>());
    let size = old_size - positions.len() + added_size;
    if size > bytes.capacity() {
        // Doubling would leave a value that has stopped growing a third empty.
        bytes.reserve_exact(size - old_size + size / 8 + 32);
    }
    if size != old_size {
        bytes.resize(old_size.max(size), 0);
        bytes.copy_within(positions.end..old_size, positions.start + added_size);
        bytes.truncate(size);
    }
    added.iter().fold(positions.start, |at, element| at + element.write(&mut bytes[at..]));
    recount(bytes, removed, added.len());
}

#[inline]
fn recount(bytes: &mut [u8], removed: usize, added: usize) {
    let count = match u16::from_le_bytes([bytes[4], bytes[5]]) {
        UNCOUNTED => UNCOUNTED,
        count => (usize::from(count) - removed + added).try_into().unwrap_or(UNCOUNTED),
    };
    write_header(bytes, count);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn has_the_bytes_of_redis() {
        let bytes = build(["ab", "5", "-1", "40000"].map(|text| Element::of(text.as_bytes())));
        let elements = b"\x82ab\x03\x05\x01\xdf\xff\x02\xf2\x40\x9c\x00\x04";
        assert_eq!(bytes, [b"\x15\0\0\0\x04\0", &elements[..], b"\xff"].concat());
    }

    #[test]
    fn agrees_with_a_vector_from_both_ends() {
        let (mut rng, text) = (fastrand::Rng::with_seed(4), vec![b'x'; 17_000]);
        let (mut bytes, mut model) = (EMPTY.to_vec(), vec![]);
        for _ in 0..3000 {
            let new = match rng.bool() {
                true => Element::Integer(rng.i64(..) >> rng.u32(..64)),
                false => Element::Text(
                    &text[..[0, 60, 124, 4093, 16_376][rng.usize(..5)] + rng.usize(..5)],
                ),
            };
            let start = rng.usize(..=model.len());
            let removed = rng.usize(..=(model.len() - start).min(model.len() / 4));
            let mut span = Listpack::new(&bytes).iter();
            span.by_ref().take(start).count();
            span.by_ref().rev().take(model.len() - start - removed).count();
            let positions = span.positions();
            splice(&mut bytes, positions, removed, &[new]);
            model.splice(start..start + removed, [new]);
            let pack = Listpack::new(&bytes);
            assert!(pack.len() == model.len() && pack.iter().eq(model.iter().copied()));
            assert!(pack.iter().rev().eq(model.iter().rev().copied()));
            assert_eq!(Listpack::rebuild(&bytes).as_ref(), Some(&bytes));
            assert_eq!(Listpack::rebuild(&pack.padded()).as_ref(), Some(&bytes));
        }
    }

    #[test]
    fn both_forms_of_a_back_length_at_its_limit_are_read() {
        for (len, back_length) in [(16_378, &b"\x7F\xFF"[..]), (2_097_146, b"\x7F\xFF\xFF")] {
            let bytes = build([Element::Text(&vec![b'x'; len])]);
            assert!(bytes.ends_with(&[b"x", back_length, &[END]].concat()));
            let padded = Listpack::new(&bytes).padded();
            assert!(padded.ends_with(&[&b"x\0\xFF"[..], &back_length[1..], &[END]].concat()));
            assert!(Listpack::rebuild(&padded) == Some(bytes));
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_made_sound() {
        let bytes = build(["ab", "5", "-1", "40000"].map(|text| Element::of(text.as_bytes())));
        for index in 0..bytes.len() {
            assert_eq!(Listpack::rebuild(&bytes[..index]), None);
            for value in 0..=255 {
                let mut changed = bytes.clone();
                changed[index] = value;
                let Some(sound) = Listpack::rebuild(&changed) else { continue };
                assert_eq!(Listpack::new(&sound).iter().rev().count(), 4);
            }
        }
    }
}
