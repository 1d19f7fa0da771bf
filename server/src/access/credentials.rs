//! Keeping the default user's password, TLS and the bus's guard in step with the settings.

use std::sync::Arc;

use slotraft_cluster::{Credentials, Secret};

use super::accounts::{Accounts, Edits};
use super::{AccessControl, DEFAULT_USER};
use crate::config::{Config, Demand};
use crate::server::Server;
use crate::tls::Tls;

impl AccessControl {
    pub fn tls(&self) -> Tls {
        self.tls.read().clone()
    }

    pub(super) fn set_credentials(&self, config: &Config, tls: Tls) {
        let secret = Secret::new(&config.masterauth).or(Secret::new(&config.requirepass));
        self.guard.set_credentials(Credentials {
            secrets: [secret, Secret::new(&config.cluster_previous_secret)],
            tls: tls.peers.clone(),
            protected_mode: config.protected_mode,
            clients_need_certificates: config.port == 0 && config.tls_auth_clients == Demand::Yes,
        });
        *self.tls.write() = tls;
    }

    pub(super) fn follow_default_user(&self, accounts: &Accounts) {
        let user = accounts[DEFAULT_USER].user();
        let is_free = user.is_some_and(|user| user.is_open() && user.is_unrestricted());
        self.guard.set_clients_need_login(!is_free);
    }
}

impl Server {
    /// Follows a change of the settings `names`, or refuses it and changes nothing.
    pub fn reconfigure_access<'a>(
        &self,
        config: &Config,
        mut names: impl Iterator<Item = &'a Vec<u8>>,
    ) -> Result<(), String> {
        // Even with the same value, which is how renewed files are taken up.
        let reloads = names.any(|name| name.to_ascii_lowercase().starts_with(b"tls-"));
        let tls = if reloads { Tls::load(config)? } else { self.access.tls() };
        self.access.set_credentials(config, tls);
        if config.requirepass != self.settings.current().requirepass {
            self.edit_users(None, |accounts| {
                let mut user = accounts[DEFAULT_USER].user().map(Arc::unwrap_or_clone);
                user.iter_mut().for_each(|user| user.require(&config.requirepass));
                Ok(Edits::from([(DEFAULT_USER.into(), user)]))
            })?;
        }
        self.access.log.lock().entries.truncate(config.acllog_max_len);
        Ok(())
    }
}
