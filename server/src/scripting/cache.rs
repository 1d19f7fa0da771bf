//! The sources of scripts, by digest.
//!
//! Those that came with `EVAL` belong to this node, and the least recently used make room. Those from
//! `SCRIPT LOAD` stay until a flush, and are the same on all nodes: loads and flushes carry a [`Stamp`],
//! and a script is loaded if its stamp is later than the latest flush. So updates merge in any order.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::flags::script_flags;
use super::{Digest, Flags, Kind, Routine, digest};
use crate::command::CommandError;

/// How many scripts from `EVAL` are kept, as in Redis.
const MAX_EVALUATED: usize = 500;

pub const EVICTED_SCRIPTS: &str = "slotraft_evicted_scripts_total";

pub const NO_SCRIPT: CommandError =
    CommandError::fixed("NOSCRIPT No matching script. Please use EVAL.");
const FULL: CommandError = CommandError::fixed(
    "ERR the loaded scripts exceed lua-memory-limit: raise it, or SCRIPT FLUSH",
);

/// Microseconds on the wall clock, but later than every stamp that this node has seen.
pub type Stamp = u64;

/// What one node tells another.
#[derive(Default)]
pub struct Update {
    pub flushed: Stamp,
    pub loaded: Vec<(Stamp, Bytes)>,
}

#[derive(Default)]
pub struct Cache {
    contents: Mutex<Contents>,
    /// Advances with each new script. That orders uses well enough, and a hit need not write to it.
    age: AtomicU64,
    /// A copy of the last flush's stamp, for workers to read without the lock.
    last_flush: AtomicU64,
    /// For workers that are idle.
    pub(super) flushes: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    scripts: HashMap<Digest, Entry>,
    /// Those that are not loaded, oldest first.
    evaluated: Vec<(Digest, Arc<Routine>)>,
    size: usize,
    flushed: Stamp,
    clock: Stamp,
}

struct Entry {
    routine: Arc<Routine>,
    source: Bytes,
    loaded: Option<Stamp>,
}

/// For `INFO`.
pub struct Usage {
    pub count: usize,
    pub size: usize,
}

impl Cache {
    pub fn contains(&self, digest: &[u8]) -> bool {
        self.contents.lock().scripts.contains_key(digest)
    }

    pub(super) fn get(&self, digest: &[u8]) -> Option<(Arc<Routine>, Bytes)> {
        self.contents.lock().scripts.get(digest).map(|it| (it.routine.clone(), it.source.clone()))
    }

    #[inline]
    pub(super) fn touch(&self, routine: &Routine) {
        let age = self.age.load(Relaxed);
        if routine.last_used.load(Relaxed) != age {
            routine.last_used.store(age, Relaxed);
        }
    }

    /// Keeps a script that came with `EVAL`. Sources take at most `limit` bytes, and this one.
    pub(super) fn remember(
        &self,
        source: &[u8],
        flags: Option<Flags>,
        limit: usize,
    ) -> Arc<Routine> {
        let (digest, mut contents) = (digest(source), self.contents.lock());
        if let Some(known) = contents.scripts.get(&digest) {
            return known.routine.clone();
        }
        contents.make_room(MAX_EVALUATED - 1, limit.saturating_sub(source.len()));
        let routine = contents.entry(digest, source, flags).routine.clone();
        routine.last_used.store(self.age.fetch_add(1, Relaxed), Relaxed);
        contents.evaluated.push((digest, routine.clone()));
        routine
    }

    /// `SCRIPT LOAD`. Returns what other nodes must be told, unless the script was loaded already.
    pub fn load(&self, source: &[u8], limit: usize) -> Result<Option<Update>, CommandError> {
        let (digest, flags, mut contents) =
            (digest(source), script_flags(source)?, self.contents.lock());
        if contents.scripts.get(&digest).is_some_and(|known| known.loaded.is_some()) {
            return Ok(None);
        }
        let stamp = contents.next_stamp();
        let source = contents.load(digest, source, flags, stamp, limit).ok_or(FULL)?;
        Ok(Some(Update { flushed: contents.flushed, loaded: vec![(stamp, source)] }))
    }

    pub fn flush(&self) -> Update {
        let mut contents = self.contents.lock();
        let flushed = contents.next_stamp();
        contents.flush(flushed);
        self.announce_flush(flushed);
        Update { flushed, loaded: vec![] }
    }

    pub(super) fn merge_flush(&self, stamp: Stamp) {
        self.contents.lock().flush(stamp);
        self.announce_flush(stamp);
    }

    fn announce_flush(&self, stamp: Stamp) {
        if self.last_flush.fetch_max(stamp, Relaxed) < stamp {
            self.flushes.send_replace(());
        }
    }

