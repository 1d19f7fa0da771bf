//! Atomic moves, under Redis's commands and Valkey's. Both start the same thing, and list each other's.
//!
//! A move is a record in Raft, so every node of its two shards can report on it, also after a failover.

use std::collections::BTreeSet;
use std::sync::Arc;

use slotraft_cluster::moves::{Move, MoveChange, Order, Outcome as Ending};
use slotraft_cluster::{Cluster, MoveId, NodeId, ShardRecord, View};
use slotraft_proto::reply::Items;
use slotraft_proto::slot::{Slot, SlotSet};

use super::{ADMIN, parse_slot};
use crate::client::Client;
use crate::command::*;
use crate::keyspace::now;

const UNKNOWN_ARGUMENT: CommandError = CommandError::fixed("ERR unknown argument");
const ONLY_PRIMARIES: CommandError =
    CommandError::fixed("ERR Slot migration can only be used on primary nodes.");

const RANGES: Arg =
    Arg::block("range", &[Arg::integer("start-slot"), Arg::integer("end-slot")]).multiple();
const WHICH: &[Arg] = &[Arg::string("task-id").after("ID"), Arg::token("ALL")];

pub const MIGRATION: Command = Command::waiting("cluster|migration", migration)
    .summary(
        "Moves slots to this node's shard in one step, reports on such moves, or cancels them.",
    )
    .since("8.4.0")
    .arity(Arity::AtLeast(4))
    .flags(ADMIN)
    .args(&[Arg::one_of(
        "subcommand",
        &[
            RANGES.after("IMPORT"),
            Arg::one_of("cancel", WHICH).after("CANCEL"),
            Arg::one_of("status", WHICH).after("STATUS"),
        ],
    )]);

fn migration<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (cluster, view) = place(client)?;
        if args.keyword("IMPORT") {
            if !args.len().is_multiple_of(2) {
                return Err(CommandError::arity(MIGRATION.name));
            }
            let slots = parse_ranges(&Vec::from_iter(args), &mut BTreeSet::new())?;
            let order = order(slots, own_shard(&view)?);
            let id = order.id;
            cluster.move_slots(MoveChange::Start { orders: vec![order], at: now() }).await?;
            return Ok(reply.bulk(id.to_string()));
        }
        let cancels =
            args.choice(&[("CANCEL", true), ("STATUS", false)]).ok_or(UNKNOWN_ARGUMENT)?;
        let names_one = args.choice(&[("ID", true), ("ALL", false)]).ok_or(UNKNOWN_ARGUMENT)?;
        if args.len() != usize::from(names_one) {
            return Err(CommandError::arity(MIGRATION.name));
        }
        let wanted = args.next().map(MoveId::parse);
        let chosen = ours(&view).filter(|(it, _)| wanted.is_none_or(|id| id == Some(it.id)));
        if cancels {
            let open = chosen.filter(|(it, _)| it.outcome.is_none()).map(|(it, _)| it.id).collect();
            return Ok(reply.count(cancel(cluster, open).await?));
        }
        Ok(reply.array(|items| {
            for (it, imports) in chosen {
                items.item().map(|fields| write_task(it, imports, fields));
            }
        }))
    })
}

fn write_task(it: &Move, imports: bool, fields: &mut Items<'_>) {
    fields.field("id").bulk(it.id.to_string());
    fields.field("slots").bulk(ranges(&it.slots));
    fields.field("source").bulk(it.source.primary.to_string());
    fields.field("dest").bulk(it.target.primary.to_string());
    fields.field("operation").bulk(if imports { "import" } else { "migrate" });
    fields.field("state").bulk(match it.outcome {
        None => "send-bulk-and-stream",
        Some(Ending::Completed) => "completed",
        Some(Ending::Cancelled) => "canceled",
        Some(Ending::Failed) => "failed",
    });
    fields.field("last_error").bulk(error(it));
    fields.field("retries").integer(it.retries.into());
    fields.field("create_time").integer(it.created.0);
    fields.field("start_time").integer(it.created.0);
    fields.field("end_time").integer(it.outcome.map_or(-1, |_| it.updated.0));
    fields.field("write_pause_ms").integer(it.pause.cast_signed());
}

pub const MIGRATESLOTS: Command = Command::waiting("cluster|migrateslots", migrateslots)
    .summary("Moves slots from this node's shard to others, each set in one step.")
    .since("9.0.0")
    .arity(Arity::AtLeast(4))
    .flags(ADMIN)
    .args(&[Arg::block(
        "move",
        &[RANGES.after("SLOTSRANGE"), Arg::string("node-id").after("NODE")],
    )
    .multiple()]);

fn migrateslots<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (cluster, view) = place(client)?;
        let (own, mut orders, mut seen) = (own_shard(&view)?, vec![], BTreeSet::new());
        while !args.is_empty() {
            // valkey-cli sends the keyword with its terminator.
            args.choice(&[("SLOTSRANGE", ()), ("SLOTSRANGE\0", ())]).ok_or(CommandError::SYNTAX)?;
            let mut bounds = vec![];
            while !args.keyword("NODE") {
                bounds.push(args.bytes()?);
            }
            let (slots, name) = (parse_ranges(&bounds, &mut seen)?, args.bytes()?);
            if slots.iter().any(|slot| !own.slots.contains(slot)) {
                return Err(CommandError::fixed("ERR Slots are not served by this node."));
            }
            orders.push(order(slots, target(&view, name)?));
        }
        cluster.move_slots(MoveChange::Start { orders, at: now() }).await?;
        Ok(reply.ok())
    })
}

