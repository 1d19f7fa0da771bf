//! `CLIENT TRACKING`: telling clients that keys in their caches have changed.
//!
//! A reader is noted inside its key's slot lock (`keyspace::readers`), so no change falls between a read
//! and its tracking. An invalidation is in the reader's mailbox before the writer gets its reply.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use slotraft_proto::reply::{Protocol, Replied, Reply};

use crate::client::{Commit, Handle};
use crate::command::Command;

const CHANNEL: &str = "__redis__:invalidate";

pub type Key = Arc<[u8]>;

#[derive(Default)]
pub struct Tracking {
    /// Who gets its invalidations, if not the client itself.
    pub redirect: Option<Arc<Handle>>,
    /// That client has gone.
    pub is_broken: bool,
    pub broadcast: bool,
    pub prefixes: BTreeSet<Key>,
    pub no_loop: bool,
}

/// Which of a client's reads are remembered. `CLIENT CACHING` makes an `exception` of one command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    Untracked,
    All,
    OptIn { exception: bool },
    OptOut { exception: bool },
}

/// What one command has changed. Each key comes with the client that changed it, or 0.
#[derive(Default)]
pub struct Invalidations {
    pub read: Vec<(Key, u64, Vec<Arc<Handle>>)>,
    /// Every changed key, while some client tracks by prefix.
    pub changed: BTreeSet<(Key, u64)>,
    pub flushed: bool,
}

#[derive(Default)]
pub struct Trackers {
    clients: Mutex<BTreeMap<u64, Arc<Handle>>>,
    by_prefix: Mutex<BTreeMap<Key, BTreeMap<u64, Arc<Handle>>>>,
    /// Whether any client has ever tracked. Until then a write need not look for readers.
    in_use: AtomicBool,
    broadcasts: AtomicBool,
    /// How many keys have readers, and how many readers they have in all.
    pub keys: AtomicUsize,
    pub readers: AtomicUsize,
}

impl Tracking {
    pub fn redirect_id(&self) -> i64 {
        self.redirect.as_ref().map_or(0, |target| target.id as i64)
    }
}

impl Reads {
    #[inline]
    pub fn are_remembered(self) -> bool {
        matches!(
            self,
            Reads::All | Reads::OptIn { exception: true } | Reads::OptOut { exception: false }
        )
    }

    pub fn end_command(&mut self, command: Option<&Command>) {
        if let Reads::OptIn { exception } | Reads::OptOut { exception } = self {
            *exception &= command.is_some_and(|command| command.name.starts_with("client|"));
        }
    }
}

impl Trackers {
    /// Starts tracking, or changes its options. Prefixes are only ever added.
    pub fn start(&self, client: &Arc<Handle>, mut tracking: Tracking) {
        self.in_use.store(true, Relaxed);
        self.clients.lock().insert(client.id, client.clone());
        for prefix in &tracking.prefixes {
            let mut by_prefix = self.by_prefix.lock();
            by_prefix.entry(prefix.clone()).or_default().insert(client.id, client.clone());
            self.broadcasts.store(true, Relaxed);
        }
        let mut current = client.tracking.lock();
        tracking.prefixes.extend(current.take().into_iter().flat_map(|old| old.prefixes));
        *current = Some(tracking);
    }

    /// Its keys are forgotten as they change, or are pushed out.
    pub fn stop(&self, client: &Handle) {
        let Some(tracking) = client.tracking.lock().take() else { return };
        self.clients.lock().remove(&client.id);
        let mut by_prefix = self.by_prefix.lock();
        for prefix in tracking.prefixes {
            let clients = by_prefix.entry(prefix.clone()).or_default();
            clients.remove(&client.id);
            if clients.is_empty() {
                by_prefix.remove(&prefix);
            }
        }
        self.broadcasts.store(!by_prefix.is_empty(), Relaxed);
    }

    #[inline]
    pub fn in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    pub fn broadcasts(&self) -> bool {
        self.broadcasts.load(Relaxed)
    }

