//! `cjson.encode`.

use std::io::Write;

use super::*;
use crate::scripting::lua::MAX_NESTING;
use crate::scripting::sandbox::unseal;

struct Encoder<'a> {
    lua: Lua<'a>,
    max_depth: i32,
    precision: i32,
}

pub fn encode(lua: Lua<'_>) -> i32 {
    check_one_argument(lua);
    let (max_depth, mark) = (ENCODE_DEPTH.get(lua).min(MAX_NESTING), lua.mark());
    Encoder { lua, max_depth, precision: PRECISION.get(lua) }.value(0);
    lua.push_written(mark);
    1
}

impl Encoder<'_> {
    fn refuse(&self, index: i32, reason: &str) -> ! {
        self.lua.fail(format_args!("Cannot serialise {}: {reason}", self.lua.type_name(index)))
    }

    /// Pops a value and writes it.
    fn value(&self, depth: i32) {
        let lua = self.lua;
        match lua.type_of(-1) {
            Type::Nil | Type::Null => lua.put(b"null"),
            Type::Boolean => lua.put(if lua.boolean(-1) { b"true" } else { b"false" }),
            Type::Number => self.number(-1),
            Type::String => self.string(-1),
            Type::Table if depth >= self.max_depth || !lua.room(6) => {
                lua.fail(format_args!("Cannot serialise, excessive nesting ({})", depth + 1))
            }
            Type::Table => match self.array_length() {
                Some(len) => self.array(len, depth + 1),
                None => self.object(depth + 1),
            },
            _ => self.refuse(-1, "type not supported"),
        }
        lua.pop(1);
    }

    fn number(&self, index: i32) {
        let (lua, number) = (self.lua, self.lua.number(index));
        if number.is_finite() {
            return lua.write(0, |out| write_significant(out, number, self.precision));
        }
        match ENCODE_INVALID.get(lua) {
            0 => self.refuse(index, "must not be NaN or Inf"),
            1 if number.is_nan() => lua.put(b"nan"),
            1 => lua.put(if number < 0.0 { b"-inf" } else { b"inf" }),
            _ => lua.put(b"null"),
        }
    }

    fn string(&self, index: i32) {
        let (lua, mut rest) = (self.lua, self.lua.check_bytes(index));
        lua.put(b"\"");
        while let Some(at) =
            rest.iter().position(|byte| matches!(byte, ..32 | b'"' | b'/' | b'\\' | 127))
        {
            lua.put(&rest[..at]);
            match ESCAPED.iter().position(|&byte| byte == rest[at]) {
                Some(short) => lua.put(&[b'\\', ESCAPE_LETTERS[short]]),
                None => lua.put_text(format_args!("\\u{:04x}", rest[at])),
            }
            rest = &rest[at + 1..];
        }
        lua.put(rest);
        lua.put(b"\"");
    }

    /// `None` if the table on top is an object, as an empty one is.
    fn array_length(&self) -> Option<i32> {
        let lua = self.lua;
        if lua.metatable(-1) {
            unseal(lua, lua.top());
            lua.field(ARRAY_MARK);
            let marked = lua.boolean(-1);
            lua.pop(2);
            if marked {
                return Some(lua.length(-1) as i32);
            }
        }
        let (mut count, mut highest) = (0i64, 0);
        lua.push_nil();
        while lua.next(-2) {
            lua.pop(1);
            let key = if lua.type_of(-1) == Type::Number { lua.number(-1) } else { 0.0 };
            if key < 1.0 || key.fract() != 0.0 {
                lua.pop(1);
                return None;
            }
            (count, highest) = (count + 1, highest.max(key as i32));
        }
        if i64::from(highest) > count {
            let ratio = i64::from(SPARSE_RATIO.get(lua));
            if ratio > 0 && i64::from(highest) > count * ratio && highest > SPARSE_SAFE.get(lua) {
                return match SPARSE_AS_OBJECT.get(lua) {
                    0 => self.refuse(-1, "excessively sparse array"),
                    _ => None,
                };
            }
        }
        (highest > 0).then_some(highest)
    }

    fn array(&self, len: i32, depth: i32) {
        let lua = self.lua;
        lua.put(b"[");
        for place in 1..=len {
            lua.put(if place > 1 { b"," } else { b"" });
            lua.raw_get_at(-1, place);
            self.value(depth);
        }
        lua.put(b"]");
    }

    fn object(&self, depth: i32) {
        let (lua, mut separator) = (self.lua, "");
        lua.put(b"{");
        lua.push_nil();
        while lua.next(-2) {
            lua.put(std::mem::replace(&mut separator, ",").as_bytes());
            match lua.type_of(-2) {
                Type::String => self.string(-2),
                Type::Number => {
                    lua.put(b"\"");
                    self.number(-2);
                    lua.put(b"\"");
                }
                _ => self.refuse(-2, "table key must be a number or string"),
            }
            lua.put(b":");
            self.value(depth);
        }
        lua.put(b"}");
    }
}

/// C's `%.*g`, for a finite number.
fn write_significant(out: &mut Vec<u8>, number: f64, digits: i32) {
    let whole = number as i64;
    if whole as f64 == number && whole != 0 && whole.unsigned_abs() < 10u64.pow(digits as u32) {
        return out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    }
    let scientific = format!("{number:.*e}", digits as usize - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("the format has an exponent");
    let exponent: i32 = exponent.parse().expect("the exponent is an integer");
    let mut write_trimmed = |text: &str| {
        let text = if text.contains('.') { text.trim_end_matches('0') } else { text };
        out.extend_from_slice(text.trim_end_matches('.').as_bytes());
    };
    if (-4..digits).contains(&exponent) {
        write_trimmed(&format!("{number:.*}", (digits - 1 - exponent) as usize));
    } else {
        write_trimmed(mantissa);
        write!(out, "e{exponent:+03}").expect("a Vec takes any text");
    }
}
