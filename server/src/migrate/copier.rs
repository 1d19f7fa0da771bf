//! Copying slots while clients go on writing to them.
//!
//! Slots are walked in turn, in hash order, a few keys for each hold of the lock. The copier also reads the
//! shard's log, and is up to date with it at every step, so it knows for each logged command which of
//! its keys had been copied. If all had, the command follows them; if none had, the walk will see its
//! result; otherwise those that had are copied again.
//!
//! A huge value waits for the end of its slot's walk, and then goes in pieces while its writers are held.
//! Once one is waiting, the rest of the value is written to memory at full speed, whatever the target's.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use parking_lot::MutexGuard;
use slotraft_cluster::Tap;
use slotraft_cluster::moves::{self, Fault, Move, Parcel, Ticket};
use slotraft_proto::request;
use slotraft_proto::slot::{Slot, SlotSet};

use super::Data;
use super::entries::{Effect, Words, for_each_effect, write_restore};
use super::pieces::{PIECE_SIZE, Place, write_piece};
use crate::command::Flag;
use crate::keyspace::SlotData;
use crate::table::{self, Entry};
use crate::value::ValueRef;

const PARCEL_SIZE: usize = 256 << 10;
const KEYS_PER_STEP: usize = 256;
/// A large value with no more parts than this is copied whole.
const FEW_PARTS: usize = 16;
/// After this many copies of a slot's huge values were wasted, the rest are made in one hold of its lock.
const MAX_WASTED: u32 = 3;
/// The attempt fails if writes outrun the target by this many bytes of log, which are kept in memory.
const MAX_LAG: u64 = 1 << 30;

pub struct Copier {
    data: Data,
    ticket: Ticket,
    slots: SlotSet,
    tap: Tap,
    /// The slots after the one that is being walked.
    ahead: std::vec::IntoIter<Slot>,
    walk: Option<Walk>,
    out: Outbox,
}

struct Walk {
    slot: Slot,
    /// Keys with a lower hash have been copied, unless they are listed below. `None` at the end.
    cursor: Option<u64>,
    /// Keys to copy again at the next step.
    stale: BTreeSet<Bytes>,
    huge: BTreeSet<Bytes>,
    /// The one of those that is under way.
    piece: Option<(Bytes, Place)>,
    wasted: u32,
}

/// Entries in the order that the target must apply them. Neighbours in one slot share a part.
#[derive(Default)]
struct Outbox {
    parts: VecDeque<(Slot, Vec<u8>)>,
    /// Of all parts but the last.
    closed_size: usize,
}

impl Outbox {
    fn of(&mut self, slot: Slot) -> &mut Vec<u8> {
        if self.parts.back().is_none_or(|(last, it)| *last != slot || it.len() >= PIECE_SIZE) {
            self.closed_size = self.size();
            self.parts.push_back((slot, vec![]));
        }
        &mut self.parts.back_mut().expect("there is a part").1
    }

    fn size(&self) -> usize {
        self.closed_size + self.parts.back().map_or(0, |(_, last)| last.len())
    }

    fn take_parcel(&mut self) -> Vec<(Slot, Bytes)> {
        let (mut parts, mut size) = (vec![], 0);
        while let Some((slot, entries)) = self.parts.pop_front_if(|_| size < PARCEL_SIZE) {
            size += entries.len();
            parts.extend((!entries.is_empty()).then(|| (slot, entries.into())));
        }
        self.closed_size = self.closed_size.saturating_sub(size);
        parts
    }
}

impl moves::Copier for Copier {
    fn next(&mut self) -> Result<Parcel, Fault> {
        if self.data.shard.end().ahead_of(self.tap.offset) > MAX_LAG {
            return Err(Fault::Failed("the target cannot keep up with the writes".into()));
        }
        let mut is_awaited = false;
        while self.walk.is_some() && (self.out.size() < PARCEL_SIZE || is_awaited) {
            is_awaited = self.step()?;
        }
        let mut is_drained = false;
        if self.walk.is_none() {
            self.data.shard.seal();
            while self.out.size() < PARCEL_SIZE && !is_drained {
                is_drained = !self.follow_batch()?;
            }
        }
        let parts = self.out.take_parcel();
        Ok(Parcel { parts, is_last: is_drained && self.out.parts.is_empty() })
    }
}

impl Copier {
    pub fn new(data: Data, export: &Move) -> Copier {
        let (tap, mut ahead) = (data.shard.tap(), Vec::from_iter(export.slots.iter()).into_iter());
        let (ticket, slots, walk) =
            (export.ticket, export.slots.clone(), ahead.next().map(Walk::new));
        Copier { data, ticket, slots, tap, ahead, walk, out: Outbox::default() }
    }

    /// Copies a little more. Returns whether a client is waiting for the next step.
    fn step(&mut self) -> Result<bool, Fault> {
        let Some(slot) = self.walk.as_ref().map(|walk| walk.slot) else { return Ok(false) };
        while self.follow_batch()? {}
        let keyspace = self.data.keyspace.clone();
        let mut held = keyspace.lock(slot);
        if !held.door.admits(self.ticket) {
            return Err(Fault::Outdated);
        } else if held.last_write > self.tap.offset {
            self.data.shard.seal();
            while self.follow_batch()? {}
        }
        let walk = self.walk.as_mut().expect("following the log does not end a walk");
        walk.step(&held, self.out.of(slot));
        held.door.set_copying(walk.piece.as_ref().map(|(key, _)| key));
        keyspace.follow_door(&mut held);
        let is_awaited = held.door.is_copy_awaited();
        MutexGuard::unlock_fair(held);
        if walk.cursor.is_none() && walk.huge.is_empty() {
            self.walk = self.ahead.next().map(Walk::new);
        }
        Ok(is_awaited)
    }

