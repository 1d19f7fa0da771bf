//! Named values that the server wants on every node, such as settings. This crate does not look inside.
//!
//! An edit names the state that it was made from, so of two that race one is refused, and it is harmless to
//! repeat.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Of names and values together. A topology travels as one message.
const MAX_SIZE: usize = 1 << 20;
/// Raft sends up to 300 entries as one message.
const MAX_EDIT_SIZE: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    /// How many edits have been made.
    pub version: u64,
    /// That of the last one.
    stamp: u64,
    pub entries: Arc<BTreeMap<String, Entry>>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// That of the edit which wrote it. It is random, so it differs between clusters too.
    stamp: u64,
    pub value: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    after: u64,
    stamp: u64,
    /// `None` deletes one.
    entries: BTreeMap<String, Option<Entry>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Conflict {
    #[error("Something else was shared at the same moment: try again")]
    Outdated,
    #[error("One change may share at most {} KB", MAX_EDIT_SIZE >> 10)]
    EditTooLarge,
    #[error("A cluster may share at most {} KB: unset what it no longer needs", MAX_SIZE >> 10)]
    Full,
}

/// A value may be confidential, and changes are logged.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.value.len())
    }
}

impl Shared {
    /// An edit that this state would accept.
    pub fn edit(&self, values: BTreeMap<String, Option<Bytes>>) -> Result<Edit, Conflict> {
        let size = values.iter().map(|(name, it)| name.len() + it.as_ref().map_or(0, Bytes::len));
        if size.sum::<usize>() > MAX_EDIT_SIZE {
            return Err(Conflict::EditTooLarge);
        }
        let stamp = fastrand::u64(1..);
        let stamped =
            |(name, value): (_, Option<_>)| (name, value.map(|value| Entry { stamp, value }));
        let edit =
            Edit { after: self.stamp, stamp, entries: values.into_iter().map(stamped).collect() };
        self.clone().apply(&edit).map(|()| edit)
    }

    pub(crate) fn apply(&mut self, edit: &Edit) -> Result<(), Conflict> {
        if edit.stamp == self.stamp {
            return Ok(());
        } else if edit.after != self.stamp {
            return Err(Conflict::Outdated);
        }
        let mut entries = BTreeMap::clone(&self.entries);
        for (name, entry) in &edit.entries {
            match entry {
                Some(entry) => entries.insert(name.clone(), entry.clone()),
                None => entries.remove(name),
            };
        }
        if entries.iter().map(|(name, it)| name.len() + it.value.len()).sum::<usize>() > MAX_SIZE {
            return Err(Conflict::Full);
        }
        *self = Shared { version: self.version + 1, stamp: edit.stamp, entries: entries.into() };
        Ok(())
    }

    /// When clusters merge, the one that stays keeps its own values, unless it has none. Which one stays
    /// is not the operator's choice, and a fresh node must not strip a cluster of its users.
    pub(crate) fn inherit(&mut self, other: &Shared) {
        if self.entries.is_empty() {
            self.clone_from(other);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(shared: &Shared, name: usize, size: usize) -> Result<Edit, Conflict> {
        shared.edit([(name.to_string(), Some(vec![b'x'; size].into()))].into())
    }

    #[test]
    fn an_edit_applies_once_and_only_to_the_state_that_it_was_made_from() {
        let mut shared = Shared::default();
        let [first, rival] = [1, 2].map(|name| set(&shared, name, 3).unwrap());
        assert_eq!([&first, &first].map(|it| shared.apply(it)), [Ok(()), Ok(())]);
        assert_eq!(shared.apply(&rival), Err(Conflict::Outdated));
        assert_eq!(
            (shared.version, format!("{:?}", shared.entries)),
            (1, r#"{"1": 3 bytes}"#.into())
        );

        shared.apply(&shared.edit([("1".into(), None)].into()).unwrap()).unwrap();
        assert_eq!(shared.apply(&first), Err(Conflict::Outdated));
        assert!(shared.entries.is_empty());
    }

    #[test]
    fn sizes_are_bounded() {
        let mut shared = Shared::default();
        assert_eq!(set(&shared, 0, MAX_EDIT_SIZE), Err(Conflict::EditTooLarge));
        for name in 0..MAX_SIZE / MAX_EDIT_SIZE {
            shared.apply(&set(&shared, name, MAX_EDIT_SIZE - 2).unwrap()).unwrap();
        }
        assert_eq!(set(&shared, 99, 100), Err(Conflict::Full));
    }
}
