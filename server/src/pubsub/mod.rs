//! Publish and subscribe, on this node and across the cluster.
//!
//! A message leaves the node only once the writes that came before it are committed, so it never tells
//! of one that is then lost. A command hands its [`Posts`] over before it unlocks its slots, so the events
//! of one key arrive in the order of its changes. Delivery is at most once, as in Redis.

mod index;
mod posts;
mod relay;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use slotraft_proto::reply::{Items, Reply};
use slotraft_proto::slot::{Slot, SlotSet};

use crate::client::{Closed, Commit, Handle};
use crate::config::{ClientClass, Config};
use crate::tracking::Trackers;
use index::{Index, Name};
use relay::Relay;

pub use index::Kind;
pub use posts::{Post, Posts};

type Subscribers = Index<Arc<Handle>>;

#[derive(Default)]
pub struct Hub {
    subscribers: RwLock<Subscribers>,
    /// At least the slots that have a shard channel.
    sharded_slots: Mutex<std::collections::BTreeSet<Slot>>,
    /// Unset on a lone server.
    relay: OnceLock<Relay>,
    shares_events: AtomicBool,
    /// The hard output limit of subscribers, or 0.
    max_unread: AtomicUsize,
    pub trackers: Trackers,
}

/// Where the commands ran that made some posts.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// On a primary, or for a client. The posts wait for this, if anything.
    Executed(Option<&'a Commit>),
    /// In a replay of the log.
    Replayed,
}

impl Kind {
    /// The names of its `SUBSCRIBE` and `UNSUBSCRIBE`, as confirmations spell them.
    pub fn verbs(self) -> [&'static str; 2] {
        match self {
            Kind::Channel => ["subscribe", "unsubscribe"],
            Kind::Pattern => ["psubscribe", "punsubscribe"],
            Kind::Shard => ["ssubscribe", "sunsubscribe"],
        }
    }
}

/// Writes the confirmation that `client` has just subscribed or unsubscribed.
pub fn confirm(items: &mut Items<'_>, verb: &str, name: Option<&[u8]>, count: usize) {
    items.item().bulk(verb);
    items.item().bulk_or_null(name);
    items.item().count(count);
}

/// The number that such a confirmation ends in.
pub fn confirmed_count(client: &Handle, kind: Kind) -> usize {
    let is_counted = |other: &Kind| (*other == Kind::Shard) == (kind == Kind::Shard);
    Kind::ALL.into_iter().filter(is_counted).map(|kind| client.subscription_count(kind)).sum()
}

impl Hub {
    pub fn configure(&self, config: &Config) {
        let hard = config.client_output_buffer_limit.of(ClientClass::PubSub).hard;
        self.shares_events.store(config.cluster_keyspace_events, Relaxed);
        self.max_unread.store(hard, Relaxed);
    }

    /// Whether a keyspace event could reach anyone.
    pub fn wants_events(&self) -> bool {
        self.shares_events.load(Relaxed) || !self.subscribers().is_empty()
    }

