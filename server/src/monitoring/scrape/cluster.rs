//! The metrics of a cluster node: its shard, the cluster as it sees it, Raft and slot moves.

use slotraft_cluster::{Cluster, ShardRecord, Summary, View};
use slotraft_proto::slot::SLOT_COUNT;

use super::Sheet;
use crate::commands::{Health, Member};
use crate::monitoring::health::{has_raft_leader, voters_up};
use crate::server::Server;

const STATES: [(Health, &str); 3] =
    [(Health::Up, "up"), (Health::Suspected, "suspected"), (Health::Failed, "failed")];

pub fn write(server: &Server, sheet: &mut Sheet) {
    let view = server.shard.view();
    let Some((cluster, shard)) = server.cluster.as_ref().zip(view.my_shard()) else { return };
    own_shard(&view, shard, sheet);
    replicas(&view, shard, &server.shard.summary(), sheet);
    whole_cluster(&view, sheet);
    raft(cluster, &view, sheet);
    moves(&view, sheet);
}

fn own_shard(view: &View, shard: &ShardRecord, sheet: &mut Sheet) {
    let [node, shard_id] = [view.me.to_string(), shard.id.to_string()];
    let labels =
        [("node", node.as_str()), ("shard", &shard_id), ("zone", view.topology.zone(view.me))];
    sheet.gauges("slotraft_node_info", "Which node this is, and where.").add(&labels, 1);
    sheet.flag("slotraft_primary", "Whether this node is a primary.", shard.primary == view.me);
    sheet.gauge("slotraft_shard_slots", "The slots of this node's shard.", shard.slots.len());
    sheet.gauge("slotraft_shard_copies", "Its members.", shard.members.len());
    sheet.gauge("slotraft_shard_in_sync_copies", "Those with every write.", shard.in_sync.len());
}

/// Only a primary has these series.
fn replicas(view: &View, shard: &ShardRecord, log: &Summary, sheet: &mut Sheet) {
    let lag = |replica: Member<'_>| {
        let (_, progress) = log.replicas.iter().find(|(id, _)| *id == replica.id)?;
        Some(log.end.ahead_of(progress.held))
    };
    let mut by_replica = |name, help, figure: &dyn Fn(Member<'_>) -> Option<u64>| {
        let mut family = sheet.gauges(name, help);
        for replica in Member::all(view, shard).skip(1).filter(|_| shard.primary == view.me) {
            let Some(value) = figure(replica) else { continue };
            let (id, address) = (replica.id.to_string(), replica.address());
            let address = format!("{}:{}", address.host, address.port);
            family.add(&[("replica", &id), ("address", &address)], value);
        }
    };
    by_replica("slotraft_replica_lag_bytes", "What a connected replica has yet to confirm.", &lag);
    by_replica("slotraft_replica_in_sync", "Whether commits wait for a replica.", &|replica| {
        Some(replica.is_in_sync().into())
    });
}

fn whole_cluster(view: &View, sheet: &mut Sheet) {
    let shards = || view.topology.shards.values();
    let mut nodes = sheet.gauges("slotraft_cluster_nodes", "Nodes, as this one sees them.");
    for (health, state) in STATES {
        let members = shards().flat_map(|shard| Member::all(view, shard));
        nodes.add(&[("state", state)], members.filter(|it| it.health() == health).count());
    }
    let mut slots = sheet.gauges("slotraft_cluster_slots", "Slots, by the state of their primary.");
    for (health, state) in STATES {
        let owners = shards().filter(|shard| Member::primary(view, shard).health() == health);
        slots.add(&[("state", state)], owners.map(|shard| shard.slots.len()).sum::<usize>());
    }
    let assigned: usize = shards().map(|shard| shard.slots.len()).sum();
    slots.add(&[("state", "unassigned")], SLOT_COUNT - assigned);
    sheet.gauge("slotraft_cluster_epoch", "The highest epoch given out.", view.topology.epoch.0);
}

fn raft(cluster: &Cluster, view: &View, sheet: &mut Sheet) {
    let (term, applied) = cluster.raft_position();
    sheet.gauge("slotraft_raft_term", "Raft's current term.", term);
    sheet.gauge("slotraft_raft_applied_index", "The last Raft entry applied here.", applied);
    let (has_leader, leads) = (has_raft_leader(view), view.raft_leader == Some(view.me));
    sheet.flag("slotraft_raft_has_leader", "Whether a leader and a majority are up.", has_leader);
    sheet.flag("slotraft_raft_is_leader", "Whether this node leads Raft.", has_leader && leads);
    sheet.gauge("slotraft_raft_voters", "The nodes that have a vote.", view.voters.len());
    sheet.gauge("slotraft_raft_voters_up", "Those that this node hears from.", voters_up(view));
}

fn moves(view: &View, sheet: &mut Sheet) {
    let open = || view.topology.moves.open();
    let slots: usize = open().map(|it| it.slots.len()).sum();
    let oldest =
        open().map(|it| crate::keyspace::now().0.saturating_sub(it.created.0)).max().unwrap_or(0);
    sheet.gauge("slotraft_moves_open", "Slot moves under way, of either method.", open().count());
    sheet.gauge("slotraft_moves_open_slots", "The slots in them.", slots);
    sheet.gauge("slotraft_moves_oldest_seconds", "The age of the oldest.", oldest.max(0) / 1000);
}
