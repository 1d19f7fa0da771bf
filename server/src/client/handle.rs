//! The part of a client that others can see and reach.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slotraft_proto::reply::{Items, Protocol, Reply};
use tokio::sync::oneshot;

use super::{Closed, Commit, Mailbox};
use crate::access::Identity;
use crate::command::Command;
use crate::config::{ClientClass, OutputLimit, OutputLimits};
use crate::contact::Entrance;
use crate::pubsub::Kind;
use crate::tracking::Tracking;
use crate::transport::{Arrival, Endpoint};

/// Roughly what it takes to remember a queued command, a watched key or a subscription.
const RECORD_SIZE: usize = 160;

pub struct Handle {
    pub id: u64,
    pub peer: Endpoint,
    /// The address that the client reached us on.
    pub local: Endpoint,
    pub entrance: Entrance,
    pub connected: Instant,
    pub identity: Identity,
    pub mailbox: Mailbox,
    pub profile: Mutex<Profile>,
    pub traffic: Traffic,
    pub tracking: Mutex<Option<Tracking>>,
    /// How many it has of each [`Kind`].
    pub subscriptions: [AtomicUsize; 3],
    /// It has sent `SYNC` or `PSYNC`.
    pub is_follower: AtomicBool,
    resp3: AtomicBool,
    unblock: Mutex<Option<oneshot::Sender<Unblock>>>,
    postponed: Arc<()>,
}

/// As of the client's last command.
#[derive(Default)]
pub struct Profile {
    pub labels: Labels,
    pub db: usize,
    pub accepts_lag: bool,
    pub is_monitor: bool,
    /// Its connection only sends what is left, and then closes.
    pub is_leaving: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    /// The number and size of its transaction's commands.
    pub queued: Option<(usize, usize)>,
    pub watched: usize,
    pub last_command: Option<&'static Command>,
    pub commands: u64,
    /// The bytes that it had moved at the last inspection, and when that was first so.
    quiet: Option<(u64, Instant)>,
    over_soft_limit_since: Option<Instant>,
}

/// What a client has said about itself. Each is printable ASCII without spaces, and empty if unset.
#[derive(Default)]
pub struct Labels {
    pub name: String,
    pub library: String,
    pub library_version: String,
}

/// Sizes in bytes, which only the client's own connection stores.
#[derive(Default)]
pub struct Traffic {
    pub read: AtomicU64,
    pub written: AtomicU64,
    pub unconsumed: AtomicUsize,
    pub unsent: AtomicUsize,
    /// How much of the log a follower has yet to be sent.
    pub owed: AtomicUsize,
    pub buffers: AtomicUsize,
}

/// How `CLIENT UNBLOCK` ends a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unblock {
    Timeout,
    Error,
}

impl Handle {
    /// What a client may leave unread of all that it did not ask for, whatever its output limit.
    pub const MAX_UNREAD_MAIL: usize = 1 << 30;

    pub fn new(id: u64, arrival: &Arrival) -> Handle {
        Handle {
            id,
            peer: arrival.peer.clone(),
            local: arrival.local.clone(),
            entrance: arrival.entrance,
            connected: Instant::now(),
            identity: Identity::default(),
            mailbox: Mailbox::new(Handle::MAX_UNREAD_MAIL),
            profile: Mutex::default(),
            traffic: Traffic::default(),
            tracking: Mutex::default(),
            subscriptions: Default::default(),
            is_follower: AtomicBool::new(false),
            resp3: AtomicBool::new(false),
            unblock: Mutex::default(),
            postponed: Arc::default(),
        }
    }

    pub fn is_local(&self) -> bool {
        self.peer.ip().is_loopback()
    }

    pub(super) fn set_protocol(&self, protocol: Protocol) {
        self.resp3.store(protocol == Protocol::Resp3, Relaxed);
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        if self.resp3.load(Relaxed) { Protocol::Resp3 } else { Protocol::Resp2 }
    }

