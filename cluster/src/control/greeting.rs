//! Calls to an address, at which any node of any cluster may answer.
//!
//! A greeting is how a node learns all that Raft cannot tell it: where its peers have moved, that it
//! was removed, or that another group awaits it.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{AdminError, Cluster};
use crate::bus::{Connection, Hello};
use crate::ids::{Boot, NodeId};
use crate::membership::Preferences;
use crate::raft::{Group, Identity, Sighting};
use crate::topology::{Address, Topology};

/// For a dial, or a call that waits for nothing.
pub(super) const PROMPT: Duration = Duration::from_secs(2);
/// Covers the other side's own waits for Raft.
pub(super) const PATIENT: Duration = Duration::from_secs(60);
const SUMMONS_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered with the node's id.
    Identify,
    Greet(Card),
    /// Enter this group, under this identity.
    Summon(Identity),
    /// Answered with the topology.
    Describe,
    /// Whether any shard does.
    HoldsKeys,
    /// Have your cluster join the one at this address.
    Invite(Address),
    /// Take in this dissolved group. `reached_at` is how it found you, for a node that lacks a host.
    Absorb {
        group: Box<Topology>,
        asker: Identity,
        reached_at: String,
    },
}

/// What a node says about itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub identity: Identity,
    boot: Boot,
    pub address: Address,
    pub preferences: Preferences,
    /// Whether it has never been in a cluster, and has no slots. Its keys take long to count.
    pub is_fresh: bool,
    /// Whether its cluster lists it, as far as it knows.
    pub is_member: bool,
    /// Whether that cluster is one for fresh nodes to join.
    pub is_formed: bool,
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    card: Card,
    summons: Option<Identity>,
    removed_you: bool,
    sightings: Vec<Sighting>,
}

impl Cluster {
    pub(super) async fn is_fresh(&self) -> bool {
        let group = self.group();
        group.lists_me() && group.topology().is_fresh() && !self.holds_keys().await
    }

    fn card(&self, connection: &Connection) -> Card {
        self.learn_host(connection);
        let group = self.group();
        let (is_member, topology) = (group.lists_me(), group.topology());
        let was_laid_out = topology.roll.generation > 0 && topology.covers_all_slots();
        Card {
            identity: group.identity,
            boot: self.heartbeat.borrow().condition.boot,
            address: self.own_address(),
            preferences: self.preferences.lock().clone(),
            is_fresh: is_member && topology.is_fresh(),
            is_member,
            is_formed: is_member && (topology.nodes.len() > 1 || was_laid_out),
        }
    }

    pub(super) async fn is_at(&self, address: &Address) -> bool {
        let ask =
            async { Stranger::dial(self, address).await?.call(&Request::Identify, PROMPT).await };
        ask.await.is_ok_and(|node: NodeId| node == self.id())
    }

    /// Exchanges cards, and acts on what the other node knows about this one. That may move this node
    /// to another group, so it must run to its end.
    pub(super) async fn greet_at(&self, address: &Address) -> Result<Card, AdminError> {
        let mut peer = Stranger::dial(self, address).await?;
        let mine = self.card(&peer.connection);
        let introduced_as = mine.identity.raft_id;
        let Welcome { card, summons, removed_you, sightings } =
            peer.call(&Request::Greet(mine), PROMPT).await?;
        let group = self.group();
        if card.identity.cluster == group.identity.cluster {
            sightings.into_iter().for_each(|sighting| group.directory.note(sighting));
            group.directory.note(card.sighting());
        }
        if removed_you && introduced_as == group.identity.raft_id {
            self.accept_removal(&group);
        } else if let Some(summons) = summons {
            self.obey(summons).await;
        }
        Ok(card)
    }

    fn welcome(&self, guest: &Card, connection: &Connection) -> Welcome {
        let (card, group) = (self.card(connection), self.group());
        let is_member = guest.identity.cluster == group.identity.cluster;
        if is_member {
            group.directory.note(guest.sighting());
        }
        Welcome {
            card,
            summons: summons(&group, &guest.identity),
            removed_you: group.topology().has_removed(&guest.identity),
            sightings: if is_member { group.directory.sightings() } else { vec![] },
        }
    }

