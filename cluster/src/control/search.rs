//! Finding the cluster again when addresses have changed, and keeping this node's entry in it true.
//!
//! A node that hears too few others greets the addresses that it knows and those in `cluster-nodes`.
//! Each greeting passes on the new addresses that either side has heard of, so one that still leads to
//! a member is enough.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Cluster;
use crate::bus::Connection;
use crate::membership::{Amendment, Profile};
use crate::topology::{Address, Change};

const INTERVAL: Duration = Duration::from_millis(100);
/// The pause grows to this while a search goes on.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What this boot has found out about itself.
#[derive(Default)]
pub(super) struct Whereabouts {
    /// The entry of `cluster-nodes` at which it answers.
    pub seat: Option<Address>,
    /// When a node last dialled this address in search of another.
    pub mistaken_at: Option<Instant>,
    host: Host,
}

/// Of a node that has none configured.
#[derive(Default, PartialEq, Eq)]
enum Host {
    #[default]
    AsListed,
    /// The listed one no longer leads here.
    Lost,
    Learned(String),
}

/// This node's host, as the other end of a connection sees it.
pub(super) fn local_host(connection: &Connection) -> Option<String> {
    Some(connection.writer.local_addr().ok()?.ip().to_canonical().to_string())
}

impl Cluster {
    /// The host is empty if there is nothing to tell it from.
    pub(super) fn own_address(&self) -> Address {
        let (group, whereabouts) = (self.group(), self.whereabouts.lock());
        let topology = group.topology();
        let host = match (&whereabouts.seat, &whereabouts.host) {
            _ if !self.address.host.is_empty() => Some(&self.address.host),
            (Some(Address { host, .. }), _) | (None, Host::Learned(host)) => Some(host),
            _ => topology.nodes.get(&group.identity.node).map(|listed| &listed.address.host),
        };
        Address { host: host.cloned().unwrap_or_default(), ..self.address }
    }

    pub(super) fn learn_host(&self, connection: &Connection) {
        let mut whereabouts = self.whereabouts.lock();
        if let Some(host) = local_host(connection).filter(|_| whereabouts.host == Host::Lost) {
            whereabouts.host = Host::Learned(host);
        }
    }

    pub(super) async fn search(self: Arc<Self>) {
        let own = self.own_address();
        let was_learned =
            self.address.host.is_empty() && own.host.parse::<std::net::IpAddr>().is_ok();
        if was_learned && !self.is_at(&own).await {
            self.whereabouts.lock().host = Host::Lost;
        }
        let mut pause = INTERVAL;
        loop {
            if self.is_adrift() {
                join_all(self.leads().iter().map(|address| self.greet_at(address))).await;
                pause = LONGEST_PAUSE.min(pause + INTERVAL / 4);
            } else {
                pause = INTERVAL;
            }
            sleep(pause).await;
        }
    }

    fn is_adrift(&self) -> bool {
        let view = self.shard.view();
        // The only voter always hears a majority.
        let is_forsaken = view.topology.nodes.len() > 1 && view.offsets.len() <= 1;
        !self.is_removed() && (is_forsaken || !self.hears_majority())
    }

    /// A few addresses to try, whatever the size of the cluster.
    fn leads(&self) -> Vec<Address> {
        let group = self.group();
        let (applied, me) = (group.applied.borrow().clone(), group.identity.node);
        let others = applied.topology.nodes.iter().filter(|(id, _)| **id != me);
        let voters = others.clone().filter(|(id, _)| applied.voters.contains(id));
        let sighted = group.directory.sightings().into_iter().filter(|it| it.node != me);
        let kinds: [Vec<Address>; 4] = [
            self.blueprint.nodes.clone(),
            voters.map(|(_, node)| node.address.clone()).collect(),
            others.map(|(_, node)| node.address.clone()).collect(),
            sighted.map(|sighting| sighting.address).collect(),
        ];
        kinds.into_iter().filter_map(fastrand::choice).filter(|it| !it.host.is_empty()).collect()
    }

    pub(super) async fn keep_entry(self: Arc<Self>) {
        loop {
            if let Some(change) = self.correction() {
                let _ = self.commit(change).await;
            }
            sleep(INTERVAL).await;
        }
    }

    fn correction(&self) -> Option<Change> {
        let group = Some(self.group()).filter(|group| group.lists_me())?;
        let (node, topology, address) = (group.identity.node, group.topology(), self.own_address());
        if topology.nodes.get(&node)?.address != address {
            return Some(Change::SetAddress { node, address });
        }
        let listed = topology.profile(node);
        let seat = self.whereabouts.lock().seat.clone().or_else(|| listed.seat.clone());
        let moved = listed.moved || (listed.seat.is_some() && listed.seat != seat);
        let profile = Profile { preferences: self.preferences.lock().clone(), seat, moved };
        (profile != *listed).then(|| Amendment::SetProfile(node, profile).into())
    }
}
