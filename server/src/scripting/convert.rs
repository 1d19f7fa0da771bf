//! Between replies and Lua values, by Redis's rules.

use slotraft_proto::number::parse_i64;
use slotraft_proto::reply::{Protocol, Reply};

use super::lua::{Key, Lua, MAX_NESTING, Type, VALUE_WORK};

/// Stack that one level of nesting needs.
const LEVEL_ROOM: i32 = 8;

/// Replaces the value on top by a table that has it as its only field.
pub fn wrap(lua: Lua<'_>, field: Key) {
    lua.new_table(0, 1);
    lua.fetch(field);
    lua.copy(-3);
    lua.raw_set(-3);
    lua.replace(-2);
}

fn wrap_as(lua: Lua<'_>, field: &str) {
    lua.new_table(0, 1);
    lua.insert(-2);
    lua.set_field(field);
}

/// Redis treats the texts of statuses and errors as C strings.
pub fn until_zero(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

pub fn without_line_ends(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// Pushes the first reply in `input`, which one of our own commands wrote, and returns the rest.
pub fn push_reply<'r>(lua: Lua<'_>, input: &'r [u8]) -> &'r [u8] {
    let Some(end) = input.iter().position(|&byte| byte == b'\r') else {
        lua.push_boolean(false);
        return input;
    };
    let (kind, line, mut rest) = (input[0], &input[1..end], &input[end + 2..]);
    let number = || parse_i64(line).unwrap_or_default();
    match kind {
        b':' => lua.push_number(number() as f64),
        b'$' | b'*' if line == b"-1" => lua.push_boolean(false),
        b'$' | b'=' => {
            let string = &rest[..number() as usize];
            rest = &rest[string.len() + 2..];
            if kind == b'$' { lua.push(string) } else { push_verbatim(lua, string) }
        }
        b'+' | b'-' => {
            lua.push(line);
            wrap(lua, if kind == b'+' { Key::Ok } else { Key::Err });
        }
        b'*' | b'%' | b'~' => rest = push_aggregate(lua, kind, number() as i32, rest),
        // An attribute comes ahead of the reply, and scripts do not see it.
        b'|' => {
            rest = push_aggregate(lua, b'%', number() as i32, rest);
            lua.pop(1);
            rest = push_reply(lua, rest);
        }
        b'#' => lua.push_boolean(line == b"t"),
        b',' => {
            let text = str::from_utf8(line).unwrap_or_default();
            lua.push_number(text.parse().unwrap_or(f64::NAN));
            wrap_as(lua, "double");
        }
        b'(' => {
            lua.push(line);
            wrap_as(lua, "big_number");
        }
        _ => lua.push_nil(),
    }
    rest
}

fn push_verbatim(lua: Lua<'_>, string: &[u8]) {
    lua.new_table(0, 2);
    lua.push(&string[..3]);
    lua.set_field("format");
    lua.push(&string[4..]);
    lua.set_field("string");
    wrap_as(lua, "verbatim_string");
}

fn push_aggregate<'r>(lua: Lua<'_>, kind: u8, count: i32, mut rest: &'r [u8]) -> &'r [u8] {
    if !lua.room(LEVEL_ROOM) {
        lua.fail(format_args!("reached lua stack limit"));
    }
    if kind == b'*' {
        lua.new_table(count, 0);
        for place in 1..=count {
            rest = push_reply(lua, rest);
            lua.raw_set_at(-2, place);
        }
        return rest;
    }
    lua.new_table(0, 0);
    for _ in 0..count {
        rest = push_reply(lua, rest);
        if kind == b'~' {
            lua.push_boolean(true)
        } else {
            rest = push_reply(lua, rest)
        }
        lua.raw_set(-3);
    }
    wrap_as(lua, if kind == b'%' { "map" } else { "set" });
    rest
}

/// Writes a script's result. Tables are read raw, so no more of the script runs.
pub struct ResultWriter<'a> {
    lua: Lua<'a>,
    out: &'a mut Vec<u8>,
    start: usize,
    protocol: Protocol,
    depth: i32,
}

impl<'a> ResultWriter<'a> {
    pub fn new(lua: Lua<'a>, out: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        ResultWriter { lua, start: out.len(), out, protocol, depth: 0 }
    }

    fn reply(&mut self) -> Reply<'_> {
        Reply::new(self.out, self.protocol)
    }

    /// Pops a value and writes it.
    pub fn write(&mut self) {
        let (lua, resp3) = (self.lua, self.protocol == Protocol::Resp3);
        match lua.type_of(-1) {
            Type::String => _ = self.reply().bulk(lua.check_bytes(-1)),
            Type::Number => _ = self.reply().integer(truncated(lua.number(-1))),
            Type::Boolean => match (lua.boolean(-1), lua.session().protocol.get()) {
                (false, Protocol::Resp2) => _ = self.reply().null(),
                (value, Protocol::Resp3) if resp3 => {
                    self.line(b'#', if value { b"t" } else { b"f" })
                }
                (value, _) => _ = self.reply().integer(value.into()),
            },
            Type::Table if self.depth == MAX_NESTING || !lua.room(LEVEL_ROOM) => {
                self.reply().error("ERR reached lua stack limit");
            }
            Type::Table => {
                let top = lua.top();
                self.depth += 1;
                self.table();
                self.depth -= 1;
                lua.set_top(top);
            }
            _ => _ = self.reply().null(),
        }
        lua.pop(1);
        // Tables that share tables can be small, and yet have no end when written out.
        lua.afford(self.out.len() - self.start);
        lua.charge(VALUE_WORK);
    }

    /// Writes the table on top. It may leave more values above it.
    fn table(&mut self) {
        let lua = self.lua;
        let has = |name: &str, wanted: Type| {
            let found = lua.field(name) == wanted;
            lua.pop((!found).into());
            found
        };
        if !has_named_fields(lua) {
            self.array();
        } else if has("err", Type::String) {
            self.line(b'-', without_trailing_line_ends(until_zero(lua.check_bytes(-1))));
        } else if has("ok", Type::String) {
            self.line(b'+', until_zero(lua.check_bytes(-1)));
        } else if has("double", Type::Number) {
            self.reply().double(lua.number(-1));
        } else if has("big_number", Type::String) {
            self.big_number(lua.check_bytes(-1));
        } else if has("verbatim_string", Type::Table) && self.verbatim() {
        } else if has("map", Type::Table) {
            self.entries(b'%');
        } else if has("set", Type::Table) {
            self.entries(b'~');
        } else {
            self.array();
        }
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.out.push(kind);
        self.out.extend(on_one_line(text));
        self.out.extend_from_slice(b"\r\n");
    }

    fn header(&mut self, kind: u8, count: usize) {
        self.line(kind, itoa::Buffer::new().format(count).as_bytes());
    }

    fn big_number(&mut self, digits: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => _ = self.reply().bulk(Vec::from_iter(on_one_line(digits))),
            Protocol::Resp3 => self.line(b'(', digits),
        }
    }

    /// Pops the table that should hold a format and a string, and writes them if it does.
    fn verbatim(&mut self) -> bool {
        let lua = self.lua;
        let [format, string] = ["format", "string"].map(|name| {
            lua.field(name);
            // The script's own table keeps the string alive.
            let text = lua.string(-1);
            lua.pop(1);
            text
        });
        lua.pop(1);
        let Some((format, string)) = format.zip(string) else { return false };
        if self.protocol == Protocol::Resp2 {
            self.reply().bulk(string);
            return true;
        }
        self.header(b'=', string.len() + 4);
        self.out.extend(on_one_line(until_zero(format)).chain([b' '; 3]).take(3).chain([b':']));
        self.out.extend_from_slice(string);
        self.out.extend_from_slice(b"\r\n");
        true
    }

    fn entries(&mut self, kind: u8) {
        let (lua, is_map, mut count) = (self.lua, kind == b'%', 0);
        lua.push_nil();
        while lua.next(-2) {
            lua.pop(1);
            count += 1;
        }
        match self.protocol {
            Protocol::Resp2 => self.header(b'*', count << u8::from(is_map)),
            Protocol::Resp3 => self.header(kind, count),
        }
        lua.push_nil();
        while lua.next(-2) {
            lua.copy(-2);
            self.write();
            if is_map {
                self.write()
            } else {
                lua.pop(1)
            }
            count -= 1;
        }
        // The collector may have taken entries of a weak table since they were counted.
        (0..count << u8::from(is_map)).for_each(|_| _ = self.reply().null());
    }

    /// An array ends before its first nil.
    fn array(&mut self) {
        let lua = self.lua;
        let is_present = |&place: &i32| {
            lua.raw_get_at(-1, place);
            let present = lua.type_of(-1) != Type::Nil;
            lua.pop(1);
            present
        };
        let count = (1..i32::MAX).take_while(is_present).count();
        self.reply().array_header(count);
        for place in 1..=count as i32 {
            lua.raw_get_at(-1, place);
            self.write();
        }
    }
}

/// False only if the table on top surely has none. For the short arrays that most scripts return, a look
/// at each key is cheaper than a search for each special name.
fn has_named_fields(lua: Lua<'_>) -> bool {
    const SHORT: usize = 6;
    lua.push_nil();
    for _ in 0..SHORT {
        if !lua.next(-2) {
            return false;
        }
        lua.pop(1);
        if lua.type_of(-1) == Type::String {
            break;
        }
    }
    lua.pop(1);
    true
}

/// As C converts on x86-64, where most of Redis's scripts were written.
fn truncated(number: f64) -> i64 {
    if number.abs() < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

fn on_one_line(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte })
}

fn without_trailing_line_ends(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}
