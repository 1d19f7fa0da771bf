//! `CLUSTER VIEW`: all that one node knows of its cluster, for tools. docs/cluster.md lists the fields.

use slotraft_cluster::moves::{Method, Move};
use slotraft_cluster::{Address, ShardRecord, View};
use slotraft_proto::reply::Items;
use slotraft_proto::slot::SlotSet;

use super::cluster;
use super::member::{Health, Member};
use crate::client::Client;
use crate::command::{Args, Arity, Command, Flag, Outcome, Reply};
use crate::keyspace::now;

pub const VIEW: Command = Command::on_client("cluster|view", view)
    .summary("Describes the cluster as this node sees it: voters, zones, in-sync sets and health.")
    .since("8.8.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn view(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let cluster = cluster(client)?;
    let view = cluster.shard().view();
    Ok(reply.map(|fields| {
        fields.field("myself").bulk(view.me.to_string());
        fields.field("cluster").bulk(view.cluster.to_string());
        fields.field("time").integer(now().0);
        fields.field("epoch").integer(view.topology.epoch.0.cast_signed());
        fields.field("leader").bulk_or_null(view.raft_leader.map(|id| id.to_string()));
        fields.field("majority").count(cluster.hears_majority().into());
        fields.field("removed").count(cluster.is_removed().into());
        fields.field("shards").array(|shards| {
            for shard in view.topology.shards.values() {
                shards.item().map(|fields| write_shard(fields, &view, shard, client));
            }
        });
        fields.field("moves").array(|moves| {
            for open in view.topology.moves.open() {
                moves.item().map(|fields| write_move(fields, open));
            }
        });
    }))
}

fn write_move(fields: &mut Items<'_>, open: &Move) {
    fields.field("atomic").count((open.method == Method::Atomic).into());
    write_slots(fields.field("slots"), &open.slots);
    fields.field("source").bulk(open.source.shard.to_string());
    fields.field("target").bulk(open.target.shard.to_string());
    fields.field("last-error").bulk(&open.last_error);
}

fn write_shard(fields: &mut Items<'_>, view: &View, shard: &ShardRecord, client: &Client) {
    fields.field("id").bulk(shard.id.to_string());
    fields.field("epoch").integer(shard.epoch.0.cast_signed());
    write_slots(fields.field("slots"), &shard.slots);
    fields.field("nodes").array(|nodes| {
        for member in Member::all(view, shard) {
            nodes.item().map(|fields| write_node(fields, view, member, client));
        }
    });
}

fn write_node(fields: &mut Items<'_>, view: &View, member: Member<'_>, client: &Client) {
    fields.field("id").bulk(member.id.to_string());
    let (host, port) = (member.host(client), member.port(client));
    write_address(fields, &Address { host, port, ..member.address().clone() });
    fields.field("bus-host").bulk(match member.address().host.as_str() {
        "" => client.handle.local.ip().to_string(),
        host => host.into(),
    });
    fields.field("zone").bulk(view.topology.zone(member.id));
    fields.field("role").bulk(if member.is_primary() { "primary" } else { "replica" });
    fields.field("voter").count(view.voters.contains(&member.id).into());
    fields.field("in-sync").count(member.is_in_sync().into());
    fields.field("health").bulk(match member.health() {
        Health::Up => "up",
        Health::Suspected => "suspected",
        Health::Failed => "failed",
    });
    match view.offsets.get(&member.id) {
        Some(offset) => fields.field("offset").integer(offset.0.cast_signed()),
        None => fields.field("offset").null(),
    };
}

pub(super) fn write_address(fields: &mut Items<'_>, address: &Address) {
    fields.field("host").bulk(&address.host);
    fields.field("port").integer(address.port.into());
    fields.field("bus-port").integer(address.bus_port.into());
}

/// The first and last slot of each range, as `CLUSTER SHARDS` has them.
pub(super) fn write_slots(reply: Reply<'_>, slots: &SlotSet) {
    reply.array(|bounds| {
        for range in slots.ranges() {
            bounds.item().count(range.start().index());
            bounds.item().count(range.end().index());
        }
    });
}
