//! What the server remembers about connections. A [`Client`] belongs to its connection's task, and its
//! [`Handle`] is the part that other connections may see and reach.

mod budget;
mod handle;
mod mailbox;
mod pause;
mod registry;

use std::sync::Arc;

use slotraft_cluster::{Offset, Route, View};
use slotraft_proto::reply::Protocol;
use slotraft_proto::slot::Slot;

use crate::access::Login;
use crate::command::Command;
use crate::contact::Entrance;
use crate::pubsub::{Hub, Posts};
use crate::server::Server;
use crate::stats::Laps;
use crate::tracking::Reads;
use crate::transaction::{Transaction, Watches};

pub use handle::{Handle, Unblock};
pub use mailbox::{Closed, Commit, Mail, Mailbox};
pub use pause::{Pause, Paused};
pub use registry::Registry;

pub struct Client {
    pub server: Arc<Server>,
    pub handle: Arc<Handle>,
    pub login: Login,
    pub protocol: Protocol,
    pub db: usize,
    /// A replica may answer its reads: after `READONLY` or, in a group, if it connected to a replica.
    pub accepts_lag: bool,
    /// For how many commands `ASKING` still holds, the running one included. A transaction is one.
    pub asking: u8,
    /// The end of its last write in the log, which `WAIT` waits for.
    pub last_write: Offset,
    pub remote: Option<Box<crate::commands::Remote>>,
    pub wishes: Option<Box<crate::psync::Wishes>>,
    pub transaction: Option<Transaction>,
    pub watches: Option<Watches>,
    /// False while a command runs as part of a transaction.
    pub may_wait: bool,
    pub in_script: bool,
    /// The connection closes once the replies so far are out.
    pub closing: bool,
    /// It has subscribed or become a monitor, so some commands may be closed to it.
    pub listens: bool,
    /// Its mail so far belongs ahead of the reply that is being made.
    pub mail_first: bool,
    pub replies: Replies,
    pub no_touch: bool,
    pub reads: Reads,
    /// What the running command has published.
    pub posts: Posts,
    pub laps: Laps,
    pub last_command: Option<&'static Command>,
}

/// `CLIENT REPLY`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    On,
    Off,
    /// For this many commands, the running one included.
    Skip(u8),
}

impl Client {
    pub fn new(server: Arc<Server>, handle: Arc<Handle>, laps: Laps) -> Client {
        // While the office changes hands, a Sentinel may already name this node as the primary.
        let is_plain_replica = |view: Arc<View>| {
            view.is_replica()
                && matches!(server.shard.route(&view, Slot::of_key(b"")), Route::Moved(_))
        };
        let accepts_lag =
            server.settings.current().is_in_group() && is_plain_replica(server.shard.view());
        handle.profile.lock().accepts_lag = accepts_lag;
        Client {
            login: Login::new(&server.access, &handle.identity),
            server,
            handle,
            protocol: Protocol::Resp2,
            db: 0,
            accepts_lag,
            asking: 0,
            last_write: Offset(0),
            remote: None,
            wishes: None,
            transaction: None,
            watches: None,
            may_wait: true,
            in_script: false,
            closing: false,
            listens: false,
            mail_first: false,
            replies: Replies::On,
            no_touch: false,
            reads: Reads::Untracked,
            posts: Posts::default(),
            laps,
            last_command: None,
        }
    }

    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
        self.handle.set_protocol(protocol);
    }

    /// Where its subscriptions are kept.
    pub fn hub(&self) -> &Hub {
        match self.handle.entrance {
            Entrance { side, is_sentinel: true } => &self.server.sentinel.hubs[side as usize],
            _ => &self.server.keyspace.hub,
        }
    }

    pub fn is_muted(&self) -> bool {
        self.replies != Replies::On
    }

    /// Whether nothing about it changes from one command to the next.
    pub fn is_steady(&self) -> bool {
        self.transaction.is_none()
            && !self.is_muted()
            && self.reads == Reads::Untracked
            && self.asking == 0
    }

    /// Ends what was asked for one command only.
    pub fn end_command(&mut self) {
        if let Replies::Skip(left) = self.replies {
            self.replies = if left > 1 { Replies::Skip(left - 1) } else { Replies::On };
        }
        if self.transaction.is_none() {
            self.reads.end_command(self.last_command);
            self.asking = self.asking.saturating_sub(1);
        }
    }

    pub fn end_transaction(&mut self) {
        (self.transaction, self.watches) = (None, None);
    }

    /// Notes that a command was answered with an error. That dooms an open transaction, or ends it if
    /// the command was its `EXEC`.
    pub fn note_failure(&mut self) {
        match &mut self.transaction {
            Some(Transaction { executing: true, .. }) => self.end_transaction(),
            Some(transaction) => transaction.doomed = true,
            None => {}
        }
    }

    /// Brings what `CLIENT LIST` shows up to date, and counts `commands` more.
    pub fn show(&self, commands: u64) {
        let mut profile = self.handle.profile.lock();
        profile.db = self.db;
        profile.accepts_lag = self.accepts_lag;
        profile.no_touch = self.no_touch;
        profile.is_leaving = self.closing;
        profile.queued = self.transaction.as_ref().map(|it| (it.calls.len(), it.size));
        profile.watched = self.watches.as_ref().map_or(0, Watches::count);
        profile.last_command = self.last_command;
        profile.commands += commands;
    }

    /// Stops all that is sent to it unasked.
    pub fn stop_listening(&mut self) {
        if std::mem::take(&mut self.listens) {
            self.hub().unsubscribe_all(&self.handle);
            self.server.diagnostics.monitors.remove(&self.handle);
        }
        self.hub().trackers.stop(&self.handle);
        self.reads = Reads::Untracked;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop_listening();
    }
}
