//! Who has subscribed to what. The subscribers are this node's clients, or other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ahash::HashMap;
use slotraft_proto::glob;

pub type Name = Arc<[u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    /// A channel that lives in a slot, as a key does.
    Shard,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Channel, Kind::Pattern, Kind::Shard];
}

pub struct Index<T> {
    /// By kind and name, and then by the subscriber's id.
    topics: [HashMap<Name, BTreeMap<u64, T>>; 3],
    names: HashMap<u64, [BTreeSet<Name>; 3]>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Index { topics: Default::default(), names: HashMap::default() }
    }
}

impl<T> Index<T> {
    /// Returns whether the name had no subscriber before.
    pub fn add(&mut self, id: u64, subscriber: T, kind: Kind, name: &[u8]) -> bool {
        let entry = self.topics[kind as usize].entry(name.into());
        self.names.entry(id).or_default()[kind as usize].insert(entry.key().clone());
        let subscribers = entry.or_default();
        subscribers.insert(id, subscriber).is_none() && subscribers.len() == 1
    }

    /// Returns whether that was the name's last subscriber.
    pub fn remove(&mut self, id: u64, kind: Kind, name: &[u8]) -> bool {
        let Some(names) = self.names.get_mut(&id) else { return false };
        if !names[kind as usize].remove(name) {
            return false;
        } else if names.iter().all(BTreeSet::is_empty) {
            self.names.remove(&id);
        }
        let topics = &mut self.topics[kind as usize];
        let subscribers = topics.get_mut(name).expect("both maps hold each subscription");
        subscribers.remove(&id);
        subscribers.is_empty() && topics.remove(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn names_of(&self, id: u64, kind: Kind) -> Vec<Name> {
        self.names.get(&id).into_iter().flat_map(|names| &names[kind as usize]).cloned().collect()
    }

    pub fn count_of(&self, id: u64, kind: Kind) -> usize {
        self.names.get(&id).map_or(0, |names| names[kind as usize].len())
    }

    pub fn names(&self, kind: Kind) -> impl ExactSizeIterator<Item = &Name> {
        self.topics[kind as usize].keys()
    }

    pub fn subscribers(&self, kind: Kind, name: &[u8]) -> impl ExactSizeIterator<Item = &T> {
        self.topics[kind as usize].get(name).map(BTreeMap::values).unwrap_or_default()
    }

    /// The groups of subscribers that a message reaches, each with the pattern that matched, if any.
    #[inline]
    pub fn audience<'a>(
        &'a self,
        kind: Kind,
        channel: &'a [u8],
    ) -> impl Iterator<Item = (Option<&'a Name>, &'a BTreeMap<u64, T>)> {
        let patterns = (kind == Kind::Channel).then_some(&self.topics[Kind::Pattern as usize]);
        let matching = patterns.into_iter().flatten().filter(|(it, _)| glob::matches(it, channel));
        let named = self.topics[kind as usize].get(channel).map(|group| (None, group));
        named.into_iter().chain(matching.map(|(pattern, group)| (Some(pattern), group)))
    }
}
