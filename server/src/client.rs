//! What the server remembers about one connection, as its commands see and change it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use slotraft_cluster::Offset;
use slotraft_proto::reply::Protocol;

use crate::server::Server;
use crate::transaction::{Transaction, Watches};

pub struct Client {
    pub server: Arc<Server>,
    pub id: u64,
    pub peer: SocketAddr,
    /// The address that the client reached us on.
    pub local: SocketAddr,
    pub connected: Instant,
    pub labels: Labels,
    pub protocol: Protocol,
    pub db: usize,
    /// `READONLY`: a replica may answer its reads.
    pub accepts_lag: bool,
    /// The end of its last write in the log, which `WAIT` waits for.
    pub last_write: Offset,
    pub transaction: Option<Transaction>,
    pub watches: Option<Watches>,
    /// False while a command runs as part of a transaction.
    pub may_wait: bool,
    /// The connection closes once the replies so far are out.
    pub closing: bool,
}

/// What a client has said about itself. Each is printable ASCII without spaces, and empty if unset.
#[derive(Default)]
pub struct Labels {
    pub name: String,
    pub library: String,
    pub library_version: String,
}

impl Client {
    pub fn new(server: Arc<Server>, id: u64, peer: SocketAddr, local: SocketAddr) -> Client {
        Client {
            server,
            id,
            peer,
            local,
            connected: Instant::now(),
            labels: Labels::default(),
            protocol: Protocol::Resp2,
            db: 0,
            accepts_lag: false,
            last_write: Offset(0),
            transaction: None,
            watches: None,
            may_wait: true,
            closing: false,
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
}
