//! Six bits for each register, from the lowest bit of the first byte on: four registers in three bytes.

use super::REGISTERS;

const BITS: usize = 6;
const MASK: u32 = (1 << BITS) - 1;
pub const SIZE: usize = REGISTERS * BITS / 8;

#[inline]
fn word([low, middle, high]: [u8; 3]) -> u32 {
    u32::from_le_bytes([low, middle, high, 0])
}

#[inline]
fn bytes(word: u32) -> [u8; 3] {
    let [low, middle, high, _] = word.to_le_bytes();
    [low, middle, high]
}

/// The ranks, four at a time.
#[inline]
pub fn quads(body: &[u8]) -> impl Iterator<Item = [u8; 4]> {
    body.as_chunks().0.iter().map(|&group| {
        let word = word(group);
        let spread = (0..4).fold(0, |all, n| all | (word & MASK << (BITS * n)) << (2 * n));
        spread.to_le_bytes()
    })
}

pub fn pack(ranks: &[u8; REGISTERS], body: &mut [u8]) {
    for (group, quad) in body.as_chunks_mut().0.iter_mut().zip(ranks.as_chunks::<4>().0) {
        *group = bytes(quad.iter().rfold(0, |word, &rank| word << BITS | u32::from(rank)));
    }
}

/// Returns whether the register was lower.
#[inline]
pub fn raise(body: &mut [u8], index: usize, rank: u8) -> bool {
    let (group, shift) = (&mut body.as_chunks_mut().0[index / 4], index % 4 * BITS);
    let (word, rank) = (word(*group), u32::from(rank));
    let is_lower = word >> shift & MASK < rank;
    if is_lower {
        *group = bytes(word & !(MASK << shift) | rank << shift);
    }
    is_lower
}
