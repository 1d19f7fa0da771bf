//! Settings and users that the cluster keeps in Raft, for all its nodes.
//!
//! A node applies each change as it learns of it, and all that it knows before it accepts clients. What is
//! shared prevails over its file. `CONFIG SET` and `ACL` can still change one node, which then shows as
//! drift until it restarts or the item is shared again. When an item stops being shared, each node goes back
//! to its own value.

mod propose;

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use parking_lot::Mutex;
use slotraft_cluster::Shared;

use crate::access::{UserChange, words};
use crate::config::shareable_name;
use crate::server::Server;

pub use propose::Wish;

/// A value is as `CONFIG GET` gives it, or a user's rules as `ACL LIST` does. A deleted user has none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item<'a> {
    Setting(&'a str),
    User(&'a str),
}

/// What this node has applied.
#[derive(Default)]
pub struct Sharing(Mutex<Applied>);

#[derive(Default)]
struct Applied {
    shared: Shared,
    /// What the node had before each item was shared.
    own: BTreeMap<String, Bytes>,
}

impl<'a> Item<'a> {
    /// The reverse of printing. `None` for a kind that a later version has added.
    pub fn parse(key: &'a str) -> Option<Item<'a>> {
        match key.split_once(' ')? {
            ("setting", name) => Some(Item::Setting(name)),
            ("user", name) => Some(Item::User(name)),
            _ => None,
        }
    }

    pub fn kind_and_name(self) -> (&'static str, &'a str) {
        match self {
            Item::Setting(name) => ("setting", name),
            Item::User(name) => ("user", name),
        }
    }

    /// The value without the hashes of passwords.
    pub fn show(self, value: &[u8]) -> Vec<u8> {
        let hide = |rule| if <[u8]>::starts_with(rule, b"#") { &b"#(hash)"[..] } else { rule };
        match self {
            Item::Setting(_) => value.into(),
            Item::User(_) => Vec::from_iter(words(value).map(hide)).join(&b' '),
        }
    }

    /// Its value on this node.
    pub fn read(self, server: &Server) -> Bytes {
        match self {
            Item::Setting(name) => {
                server.settings.current().shareable(name).unwrap_or_default().into()
            }
            Item::User(name) => server
                .access
                .user(name.as_bytes())
                .map_or_else(Bytes::new, |it| propose::rules(&it)),
        }
    }

    fn write(self, server: &Server, value: &[u8]) {
        let outcome = match self {
            Item::Setting(name) => crate::config::shareable_name(name.as_bytes()).and_then(|_| {
                server
                    .reconfigure(&[(name.into(), value.into())], false)
                    .map_err(|it| it.to_string())
            }),
            Item::User(name) => {
                let (name, rules) = (
                    name.as_bytes(),
                    Vec::from_iter([&b"reset"[..]].into_iter().chain(words(value))),
                );
                let change = match value {
                    [] => UserChange::Delete(name),
                    _ => UserChange::Set { name, rules: &rules },
                };
                // The error may quote a hash.
                server.change_users(&[change], None).map(drop).or(Err("a rule is refused".into()))
            }
        };
        match outcome {
            Ok(()) => tracing::info!("The {self} has changed, with what the cluster shares"),
            Err(cause) => tracing::warn!("Cannot apply the cluster's {self}: {cause}"),
        }
    }
}

impl fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.kind_and_name();
        write!(f, "{kind} {name}")
    }
}

impl Server {
    /// Applies what has changed since the last call, and returns all that is shared. It may wait for the disk.
    pub fn follow_shared(&self) -> Shared {
        let Applied { shared: old, own } = &mut *self.sharing.0.lock();
        let view = self.shard.view();
        let new = match &self.cluster {
            Some(cluster) if view.topology.nodes.is_empty() => cluster.shared(),
            _ => view.topology.shared.clone(),
        };
        if new == *old || self.settings.current().cluster_ignore_shared {
            return new;
        }
        let dropped = old.entries.keys().filter(|key| !new.entries.contains_key(*key));
        let mut writes = vec![];
        for key in new.entries.keys().chain(dropped) {
            let (before, after) = (old.entries.get(key), new.entries.get(key));
            let Some(item) = Item::parse(key).filter(|_| before != after) else { continue };
            let present = item.read(self);
            // Anything but the last shared value was put there by this node's file or operator.
            if before.is_none_or(|before| before.value != present) {
                own.insert(key.clone(), present.clone());
            }
            let wanted = after.map_or_else(|| own.remove(key), |it| Some(it.value.clone()));
            if let Some(wanted) = wanted.filter(|wanted| *wanted != present) {
                writes.push((item, wanted));
            }
        }
        // Settings go in together if they can: a lower `maxmemory` must not act under the old policy.
        let pairs = Vec::from_iter(writes.iter().filter_map(|(item, value)| match item {
            Item::Setting(name) if shareable_name(name.as_bytes()).is_ok() => {
                Some((Vec::from(*name), value.to_vec()))
            }
            _ => None,
        }));
        if pairs.len() > 1 {
            let _ = self.reconfigure(&pairs, false);
        }
        writes.iter().for_each(|(item, value)| item.write(self, value));
        old.clone_from(&new);
        new
    }
}
