//! `CLUSTER SHARED`: the settings and users that hold on every node. docs/admin.md lists the replies.

use slotraft_cluster::Shared;
use slotraft_proto::reply::Items;

use super::cluster;
use crate::client::Client;
use crate::command::*;
use crate::commands::server::off_worker;
use crate::server::Server;
use crate::shared::{Item, Wish};

const USER: Arg = Arg::string("username");

pub const SHARED: Command = Command::waiting("cluster|shared", shared)
    .summary("Lists or changes the settings and users that the cluster keeps for all its nodes.")
    .since("8.8.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale])
    .args(&[
        Arg::token("DRYRUN").optional(),
        Arg::one_of(
            "action",
            &[
                Arg::token("LIST"),
                Arg::block("data", &[Arg::string("parameter"), Arg::string("value")])
                    .after("SET")
                    .multiple(),
                Arg::string("parameter").after("UNSET").multiple(),
                Arg::block("user", &[USER, Arg::string("rule").optional().multiple()])
                    .after("SETUSER"),
                Arg::string("deleted-username").after("DELUSER"),
                Arg::string("unset-username").after("UNSETUSER"),
            ],
        ),
    ]);

fn shared<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (cluster, server) = (cluster(client)?.clone(), client.server.clone());
        let follow = async || {
            let server = server.clone();
            off_worker(move || server.follow_shared()).await
        };
        let (is_trial, shared) = (args.keyword("DRYRUN"), follow().await);
        if args.keyword("LIST") {
            args.end()?;
            return Ok(list(&server, &shared, reply));
        }
        let (wish, caller) = (parse_wish(args)?, client.login.user_name().to_vec());
        let proposal = {
            let (server, shared) = (server.clone(), shared.clone());
            off_worker(move || server.propose(&shared, &wish, &caller)).await
        };
        let values = proposal.map_err(CommandError::general)?;
        let edit = shared.edit(values.clone()).map_err(CommandError::general)?;
        if !is_trial {
            cluster.share(edit).await?;
            follow().await;
        }
        Ok(write_items(shared.version + u64::from(!is_trial), reply, |items| {
            for (key, value) in &values {
                let earlier = shared.entries.get(key).map(|entry| &entry.value);
                write_item(items, key, value.as_deref(), earlier.map(|it| &it[..]));
            }
        }))
    })
}

fn parse_wish(mut args: Args<'_>) -> Result<Wish, CommandError> {
    let action = args.bytes()?.to_ascii_uppercase();
    Ok(match (&action[..], &Vec::from_iter(args.map(<[u8]>::to_vec))[..]) {
        (b"SET", pairs @ [_, ..]) if pairs.len() % 2 == 0 => {
            Wish::Set(pairs.as_chunks().0.to_vec())
        }
        (b"UNSET", names @ [_, ..]) => Wish::Unset(names.to_vec()),
        (b"SETUSER", [name, rules @ ..]) => Wish::SetUser(name.clone(), rules.to_vec()),
        (b"DELUSER", [name]) => Wish::DeleteUser(name.clone()),
        (b"UNSETUSER", [name]) => Wish::UnsetUser(name.clone()),
        _ => return Err(CommandError::SYNTAX),
    })
}

fn list(server: &Server, shared: &Shared, reply: Reply<'_>) -> Replied {
    write_items(shared.version, reply, |items| {
        for (key, entry) in shared.entries.iter() {
            let local = Item::parse(key).map(|item| item.read(server));
            write_item(items, key, Some(&entry.value), local.as_deref());
        }
    })
}

fn write_items(version: u64, reply: Reply<'_>, fill: impl FnOnce(&mut Items<'_>)) -> Replied {
    reply.map(|fields| {
        fields.field("version").integer(version.cast_signed());
        fields.field("items").array(fill);
    })
}

/// `present` is what the item is compared with: this node's value, or what was shared until now.
fn write_item(items: &mut Items<'_>, key: &str, value: Option<&[u8]>, present: Option<&[u8]>) {
    let Some(item) = Item::parse(key) else { return };
    let (kind, name) = item.kind_and_name();
    items.item().map(|fields| {
        fields.field("kind").bulk(kind);
        fields.field("name").bulk(name);
        fields.field("value").bulk_or_null(value.map(|it| item.show(it)));
        fields.field("present").bulk_or_null(present.map(|it| item.show(it)));
        fields.field("differs").count((value != present).into());
    });
}
