//! `CLUSTER SETSLOT`. An open move is one record in Raft, so the first `IMPORTING` or `MIGRATING` opens
//! it on both sides and the first `NODE` ends it everywhere. The tools' other calls find that done.

use slotraft_cluster::moves::{Method, Wish};
use slotraft_cluster::{NodeId, ShardId, View};
use slotraft_proto::slot::Slot;

use super::{ADMIN, parse_slot};
use crate::client::Client;
use crate::command::*;

const ONLY_PRIMARIES: CommandError =
    CommandError::fixed("ERR Please use SETSLOT only with masters.");
const NOT_PRIMARY: CommandError = CommandError::fixed("ERR Target node is not a master");
const BAD_ACTION: CommandError = CommandError::fixed(
    "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP",
);

pub const SETSLOT: Command = Command::waiting("cluster|setslot", setslot)
    .summary("Opens, finishes or calls off the move of one slot whose keys go by MIGRATE.")
    .since("3.0.0")
    .arity(Arity::AtLeast(4))
    .flags(ADMIN)
    .args(&[
        Arg::integer("slot"),
        Arg::one_of(
            "subcommand",
            &[
                Arg::string("source-id").after("IMPORTING"),
                Arg::string("target-id").after("MIGRATING"),
                Arg::string("node-id").after("NODE"),
                Arg::token("STABLE"),
            ],
        ),
    ]);

fn setslot<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let mover = client.server.mover.as_ref().ok_or(CommandError::NO_CLUSTER)?;
        let view = client.server.shard.view();
        let own = view.my_shard().filter(|_| !view.is_replica()).ok_or(ONLY_PRIMARIES)?.id;
        let slot = parse_slot(args.bytes()?)?;
        let wish = parse_wish(&view, own, slot, args)?;
        mover.set_slot(slot, wish).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}

fn parse_wish(
    view: &View,
    own: ShardId,
    slot: Slot,
    mut args: Args<'_>,
) -> Result<Wish, CommandError> {
    let owner = view.topology.owner(slot).map(|shard| shard.id);
    let refuse = |what| Err(CommandError::general(format_args!("{what} hash slot {slot}")));
    if args.len() == 1 && args.keyword("STABLE") {
        Ok(Wish::Stable)
    } else if args.len() != 2 {
        Err(BAD_ACTION)
    } else if args.keyword("MIGRATING") {
        if owner != Some(own) {
            return refuse("I'm not the owner of");
        }
        match shard_led_by(view, args.bytes()?, "I don't know about node")? {
            target if target == own => refuse("I'm already the owner of"),
            target => Ok(Wish::Open(target)),
        }
    } else if args.keyword("IMPORTING") {
        if owner == Some(own) {
            return refuse("I'm already the owner of");
        }
        shard_led_by(view, args.bytes()?, "I don't know about node").map(|_| Wish::Open(own))
    } else if args.keyword("NODE") {
        let named = shard_led_by(view, args.bytes()?, "Unknown node")?;
        // Naming the owner calls a move off, on the nodes that show it.
        let open = view.topology.moves.open_on(slot).filter(|it| it.method == Method::KeyByKey);
        let calls_off = open.is_some_and(|it| {
            it.source.shard == named && [it.source.shard, it.target.shard].contains(&own)
        });
        Ok(if calls_off { Wish::Stable } else { Wish::Assign(named) })
    } else {
        Err(BAD_ACTION)
    }
}

fn shard_led_by(view: &View, name: &[u8], unknown: &str) -> Result<ShardId, CommandError> {
    let id = NodeId::parse(name);
    match id.and_then(|id| view.topology.shard_of(id)) {
        Some(shard) if Some(shard.primary) == id => Ok(shard.id),
        Some(_) => Err(NOT_PRIMARY),
        None => Err(CommandError::general(format!("{unknown} {}", String::from_utf8_lossy(name)))),
    }
}

/// What follows the slots on this node's own line in `CLUSTER NODES`.
pub fn open_slot_markers(view: &View) -> String {
    let open = view.topology.moves.open().filter(|it| it.method == Method::KeyByKey);
    let marker =
        open.filter_map(|it| match (it.first_slot(), it.source.primary, it.target.primary) {
            (slot, source, target) if source == view.me => Some(format!(" [{slot}->-{target}]")),
            (slot, source, target) if target == view.me => Some(format!(" [{slot}-<-{source}]")),
            _ => None,
        });
    marker.collect()
}
