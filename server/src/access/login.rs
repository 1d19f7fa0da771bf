//! Who a client is, and whether it may make a call.
//!
//! A connection keeps its own copy of its user, and compares one number before each round of commands to
//! learn of changes. For an unrestricted user nothing else is looked at.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use parking_lot::Mutex;

use super::accounts::Account;
use super::log::{Context, Reason};
use super::selector::Denial;
use super::user::User;
use super::{AccessControl, DEFAULT_USER};
use crate::batch::Call;
use crate::client::Client;
use crate::command::{CommandError, Flag};
use crate::commands::sort_pattern_option;

const NO_AUTH: CommandError = CommandError::fixed("NOAUTH Authentication required.");
const WRONG_PASSWORD: CommandError =
    CommandError::fixed("WRONGPASS invalid username-password pair or user is disabled.");

/// The part of a login that other threads read.
#[derive(Default)]
pub struct Identity {
    /// `None` until the connection's task has started.
    account: Mutex<Option<Arc<Account>>>,
    was_admitted: AtomicBool,
}

pub struct Login {
    account: Arc<Account>,
    user: Arc<User>,
    /// Of the node's users, when `user` was copied.
    version: u64,
    /// It gave a password, or connected while none was needed.
    authenticated: bool,
    /// Whether some call could be refused.
    pub is_restricted: bool,
}

impl Identity {
    pub(super) fn account(&self) -> Option<Arc<Account>> {
        self.account.lock().clone()
    }

    pub fn user_name(&self) -> Vec<u8> {
        self.account().map_or(DEFAULT_USER.into(), |account| account.name.clone())
    }

    /// Whether it has never been allowed more than to log in.
    pub fn is_stranger(&self) -> bool {
        !self.was_admitted.load(Relaxed)
    }

    /// Whether a call that has been waiting is still allowed.
    pub fn may_resume(&self, call: &Call<'_>) -> bool {
        let user = self.account().and_then(|account| account.user());
        user.is_some_and(|user| user.is_unrestricted() || user.check(call).is_ok())
    }
}

impl Login {
    /// That of a new connection.
    pub fn new(access: &AccessControl, identity: &Identity) -> Login {
        let login = Login::to(access, identity, DEFAULT_USER, |_| true);
        let mut login = login.expect("the default user is never deleted");
        login.authenticated = login.user.is_open();
        login.settle(identity);
        login
    }

    fn to(
        access: &AccessControl,
        identity: &Identity,
        name: &[u8],
        admits: impl FnOnce(&User) -> bool,
    ) -> Option<Login> {
        // Held throughout, so that whoever deletes the user next finds this client.
        let accounts = access.accounts.read();
        let account = accounts.get(name).cloned();
        let user = account.as_ref().and_then(|account| account.user());
        // An unknown name takes as long as a wrong password.
        let is_admitted = admits(user.as_ref().unwrap_or(&access.nobody));
        let (account, user) = account.zip(user).filter(|_| is_admitted)?;
        *identity.account.lock() = Some(account.clone());
        let version = access.version.load(Acquire);
        Some(Login { account, user, version, authenticated: true, is_restricted: true })
    }

    fn settle(&mut self, identity: &Identity) {
        self.is_restricted = self.is_pending() || !self.user.is_unrestricted();
        identity.was_admitted.fetch_or(!self.is_pending(), Relaxed);
    }

    /// Whether it may do nothing but log in.
    #[inline]
    pub fn is_pending(&self) -> bool {
        !self.authenticated && !self.user.is_open()
    }

    pub fn user_name(&self) -> &[u8] {
        &self.account.name
    }

    pub fn allows(&self, call: &Call<'_>) -> bool {
        !self.is_restricted || self.user.check(call).is_ok()
    }
}

impl Denial {
    /// Only a `verbose` text names the key or channel.
    pub fn explain(self, user: &[u8], call: &Call<'_>, verbose: bool) -> String {
        let (user, object) = (String::from_utf8_lossy(user), self.object(call));
        let (object, kind) = (String::from_utf8_lossy(object), self.reason().name());
        match self {
            Denial::Command => {
                format!("User {user} has no permissions to run the '{object}' {kind}")
            }
            _ if verbose => {
                format!("User {user} has no permissions to access the '{object}' {kind}")
            }
            _ => format!("No permissions to access a {kind}"),
        }
    }

    fn object<'a>(self, call: &Call<'a>) -> &'a [u8] {
        match self {
            Denial::Command => call.command.name.as_bytes(),
            Denial::Key(at) | Denial::Channel(at) => call.request.arg(at).unwrap_or_default(),
        }
    }

    fn reason(self) -> Reason {
        match self {
            Denial::Command => Reason::Command,
            Denial::Key(_) => Reason::Key,
            Denial::Channel(_) => Reason::Channel,
        }
    }
}

