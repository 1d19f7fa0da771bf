//! What only the roamer can do: operations on the whole keyspace.

use std::time::Instant;

use parking_lot::MutexGuard;
use slotraft_cluster::moves::Part;
use slotraft_proto::slot::{SLOT_COUNT, Slot};

use super::{Db, Locks, Mode, Shelf, SlotData};
use crate::table::Entry;

/// A `SCAN` cursor is a slot, and above it this many leading bits of a hash. The whole stays below
/// 2^53, which some clients need.
const CURSOR_HASH_BITS: u32 = 36;
/// How many slots with keys `RANDOMKEY` looks at. Weighing all would take 16,384 locks every time.
const SAMPLED_SLOTS: usize = 8;
const KEYS_PER_UNLINK: usize = 1024;

/// A slot that the roamer looks into.
enum Visit<'a> {
    Held(&'a SlotData),
    Passing(MutexGuard<'a, SlotData>),
}

impl Visit<'_> {
    fn part(&self) -> Part {
        match self {
            Visit::Held(data) => data.door.part(),
            Visit::Passing(data) => data.door.part(),
        }
    }

    fn shelf(&self, db: usize) -> Option<&Shelf> {
        match self {
            Visit::Held(data) => data.shown_shelf(db),
            Visit::Passing(data) => data.shown_shelf(db),
        }
    }
}

