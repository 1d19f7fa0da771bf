//! The commands that take nodes out of a cluster.

use std::collections::BTreeSet;

use slotraft_cluster::{Recovery, Risk};

use super::admin::FLAGS;
use super::view::{write_address, write_slots};
use super::{cluster, node_id};
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Pending, Replied, Reply};

pub const FORGET: Command = Command::waiting("cluster|forget", forget)
    .summary("Removes a node from the cluster, for every member at once.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .args(&[Arg::string("node-id")]);

fn forget<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        cluster(client)?.forget(node_id(args.bytes()?)?).await?;
        Ok(reply.ok())
    })
}

pub const RESET: Command = Command::waiting("cluster|reset", reset)
    .summary("Takes this node out of its cluster, without slots or keys. HARD gives it a new id.")
    .since("3.0.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Stale])
    .args(&[Arg::one_of("reset-type", &[Arg::token("HARD"), Arg::token("SOFT")]).optional()]);

fn reset<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let cluster = cluster(client)?;
        if args.len() > 1 {
            return Err(args.too_many());
        }
        let hard = args.choice(&[("HARD", true), ("SOFT", false)]).unwrap_or(false);
        args.end()?;
        cluster.reset(hard).await?;
        Ok(reply.ok())
    })
}

pub const RECOVER: Command = Command::waiting("cluster|recover", recover)
    .summary("Rebuilds a cluster that has lost most voters for good, or says what that may lose.")
    .since("8.8.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .tips(&["nondeterministic_output"])
    .args(&[Arg::one_of(
        "action",
        &[Arg::token("DRYRUN"), Arg::string("node-id").after("DEAD").multiple()],
    )]);

fn recover<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let cluster = cluster(client)?;
        let recovery = if args.keyword("DEAD") {
            cluster.recover(args.map(node_id).collect::<Result<BTreeSet<_>, _>>()?).await?
        } else if args.keyword("DRYRUN") && args.is_empty() {
            cluster.plan_recovery().await?
        } else {
            return Err(CommandError::SYNTAX);
        };
        Ok(write_recovery(&recovery, reply))
    })
}

fn write_recovery(recovery: &Recovery, reply: Reply<'_>) -> Replied {
    reply.map(|fields| {
        fields.field("needed").count(recovery.is_needed.into());
        fields.field("unreachable").array(|nodes| {
            for id in &recovery.unreachable {
                nodes.item().map(|node| {
                    node.field("id").bulk(id.to_string());
                    let address = &recovery.before.nodes[id].address;
                    write_address(node, address);
                });
            }
        });
        fields.field("shards").array(|shards| {
            for fate in &recovery.shards {
                shards.item().map(|shard| {
                    shard.field("id").bulk(fate.shard.to_string());
                    write_slots(shard.field("slots"), &fate.slots);
                    shard.field("primary").bulk_or_null(fate.primary.map(|id| id.to_string()));
                    shard.field("unreachable").bulks(fate.dead.iter().map(ToString::to_string));
                    let (risk, loss) = describe(fate.risk);
                    shard.field("risk").bulk(risk);
                    shard.field("may-lose").bulk(loss);
                });
            }
        });
    })
}

fn describe(risk: Risk) -> (&'static str, &'static str) {
    match risk {
        Risk::None => ("none", "nothing"),
        Risk::CutOff => {
            ("cut-off", "only writes that its unreachable nodes took after they were cut off")
        }
        Risk::Stale => ("stale", "every write since its best surviving copy was last in sync"),
        Risk::Total => ("total", "all its keys, and its slots are left without an owner"),
    }
}
