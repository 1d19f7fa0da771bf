//! `CLUSTER MEET`. Raft groups cannot merge, so one node gives up its group of one and enters the other
//! under a new Raft id, with the slots that it had claimed. Only a node that is alone and holds no keys
//! does so. If both are, the one that was told to meet moves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotraft_proto::slot::SlotSet;
use tokio::time::{Instant, sleep, timeout};

use super::proposals::{ADMIN_PATIENCE, poll_until};
use super::{AdminError, Cluster, IDENTITY_FILE};
use crate::bus::{Connection, Hello};
use crate::files::{self, stop_on_failure};
use crate::ids::{ClusterId, NodeId, ShardId};
use crate::raft::{Group, Identity};
use crate::topology::{Address, Change, Node};

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Covers the other side's own waits for Raft.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum Request {
    /// Answered with the node's cluster, and whether it is free to leave that.
    Describe,
    /// Come and join the node at this address.
    Invite(Address),
    /// Let me in. `reached_at` is how the applicant found you, for a node that lacks a host.
    Admit { id: NodeId, node: Node, slots: SlotSet, reached_at: String },
}

impl Cluster {
    pub(super) async fn merge_with(&self, address: &Address) -> Result<(), AdminError> {
        let deadline = Instant::now() + ADMIN_PATIENCE;
        loop {
            match self.try_merge(address).await {
                // Two nodes that were told to meet each other both back off, for different times.
                Err(AdminError::Merging) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(fastrand::u64(5..50))).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_merge(&self, address: &Address) -> Result<(), AdminError> {
        let mut peer = Stranger::dial(address).await?;
        let (cluster, is_free): (ClusterId, bool) = peer.call(&Request::Describe).await?;
        if cluster == self.group().identity.cluster {
            Ok(())
        } else if self.is_free() {
            self.join(peer).await
        } else if is_free {
            peer.call(&Request::Invite(self.address_for(&peer)?)).await?
        } else {
            Err(AdminError::CannotMerge)
        }
    }

    fn is_free(&self) -> bool {
        let group = self.group();
        group.identity.founder && group.topology().nodes.len() == 1 && !self.shard.holds_keys()
    }

    /// This node's address, with the host that `peer` sees if none is known.
    fn address_for(&self, peer: &Stranger<'_>) -> Result<Address, AdminError> {
        let known = self.group().topology().nodes.get(&self.me).map(|node| node.address.clone());
        let mut address = known.unwrap_or_else(|| self.address.clone());
        if address.host.is_empty() {
            let local = peer
                .connection
                .writer
                .local_addr()
                .map_err(|error| unreachable(peer.address, &error))?;
            address.host = local.ip().to_canonical().to_string();
        }
        Ok(address)
    }

    async fn join(&self, mut peer: Stranger<'_>) -> Result<(), AdminError> {
        let _merging = self.merging.try_write().map_err(|_| AdminError::Merging)?;
        let old = self.group();
        let topology = old.topology();
        let shard =
            topology.shard_of(self.me).filter(|_| self.is_free()).ok_or(AdminError::Merging)?;
        let (id, raft_id, slots) = (self.me, fastrand::u64(..), shard.slots.clone());
        let node = Node { raft_id, address: self.address_for(&peer)? };
        let admit = Request::Admit { id, node, slots, reached_at: peer.address.host.clone() };
        let cluster = peer.call::<Result<ClusterId, AdminError>>(&admit).await??;

        let identity = Identity { node: id, cluster, raft_id, founder: false };
        old.shut_down().await;
        stop_on_failure(
            "storing the node's identity",
            files::save_state(&self.dir.join(IDENTITY_FILE), &identity),
        );
        let group = stop_on_failure("starting Raft", Group::open(&self.dir, identity).await);
        *self.group.lock() = Arc::new(group);
        tracing::info!("Joined the cluster of {}:{}", peer.address.host, peer.address.port);

        let in_office = || {
            let (view, tenure) = (self.shard.view(), self.shard.tenure());
            view.cluster == cluster
                && !tenure.is_over()
                && view.my_shard().is_some_and(|it| it.epoch == tenure.epoch())
        };
        poll_until(ADMIN_PATIENCE, in_office).await.then_some(()).ok_or(AdminError::NotReachedBack)
    }

    pub(super) async fn answer_stranger(&self, mut peer: Connection) -> io::Result<()> {
        loop {
            match timeout(ANSWER_TIMEOUT, peer.reader.receive()).await?? {
                Request::Describe => {
                    peer.send(&(self.group().identity.cluster, self.is_free())).await?
                }
                Request::Invite(address) => {
                    peer.send(&async { self.join(Stranger::dial(&address).await?).await }.await)
                        .await?;
                }
                Request::Admit { id, node, slots, reached_at } => {
                    peer.send(&self.admit(id, node, slots, reached_at).await).await?;
                }
            }
        }
    }

    async fn admit(
        &self,
        id: NodeId,
        node: Node,
        slots: SlotSet,
        host: String,
    ) -> Result<ClusterId, AdminError> {
        let _staying = self.merging.try_read().map_err(|_| AdminError::Merging)?;
        let group = self.group();
        // A copy of a member's folder would otherwise take its place, without its votes.
        if id == self.me || self.detector.lock().has_heard(id) {
            return Err(AdminError::DuplicateId(id));
        }
        if group.topology().nodes.get(&self.me).is_some_and(|me| me.address.host.is_empty()) {
            self.commit(Change::SetAddress {
                node: self.me,
                address: Address { host, ..self.address },
            })
            .await?;
        }
        self.commit(Change::AddNode { id, node, shard: ShardId::random(), slots }).await?;
        Ok(group.identity.cluster)
    }
}

struct Stranger<'a> {
    address: &'a Address,
    connection: Connection,
}

impl<'a> Stranger<'a> {
    async fn dial(address: &'a Address) -> Result<Stranger<'a>, AdminError> {
        let connection =
            within(DIAL_TIMEOUT, address, Connection::dial(address, Hello::Stranger)).await?;
        Ok(Stranger { address, connection })
    }

    async fn call<T: serde::de::DeserializeOwned>(
        &mut self,
        request: &Request,
    ) -> Result<T, AdminError> {
        within(ANSWER_TIMEOUT, self.address, self.connection.call(request)).await
    }
}

/// Awaits an exchange with the node at `address`, and names that node if it fails.
pub(super) async fn within<T>(
    patience: Duration,
    address: &Address,
    exchange: impl Future<Output = io::Result<T>>,
) -> Result<T, AdminError> {
    let outcome = timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| unreachable(address, &error))
}

fn unreachable(address: &Address, error: &io::Error) -> AdminError {
    AdminError::Unreachable(format!("{}:{}: {error}", address.host, address.bus_port))
}
