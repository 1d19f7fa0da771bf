//! A key's value and deadline on their way, and whether two of them are the same whatever their encoding.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use slotraft_proto::rdb::{ValueType, payload};
use slotraft_proto::time::UnixMillis;

use crate::config::Config;
use crate::types::digest::Digest;
use crate::types::hash::Hash;
use crate::types::{self, View};
use crate::value::Value;

/// Makes every set and hash load in its large form, which can be written in pieces.
static UNPACKED: LazyLock<Config> = LazyLock::new(|| Config {
    hash_max_listpack_entries: 0,
    set_max_intset_entries: 0,
    set_max_listpack_entries: 0,
    ..Config::default()
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub db: usize,
    pub name: Vec<u8>,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 200;
        let (start, rest) = self.name.split_at(self.name.len().min(SHOWN));
        write!(f, "\"{}{}\"", start.escape_ascii(), if rest.is_empty() { "" } else { "..." })?;
        if self.db == 0 { Ok(()) } else { write!(f, " in database {}", self.db) }
    }
}

#[derive(Clone)]
pub struct Content<'a> {
    pub deadline: Option<UnixMillis>,
    pub value_type: ValueType,
    /// A string as it is, and any other value as a payload for `RESTORE`.
    pub bytes: Cow<'a, [u8]>,
}

/// A key, and what it is to hold. Without content it is to be deleted.
#[derive(Clone)]
pub struct Item<'a> {
    pub db: usize,
    pub key: &'a [u8],
    pub content: Option<Content<'a>>,
}

impl<'a> Item<'a> {
    pub fn of(key: &'a Key, content: Option<&'a Content<'_>>) -> Item<'a> {
        let content = content.map(|it| Content { bytes: Cow::Borrowed(&it.bytes), ..*it });
        Item { db: key.db, key: &key.name, content }
    }

    pub fn owned_key(&self) -> Key {
        Key { db: self.db, name: self.key.into() }
    }
}

impl Content<'_> {
    /// A payload is marked with its server's version, however old its layout, so it is sealed anew. One
    /// that we cannot read stays as it is, since the target may be able to.
    pub fn of_dump(dump: &[u8], deadline: Option<UnixMillis>) -> Content<'static> {
        let read = payload::read(dump, |value_type, source| match value_type {
            ValueType::STRING => Ok((value_type, source.owned_string()?)),
            _ => {
                let mut sealed = vec![];
                payload::copy(value_type, source, &mut sealed).map(|()| (value_type, sealed))
            }
        });
        let (value_type, bytes) =
            read.and_then(Result::ok).unwrap_or_else(|| (ValueType::MODULE, dump.into()));
        Content { deadline, value_type, bytes: bytes.into() }
    }

    pub fn decode(&self) -> Result<Value, String> {
        if self.value_type == ValueType::STRING {
            return Ok(Value::String(self.bytes.to_vec()));
        }
        let read = payload::read(&self.bytes, |it, source| types::load(it, source, &UNPACKED));
        read.ok_or("its payload is of an unknown version")?.map_err(|error| error.cause)
    }

    pub fn has_field_deadlines(&self) -> bool {
        (ValueType::HASH_2.0..=ValueType::HASH_LISTPACK_EX.0).contains(&self.value_type.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Missing,
    Extra,
    Value,
    Deadline,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Difference::Missing => "is missing from the target",
            Difference::Extra => "is only in the target",
            Difference::Value => "has another value",
            Difference::Deadline => "has another deadline",
        })
    }
}

/// Decides whether a copy is true.
#[derive(Clone, Copy)]
pub struct Judge {
    /// A key or field that is due by then may be gone from either end, and counts as absent.
    horizon: UnixMillis,
    /// By how many milliseconds two deadlines may differ.
    slack: u64,
}

impl Judge {
    /// How far apart clocks may be, and deadlines that were worked out from a time to live.
    const MARGIN: u64 = 1000;

    /// Call it after both ends have been read.
    pub fn at(now: UnixMillis, has_exact_deadlines: bool) -> Judge {
        let horizon = UnixMillis(now.0 + Judge::MARGIN as i64);
        Judge { horizon, slack: if has_exact_deadlines { 0 } else { Judge::MARGIN } }
    }

