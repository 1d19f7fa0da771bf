//! Where clients are told to find a node. That depends on where they are.
//!
//! Peers dial a node's [`Address`]. Clients are told the same, unless the node announces something else
//! for them. A client that came in by a *published* port is outside the cluster's network, as a container's
//! host is, and is told only of published ports.
//!
//! [`Address`]: slotraft_cluster::Address

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use slotraft_cluster::{Contact, NodeId, View};

use crate::client::Client;
use crate::config::{Config, EndpointType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    Inside,
    Outside,
}

/// The kind of port that a client came in by.
#[derive(Clone, Copy, Default)]
pub struct Entrance {
    pub side: Side,
    pub is_sentinel: bool,
}

/// All that decides which addresses suit a client.
#[derive(Clone, Copy)]
pub struct Viewpoint {
    pub side: Side,
    pub uses_tls: bool,
    /// The address that it reached this node on.
    pub local: IpAddr,
}

#[derive(Clone, PartialEq, Eq)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl Entrance {
    /// The ports besides `port` and `tls-port`. Those that are off are 0.
    pub fn extra_ports(config: &Config) -> [(u16, Entrance); 3] {
        let entrance = |side, is_sentinel| Entrance { side, is_sentinel };
        [
            (config.published_port, entrance(Side::Outside, false)),
            (config.sentinel_port, entrance(Side::Inside, true)),
            (config.published_sentinel_port, entrance(Side::Outside, true)),
        ]
    }
}

impl Client {
    pub fn viewpoint(&self) -> Viewpoint {
        let (side, local) = (self.handle.entrance.side, &self.handle.local);
        Viewpoint { side, uses_tls: local.is_tls(), local: local.ip() }
    }
}

fn contact(view: &View, node: NodeId) -> &Contact {
    &view.topology.profile(node).preferences.contact
}

fn either<'a>(preferred: &'a str, other: &'a str) -> &'a str {
    if preferred.is_empty() { other } else { preferred }
}

impl Viewpoint {
    /// That of the clients of a side's extra ports.
    pub fn on(side: Side, config: &Config) -> Viewpoint {
        Viewpoint { side, uses_tls: config.port == 0, local: Ipv4Addr::LOCALHOST.into() }
    }

    fn is_outside(self, contact: &Contact) -> bool {
        self.side == Side::Outside && contact.published_port != 0
    }

    /// What listings give as a node's `ip`. Only a node that has met no other lacks a host, so that is
    /// the one that the client is talking to, and several client libraries cannot use an empty one.
    pub fn ip(self, view: &View, node: NodeId) -> String {
        let contact = contact(view, node);
        let announced = match self.local {
            _ if self.is_outside(contact) => &contact.published_host,
            IpAddr::V4(_) => &contact.ipv4,
            IpAddr::V6(_) => &contact.ipv6,
        };
        let host = either(announced, &view.topology.nodes[&node].address.host);
        if host.is_empty() { self.local.to_string() } else { host.into() }
    }

    /// Several client libraries prefer this to the `ip`, and it is a name for the inside.
    pub fn hostname(self, view: &View, node: NodeId) -> Option<&str> {
        let contact = contact(view, node);
        Some(&*contact.hostname).filter(|name| !name.is_empty() && !self.is_outside(contact))
    }

    pub fn port(self, view: &View, node: NodeId) -> u16 {
        let (contact, address) = (contact(view, node), &view.topology.nodes[&node].address);
        let uses_tls = (self.uses_tls && address.tls_port != 0) || address.port == address.tls_port;
        match if uses_tls { contact.tls_port } else { contact.port } {
            _ if self.is_outside(contact) => contact.published_port,
            0 => address.client_port(uses_tls),
            announced => announced,
        }
    }

    /// Where redirects send the client. An empty host means the one that it is talking to.
    pub fn endpoint(self, view: &View, node: NodeId, config: &Config) -> HostPort {
        let host = match config.cluster_preferred_endpoint_type {
            _ if self.is_outside(contact(view, node)) => self.ip(view, node),
            EndpointType::Ip => self.ip(view, node),
            EndpointType::Hostname => self.hostname(view, node).unwrap_or("?").into(),
            EndpointType::Unknown => String::new(),
        };
        HostPort { host, port: self.port(view, node) }
    }

    /// Its port is 0 if the node has none for this side.
    pub fn sentinel_endpoint(self, view: &View, node: NodeId, config: &Config) -> HostPort {
        let Contact { sentinel_port, published_sentinel_port, .. } = *contact(view, node);
        let port = if self.side == Side::Outside { published_sentinel_port } else { sentinel_port };
        HostPort { port, ..self.endpoint(view, node, config) }
    }
}

/// Every host and port that some client may have been told for a node.
pub fn all_names(view: &View, node: NodeId) -> impl Iterator<Item = (&str, u16)> {
    let (contact, address) = (contact(view, node), &view.topology.nodes[&node].address);
    let hosts = [&address.host, &contact.hostname, &contact.ipv4, &contact.ipv6];
    let ports = [address.port, address.tls_port, contact.port, contact.tls_port];
    let inside = hosts.into_iter().flat_map(move |host| ports.map(|port| (&**host, port)));
    let names = inside.chain([(&*contact.published_host, contact.published_port)]);
    names.filter(|(host, port)| !host.is_empty() && *port != 0)
}

impl HostPort {
    /// As Sentinel's events spell it.
    pub fn spaced(&self) -> String {
        format!("{} {}", self.host, self.port)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
