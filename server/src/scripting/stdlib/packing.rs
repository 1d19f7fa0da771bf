//! `struct`: numbers and strings in binary layouts, described by a format such as `>Hi4s`.

use crate::scripting::convert::until_zero;
use crate::scripting::lua::Lua;

const MAX_INTEGER_SIZE: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub fn open(lua: Lua<'_>) {
    lua.new_table(0, 3);
    lua.define("pack", pack);
    lua.define("unpack", unpack);
    lua.define("size", size);
    lua.set_field("struct");
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Signed,
    Unsigned,
    Float,
    Double,
    Padding,
    /// A size of zero stands for the whole string, or when unpacking for the number before it.
    Chars,
    ZeroEnded,
}

struct Format<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn of_first_argument(lua: Lua<'a>) -> Format<'a> {
        let (rest, big_endian) = (until_zero(lua.check_bytes(1)), cfg!(target_endian = "big"));
        Format { lua, rest, big_endian, alignment: 1 }
    }

    fn number_or(&mut self, default: usize) -> usize {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.rest.split_off(..len).and_then(|it| str::from_utf8(it).ok());
        match digits.unwrap_or_default().parse::<i32>() {
            Ok(number) => number as usize,
            Err(_) if len == 0 => default,
            Err(_) => self.lua.fail(format_args!("integral size overflow")),
        }
    }

    /// The next field, if it follows `offset` bytes: the padding before it, and its size.
    fn next(&mut self, offset: usize) -> Option<(Field, usize, usize)> {
        let letter = *self.rest.split_off_first()?;
        let integer = if letter.is_ascii_lowercase() { Field::Signed } else { Field::Unsigned };
        let (field, size) = match letter {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match self.number_or(4) {
                size @ ..=MAX_INTEGER_SIZE => (integer, size),
                size => self.lua.fail(format_args!(
                    "integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"
                )),
            },
            b'f' => (Field::Float, 4),
            b'd' => (Field::Double, 8),
            b'x' => (Field::Padding, 1),
            b'c' => (Field::Chars, self.number_or(1)),
            b's' => (Field::ZeroEnded, 0),
            _ => {
                self.apply_option(letter);
                (Field::Padding, 0)
            }
        };
        let mask =
            if field == Field::Chars { 0 } else { size.min(self.alignment).saturating_sub(1) };
        Some((field, (mask + 1 - (offset & mask)) & mask, size))
    }

    fn apply_option(&mut self, letter: u8) {
        match letter {
            b'<' | b'>' => self.big_endian = letter == b'>',
            b'!' => match self.number_or(NATIVE_ALIGNMENT) {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => self.lua.fail(format_args!("alignment {other} is not a power of 2")),
            },
            b' ' => {}
            _ => {
                let letter = char::from(letter);
                self.lua.bad_argument(1, format_args!("invalid format option '{letter}'"))
            }
        }
    }

    fn write(&self, bits: u64, size: usize) {
        let mut bytes = [0; MAX_INTEGER_SIZE];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.big_endian {
            bytes[..size].reverse();
        }
        self.lua.put(&bytes[..size]);
    }

    /// The lowest 64 bits.
    fn read(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }
}

fn pack(lua: Lua<'_>) -> i32 {
    let (mut format, mark, mut arg) = (Format::of_first_argument(lua), lua.mark(), 1);
    // Redis reports a missing argument as nil.
    lua.push_nil();
    while let Some((field, padding, size)) = format.next(lua.mark() - mark) {
        lua.put(&[0; MAX_INTEGER_SIZE][..padding]);
        arg += i32::from(field != Field::Padding);
        match field {
            Field::Signed | Field::Unsigned => {
                let number = lua.check_number(arg);
                format.write(if number < 0.0 { number as i64 as u64 } else { number as u64 }, size);
            }
            Field::Float => format.write((lua.check_number(arg) as f32).to_bits().into(), size),
            Field::Double => format.write(lua.check_number(arg).to_bits(), size),
            Field::Padding => format.write(0, size),
            Field::Chars | Field::ZeroEnded => {
                let string = lua.check_bytes(arg);
                let part = if size == 0 { Some(string) } else { string.get(..size) };
                // Redis names the next argument too.
                lua.put(part.unwrap_or_else(|| {
                    lua.bad_argument(arg + 1, format_args!("string too short"))
                }));
                lua.put(if field == Field::ZeroEnded { &[0] } else { &[] });
            }
        }
    }
    lua.push_written(mark);
    1
}

/// Returns the values, and then the position after them.
fn unpack(lua: Lua<'_>) -> i32 {
    let (mut format, data) = (Format::of_first_argument(lua), lua.check_bytes(2));
    let Some(mut offset) = (lua.integer_or(3, 1) as usize).checked_sub(1) else {
        lua.bad_argument(3, format_args!("offset must be 1 or greater"))
    };
    lua.set_top(2);
    let part = |start: usize, size: usize| {
        let part = data.get(start..).and_then(|rest| rest.get(..size));
        part.unwrap_or_else(|| lua.bad_argument(2, format_args!("data string too short")))
    };
    while let Some((field, padding, mut size)) = format.next(offset) {
        offset = offset.saturating_add(padding);
        let bytes = part(offset, size);
        if !lua.room(4) {
            lua.fail(format_args!("stack overflow (too many results)"));
        }
        match field {
            Field::Signed => {
                let unused = 64 - 8 * size.clamp(1, 8);
                lua.push_number(((format.read(bytes) << unused) as i64 >> unused) as f64);
            }
            Field::Unsigned => lua.push_number(format.read(bytes) as f64),
            Field::Float => lua.push_number(f32::from_bits(format.read(bytes) as u32).into()),
            Field::Double => lua.push_number(f64::from_bits(format.read(bytes))),
            Field::Padding => {}
            Field::Chars if size > 0 => lua.push(bytes),
            Field::Chars => {
                if lua.top() == 2 || !lua.is_number(-1) {
                    lua.fail(format_args!("format 'c0' needs a previous size"));
                }
                size = lua.number(-1) as i64 as usize;
                lua.pop(1);
                lua.push(part(offset, size));
            }
            Field::ZeroEnded => {
                let Some(len) = memchr::memchr(0, &data[offset..]) else {
                    lua.fail(format_args!("unfinished string in data"))
                };
                lua.push(part(offset, len));
                size = len + 1;
            }
        }
        offset += size;
    }
    lua.push_number(offset as f64 + 1.0);
    lua.top() - 2
}

fn size(lua: Lua<'_>) -> i32 {
    let (mut format, mut total) = (Format::of_first_argument(lua), 0);
    while let Some((field, padding, size)) = format.next(total) {
        match (field, size) {
            (Field::ZeroEnded, _) => {
                lua.bad_argument(1, format_args!("option 's' has no fixed size"))
            }
            (Field::Chars, 0) => lua.bad_argument(1, format_args!("option 'c0' has no fixed size")),
            _ => total += padding + size,
        }
    }
    lua.push_number(total as f64);
    1
}
