//! An expected reply, and the markers that loosen it for replies that vary.
//!
//! Replies are compared in their printed form, so there is no second parser to keep in step.

use std::fmt::{self, Display, Formatter};

use crate::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expected {
    /// The command is repeated until its reply fits.
    pub eventually: bool,
    marker: Marker,
    text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Marker {
    #[default]
    Exact,
    Unordered,
    UnorderedPairs,
    Between,
    Matches,
}

const EVENTUALLY: &str = "eventually";

/// A marker that begins with another comes before it.
const MARKERS: [(&str, Marker); 4] = [
    ("unordered pairs", Marker::UnorderedPairs),
    ("unordered", Marker::Unordered),
    ("between", Marker::Between),
    ("matches", Marker::Matches),
];

impl Expected {
    pub fn parse(line: &str) -> Self {
        let rest = after_word(line, EVENTUALLY);
        let (eventually, line) = (rest.is_some(), rest.unwrap_or(line));
        let marked =
            MARKERS.iter().find_map(|(word, marker)| Some((*marker, after_word(line, word)?)));
        let (marker, text) = marked.unwrap_or((Marker::Exact, line));
        Self { eventually, marker, text: text.into() }
    }

    pub fn accepts(&self, reply: &Value) -> bool {
        match self.marker {
            Marker::Between => is_between(&self.text, reply).unwrap_or(false),
            Marker::Matches => matches(&self.text, &self.show(reply)),
            _ => self.text == self.show(reply),
        }
    }

    /// This expectation brought up to date with `reply`. Ranges and patterns express the author's
    /// intent, which one reply cannot replace, so they stay.
    pub fn recorded(&self, reply: &Value) -> Self {
        match self.marker {
            Marker::Between | Marker::Matches => self.clone(),
            _ => Self { text: self.show(reply), ..self.clone() },
        }
    }

    /// `reply` in the form in which it is compared.
    pub fn show(&self, reply: &Value) -> String {
        let mut reply = reply.clone();
        match self.marker {
            Marker::Unordered => sort(&mut reply, 1),
            Marker::UnorderedPairs => sort(&mut reply, 2),
            _ => {}
        }
        // Some of Redis's errors end in a space, which editors would strip from the file.
        reply.to_string().trim_end().into()
    }
}

impl Display for Expected {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.eventually {
            write!(f, "{EVENTUALLY} ")?;
        }
        if let Some((word, _)) = MARKERS.iter().find(|(_, marker)| *marker == self.marker) {
            write!(f, "{word} ")?;
        }
        write!(f, "{}", self.text)
    }
}

fn after_word<'a>(line: &'a str, word: &str) -> Option<&'a str> {
    let rest = line.strip_prefix(word)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix(' ') }
}

/// Sorts a list in groups of `width` elements; of a cursor and its page, sorts the page.
fn sort(reply: &mut Value, width: usize) {
    match reply {
        Value::Map(pairs) => pairs.sort(),
        Value::Array(items) | Value::Set(items) => match items.as_mut_slice() {
            [Value::Bulk(_), page @ Value::Array(_)] => sort(page, width),
            // RESP3 wraps each pair in an array of its own, where RESP2 lays them end to end.
            [Value::Array(_), ..] => items.sort(),
            _ => {
                let mut groups: Vec<_> = items.chunks(width).collect();
                groups.sort();
                *items = groups.concat();
            }
        },
        _ => {}
    }
}

fn is_between(bounds: &str, reply: &Value) -> Option<bool> {
    let (low, high) = bounds.split_once(' ')?;
    Some((low.parse().ok()?..=high.parse().ok()?).contains(&reply.integer()?))
}

/// Only `*` is special: brackets and question marks are common in replies.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    let skip_past = |text, piece| str::split_once(text, piece).map(|(_, rest)| rest);
    inner.and_then(|inner| middle.split('*').try_fold(inner, skip_past)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(line: &str, reply: &Value) -> bool {
        Expected::parse(line).accepts(reply)
    }

    fn list(words: &str) -> Value {
        Value::Array(words.split(' ').map(Value::bulk).collect())
    }

    #[test]
    fn order_counts_unless_marked() {
        assert!(!accepts(r#"["a", "b"]"#, &list("b a")));
        assert!(accepts(r#"unordered ["a", "b"]"#, &list("b a")));
        assert!(!accepts(r#"unordered ["a", "b"]"#, &list("b a a")));
        let page = Value::Array(vec![Value::bulk("0"), list("b a")]);
        assert!(accepts(r#"unordered ["0", ["a", "b"]]"#, &page));
    }

    #[test]
    fn pairs_stay_together() {
        let line = r#"unordered pairs ["a", "2", "b", "1"]"#;
        assert!(accepts(line, &list("b 1 a 2")));
        assert!(!accepts(line, &list("b 2 a 1")));
    }

    #[test]
    fn a_range_includes_its_ends_and_takes_only_integers() {
        let inside = [0, 1, 3, 4].map(|integer| accepts("between 1 3", &Value::Integer(integer)));
        assert_eq!(inside, [false, true, true, false]);
        assert!(!accepts("between 1 3", &Value::bulk("2")));
    }

    #[test]
    fn a_pattern_covers_the_whole_reply() {
        for pattern in ["*", "abcd", "a*", "*d", "a*b*c*d", "ab*cd"] {
            assert!(matches(pattern, "abcd"), "{pattern}");
        }
        for pattern in ["", "abc", "b*", "*c", "a*c*b*d", "abc*cd", "a?cd"] {
            assert!(!matches(pattern, "abcd"), "{pattern}");
        }
    }
}