    #[inline]
    pub(super) fn last_flush(&self) -> Stamp {
        self.last_flush.load(Relaxed)
    }

    /// A script that does not fit is left out, and its users get `NOSCRIPT` here.
    pub(super) fn merge_load(&self, stamp: Stamp, source: &[u8], limit: usize) {
        if let (digest, Ok(flags)) = (digest(source), script_flags(source)) {
            self.contents.lock().load(digest, source, flags, stamp, limit);
        }
    }

    /// Equal on nodes that have nothing to tell each other.
    pub(super) fn fingerprint(&self) -> u64 {
        let contents = self.contents.lock();
        let hashes = contents
            .scripts
            .iter()
            .filter_map(|(digest, it)| Some(xxh3_64_with_seed(digest, it.loaded?)));
        hashes.fold(contents.flushed, u64::wrapping_add)
    }

    pub(super) fn everything(&self) -> Update {
        let contents = self.contents.lock();
        let loaded =
            contents.scripts.values().filter_map(|it| Some((it.loaded?, it.source.clone())));
        Update { flushed: contents.flushed, loaded: loaded.collect() }
    }

    pub fn usage(&self) -> Usage {
        let Contents { scripts, size, .. } = &*self.contents.lock();
        Usage { count: scripts.len(), size: *size }
    }
}

impl Contents {
    fn next_stamp(&mut self) -> Stamp {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Stamp;
        self.clock = now.max(self.clock.saturating_add(1));
        self.clock
    }

    fn entry(&mut self, digest: Digest, source: &[u8], flags: Option<Flags>) -> &mut Entry {
        self.scripts.entry(digest).or_insert_with(|| {
            self.size += source.len();
            let routine = Arc::new(Routine::new(Kind::Script, &digest, flags));
            Entry { routine, source: Bytes::copy_from_slice(source), loaded: None }
        })
    }

    /// Evicts until there are at most `count` scripts from `EVAL`, and all take at most `size`.
    fn make_room(&mut self, count: usize, size: usize) {
        while self.evaluated.len() > count || self.size > size {
            let last_used = |place: &usize| self.evaluated[*place].1.last_used.load(Relaxed);
            let Some(idlest) = (0..self.evaluated.len()).min_by_key(last_used) else { return };
            let (digest, routine) = self.evaluated.remove(idlest);
            routine.retire();
            self.size -= self.scripts.remove(&digest).map_or(0, |evicted| evicted.source.len());
            metrics::counter!(EVICTED_SCRIPTS).increment(1);
        }
    }

    /// Returns the source as it is kept, unless it does not fit or has been flushed since.
    fn load(
        &mut self,
        digest: Digest,
        source: &[u8],
        flags: Option<Flags>,
        stamp: Stamp,
        limit: usize,
    ) -> Option<Bytes> {
        self.clock = self.clock.max(stamp);
        if stamp <= self.flushed {
            return None;
        } else if self.scripts.contains_key(&digest) {
            self.evaluated.retain(|(evaluated, _)| *evaluated != digest);
        } else {
            let room = limit.checked_sub(source.len())?;
            self.make_room(MAX_EVALUATED, room);
            if self.size > room {
                return None;
            }
        }
        let entry = self.entry(digest, source, flags);
        entry.loaded = entry.loaded.max(Some(stamp));
        Some(entry.source.clone())
    }

    fn flush(&mut self, stamp: Stamp) {
        if stamp > self.flushed {
            (self.flushed, self.clock) = (stamp, self.clock.max(stamp));
            self.evaluated.clear();
            for (_, flushed) in self.scripts.extract_if(|_, it| it.loaded <= Some(stamp)) {
                flushed.routine.retire();
                self.size -= flushed.source.len();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_merge_to_the_same_in_any_order() {
        let updates = [(1, Some("a")), (2, Some("b")), (3, None), (4, Some("a")), (5, Some("c"))];
        let mut rng = fastrand::Rng::with_seed(1);
        let fingerprints = Vec::from_iter((0..50).map(|_| {
            let (cache, mut updates) = (Cache::default(), updates);
            rng.shuffle(&mut updates);
            for (stamp, source) in updates {
                match source {
                    Some(source) => cache.merge_load(stamp, source.as_bytes(), 100),
                    None => cache.merge_flush(stamp),
                }
            }
            assert_eq!(
                [b"a", b"b", b"c"].map(|it| cache.contains(&digest(it))),
                [true, false, true]
            );
            assert_eq!(cache.usage().size, 2);
            cache.fingerprint()
        }));
        assert!(fingerprints.iter().all(|&it| it == fingerprints[0]));
    }
}
