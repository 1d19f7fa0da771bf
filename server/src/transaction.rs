//! What a connection has queued since `MULTI`, and the keys that it watches.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::batch::OwnedCall;
use crate::command::Flag;
use crate::keyspace::{Db, Keyspace, Location};

#[derive(Default)]
pub struct Transaction {
    pub calls: Vec<OwnedCall>,
    /// The keys of all the calls.
    pub keys: Vec<Location>,
    /// Whether a call is about the whole keyspace, so that all of it must be locked.
    pub roams: bool,
    pub writes: bool,
    /// The size of the requests, which counts against `client-query-buffer-limit`.
    pub size: usize,
    /// A command was refused instead of queued, so `EXEC` will run none.
    pub doomed: bool,
    /// `EXEC` has been tried, and waits for its slots.
    pub executing: bool,
}

impl Transaction {
    pub fn push(&mut self, call: OwnedCall) {
        self.keys.extend(&call.keys);
        self.roams |= call.borrow().roams();
        self.writes |= call.command.has(Flag::Write);
        self.size += call.request.borrow().encoded().len();
        self.calls.push(call);
    }
}

/// Dropping this stops the watching, and so must happen with no slot locked.
pub struct Watches {
    keyspace: Arc<Keyspace>,
    keys: HashSet<(usize, Box<[u8]>)>,
    changed: Arc<AtomicBool>,
}

impl Watches {
    pub fn new(keyspace: Arc<Keyspace>) -> Watches {
        Watches { keyspace, keys: HashSet::new(), changed: Arc::default() }
    }

    pub fn add(&mut self, db: &mut Db<'_>, key: &[u8]) {
        if self.keys.insert((db.index(), key.into())) {
            db.untouched(|db| db.watch(key, self.changed.clone()));
        }
    }

    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.keys.iter().map(|(_, key)| Location::of(key))
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    pub fn have_changed(&self) -> bool {
        self.changed.load(Relaxed)
    }

    /// Looks each key up, so that one whose deadline has passed counts as changed. Their slots must be held.
    pub fn expire(&self, db: &mut Db<'_>) {
        for (index, key) in &self.keys {
            db.in_database(*index, |db| db.untouched(|db| db.peek(key).is_some()));
        }
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.keys.iter().for_each(|(db, key)| self.keyspace.unwatch(*db, key, &self.changed));
    }
}
