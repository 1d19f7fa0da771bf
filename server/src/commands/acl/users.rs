//! The subcommands of `ACL` that show, change and store users.

use slotraft_proto::reply::Items;

use super::ADMIN_FLAGS;
use crate::access::{Selector, UserChange};
use crate::client::Client;
use crate::command::*;
use crate::commands::server::off_worker;

const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

pub(super) const SETUSER: Command = Command::on_client("acl|setuser", setuser)
    .summary("Applies all the rules to a user, who is made if new, or applies none.")
    .since("6.0.0")
    .arity(Arity::AtLeast(3))
    .flags(ADMIN_FLAGS)
    .tips(ON_ALL_NODES)
    .args(&[Arg::string("username"), Arg::string("rule").optional().multiple()]);

fn setuser(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (name, rules) = (args.bytes()?, &Vec::from_iter(args));
    change(client, &[UserChange::Set { name, rules }]).map(|_| reply.ok())
}

pub(super) const DELUSER: Command = Command::on_client("acl|deluser", deluser)
    .summary("Deletes users and closes their connections.")
    .since("6.0.0")
    .arity(Arity::AtLeast(3))
    .flags(ADMIN_FLAGS)
    .tips(ON_ALL_NODES)
    .args(&[Arg::string("username").multiple()]);

fn deluser(client: &mut Client, names: Args<'_>, reply: Reply<'_>) -> Outcome {
    change(client, &Vec::from_iter(names.map(UserChange::Delete))).map(|count| reply.count(count))
}

fn change(client: &mut Client, changes: &[UserChange<'_>]) -> Result<usize, CommandError> {
    let deleted = client.server.change_users(changes, Some(client.handle.id));
    client.refresh_login();
    deleted.map_err(CommandError::general)
}

pub(super) const GETUSER: Command = Command::on_client("acl|getuser", getuser)
    .summary("Returns a user's flags, password hashes and permissions.")
    .since("6.0.0")
    .arity(Arity::Exactly(3))
    .flags(ADMIN_FLAGS)
    .args(&[Arg::string("username")]);

fn getuser(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let Some(user) = client.server.access.user(args.bytes()?) else { return Ok(reply.null()) };
    Ok(reply.map(|map| {
        map.field("flags").set(|flags| user.flags().for_each(|flag| _ = flags.item().bulk(flag)));
        map.field("passwords").bulks(user.passwords.iter().map(hex::encode));
        write_selector(&user.selectors[0], map);
        map.field("selectors").array(|items| {
            for selector in &user.selectors[1..] {
                items.item().map(|map| write_selector(selector, map));
            }
        });
    }))
}

fn write_selector(selector: &Selector, map: &mut Items<'_>) {
    map.field("commands").bulk(selector.commands.describe().join(&b' '));
    map.field("keys").bulk(selector.describe_keys().join(&b' '));
    map.field("channels").bulk(selector.describe_channels().join(&b' '));
}

pub(super) const LIST: Command = Command::on_client("acl|list", list)
    .summary("Returns every user as a line of an ACL file.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN_FLAGS);

fn list(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulks(client.server.access.describe_users()))
}

pub(super) const USERS: Command = Command::on_client("acl|users", users)
    .summary("Returns the name of every user.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN_FLAGS);

fn users(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulks(client.server.access.user_names()))
}

pub(super) const LOAD: Command = Command::waiting("acl|load", load)
    .summary("Replaces all users with those of `aclfile`, unless it has an error.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN_FLAGS);

fn load<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let (server, caller) = (client.server.clone(), Some(client.handle.id));
    Box::pin(async move {
        off_worker(move || server.load_users(caller)).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}

pub(super) const SAVE: Command = Command::waiting("acl|save", save)
    .summary("Writes all users to `aclfile`.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(ADMIN_FLAGS)
    .tips(ON_ALL_NODES);

fn save<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let server = client.server.clone();
    Box::pin(async move {
        off_worker(move || server.save_users()).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}
