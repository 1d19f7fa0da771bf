//! `CLIENT`: what a connection says and asks about itself.

use super::handshake::{DEFAULT_USER, version_of};
use crate::client::{Client, Labels};
use crate::command::*;

pub(super) const CLIENT: Command =
    Command::container("client", &[ID, SETNAME, GETNAME, SETINFO, INFO, HELP])
        .summary("Labels and describes the connection.")
        .since("2.4.0");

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
    Ok(reply.integer(client.id as i64))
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
    client.labels.name = connection_name(args.bytes()?)?;
    Ok(reply.ok())
}

const GETNAME: Command = Command::on_client("client|getname", getname)
    .summary("Returns the connection's name, if it has one.")
    .since("2.6.9")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn getname(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(Some(&client.labels.name).filter(|name| !name.is_empty())))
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
    let place = match option.to_ascii_uppercase().as_str() {
        "LIB-NAME" => &mut client.labels.library,
        "LIB-VER" => &mut client.labels.library_version,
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
    let Client { id, peer, local, db, .. } = client;
    let Labels { name, library, library_version } = &client.labels;
    let (age, resp) = (client.connected.elapsed().as_secs(), version_of(client.protocol));
    let flags = if client.accepts_lag { 'r' } else { 'N' };
    Ok(reply.text(&format!(
        "id={id} addr={peer} laddr={local} name={name} age={age} flags={flags} db={db} cmd={} \
         user={DEFAULT_USER} resp={resp} lib-name={library} lib-ver={library_version}\n",
        INFO.name
    )))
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