    /// Reads one more batch of the log, if there is one.
    fn follow_batch(&mut self) -> Result<bool, Fault> {
        let Some(entries) = self.tap.read() else { return Ok(false) };
        for_each_effect(&entries, |effect| self.follow(effect)).map(|()| true)
    }

    fn follow(&mut self, effect: Effect<'_>) -> Result<(), Fault> {
        let Some(slot) = effect.keys().next().map(Slot::of_key) else {
            let flushes = matches!(effect.command.name, "flushall" | "flushdb");
            return if flushes {
                Err(Fault::Failed("the source was flushed".into()))
            } else {
                Ok(())
            };
        };
        let follows = match &mut self.walk {
            _ if !self.slots.contains(slot) || !effect.command.has(Flag::Write) => false,
            Some(walk) if walk.slot == slot => walk.note(effect),
            Some(walk) => slot < walk.slot,
            None => true,
        };
        if follows {
            self.out.of(slot).extend_from_slice(effect.request.encoded());
        }
        Ok(())
    }
}

/// An attempt that is given up must not hold a key's writers until its ticket is replaced.
impl Drop for Copier {
    fn drop(&mut self) {
        if let Some(walk) = &self.walk {
            let mut held = self.data.keyspace.lock(walk.slot);
            if held.door.part().ticket() == Some(self.ticket) {
                held.door.set_copying(None);
                self.data.keyspace.follow_door(&mut held);
            }
        }
    }
}

impl Walk {
    fn new(slot: Slot) -> Walk {
        let (stale, huge) = Default::default();
        Walk { slot, cursor: Some(0), stale, huge, piece: None, wasted: 0 }
    }

    fn has_copied(&self, key: &[u8]) -> bool {
        self.cursor.is_none_or(|cursor| table::hash(key) < cursor)
            && !self.stale.contains(key)
            && !self.huge.contains(key)
    }

    /// Takes note of a command in this slot, and returns whether the target can replay it.
    fn note(&mut self, effect: Effect<'_>) -> bool {
        if effect.keys().all(|key| self.has_copied(key)) {
            return true;
        }
        for key in effect.keys() {
            if self.has_copied(key) {
                self.stale.insert(Bytes::copy_from_slice(key));
            } else if self.piece.take_if(|(copying, _)| copying == key).is_some() {
                // Only a script that did not name the key gets past the door.
                self.wasted += 1;
            }
        }
        false
    }

    fn step(&mut self, held: &SlotData, out: &mut Vec<u8>) {
        let mut strings = Words::default();
        for key in std::mem::take(&mut self.stale) {
            match held.entry(0, &key) {
                None => request::encode(out, &[b"UNLINK", &key[..]]),
                Some(entry) if write_small(entry, &mut strings, out) => {}
                Some(_) => {
                    self.wasted += u32::from(self.cursor.is_none());
                    self.huge.insert(key);
                }
            }
        }
        if let Some((cursor, shelf)) = self.cursor.zip(held.shelf(0)) {
            self.cursor = shelf.table.scan(cursor, &mut { KEYS_PER_STEP }, |entry| {
                if !self.huge.contains(entry.key()) && !write_small(entry, &mut strings, out) {
                    self.huge.insert(Bytes::copy_from_slice(entry.key()));
                }
            });
            return strings.finish(&[b"MSET"], out);
        }
        strings.finish(&[b"MSET"], out);
        while self.write_next_piece(held, out) && self.wasted >= MAX_WASTED {}
    }

    /// Returns whether there was one.
    fn write_next_piece(&mut self, held: &SlotData, out: &mut Vec<u8>) -> bool {
        let next = self.piece.take().or_else(|| Some((self.huge.first()?.clone(), 0)));
        let Some((key, place)) = next else { return false };
        let mut next = None;
        match held.entry(0, &key) {
            None => request::encode(out, &[b"UNLINK", &key[..]]),
            Some(entry) if matches!(entry.value(), ValueRef::Packed(..)) => {
                write_restore(entry, out)
            }
            Some(entry) => next = write_piece(entry, place, out),
        }
        match next {
            Some(place) => self.piece = Some((key, place)),
            None => drop(self.huge.remove(&key)),
        }
        true
    }
}

/// Writes a key whose value fits in one piece, or returns false. Plain strings are gathered for one `MSET`.
#[inline]
fn write_small(entry: &Entry, strings: &mut Words, out: &mut Vec<u8>) -> bool {
    match (entry.value(), entry.deadline()) {
        (ValueRef::String(bytes), _) if bytes.len() > PIECE_SIZE => return false,
        (ValueRef::String(bytes), None) => {
            strings.push(entry.key());
            strings.push(bytes);
        }
        (ValueRef::String(bytes), Some(deadline)) => {
            let mut time = itoa::Buffer::new();
            let time = time.format(deadline.0).as_bytes();
            request::encode(out, &[b"SET", entry.key(), bytes, b"PXAT", time]);
        }
        (ValueRef::Large(large), _) if large.parts() > FEW_PARTS => {
            let mark = out.len();
            if write_piece(entry, 0, out).is_some() {
                out.truncate(mark);
                return false;
            }
        }
        _ => write_restore(entry, out),
    }
    true
}
