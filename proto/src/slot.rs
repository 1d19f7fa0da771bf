//! Hash slots: which of the 16,384 a key belongs to, and sets of them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::{array, fmt};

use serde::{Deserialize, Serialize};

pub const SLOT_COUNT: usize = 16384;

/// A slot number, always below [`SLOT_COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16", into = "u16")]
pub struct Slot(u16);

#[derive(Debug, thiserror::Error)]
#[error("no such slot")]
pub struct NoSuchSlot;

impl Slot {
    pub fn new(number: i64) -> Option<Slot> {
        u16::try_from(number).ok()?.try_into().ok()
    }

    #[inline]
    pub fn of_key(key: &[u8]) -> Slot {
        let hashed = hash_tag(key).unwrap_or(key);
        Slot(checksum(hashed) % SLOT_COUNT as u16)
    }

    pub fn all() -> impl DoubleEndedIterator<Item = Slot> + ExactSizeIterator {
        (0..SLOT_COUNT as u16).map(Slot)
    }

    /// This slot and those after it, up to and including `last`.
    pub fn through(self, last: Slot) -> impl Iterator<Item = Slot> {
        (self.0..=last.0).map(Slot)
    }

    #[inline]
    pub fn index(self) -> usize {
        // The remainder changes nothing, but spares the bounds check on an array of all slots.
        usize::from(self.0) % SLOT_COUNT
    }
}

/// For each distance from the end of an 8-byte word, the CRC of a word that has only that byte set.
static BYTE_CHECKSUMS: LazyLock<[[u16; 256]; 8]> = LazyLock::new(|| {
    let of_word = |word: u64| crc16::State::<crc16::XMODEM>::calculate(&word.to_be_bytes());
    array::from_fn(|distance| array::from_fn(|byte| of_word((byte as u64) << (8 * distance))))
});

/// CRC-16/XMODEM, a word at a time. A CRC is linear, so a word's eight lookups do not wait for each
/// other, as those of the usual loop do. Leading zeros change nothing, so the odd bytes go first.
#[inline]
fn checksum(bytes: &[u8]) -> u16 {
    let (tables, (odd, words)) = (&*BYTE_CHECKSUMS, bytes.as_rchunks::<8>());
    let look_up = |crc: u16, (byte, table): (&u8, &[u16; 256])| crc ^ table[usize::from(*byte)];
    words.iter().fold(odd.iter().rev().zip(tables).fold(0, look_up), |crc, &word| {
        let word = u64::from_be_bytes(word) ^ (u64::from(crc) << 48);
        word.to_le_bytes().iter().zip(tables).fold(0, look_up)
    })
}

/// The text between the first `{` and the next `}`, unless that is empty.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

impl TryFrom<u16> for Slot {
    type Error = NoSuchSlot;

    fn try_from(number: u16) -> Result<Slot, NoSuchSlot> {
        if usize::from(number) < SLOT_COUNT { Ok(Slot(number)) } else { Err(NoSuchSlot) }
    }
}

impl From<Slot> for u16 {
    fn from(slot: Slot) -> u16 {
        slot.0
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of slots, as sorted ranges that neither touch nor overlap, so equal sets print alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<RangeInclusive<Slot>>")]
pub struct SlotSet(Vec<RangeInclusive<Slot>>);

impl TryFrom<Vec<RangeInclusive<Slot>>> for SlotSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<RangeInclusive<Slot>>) -> Result<SlotSet, Self::Error> {
        let are_apart = ranges.windows(2).all(|pair| pair[0].end().0 + 1 < pair[1].start().0);
        let is_sound = are_apart && !ranges.iter().any(RangeInclusive::is_empty);
        is_sound.then_some(SlotSet(ranges)).ok_or("ranges of slots are out of order")
    }
}

impl SlotSet {
    pub fn ranges(&self) -> &[RangeInclusive<Slot>] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        self.0.iter().flat_map(|range| range.start().through(*range.end()))
    }

    pub fn contains(&self, slot: Slot) -> bool {
        let candidate = self.0.partition_point(|range| *range.end() < slot);
        self.0.get(candidate).is_some_and(|range| range.contains(&slot))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|range| range.end().index() - range.start().index() + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> SlotSet {
        let mut slots = Vec::from_iter(slots);
        slots.sort_unstable();
        let runs = slots.chunk_by(|a, b| b.0 - a.0 <= 1);
        SlotSet(runs.map(|run| run[0]..=run[run.len() - 1]).collect())
    }
}

/// The form of `CLUSTER NODES`: `0-5460 6000`.
impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { " " }, range.start())?;
            if range.start() != range.end() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_redis() {
        assert_eq!(Slot::of_key(b"123456789"), Slot(0x31C3));
        assert_eq!(Slot::of_key(b"foo"), Slot(12182));
        assert_eq!(Slot::of_key(b"a{foo}b{c}"), Slot(12182));
        assert_eq!(Slot::of_key(b"x{{foo}}"), Slot::of_key(b"{foo"));
        assert_eq!(hash_tag(b"{}{foo}"), None);
    }

    #[test]
    fn words_give_the_checksum_that_bytes_do() {
        let mut rng = fastrand::Rng::with_seed(5);
        for len in 0..100 {
            let bytes = Vec::from_iter((0..len).map(|_| rng.u8(..)));
            assert_eq!(checksum(&bytes), crc16::State::<crc16::XMODEM>::calculate(&bytes));
        }
    }

    #[test]
    fn ranges_from_a_peer_or_a_file_must_be_in_order() {
        let is_taken = |ranges: [(u16, u16); 2]| {
            SlotSet::try_from(Vec::from(ranges.map(|(from, to)| Slot(from)..=Slot(to)))).is_ok()
        };
        assert!(is_taken([(0, 1), (3, 3)]));
        assert!(![[(0, 1), (2, 3)], [(5, 6), (1, 2)], [(0, 1), (9, 3)]].into_iter().any(is_taken));
    }

    #[test]
    fn sets_merge_their_ranges() {
        let set: SlotSet = [9, 2, 1, 3, 3, 16383].map(Slot).into_iter().collect();
        assert_eq!((set.to_string().as_str(), set.len()), ("1-3 9 16383", 5));
        assert!(Slot::all().filter(|&slot| set.contains(slot)).eq(set.iter()));
    }
}
