//! A command's view of the data: the selected database, in the slots that were locked for it.
//!
//! [`Db`] does the chores that no handler should have to remember: it expires keys, keeps the deadline
//! index, saves old values for a running snapshot, raises events, and logs. A command that changed data
//! is logged as it was received, unless it calls [`Db::log_as`].

use slotraft_cluster::Shard;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use super::events::Edited;
use super::{Event, Journal, Keyspace, Locks, Shelf, SlotData, Timer};
use crate::blocking::Wait;
use crate::config::Config;
use crate::snapshot::Capture;
use crate::table::{self, Entry, Place, Usage};
use crate::value::Kind;

const UNDECLARED: &str = "a command touches only the keys that it declares";

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// A key past its deadline is deleted when it is met, and changes go to this shard's log.
    Primary(&'a Shard),
    /// Such a key is hidden, and stays until the primary deletes it.
    Replica,
    /// The log is being applied. Deadlines mean nothing, since the log holds each expiry.
    Replay,
}

/// What a write does to a key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Never,
    Keep,
    At(UnixMillis),
}

impl Expiry {
    /// The deadline after the write, from the one before.
    #[inline]
    pub fn applied_to(self, old: Option<UnixMillis>) -> Option<UnixMillis> {
        match self {
            Expiry::Never => None,
            Expiry::Keep => old,
            Expiry::At(deadline) => Some(deadline),
        }
    }
}

/// The circumstances that a command runs in.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub keyspace: &'a Keyspace,
    pub config: &'a Config,
    pub mode: Mode<'a>,
    pub now: UnixMillis,
}

pub struct Db<'a> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) locks: Locks<'a>,
    pub(super) index: usize,
    pub(super) journal: &'a mut Journal,
    config: &'a Config,
    mode: Mode<'a>,
    now: UnixMillis,
    pub(super) changed: bool,
    pub(super) logged: bool,
    pub(super) in_transaction: bool,
    raises_events: bool,
    /// The hash of the key whose use this command has counted last.
    pub(super) last_used: Option<u64>,
}

