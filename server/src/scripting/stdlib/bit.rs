//! `bit`: operations on signed 32-bit integers.

use crate::scripting::lua::Lua;

pub fn open(lua: Lua<'_>) {
    lua.new_table(0, 12);
    lua.define("tobit", |lua| result(lua, bits(lua, 1)));
    lua.define("bnot", |lua| result(lua, !bits(lua, 1)));
    lua.define("bswap", |lua| result(lua, bits(lua, 1).swap_bytes()));
    lua.define("band", |lua| fold(lua, |a, b| a & b));
    lua.define("bor", |lua| fold(lua, |a, b| a | b));
    lua.define("bxor", |lua| fold(lua, |a, b| a ^ b));
    lua.define("lshift", |lua| shift(lua, u32::wrapping_shl));
    lua.define("rshift", |lua| shift(lua, u32::wrapping_shr));
    lua.define("arshift", |lua| shift(lua, |bits, by| (bits as i32).wrapping_shr(by) as u32));
    lua.define("rol", |lua| shift(lua, u32::rotate_left));
    lua.define("ror", |lua| shift(lua, u32::rotate_right));
    lua.define("tohex", tohex);
    lua.set_field("bit");
}

/// An argument, rounded and taken modulo 2^32. The addition moves its units to the mantissa's lowest bit.
fn bits(lua: Lua<'_>, index: i32) -> u32 {
    (lua.check_number(index) + (3u64 << 51) as f64).to_bits() as u32
}

fn result(lua: Lua<'_>, bits: u32) -> i32 {
    lua.push_number((bits as i32).into());
    1
}

fn fold(lua: Lua<'_>, combine: impl Fn(u32, u32) -> u32) -> i32 {
    result(lua, (2..=lua.top()).rev().map(|index| bits(lua, index)).fold(bits(lua, 1), combine))
}

fn shift(lua: Lua<'_>, shift: impl Fn(u32, u32) -> u32) -> i32 {
    result(lua, shift(bits(lua, 1), bits(lua, 2)))
}

/// A negative number of digits asks for capitals.
fn tohex(lua: Lua<'_>) -> i32 {
    let (value, width) = (bits(lua, 1), if lua.top() < 2 { 8 } else { bits(lua, 2) as i32 });
    let mut digits = [0; 8];
    hex::encode_to_slice(value.to_be_bytes(), &mut digits).expect("four bytes take eight digits");
    if width < 0 {
        digits.make_ascii_uppercase();
    }
    lua.push(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    1
}
