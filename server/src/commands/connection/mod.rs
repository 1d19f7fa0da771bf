//! Commands that concern the connection itself.

mod client;
mod handshake;

use slotraft_proto::reply::Protocol;

use crate::client::{Client, Replies};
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

fn ping(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    match (args.next(), args.next()) {
        (message, None) if client.is_resp2_subscriber() => {
            Ok(reply.bulks([b"pong", message.unwrap_or_default()]))
        }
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

const RESET: Command = Command::waiting("reset", reset)
    .summary("Makes the connection as it was when it opened, but for its library's labels.")
    .since("6.2.0")
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection]);

/// It waits for nothing, but messages that are on their way must come before its reply.
fn reset<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    client.stop_listening();
    client.end_transaction();
    client.log_out();
    client.set_protocol(Protocol::Resp2);
    (client.db, client.no_touch) = (0, false);
    client.accepts_lag &= client.server.settings.current().is_in_group();
    (client.replies, client.mail_first) = (Replies::On, true);
    // The library's labels stay: a pool resets a connection for the same library to use again.
    let mut profile = client.handle.profile.lock();
    (profile.labels.name, profile.no_evict) = (String::new(), false);
    Box::pin(std::future::ready(Ok(reply.status("RESET"))))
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
