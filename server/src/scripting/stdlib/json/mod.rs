//! `cjson`, and its settings. Each instance keeps those that were changed in a table of its own.

mod decode;
mod encode;

use crate::scripting::lua::{Key, Lua, Type, upvalue};
use crate::scripting::sandbox::seal;

/// The field of a metatable that makes its tables arrays, even when they are empty.
const ARRAY_MARK: &str = "__is_cjson_array";
/// The bytes that have a short escape, and the letter of each.
const ESCAPED: &[u8] = b"\"/\\\x08\t\n\x0c\r";
const ESCAPE_LETTERS: &[u8] = b"\"/\\btnfr";
const SWITCH: &[&str] = &["off", "on"];

#[derive(Clone, Copy)]
struct Setting {
    place: i32,
    default: i32,
    values: Values,
}

#[derive(Clone, Copy)]
enum Values {
    Range(i32, i32),
    /// The first two are given back as booleans.
    Named(&'static [&'static str]),
}

const fn setting(place: i32, default: i32, values: Values) -> Setting {
    Setting { place, default, values }
}

const SPARSE_AS_OBJECT: Setting = setting(1, 0, Values::Named(SWITCH));
const SPARSE_RATIO: Setting = setting(2, 2, Values::Range(0, i32::MAX));
const SPARSE_SAFE: Setting = setting(3, 10, Values::Range(0, i32::MAX));
const ENCODE_DEPTH: Setting = setting(4, 1000, Values::Range(1, i32::MAX));
const DECODE_DEPTH: Setting = setting(5, 1000, Values::Range(1, i32::MAX));
const PRECISION: Setting = setting(6, 14, Values::Range(1, 14));
const KEEP_BUFFER: Setting = setting(7, 1, Values::Named(SWITCH));
const ENCODE_INVALID: Setting = setting(8, 0, Values::Named(&["off", "on", "null"]));
const DECODE_INVALID: Setting = setting(9, 1, Values::Named(SWITCH));
const MARK_ARRAYS: Setting = setting(10, 0, Values::Named(SWITCH));

pub fn open(lua: Lua<'_>) {
    lua.new_table(0, 1);
    lua.push_boolean(true);
    lua.set_field(ARRAY_MARK);
    seal(lua);
    lua.store(Key::JsonArray);

    lua.new_table(0, 0);
    lua.copy(-1);
    lua.store(Key::JsonSettings);
    push_instance(lua);
    lua.set_field("cjson");
}

pub fn reset(lua: Lua<'_>) {
    lua.fetch(Key::JsonSettings);
    for place in 1..=MARK_ARRAYS.place {
        lua.push_nil();
        lua.raw_set_at(-2, place);
    }
    lua.pop(1);
}

/// Replaces the table of settings on top by an instance that uses it.
fn push_instance(lua: Lua<'_>) {
    fn define(lua: Lua<'_>, name: &str, body: impl Fn(Lua<'_>) -> i32 + Copy) {
        lua.copy(-2);
        lua.push_function(1, body);
        lua.set_field(name);
    }
    lua.new_table(0, 14);
    define(lua, "encode", encode::encode);
    define(lua, "decode", decode::decode);
    define(lua, "encode_sparse_array", |lua| {
        configure(lua, &[SPARSE_AS_OBJECT, SPARSE_RATIO, SPARSE_SAFE])
    });
    define(lua, "encode_max_depth", |lua| configure(lua, &[ENCODE_DEPTH]));
    define(lua, "decode_max_depth", |lua| configure(lua, &[DECODE_DEPTH]));
    define(lua, "encode_number_precision", |lua| configure(lua, &[PRECISION]));
    define(lua, "encode_keep_buffer", |lua| configure(lua, &[KEEP_BUFFER]));
    define(lua, "encode_invalid_numbers", |lua| configure(lua, &[ENCODE_INVALID]));
    define(lua, "decode_invalid_numbers", |lua| configure(lua, &[DECODE_INVALID]));
    define(lua, "decode_array_with_array_mt", |lua| configure(lua, &[MARK_ARRAYS]));
    lua.define("new", |lua| {
        lua.new_table(0, 0);
        push_instance(lua);
        1
    });
    lua.push_null();
    lua.set_field("null");
    for (name, text) in [("_NAME", "cjson"), ("_VERSION", "2.1.0")] {
        lua.push(text);
        lua.set_field(name);
    }
    lua.remove(-2);
}

impl Setting {
    /// Its value in the instance whose function is running.
    fn get(self, lua: Lua<'_>) -> i32 {
        lua.raw_get_at(upvalue(1), self.place);
        let value = if lua.type_of(-1) == Type::Nil { self.default } else { lua.number(-1) as i32 };
        lua.pop(1);
        value
    }

    fn parse(self, lua: Lua<'_>, arg: i32) -> i32 {
        match self.values {
            Values::Named(_) if lua.type_of(arg) == Type::Boolean => lua.boolean(arg).into(),
            Values::Named(names) => {
                let given = lua.check_bytes(arg);
                names.iter().position(|name| name.as_bytes() == given).unwrap_or_else(|| {
                    let shown = given[..given.len().min(64)].escape_ascii();
                    lua.bad_argument(arg, format_args!("invalid option '{shown}'"))
                }) as i32
            }
            Values::Range(least, most) => match lua.check_integer(arg) as i32 {
                value if (least..=most).contains(&value) => value,
                _ => {
                    lua.bad_argument(1, format_args!("expected integer between {least} and {most}"))
                }
            },
        }
    }
}

/// Changes the settings that an argument is given for, and returns them all.
fn configure(lua: Lua<'_>, settings: &[Setting]) -> i32 {
    let count = settings.len() as i32;
    if lua.top() > count {
        lua.bad_argument(count + 1, format_args!("found too many arguments"));
    }
    lua.set_top(count);
    lua.session().tuned.set(true);
    for (arg, setting) in (1..).zip(settings) {
        if lua.type_of(arg) != Type::Nil {
            lua.push_number(setting.parse(lua, arg).into());
            lua.raw_set_at(upvalue(1), setting.place);
        }
        match (setting.values, setting.get(lua)) {
            (Values::Range(..), value) => lua.push_number(value.into()),
            (Values::Named(_), value @ ..2) => lua.push_boolean(value == 1),
            (Values::Named(names), value) => lua.push(names[value as usize]),
        }
    }
    count
}

fn check_one_argument(lua: Lua<'_>) {
    if lua.top() != 1 {
        lua.bad_argument(1, format_args!("expected 1 argument"));
    }
}
