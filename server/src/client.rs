//! What the server remembers about one connection, as its commands see and change it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use slotraft_cluster::Offset;
use slotraft_proto::reply::Protocol;

use crate::server::Server;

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
            closing: false,
        }
    }
}
