//! Building a whole sorted set at once, from a file or as a command's result: members are gathered in
//! any order, and sorted one time.

use slotraft_proto::listpack::{self, Listpack};
use slotraft_proto::rdb::{ReadError, Source, ValueType};

use super::members::Members;
use super::{End, Item, MAX_PACKED_SIZE, SortedSet, packed, storable};
use crate::config::Config;
use crate::value::{Packing, Value};

/// The most that a listpack spends on a score and on framing a member.
const MAX_PAIR_OVERHEAD: usize = 40;

#[derive(Default)]
pub struct Draft {
    members: Members,
    has_negative_zero: bool,
}

impl Draft {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Gives a member the score that `decide` makes of the one it has so far. It must not be NaN.
    #[inline]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> f64) {
        let old = self.members.find(member);
        let score = decide(old.map(|(_, score)| score));
        self.has_negative_zero |= score == 0.0 && score.is_sign_negative();
        match old {
            Some((number, _)) => self.members.set_score(number, score),
            None => _ = self.members.insert(member, score),
        }
    }

    pub fn set(&mut self, member: &[u8], score: f64) {
        self.update(member, |_| score);
    }

    pub fn remove(&mut self, member: &[u8]) {
        if let Some((number, _)) = self.members.find(member) {
            self.members.remove(number);
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], f64)> {
        self.members.iter().map(|(_, record)| (record.member(), record.score()))
    }

    /// For a reply. Its scores stay as they were computed.
    pub fn into_sorted(self) -> SortedSet {
        SortedSet::ordering(self.members)
    }

    /// For a key, in the form that its size calls for.
    pub fn into_value(mut self, config: &Config) -> Value {
        if self.has_negative_zero {
            let scores = self.members.iter().map(|(number, record)| (number, record.score()));
            for (number, score) in Vec::from_iter(scores) {
                self.members.set_score(number, storable(score));
            }
        }
        let (len, set) = (self.len(), self.into_sorted());
        let lengths = || set.members().iter().map(|(_, record)| record.member().len());
        if len > config.zset_max_listpack_entries
            || lengths().any(|length| length > config.zset_max_listpack_value)
            || lengths().sum::<usize>() + len * MAX_PAIR_OVERHEAD > MAX_PACKED_SIZE
        {
            return Value::Large(Box::new(set));
        }
        let mut bytes = listpack::EMPTY.to_vec();
        set.walk(0..len, End::Min)
            .for_each(|(member, score)| packed::push(&mut bytes, member, score));
        Value::Packed(Packing::SortedSet, bytes)
    }
}

impl<'a> FromIterator<Item<'a>> for Draft {
    fn from_iter<I: IntoIterator<Item = Item<'a>>>(items: I) -> Draft {
        let mut draft = Draft::default();
        items.into_iter().for_each(|item| item.with_member(|it| draft.set(it, item.score())));
        draft
    }
}

pub const RDB_TYPES: &[ValueType] = &[
    ValueType::SORTED_SET,
    ValueType::SORTED_SET_2,
    ValueType::SORTED_SET_ZIPLIST,
    ValueType::SORTED_SET_LISTPACK,
];

pub fn load(
    value_type: ValueType,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    let mut draft = Draft::default();
    let mut add = |source: &Source<'_>, member: &[u8], score: Option<f64>| {
        let (before, score) = (draft.len(), score.filter(|score| !score.is_nan()));
        draft.set(member, score.ok_or_else(|| source.error("invalid score in a sorted set"))?);
        if draft.len() > before { Ok(()) } else { Err(source.error("repeated sorted set member")) }
    };
    let packed = match value_type {
        ValueType::SORTED_SET_LISTPACK => Some(source.listpack()?),
        ValueType::SORTED_SET_ZIPLIST => Some(source.ziplist()?),
        _ => None,
    };
    if let Some(bytes) = packed {
        let mut elements = Listpack::new(&bytes).iter();
        while let Some(member) = elements.next() {
            let score = elements.next().and_then(packed::read_score);
            member.with_bytes(|member| add(source, member, score))?;
        }
    } else {
        let mut member = vec![];
        for _ in 0..source.length()? {
            source.string(&mut member)?;
            let score = match value_type {
                ValueType::SORTED_SET => source.text_score()?,
                _ => Some(f64::from_le_bytes(source.array()?)),
            };
            add(source, &member, score)?;
        }
    }
    Ok(draft.into_value(config))
}
