//! `CLIENT`: what a connection says and asks about itself.

mod others;
mod tracking;

use crate::client::{Client, Replies};
use crate::command::*;

pub(super) const CLIENT: Command = Command::container(
    "client",
    &[
        ID,
        SETNAME,
        GETNAME,
        SETINFO,
        INFO,
        REPLY,
        NO_EVICT,
        NO_TOUCH,
        others::LIST,
        others::KILL,
        others::UNBLOCK,
        others::PAUSE,
        others::UNPAUSE,
        tracking::TRACKING,
        tracking::CACHING,
        tracking::GETREDIR,
        tracking::TRACKINGINFO,
        HELP,
    ],
)
.summary("Describes and controls connections.")
.since("2.4.0");

const SWITCH: Arg = Arg::one_of("status", &[Arg::token("ON"), Arg::token("OFF")]);
const FLAGS: &[Flag] = &[Flag::NoScript, Flag::Loading, Flag::Stale];
const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

const HELP: Command = Command::help("client|help").acl(&[Acl::Connection]);

const ID: Command = Command::on_client("client|id", id)
    .summary("Returns the connection's number, which no other has had since the server started.")
    .since("5.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn id(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.integer(client.handle.id as i64))
}

const SETNAME: Command = Command::on_client("client|setname", setname)
    .summary("Names the connection. An empty name removes the one it has.")
    .since("2.6.9")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(ON_ALL_NODES)
    .args(&[Arg::string("connection-name")]);

fn setname(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.handle.profile.lock().labels.name = connection_name(args.bytes()?)?;
    Ok(reply.ok())
}

const GETNAME: Command = Command::on_client("client|getname", getname)
    .summary("Returns the connection's name, if it has one.")
    .since("2.6.9")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn getname(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(
        Some(&client.handle.profile.lock().labels.name).filter(|name| !name.is_empty()),
    ))
}

const SETINFO: Command = Command::on_client("client|setinfo", setinfo)
    .summary("Records which client library, or which version of it, is connected.")
    .since("7.2.0")
    .arity(Arity::Exactly(4))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(ON_ALL_NODES)
    .args(&[Arg::one_of(
        "attr",
        &[Arg::string("libname").after("LIB-NAME"), Arg::string("libver").after("LIB-VER")],
    )]);

fn setinfo(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let option = String::from_utf8_lossy(args.bytes()?);
    let labels = &mut client.handle.profile.lock().labels;
    let place = match option.to_ascii_uppercase().as_str() {
        "LIB-NAME" => &mut labels.library,
        "LIB-VER" => &mut labels.library_version,
        _ => return Err(CommandError::general(format_args!("Unrecognized option '{option}'"))),
    };
    *place = label(args.bytes()?, &option)?;
    Ok(reply.ok())
}

const INFO: Command = Command::on_client("client|info", info)
    .summary("Describes the connection in one line of `name=value` fields.")
    .since("6.2.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .tips(&["nondeterministic_output"]);

fn info(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.show(0);
    Ok(reply.text(&client.handle.describe()))
}

const REPLY: Command = Command::on_client("client|reply", set_replies)
    .summary("Turns this connection's replies on or off, or skips the next command's.")
    .since("3.2.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(&[Arg::one_of("action", &[Arg::token("ON"), Arg::token("OFF"), Arg::token("SKIP")])]);

fn set_replies(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let skip = if client.replies == Replies::Off { Replies::Off } else { Replies::Skip(2) };
    let choices = [("ON", Replies::On), ("OFF", Replies::Off), ("SKIP", skip)];
    client.replies = args.choice(&choices).ok_or(CommandError::SYNTAX)?;
    Ok(reply.ok())
}

const NO_EVICT: Command = Command::on_client("client|no-evict", no_evict)
    .summary("Exempts the connection from `maxmemory-clients`.")
    .since("7.0.0")
    .arity(Arity::Exactly(3))
    .flags(others::ADMIN_FLAGS)
    .acl(&[Acl::Connection])
    .args(&[SWITCH]);

fn no_evict(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.handle.profile.lock().no_evict = switch(&mut args)?;
    Ok(reply.ok())
}

const NO_TOUCH: Command = Command::on_client("client|no-touch", no_touch)
    .summary(
        "Keeps the connection's commands, other than TOUCH, from counting as uses of their keys.",
    )
    .since("7.2.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(&[SWITCH]);

fn no_touch(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    client.no_touch = switch(&mut args)?;
    Ok(reply.ok())
}

fn switch(args: &mut Args<'_>) -> Result<bool, CommandError> {
    args.choice(&[("ON", true), ("OFF", false)]).ok_or(CommandError::SYNTAX)
}

pub(super) fn connection_name(bytes: &[u8]) -> Result<String, CommandError> {
    label(bytes, "Client names")
}

/// Labels appear unquoted among fields that spaces separate.
fn label(bytes: &[u8], what: &str) -> Result<String, CommandError> {
    if !bytes.iter().all(u8::is_ascii_graphic) {
        let rule = "cannot contain spaces, newlines or special characters.";
        return Err(CommandError::general(format_args!("{what} {rule}")));
    }
    Ok(String::from_utf8_lossy(bytes).into())
}
