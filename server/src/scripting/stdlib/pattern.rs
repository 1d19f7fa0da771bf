//! Lua's patterns. The standard matcher recurses without a bound, and cannot be stopped while it
//! backtracks, so one line of a script could crash or hang the server. This one has a bound and ticks.

use crate::scripting::convert::until_zero;
use crate::scripting::lua::{Lua, MAX_NESTING};

const MAX_CAPTURES: usize = 32;

#[derive(Clone, Copy)]
enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position(usize),
}

pub struct Matcher<'a> {
    lua: Lua<'a>,
    text: &'a [u8],
    pattern: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    count: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(lua: Lua<'a>, text: &'a [u8], pattern: &'a [u8]) -> Matcher<'a> {
        let (pattern, captures) = (until_zero(pattern), [Capture::Open(0); MAX_CAPTURES]);
        Matcher { lua, text, pattern, captures, count: 0 }
    }

    /// Where a match that begins at `start` ends.
    pub fn match_at(&mut self, start: usize) -> Option<usize> {
        self.count = 0;
        self.advance(start, self.pattern, 0)
    }

    pub fn capture_count(&self) -> usize {
        self.count
    }

    /// Pushes a capture of the last match. A pattern without any has the whole match as its first.
    pub fn push_capture(&self, number: usize, whole: (usize, usize)) {
        match self.captures[..self.count].get(number) {
            Some(&Capture::Closed(start, end)) => self.lua.push(&self.text[start..end]),
            Some(&Capture::Position(place)) => self.lua.push_number((place + 1) as f64),
            Some(Capture::Open(_)) => self.fail("unfinished capture"),
            None if number == 0 => self.lua.push(&self.text[whole.0..whole.1]),
            None => self.fail("invalid capture index"),
        }
    }

    /// Pushes the first `count` captures, and returns their number.
    pub fn push_captures(&self, count: usize, whole: (usize, usize)) -> i32 {
        if !self.lua.room(count as i32 + 2) {
            self.fail("stack overflow (too many captures)");
        }
        (0..count).for_each(|number| self.push_capture(number, whole));
        count as i32
    }

    fn fail(&self, problem: &str) -> ! {
        self.lua.fail(format_args!("{problem}"))
    }

    fn advance(&mut self, mut at: usize, mut pattern: &'a [u8], depth: i32) -> Option<usize> {
        if depth > MAX_NESTING || self.lua.is_deep() {
            self.fail("pattern too complex");
        }
        loop {
            self.lua.charge(1);
            (at, pattern) = match pattern {
                [] => return Some(at),
                [b'$'] => return (at == self.text.len()).then_some(at),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'b', ..] => self.fail("unbalanced pattern"),
                [b'%', b'f', rest @ ..] => (at, self.frontier(at, rest)?),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => match self.split_item(pattern) {
                    (item, [b'*', rest @ ..]) => return self.longest(at, item, 0, rest, depth),
                    (item, [b'+', rest @ ..]) => return self.longest(at, item, 1, rest, depth),
                    (item, [b'-', rest @ ..]) => return self.shortest(at, item, rest, depth),
                    (item, [b'?', rest @ ..]) => {
                        if self.fits(at, item)
                            && let Some(end) = self.advance(at + 1, rest, depth + 1)
                        {
                            return Some(end);
                        }
                        (at, rest)
                    }
                    (item, rest) => self.fits(at, item).then_some((at + 1, rest))?,
                },
            };
        }
    }

    /// Splits off what matches one byte: a literal, a class or a set.
    fn split_item(&self, pattern: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let len = match pattern {
            [b'%'] => self.fail("malformed pattern (ends with '%')"),
            [b'%', ..] => 2,
            [b'[', rest @ ..] => {
                // The first member may be a `]`.
                let mut end = 1 + usize::from(rest.first() == Some(&b'^'));
                loop {
                    end += if pattern.get(end) == Some(&b'%') { 2 } else { 1 };
                    match pattern.get(end) {
                        Some(b']') => break end + 1,
                        Some(_) => {}
                        None => self.fail("malformed pattern (missing ']')"),
                    }
                }
            }
            _ => 1,
        };
        self.lua.charge(len);
        pattern.split_at(len)
    }

    #[inline]
    fn fits(&self, at: usize, item: &[u8]) -> bool {
        self.lua.charge(item.len());
        self.text.get(at).is_some_and(|&byte| item_has(item, byte))
    }

    fn longest(
        &mut self,
        at: usize,
        item: &[u8],
        least: usize,
        rest: &'a [u8],
        depth: i32,
    ) -> Option<usize> {
        let most = (at..).take_while(|&at| self.fits(at, item)).count();
        (least..=most).rev().find_map(|count| self.advance(at + count, rest, depth + 1))
    }

    fn shortest(
        &mut self,
        mut at: usize,
        item: &[u8],
        rest: &'a [u8],
        depth: i32,
    ) -> Option<usize> {
        loop {
            match self.advance(at, rest, depth + 1) {
                None if self.fits(at, item) => at += 1,
                end => return end,
            }
        }
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &'a [u8], depth: i32) -> Option<usize> {
        if self.count == MAX_CAPTURES {
            self.fail("too many captures");
        }
        self.captures[self.count] = capture;
        self.count += 1;
        let end = self.advance(at, rest, depth + 1);
        self.count -= usize::from(end.is_none());
        end
    }

    fn close(&mut self, at: usize, rest: &'a [u8], depth: i32) -> Option<usize> {
        let open = (0..self.count).rev().find_map(|number| match self.captures[number] {
            Capture::Open(start) => Some((number, start)),
            _ => None,
        });
        let (number, start) = open.unwrap_or_else(|| self.fail("invalid pattern capture"));
        self.captures[number] = Capture::Closed(start, at);
        let end = self.advance(at, rest, depth + 1);
        if end.is_none() {
            self.captures[number] = Capture::Open(start);
        }
        end
    }

    fn balanced(&self, at: usize, open: u8, close: u8) -> Option<usize> {
        let (inside, mut unclosed) = (self.text[at..].strip_prefix(&[open])?, 1);
        let len = inside.iter().position(|&byte| {
            unclosed += if byte == close { -1 } else { i64::from(byte == open) };
            unclosed == 0
        });
        self.lua.charge(len.unwrap_or(inside.len()));
        Some(at + len? + 2)
    }

    /// The rest of the pattern, if the set that it starts with begins to fit at `at`.
    fn frontier(&self, at: usize, pattern: &'a [u8]) -> Option<&'a [u8]> {
        if !pattern.starts_with(b"[") {
            self.fail("missing '[' after '%f' in pattern");
        }
        let (set, rest) = self.split_item(pattern);
        let has = |at: usize| item_has(set, self.text.get(at).copied().unwrap_or(0));
        (!has(at.wrapping_sub(1)) && has(at)).then_some(rest)
    }

    fn repeated(&self, at: usize, digit: u8) -> Option<usize> {
        match self.captures[..self.count].get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                self.lua.charge(end - start);
                self.text[at..].starts_with(&self.text[start..end]).then_some(at + end - start)
            }
            Some(Capture::Position(_)) => None,
            _ => self.fail("invalid capture index"),
        }
    }
}

#[inline]
fn item_has(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', class] => class_has(*class, byte),
        [b'[', b'^', members @ .., _] => !set_has(members, byte),
        [b'[', members @ .., _] => set_has(members, byte),
        _ => item[0] == byte,
    }
}

fn set_has(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', class, rest @ ..] => (class_has(*class, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

/// A capital stands for the complement, and what is no class for itself.
fn class_has(class: u8, byte: u8) -> bool {
    let has = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    has == class.is_ascii_lowercase()
}