impl<'a> Db<'a> {
    #[inline]
    pub fn new(
        context: Context<'a>,
        locks: Locks<'a>,
        index: usize,
        journal: &'a mut Journal,
    ) -> Db<'a> {
        let Context { keyspace, config, mode, now } = context;
        Db {
            keyspace,
            locks,
            index,
            journal,
            config,
            mode,
            now,
            changed: false,
            logged: false,
            in_transaction: false,
            last_used: None,
            raises_events: !config.notify_keyspace_events.is_empty(),
        }
    }

    /// This node's settings. A replica's may differ, so they must not decide what a command does to the
    /// data, only how that is stored.
    #[inline]
    pub fn config(&self) -> &'a Config {
        self.config
    }

    #[inline]
    pub fn mode(&self) -> Mode<'a> {
        self.mode
    }

    #[inline]
    pub fn raises_events(&self) -> bool {
        self.raises_events
    }

    /// Raises no more events: for data that only changes its place, as when a snapshot is loaded.
    pub fn silence(&mut self) {
        self.raises_events = false;
    }

    /// `proto-max-bulk-len`, which no command may grow a string beyond. Replay has no limit: the primary
    /// has already decided.
    pub fn max_string(&self) -> usize {
        if self.replays_own_log() { usize::MAX } else { self.config.proto_max_bulk_len }
    }

    /// The time at which the whole command happens.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// Whether a key that is given this deadline should be deleted instead. Never during replay.
    pub fn is_due(&self, deadline: UnixMillis) -> bool {
        deadline <= self.now && !matches!(self.mode, Mode::Replay)
    }

    #[inline]
    pub(super) fn has_expired(&self, entry: &Entry) -> bool {
        entry.deadline().is_some_and(|it| it < self.now && !matches!(self.mode, Mode::Replay))
    }

    /// Looks a key up for reading, which counts as a hit or a miss.
    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.find(key);
        self.count_lookup(found, key);
        self.entry(found)
    }

    #[inline]
    pub(super) fn count_lookup(&mut self, found: Found, key: &[u8]) {
        if found.place.is_some() {
            self.journal.tally.hits += 1;
        } else {
            self.journal.tally.misses += 1;
            self.raise(Event::KeyMiss, key);
        }
    }

    /// Looks a key up on the way to writing it, which counts as neither.
    #[inline]
    pub fn peek(&mut self, key: &[u8]) -> Option<&Entry> {
        let found = self.find(key);
        self.entry(found)
    }

    /// Stores a string, whatever the key held.
    #[inline]
    pub fn set(&mut self, key: &[u8], string: &[u8], expiry: Expiry, event: Event) {
        let found = self.find(key);
        if self.raises_events {
            self.announce_store(found, key, Kind::String, event);
        }
        self.store(found, key, expiry, |old, deadline| match old {
            Some(old) => old.overwrite(None, string, deadline),
            None => Some(Entry::new(key, None, string, deadline)),
        });
    }

    /// `write` changes the old entry and returns what it displaced or, if there is none, returns a new one.
    #[inline]
    pub(super) fn store(
        &mut self,
        found: Found,
        key: &[u8],
        expiry: Expiry,
        write: impl FnOnce(Option<&mut Entry>, Option<UnixMillis>) -> Option<Entry>,
    ) {
        let old = self.entry(found).and_then(Entry::deadline);
        let new = expiry.applied_to(old);
        match (write(found.place.map(|place| self.entry_mut(found, place)), new), found.place) {
            (Some(displaced), Some(_)) => {
                let (old, new) = (Timer::Fields.of(&displaced), self.field_deadline(found));
                self.reindex(Timer::Fields, found, key, old, new);
                self.keyspace.reclaimer.free_entry(displaced);
            }
            (Some(created), None) => drop(self.insert(found, created)),
            (None, _) => {}
        }
        self.reindex(Timer::Key, found, key, old, new);
        self.note_changes(found, key, 1);
    }

    /// Returns whether the key exists.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<UnixMillis>) -> bool {
        let found = self.find(key);
        let Some(place) = found.place else { return false };
        let entry = self.entry_mut(found, place);
        let old = entry.deadline();
        entry.set_deadline(deadline);
        self.reindex(Timer::Key, found, key, old, deadline);
        self.note_changes(found, key, 1);
        self.raise(if deadline.is_some() { Event::Expire } else { Event::Persist }, key);
        true
    }

    /// Returns whether the key existed.
    pub fn remove(&mut self, key: &[u8], event: Event) -> bool {
        let found = self.find(key);
        let Some(place) = found.place else { return false };
        let entry = self.take(found, place);
        self.keyspace.reclaimer.free_entry(entry);
        self.note_changes(found, key, 1);
        self.raise(event, key);
        true
    }

    /// Makes the command wait, and its reply the one for a timeout. In a transaction it is answered at
    /// once instead, and this returns false.
    pub fn wait_for(&mut self, wait: Wait) -> bool {
        self.journal.wait =
            (!self.in_transaction && !matches!(self.mode, Mode::Replay)).then(|| Box::new(wait));
        self.is_waiting()
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.journal.wait.is_some()
    }

    pub fn take_wait(&mut self) -> Option<Wait> {
        self.journal.wait.take().map(|wait| *wait)
    }

    /// What a key holds, whatever its deadline.
    pub fn kind_of(&self, key: &[u8]) -> Option<Kind> {
        Some(self.entry(self.locate(key))?.value().kind())
    }

    #[inline]
    pub(super) fn note_edit(&mut self, edited: Edited, count: usize, key: &[u8], event: Event) {
        self.note_changes(edited.found, key, count);
        if self.raises_events {
            self.announce_edit(edited, key, &[event], &[]);
        }
    }

    #[inline]
    pub(super) fn note_changes(&mut self, found: Found, key: &[u8], count: usize) {
        self.count_changes(count);
        self.touch_changed(found);
        self.notify_observers(found);
        self.invalidate(found, key, true);
    }

    #[inline]
    pub(super) fn count_changes(&mut self, count: usize) {
        self.changed = true;
        self.journal.tally.changes += count as u64;
    }

    /// For a command whose two edits are one change to `save` rules and `INFO`.
    pub fn discount_change(&mut self) {
        self.journal.tally.changes -= 1;
    }

    #[inline]
    pub(super) fn data(&mut self, found: Found) -> &mut SlotData {
        match &mut self.locks {
            Locks::One(data) => data,
            Locks::Several(held, _) => &mut held[found.lock].1,
        }
    }

    #[inline]
    fn shelf(&self, lock: usize) -> Option<&Shelf> {
        match &self.locks {
            Locks::One(data) => data.shelf(self.index),
            Locks::Several(held, _) => held[lock].1.shelf(self.index),
        }
    }

    #[inline]
    pub(super) fn entry(&self, found: Found) -> Option<&Entry> {
        Some(self.shelf(found.lock)?.table.at(found.place?))
    }

    #[inline]
    pub(super) fn field_deadline(&self, found: Found) -> Option<UnixMillis> {
        Timer::Fields.of(self.entry(found)?)
    }

    /// Looks a key up, whatever its deadline.
    #[inline(always)]
    pub(super) fn locate(&self, key: &[u8]) -> Found {
        let lock = match &self.locks {
            Locks::One(data) => {
                debug_assert!(self.keyspace.is_slot_of(data, key), "{UNDECLARED}");
                0
            }
            Locks::Several(held, _) => {
                held.binary_search_by_key(&Slot::of_key(key), |(slot, _)| *slot).expect(UNDECLARED)
            }
        };
        let hash = table::hash(key);
        Found { lock, hash, place: self.shelf(lock).and_then(|shelf| shelf.table.find(hash, key)) }
    }

    #[inline(always)]
    pub(super) fn find(&mut self, key: &[u8]) -> Found {
        let mut found = self.locate(key);
        let deadline = self.entry(found).and_then(Entry::deadline);
        if deadline.is_some_and(|deadline| deadline < self.now) {
            found.place = found.place.filter(|&place| self.outlives_deadline(found, place));
        }
        self.touch(found);
        found
    }

    #[cold]
    fn outlives_deadline(&mut self, found: Found, place: Place) -> bool {
        if let Mode::Primary(_) = self.mode {
            self.expire(found.lock, found.hash, place);
        }
        matches!(self.mode, Mode::Replay)
    }

    /// An expiry is a write, but not the command's own: it does not make the command be logged.
    pub(super) fn expire(&mut self, lock: usize, hash: u64, place: Place) {
        let entry = self.discard(lock, hash, place, Event::Expired);
        self.journal.tally.expired += 1;
        self.keyspace.reclaimer.free_entry(entry);
    }

    pub(super) fn discard(&mut self, lock: usize, hash: u64, place: Place, event: Event) -> Entry {
        let found = Found { lock, hash, place: Some(place) };
        let entry = self.take(found, place);
        self.notify_observers(found);
        self.invalidate(found, entry.key(), false);
        self.record(&[b"DEL", entry.key()]);
        self.raise(event, entry.key());
        entry
    }

    /// The way to every change of an entry: a running snapshot gets its old form first.
    #[inline]
    pub(super) fn entry_mut(&mut self, found: Found, place: Place) -> &mut Entry {
        let (index, capture) = (self.index, &self.keyspace.capture);
        let data = self.data(found);
        let parity = data.parity;
        let entry = data.shelf_mut(index).table.at_mut(place);
        if entry.parity() != parity {
            Capture::preserve(capture, index, entry, parity);
        }
        entry
    }

    pub(super) fn insert(&mut self, found: Found, mut entry: Entry) -> Place {
        self.reindex(Timer::Fields, found, entry.key(), None, Timer::Fields.of(&entry));
        entry.set_usage(Usage::at(self.now));
        self.last_used = Some(found.hash);
        let index = self.index;
        let data = self.data(found);
        entry.set_parity(data.parity);
        data.shelf_mut(index).table.insert(found.hash, entry)
    }

    pub(super) fn take(&mut self, found: Found, place: Place) -> Entry {
        self.entry_mut(found, place);
        let index = self.index;
        let entry = self.data(found).shelf_mut(index).table.remove(place);
        for timer in [Timer::Key, Timer::Fields] {
            self.reindex(timer, found, entry.key(), timer.of(&entry), None);
        }
        entry
    }

    #[inline]
    pub(super) fn reindex(
        &mut self,
        timer: Timer,
        found: Found,
        key: &[u8],
        old: Option<UnixMillis>,
        new: Option<UnixMillis>,
    ) {
        if old != new {
            let index = self.index;
            self.data(found).shelf_mut(index).reindex(timer, found.hash, old, new);
            if let Some(new) = new.filter(|&new| old.is_none_or(|old| new < old)) {
                self.keyspace.note_deadline(Slot::of_key(key), new);
            }
        }
    }
}

/// The outcome of looking a key up.
#[derive(Clone, Copy)]
pub(super) struct Found {
    /// Which of the held slots it belongs to.
    lock: usize,
    pub hash: u64,
    pub place: Option<Place>,
}
