//! One node as clients are told about it. All listings go through here, so they cannot disagree.

use slotraft_cluster::{Address, NodeId, ShardRecord, View};

use crate::client::Client;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Up,
    /// By this node (SDOWN).
    Suspected,
    /// By most voters (ODOWN).
    Failed,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    view: &'a View,
    shard: &'a ShardRecord,
    pub id: NodeId,
}

impl<'a> Member<'a> {
    pub fn primary(view: &'a View, shard: &'a ShardRecord) -> Member<'a> {
        Member { view, shard, id: shard.primary }
    }

    /// The primary comes first.
    pub fn all(view: &'a View, shard: &'a ShardRecord) -> impl Iterator<Item = Member<'a>> {
        let ids = std::iter::once(shard.primary).chain(shard.replicas());
        ids.map(move |id| Member { view, shard, id })
    }

    pub fn is_primary(self) -> bool {
        self.id == self.shard.primary
    }

    pub fn is_in_sync(self) -> bool {
        self.shard.in_sync.contains(&self.id)
    }

    /// A primary that answers, but cannot hold its office, counts as down.
    pub fn health(self) -> Health {
        let [failed, suspected] = [&self.view.failed, &self.view.suspected].map(|it| {
            it.nodes.contains(&self.id)
                || (self.is_primary() && it.offices.contains(&self.shard.epoch))
        });
        match (failed, suspected) {
            (true, _) => Health::Failed,
            (false, true) => Health::Suspected,
            (false, false) => Health::Up,
        }
    }

    /// The end of its log, or zero if this node does not hear from it.
    pub fn offset(self) -> u64 {
        self.view.offsets.get(&self.id).map_or(0, |offset| offset.0)
    }

    pub fn address(self) -> &'a Address {
        &self.view.topology.nodes[&self.id].address
    }

    /// Only a node that has met no other lacks a host, so that is the one `client` is talking to.
    /// Several client libraries cannot use an empty host.
    pub fn host(self, client: &Client) -> String {
        match self.address().host.as_str() {
            "" => client.handle.local.ip().to_string(),
            host => host.to_owned(),
        }
    }

    pub fn port(self, client: &Client) -> u16 {
        self.address().client_port(client.handle.peer.is_tls())
    }

    /// Its line in `CLUSTER NODES`. Heartbeats are not answered, so there are no ping and pong times.
    pub fn line(self, client: &Client) -> String {
        let (id, shard, Address { host, bus_port, .. }) = (self.id, self.shard, self.address());
        let port = self.port(client);
        let owns_slots = self.is_primary() && !shard.slots.is_empty();
        let (host, slots) = match owns_slots {
            true => (self.host(client), format!(" {}", shard.slots)),
            false => (host.clone(), String::new()),
        };
        let myself = if id == self.view.me { "myself," } else { "" };
        let (role, primary) = match self.is_primary() {
            true => ("master", "-".to_owned()),
            false => ("slave", shard.primary.to_string()),
        };
        let (flag, link) = match self.health() {
            Health::Up => ("", "connected"),
            Health::Suspected => (",fail?", "disconnected"),
            Health::Failed => (",fail", "disconnected"),
        };
        let epoch = shard.epoch.0;
        format!(
            "{id} {host}:{port}@{bus_port} {myself}{role}{flag} {primary} 0 0 {epoch} {link}{slots}"
        )
    }
}
