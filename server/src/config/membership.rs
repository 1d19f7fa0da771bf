//! The settings that say which nodes belong together, and where copies go.

use slotraft_cluster::{Address, Blueprint, Contact, Preferences};

use super::format::{Format, Host};
use super::{BUS_PORT_OFFSET, Config};

/// `host:port` or `host:port@bus-port`, separated by commas or spaces. An IPv6 host may have brackets.
pub(super) struct Nodes;

impl Format<Vec<Address>> for Nodes {
    fn parse(&self, text: &str) -> Result<Vec<Address>, String> {
        let mut nodes = vec![];
        for entry in text.split([',', ' ']).filter(|entry| !entry.is_empty()) {
            match parse_node(entry) {
                None => return Err(format!("'{entry}' is not host:port or host:port@bus-port")),
                Some(node) if nodes.contains(&node) => {
                    return Err(format!("'{entry}' is listed twice"));
                }
                Some(node) => nodes.push(node),
            }
        }
        Ok(nodes)
    }

    fn show(&self, nodes: &Vec<Address>) -> String {
        let show_one = |Address { host, port, bus_port, .. }: &Address| match port
            .checked_add(BUS_PORT_OFFSET)
            == Some(*bus_port)
        {
            true => format!("{host}:{port}"),
            false => format!("{host}:{port}@{bus_port}"),
        };
        Vec::from_iter(nodes.iter().map(show_one)).join(" ")
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "`host:port` or `host:port@bus-port`, separated by commas or spaces".into()
    }
}

fn parse_node(entry: &str) -> Option<Address> {
    let number = |text: &str| text.parse().ok().filter(|&port: &u16| port > 0);
    let (host, ports) = entry.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let (port, bus_port) = match ports.split_once('@') {
        Some((port, bus_port)) => (number(port)?, number(bus_port)?),
        None => (number(ports)?, number(ports)?.checked_add(BUS_PORT_OFFSET)?),
    };
    Some(Address {
        host: Host.parse(host).ok().filter(|host| !host.is_empty())?,
        port,
        tls_port: 0,
        bus_port,
    })
}

impl Config {
    /// Whether it is one of several nodes, and so has a bus.
    pub fn has_peers(&self) -> bool {
        self.cluster_enabled || self.is_in_group()
    }

    /// Whether it is a node of one replicated shard, which clients see as a lone server.
    #[inline]
    pub fn is_in_group(&self) -> bool {
        !self.cluster_enabled && !self.cluster_nodes.is_empty()
    }

    pub fn blueprint(&self) -> Blueprint {
        let nodes = self.cluster_nodes.clone();
        let replicas = if self.is_in_group() { nodes.len() - 1 } else { self.cluster_replicas };
        Blueprint { nodes, replicas }
    }

    pub fn preferences(&self) -> Preferences {
        let may_move = self.cluster_allow_replica_migration;
        Preferences {
            zone: self.availability_zone.clone(),
            migration_barrier: may_move.then_some(self.cluster_migration_barrier),
            promote_stale: self.cluster_allow_stale_promotion && !self.cluster_replica_no_failover,
            contact: Contact {
                hostname: self.cluster_announce_hostname.clone(),
                ipv4: self.cluster_announce_client_ipv4.clone(),
                ipv6: self.cluster_announce_client_ipv6.clone(),
                port: self.cluster_announce_client_port,
                tls_port: self.cluster_announce_client_tls_port,
                sentinel_port: self.sentinel_port,
                published_host: self.published_host.clone(),
                published_port: self.published_port,
                published_sentinel_port: self.published_sentinel_port,
            },
        }
    }

    pub(super) fn check_cluster_nodes(&self) -> Result<(), String> {
        let (listed, replicas) = (self.cluster_nodes.len(), self.cluster_replicas);
        if self.is_in_group() && replicas > 0 && listed > 2 * replicas + 1 {
            Err(format!(
                "{listed} 'cluster-nodes' with 'cluster-replicas {replicas}' make several shards, \
                 which needs 'cluster-enabled yes'"
            ))
        } else if replicas > 0 && listed <= replicas {
            Err(format!(
                "'cluster-replicas {replicas}' needs at least {} 'cluster-nodes'",
                replicas + 1
            ))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_extra_ports(&self) -> Result<(), String> {
        if (self.sentinel_port != 0 || self.published_sentinel_port != 0) && !self.is_in_group() {
            Err("a Sentinel port needs 'cluster-nodes', without 'cluster-enabled'".into())
        } else if self.published_sentinel_port != 0 && self.published_port == 0 {
            Err("'published-sentinel-port' needs a 'published-port' to tell clients of".into())
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_read_back_as_they_are_shown() {
        let nodes = Nodes.parse("db-0.db:7000, [::1]:7001@9,10.0.0.1:60000@1").unwrap();
        assert_eq!(Nodes.show(&nodes), "db-0.db:7000 ::1:7001@9 10.0.0.1:60000@1");
        assert_eq!(Nodes.parse(&Nodes.show(&nodes)), Ok(nodes));
        for bad in ["a", ":1", "a:0", "a:60000", "a:1@", "a/b:1", "a:1,a:1"] {
            assert!(Nodes.parse(bad).is_err(), "{bad}");
        }
    }
}
