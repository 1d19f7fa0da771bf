//! What a stream remembers of idempotent producers: the entry that each recent message became.
//!
//! A message is remembered until its entry's id is `duration` old, or its producer has sent `max_size`
//! later ones. Older ones are never shown, and a later `XADD` to the stream frees them. Each node
//! forgets by its own clock, so the log says which messages were duplicates.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use slotraft_proto::time::UnixMillis;
use xxhash_rust::xxh3::Xxh3Default;

use super::Id;
use super::layout::LaterLayout;
use crate::memory::extrapolate;

/// The least time between two passes over all of a stream's producers.
const SWEEP_MILLIS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// In seconds.
    pub duration: u64,
    /// For each producer.
    pub max_size: u64,
}

impl Limits {
    /// Those of a stream that states none, whatever this node's settings.
    pub const USUAL: Limits = Limits { duration: 100, max_size: 100 };
    pub const DURATIONS: RangeInclusive<u64> = 1..=86_400;
    pub const SIZES: RangeInclusive<u64> = 1..=10_000;

    fn is_recent(self, id: Id, now: UnixMillis) -> bool {
        id.ms.saturating_add(self.duration * 1000) > now.0 as u64
    }
}

#[derive(Clone)]
pub struct Producers {
    limits: Limits,
    /// How many messages were ever remembered.
    pub added: u64,
    /// How many were ever turned away.
    pub duplicates: u64,
    by_name: BTreeMap<Box<[u8]>, Producer>,
    swept: UnixMillis,
    _layout: LaterLayout,
}

/// Its name, and the entry that it became.
type Message = (Arc<[u8]>, Id);

#[derive(Clone, Default)]
struct Producer {
    entries: HashMap<Arc<[u8]>, Id>,
    oldest_first: VecDeque<Message>,
}

impl Producer {
    fn forget_while(&mut self, is_due: impl Fn(usize, Id) -> bool) {
        while let Some((message, id)) = self.oldest_first.front()
            && is_due(self.oldest_first.len(), *id)
        {
            self.entries.remove(message);
            self.oldest_first.pop_front();
        }
    }
}

impl Producers {
    pub fn new(limits: Limits) -> Box<Producers> {
        let (by_name, swept, _layout) = (BTreeMap::new(), UnixMillis(0), LaterLayout::new());
        Box::new(Producers { limits, added: 0, duplicates: 0, by_name, swept, _layout })
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Forgets every message, as Redis does.
    pub fn change_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.by_name.clear();
    }

    /// The entry that a message has already become.
    pub fn find(&self, producer: &[u8], message: &[u8], now: UnixMillis) -> Option<Id> {
        let id = *self.by_name.get(producer)?.entries.get(message)?;
        self.limits.is_recent(id, now).then_some(id)
    }

    pub fn remember(&mut self, name: &[u8], message: &[u8], id: Id) {
        let producer = match self.by_name.get_mut(name) {
            Some(producer) => producer,
            None => self.by_name.entry(name.into()).or_default(),
        };
        let message = Arc::<[u8]>::from(message);
        // It had grown too old, so it is near the front.
        if producer.entries.insert(message.clone(), id).is_some()
            && let Some(place) = producer.oldest_first.iter().position(|it| it.0 == message)
        {
            producer.oldest_first.remove(place);
        }
        producer.oldest_first.push_back((message, id));
        producer.forget_while(|len, _| len as u64 > self.limits.max_size);
    }

    /// Frees the messages that are too old, unless it has just done so.
    pub fn sweep(&mut self, now: UnixMillis) {
        if now.0.abs_diff(self.swept.0) >= SWEEP_MILLIS {
            self.swept = now;
            self.by_name.retain(|_, producer| {
                producer.forget_while(|_, id| !self.limits.is_recent(id, now));
                !producer.entries.is_empty()
            });
        }
    }

    /// How many messages are remembered, for each producer that has any.
    pub fn counts(&self, now: UnixMillis) -> impl Iterator<Item = usize> {
        let recent = move |Producer { oldest_first: all, .. }: &Producer| {
            all.len() - all.partition_point(|&(_, id)| !self.limits.is_recent(id, now))
        };
        self.by_name.values().map(recent).filter(|&count| count > 0)
    }

    /// About how many bytes it takes, judged by the first `samples` of each list.
    pub(super) fn footprint(&self, samples: usize) -> usize {
        // A message's name has two counts before it, and a place in both the map and the queue.
        let places = 2 * size_of::<usize>() + 2 * size_of::<Message>();
        let producers = self.iter().map(|(name, messages)| {
            let sizes = messages.iter().map(|(message, _)| (message.len() + places, 1));
            (size_of::<Producer>() + name.len() + extrapolate(sizes, samples, messages.len()), 1)
        });
        size_of::<Producers>() + extrapolate(producers, samples, self.by_name.len())
    }

    /// Each producer, with its messages from the oldest on.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &VecDeque<Message>)> {
        self.by_name.iter().map(|(name, producer)| (&**name, &producer.oldest_first))
    }
}

/// The name that `IDMPAUTO` gives a message, whatever the order of its pairs. It is Redis's, since
/// files hold it.
pub fn name_by_content<'a>(mut fields: impl Iterator<Item = &'a [u8]>) -> [u8; 16] {
    let (mut sums, mut xors) = ([0u64; 2], [0u64; 2]);
    while let Some((name, value)) = fields.next().zip(fields.next()) {
        let mut hasher = Xxh3Default::new();
        for part in [name, &(name.len() as u64).to_le_bytes(), value] {
            hasher.update(part);
        }
        let hash = hasher.digest128();
        for (half, word) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            sums[half] = sums[half].wrapping_add(word);
            xors[half] ^= word;
        }
    }
    let [low, high] = [0, 1].map(|half| u128::from(sums[half] ^ xors[1 - half].rotate_left(1)));
    (high << 64 | low).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_hidden_once_it_is_too_old_and_then_freed() {
        let mut producers = Producers::new(Limits { duration: 2, max_size: 10 });
        let [first, second, third] = [5000, 6000, 7000].map(|ms| Id { ms, seq: 0 });
        producers.remember(b"p", b"a", first);
        producers.remember(b"p", b"b", second);
        producers.remember(b"q", b"a", first);
        assert_eq!(producers.find(b"p", b"a", UnixMillis(6999)), Some(first));
        assert_eq!(producers.find(b"p", b"a", UnixMillis(7000)), None);
        assert_eq!(Vec::from_iter(producers.counts(UnixMillis(7000))), [1]);

        producers.remember(b"p", b"a", third);
        producers.sweep(UnixMillis(8000));
        let kept = Vec::from_iter(producers.iter().map(|(name, all)| (name, all.len())));
        assert_eq!(kept, [(&b"p"[..], 1)]);
        assert_eq!(producers.find(b"p", b"a", UnixMillis(8000)), Some(third));
    }
}
