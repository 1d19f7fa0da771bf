//! The string functions that take a pattern, on our own [`Matcher`].

use super::pattern::Matcher;
use crate::scripting::convert::until_zero;
use crate::scripting::lua::{Lua, Type, upvalue};

const SPECIALS: &[u8] = b"^$*+?.([%-";
const REPLACEMENT: i32 = 3;

pub fn open(lua: Lua<'_>) {
    lua.field("string");
    lua.define("find", |lua| search(lua, true));
    lua.define("match", |lua| search(lua, false));
    lua.define("gmatch", gmatch);
    lua.define("gfind", gmatch);
    lua.define("gsub", gsub);
    lua.pop(1);
}

fn split_anchor(pattern: &[u8]) -> (bool, &[u8]) {
    pattern.strip_prefix(b"^").map_or((false, pattern), |rest| (true, rest))
}

fn search(lua: Lua<'_>, gives_places: bool) -> i32 {
    let (text, pattern) = (lua.check_bytes(1), lua.check_bytes(2));
    let from = match lua.integer_or(3, 1) {
        from_end @ ..0 => text.len().saturating_sub(from_end.unsigned_abs() as usize),
        place => (place as usize).saturating_sub(1).min(text.len()),
    };
    let push_places = |start: usize, end: usize| {
        lua.push_number((start + 1) as f64);
        lua.push_number(end as f64);
        2
    };
    let is_plain = || lua.boolean(4) || !until_zero(pattern).iter().any(|it| SPECIALS.contains(it));
    let results = if gives_places && is_plain() {
        let start = memchr::memmem::find(&text[from..], pattern).map(|start| from + start);
        start.map(|start| push_places(start, start + pattern.len()))
    } else {
        let (anchored, pattern) = split_anchor(pattern);
        let mut matcher = Matcher::new(lua, text, pattern);
        let mut starts = from..=if anchored { from } else { text.len() };
        let found = starts.find_map(|start| Some((start, matcher.match_at(start)?)));
        found.map(|whole| match gives_places {
            true => {
                push_places(whole.0, whole.1)
                    + matcher.push_captures(matcher.capture_count(), whole)
            }
            false => matcher.push_captures(matcher.capture_count().max(1), whole),
        })
    };
    results.unwrap_or_else(|| {
        lua.push_nil();
        1
    })
}

fn gmatch(lua: Lua<'_>) -> i32 {
    lua.check_bytes(1);
    lua.check_bytes(2);
    lua.set_top(2);
    lua.push_number(0.0);
    lua.push_function(3, |lua| {
        let (text, from) = (lua.check_bytes(upvalue(1)), lua.number(upvalue(3)) as usize);
        let mut matcher = Matcher::new(lua, text, lua.check_bytes(upvalue(2)));
        let found = (from..=text.len()).find_map(|start| Some((start, matcher.match_at(start)?)));
        let Some((start, end)) = found else { return 0 };
        lua.push_number(end.max(start + 1) as f64);
        lua.replace(upvalue(3));
        matcher.push_captures(matcher.capture_count().max(1), (start, end))
    });
    1
}

fn gsub(lua: Lua<'_>) -> i32 {
    let (text, (anchored, pattern)) = (lua.check_bytes(1), split_anchor(lua.check_bytes(2)));
    let most = lua.integer_or(4, i64::MAX);
    if !matches!(
        lua.type_of(REPLACEMENT),
        Type::Number | Type::String | Type::Function | Type::Table
    ) {
        lua.bad_argument(REPLACEMENT, format_args!("string/function/table expected"));
    }
    let (mut matcher, mark) = (Matcher::new(lua, text, pattern), lua.mark());
    let (mut at, mut copied, mut count) = (0, 0, 0);
    while count < most && at <= text.len() {
        let end = matcher.match_at(at);
        if let Some(end) = end {
            lua.put(&text[copied..at]);
            write_replacement(lua, &matcher, text, (at, end));
            (copied, count) = (end, count + 1);
        }
        at = end.unwrap_or(at).max(at + 1);
        if anchored {
            break;
        }
    }
    lua.put(&text[copied..]);
    lua.push_written(mark);
    lua.push_number(count as f64);
    2
}

fn write_replacement(lua: Lua<'_>, matcher: &Matcher<'_>, text: &[u8], whole: (usize, usize)) {
    let (matched, mark) = (&text[whole.0..whole.1], lua.mark());
    match lua.type_of(REPLACEMENT) {
        Type::Function => {
            lua.copy(REPLACEMENT);
            lua.call(matcher.push_captures(matcher.capture_count().max(1), whole), 1);
        }
        Type::Table => {
            matcher.push_capture(0, whole);
            lua.get(REPLACEMENT);
        }
        _ => {
            let mut template = lua.check_bytes(REPLACEMENT);
            while let Some(escape) = memchr::memchr(b'%', template) {
                lua.put(&template[..escape]);
                match template.get(escape + 1).copied().unwrap_or(0) {
                    b'0' => lua.put(matched),
                    digit @ b'1'..=b'9' => {
                        matcher.push_capture(usize::from(digit - b'1'), whole);
                        lua.put(lua.check_bytes(-1));
                        lua.pop(1);
                    }
                    other => lua.put(&[other]),
                }
                template = template.get(escape + 2..).unwrap_or_default();
            }
            return lua.put(template);
        }
    }
    // The callback may have caught an error that left something half written.
    lua.truncate(mark);
    match lua.bytes(-1) {
        Some(replacement) => lua.put(replacement),
        None if !lua.boolean(-1) => lua.put(matched),
        None => lua.fail(format_args!("invalid replacement value (a {})", lua.type_name(-1))),
    }
    lua.pop(1);
}
