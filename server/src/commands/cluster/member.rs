//! One node as clients are told about it. All listings go through here, so they cannot disagree.

use slotraft_cluster::{Address, NodeId, ShardRecord, View};

use crate::client::Client;
use crate::contact::{Side, Viewpoint};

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

    pub fn host(self, client: &Client) -> String {
        client.viewpoint().ip(self.view, self.id)
    }

    pub fn port(self, client: &Client) -> u16 {
        client.viewpoint().port(self.view, self.id)
    }

    pub fn hostname(self, client: &Client) -> Option<&'a str> {
        client.viewpoint().hostname(self.view, self.id)
    }

    /// The host that redirects name.
    pub fn endpoint(self, client: &Client) -> String {
        client.viewpoint().endpoint(self.view, self.id, &client.server.settings.current()).host
    }

    /// Its plain port and its TLS port, of those that it has for this client's side.
    pub fn ports(self, client: &Client) -> [Option<u16>; 2] {
        let (Address { port, tls_port, .. }, viewpoint) = (self.address(), client.viewpoint());
        let has_tls = *tls_port != 0 && (viewpoint.side == Side::Inside || port == tls_port);
        [(port != tls_port, false), (has_tls, true)].map(|(has, uses_tls)| {
            has.then(|| Viewpoint { uses_tls, ..viewpoint }.port(self.view, self.id))
        })
    }

    /// Its line in `CLUSTER NODES`. Heartbeats are not answered, so there are no ping and pong times.
    pub fn line(self, client: &Client) -> String {
        let (id, shard, Address { host, bus_port, .. }) = (self.id, self.shard, self.address());
        let port = self.port(client);
        let owns_slots = self.is_primary() && !shard.slots.is_empty();
        // As in Redis, a node that has met nobody shows no host. It needs one once it serves slots.
        let host = if owns_slots || !host.is_empty() { self.host(client) } else { String::new() };
        let slots = if owns_slots { format!(" {}", shard.slots) } else { String::new() };
        let name = self.hostname(client).map(|name| format!(",{name}")).unwrap_or_default();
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
            "{id} {host}:{port}@{bus_port}{name} {myself}{role}{flag} {primary} 0 0 {epoch} {link}{slots}"
        )
    }
}
