//! The commands that change the cluster. Each parses its arguments and awaits the outcome, so `OK`
//! means done, where Redis's `MEET` and `FAILOVER` only start something.

use std::collections::BTreeSet;
use std::net::IpAddr;

use slotraft_cluster::{Address, AdminError, Epoch};
use slotraft_proto::number::parse_i64;
use slotraft_proto::slot::{Slot, SlotSet};

use super::{cluster, node_id, sharded, view};
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Pending, Reply};
use crate::config::BUS_PORT_OFFSET;

pub(super) const FLAGS: &[Flag] = &[Flag::Admin, Flag::Stale, Flag::NoAsyncLoading];
const RANGES: &[Arg] =
    &[Arg::block("range", &[Arg::integer("start-slot"), Arg::integer("end-slot")]).multiple()];

const BAD_SLOT: CommandError = CommandError::fixed("ERR Invalid or out of range slot");

impl From<AdminError> for CommandError {
    fn from(error: AdminError) -> CommandError {
        CommandError::general(error)
    }
}

pub const MEET: Command = Command::waiting("cluster|meet", meet)
    .summary("Merges this node's cluster with another node's. One of the two must hold no keys.")
    .since("3.0.0")
    .arity(Arity::AtLeast(4))
    .flags(FLAGS)
    .args(&[Arg::string("ip"), Arg::integer("port"), Arg::integer("cluster-bus-port").optional()]);

fn meet<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        cluster(client)?.meet(parse_address(args)?).await?;
        Ok(reply.ok())
    })
}

fn parse_address(mut args: Args<'_>) -> Result<Address, CommandError> {
    if args.len() > 3 {
        return Err(args.too_many());
    }
    let number = |kind: &str, text: &[u8]| {
        parse_i64(text).ok_or_else(|| {
            let text = String::from_utf8_lossy(text);
            CommandError::general(format_args!("Invalid {kind} port specified: {text}"))
        })
    };
    let (host, port) = (String::from_utf8_lossy(args.bytes()?), number("base", args.bytes()?)?);
    let bus_port = match args.next() {
        Some(text) => number("bus", text)?,
        None => port.saturating_add(BUS_PORT_OFFSET.into()),
    };
    match (host.parse::<IpAddr>(), u16::try_from(port), u16::try_from(bus_port)) {
        (Ok(ip), Ok(port @ 1..), Ok(bus_port @ 1..)) => {
            Ok(Address { host: ip.to_canonical().to_string(), port, tls_port: 0, bus_port })
        }
        _ => Err(CommandError::general(format_args!(
            "Invalid node address specified: {host}:{port}"
        ))),
    }
}

pub const ADDSLOTS: Command = Command::waiting("cluster|addslots", addslots)
    .summary("Gives this node's shard some slots that have no owner.")
    .since("3.0.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .args(&[Arg::integer("slot").multiple()]);

fn addslots<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        sharded(client)?.add_slots(parse_slots(args)?).await?;
        Ok(reply.ok())
    })
}

pub const ADDSLOTSRANGE: Command = Command::waiting("cluster|addslotsrange", addslotsrange)
    .summary("Gives this node's shard some ranges of slots that have no owner.")
    .since("7.0.0")
    .arity(Arity::AtLeast(4))
    .flags(FLAGS)
    .args(RANGES);

fn addslotsrange<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        sharded(client)?.add_slots(parse_ranges(args, ADDSLOTSRANGE.name)?).await?;
        Ok(reply.ok())
    })
}

pub const DELSLOTS: Command = Command::waiting("cluster|delslots", delslots)
    .summary("Leaves some slots of this primary, or of one that is down, without an owner.")
    .since("3.0.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .args(&[Arg::integer("slot").multiple()]);

fn delslots<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        sharded(client)?.delete_slots(parse_slots(args)?).await?;
        Ok(reply.ok())
    })
}

pub const DELSLOTSRANGE: Command = Command::waiting("cluster|delslotsrange", delslotsrange)
    .summary("Does what CLUSTER DELSLOTS does, to ranges of slots.")
    .since("7.0.0")
    .arity(Arity::AtLeast(4))
    .flags(FLAGS)
    .args(RANGES);

