//! Streams from one node's server to another's. The bus finds and admits the peer, and what is then said
//! is the server's business. They run on the caller's runtime, so none can hold up Raft or heartbeats.

use std::collections::BTreeMap;
use std::io;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Cluster;
use crate::bus::{Connection, Detached, Purpose};
use crate::ids::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    Messages,
    Scripts,
    Moves,
    Status,
}

type Caller = (NodeId, Detached);

/// The services that this node offers.
#[derive(Default)]
pub(super) struct Services(Mutex<BTreeMap<Service, mpsc::UnboundedSender<Caller>>>);

/// The peers that have connected to one service.
pub struct Callers(mpsc::UnboundedReceiver<Caller>);

impl Services {
    /// The stream is closed if the service is not offered yet, and its caller dials again.
    pub(super) fn hand_over(&self, service: Service, caller: Caller) {
        if let Some(offered) = self.0.lock().get(&service) {
            let _ = offered.send(caller);
        }
    }
}

impl Callers {
    pub async fn next(&mut self) -> (NodeId, Connection) {
        loop {
            let (from, stream) = self.0.recv().await.expect("a service is offered once");
            match stream.attach() {
                Ok(connection) => return (from, connection),
                Err(error) => tracing::debug!("Lost a stream from {from}: {error}"),
            }
        }
    }
}

impl Cluster {
    /// Opens a stream to a member's service. It has no timeout of its own.
    pub async fn connect(&self, to: NodeId, service: Service) -> io::Result<Connection> {
        self.dial(to, Purpose::Service(service)).await
    }

    pub fn offer(&self, service: Service) -> Callers {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.services.0.lock().insert(service, sender);
        Callers(receiver)
    }
}
