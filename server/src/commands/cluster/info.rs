//! What a node says about itself and the state of its cluster.

use std::fmt::Display;

use slotraft_cluster::Traffic;

use super::member::{Health, Member};
use super::{cluster, node_id, unknown_node, view};
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Outcome, Reply};

const JOINING: CommandError = CommandError::fixed("ERR This node is still joining its cluster");

pub const INFO: Command = Command::on_client("cluster|info", info)
    .summary("Reports whether the cluster is up, its size, and this node's part in it.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn info(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let view = view(client)?;
    let (topology, mine) = (&view.topology, view.my_shard());
    let owners = || topology.shards.values().filter(|shard| !shard.slots.is_empty());
    let [ok, suspected, failed] = [Health::Up, Health::Suspected, Health::Failed].map(|health| {
        let shards = owners().filter(|shard| Member::primary(&view, shard).health() == health);
        shards.map(|shard| shard.slots.len()).sum::<usize>()
    });
    let is_up = match client.server.settings.current().cluster_require_full_coverage {
        true => view.is_whole(),
        false => topology.covers_all_slots() && ok > 0,
    };
    let is_in_sync = mine.is_some_and(|shard| shard.in_sync.contains(&view.me));
    let [sent, received] = Traffic::sent_and_received();
    let fields: &[(&str, &dyn Display)] = &[
        ("state", &if is_up { "ok" } else { "fail" }),
        ("slots_assigned", &(ok + suspected + failed)),
        ("slots_ok", &ok),
        ("slots_pfail", &suspected),
        ("slots_fail", &failed),
        ("known_nodes", &topology.nodes.len()),
        ("size", &owners().count()),
        ("current_epoch", &topology.epoch.0),
        ("my_epoch", &mine.map_or(0, |shard| shard.epoch.0)),
        ("stats_messages_sent", &sent.messages),
        ("stats_messages_received", &received.messages),
        // Redis has none of the rest.
        ("stats_bytes_sent", &sent.bytes),
        ("stats_bytes_received", &received.bytes),
        ("raft_leader", &view.raft_leader.map_or("-".to_owned(), |id| id.to_string())),
        ("raft_voters", &view.voters.len()),
        ("in_sync_copies", &mine.map_or(0, |shard| shard.in_sync.len())),
        ("my_in_sync", &u8::from(is_in_sync)),
    ];
    let lines = fields.iter().map(|(name, value)| format!("cluster_{name}:{value}\r\n"));
    Ok(reply.text(&lines.collect::<String>()))
}

pub const MYID: Command = Command::on_client("cluster|myid", myid)
    .summary("Returns this node's id, which lasts until its folder is wiped or it is reset hard.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale]);

fn myid(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(cluster(client)?.id().to_string()))
}

pub const MYSHARDID: Command = Command::on_client("cluster|myshardid", myshardid)
    .summary("Returns the id that this node shares with its primary or its replicas.")
    .since("7.2.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn myshardid(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(view(client)?.my_shard().ok_or(JOINING)?.id.to_string()))
}

pub const LINKS: Command = Command::on_client("cluster|links", links)
    .summary("Lists the connections on which this node sends and receives heartbeats.")
    .since("7.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale])
    .tips(&["nondeterministic_output"]);

fn links(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let links = cluster(client)?.links();
    Ok(reply.array(|entries| {
        for link in links {
            entries.item().map(|fields| {
                fields.field("direction").bulk(if link.outbound { "to" } else { "from" });
                fields.field("node").bulk(link.node.to_string());
                fields.field("create-time").integer(link.created.0);
                fields.field("events").bulk("r");
                // A heartbeat goes straight to its socket, and is never queued.
                fields.field("send-buffer-allocated").count(0);
                fields.field("send-buffer-used").count(0);
            });
        }
    }))
}

pub const COUNT_FAILURE_REPORTS: Command =
    Command::on_client("cluster|count-failure-reports", count_failure_reports)
        .summary("Counts the other nodes that tell this one that a node does not answer.")
        .since("3.0.0")
        .arity(Arity::Exactly(3))
        .flags(&[Flag::Admin, Flag::Loading, Flag::Stale])
        .tips(&["nondeterministic_output"])
        .args(&[Arg::string("node-id")]);

fn count_failure_reports(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (view, name) = (view(client)?, args.bytes()?);
    let id = node_id(name)?;
    view.topology.nodes.get(&id).ok_or_else(|| unknown_node(name))?;
    Ok(reply.count(cluster(client)?.failure_reports(id)))
}
