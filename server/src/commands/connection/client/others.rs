//! The subcommands of `CLIENT` with which an operator sees and controls other connections.

use std::sync::Arc;

use slotraft_proto::number::parse_i64;
use tokio::time::Instant;

use crate::client::{Client, Closed, Handle, Paused, Unblock};
use crate::command::*;
use crate::commands::blocking::timeout_millis;
use crate::config::ClientClass;
use crate::keyspace::now;

pub(super) const ADMIN_FLAGS: &[Flag] = &[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale];
const TYPES: Arg = Arg::one_of(
    "client-type",
    &[Arg::token("NORMAL"), Arg::token("MASTER"), Arg::token("REPLICA"), Arg::token("PUBSUB")],
)
.after("TYPE");

type Filter<'a> = Box<dyn Fn(&Handle) -> bool + 'a>;

/// A shard's nodes talk over the bus, and the link to a followed server is no client, so none is a `master`.
fn of_type<'a>(name: &[u8]) -> Result<Filter<'a>, CommandError> {
    let class = ClientClass::named(name);
    if class.is_none() && !name.eq_ignore_ascii_case(b"master") {
        let name = String::from_utf8_lossy(name);
        return Err(CommandError::general(format_args!("Unknown client type '{name}'")));
    }
    Ok(Box::new(move |handle| Some(handle.class()) == class))
}

pub(super) const LIST: Command = Command::on_client("client|list", list)
    .summary("Describes every connection, or some, in a line each.")
    .since("2.4.0")
    .arity(Arity::AtLeast(2))
    .flags(ADMIN_FLAGS)
    .acl(&[Acl::Connection])
    .tips(&["nondeterministic_output"])
    .args(&[TYPES.optional(), Arg::integer("client-id").after("ID").optional().multiple()]);

fn list(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let clients = &client.server.clients;
    let listed: Vec<Arc<Handle>> = if args.len() == 2 && args.keyword("TYPE") {
        let is_listed = of_type(args.bytes()?)?;
        clients.all().into_iter().filter(|handle| is_listed(handle)).collect()
    } else if args.len() >= 2 && args.keyword("ID") {
        let ids: Option<Vec<i64>> = args.map(parse_i64).collect();
        let ids = ids.ok_or(CommandError::fixed("ERR Invalid client ID"))?;
        ids.into_iter().filter_map(|id| clients.find(id)).collect()
    } else {
        args.end()?;
        clients.all()
    };
    client.show(0);
    Ok(reply.text(&String::from_iter(listed.iter().map(|handle| handle.describe()))))
}

pub(super) const KILL: Command = Command::on_client("client|kill", kill)
    .summary("Closes the connection from an address, or all that pass every filter.")
    .since("2.4.0")
    .arity(Arity::AtLeast(3))
    .flags(ADMIN_FLAGS)
    .acl(&[Acl::Connection])
    .args(&[Arg::one_of(
        "filter",
        &[
            Arg::string("ip:port"),
            Arg::integer("client-id").after("ID"),
            TYPES,
            Arg::string("username").after("USER"),
            Arg::string("ip:port").after("ADDR"),
            Arg::string("ip:port").after("LADDR"),
            Arg::one_of("skipme", &[Arg::token("YES"), Arg::token("NO")]).after("SKIPME"),
            Arg::integer("maxage").after("MAXAGE"),
        ],
    )
    .multiple()]);

fn kill(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut words = args.clone();
    if words.keyword("TYPE") && words.keyword("MASTER") && words.is_empty() {
        return Ok(reply.count(client.server.following.hang_up().into()));
    }
    let by_address = args.len() == 1;
    let (mut filters, mut spares_caller) = (vec![], !by_address);
    if by_address {
        filters.push(kill_filter(client, b"addr", args.bytes()?)?);
    }
    while !args.is_empty() {
        if args.keyword("SKIPME") {
            spares_caller =
                args.choice(&[("YES", true), ("NO", false)]).ok_or(CommandError::SYNTAX)?;
        } else {
            filters.push(kill_filter(client, args.bytes()?, args.bytes()?)?);
        }
    }
    let mut victims = client.server.clients.all();
    victims.retain(|it| filters.iter().all(|passes| passes(it)));
    victims.retain(|it| !(spares_caller && it.id == client.handle.id));
    for victim in &victims {
        if victim.id == client.handle.id {
            client.closing = true;
        } else {
            client.server.clients.disconnect(victim, Closed::Killed);
        }
    }
    match victims.len() {
        0 if by_address => Err(CommandError::fixed("ERR No such client")),
        _ if by_address => Ok(reply.ok()),
        count => Ok(reply.count(count)),
    }
}