fn delslotsrange<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        sharded(client)?.delete_slots(parse_ranges(args, DELSLOTSRANGE.name)?).await?;
        Ok(reply.ok())
    })
}

pub const FLUSHSLOTS: Command = Command::waiting("cluster|flushslots", flushslots)
    .summary("Gives up all slots of this node, which must hold no keys.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS);

fn flushslots<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        sharded(client)?.flush_slots().await?;
        Ok(reply.ok())
    })
}

fn parse_slots(args: Args<'_>) -> Result<SlotSet, CommandError> {
    distinct(args.map(parse_slot).collect::<Result<Vec<_>, _>>()?)
}

fn parse_ranges(mut args: Args<'_>, command: &str) -> Result<SlotSet, CommandError> {
    if args.len() % 2 == 1 {
        return Err(CommandError::arity(command));
    }
    let mut ranges = vec![];
    while !args.is_empty() {
        let (first, last) = (parse_slot(args.bytes()?)?, parse_slot(args.bytes()?)?);
        if first > last {
            return Err(CommandError::general(format_args!(
                "start slot number {first} is greater than end slot number {last}"
            )));
        }
        ranges.push(first.through(last));
    }
    distinct(ranges.into_iter().flatten())
}

pub(super) fn parse_slot(text: &[u8]) -> Result<Slot, CommandError> {
    parse_i64(text).and_then(Slot::new).ok_or(BAD_SLOT)
}

/// Stops at the first repeat, which bounds the work however many ranges were named.
fn distinct(slots: impl IntoIterator<Item = Slot>) -> Result<SlotSet, CommandError> {
    let mut seen = BTreeSet::new();
    match slots.into_iter().find(|&slot| !seen.insert(slot)) {
        Some(slot) => Err(CommandError::general(format!("Slot {slot} specified multiple times"))),
        None => Ok(seen.into_iter().collect()),
    }
}

pub const SET_CONFIG_EPOCH: Command = Command::waiting("cluster|set-config-epoch", set_epoch)
    .summary("Raises the epoch of a node that is still alone.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .args(&[Arg::integer("config-epoch")]);

fn set_epoch<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (cluster, number) = (cluster(client)?, args.integer()?);
        let epoch = u64::try_from(number).map_err(|_| {
            CommandError::general(format_args!("Invalid config epoch specified: {number}"))
        })?;
        cluster.set_config_epoch(Epoch(epoch)).await?;
        Ok(reply.ok())
    })
}

pub const BUMPEPOCH: Command = Command::waiting("cluster|bumpepoch", bumpepoch)
    .summary("Gives this primary the highest epoch in the cluster, unless it has that.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .tips(&["nondeterministic_output"]);

fn bumpepoch<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let outcome = if sharded(client)?.bump_epoch().await? { "BUMPED" } else { "STILL" };
        let epoch = view(client)?.my_shard().map_or(0, |shard| shard.epoch.0);
        Ok(reply.status(&format!("{outcome} {epoch}")))
    })
}

pub const SAVECONFIG: Command = Command::waiting("cluster|saveconfig", saveconfig)
    .summary("Returns once all that this node knows of its cluster is on disk.")
    .since("3.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS);

fn saveconfig<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        cluster(client)?.save_config().await;
        Ok(reply.ok())
    })
}

pub const REPLICATE: Command = Command::waiting("cluster|replicate", replicate)
    .summary("Makes this node a replica of the given primary.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .args(&[Arg::string("node-id")]);

fn replicate<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        cluster(client)?.replicate(node_id(args.bytes()?)?).await?;
        Ok(reply.ok())
    })
}

pub const FAILOVER: Command = Command::waiting("cluster|failover", failover)
    .summary(
        "Makes this replica the primary. FORCE does not ask the old one; TAKEOVER may lose writes.",
    )
    .since("3.0.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .args(&[Arg::one_of("options", &[Arg::token("FORCE"), Arg::token("TAKEOVER")]).optional()]);

fn failover<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let cluster = cluster(client)?;
        if args.len() > 1 {
            return Err(args.too_many());
        } else if args.keyword("TAKEOVER") {
            cluster.take_over().await?;
            return Ok(reply.ok());
        }
        let force = args.keyword("FORCE");
        args.end()?;
        cluster.fail_over(force).await?;
        Ok(reply.ok())
    })
}
