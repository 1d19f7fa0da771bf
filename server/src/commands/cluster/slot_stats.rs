//! `CLUSTER SLOT-STATS`. It has the one metric that Redis keeps by default: the others would cost every
//! command time.

use std::cmp::Reverse;

use slotraft_proto::slot::{SLOT_COUNT, Slot};

use super::admin::parse_slot;
use super::view;
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Handler, Outcome, Reply};
use crate::keyspace::Db;

const BAD_METRIC: CommandError = CommandError::fixed("ERR Unrecognized sort metric for ORDERBY.");
const BAD_LIMIT: CommandError =
    CommandError::fixed("ERR Limit has to lie in between 1 and 16384 (maximum number of slots).");
const REPEATED: CommandError =
    CommandError::fixed("ERR Multiple filters of the same type are disallowed.");

pub const SLOT_STATS: Command =
    Command::with_handler("cluster|slot-stats", Handler::ClientData(slot_stats))
        .summary("Counts the keys in each slot of this node's shard, for a range or the fullest.")
        .since("8.2.0")
        .arity(Arity::AtLeast(4))
        .flags(&[Flag::Loading, Flag::Stale])
        .tips(&["nondeterministic_output", "request_policy:all_shards"])
        .args(&[Arg::one_of(
            "filter",
            &[
                Arg::block("slotsrange", &[Arg::integer("start-slot"), Arg::integer("end-slot")])
                    .after("SLOTSRANGE"),
                Arg::block(
                    "orderby",
                    &[
                        Arg::string("metric"),
                        Arg::integer("limit").after("LIMIT").optional(),
                        Arg::one_of("order", &[Arg::token("ASC"), Arg::token("DESC")]).optional(),
                    ],
                )
                .after("ORDERBY"),
            ],
        )]);

fn slot_stats(
    client: &mut Client,
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
) -> Outcome {
    let view = view(client)?;
    let own = view.my_shard().into_iter().flat_map(|shard| shard.slots.iter());
    let counted = |slot: Slot| (slot, db.count_in_slot(slot));
    let counts = if args.len() == 3 && args.keyword("SLOTSRANGE") {
        let (first, last) = (parse_slot(args.bytes()?)?, parse_slot(args.bytes()?)?);
        if first > last {
            return Err(CommandError::general(format_args!(
                "Start slot number {first} is greater than end slot number {last}"
            )));
        }
        Vec::from_iter(own.filter(|slot| (first..=last).contains(slot)).map(counted))
    } else if args.keyword("ORDERBY") {
        let (limit, ascending) = parse_order(args)?;
        let mut counts = Vec::from_iter(own.map(counted));
        match ascending {
            true => counts.sort_by_key(|&(_, keys)| keys),
            false => counts.sort_by_key(|&(_, keys)| Reverse(keys)),
        }
        counts.truncate(limit);
        counts
    } else {
        return Err(args.too_many());
    };
    Ok(reply.array(|entries| {
        for (slot, keys) in counts {
            entries.item().array(|entry| {
                entry.item().count(slot.index());
                entry.item().map(|metrics| _ = metrics.field("key-count").count(keys));
            });
        }
    }))
}

/// The limit, and whether the order is ascending.
fn parse_order(mut args: Args<'_>) -> Result<(usize, bool), CommandError> {
    if !args.keyword("KEY-COUNT") {
        return Err(BAD_METRIC);
    }
    let (mut limit, mut ascending) = (None, None);
    while !args.is_empty() {
        let is_repeat = if args.len() > 1 && args.keyword("LIMIT") {
            let number = args.integer().ok().and_then(|number| usize::try_from(number).ok());
            limit
                .replace(number.filter(|it| (1..=SLOT_COUNT).contains(it)).ok_or(BAD_LIMIT)?)
                .is_some()
        } else {
            let order = args.choice(&[("ASC", true), ("DESC", false)]);
            ascending.replace(order.ok_or(CommandError::SYNTAX)?).is_some()
        };
        if is_repeat {
            return Err(REPEATED);
        }
    }
    Ok((limit.unwrap_or(SLOT_COUNT), ascending.unwrap_or(false)))
}
