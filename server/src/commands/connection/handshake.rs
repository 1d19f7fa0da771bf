//! `HELLO` and `AUTH`. There is one user, `default`, and it has no password.

use slotraft_proto::number::parse_i64;
use slotraft_proto::reply::Protocol;

use super::ALWAYS_ALLOWED;
use super::client::connection_name;
use crate::client::{Client, DEFAULT_USER};
use crate::command::*;
use crate::commands::server::{REDIS_VERSION, mode};

const BAD_VERSION: CommandError =
    CommandError::fixed("ERR Protocol version is not an integer or out of range");
const NO_PROTOCOL: CommandError = CommandError::fixed("NOPROTO unsupported protocol version");
const UNKNOWN_USER: CommandError =
    CommandError::fixed("WRONGPASS invalid username-password pair or user is disabled.");
const NO_PASSWORD: CommandError = CommandError::fixed(
    "ERR AUTH <password> called without any password configured for the default user. \
     Are you sure your configuration is correct?",
);

pub(super) const HELLO: Command = Command::on_client("hello", hello)
    .summary("Chooses the protocol, and describes the server and the connection.")
    .since("6.0.0")
    .arity(Arity::AtLeast(1))
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection])
    .args(&[Arg::block(
        "arguments",
        &[
            Arg::integer("protover"),
            Arg::block("auth", &[Arg::string("username"), Arg::string("password")])
                .after("AUTH")
                .optional(),
            Arg::string("clientname").after("SETNAME").optional(),
        ],
    )
    .optional()]);

fn hello(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let protocol = match args.next().map(parse_i64) {
        None => client.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(NO_PROTOCOL),
        Some(None) => return Err(BAD_VERSION),
    };
    let (mut user, mut name) = (None, None);
    while !args.is_empty() {
        if args.len() >= 3 && args.keyword("AUTH") {
            (user, _) = (args.next(), args.next());
        } else if args.len() >= 2 && args.keyword("SETNAME") {
            name = Some(connection_name(args.bytes()?)?);
        } else {
            let option = String::from_utf8_lossy(args.bytes()?);
            return Err(CommandError::general(format_args!(
                "Syntax error in HELLO option '{option}'"
            )));
        }
    }
    user.map_or(Ok(()), log_in)?;
    if let Some(name) = name {
        client.handle.profile.lock().labels.name = name;
    }
    client.set_protocol(protocol);

    let server = &client.server;
    Ok(reply.in_protocol(protocol).map(|map| {
        map.field("server").bulk("redis");
        map.field("version").bulk(REDIS_VERSION);
        map.field("proto").integer(protocol.version());
        map.field("id").integer(client.handle.id as i64);
        map.field("mode").bulk(mode(&server.settings.current()));
        map.field("role").bulk(if server.shard.view().is_replica() { "replica" } else { "master" });
        map.field("modules").array(|_| {});
    }))
}

pub(super) const AUTH: Command = Command::on_client("auth", auth)
    .summary("Logs in. The only user is `default`, which takes any password.")
    .arity(Arity::AtLeast(2))
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection])
    .args(&[Arg::string("username").optional(), Arg::string("password")]);

fn auth(_: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    match args.len() {
        1 => Err(NO_PASSWORD),
        2 => log_in(args.bytes()?).map(|()| reply.ok()),
        _ => Err(CommandError::SYNTAX),
    }
}

fn log_in(user: &[u8]) -> Result<(), CommandError> {
    if user == DEFAULT_USER.as_bytes() { Ok(()) } else { Err(UNKNOWN_USER) }
}
