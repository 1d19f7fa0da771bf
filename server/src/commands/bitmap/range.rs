//! Counting and finding bits in a range of a string.

use std::ops::Range;

use crate::command::*;
use crate::commands::string::string_of;
use crate::keyspace::Db;

const BAD_BIT: CommandError = CommandError::fixed("ERR The bit argument must be 1 or 0.");

const UNIT: Arg = Arg::one_of("unit", &[Arg::token("BYTE"), Arg::token("BIT")]).optional();
/// The bits in the unit that ranges have by default.
const BYTE: usize = 8;
/// A search skips this many bytes at a time.
const STRIDE: usize = 64;

pub const BITCOUNT: Command = Command::new("bitcount", bitcount)
    .summary("Counts the set bits in a string, or in a range of it.")
    .since("2.6.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[
        Arg::key("key"),
        Arg::block("range", &[Arg::integer("start"), Arg::integer("end"), UNIT]).optional(),
    ]);

fn bitcount(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let (first, last, unit) = match args.len() {
        0 => (0, -1, BYTE),
        2 | 3 => (args.integer()?, args.integer()?, parse_unit(args.next())?),
        _ => return Err(CommandError::SYNTAX),
    };
    let bytes = string_of(db.get(key))?.unwrap_or_default();
    let bits = select(bytes, first, last, unit);
    // Two negative offsets might both stop at the start, which would hide their wrong order.
    if bits.is_empty() || (last < first && first < 0) {
        return Ok(reply.count(0));
    }
    let (head, tail) = (bits.start / 8, (bits.end - 1) / 8);
    let outside = (bytes[head] & !from_bit(bits.start)).count_ones()
        + (bytes[tail] & from_bit(bits.end - 1) >> 1).count_ones();
    Ok(reply.count(count_ones(&bytes[head..=tail]) - outside as usize))
}

pub const BITPOS: Command = Command::new("bitpos", bitpos)
    .summary("Finds the first set or clear bit in a string, or in a range of it.")
    .since("2.8.7")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[
        Arg::key("key"),
        Arg::integer("bit"),
        Arg::block(
            "range",
            &[
                Arg::integer("start"),
                Arg::block("end-unit-block", &[Arg::integer("end"), UNIT]).optional(),
            ],
        )
        .optional(),
    ]);

fn bitpos(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, bit) = (args.bytes()?, args.integer()?);
    if !matches!(bit, 0 | 1) {
        return Err(BAD_BIT);
    } else if args.len() > 3 {
        return Err(CommandError::SYNTAX);
    }
    let first = if args.is_empty() { 0 } else { args.integer()? };
    let unit = parse_unit(args.clone().nth(1))?;
    let last = if args.is_empty() { None } else { Some(args.integer()?) };
    let Some(bytes) = string_of(db.get(key))? else { return Ok(reply.integer(-bit)) };
    let bits = select(bytes, first, last.unwrap_or(-1), unit);
    if bits.is_empty() {
        return Ok(reply.integer(-1));
    }
    // Unless the range was given an end, the zeros past the string count.
    let padding = (bit == 0 && last.is_none()).then_some(bits.end);
    Ok(reply.integer(find(bytes, bits, bit == 1).or(padding).map_or(-1, |found| found as i64)))
}

fn parse_unit(word: Option<&[u8]>) -> Result<usize, CommandError> {
    match word {
        Some(word) if word.eq_ignore_ascii_case(b"BIT") => Ok(1),
        Some(word) if !word.eq_ignore_ascii_case(b"BYTE") => Err(CommandError::SYNTAX),
        _ => Ok(BYTE),
    }
}

/// The bits from one offset to another. A negative one counts from the end, and stops at the start.
fn select(bytes: &[u8], first: i64, last: i64, unit: usize) -> Range<usize> {
    let len = (bytes.len() * 8 / unit) as i64;
    let index = |offset: i64| if offset < 0 { (offset + len).max(0) } else { offset.min(len) };
    index(first) as usize * unit..len.min(index(last) + 1) as usize * unit
}

/// The bits of its byte from this one on.
fn from_bit(offset: usize) -> u8 {
    0xFF >> (offset % 8)
}

/// Compiled also for the processors that count bits several times faster than plain x86-64 can.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vpopcntdq", "x86_64+avx2+popcnt"))]
fn count_ones(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    let in_words = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize);
    in_words.chain(rest.iter().map(|byte| byte.count_ones() as usize)).sum()
}

/// `bits` must not be empty.
fn find(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    let (bytes, unwanted) = (&bytes[..bits.end.div_ceil(8)], if wanted { 0 } else { 0xFF });
    let mut index = bits.start / 8;
    let mut hits = (bytes[index] ^ unwanted) & from_bit(bits.start);
    if hits == 0 {
        let strides = bytes[index + 1..].as_chunks::<STRIDE>().0.iter();
        index += 1 + STRIDE * strides.take_while(|&stride| *stride == [unwanted; STRIDE]).count();
        index += bytes[index..].iter().position(|&byte| byte != unwanted)?;
        hits = bytes[index] ^ unwanted;
    }
    Some(index * 8 + hits.leading_zeros() as usize).filter(|&found| found < bits.end)
}
