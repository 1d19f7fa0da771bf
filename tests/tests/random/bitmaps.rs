//! Bitmaps.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, letters, one_of};

const SHAPES: &[&str] = &[
    "SET key bytes",
    "SETBIT key offset bit",
    "SETBIT key offset 1",
    "GETBIT key offset",
    "BITCOUNT key | index, index index",
    "BITCOUNT key index index unit",
    "BITPOS key bit | index",
    "BITPOS key bit index index unit",
    "BITOP operation key key | key",
    "BITFIELD key | GET type place, SET type place value, INCRBY type place value, OVERFLOW mode",
    "BITFIELD key OVERFLOW mode SET type 0 value INCRBY type 0 value INCRBY type 0 value",
    "BITFIELD_RO key | GET type place, GET type place, OVERFLOW mode, SET u8 0 1, GET",
    "DEL key",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "bytes" => letters(random, "\0\x01x\x7f", 90),
        "offset" | "place" if random.u8(..20) == 0 => one_of(random, "-1 4294967296 x #-1 70000"),
        "place" if random.bool() => format!("#{}", random.u8(..12)),
        "offset" | "place" => (random.u32(..2048) >> random.u32(..8)).to_string(),
        "index" => (random.i32(-900..900) >> random.u32(..9)).to_string(),
        "bit" => one_of(random, "0 0 0 0 1 1 1 1 2"),
        "unit" => one_of(random, "BIT BIT bit BYTE WORD"),
        "operation" => one_of(random, "AND OR XOR NOT DIFF DIFF1 ANDOR ONE NAND"),
        "type" => one_of(random, "i1 u1 i5 u7 i8 u8 i16 u31 i33 i62 u62 i63 u63 i64 i64 u64"),
        // Not the lowest of all, which Redis saturates in the wrong direction.
        "value" => (random.i64(-1 << 62..) >> random.u32(..64)).to_string(),
        "mode" => one_of(random, "WRAP WRAP SAT SAT FAIL FAIL NONE"),
        _ => return None,
    })
}

#[test]
fn bitmaps() {
    Suite { shapes: SHAPES, argument, ..Suite::DEFAULT }.run();
}
