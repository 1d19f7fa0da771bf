//! What a node demands of its peers. The bus carries all the data, so it is never more open than the
//! client port.
//!
//! A connection is judged once, as it opens. Changing the credentials therefore breaks no link, and
//! causes no failover.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Mutex, RwLock};
use ring::hmac;
use rustls::{ClientConfig, ServerConfig};
use tokio::sync::oneshot;

use super::is_same_machine;

/// Peers dial again many times a second, and only one failure in this time is logged.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// How many callers may be proving themselves at once, on file descriptors that the node needs for its own
/// files. One more closes the oldest, so callers that say nothing cannot keep peers out.
pub(super) const MAX_UNPROVED_CALLERS: usize = 64;

const PROTECTED: &str =
    "the node is in protected mode, and accepts peers only from its own machine";
const NO_CREDENTIALS: &str = "the node demands credentials of its clients but has none for its bus, \
    so it accepts peers only from its own machine: set masterauth or tls-cluster";

pub(super) type Proof = [u8; 32];

#[derive(Default)]
pub struct Credentials {
    /// The secret and the one before it. A peer must prove either, if there is any.
    pub secrets: [Option<Secret>; 2],
    /// If set, a peer must also show a certificate that these accept.
    pub tls: Option<(Arc<ServerConfig>, Arc<ClientConfig>)>,
    pub protected_mode: bool,
    /// Whether every client has to show a certificate.
    pub clients_need_certificates: bool,
}

pub struct Secret(hmac::Key);

#[derive(Default)]
pub struct Guard {
    credentials: RwLock<Arc<Credentials>>,
    clients_need_login: AtomicBool,
    unproved: Mutex<VecDeque<oneshot::Sender<()>>>,
    last_warning: Mutex<Option<Instant>>,
}

impl Secret {
    /// `None` for the empty text.
    pub fn new(text: &str) -> Option<Secret> {
        (!text.is_empty()).then(|| Secret(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    pub(super) fn prove(&self, statement: &[u8]) -> Proof {
        hmac::sign(&self.0, statement).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

impl Credentials {
    /// The secret that made one of the proofs, which are compared in constant time. It is `None` only if
    /// there is no secret to prove.
    pub(super) fn verify(
        &self,
        statement: &[u8],
        proofs: &[Proof],
    ) -> Result<Option<&Secret>, &'static str> {
        let mut secrets = self.secrets.iter().flatten().peekable();
        if secrets.peek().is_none() {
            return Ok(None);
        }
        let made = |secret: &&Secret| {
            proofs.iter().any(|it| hmac::verify(&secret.0, statement, it).is_ok())
        };
        secrets
            .find(made)
            .map(Some)
            .ok_or("the nodes share no secret: give both the same masterauth, or else requirepass")
    }
}

impl Guard {
    pub fn set_credentials(&self, credentials: Credentials) {
        *self.credentials.write() = Arc::new(credentials);
    }

    /// Says whether a client must log in before it can do everything.
    pub fn set_clients_need_login(&self, need: bool) {
        self.clients_need_login.store(need, SeqCst);
    }

    pub(super) fn credentials(&self) -> Arc<Credentials> {
        self.credentials.read().clone()
    }

    /// Counts a caller as unproved while the result is kept, which resolves if it must make room.
    pub(super) fn seat(&self) -> oneshot::Receiver<()> {
        let ((seat, evicted), mut unproved) = (oneshot::channel(), self.unproved.lock());
        unproved.retain(|seat| !seat.is_closed());
        if unproved.len() == MAX_UNPROVED_CALLERS {
            unproved.pop_front();
        }
        unproved.push_back(seat);
        evicted
    }

    /// Why a peer cannot be trusted, whatever it says. Protected mode is only about those that call us.
    pub(super) fn objection(
        &self,
        credentials: &Credentials,
        peer: SocketAddr,
        is_caller: bool,
    ) -> Option<&'static str> {
        let can_prove =
            credentials.tls.is_some() || credentials.secrets.iter().any(Option::is_some);
        if can_prove || is_same_machine(peer) {
            None
        } else if credentials.clients_need_certificates || self.clients_need_login.load(SeqCst) {
            Some(NO_CREDENTIALS)
        } else {
            (is_caller && credentials.protected_mode).then_some(PROTECTED)
        }
    }

    /// Logs a failure to agree with a peer on credentials.
    pub(super) fn report(&self, peer: SocketAddr, error: &io::Error) {
        if !matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData) {
            return;
        }
        metrics::counter!("slotraft_denied_peers_total").increment(1);
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("No bus connection with {peer}: {error}");
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
