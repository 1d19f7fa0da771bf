//! The commands of a Sentinel port: `SENTINEL`, its own `ROLE` and `INFO`, and a few of the data port's.
//!
//! The group's shape comes from the settings and from Raft, so the subcommands that would change it
//! (`MONITOR`, `REMOVE`, `SET` and the like) are unknown.

use slotraft_proto::request::Request;

use super::instance::{Group, Instance};
use crate::client::Client;
use crate::command::{self, *};
use crate::commands::REDIS_VERSION;

/// What is the same as on the data port.
const SHARED: [&str; 14] = [
    "auth",
    "client|getname",
    "client|id",
    "client|info",
    "client|setinfo",
    "client|setname",
    "hello",
    "ping",
    "psubscribe",
    "punsubscribe",
    "quit",
    "reset",
    "subscribe",
    "unsubscribe",
];
static OWN: [Command; 3] = [SENTINEL, ROLE, INFO];

const NO_SUCH_MASTER: CommandError = CommandError::fixed("ERR No such master with that name");
const NO_GOOD_REPLICA: CommandError =
    CommandError::fixed("NOGOODSLAVE No suitable replica to promote");

/// As [`command::resolve`], for a Sentinel port.
pub fn resolve(request: Request<'_>) -> Result<(&'static Command, usize), CommandError> {
    match OWN.iter().find(|own| request.name().eq_ignore_ascii_case(own.name.as_bytes())) {
        Some(own) => own.resolve(request),
        None if command::named(request).is_some_and(|it| SHARED.contains(&it.name)) => {
            command::resolve(request)
        }
        None => Err(command::unknown_command(request)),
    }
}

const SENTINEL: Command = Command::container(
    "sentinel",
    &[
        query("sentinel|masters", masters, 2)
            .summary("Describes the group's primary, in a list of one."),
        query("sentinel|master", master, 3).summary("Describes the primary."),
        query("sentinel|replicas", replicas, 3).summary("Describes each replica."),
        query("sentinel|slaves", replicas, 3).summary("The same as REPLICAS."),
        query("sentinel|sentinels", sentinels, 3)
            .summary("Describes the other nodes' Sentinel ports."),
        query("sentinel|get-master-addr-by-name", address, 3)
            .summary("Returns the primary's host and port."),
        query("sentinel|ckquorum", ckquorum, 3)
            .summary("Says whether enough voters are up for a failover."),
        query("sentinel|myid", myid, 2).summary("Returns this node's id."),
        Command::waiting("sentinel|failover", failover)
            .summary("Hands the primary's office to an in-sync replica, with no write lost.")
            .arity(Arity::Exactly(3))
            .flags(&[Flag::Admin, Flag::AllowBusy])
            .args(NAME),
        Command::on_client("sentinel|help", |_, _, reply| Ok(OWN[0].list_subcommands(reply)))
            .summary("Lists the subcommands.")
            .arity(Arity::Exactly(2)),
    ],
);

const NAME: &[Arg] = &[Arg::string("master-name")];

/// Clients need these to find the primary, so any user may ask, also while a script is running.
const fn query(name: &'static str, handler: ClientHandler, arity: usize) -> Command {
    let command =
        Command::on_client(name, handler).arity(Arity::Exactly(arity)).flags(&[Flag::AllowBusy]);
    if arity > 2 { command.args(NAME) } else { command }
}

/// Lends the group to `answer`, or `None` if it has not formed or `name` is not its name.
fn with_group<T>(
    client: &Client,
    name: Option<&[u8]>,
    answer: impl FnOnce(Option<Group<'_>>) -> T,
) -> T {
    let (view, config) = (client.server.shard.view(), client.server.settings.current());
    let is_named = name.is_none_or(|name| name == config.sentinel_name.as_bytes());
    answer(Group::of(&view, &config, client.viewpoint()).filter(|_| is_named))
}

fn describe_all<'a>(instances: impl Iterator<Item = Instance<'a>>, reply: Reply<'_>) -> Outcome {
    Ok(reply.array(|items| instances.for_each(|instance| _ = instance.describe(items.item()))))
}

fn masters(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    with_group(client, None, |group| describe_all(group.map(Group::master).into_iter(), reply))
}

fn master(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    with_group(client, args.next(), |group| {
        Ok(group.ok_or(NO_SUCH_MASTER)?.master().describe(reply))
    })
}

fn replicas(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    with_group(client, args.next(), |group| {
        describe_all(group.ok_or(NO_SUCH_MASTER)?.replicas(), reply)
    })
}

fn sentinels(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    with_group(client, args.next(), |group| {
        describe_all(group.ok_or(NO_SUCH_MASTER)?.sentinels(), reply)
    })
}

fn address(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(match with_group(client, args.next(), |group| Some(group?.master().endpoint())) {
        Some(endpoint) => reply.bulks([endpoint.host, endpoint.port.to_string()]),
        None => reply.null_array(),
    })
}

fn ckquorum(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    with_group(client, args.next(), |group| {
        let group = group.ok_or(NO_SUCH_MASTER)?;
        let usable = group.view.voters.difference(&group.view.suspected.nodes).count();
        if usable < group.quorum() {
            return Err(CommandError::new(format!(
                "NOQUORUM {usable} usable Sentinels. A failover needs {} of the voters.",
                group.quorum()
            )));
        }
        Ok(reply.status(&format!(
            "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
        )))
    })
}

fn myid(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk(client.server.shard.view().me.to_string()))
}

/// Unlike Sentinel's, it answers once the failover is complete.
fn failover<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let heir = with_group(client, args.next(), |group| {
            let group = group.ok_or(NO_SUCH_MASTER)?;
            let is_fit =
                |it: &Instance<'_>| group.shard.in_sync.contains(&it.id) && !it.is_down()[0];
            group.replicas().find(is_fit).map(|replica| replica.id).ok_or(NO_GOOD_REPLICA)
        })?;
        let cluster = client.server.cluster.as_ref().ok_or(NO_SUCH_MASTER)?;
        cluster.hand_office_to(heir).await.map_err(CommandError::general)?;
        Ok(reply.ok())
    })
}

const ROLE: Command = query("role", role, 1);

fn role(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let name = with_group(client, None, |group| Some(group?.config.sentinel_name.clone()));
    Ok(reply.array(|items| _ = items.field("sentinel").bulks(name)))
}

const INFO: Command = query("info", info, 1).arity(Arity::AtLeast(1));

fn info(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let server = format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\nrun_id:{}\r\ntcp_port:{}\r\n",
        client.server.shard.view().me,
        client.server.settings.current().sentinel_port
    );
    let sentinel = with_group(client, None, |group| match group {
        None => "# Sentinel\r\nsentinel_masters:0\r\n".into(),
        Some(group) => format!(
            "# Sentinel\r\nsentinel_masters:1\r\nmaster0:name={},status={},address={},slaves={},sentinels={}\r\n",
            group.config.sentinel_name,
            if group.master().is_down()[1] { "odown" } else { "ok" },
            group.master().endpoint(),
            group.replicas().count(),
            group.sentinels().count() + 1,
        ),
    });
    let is_wanted = |title: &str| {
        let words = [title, "default", "all", "everything"];
        args.is_empty()
            || args
                .clone()
                .any(|arg| words.iter().any(|it| arg.eq_ignore_ascii_case(it.as_bytes())))
    };
    let sections = [("server", server), ("sentinel", sentinel)].into_iter();
    let wanted = sections.filter(|(title, _)| is_wanted(title)).map(|(_, text)| text);
    Ok(reply.text(&Vec::from_iter(wanted).join("\r\n")))
}
