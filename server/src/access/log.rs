//! `ACL LOG`: the latest refusals, with repeats folded into one entry.

use std::collections::VecDeque;

use slotraft_proto::time::UnixMillis;

use crate::client::Client;
use crate::keyspace::now;

/// A refusal is a repeat if it matches one of this many entries, which is at most this old.
const RECENT_ENTRIES: usize = 10;
const RECENT_MILLIS: i64 = 60_000;
/// How much of a key, channel or user's name is kept.
const MAX_NAME: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    Certificate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    TopLevel,
    Multi,
    Script,
}

#[derive(PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub context: Context,
    pub user: Vec<u8>,
    pub object: Vec<u8>,
}

pub struct Entry {
    pub refusal: Refusal,
    pub id: u64,
    pub count: usize,
    pub client: String,
    pub created: UnixMillis,
    pub updated: UnixMillis,
}

#[derive(Default)]
pub struct Log {
    /// The latest first.
    pub entries: VecDeque<Entry>,
    next_id: u64,
}

impl Reason {
    pub const ALL: [Reason; 5] =
        [Reason::Auth, Reason::Command, Reason::Key, Reason::Channel, Reason::Certificate];

    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "tls-cert"][self as usize]
    }

    /// Its field in `INFO`, and the counter behind that.
    pub fn counter(self) -> (&'static str, &'static str) {
        match self {
            Reason::Auth => ("acl_access_denied_auth", "slotraft_denied_logins_total"),
            Reason::Command => ("acl_access_denied_cmd", "slotraft_denied_commands_total"),
            Reason::Key => ("acl_access_denied_key", "slotraft_denied_keys_total"),
            Reason::Channel => ("acl_access_denied_channel", "slotraft_denied_channels_total"),
            Reason::Certificate => {
                ("acl_access_denied_tls_cert", "slotraft_denied_certificates_total")
            }
        }
    }
}

impl Context {
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

impl Log {
    fn add(&mut self, refusal: Refusal, client: String, now: UnixMillis, max_len: usize) {
        let is_repeated =
            |it: &Entry| it.refusal == refusal && now.0 - it.updated.0 <= RECENT_MILLIS;
        let earlier = self.entries.iter().take(RECENT_ENTRIES).position(is_repeated);
        let (id, count, created) = match earlier.and_then(|place| self.entries.remove(place)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created),
            None => (self.next_id, 1, now),
        };
        self.next_id = self.next_id.max(id + 1);
        self.entries.push_front(Entry { refusal, id, count, client, created, updated: now });
        self.entries.truncate(max_len);
    }
}

impl Client {
    pub(super) fn note_denial(&self, reason: Reason, context: Context, user: &[u8], object: &[u8]) {
        metrics::counter!(reason.counter().1).increment(1);
        let [user, object] = [user, object].map(|name| name[..name.len().min(MAX_NAME)].to_vec());
        self.show(0);
        let client = self.handle.describe().trim_end().to_owned();
        let max_len = self.server.settings.current().acllog_max_len;
        let refusal = Refusal { reason, context, user, object };
        self.server.access.log.lock().add(refusal, client, now(), max_len);
    }
}