    pub fn compare(
        &self,
        original: Option<&Content>,
        copy: Option<&Content>,
    ) -> Option<Difference> {
        let [original, copy] =
            [original.filter(|it| self.lasts(it)), copy.filter(|it| self.lasts(it))];
        let (original, copy) = match (original, copy) {
            (None, None) => return None,
            (Some(_), None) => return Some(Difference::Missing),
            (None, Some(_)) => return Some(Difference::Extra),
            (Some(original), Some(copy)) => (original, copy),
        };
        let is_identical = (original.value_type, &original.bytes) == (copy.value_type, &copy.bytes);
        if !is_identical && self.digest(original).is_none_or(|it| Some(it) != self.digest(copy)) {
            return Some(Difference::Value);
        }
        match (original.deadline, copy.deadline) {
            (None, None) => None,
            (Some(first), Some(second)) if first.0.abs_diff(second.0) <= self.slack => None,
            _ => Some(Difference::Deadline),
        }
    }

    fn lasts(&self, content: &Content) -> bool {
        let is_spent = || self.digest(content) == Some(Digest::default());
        !(self.is_due(content.deadline) || content.has_field_deadlines() && is_spent())
    }

    fn is_due(&self, deadline: Option<UnixMillis>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.horizon)
    }

    /// `None` for a value that we cannot read.
    fn digest(&self, content: &Content) -> Option<Digest> {
        let value = content.decode().ok()?;
        let Some(hash) = View::<Hash>::of(value.borrow()) else {
            return Some(Digest::of_contents(value.borrow()));
        };
        let mut fields = Digest::default();
        hash.for_each(|field| {
            if !self.is_due(field.deadline) {
                let pair = Digest::default().then_element(field.name).then_element(field.value);
                fields.include(pair.then(field.deadline.map_or(0, |it| it.0).to_le_bytes()));
            }
        });
        Some(fields)
    }
}

#[cfg(test)]
mod tests {
    use slotraft_proto::rdb::Encoder;

    use super::*;

    /// A hash in Valkey's layout if any field has a deadline, and else in the oldest one.
    fn hash(fields: &[(&str, &str, i64)], deadline: Option<i64>) -> Option<Content<'static>> {
        let (mut out, is_timed) = (Encoder::default(), fields.iter().any(|field| field.2 >= 0));
        out.length(fields.len() as u64);
        for (name, value, deadline) in fields {
            [name, value].iter().for_each(|text| out.string(text.as_bytes()));
            out.raw(&deadline.to_le_bytes()[..if is_timed { 8 } else { 0 }]);
        }
        let value_type = if is_timed { ValueType::HASH_2 } else { ValueType::HASH };
        let bytes = payload::seal(value_type, |it| it.raw(out.bytes())).bytes().to_vec().into();
        Some(Content { deadline: deadline.map(UnixMillis), value_type, bytes })
    }

    #[test]
    fn only_values_and_deadlines_count() {
        let judge = Judge::at(UnixMillis(5000), true);
        let (a, b, due) = (("a", "1", -1), ("b", "2", -1), ("c", "3", 4000));
        for (original, copy, verdict) in [
            (hash(&[a, b], None), hash(&[b, a], None), None),
            (hash(&[a, due], None), hash(&[a], None), None),
            (hash(&[due], None), None, None),
            (hash(&[a], Some(4000)), None, None),
            (hash(&[a], Some(9000)), None, Some(Difference::Missing)),
            (hash(&[a], Some(4000)), hash(&[a], None), Some(Difference::Extra)),
            (hash(&[a], None), hash(&[("a", "2", -1)], None), Some(Difference::Value)),
            (
                hash(&[("a", "1", 9000)], None),
                hash(&[("a", "1", 9001)], None),
                Some(Difference::Value),
            ),
            (hash(&[a], Some(9000)), hash(&[a], Some(9001)), Some(Difference::Deadline)),
            (hash(&[a], Some(9000)), hash(&[a], None), Some(Difference::Deadline)),
        ] {
            assert_eq!(judge.compare(original.as_ref(), copy.as_ref()), verdict);
        }
    }
}