    pub fn subscribers(&self) -> RwLockReadGuard<'_, Subscribers> {
        self.subscribers.read()
    }

    /// Other nodes know of it once [`Self::settled`] has resolved.
    pub fn subscribe(&self, client: &Arc<Handle>, kind: Kind, name: &[u8]) {
        let mut subscribers = self.subscribers.write();
        if subscribers.add(client.id, client.clone(), kind, name) {
            self.relay.get().inspect(|relay| relay.announce(kind, name, true));
            if kind == Kind::Shard {
                self.sharded_slots.lock().insert(Slot::of_key(name));
            }
        }
        client.subscriptions[kind as usize].store(subscribers.count_of(client.id, kind), Relaxed);
    }

    pub async fn settled(&self, kind: Kind) {
        if let Some(relay) = self.relay.get() {
            relay.settled(kind).await;
        }
    }

    pub fn unsubscribe(&self, client: &Handle, kind: Kind, name: &[u8]) {
        self.remove(&mut self.subscribers.write(), client, kind, name);
    }

    pub fn unsubscribe_all(&self, client: &Handle) {
        for kind in Kind::ALL {
            let names = self.subscribers().names_of(client.id, kind);
            names.iter().for_each(|name| self.unsubscribe(client, kind, name));
        }
    }

    fn remove(&self, subscribers: &mut Subscribers, client: &Handle, kind: Kind, name: &[u8]) {
        if subscribers.remove(client.id, kind, name) {
            self.relay.get().inspect(|relay| relay.announce(kind, name, false));
        }
        client.subscriptions[kind as usize].store(subscribers.count_of(client.id, kind), Relaxed);
    }

    /// Ends the subscriptions to shard channels outside `slots`, which tells clients to look elsewhere.
    fn keep_only(&self, slots: &SlotSet) {
        if self.sharded_slots.lock().iter().all(|&slot| slots.contains(slot)) {
            return;
        }
        let mut subscribers = self.subscribers.write();
        self.sharded_slots.lock().retain(|&slot| slots.contains(slot));
        let is_gone = |name: &&Name| !slots.contains(Slot::of_key(name));
        for name in Vec::from_iter(subscribers.names(Kind::Shard).filter(is_gone).cloned()) {
            for client in Vec::from_iter(subscribers.subscribers(Kind::Shard, &name).cloned()) {
                self.remove(&mut subscribers, &client, Kind::Shard, &name);
                let (verb, left) = (Kind::Shard.verbs()[1], confirmed_count(&client, Kind::Shard));
                client.push(None, |items| confirm(items, verb, Some(&name), left));
            }
        }
    }

    /// How many subscriptions on this node a message would reach.
    #[inline]
    pub fn count_audience(&self, kind: Kind, channel: &[u8]) -> usize {
        self.subscribers().audience(kind, channel).map(|(_, group)| group.len()).sum()
    }

    /// Whether publishers should wait for another node to catch up.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.relay.get().is_some_and(Relay::is_congested)
    }

    /// Sends the posts on their way, and leaves none.
    pub fn deliver(&self, posts: &mut Posts, origin: Origin<'_>) {
        let (commit, shares_events) = match origin {
            Origin::Executed(commit) => (commit, self.shares_events.load(Relaxed)),
            Origin::Replayed if self.shares_events.load(Relaxed) => {
                // The primary has sent these to every node.
                posts.clear_messages();
                (None, false)
            }
            Origin::Replayed => (None, false),
        };
        let kind_of = |post| if let Post::Published(kind) = post { kind } else { Kind::Channel };
        let messages = || posts.messages().map(|(post, name, text)| (kind_of(post), name, text));
        self.deliver_here(messages(), commit);
        if let Some(relay) = self.relay.get() {
            let travels = posts.messages().map(|it| it.0 != Post::KeyspaceEvent || shares_events);
            let travelling =
                messages().zip(travels).filter_map(|(it, travels)| travels.then_some(it));
            relay.forward(travelling, commit);
        }
        posts.clear_messages();
        if let Some(invalidations) = posts.invalidations.take() {
            self.trackers.deliver(*invalidations, commit);
        }
    }

    fn deliver_here<'a>(
        &self,
        messages: impl Iterator<Item = (Kind, &'a [u8], &'a [u8])>,
        commit: Option<&Commit>,
    ) {
        let (subscribers, max_unread) = (self.subscribers(), self.max_unread.load(Relaxed));
        for (kind, channel, message) in messages {
            for (pattern, group) in subscribers.audience(kind, channel) {
                for client in group.values() {
                    let fill = |items: &mut Items<'_>| {
                        match pattern {
                            Some(pattern) => items.field("pmessage").bulk(pattern),
                            None if kind == Kind::Shard => items.item().bulk("smessage"),
                            None => items.item().bulk("message"),
                        };
                        items.field(channel).bulk(message);
                    };
                    let write = |out: &mut _| _ = Reply::new(out, client.protocol()).push(fill);
                    // Its own task cannot see to that while it shares a worker with the publisher.
                    if (1..=client.mailbox.send(commit, write)).contains(&max_unread) {
                        client.mailbox.close(Closed::Overflow);
                    }
                }
            }
        }
    }
}