fn kill_filter<'a>(
    client: &Client,
    name: &[u8],
    value: &'a [u8],
) -> Result<Filter<'a>, CommandError> {
    let positive = |what| {
        let number = parse_i64(value).filter(|&number| number > 0);
        number.ok_or_else(|| CommandError::general(format_args!("{what} should be greater than 0")))
    };
    Ok(match name.to_ascii_lowercase().as_slice() {
        b"id" => {
            let id = positive("client-id")? as u64;
            Box::new(move |handle| handle.id == id)
        }
        b"maxage" => {
            parse_i64(value)
                .ok_or(CommandError::fixed("ERR maxage is not an integer or out of range"))?;
            let age = positive("maxage")? as u64;
            Box::new(move |handle| handle.connected.elapsed().as_secs() >= age)
        }
        b"type" => of_type(value)?,
        b"addr" => Box::new(move |handle| handle.peer.to_string().as_bytes() == value),
        b"laddr" => Box::new(move |handle| handle.local.to_string().as_bytes() == value),
        b"user" if client.server.access.user(value).is_some() => {
            Box::new(move |handle| handle.identity.user_name() == value)
        }
        b"user" => {
            let user = String::from_utf8_lossy(value);
            return Err(CommandError::general(format_args!("No such user '{user}'")));
        }
        _ => return Err(CommandError::SYNTAX),
    })
}

pub(super) const UNBLOCK: Command = Command::on_client("client|unblock", unblock)
    .summary("Ends another connection's blocking command, as by its timeout or with an error.")
    .since("5.0.0")
    .arity(Arity::AtLeast(3))
    .flags(ADMIN_FLAGS)
    .acl(&[Acl::Connection])
    .args(&[
        Arg::integer("client-id"),
        Arg::one_of("unblock-type", &[Arg::token("TIMEOUT"), Arg::token("ERROR")]).optional(),
    ]);

fn unblock(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    const BAD: CommandError =
        CommandError::fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR");
    let id = args.integer();
    let how = last_choice(args, &[("TIMEOUT", Unblock::Timeout), ("ERROR", Unblock::Error)], BAD)?;
    let blocked = client.server.clients.find(id?);
    Ok(reply.integer(blocked.is_some_and(|handle| handle.unblock(how)).into()))
}

/// Reads an optional last word. The first of the choices is the default.
fn last_choice<T: Copy>(
    mut args: Args<'_>,
    choices: &[(&str, T)],
    unknown: CommandError,
) -> Result<T, CommandError> {
    match args.len() {
        0 => Ok(choices[0].1),
        1 => args.choice(choices).ok_or(unknown),
        _ => Err(args.too_many()),
    }
}

pub(super) const PAUSE: Command = Command::on_client("client|pause", pause)
    .summary("Makes all commands, or all writes, wait for a time. Keys do not expire meanwhile.")
    .since("3.0.0")
    .arity(Arity::AtLeast(3))
    .flags(ADMIN_FLAGS)
    .acl(&[Acl::Connection])
    .args(&[
        Arg::integer("timeout"),
        Arg::one_of("mode", &[Arg::token("WRITE"), Arg::token("ALL")]).optional(),
    ]);

fn pause(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    const BAD: CommandError = CommandError::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL");
    let timeout = args.bytes()?;
    let paused = last_choice(args, &[("ALL", Paused::All), ("WRITE", Paused::Writes)], BAD)?;
    client.server.pause.start(paused, Instant::now() + timeout_millis(timeout, now())?);
    Ok(reply.ok())
}

pub(super) const UNPAUSE: Command = Command::on_client("client|unpause", unpause)
    .summary("Ends a pause of writes early.")
    .since("6.2.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN_FLAGS)
    .acl(&[Acl::Connection]);

fn unpause(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.server.pause.lift();
    Ok(reply.ok())
}
