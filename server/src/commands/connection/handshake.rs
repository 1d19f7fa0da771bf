//! `HELLO` and `AUTH`. A login that fails leaves the connection as it was.

use slotraft_proto::number::parse_i64;
use slotraft_proto::reply::Protocol;

use super::ALWAYS_ALLOWED;
use super::client::connection_name;
use crate::access::DEFAULT_USER;
use crate::client::Client;
use crate::command::*;
use crate::commands::server::{REDIS_VERSION, mode};

const BAD_VERSION: CommandError =
    CommandError::fixed("ERR Protocol version is not an integer or out of range");
const NO_PROTOCOL: CommandError = CommandError::fixed("NOPROTO unsupported protocol version");
const NOT_LOGGED_IN: CommandError = CommandError::fixed(
    "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
     AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol \
     version at the same time",
);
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
    let (mut login, mut name) = (None, None);
    while !args.is_empty() {
        if args.len() >= 3 && args.keyword("AUTH") {
            login = args.next().zip(args.next());
        } else if args.len() >= 2 && args.keyword("SETNAME") {
            name = Some(connection_name(args.bytes()?)?);
        } else {
            let option = String::from_utf8_lossy(args.bytes()?);
            return Err(CommandError::general(format_args!(
                "Syntax error in HELLO option '{option}'"
            )));
        }
    }
    if let Some((user, password)) = login {
        client.log_in(user, password, args.command_name())?;
    } else if client.login.is_pending() {
        return Err(NOT_LOGGED_IN);
    }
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
        if client.handle.entrance.is_sentinel {
            map.field("mode").bulk("sentinel");
        } else {
            map.field("mode").bulk(mode(&server.settings.current()));
            map.field("role").bulk(if server.is_replica() { "replica" } else { "master" });
        }
        map.field("modules").array(|_| {});
    }))
}

pub(super) const AUTH: Command = Command::on_client("auth", auth)
    .summary("Logs in as a user, or as `default` if none is named.")
    .arity(Arity::AtLeast(2))
    .flags(ALWAYS_ALLOWED)
    .acl(&[Acl::Connection])
    .args(&[Arg::string("username").optional(), Arg::string("password")]);

fn auth(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let user = match args.len() {
        1 if client.server.access.default_user().takes_any_password => return Err(NO_PASSWORD),
        1 => DEFAULT_USER,
        2 => args.bytes()?,
        _ => return Err(CommandError::SYNTAX),
    };
    client.log_in(user, args.bytes()?, args.command_name()).map(|()| reply.ok())
}
