//! `cmsgpack`: MessagePack without its binary and extension types, as Redis has it.

use crate::scripting::lua::{Lua, MAX_NESTING, Type};

/// Tables nested deeper are written as nil, which also ends cycles.
const MAX_PACKED_DEPTH: i32 = 16;
const NIL: u8 = 0xC0;
const FALSE: u8 = 0xC2;
const TRUE: u8 = 0xC3;
const FLOAT: u8 = 0xCA;
const DOUBLE: u8 = 0xCB;
// The first of the markers for 1, 2, 4 and 8 bytes.
const UNSIGNED: u8 = 0xCC;
const SIGNED: u8 = 0xD0;
// The markers for a length of two bytes. The next is for four, and for strings the one before is for one.
const STRING: u8 = 0xDA;
const ARRAY: u8 = 0xDC;
const MAP: u8 = 0xDE;
// The markers that hold a short length themselves.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xA0;

pub fn open(lua: Lua<'_>) {
    lua.new_table(0, 6);
    lua.define("pack", pack);
    lua.define("unpack", |lua| unpack(lua, 0, 0));
    lua.define("unpack_one", |lua| unpack(lua, 1, lua.integer_or(2, 0)));
    lua.define("unpack_limit", |lua| unpack(lua, lua.check_integer(2), lua.integer_or(3, 0)));
    for (name, text) in [("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")] {
        lua.push(text);
        lua.set_field(name);
    }
    lua.set_field("cmsgpack");
}

fn pack(lua: Lua<'_>) -> i32 {
    if lua.top() == 0 {
        lua.bad_argument(0, format_args!("MessagePack pack needs input."));
    } else if !lua.room(3 * MAX_PACKED_DEPTH + 8) {
        lua.bad_argument(0, format_args!("Too many arguments for MessagePack pack."));
    }
    let mark = lua.mark();
    for index in 1..=lua.top() {
        lua.copy(index);
        write(lua, 0);
    }
    lua.push_written(mark);
    1
}

/// Pops a value and writes it.
fn write(lua: Lua<'_>, depth: i32) {
    match lua.type_of(-1) {
        Type::Boolean => lua.put(&[if lua.boolean(-1) { TRUE } else { FALSE }]),
        Type::Number => write_number(lua, lua.number(-1)),
        Type::String => {
            let string = lua.check_bytes(-1);
            match string.len() {
                len @ 32..256 => write_marked(lua, STRING - 1, len as u64, 1),
                len => write_length(lua, len, SHORT_STRING, 32, STRING),
            }
            lua.put(string);
        }
        Type::Table if depth < MAX_PACKED_DEPTH => write_table(lua, depth + 1),
        _ => lua.put(&[NIL]),
    }
    lua.pop(1);
}

fn write_marked(lua: Lua<'_>, marker: u8, value: u64, size: usize) {
    lua.put(&[marker]);
    lua.put(&value.to_be_bytes()[8 - size..]);
}

fn write_length(lua: Lua<'_>, len: usize, short: u8, short_lens: usize, long: u8) {
    match len {
        _ if len < short_lens => lua.put(&[short | len as u8]),
        ..0x1_0000 => write_marked(lua, long, len as u64, 2),
        _ => write_marked(lua, long + 1, len as u64, 4),
    }
}

fn write_number(lua: Lua<'_>, number: f64) {
    let whole = number as i64;
    if whole as f64 != number || whole == i64::MAX {
        return match number as f32 {
            float if f64::from(float) == number => {
                write_marked(lua, FLOAT, float.to_bits().into(), 4)
            }
            _ => write_marked(lua, DOUBLE, number.to_bits(), 8),
        };
    }
    let (marker, bits) = match whole {
        -32..128 => return lua.put(&[whole as u8]),
        128.. => (UNSIGNED, 64 - whole.leading_zeros()),
        _ => (SIGNED, 65 - whole.leading_ones()),
    };
    let size = bits.div_ceil(8).next_power_of_two();
    write_marked(lua, marker + size.ilog2() as u8, whole as u64, size as usize);
}

