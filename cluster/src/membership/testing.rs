//! Made-up clusters for this module's tests.

use std::collections::BTreeSet;

use super::{Applicant, Health, Preferences, Profile, lay_out};
use crate::detector::Suspicions;
use crate::ids::{Boot, LogId, NodeId, ShardId};
use crate::log::Stamp;
use crate::replication::Condition;
use crate::topology::{Address, Node, ShardRecord, Topology};

pub fn node(number: usize) -> NodeId {
    let mut id = [0; 20];
    id[..8].copy_from_slice(&(number as u64).to_be_bytes());
    NodeId(id)
}

pub fn nodes(numbers: &[usize]) -> BTreeSet<NodeId> {
    numbers.iter().map(|&number| node(number)).collect()
}

/// A healthy cluster with a node at each site, which is written `host` or `zone/host`.
pub fn cluster(sites: &[&str], replicas: usize) -> Topology {
    let applicants = sites.iter().enumerate().map(|(number, site)| {
        let (zone, host) = site.split_once('/').unwrap_or(("", site));
        let address = Address {
            host: host.into(),
            port: 7000,
            tls_port: 0,
            bus_port: 17_000 + number as u16,
        };
        let preferences =
            Preferences { zone: zone.into(), migration_barrier: Some(1), ..Preferences::default() };
        Applicant {
            id: node(number),
            profile: Profile { preferences, seat: Some(address.clone()), moved: false },
            node: Node { raft_id: number as u64, address },
            shard: ShardId(node(number).0),
        }
    });
    let mut topology = lay_out(&Vec::from_iter(applicants), replicas);
    for shard in topology.shards.values_mut() {
        (shard.boot, shard.log, shard.in_sync) =
            (Boot(1), LogId(shard.id.0), shard.members.clone());
    }
    topology
}

/// That of a member which has acted on this record.
pub fn condition(shard: &ShardRecord, node: NodeId) -> Condition {
    Condition {
        boot: Boot(1),
        leading: (node == shard.primary).then_some(shard.epoch),
        log: Stamp { log: shard.log, ..Stamp::default() },
        suspect: false,
        volunteers: true,
        reclaims: true,
        retiring: false,
        disk_hung: false,
    }
}

pub fn health(topology: &Topology, down: &[usize]) -> Health {
    let (down, shards) = (nodes(down), topology.shards.values());
    let vacant = shards.clone().filter(|shard| down.contains(&shard.primary));
    let offices = vacant.map(|shard| shard.epoch).collect();
    let up = shards.flat_map(|it| it.members.difference(&down).map(|&id| (id, condition(it, id))));
    Health { up: up.collect(), failed: Suspicions { nodes: down, offices } }
}