fn target<'a>(view: &'a View, name: &[u8]) -> Result<&'a ShardRecord, CommandError> {
    let refuse = |what| CommandError::general(format!("{what}: {}", String::from_utf8_lossy(name)));
    let id = NodeId::parse(name).ok_or_else(|| refuse("Invalid node name"))?;
    match view.topology.shard_of(id).ok_or_else(|| refuse("Unknown node name"))? {
        _ if id == view.me => Err(CommandError::fixed("ERR Target node can not be this node.")),
        shard if shard.primary != id => Err(refuse("Target node is not a primary")),
        shard => Ok(shard),
    }
}

pub const GETSLOTMIGRATIONS: Command = Command::on_client("cluster|getslotmigrations", list)
    .summary("Reports on the running and the latest atomic moves to and from this node's shard.")
    .since("9.0.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN);

fn list(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (_, view) = place(client)?;
    Ok(reply.array(|items| {
        for (it, imports) in ours(&view) {
            items.item().map(|fields| write_job(it, imports, fields));
        }
    }))
}

fn write_job(it: &Move, imports: bool, fields: &mut Items<'_>) {
    fields.field("name").bulk(it.id.to_string());
    fields.field("operation").bulk(if imports { "IMPORT" } else { "EXPORT" });
    fields.field("slot_ranges").bulk(ranges(&it.slots));
    fields.field("target_node").bulk(it.target.primary.to_string());
    fields.field("source_node").bulk(it.source.primary.to_string());
    fields.field("create_time").integer(it.created.seconds());
    fields.field("last_update_time").integer(it.updated.seconds());
    fields.field("last_ack_time").integer(it.updated.seconds());
    fields.field("state").bulk(match it.outcome {
        None => "replicating",
        Some(Ending::Completed) => "success",
        Some(Ending::Cancelled) => "cancelled",
        Some(Ending::Failed) => "failed",
    });
    fields.field("message").bulk(error(it));
    // There is no fork, and the backlog is known only to the copier.
    fields.field("cow_size").integer(0);
    fields.field("remaining_repl_size").integer(0);
}

pub const CANCELSLOTMIGRATIONS: Command =
    Command::waiting("cluster|cancelslotmigrations", cancel_exports)
        .summary("Rolls back every running atomic move from this node's shard.")
        .since("9.0.0")
        .arity(Arity::Exactly(2))
        .flags(ADMIN);

fn cancel_exports<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (cluster, view) = place(client)?;
        let exports = ours(&view).filter(|(it, imports)| !imports && it.outcome.is_none());
        match cancel(cluster, exports.map(|(it, _)| it.id).collect()).await? {
            0 => Err(CommandError::fixed("ERR No migrations ongoing")),
            _ => Ok(reply.ok()),
        }
    })
}

/// Returns how many were rolled back. Some may have been handed over first.
async fn cancel(cluster: &Arc<Cluster>, ids: Vec<MoveId>) -> Result<usize, CommandError> {
    if !ids.is_empty() {
        cluster.move_slots(MoveChange::Cancel { ids: ids.clone(), at: now() }).await?;
    }
    let is_cancelled = |it: &&Move| ids.contains(&it.id) && it.outcome == Some(Ending::Cancelled);
    Ok(cluster.shard().view().topology.moves.atomic().filter(is_cancelled).count())
}

fn place(client: &Client) -> Result<(&Arc<Cluster>, Arc<View>), CommandError> {
    let cluster = crate::commands::cluster::sharded(client)?;
    Ok((cluster, cluster.shard().view()))
}

fn own_shard(view: &View) -> Result<&ShardRecord, CommandError> {
    view.my_shard().filter(|_| !view.is_replica()).ok_or(ONLY_PRIMARIES)
}

/// The moves of this node's shard, newest first, and whether it is their target.
fn ours(view: &View) -> impl Iterator<Item = (&Move, bool)> {
    let own = view.my_shard().map(|shard| shard.id);
    let sides = view.topology.moves.atomic().map(|it| (it, Some(it.target.shard) == own));
    let ours =
        Vec::from_iter(sides.filter(|(it, imports)| *imports || Some(it.source.shard) == own));
    ours.into_iter().rev()
}

fn order(slots: SlotSet, target: &ShardRecord) -> Order {
    Order { id: MoveId::random(), slots, target: target.id }
}

/// `seen` holds the slots that the command has named so far.
fn parse_ranges(bounds: &[&[u8]], seen: &mut BTreeSet<Slot>) -> Result<SlotSet, CommandError> {
    let mut slots = vec![];
    for range in bounds.chunks(2) {
        let (first, last) = (parse_slot(range[0])?, parse_slot(range.get(1).unwrap_or(&&b""[..]))?);
        if first > last {
            return Err(CommandError::general(format_args!(
                "start slot number {first} is greater than end slot number {last}"
            )));
        } else if let Some(slot) = first.through(last).find(|&slot| !seen.insert(slot)) {
            return Err(CommandError::general(format_args!(
                "Slot {slot} specified multiple times"
            )));
        }
        slots.extend(first.through(last));
    }
    if slots.is_empty() { Err(CommandError::SYNTAX) } else { Ok(slots.into_iter().collect()) }
}

/// Unlike `CLUSTER NODES`, these replies give a single slot as a range too.
fn ranges(slots: &SlotSet) -> String {
    Vec::from_iter(slots.ranges().iter().map(|it| format!("{}-{}", it.start(), it.end()))).join(" ")
}

fn error(it: &Move) -> &str {
    if it.outcome == Some(Ending::Completed) { "" } else { &it.last_error }
}
