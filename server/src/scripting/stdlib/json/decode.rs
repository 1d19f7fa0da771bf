//! `cjson.decode`. It is as lenient as Redis's, and its errors name the same tokens and places.

use super::*;
use crate::scripting::convert::until_zero;
use crate::scripting::lua::MAX_NESTING;

/// A token that stands for a value has pushed it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Mark(u8),
    String,
    Number,
    Boolean,
    Null,
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: Lua<'a>,
    text: &'a [u8],
    at: usize,
    /// Where the last token began, or went wrong.
    token_at: usize,
    max_depth: i32,
    marks_arrays: bool,
}

pub fn decode(lua: Lua<'_>) -> i32 {
    check_one_argument(lua);
    let text = lua.check_bytes(1);
    if let [0, _, ..] | [_, 0, ..] = text {
        lua.fail(format_args!("JSON parser does not support UTF-16 or UTF-32"));
    }
    let (max_depth, marks_arrays) =
        (DECODE_DEPTH.get(lua).min(MAX_NESTING), MARK_ARRAYS.get(lua) == 1);
    let mut decoder =
        Decoder { lua, text: until_zero(text), at: 0, token_at: 0, max_depth, marks_arrays };
    let first = decoder.token();
    decoder.value(first, 0);
    decoder.expect(Token::End, "the end");
    1
}

impl Decoder<'_> {
    fn unexpected(&self, token: Token, expected: &str) -> ! {
        let found = match token {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number => "T_NUMBER",
            Token::Boolean => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        };
        let place = self.token_at + 1;
        self.lua.fail(format_args!("Expected {expected} but found {found} at character {place}"))
    }

    fn expect(&mut self, wanted: Token, name: &str) {
        match self.token() {
            token if token == wanted => {}
            token => self.unexpected(token, name),
        }
    }

    /// Leaves the value that starts with `token` on the stack.
    fn value(&mut self, token: Token, depth: i32) {
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => {}
            Token::Mark(b'{' | b'[') if depth >= self.max_depth || !self.lua.room(6) => {
                let (depth, place) = (depth + 1, self.at);
                self.lua.fail(format_args!(
                    "Found too many nested data structures ({depth}) at character {place}"
                ))
            }
            Token::Mark(b'{') => self.object(depth + 1),
            Token::Mark(b'[') => self.array(depth + 1),
            _ => self.unexpected(token, "value"),
        }
    }

    /// Makes a table, and calls `member` with the first token of each, up to `close`.
    fn members(&mut self, close: u8, expected: &str, mut member: impl FnMut(&mut Self, Token)) {
        self.lua.new_table(0, 0);
        let mut token = self.token();
        if token == Token::Mark(close) {
            return;
        }
        loop {
            member(self, token);
            match self.token() {
                Token::Mark(b',') => token = self.token(),
                Token::Mark(mark) if mark == close => return,
                other => self.unexpected(other, expected),
            }
        }
    }

    fn object(&mut self, depth: i32) {
        self.members(b'}', "comma or object end", |decoder, key| {
            if key != Token::String {
                decoder.unexpected(key, "object key string");
            }
            decoder.expect(Token::Mark(b':'), "colon");
            let token = decoder.token();
            decoder.value(token, depth);
            decoder.lua.raw_set(-3);
        });
    }

    fn array(&mut self, depth: i32) {
        let mut place = 0;
        self.members(b']', "comma or array end", |decoder, token| {
            decoder.value(token, depth);
            place += 1;
            decoder.lua.raw_set_at(-2, place);
        });
        if self.marks_arrays {
            self.lua.fetch(Key::JsonArray);
            self.lua.set_metatable(-2);
        }
    }

    fn token(&mut self) -> Token {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.at) {
            self.at += 1;
        }
        self.token_at = self.at;
        let (lua, rest) = (self.lua, &self.text[self.at..]);
        let (token, len) = match rest {
            [] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean, 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            [b'-' | b'0'..=b'9', ..] if is_beyond_json(rest) && DECODE_INVALID.get(lua) == 0 => {
                (Token::Invalid("invalid number"), 0)
            }
            [b'-' | b'0'..=b'9', ..] => return self.number(),
            _ if is_beyond_json(rest) && DECODE_INVALID.get(lua) == 1 => return self.number(),
            _ => (Token::Invalid("invalid token"), 0),
        };
        match token {
            Token::Boolean => lua.push_boolean(rest[0] == b't'),
            Token::Null => lua.push_null(),
            _ => {}
        }
        self.at += len;
        token
    }

    fn number(&mut self) -> Token {
        let (number, len) = self.lua.number_within(1, self.at);
        self.lua.push_number(number);
        self.at += len;
        if len == 0 { Token::Invalid("invalid number") } else { Token::Number }
    }

    fn string(&mut self) -> Token {
        let (lua, mark) = (self.lua, self.lua.mark());
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            lua.put(&rest[..plain]);
            self.at += plain;
            match &rest[plain..] {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    lua.push_written(mark);
                    return Token::String;
                }
                escape @ [_, b'u', ..] => {
                    let Some(character) = unescape(escape) else {
                        break "invalid unicode escape code";
                    };
                    lua.put(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.at += 6 * character.len_utf16();
                }
                escape => {
                    let short =
                        ESCAPE_LETTERS.iter().position(|letter| Some(letter) == escape.get(1));
                    let Some(short) = short else { break "invalid escape code" };
                    lua.put(&[ESCAPED[short]]);
                    self.at += 2;
                }
            }
        };
        self.token_at = self.at;
        Token::Invalid(problem)
    }
}

/// The character that the `\uXXXX`, or the pair of them, at the start of `text` stands for.
fn unescape(text: &[u8]) -> Option<char> {
    let units = text.chunks_exact(6).map_while(|escape| {
        let mut unit = [0; 2];
        hex::decode_to_slice(escape.strip_prefix(b"\\u")?, &mut unit).ok()?;
        Some(u16::from_be_bytes(unit))
    });
    char::decode_utf16(units).next()?.ok()
}

/// Whether `text` starts with a number that C reads and JSON forbids.
fn is_beyond_json(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        _ if text.starts_with(b"+") => true,
        [b'0', next, ..] => next.is_ascii_digit() || next.eq_ignore_ascii_case(&b'x'),
        [a, b, c, ..] => {
            [b"inf", b"nan"].iter().any(|word| word.eq_ignore_ascii_case(&[*a, *b, *c]))
        }
        _ => false,
    }
}