/// A table is an array if its keys are exactly 1 to n.
fn write_table(lua: Lua<'_>, depth: i32) {
    let (mut count, mut highest) = (0, 0.0f64);
    lua.push_nil();
    while lua.next(-2) {
        lua.pop(1);
        let key = if lua.type_of(-1) == Type::Number { lua.number(-1) } else { 0.0 };
        highest = highest.max(if key >= 1.0 && key.fract() == 0.0 { key } else { f64::INFINITY });
        count += 1;
    }
    if highest == count as f64 {
        write_length(lua, count, SHORT_ARRAY, 16, ARRAY);
        for place in 1..=count as i32 {
            lua.raw_get_at(-1, place);
            write(lua, depth);
        }
        return;
    }
    write_length(lua, count, SHORT_MAP, 16, MAP);
    lua.push_nil();
    while lua.next(-2) {
        lua.copy(-2);
        write(lua, depth);
        write(lua, depth);
    }
}

/// With no limit and no offset, returns all values. Otherwise the next offset, or -1, comes first.
fn unpack(lua: Lua<'_>, limit: i64, offset: i64) -> i32 {
    let (input, takes_all) = (lua.check_bytes(1), limit == 0 && offset == 0);
    let len = input.len();
    if offset < 0 || limit < 0 {
        lua.fail(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        ));
    }
    let Some(rest) = input.get(offset as usize..) else {
        lua.fail(format_args!("Start offset {offset} greater than input length {len}."))
    };
    lua.set_top(1);
    let mut reader = Reader { lua, rest };
    while !reader.rest.is_empty() && (takes_all || i64::from(lua.top()) <= limit) {
        reader.read(0);
    }
    if !takes_all {
        lua.push_number(if reader.rest.is_empty() {
            -1.0
        } else {
            (len - reader.rest.len()) as f64
        });
        lua.insert(2);
    }
    lua.top() - 1
}

struct Reader<'a> {
    lua: Lua<'a>,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: u64) -> &'a [u8] {
        let taken = self.rest.split_off(..len as usize);
        taken.unwrap_or_else(|| self.lua.fail(format_args!("Missing bytes in input.")))
    }

    fn unsigned(&mut self, size: u64) -> u64 {
        self.take(size).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Pushes the next value.
    fn read(&mut self, depth: i32) {
        let lua = self.lua;
        if depth > MAX_NESTING || !lua.room(4) {
            lua.fail(format_args!(
                "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)"
            ));
        }
        match self.unsigned(1) as u8 {
            marker @ (..SHORT_MAP | 0xE0..) => lua.push_number((marker as i8).into()),
            marker @ SHORT_MAP..SHORT_ARRAY => self.map((marker - SHORT_MAP).into(), depth),
            marker @ SHORT_ARRAY..SHORT_STRING => self.array((marker - SHORT_ARRAY).into(), depth),
            marker @ SHORT_STRING..NIL => lua.push(self.take((marker - SHORT_STRING).into())),
            NIL => lua.push_nil(),
            marker @ (FALSE | TRUE) => lua.push_boolean(marker == TRUE),
            FLOAT => lua.push_number(f32::from_bits(self.unsigned(4) as u32).into()),
            DOUBLE => lua.push_number(f64::from_bits(self.unsigned(8))),
            // Redis reads the largest of these as signed.
            marker @ UNSIGNED..SIGNED => {
                lua.push_number(self.unsigned(1 << (marker - UNSIGNED)) as i64 as f64);
            }
            marker @ SIGNED..0xD4 => {
                let size = 1 << (marker - SIGNED);
                let unused = 64 - 8 * size;
                lua.push_number(((self.unsigned(size) << unused) as i64 >> unused) as f64);
            }
            marker @ 0xD9..ARRAY => {
                let len = self.unsigned(1 << (marker + 1 - STRING));
                lua.push(self.take(len));
            }
            marker @ ARRAY..0xE0 => {
                let len = self.unsigned(2 << (marker & 1));
                if marker < MAP { self.array(len, depth) } else { self.map(len, depth) }
            }
            _ => lua.fail(format_args!("Bad data format in input.")),
        }
    }

    fn array(&mut self, len: u64, depth: i32) {
        // The length is only a claim until its elements have been read.
        self.lua.new_table(len.min(16) as i32, 0);
        for place in 1..=len {
            self.read(depth + 1);
            self.lua.raw_set_at(-2, place as i32);
        }
    }

    fn map(&mut self, len: u64, depth: i32) {
        self.lua.new_table(0, 0);
        for _ in 0..len {
            self.read(depth + 1);
            self.read(depth + 1);
            self.lua.raw_set(-3);
        }
    }
}
