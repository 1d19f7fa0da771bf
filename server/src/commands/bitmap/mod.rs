//! Bitmaps: strings read as bits, numbered from the first byte's highest. Bits past the end read as zero.
//!
//! A write pads the string to reach its bit, and leaves at most 3% spare, so 10 million bits take about
//! 1.25 MB however they were set. A write that changes nothing is not logged.

mod bit;
mod combine;
mod field;
mod range;

use crate::command::{CommandError, Family};

pub const FAMILY: Family = Family {
    group: "bitmap",
    commands: &[
        bit::GETBIT,
        bit::SETBIT,
        range::BITCOUNT,
        range::BITPOS,
        combine::BITOP,
        field::BITFIELD,
        field::BITFIELD_RO,
    ],
};

const BAD_OFFSET: CommandError =
    CommandError::fixed("ERR bit offset is not an integer or out of range");

/// Accepts the number of a bit that a string may be long enough to have.
fn checked_offset(offset: Option<i64>, max_string: usize) -> Result<usize, CommandError> {
    let offset = offset.and_then(|offset| usize::try_from(offset).ok());
    offset.filter(|offset| offset / 8 < max_string).ok_or(BAD_OFFSET)
}
