//! The deadlines of one table's keys, in order, so that expiry is on time instead of sampled.
//!
//! A sorted array cut into chunks: 12 bytes a key plus a fifth for growth, where a `BTreeSet` fed in
//! ascending order takes over twice that. A key is named by its hash, which survives every move of its entry.

use std::collections::VecDeque;

use slotraft_proto::time::UnixMillis;

use super::{Entry, Place, Table};

/// With the one more that splits it, a chunk fills 2 KB.
const MAX_CHUNK: usize = 169;

/// Enough until the year 2527. Later deadlines are filed there, since their order cannot matter yet.
const DEADLINE_BITS: u32 = 44;
const HASH_BITS: u32 = 96 - DEADLINE_BITS;

/// A deadline, and below it the leading bits of the hash of the key that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item([u32; 3]);

impl Item {
    fn new(deadline: UnixMillis, hash: u64) -> Item {
        let deadline = deadline.0.clamp(0, (1 << DEADLINE_BITS) - 1) as u128;
        let bits = (deadline << HASH_BITS) | u128::from(hash >> (64 - HASH_BITS));
        Item([64, 32, 0].map(|shift| (bits >> shift) as u32))
    }

    fn bits(self) -> u128 {
        self.0.iter().fold(0, |bits, &word| (bits << 32) | u128::from(word))
    }

    fn deadline(self) -> UnixMillis {
        UnixMillis((self.bits() >> HASH_BITS) as i64)
    }

    fn hash_prefix(self) -> u64 {
        (self.bits() as u64) << (64 - HASH_BITS)
    }

    fn find_in(
        self,
        table: &Table,
        deadline_of: impl Fn(&Entry) -> Option<UnixMillis>,
    ) -> (Place, u64) {
        let mut hash = 0;
        let place = table.find_by(self.hash_prefix(), |entry| {
            hash = super::hash(entry.key());
            deadline_of(entry).is_some_and(|deadline| Item::new(deadline, hash) == self)
        });
        (place.expect("every indexed deadline has its entry"), hash)
    }
}

#[derive(Default)]
pub struct Deadlines {
    /// None is empty.
    chunks: VecDeque<Vec<Item>>,
    len: usize,
    sum: u128,
}

impl Deadlines {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Of all the deadlines, in milliseconds.
    pub fn sum(&self) -> u128 {
        self.sum
    }

    pub fn earliest(&self) -> Option<UnixMillis> {
        self.first().map(Item::deadline)
    }

    fn first(&self) -> Option<Item> {
        Some(self.chunks.front()?[0])
    }

    /// The entry with the earliest deadline, and its hash. `deadline_of` gives what was indexed.
    pub fn first_in(
        &self,
        table: &Table,
        deadline_of: impl Fn(&Entry) -> Option<UnixMillis>,
    ) -> Option<(Place, u64)> {
        Some(self.first()?.find_in(table, deadline_of))
    }

    /// The keys of up to `count` neighbouring deadlines, from anywhere.
    pub fn sample<'a>(
        &'a self,
        table: &'a Table,
        count: usize,
        rng: &mut fastrand::Rng,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let number = rng.usize(..self.chunks.len().max(1));
        let skipped = self.chunks.get(number).map_or(0, |chunk| rng.usize(..chunk.len()));
        let items = self.chunks.range(number..).chain(&self.chunks).flatten().skip(skipped);
        items.take(count.min(self.len)).map(|item| table.at(item.find_in(table, Entry::deadline).0))
    }

    /// About how many bytes it takes.
    pub fn footprint(&self) -> usize {
        self.len * size_of::<Item>() * 6 / 5
    }

    pub fn count_before(&self, time: UnixMillis) -> usize {
        let counts =
            self.chunks.iter().map(|chunk| chunk.partition_point(|item| item.deadline() < time));
        counts.take_while(|&count| count > 0).sum()
    }

    /// Keeps in step with a change to one entry's deadline.
    #[inline]
    pub fn update(&mut self, hash: u64, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        if let Some(new) = new.filter(|&new| Some(new) != old) {
            self.insert(Item::new(new, hash));
        }
        if let Some(old) = old.filter(|&old| Some(old) != new) {
            self.remove(Item::new(old, hash));
        }
    }

    /// The first chunk that does not end before `item`, or else the last.
    fn chunk_for(&self, item: Item) -> usize {
        let before = self.chunks.partition_point(|chunk| chunk[chunk.len() - 1] < item);
        before.min(self.chunks.len().saturating_sub(1))
    }

    fn insert(&mut self, item: Item) {
        self.len += 1;
        self.sum += item.deadline().0 as u128;
        let number = self.chunk_for(item);
        let Some(chunk) = self.chunks.get_mut(number) else {
            self.chunks.reserve_exact(1);
            return self.chunks.push_back(vec![item]);
        };
        let index = match chunk.last() {
            Some(&last) if last <= item => chunk.len(),
            _ => chunk.partition_point(|&other| other < item),
        };
        // Deadlines mostly arrive in order, and then each chunk is left full.
        if index == MAX_CHUNK {
            return self.chunks.insert(number + 1, vec![item]);
        }
        if chunk.len() == chunk.capacity() {
            let mut capacities = super::good_sizes().map(|bytes| bytes / size_of::<Item>());
            let capacity = capacities.find(|&it| it > chunk.len()).expect("the sizes have no end");
            chunk.reserve_exact(capacity - chunk.len());
        }
        chunk.insert(index, item);
        if chunk.len() > MAX_CHUNK {
            let upper = chunk.split_off(MAX_CHUNK / 2);
            chunk.shrink_to_fit();
            self.chunks.insert(number + 1, upper);
        }
    }

    fn remove(&mut self, item: Item) {
        let number = self.chunk_for(item);
        let chunk = &mut self.chunks[number];
        chunk.remove(chunk.binary_search(&item).expect("every deadline is indexed"));
        self.len -= 1;
        self.sum -= item.deadline().0 as u128;
        if chunk.is_empty() {
            self.chunks.remove(number);
        } else if chunk.len() * 3 < chunk.capacity() {
            chunk.shrink_to(chunk.len() * 3 / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_what_is_left_in_order() {
        let (mut rng, mut deadlines, mut model) =
            (fastrand::Rng::with_seed(3), Deadlines::default(), vec![]);
        for step in 0..20_000 {
            let item = Item::new(
                UnixMillis(if rng.bool() { step } else { rng.i64(0..50) }),
                rng.u64(..20) << 59,
            );
            deadlines.insert(item);
            model.push(item);
            if rng.u8(..3) == 0 {
                deadlines.remove(model.swap_remove(rng.usize(..model.len())));
            }
        }
        model.sort();
        assert_eq!(deadlines.len(), model.len());
        for item in model {
            assert_eq!(deadlines.first(), Some(item));
            deadlines.remove(item);
        }
        assert_eq!(deadlines.first(), None);
    }
}
