//! The listings from which clients and tools learn the topology.
//!
//! Nodes with equal views print equal slot ranges, which `redis-cli --cluster` waits for. A failed
//! shard keeps its slots, because several clients refuse to start on a map with a hole.

use slotraft_proto::reply::Items;

use super::member::{Health, Member};
use super::view::write_slots;
use super::{node_id, unknown_node, view};
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Outcome, Reply};
use crate::commands::moves::setslot::open_slot_markers;

const NOT_PRIMARY: CommandError = CommandError::fixed("ERR The specified node is not a master");

pub const NODES: Command = Command::on_client("cluster|nodes", nodes)
    .summary("Lists every node with its address, role, health and slots, one on each line.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn nodes(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let view = view(client)?;
    let members = view.topology.shards.values().flat_map(|shard| Member::all(&view, shard));
    let markers = |id| if id == view.me { open_slot_markers(&view) } else { String::new() };
    let lines = members.map(|member| member.line(client) + &markers(member.id) + "\n");
    Ok(reply.text(&lines.collect::<String>()))
}

pub const REPLICAS: Command = Command::on_client("cluster|replicas", replicas)
    .summary("Lists a primary's replicas, in the form of CLUSTER NODES.")
    .since("5.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Admin, Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::string("node-id")]);

pub const SLAVES: Command = Command { name: "cluster|slaves", ..REPLICAS }
    .summary("The older name of CLUSTER REPLICAS.")
    .since("3.0.0");

fn replicas(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (view, name) = (view(client)?, args.bytes()?);
    let id = node_id(name)?;
    let shard = view.topology.shard_of(id).ok_or_else(|| unknown_node(name))?;
    if shard.primary != id {
        return Err(NOT_PRIMARY);
    }
    Ok(reply.bulks(Member::all(&view, shard).skip(1).map(|member| member.line(client))))
}

pub const SLOTS: Command = Command::on_client("cluster|slots", slots)
    .summary("Lists each range of slots with its primary and the replicas that are fit to read.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn slots(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let view = view(client)?;
    let mut ranges = vec![];
    for shard in view.topology.shards.values() {
        ranges.extend(shard.slots.ranges().iter().map(|range| (range, shard)));
    }
    ranges.sort_unstable_by_key(|(range, _)| range.start());
    let is_listed =
        |it: &Member<'_>| it.is_primary() || (it.is_in_sync() && it.health() != Health::Failed);
    Ok(reply.array(|entries| {
        for (range, shard) in ranges {
            entries.item().array(|entry| {
                entry.item().count(range.start().index());
                entry.item().count(range.end().index());
                for member in Member::all(&view, shard).filter(is_listed) {
                    entry.item().array(|fields| write_endpoint(fields, member, client));
                }
            });
        }
    }))
}

fn write_endpoint(fields: &mut Items<'_>, member: Member<'_>, client: &Client) {
    let endpoint = member.endpoint(client);
    fields.item().bulk_or_null(Some(&endpoint).filter(|host| !host.is_empty()));
    fields.item().integer(member.port(client).into());
    fields.item().bulk(member.id.to_string());
    let (ip, hostname) = (member.host(client), member.hostname(client));
    fields.item().map(|other_names| {
        for (kind, name) in [("ip", Some(&*ip)), ("hostname", hostname)] {
            name.filter(|name| *name != endpoint).map(|name| other_names.field(kind).bulk(name));
        }
    });
}

pub const SHARDS: Command = Command::on_client("cluster|shards", shards)
    .summary("Lists each shard with its slots and its nodes.")
    .since("7.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn shards(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let view = view(client)?;
    Ok(reply.array(|entries| {
        for shard in view.topology.shards.values() {
            entries.item().map(|entry| {
                write_slots(entry.field("slots"), &shard.slots);
                entry.field("nodes").array(|nodes| {
                    for member in Member::all(&view, shard) {
                        nodes.item().map(|fields| write_details(fields, member, client));
                    }
                });
            });
        }
    }))
}

fn write_details(fields: &mut Items<'_>, member: Member<'_>, client: &Client) {
    fields.field("id").bulk(member.id.to_string());
    for (name, port) in ["port", "tls-port"].into_iter().zip(member.ports(client)) {
        port.map(|port| fields.field(name).integer(port.into()));
    }
    fields.field("ip").bulk(member.host(client));
    fields.field("endpoint").bulk(member.endpoint(client));
    member.hostname(client).map(|name| fields.field("hostname").bulk(name));
    fields.field("role").bulk(if member.is_primary() { "master" } else { "replica" });
    fields.field("replication-offset").integer(member.offset().cast_signed());
    fields.field("health").bulk(match member.health() {
        Health::Failed => "fail",
        _ if member.is_in_sync() => "online",
        _ => "loading",
    });
}