impl Db<'_> {
    /// Locks one slot for a moment, unless a transaction holds them all.
    fn visit(&self, slot: Slot) -> Visit<'_> {
        match &self.locks {
            Locks::Several(all, _) if all.len() == SLOT_COUNT => Visit::Held(&all[slot.index()].1),
            _ => Visit::Passing(self.keyspace.lock(slot)),
        }
    }

    /// Locks every slot until the command ends, which makes it atomic.
    pub fn hold_all(&mut self) {
        match &mut self.locks {
            Locks::Several(held, Some(_)) if held.is_empty() => {
                held.extend(Slot::all().map(|slot| (slot, self.keyspace.lock(slot))));
            }
            Locks::Several(held, Some(_)) if held.len() == SLOT_COUNT => {}
            _ => unreachable!("only a command without keys roams"),
        }
    }

    /// The number of keys, with those whose expiry is pending.
    pub fn key_count(&mut self) -> usize {
        self.hold_all();
        let (index, mut count) = (self.index, 0);
        self.locks.for_each(|data| count += data.shown_shelf(index).map_or(0, |it| it.table.len()));
        count
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&Entry)) {
        self.hold_all();
        let Locks::Several(held, _) = &self.locks else { return };
        let shelves = held.iter().filter_map(|(_, data)| data.shown_shelf(self.index));
        let entries = shelves.flat_map(|shelf| shelf.table.iter());
        entries.filter(|entry| !self.has_expired(entry)).for_each(&mut visit);
    }

    /// Visits about `count` keys from `cursor` on, and expires those that are due. Returns the next cursor,
    /// which is 0 at the end.
    pub fn scan(&mut self, cursor: u64, count: usize, mut visit: impl FnMut(&Entry)) -> u64 {
        let mut due = vec![];
        let next = self.walk(cursor, count, |entry| match self.has_expired(entry) {
            true => due.push(entry.key().to_vec()),
            false => visit(entry),
        });
        let office = self.locks.access();
        for key in due {
            let slot = Slot::of_key(&key);
            if self.access_to(slot).is_none() {
                self.reach(Some(slot), Instant::now());
            }
            if self.access_to(slot) == Some(office) {
                self.untouched(|db| db.find(&key));
            }
        }
        next
    }

    fn walk(&self, cursor: u64, mut count: usize, mut visit: impl FnMut(&Entry)) -> u64 {
        let slot_bits = SLOT_COUNT.ilog2();
        let mut hash = cursor >> slot_bits << (64 - CURSOR_HASH_BITS);
        for slot in Slot::all().skip(cursor as usize % SLOT_COUNT) {
            if let Some(shelf) =
                self.visit(slot).shelf(self.index).filter(|it| !it.table.is_empty())
                && let Some(next) = shelf.table.scan(hash, &mut count, &mut visit)
            {
                return (next >> (64 - CURSOR_HASH_BITS) << slot_bits) | slot.index() as u64;
            }
            hash = 0;
        }
        0
    }

    /// Any key. It is picked evenly among the keys of a few slots, which are taken in a random order.
    pub fn random_key(&self) -> Option<Vec<u8>> {
        let mut rng = fastrand::Rng::new();
        // An odd stride reaches every slot.
        let (start, stride) = (rng.usize(..SLOT_COUNT), rng.usize(..SLOT_COUNT) | 1);
        let slots = (0..SLOT_COUNT)
            .filter_map(|step| Slot::new(((start + step * stride) % SLOT_COUNT) as i64));
        let picks = slots.filter_map(|slot| {
            let data = self.visit(slot);
            let table = &data.shelf(self.index).filter(|it| !it.table.is_empty())?.table;
            let guess = table.at(table.random(&mut rng)?);
            let entry = [guess].into_iter().chain(table.iter()).find(|it| !self.has_expired(it))?;
            Some((entry.key().to_vec(), table.len()))
        });
        let (mut chosen, mut total) = (None, 0);
        for (key, weight) in picks.take(SAMPLED_SLOTS) {
            total += weight;
            if fastrand::usize(..total) < weight {
                chosen = Some(key);
            }
        }
        chosen
    }

    /// An importing slot counts as empty. `--cluster fix` takes a node that has keys for a second owner,
    /// and would have each side serve the whole slot in turn; this way it finishes the move instead.
    pub fn count_in_slot(&self, slot: Slot) -> usize {
        let data = self.visit(slot);
        let shelf = data.shelf(self.index).filter(|_| !matches!(data.part(), Part::Importing(_)));
        shelf.map_or(0, |shelf| shelf.table.len())
    }

    pub fn for_each_in_slot(&self, slot: Slot, most: usize, visit: impl FnMut(&Entry)) {
        if let Some(shelf) = self.visit(slot).shelf(self.index) {
            shelf.table.iter().take(most).for_each(visit);
        }
    }

    /// Empties the selected database. Its memory is freed in the background.
    pub fn flush(&mut self) {
        let selected = self.index;
        self.flush_where(|db| db == selected);
    }

    pub fn flush_all(&mut self) {
        self.flush_where(|_| true);
    }

    /// Exchanges two databases' shelves, and so their deadlines too. Observers stay where they are.
    pub fn swap(&mut self, first: usize, second: usize) {
        if first == second {
            return;
        }
        self.hold_all();
        let ready = &mut self.journal.ready;
        let mut notify = |data: &mut SlotData| {
            data.notify_present(first, ready);
            data.notify_present(second, ready);
        };
        self.locks.for_each(|data| {
            if data.shelves().any(|(db, _)| db == first || db == second) {
                notify(data);
                let moved = std::mem::take(data.shelf_mut(first));
                *data.shelf_mut(first) = std::mem::replace(data.shelf_mut(second), moved);
                notify(data);
            }
        });
        self.keyspace.capture.lock().note_swap(first, second);
        self.invalidate_all();
        self.count_changes(1);
    }

    fn flush_where(&mut self, is_flushed: impl Fn(usize) -> bool) {
        self.hold_all();
        let spares_staged = self.log_flush_around_staged_keys();
        let (keyspace, mut garbage, mut count) = (self.keyspace, vec![], 0);
        self.locks.for_each(|data| {
            if spares_staged && is_staged(data) {
                return;
            }
            for db in Vec::from_iter(data.shelves().map(|(db, _)| db).filter(|&db| is_flushed(db)))
            {
                data.notify_present(db, &mut self.journal.ready);
                let shelf = std::mem::take(data.shelf_mut(db));
                count += shelf.table.len();
                match data.unsaved {
                    true => keyspace.capture.lock().adopt(db, shelf, data.parity),
                    false => garbage.push(shelf),
                }
            }
            data.shed_empty_shelves();
        });
        keyspace.reclaimer.free(garbage);
        self.invalidate_all();
        self.count_changes(count);
    }

    /// Keys that are arriving by an atomic move are still their source's, and a flush here must spare
    /// them. No replay of `FLUSHALL` would, so if there are any, the others are logged one by one.
    fn log_flush_around_staged_keys(&mut self) -> bool {
        let mut has_staged = false;
        self.locks
            .for_each(|data| has_staged |= is_staged(data) && data.shelves().next().is_some());
        if !has_staged || !matches!(self.mode(), Mode::Primary(_)) {
            return false;
        }
        self.log_as(&[b"SELECT", b"0"]);
        self.locks.for_each(|data| {
            for (_, shelf) in data.shelves().filter(|_| !is_staged(data)) {
                for keys in
                    Vec::from_iter(shelf.table.iter().map(Entry::key)).chunks(KEYS_PER_UNLINK)
                {
                    self.journal.record(&[&[&b"UNLINK"[..]], keys].concat());
                }
            }
        });
        true
    }
}

fn is_staged(data: &SlotData) -> bool {
    matches!(data.door.part(), Part::Staging(_))
}
