//! Commands that concern the connection itself.

use crate::client::Client;
use crate::command::*;

pub const FAMILY: Family = Family { group: "connection", commands: &[PING, SELECT] };

const PING: Command = Command::on_client("ping", ping)
    .summary("Answers PONG, or the message that it was given.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Fast])
    .acl(&[Acl::Connection])
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
    .args(&[Arg::string("message").optional()]);

fn ping(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    match (args.next(), args.next()) {
        (None, _) => Ok(reply.status("PONG")),
        (Some(message), None) => Ok(reply.bulk(message)),
        _ => Err(CommandError::arity(PING.name)),
    }
}

const SELECT: Command = Command::on_client("select", select)
    .summary("Switches the connection to another database.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Connection])
    .args(&[Arg::integer("index")]);

fn select(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let index = args.integer()?;
    if index != 0 && client.server.settings.current().cluster_enabled {
        return Err(CommandError::fixed("ERR SELECT is not allowed in cluster mode"));
    }
    let db = usize::try_from(index).ok().filter(|&db| db < client.server.keyspace.databases());
    client.db = db.ok_or(CommandError::fixed("ERR DB index is out of range"))?;
    Ok(reply.ok())
}
