//! What a node announces for clients. The cluster only spreads it: peers use the node's `Address`.

use serde::{Deserialize, Serialize};

/// An empty name or a zero port announces nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub hostname: String,
    pub ipv4: String,
    pub ipv6: String,
    pub port: u16,
    pub tls_port: u16,
    pub sentinel_port: u16,
    /// For clients outside the cluster's network.
    pub published_host: String,
    pub published_port: u16,
    pub published_sentinel_port: u16,
}
