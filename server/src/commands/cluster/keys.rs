//! Keys and their slots. The two commands that look into a slot run like any keyless read, so they
//! show no write that could still be lost.

use slotraft_proto::slot::Slot;

use super::sharded;
use crate::client::Client;
use crate::command::{Arg, Args, Arity, Command, CommandError, Flag, Outcome, Reply};
use crate::keyspace::Db;

const BAD_SLOT: CommandError = CommandError::fixed("ERR Invalid slot");
const BAD_SLOT_OR_COUNT: CommandError = CommandError::fixed("ERR Invalid slot or number of keys");

pub const KEYSLOT: Command = Command::on_client("cluster|keyslot", keyslot)
    .summary("Computes the slot that a key belongs to.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Loading, Flag::Stale])
    .args(&[Arg::string("key")]);

fn keyslot(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    sharded(client)?;
    Ok(reply.count(Slot::of_key(args.bytes()?).index()))
}

pub const COUNTKEYSINSLOT: Command = Command::new("cluster|countkeysinslot", countkeysinslot)
    .summary("Counts the keys that this node holds in a slot, unless it is importing that.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Stale])
    .args(&[Arg::integer("slot")]);

fn countkeysinslot(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !db.config().cluster_enabled {
        return Err(CommandError::NO_CLUSTER);
    }
    let slot = Slot::new(args.integer()?).ok_or(BAD_SLOT)?;
    Ok(reply.count(db.count_in_slot(slot)))
}

pub const GETKEYSINSLOT: Command = Command::new("cluster|getkeysinslot", getkeysinslot)
    .summary("Names up to a given number of the keys that this node holds in a slot.")
    .since("3.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Stale])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::integer("slot"), Arg::integer("count")]);

fn getkeysinslot(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !db.config().cluster_enabled {
        return Err(CommandError::NO_CLUSTER);
    }
    let (slot, most) = (Slot::new(args.integer()?), usize::try_from(args.integer()?).ok());
    let (slot, most) = slot.zip(most).ok_or(BAD_SLOT_OR_COUNT)?;
    Ok(reply.array(|keys| {
        db.for_each_in_slot(slot, most, |entry| {
            keys.item().bulk(entry.key());
        });
    }))
}