    /// Sends it something that it did not ask for.
    #[inline]
    pub fn push(&self, commit: Option<&Commit>, fill: impl FnOnce(&mut Items<'_>)) {
        self.mailbox.send(commit, |out| _ = Reply::new(out, self.protocol()).push(fill));
    }

    pub fn subscription_count(&self, kind: Kind) -> usize {
        self.subscriptions[kind as usize].load(Relaxed)
    }

    pub fn is_subscriber(&self) -> bool {
        self.subscriptions.iter().any(|count| count.load(Relaxed) > 0)
    }

    pub fn class(&self) -> ClientClass {
        match self.is_follower.load(Relaxed) {
            true => ClientClass::Replica,
            false if self.is_subscriber() => ClientClass::PubSub,
            false => ClientClass::Normal,
        }
    }

    /// Marks the client as blocked for as long as this is awaited.
    pub async fn unblocked(&self) -> Unblock {
        let (sender, receiver) = oneshot::channel();
        *self.unblock.lock() = Some(sender);
        receiver.await.expect("a client waits for one thing at a time")
    }

    /// Marks it as blocked, but beyond `CLIENT UNBLOCK`'s reach, for as long as the result is kept.
    pub fn postponed(&self) -> impl Sized {
        self.postponed.clone()
    }

    /// Returns whether it was blocked.
    pub fn unblock(&self, how: Unblock) -> bool {
        self.unblock.lock().take().is_some_and(|sender| sender.send(how).is_ok())
    }

    pub fn is_blocked(&self) -> bool {
        Arc::strong_count(&self.postponed) > 1
            || self.unblock.lock().as_ref().is_some_and(|sender| !sender.is_closed())
    }

    pub fn unsent(&self) -> usize {
        self.traffic.unsent.load(Relaxed) + self.traffic.owed.load(Relaxed) + self.mailbox.size()
    }

    pub fn memory(&self) -> usize {
        let Profile { queued, watched, .. } = *self.profile.lock();
        let (calls, queued) = queued.unwrap_or_default();
        let subscribed: usize = Kind::ALL.map(|kind| self.subscription_count(kind)).iter().sum();
        let records = (calls + watched + subscribed) * RECORD_SIZE;
        self.traffic.buffers.load(Relaxed) + self.mailbox.size() + queued + records
    }

    /// How long it has neither sent nor read anything, counted from when someone first asked.
    pub fn idle(&self) -> Duration {
        let moved = self.traffic.read.load(Relaxed) + self.traffic.written.load(Relaxed);
        let quiet = &mut self.profile.lock().quiet;
        quiet.take_if(|(seen, _)| *seen != moved);
        quiet.get_or_insert_with(|| (moved, Instant::now())).1.elapsed()
    }

    pub fn check_output(&self, unsent: usize, limits: &OutputLimits) -> Result<(), Closed> {
        let OutputLimit { hard, soft, soft_time } = limits.of(self.class());
        let since = &mut self.profile.lock().over_soft_limit_since;
        *since = (soft > 0 && unsent >= soft).then(|| since.unwrap_or_else(Instant::now));
        let exceeded =
            (hard > 0 && unsent >= hard) || since.is_some_and(|since| since.elapsed() > soft_time);
        if exceeded { Err(Closed::Overflow) } else { Ok(()) }
    }

    /// Its line in `CLIENT LIST`.
    pub fn describe(&self) -> String {
        let Handle { id, peer, local, traffic, .. } = self;
        let (age, idle) = (self.connected.elapsed().as_secs(), self.idle().as_secs());
        let (flags, unsent, memory) = (self.flags(), self.unsent(), self.memory());
        let [channels, patterns, shards] = Kind::ALL.map(|kind| self.subscription_count(kind));
        let redirect = self.tracking.lock().as_ref().map_or(-1, Tracking::redirect_id);
        let (read, written) = (traffic.read.load(Relaxed), traffic.written.load(Relaxed));
        let (unconsumed, resp) = (traffic.unconsumed.load(Relaxed), self.protocol().version());
        // Arguments are parsed in place, and replies have one buffer and no list.
        let buffered = traffic.unsent.load(Relaxed);
        let free = traffic.buffers.load(Relaxed).saturating_sub(unconsumed + buffered);
        let user = String::from_utf8_lossy(&self.identity.user_name()).into_owned();
        let profile = self.profile.lock();
        let Profile { labels: Labels { name, library, library_version }, .. } = &*profile;
        let Profile { db, watched, commands, .. } = *profile;
        let (queued, queued_size) = profile.queued.map_or((-1, 0), |it| (it.0 as i64, it.1));
        let command = profile.last_command.map_or("NULL", |command| command.name);
        format!(
            "id={id} addr={peer} laddr={local} name={name} age={age} idle={idle} flags={flags} \
             db={db} sub={channels} psub={patterns} ssub={shards} multi={queued} watch={watched} \
             qbuf={unconsumed} qbuf-free={free} argv-mem=0 multi-mem={queued_size} obl={buffered} \
             oll=0 omem={unsent} tot-mem={memory} \
             cmd={command} user={user} redir={redirect} resp={resp} lib-name={library} \
             lib-ver={library_version} tot-net-in={read} tot-net-out={written} tot-cmds={commands}\n"
        )
    }

    fn flags(&self) -> String {
        let tracking = self.tracking.lock().as_ref().map(|it| (it.is_broken, it.broadcast));
        let (is_blocked, profile) = (self.is_blocked(), self.profile.lock());
        let flags = [
            ('O', profile.is_monitor),
            ('S', self.is_follower.load(Relaxed)),
            ('P', self.is_subscriber()),
            ('x', profile.queued.is_some()),
            ('b', is_blocked),
            ('t', tracking.is_some()),
            ('R', tracking.is_some_and(|(is_broken, _)| is_broken)),
            ('B', tracking.is_some_and(|(_, broadcast)| broadcast)),
            ('U', matches!(self.peer, Endpoint::Unix(_))),
            ('r', profile.accepts_lag),
            ('e', profile.no_evict),
            ('T', profile.no_touch),
        ];
        let flags = String::from_iter(flags.iter().filter(|(_, set)| *set).map(|(flag, _)| flag));
        if flags.is_empty() { "N".into() } else { flags }
    }
}
