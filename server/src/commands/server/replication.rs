//! This node's place in its shard, and the commands by which it follows or feeds other servers.

use slotraft_cluster::{LogId, NodeId, Offset, Summary};

use super::off_worker;
use super::wait::NOT_ZERO_OR_ONE;
use crate::client::{Client, Replies};
use crate::command::*;
use crate::config::{parse_host, parse_source};
use crate::contact::{HostPort, Viewpoint};
use crate::psync::{Feed, Followers, Phase, Stage, Status};
use crate::server::Server;

pub(super) const RESUMED: &str = "slotraft_resumed_followers_total";
pub(super) const NOT_RESUMED: &str = "slotraft_unresumed_followers_total";

pub(super) enum Role {
    /// With the replicas that it streams to, and how much of the log each holds.
    Primary(Vec<(HostPort, Offset)>),
    /// With its primary.
    Replica(HostPort),
    /// A lone server after `REPLICAOF`.
    Follower(Status),
}

impl Role {
    pub fn of(server: &Server, summary: &Summary, viewpoint: Viewpoint) -> Role {
        if let Some(status) = server.following.status() {
            return Role::Follower(status);
        }
        let view = server.shard.view();
        let address = |node: NodeId| {
            view.topology.nodes.get(&node)?;
            Some(HostPort { host: viewpoint.ip(&view, node), port: viewpoint.port(&view, node) })
        };
        let primary = view.my_shard().map(|shard| shard.primary).filter(|&node| node != view.me);
        if let Some(primary) = primary.and_then(address) {
            return Role::Replica(primary);
        }
        let replicas = summary.replicas.iter();
        Role::Primary(replicas.filter_map(|(node, it)| Some((address(*node)?, it.held))).collect())
    }
}

pub(super) const ROLE: Command = Command::on_client("role", role)
    .summary("Says whether this node is a primary or a replica, and how far its shard's logs are.")
    .since("2.8.12")
    .flags(&[Flag::NoScript, Flag::Loading, Flag::Stale, Flag::Fast])
    .acl(&[Acl::Admin, Acl::Dangerous]);

fn role(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let summary = client.server.shard.summary();
    Ok(reply.array(|items| match Role::of(&client.server, &summary, client.viewpoint()) {
        Role::Primary(mut replicas) => {
            let followers = client.server.followers.all().into_iter();
            let online = followers.filter(|(_, progress)| progress.stage == Stage::Online);
            replicas.extend(online.map(|(address, progress)| (address, progress.acknowledged)));
            items.item().bulk("master");
            items.item().integer(summary.end.0 as i64);
            items.item().array(|list| {
                for (HostPort { host, port }, held) in replicas {
                    list.item().bulks([host, port.to_string(), held.0.to_string()]);
                }
            });
        }
        Role::Replica(HostPort { host, port }) => {
            items.item().bulk("slave");
            items.item().bulk(host);
            items.item().integer(port.into());
            items.item().bulk(match summary {
                Summary { loading: true, .. } => "sync",
                Summary { streaming: true, .. } => "connected",
                _ => "connect",
            });
            items.item().integer(summary.applied.0 as i64);
        }
        Role::Follower(Status { source, phase, position, .. }) => {
            items.item().bulk("slave");
            items.item().bulk(source.host);
            items.item().integer(source.port.into());
            items.item().bulk(match phase {
                Phase::Connecting => "connect",
                Phase::Syncing => "sync",
                Phase::Streaming => "connected",
                Phase::Halted => "none",
            });
            let position = position.filter(|_| phase == Phase::Streaming);
            items.item().integer(position.map_or(-1, |position| position.offset as i64));
        }
    }))
}

const ONLY_ALONE: CommandError = CommandError::fixed("ERR REPLICAOF not allowed in cluster mode.");
const NO_LINK: CommandError =
    CommandError::fixed("NOMASTERLINK Can't SYNC while not connected with my master");
const NOT_PRIMARY: CommandError = CommandError::fixed(
    "NOMASTERLINK Only a shard's primary can be followed. Its replicas give snapshots alone",
);
const FEED_FLAGS: &[Flag] = &[Flag::Admin, Flag::NoScript, Flag::NoAsyncLoading, Flag::NoMulti];

pub(super) const REPLICAOF: Command = Command::waiting("replicaof", replicaof)
    .summary("Makes a lone server a read-only copy of another server, or writable again.")
    .since("5.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Stale, Flag::NoAsyncLoading])
    .args(&[Arg::one_of(
        "source",
        &[
            Arg::block("host-port", &[Arg::string("host"), Arg::integer("port")]),
            Arg::block("no-one", &[Arg::token("NO"), Arg::token("ONE")]),
        ],
    )]);

pub(super) const SLAVEOF: Command =
    Command { name: "slaveof", ..REPLICAOF }.summary("The older name of REPLICAOF.").since("1.0.0");

fn replicaof<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let server = client.server.clone();
        if server.cluster.is_some() {
            return Err(ONLY_ALONE);
        } else if server.following.failover.is_under_way() {
            return Err(CommandError::fixed("ERR REPLICAOF not allowed while failing over."));
        }
        let (host, port) = (args.bytes()?, args.bytes()?);
        let source = parse_source(&String::from_utf8_lossy(host), &String::from_utf8_lossy(port));
        let source = source.map_err(CommandError::general)?;
        let is_start = source.is_some();
        Ok(match off_worker(move || server.follow(source)).await {
            false if is_start => reply.status("OK Already connected to specified master"),
            _ => reply.ok(),
        })
    })
}

