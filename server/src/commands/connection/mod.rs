//! Commands that concern the connection itself.

mod client;
mod handshake;

use slotraft_proto::reply::Protocol;

use crate::client::Client;
use crate::command::*;

pub const FAMILY: Family = Family {
    group: "connection",
    commands: &[
        PING,
        ECHO,
        SELECT,
        QUIT,
        RESET,
        READONLY,
        READWRITE,
        handshake::HELLO,
        handshake::AUTH,
        client::CLIENT,
    ],
};

/// The flags of the commands that a client can always send, whatever state it or the server is in.
const ALWAYS_ALLOWED: &[Flag] =
    &[Flag::NoScript, Flag::Loading, Flag::Stale, Flag::Fast, Flag::NoAuth, Flag::AllowBusy];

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

const ECHO: Command = Command::on_client("echo", echo)
    .summary("Answers with the message that it was given.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Connection])
    .args(&[Arg::string("message")]);

fn echo(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(args.bytes()?))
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
    client.db = db.ok_or(CommandError::NO_SUCH_DATABASE)?;
    Ok(reply.ok())
}

const QUIT: Command = Command::on_client("quit", quit)
    .summary("Closes the connection once every earlier reply is out.")
    .arity(Arity::AtLeast(1))
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection]);

fn quit(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.closing = true;
    Ok(reply.ok())
}

const RESET: Command = Command::on_client("reset", reset)
    .summary("Returns the connection to database 0 and RESP2, and drops its name and READONLY.")
    .since("6.2.0")
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection]);

fn reset(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    (client.db, client.protocol, client.accepts_lag) = (0, Protocol::Resp2, false);
    client.end_transaction();
    // The library's labels stay: a pool resets a connection for the same library to use again.
    client.labels.name.clear();
    Ok(reply.status("RESET"))
}

const READONLY: Command = Command::on_client("readonly", readonly)
    .summary("Lets a replica answer this connection's reads, which may then lag.")
    .since("3.0.0")
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Connection]);

fn readonly(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    accept_lag(client, true, reply)
}

const READWRITE: Command = Command::on_client("readwrite", readwrite)
    .summary("Undoes READONLY, so that a replica redirects reads to its primary.")
    .since("3.0.0")
    .flags(&[Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Connection]);

fn readwrite(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    accept_lag(client, false, reply)
}

fn accept_lag(client: &mut Client, accepts: bool, reply: Reply<'_>) -> Outcome {
    if !client.server.settings.current().cluster_enabled {
        return Err(CommandError::NO_CLUSTER);
    }
    client.accepts_lag = accepts;
    Ok(reply.ok())
}
