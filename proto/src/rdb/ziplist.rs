//! The ziplist and the zipmap, which held small collections before Redis 7.0 and 2.6. We only read
//! them, and give their elements as a listpack.

use crate::listpack::{self, Element};

const END: u8 = 0xFF;
/// Says that a length of four bytes follows, in place of one byte.
const LONG: u8 = 0xFE;
const ZIPLIST_HEADER: usize = 10;

/// A ziplist is its size (4 bytes), the offset of its last entry (4), their count (2), the entries and
/// an end byte. An entry is the size of the one before, an encoding and the data.
pub fn from_ziplist(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut rest = bytes.strip_suffix(&[END])?;
    let (size, tail) = (word(&mut rest)?, word(&mut rest)?);
    let count = u16::from_le_bytes(array(&mut rest)?);
    let (mut elements, mut last, mut last_size) = (vec![], ZIPLIST_HEADER, 0);
    while !rest.is_empty() {
        let before = rest.len();
        (length(&mut rest)? == last_size).then_some(())?;
        elements.push(entry(&mut rest)?);
        (last, last_size) = (bytes.len() - 1 - before, before - rest.len());
    }
    let is_counted = count == u16::MAX || usize::from(count) == elements.len();
    (size == bytes.len() && tail == last && is_counted).then(|| listpack::try_build(&elements))?
}

fn entry<'a>(rest: &mut &'a [u8]) -> Option<Element<'a>> {
    let [first] = array(rest)?;
    let len = match first {
        0..0x40 => first.into(),
        0x40..0x80 => u16::from_be_bytes([first & 0x3F, *rest.split_off_first()?]).into(),
        0x80..0xC0 => u32::from_be_bytes(array(rest)?) as usize,
        0xF1..=0xFD => return Some(Element::Integer((first - 0xF1).into())),
        0xFE => return integer(rest, 1),
        0xC0 => return integer(rest, 2),
        0xF0 => return integer(rest, 3),
        0xD0 => return integer(rest, 4),
        0xE0 => return integer(rest, 8),
        _ => return None,
    };
    rest.split_off(..len).map(Element::of)
}

fn integer<'a>(rest: &mut &[u8], size: usize) -> Option<Element<'a>> {
    rest.split_off(..size).map(listpack::signed).map(Element::Integer)
}

/// A zipmap is the count of its pairs (1 byte), the pairs and an end byte. A pair is the name's length,
/// the name, the value's length, the count of spare bytes (1), the value and those bytes.
pub fn from_zipmap(bytes: &[u8]) -> Option<Vec<u8>> {
    let (&count, mut rest) = bytes.strip_suffix(&[END])?.split_first()?;
    let mut elements = vec![];
    while !rest.is_empty() {
        let len = length(&mut rest)?;
        elements.push(Element::of(rest.split_off(..len)?));
        let (len, [spare]) = (length(&mut rest)?, array(&mut rest)?);
        elements.push(Element::of(rest.split_off(..len)?));
        rest.split_off(..spare.into())?;
    }
    (count == LONG || usize::from(count) * 2 == elements.len())
        .then(|| listpack::try_build(&elements))?
}

fn length(rest: &mut &[u8]) -> Option<usize> {
    match array(rest)? {
        [END] => None,
        [LONG] => word(rest),
        [len] => Some(len.into()),
    }
}

fn word(rest: &mut &[u8]) -> Option<usize> {
    array(rest).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

fn array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
