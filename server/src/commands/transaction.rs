//! Transactions. Queueing and `EXEC` itself are the connection's work, in `connection/exec.rs`.

use crate::client::Client;
use crate::command::*;
use crate::keyspace::Db;
use crate::transaction::{Transaction, Watches};

pub const FAMILY: Family =
    Family { group: "transactions", commands: &[MULTI, EXEC, DISCARD, WATCH, UNWATCH] };

const FLAGS: &[Flag] = &[Flag::NoScript, Flag::Loading, Flag::Stale, Flag::Fast, Flag::AllowBusy];

const MULTI: Command = Command::on_client("multi", multi)
    .summary("Starts queueing commands, to be run as one by EXEC.")
    .since("1.2.0")
    .flags(FLAGS)
    .acl(&[Acl::Transaction]);

fn multi(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    // Written as a reply, since a failure would doom the open transaction.
    if client.transaction.is_some() {
        return Ok(reply.error("ERR MULTI calls can not be nested"));
    }
    client.transaction = Some(Transaction::default());
    Ok(reply.ok())
}

const EXEC: Command = Command::with_handler("exec", Handler::Exec)
    .summary("Runs the queued commands with no other in between, unless a watched key has changed.")
    .since("1.2.0")
    .flags(&[Flag::NoScript, Flag::Loading, Flag::Stale, Flag::SkipSlowlog])
    .acl(&[Acl::Transaction]);

const DISCARD: Command = Command::on_client("discard", discard)
    .summary("Drops the queued commands, and stops watching keys.")
    .since("2.0.0")
    .flags(FLAGS)
    .acl(&[Acl::Transaction]);

fn discard(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.transaction.as_ref().ok_or(CommandError::fixed("ERR DISCARD without MULTI"))?;
    client.end_transaction();
    Ok(reply.ok())
}

const WATCH: Command = Command::with_handler("watch", Handler::ClientData(watch))
    .summary("Makes the next EXEC run nothing if one of these keys has changed by then.")
    .since("2.2.0")
    .arity(Arity::AtLeast(2))
    .flags(FLAGS)
    .acl(&[Acl::Transaction])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key").multiple()]);

fn watch(client: &mut Client, db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if client.transaction.is_some() {
        return Ok(reply.error("ERR WATCH inside MULTI is not allowed"));
    }
    let watches =
        client.watches.get_or_insert_with(|| Watches::new(client.server.keyspace.clone()));
    args.for_each(|key| watches.add(db, key));
    Ok(reply.ok())
}

const UNWATCH: Command = Command::on_client("unwatch", unwatch)
    .summary("Stops watching keys.")
    .since("2.2.0")
    .flags(FLAGS)
    .acl(&[Acl::Transaction]);

fn unwatch(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.watches = None;
    Ok(reply.ok())
}
