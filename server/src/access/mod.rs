//! Who may do what: users, their rules, and the names that commands go by.
//!
//! Every call is decided by `User::check` before it touches anything: as it arrives, again at `EXEC`, when
//! a script makes it, and when a blocked one is about to be served. Users belong to one node, and are not
//! replicated. `tests/tests/access/` holds the decisions to Redis's.

mod absent;
mod accounts;
mod command_rules;
mod credentials;
mod file;
mod log;
mod login;
mod renames;
mod selector;
mod user;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};
use slotraft_cluster::Guard;

use crate::config::Settings;
use crate::tls::Tls;
use accounts::{Account, Accounts};

pub use accounts::{UserChange, check_name};
pub use command_rules::{CATEGORIES, category};
pub use file::explain as explain_discreetly;
pub use log::{Entry, Log, Reason};
pub use login::{Identity, Login};
pub use renames::Renames;
pub use selector::Selector;
pub use user::{User, words};

pub const DEFAULT_USER: &[u8] = b"default";

pub struct AccessControl {
    accounts: RwLock<Accounts>,
    /// Grows with each change to the users.
    version: AtomicU64,
    /// Stands in for a user that does not exist.
    nobody: Arc<User>,
    /// Held while `aclfile` is read or written.
    file_turn: Mutex<()>,
    tls: RwLock<Tls>,
    /// What the bus demands of peers, which follows from the settings and the default user.
    pub guard: Arc<Guard>,
    pub log: Mutex<Log>,
    pub renames: Arc<Renames>,
}

impl AccessControl {
    pub fn load(settings: &Settings) -> Result<AccessControl, String> {
        let (config, actions) = (settings.current(), settings.actions());
        let users = file::initial_users(&config, &actions.users)?;
        let accounts =
            users.into_iter().map(|(name, user)| (name.clone(), Account::new(name, user)));
        let access = AccessControl {
            accounts: RwLock::new(accounts.collect()),
            version: AtomicU64::new(0),
            nobody: Arc::new(User::new(false)),
            file_turn: Mutex::new(()),
            tls: RwLock::default(),
            guard: Arc::default(),
            log: Mutex::default(),
            renames: Arc::new(Renames::new(&actions.renames)?),
        };
        access.set_credentials(&config, Tls::load(&config)?);
        access.follow_default_user(&access.accounts.read());
        Ok(access)
    }

    pub fn user(&self, name: &[u8]) -> Option<Arc<User>> {
        self.accounts.read().get(name)?.user()
    }

    pub fn default_user(&self) -> Arc<User> {
        self.user(DEFAULT_USER).expect("the default user is never deleted")
    }

    pub fn user_names(&self) -> Vec<Vec<u8>> {
        self.accounts.read().keys().cloned().collect()
    }

    /// A line for each user, by name.
    pub fn describe_users(&self) -> Vec<Vec<u8>> {
        let accounts = self.accounts.read();
        accounts.iter().filter_map(|(name, account)| Some(account.user()?.describe(name))).collect()
    }
}