    pub fn client_count(&self) -> usize {
        self.clients.lock().len()
    }

    pub fn prefix_count(&self) -> usize {
        self.by_prefix.lock().len()
    }

    pub fn deliver(&self, invalidations: Invalidations, commit: Option<&Commit>) {
        let Invalidations { read, changed, flushed } = invalidations;
        for (key, author, readers) in read {
            for reader in readers {
                let wants = |it: &Tracking| !(it.broadcast || (it.no_loop && author == reader.id));
                if reader.tracking.lock().as_ref().is_some_and(wants) {
                    invalidate(&reader, commit, |keys| keys.bulks([&key]));
                }
            }
        }
        if !changed.is_empty() {
            self.broadcast(&changed, commit);
        }
        if flushed {
            self.clients.lock().values().for_each(|it| invalidate(it, commit, |keys| keys.null()));
        }
    }

    fn broadcast(&self, changed: &BTreeSet<(Key, u64)>, commit: Option<&Commit>) {
        let (by_prefix, mut matches) = (self.by_prefix.lock(), BTreeMap::<_, Vec<_>>::new());
        for change in changed {
            for prefix in prefixes_of(&change.0, &by_prefix) {
                matches.entry(prefix).or_default().push(change);
            }
        }
        for (prefix, matching) in matches {
            for client in by_prefix[prefix].values() {
                let no_loop = client.tracking.lock().as_ref().is_some_and(|it| it.no_loop);
                let wanted = matching.iter().filter(|(_, by)| !(no_loop && *by == client.id));
                let mut keys = Vec::from_iter(wanted.map(|(key, _)| key));
                keys.dedup();
                if !keys.is_empty() {
                    invalidate(client, commit, |reply| reply.bulks(keys));
                }
            }
        }
    }
}

/// The names in `map` that `key` starts with. Each step shortens the key and passes a name, so there are
/// no more steps than it has bytes, however many names there are.
fn prefixes_of<'a, T>(key: &'a [u8], map: &'a BTreeMap<Key, T>) -> impl Iterator<Item = &'a Key> {
    let mut bound = Included(key);
    std::iter::from_fn(move || {
        loop {
            let (name, _) = map.range::<[u8], _>((Unbounded, bound)).next_back()?;
            let shared = name.iter().zip(key).take_while(|(one, other)| one == other).count();
            if shared == name.len() {
                bound = Excluded(&key[..shared]);
                return Some(name);
            }
            bound = Included(&key[..shared]);
        }
    })
}

/// RESP2 has no pushes, so there only a subscriber that the client redirects to can be told.
fn invalidate(client: &Handle, commit: Option<&Commit>, keys: impl FnOnce(Reply<'_>) -> Replied) {
    let mut tracking = client.tracking.lock();
    let Some(Tracking { redirect, is_broken, .. }) = &mut *tracking else { return };
    let target = redirect.as_deref().unwrap_or(client);
    if redirect.is_some() && (target.mailbox.closed().is_some() || target.profile.lock().is_leaving)
    {
        *is_broken = true;
        if client.protocol() == Protocol::Resp3 {
            client.push(commit, |items| {
                _ = items.field("tracking-redir-broken").count(target.id as usize)
            });
        }
    } else if target.protocol() == Protocol::Resp3 {
        target.push(commit, |items| _ = keys(items.field("invalidate")));
    } else if redirect.is_some() && target.is_subscriber() {
        target.push(commit, |items| {
            items.item().bulk("message");
            keys(items.field(CHANNEL));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_prefixes_agrees_with_trying_each() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = || Key::from_iter((0..rng.usize(..6)).map(|_| rng.u8(..3)));
        for size in 0..200 {
            let (map, key) = (BTreeMap::from_iter((0..size).map(|_| (word(), ()))), word());
            assert!(prefixes_of(&key, &map).eq(map.keys().rev().filter(|it| key.starts_with(it))));
        }
    }
}
