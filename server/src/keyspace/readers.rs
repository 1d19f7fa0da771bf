//! The clients that cache a slot's keys (`CLIENT TRACKING`). As in Redis, a key is known by its name
//! alone, whatever its database, and a reader is told of its first change and then forgotten.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slotraft_cluster::Offset;
use slotraft_proto::slot::{SLOT_COUNT, Slot};

use super::db::Found;
use super::{Db, Keyspace, SlotData};
use crate::batch::Call;
use crate::client::Handle;
use crate::command::Flag;
use crate::tracking::{Invalidations, Key, Trackers};

/// Each key's readers, in the order of their ids.
#[derive(Default)]
pub struct Readers(HashMap<Key, Vec<Arc<Handle>>>);

impl Readers {
    fn add(&mut self, key: &[u8], client: &Arc<Handle>, trackers: &Trackers) {
        if !self.0.contains_key(key) {
            self.0.insert(key.into(), vec![]);
            trackers.keys.fetch_add(1, Relaxed);
        }
        let readers = self.0.get_mut(key).expect("it has just been checked");
        if readers.binary_search_by_key(&client.id, |reader| reader.id).is_ok() {
            return;
        }
        // Or a key that never changes would collect every client that ever read it.
        if readers.len() == readers.capacity() {
            let gone = readers.extract_if(.., |reader| reader.tracking.lock().is_none()).count();
            trackers.readers.fetch_sub(gone, Relaxed);
        }
        readers.insert(readers.partition_point(|reader| reader.id < client.id), client.clone());
        trackers.readers.fetch_add(1, Relaxed);
    }
}

fn forget(
    trackers: &Trackers,
    (key, readers): (Key, Vec<Arc<Handle>>),
    by: u64,
) -> (Key, u64, Vec<Arc<Handle>>) {
    trackers.keys.fetch_sub(1, Relaxed);
    trackers.readers.fetch_sub(readers.len(), Relaxed);
    (key, by, readers)
}

impl SlotData {
    /// Forgets up to `most` keys' readers, and returns what they must be told.
    pub(super) fn take_readers(&mut self, trackers: &Trackers, most: usize) -> Invalidations {
        let taken = self.readers.iter_mut().flat_map(|it| it.0.extract_if(|_, _| true)).take(most);
        let read = taken.map(|entry| forget(trackers, entry, 0)).collect();
        self.readers.take_if(|readers| readers.0.is_empty());
        Invalidations { read, ..Invalidations::default() }
    }
}

impl Db<'_> {
    #[cold]
    pub(super) fn remember_reads(&mut self, client: &Arc<Handle>, call: &Call<'_>) {
        let trackers = &self.keyspace.hub.trackers;
        let specs = call.command.keys.iter().filter(|_| call.command.has(Flag::ReadOnly));
        for key in specs.flat_map(|it| it.named(call.request)).filter_map(|it| call.request.arg(it))
        {
            self.data(self.locate(key)).readers.get_or_insert_default().add(key, client, trackers);
        }
    }

    /// `by_command` is false for an expiry or an eviction, of which even the client that caused it is told.
    #[inline]
    pub(super) fn invalidate(&mut self, found: Found, key: &[u8], by_command: bool) {
        if self.keyspace.hub.trackers.in_use() && !self.journal.is_loading {
            self.invalidate_tracked(
                found,
                key,
                if by_command { self.journal.posts.author } else { 0 },
            );
        }
    }

    #[cold]
    fn invalidate_tracked(&mut self, found: Found, key: &[u8], by: u64) {
        let trackers = &self.keyspace.hub.trackers;
        let read = self.data(found).readers.as_mut().and_then(|it| it.0.remove_entry(key));
        let invalidations = &mut self.journal.posts.invalidations;
        if let Some(read) = read {
            invalidations.get_or_insert_default().read.push(forget(trackers, read, by));
        }
        if trackers.broadcasts() {
            invalidations.get_or_insert_default().changed.insert((key.into(), by));
        }
    }

    /// As [`Self::finish`], but invalidations follow whatever `answer` sends, given the reply's offset.
    pub fn finish_and_answer(&mut self, request: &[u8], answer: impl FnOnce(&mut Self, Offset)) {
        let invalidations = self.journal.posts.invalidations.take();
        let (offset, _) = self.finish(request);
        answer(self, offset);
        if invalidations.is_some() {
            self.journal.posts.invalidations = invalidations;
            self.finish(b"");
        }
    }

    /// Tells every tracking client to drop its whole cache. All slots must be held.
    pub(super) fn invalidate_all(&mut self) {
        let trackers = &self.keyspace.hub.trackers;
        if trackers.in_use() {
            self.locks.for_each(|data| drop(data.take_readers(trackers, usize::MAX)));
            self.journal.posts.invalidations.get_or_insert_default().flushed = true;
        }
    }
}

impl Keyspace {
    /// Keeps to `tracking-table-max-keys` by telling readers that keys have changed although they have
    /// not. It waits for slots. Zero is no limit.
    pub fn limit_tracked_keys(&self, most: usize) {
        let most = if most == 0 { usize::MAX } else { most };
        let trackers = &self.hub.trackers;
        let slots = Slot::all().chain(Slot::all()).skip(fastrand::usize(..SLOT_COUNT));
        for slot in slots.take(SLOT_COUNT) {
            let excess @ 1.. = trackers.keys.load(Relaxed).saturating_sub(most) else { break };
            trackers.deliver(self.lock(slot).take_readers(trackers, excess), None);
        }
    }
}
