//! Checking a change to what is shared, before Raft sees it. A mistake here would reach every node and
//! outlast a restart, so whatever would lock out the caller or the other nodes is refused.

use std::collections::BTreeMap;

use bytes::Bytes;
use slotraft_cluster::Shared;
use slotraft_proto::request::{self, Parser};

use super::Item;
use crate::access::{DEFAULT_USER, User, check_name, explain_discreetly, words};
use crate::batch::Call;
use crate::command::resolve;
use crate::config::shareable_name;
use crate::server::Server;

/// Sharing must not get round a rule or a `rename-command` that withholds these.
const SET_SETTINGS: &[&str] = &["CONFIG", "SET", "name", "value"];
const SET_USERS: &[&str] = &["ACL", "SETUSER", "name"];
const SHARE: &[&str] = &["CLUSTER", "SHARED", "LIST"];

pub enum Wish {
    /// Names and values.
    Set(Vec<[Vec<u8>; 2]>),
    Unset(Vec<Vec<u8>>),
    /// The rules apply to the shared user, or to this node's if it is not shared yet.
    SetUser(Vec<u8>, Vec<Vec<u8>>),
    /// Also on nodes that have the user in their files.
    DeleteUser(Vec<u8>),
    UnsetUser(Vec<u8>),
}

/// By item. `None` stops sharing one.
pub type Values = BTreeMap<String, Option<Bytes>>;

/// Passwords are among them only as hashes.
pub(super) fn rules(user: &User) -> Bytes {
    Vec::from_iter(words(&user.describe(b"name")).skip(2)).join(&b' ').into()
}

impl Server {
    /// What the user `caller` would make of `shared`. No error quotes a password.
    pub fn propose(&self, shared: &Shared, wish: &Wish, caller: &[u8]) -> Result<Values, String> {
        let needed =
            if let Wish::Set(_) | Wish::Unset(_) = wish { SET_SETTINGS } else { SET_USERS };
        if !self.access.user(caller).is_some_and(|user| self.permits(&user, needed)) {
            return Err(format!("Sharing this takes the right to run {}", needed[..2].join(" ")));
        }
        let config = self.settings.current();
        match wish {
            Wish::Set(pairs) => (pairs.iter())
                .map(|[name, value]| {
                    let name = shareable_name(name)?;
                    let value = config.shareable_after(name, value)?;
                    Ok((Item::Setting(name).to_string(), Some(value.into())))
                })
                .collect(),
            Wish::Unset(names) => (names.iter())
                .map(|name| Ok((Item::Setting(shareable_name(name)?).to_string(), None)))
                .collect(),
            Wish::SetUser(name, _) | Wish::DeleteUser(name) | Wish::UnsetUser(name) => {
                check_name(name)?;
                let item = Item::User(str::from_utf8(name).or(Err("A shared name must be UTF-8"))?);
                let key = item.to_string();
                let stored = shared.entries.get(&key).map(|entry| entry.value.clone());
                let mut user = self.parse_user(&stored.unwrap_or_else(|| item.read(self)))?;
                match wish {
                    Wish::SetUser(_, rules) => {
                        let user = user.get_or_insert_with(|| User::new(config.acl_pubsub_default));
                        user.apply_all(rules, config.acl_pubsub_default).map_err(|bad| {
                            format!("A rule was refused: {}", explain_discreetly(bad))
                        })?;
                    }
                    Wish::DeleteUser(_) => user = None,
                    _ => {
                        if let Some(own) = self.sharing.0.lock().own.get(&key) {
                            user = self.parse_user(own)?;
                        }
                    }
                }
                self.check_user(name, user.as_ref(), caller)?;
                let value = user.as_ref().map_or_else(Bytes::new, rules);
                Ok([(key, (!matches!(wish, Wish::UnsetUser(_))).then_some(value))].into())
            }
        }
    }

    fn parse_user(&self, rules: &[u8]) -> Result<Option<User>, String> {
        let mut user = User::new(false);
        user.apply_all(&Vec::from_iter(words(rules)), false).map_err(explain_discreetly)?;
        Ok((!rules.is_empty()).then_some(user))
    }

    fn check_user(&self, name: &[u8], user: Option<&User>, caller: &[u8]) -> Result<(), &str> {
        if name == DEFAULT_USER {
            let (user, config) =
                (user.ok_or("The 'default' user cannot be removed")?, self.settings.current());
            // `requirepass` does not count: it would go on opening the bus to clients who know it.
            let has_secret = !config.masterauth.is_empty();
            if !(has_secret || config.bus_uses_tls() || user.is_open() && user.is_unrestricted()) {
                return Err(
                    "The bus needs a secret that does not depend on the default user. Set masterauth on \
                     every node first",
                );
            }
        }
        // A user who logs in by certificate has no password to lose.
        let has_way_in = |user: &User| user.takes_any_password || !user.passwords.is_empty();
        let needs_way_in = self.access.user(caller).is_some_and(|user| has_way_in(&user));
        let can_undo = |user: &User| {
            user.enabled
                && (has_way_in(user) || !needs_way_in)
                && [SHARE, SET_USERS].iter().all(|command| self.permits(user, command))
        };
        if name == caller && !user.is_some_and(can_undo) {
            return Err("This would lock you out of every node. Log in as another user to do it");
        }
        Ok(())
    }

    fn permits(&self, user: &User, command: &[&str]) -> bool {
        let (mut encoded, mut parser) = (vec![], Parser::new(usize::MAX));
        request::encode(&mut encoded, command);
        if parser.parse(&encoded, 1).is_err() {
            return false;
        }
        // A node that renames CLUSTER was reached under that other name.
        let is_offered =
            command == SHARE || self.access.renames.undo(&mut parser, 0, &encoded).is_ok();
        let request = parser.request(0, &encoded);
        is_offered
            && resolve(request).is_ok_and(|(command, first_arg)| {
                user.check(&Call { command, request, first_arg, keys: &[] }).is_ok()
            })
    }
}