pub(super) const REPLCONF: Command = Command::on_client("replconf", replconf)
    .summary("Says what a coming SYNC or PSYNC is to send, and to whom.")
    .since("3.0.0")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale, Flag::AllowBusy])
    .args(&[Arg::block("setting", &[Arg::string("option"), Arg::string("value")])
        .optional()
        .multiple()]);

fn replconf(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    let wishes = client.wishes.get_or_insert_default();
    let unknown = |what, word| {
        CommandError::general(format_args!("{what}: {:.128}", String::from_utf8_lossy(word)))
    };
    while let Some(option) = args.next() {
        match &*option.to_ascii_lowercase() {
            b"listening-port" => wishes.port = args.integer()?.try_into().unwrap_or(0),
            b"ip-address" => {
                let host = parse_host(&String::from_utf8_lossy(args.bytes()?));
                wishes.host = Some(host.map_err(CommandError::general)?);
            }
            b"rdb-only" => match args.integer()? {
                wanted @ 0..=1 => wishes.snapshot_only = wanted == 1,
                _ => return Err(NOT_ZERO_OR_ONE),
            },
            b"rdb-filter-only" => match args.bytes()? {
                kept if kept.eq_ignore_ascii_case(b"functions") => wishes.functions_only = true,
                other => return Err(unknown("Unsupported rdb-filter-only option", other)),
            },
            // These have no reply, and mean something only on a link.
            b"ack" | b"getack" => {
                if client.replies == Replies::On && client.may_wait {
                    client.replies = Replies::Skip(1);
                }
                break;
            }
            // They allow shortcuts, none of which is taken.
            b"capa" | b"version" | b"rdb-no-compress" | b"rdb-no-checksum" => _ = args.next(),
            _ => return Err(unknown("Unrecognized REPLCONF option", option)),
        }
    }
    Ok(reply.ok())
}

pub(super) const SYNC: Command = Command::on_client("sync", sync)
    .summary("Turns the connection into a snapshot, followed by every committed write.")
    .flags(FEED_FLAGS);

fn sync(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let feed = open_feed(client)?;
    Ok(start_feed(client, feed, reply))
}

pub(super) const PSYNC: Command = Command::on_client("psync", psync)
    .summary("As SYNC, but without the snapshot if the log still reaches back to an offset.")
    .since("2.8.0")
    .arity(Arity::AtLeast(3))
    .flags(FEED_FLAGS)
    .args(&[Arg::string("replicationid"), Arg::integer("offset")]);

fn psync(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    // A follower names the first byte that it lacks, counting from one.
    let (id, next) = (args.bytes()?, args.integer()?);
    if args.keyword("FAILOVER") {
        return Err(CommandError::fixed("ERR PSYNC FAILOVER is not supported: use REPLICAOF"));
    }
    let mut feed = Feed { counts_offsets: true, ..open_feed(client)? };
    if let (Some(outlet), Some(id), 1..) = (&mut feed.outlet, LogId::parse(id), next) {
        feed.is_resumed = outlet.resume(id, Offset(next as u64 - 1));
    }
    if id != b"?" {
        metrics::counter!(if feed.is_resumed { RESUMED } else { NOT_RESUMED }).increment(1);
    }
    Ok(start_feed(client, feed, reply))
}

fn open_feed(client: &mut Client) -> Result<Feed, CommandError> {
    let (server, wishes) = (&client.server, client.wishes.get_or_insert_default());
    if server.following.status().is_some_and(|status| status.phase != Phase::Streaming) {
        return Err(NO_LINK);
    } else if wishes.functions_only && !wishes.snapshot_only {
        return Err(CommandError::fixed("ERR rdb-filter-only needs rdb-only"));
    }
    let host = wishes.host.clone().unwrap_or_else(|| client.handle.peer.ip().to_string());
    let seat = server.followers.admit(HostPort { host, port: wishes.port }).ok_or_else(|| {
        CommandError::new(format!("TRYAGAIN This node has {} followers already", Followers::MAX))
    })?;
    let outlet = (!wishes.snapshot_only).then(|| server.shard.outlet().ok_or(NOT_PRIMARY));
    let (outlet, functions_only) = (outlet.transpose()?, wishes.functions_only);
    Ok(Feed { seat, outlet, functions_only, counts_offsets: false, is_resumed: false })
}

/// Ends the exchange of commands and replies, without a reply.
fn start_feed(client: &mut Client, feed: Feed, reply: Reply<'_>) -> Replied {
    client.wishes.get_or_insert_default().feed = Some(feed);
    (client.closing, client.replies) = (true, Replies::Off);
    reply.ok()
}