impl Client {
    /// Takes up any change to the users. A client that may no longer stay is set to close.
    #[inline]
    pub fn refresh_login(&mut self) {
        let version = self.server.access.version.load(Acquire);
        if version != self.login.version {
            self.reload_login(version);
        }
    }

    #[cold]
    fn reload_login(&mut self, version: u64) {
        self.closing |= !self.server.may_stay(&self.handle);
        self.login.user = self.login.account.user().unwrap_or(self.server.access.nobody.clone());
        self.login.version = version;
        self.login.settle(&self.handle.identity);
    }

    #[inline]
    pub fn must_log_in(&mut self) -> bool {
        self.login.is_restricted && {
            self.refresh_login();
            self.login.is_pending()
        }
    }

    /// `command` is how the client spelled its `AUTH` or `HELLO`.
    pub fn log_in(
        &mut self,
        name: &[u8],
        password: &[u8],
        command: &[u8],
    ) -> Result<(), CommandError> {
        if !self.become_user(name, |user| user.accepts(password)) {
            self.note_denial(Reason::Auth, self.context(), name, command);
            return Err(WRONG_PASSWORD);
        }
        Ok(())
    }

    /// Without such a user it stays as any new client is, and may still use `AUTH`.
    pub fn log_in_by_certificate(&mut self, name: &[u8]) {
        if !self.become_user(name, |user| user.enabled) {
            self.note_denial(Reason::Certificate, Context::TopLevel, name, b"");
        }
    }

    fn become_user(&mut self, name: &[u8], admits: impl FnOnce(&User) -> bool) -> bool {
        let identity = &self.handle.identity;
        let Some(login) = Login::to(&self.server.access, identity, name, admits) else {
            return false;
        };
        self.login = login;
        self.login.settle(identity);
        true
    }

    pub fn log_out(&mut self) {
        self.login = Login::new(&self.server.access, &self.handle.identity);
    }

    fn context(&self) -> Context {
        if self.transaction.is_some() || !self.may_wait {
            Context::Multi
        } else {
            Context::TopLevel
        }
    }

    /// Decides on a call as it arrives, whether it is to run or be queued.
    pub fn authorize(&mut self, call: &Call<'_>) -> Result<(), CommandError> {
        if self.login.is_pending() && !call.command.has(Flag::NoAuth) {
            return Err(NO_AUTH);
        } else if self.handle.entrance.is_sentinel && !call.command.has(Flag::Admin) {
            // Any user may ask where the primary is.
            return Ok(());
        }
        self.check(call, self.context()).map_err(|denial| {
            CommandError::new(format!(
                "NOPERM {}",
                denial.explain(self.login.user_name(), call, false)
            ))
        })?;
        if self.transaction.is_some() { Ok(()) } else { self.check_sort(call) }
    }

    /// Decides again on a queued call, as `EXEC` comes to it.
    #[inline]
    pub fn authorize_queued(&mut self, call: &Call<'_>) -> Result<(), CommandError> {
        if !self.login.is_restricted {
            return Ok(());
        }
        self.check(call, Context::Multi).map_err(|denial| {
            let action = match denial {
                Denial::Command => "execute the command or subcommand",
                Denial::Key(_) => "touch the specified keys",
                Denial::Channel(_) => "access one of the channels used as arguments",
            };
            CommandError::new(format!(
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and \
                 the EXEC call. This command is no longer allowed for the following reason: \
                 no permission to {action}"
            ))
        })?;
        self.check_sort(call)
    }

    /// Decides on a call that its script makes.
    #[inline]
    pub fn authorize_scripted(&mut self, call: &Call<'_>) -> Result<(), CommandError> {
        if !self.login.is_restricted {
            return Ok(());
        }
        self.check(call, Context::Script).map_err(|denial| {
            let cause = denial.explain(self.login.user_name(), call, false);
            CommandError::general(format_args!("ACL failure in script: {cause}"))
        })?;
        self.check_sort(call)
    }

    fn check(&mut self, call: &Call<'_>, context: Context) -> Result<(), Denial> {
        self.login.user.check(call).inspect_err(|denial| {
            self.last_command = Some(call.command);
            self.note_denial(denial.reason(), context, self.login.user_name(), denial.object(call));
        })
    }

    /// The keys that `SORT`'s patterns name depend on the data, so they take the right to read any key.
    fn check_sort(&self, call: &Call<'_>) -> Result<(), CommandError> {
        let mut readers = self.login.user.selectors.iter().filter(|it| it.reads_every_key());
        match sort_pattern_option(call) {
            Some(option) if !readers.any(|selector| selector.check(call).is_ok()) => {
                Err(CommandError::general(format_args!(
                    "{option} option of SORT denied due to insufficient ACL permissions."
                )))
            }
            _ => Ok(()),
        }
    }
}
