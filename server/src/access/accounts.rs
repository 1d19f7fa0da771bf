//! The users of a running node, and changes to them.
//!
//! A change applies to every command that starts after it. It disconnects the clients of a deleted user,
//! and subscribers who have lost a channel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use parking_lot::RwLock;

use super::DEFAULT_USER;
use super::user::{BadRule, RuleError, User, has_space};
use crate::client::{Closed, Handle};
use crate::pubsub::Kind;
use crate::server::Server;

pub type Accounts = BTreeMap<Vec<u8>, Arc<Account>>;
/// The new state of some users. `None` deletes one.
pub(super) type Edits = BTreeMap<Vec<u8>, Option<User>>;

/// A user's name and its present rules. One that is deleted and made again is another account.
pub struct Account {
    pub name: Vec<u8>,
    user: RwLock<Option<Arc<User>>>,
}

pub enum UserChange<'a> {
    /// `ACL SETUSER`.
    Set { name: &'a [u8], rules: &'a [&'a [u8]] },
    /// `ACL DELUSER`.
    Delete(&'a [u8]),
}

impl Account {
    pub(super) fn new(name: Vec<u8>, user: User) -> Arc<Account> {
        Arc::new(Account { name, user: RwLock::new(Some(Arc::new(user))) })
    }

    /// `None` once it is deleted.
    pub fn user(&self) -> Option<Arc<User>> {
        self.user.read().clone()
    }
}

pub fn check_name(name: &[u8]) -> Result<(), &'static str> {
    match name {
        [] => Err("Usernames can't be empty"),
        _ if has_space(name) => Err("Usernames can't contain spaces or null characters"),
        _ => Ok(()),
    }
}

fn explain(BadRule { rule, cause }: BadRule) -> String {
    let rule = String::from_utf8_lossy(&rule);
    match cause {
        RuleError::Unmatched => format!("{cause} starting at '{rule}'."),
        _ => format!("Error in ACL SETUSER modifier '{rule}': {cause}"),
    }
}

impl Server {
    /// Makes all the changes, in order, or none, and returns how many users were deleted. The client with
    /// the id `caller` is left connected for its reply. An error may quote a rule, so it is not for logs.
    pub fn change_users(
        &self,
        changes: &[UserChange<'_>],
        caller: Option<u64>,
    ) -> Result<usize, String> {
        let all_channels = self.settings.current().acl_pubsub_default;
        self.edit_users(caller, |accounts| {
            let mut edits = Edits::new();
            for change in changes {
                match *change {
                    UserChange::Delete(DEFAULT_USER) => {
                        return Err("The 'default' user cannot be removed".into());
                    }
                    UserChange::Delete(name) => drop(edits.insert(name.into(), None)),
                    UserChange::Set { name, rules } => {
                        check_name(name)?;
                        let stored = || accounts.get(name)?.user().map(Arc::unwrap_or_clone);
                        let user = edits.entry(name.into()).or_insert_with(stored);
                        let user = user.get_or_insert_with(|| User::new(all_channels));
                        user.apply_all(rules, all_channels).map_err(explain)?;
                    }
                }
            }
            Ok(edits)
        })
    }

    pub(super) fn edit_users(
        &self,
        caller: Option<u64>,
        decide: impl FnOnce(&Accounts) -> Result<Edits, String>,
    ) -> Result<usize, String> {
        let mut accounts = self.access.accounts.write();
        let (mut deleted, mut changed) = (0, false);
        for (name, user) in decide(&accounts)? {
            match (accounts.get(&name), user) {
                (None, None) => {}
                (None, Some(user)) => drop(accounts.insert(name.clone(), Account::new(name, user))),
                (Some(account), user) => {
                    let is_deleted = user.is_none();
                    (*account.user.write(), changed) = (user.map(Arc::new), true);
                    if is_deleted {
                        accounts.remove(&name);
                        deleted += 1;
                    }
                }
            }
        }
        self.access.follow_default_user(&accounts);
        self.access.version.fetch_add(1, Release);
        drop(accounts);
        for handle in if changed { self.clients.all() } else { vec![] } {
            if Some(handle.id) != caller && !self.may_stay(&handle) {
                self.clients.disconnect(&handle, Closed::Killed);
            }
        }
        Ok(deleted)
    }

    /// Whether a client's user still exists, and allows all its subscriptions.
    pub(super) fn may_stay(&self, client: &Handle) -> bool {
        let Some(account) = client.identity.account() else { return true };
        let Some(user) = account.user() else { return false };
        let allows_all = |kind| {
            let names = self.keyspace.hub.subscribers().names_of(client.id, kind);
            names.iter().all(|name| {
                user.selectors.iter().any(|it| it.allows_channel(name, kind == Kind::Pattern))
            })
        };
        !client.is_subscriber() || Kind::ALL.into_iter().all(allows_all)
    }
}