    pub(super) async fn obey(&self, summons: Identity) {
        let _moving = self.moving.lock().await;
        let group = self.group();
        let (own, topology) = (group.identity, group.topology());
        // A node that is alone has either agreed to move, or was fresh when a cluster was laid out.
        let is_alone = topology.nodes.len() == 1 && topology.roll.leaving_for.is_none();
        if (summons.node, summons.raft_id) == (own.node, own.raft_id)
            && summons.cluster != own.cluster
            && summons.generation > group.generation()
            && !group.has_left()
            && !(is_alone && own.founder && !self.is_fresh().await)
        {
            self.enter((summons, None)).await;
            tracing::info!("Joined cluster {:?}", summons.cluster);
        }
    }

    /// For the leader. One that is not at its listed address asks for its summons by itself.
    pub(super) async fn summon_awaited(&self, group: &Group, topology: &Topology) {
        let summon = async |&node: &NodeId| {
            let listed = &topology.nodes[&node];
            let summons =
                summons(group, &Identity { node, raft_id: listed.raft_id, ..group.identity });
            let request = Request::Summon(summons.filter(|_| node != group.identity.node)?);
            Stranger::dial(self, &listed.address)
                .await
                .ok()?
                .call::<()>(&request, PROMPT)
                .await
                .ok()
        };
        join_all(topology.roll.awaited.iter().map(summon)).await;
        sleep(SUMMONS_PAUSE).await;
    }

    pub(super) async fn answer_stranger(&self, mut peer: Connection) -> io::Result<()> {
        loop {
            match timeout(PATIENT, peer.reader.receive()).await?? {
                Request::Identify => peer.send(&self.id()).await?,
                Request::Greet(card) => peer.send(&self.welcome(&card, &peer)).await?,
                Request::Summon(summons) => peer.send(&self.obey(summons).await).await?,
                Request::Describe => peer.send(&self.describe()).await?,
                Request::HoldsKeys => peer.send(&self.any_shard_holds_keys().await).await?,
                Request::Invite(address) => {
                    peer.send(&self.accept_invitation(&address).await).await?
                }
                Request::Absorb { group, asker, reached_at } => {
                    peer.send(&self.absorb(group, &asker, reached_at).await).await?;
                }
            }
        }
    }
}

/// The identity under which `group` awaits a node, if it does.
pub(super) fn summons(group: &Group, known_as: &Identity) -> Option<Identity> {
    let (&Identity { node, raft_id, .. }, topology) = (known_as, group.topology());
    let (cluster, generation) = (group.identity.cluster, topology.roll.generation);
    let is_awaited =
        topology.roll.awaited.contains(&node) && topology.nodes[&node].raft_id == raft_id;
    is_awaited.then_some(Identity { node, cluster, raft_id, generation, founder: false })
}

impl Card {
    fn sighting(&self) -> Sighting {
        Sighting { node: self.identity.node, boot: self.boot, address: self.address.clone() }
    }
}

pub(super) struct Stranger<'a> {
    pub address: &'a Address,
    pub connection: Connection,
}

impl<'a> Stranger<'a> {
    pub async fn dial(cluster: &Cluster, address: &'a Address) -> Result<Stranger<'a>, AdminError> {
        let connection = within(
            PROMPT,
            address,
            Connection::dial(cluster.shard.guard(), address, Hello::Stranger),
        )
        .await?;
        Ok(Stranger { address, connection })
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> Result<T, AdminError> {
        within(patience, self.address, self.connection.call(request)).await
    }
}

/// Awaits an exchange with the node at `address`, and names that node if it fails.
pub(super) async fn within<T>(
    patience: Duration,
    address: &Address,
    exchange: impl Future<Output = io::Result<T>>,
) -> Result<T, AdminError> {
    let outcome = timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let Address { host, bus_port, .. } = address;
    outcome.map_err(|error| AdminError::Unreachable(format!("{host}:{bus_port}: {error}")))
}
