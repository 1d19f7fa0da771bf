//! Both ends of a bus connection: dialling a member, and answering whoever dials us.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::Cluster;
use crate::accept::next_connection;
use crate::bus::{Connection, Hello, Purpose};
use crate::ids::NodeId;
use crate::raft::Group;
use crate::replication::Event;
use crate::topology::Change;

/// A connection that has nothing to ask for this long is closed, in case its other end is gone.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// To the Raft leader.
    Propose(Box<Change>),
    /// To the primary of the replica that is to lead.
    HandOver(NodeId),
    HoldsKeys,
    /// Before a recovery.
    Survey,
}

impl Cluster {
    pub(super) async fn dial(&self, to: NodeId, purpose: Purpose) -> io::Result<Connection> {
        self.group().directory.dial(to, None, purpose).await
    }

    /// It has no timeout of its own.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        to: NodeId,
        request: &Request,
    ) -> io::Result<T> {
        self.dial(to, Purpose::Requests).await?.call(request).await
    }

    pub(super) async fn accept_peers(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, address) = next_connection("a peer", || listener.accept()).await;
            let cluster = self.clone();
            tokio::spawn(async move {
                if let Err(error) = cluster.serve(stream, address).await {
                    tracing::debug!("Closed the bus connection of {address}: {error}");
                }
            });
        }
    }

    async fn serve(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) -> io::Result<()> {
        let group = self.group();
        let admit = |hello| match hello {
            Hello::Member { cluster, to, .. }
                if (cluster, to) != (group.identity.cluster, group.identity.node) =>
            {
                self.whereabouts.lock().mistaken_at = Some(Instant::now());
                Err("that address now belongs to another node or cluster".to_owned())
            }
            _ => Ok(()),
        };
        let accepted = Connection::accept(self.shard.guard(), stream, address, admit);
        let (mut peer, hello) = timeout(HELLO_TIMEOUT, accepted).await??;
        let Hello::Member { from, purpose, .. } = hello else {
            return self.answer_stranger(peer).await;
        };
        match purpose {
            Purpose::Heartbeats => self.receive_heartbeats(&group, from, peer).await,
            Purpose::Raft => answer_raft(&group, peer).await.map(drop),
            Purpose::Requests => match timeout(HELLO_TIMEOUT, peer.reader.receive()).await?? {
                Request::Propose(change) => peer.send(&self.decide(*change).await).await,
                Request::HoldsKeys => peer.send(&self.holds_keys().await).await,
                Request::Survey => peer.send(&self.testify(&group)).await,
                Request::HandOver(heir) => {
                    self.shard.step(Event::HandOver(heir));
                    peer.send(&()).await
                }
            },
            Purpose::Replication => peer.detach().map(|stream| self.shard.accept_link(stream)),
            Purpose::Service(service) => {
                peer.detach().map(|stream| self.services.hand_over(service, (from, stream)))
            }
        }
    }
}

async fn answer_raft(group: &Group, mut peer: Connection) -> io::Result<Infallible> {
    loop {
        let request = timeout(IDLE_TIMEOUT, peer.reader.receive()).await??;
        group.answer(request, &mut peer).await?;
    }
}
