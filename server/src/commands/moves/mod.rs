//! The commands that move slots and keys, and the scan that follows them.

pub(super) mod atomic;
mod migrate;
mod remote;
mod scan;
pub(super) mod setslot;

use slotraft_cluster::moves::Part;
use slotraft_proto::number::parse_i64;
use slotraft_proto::slot::Slot;

use crate::batch::Call;
use crate::client::Client;
use crate::command::*;

pub use remote::Remote;

pub const KEY_FAMILY: Family = Family { group: "generic", commands: &[migrate::MIGRATE] };
pub const SERVER_FAMILY: Family = Family { group: "server", commands: &[RESTORE_ASKING] };
pub const FAMILY: Family = Family { group: "cluster", commands: &[ASKING, scan::CLUSTERSCAN] };

const ADMIN: &[Flag] = &[Flag::Admin, Flag::Stale, Flag::NoAsyncLoading];

const BAD_SLOT: CommandError = CommandError::fixed("ERR Invalid or out of range slot");

const RESTORE_ASKING: Command = Command { name: "restore-asking", ..super::key::RESTORE }
    .summary("RESTORE as after ASKING, which is how MIGRATE sends keys to a node of a cluster.")
    .since("3.0.0")
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Asking]);

const ASKING: Command = Command::on_client("asking", asking)
    .summary("Lets the next command use a slot that this node is importing, as after an ASK reply.")
    .since("3.0.0")
    .flags(&[Flag::Fast])
    .acl(&[Acl::Connection]);

fn asking(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    super::cluster::sharded(client)?;
    // This command and the next, unless this is part of a transaction.
    client.asking = 1 + u8::from(client.may_wait);
    Ok(reply.ok())
}

/// For a command that is routed by something other than a key: whether to take that for a key that
/// exists here.
pub fn stands_for_present_key(call: &Call<'_>, part: Part) -> Option<bool> {
    match call.command.name {
        "clusterscan" => Some(!scan::is_for_target(call.request.arg(1)?, part)),
        _ => call.command.has(Flag::PubSub).then_some(true),
    }
}

fn parse_slot(text: &[u8]) -> Result<Slot, CommandError> {
    parse_i64(text).and_then(Slot::new).ok_or(BAD_SLOT)
}
