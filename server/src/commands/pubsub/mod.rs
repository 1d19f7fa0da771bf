//! Publishing, and asking who listens. The messages themselves travel through `crate::pubsub`.

mod subscribe;

use slotraft_proto::glob;

use crate::client::Client;
use crate::command::*;
use crate::keyspace::Db;
use crate::pubsub::{Kind, Post};

pub const FAMILY: Family = Family {
    group: "pubsub",
    commands: &[
        PUBLISH,
        SPUBLISH,
        PUBSUB,
        subscribe::SUBSCRIBE,
        subscribe::PSUBSCRIBE,
        subscribe::SSUBSCRIBE,
        subscribe::UNSUBSCRIBE,
        subscribe::PUNSUBSCRIBE,
        subscribe::SUNSUBSCRIBE,
    ],
};

const PUBLISH_FLAGS: &[Flag] = &[Flag::PubSub, Flag::Loading, Flag::Stale, Flag::Fast];
const QUERY_FLAGS: &[Flag] = &[Flag::PubSub, Flag::Loading, Flag::Stale];

const PUBLISH: Command = Command::on_client("publish", publish)
    .summary(
        "Sends a message to a channel's subscribers on every node, and counts those on this one.",
    )
    .since("2.0.0")
    .arity(Arity::Exactly(3))
    .flags(PUBLISH_FLAGS)
    .args(&[Arg::string("channel"), Arg::string("message")]);

fn publish(client: &mut Client, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    post(client, Kind::Channel, args, reply)
}

const SPUBLISH: Command = Command::with_handler("spublish", Handler::ClientData(spublish))
    .summary("Sends a message within the shard that owns the channel's slot.")
    .since("7.0.0")
    .arity(Arity::Exactly(3))
    .flags(PUBLISH_FLAGS)
    .keys(&[KeySpec::at(1, &[KeyUse::NotKey])])
    .args(&[Arg::string("shardchannel"), Arg::string("message")]);

fn spublish(client: &mut Client, _: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    post(client, Kind::Shard, args, reply)
}

#[inline]
fn post(client: &mut Client, kind: Kind, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (channel, message) = (args.bytes()?, args.bytes()?);
    let audience = client.server.keyspace.hub.count_audience(kind, channel);
    if audience > 0 || client.server.cluster.is_some() {
        client.posts.push(Post::Published(kind), channel, message);
    }
    Ok(reply.count(audience))
}

const PUBSUB: Command = Command::container(
    "pubsub",
    &[
        CHANNELS,
        NUMSUB,
        NUMPAT,
        SHARDCHANNELS,
        SHARDNUMSUB,
        Command::help("pubsub|help").since("6.2.0"),
    ],
)
.summary("Describes the subscriptions on this node.")
.since("2.8.0");

const CHANNELS: Command =
    Command::on_client("pubsub|channels", |it, args, reply| names(it, Kind::Channel, args, reply))
        .summary("Lists the channels that have a subscriber here, or those that match a pattern.")
        .since("2.8.0")
        .arity(Arity::AtLeast(2))
        .flags(QUERY_FLAGS)
        .args(&[Arg::new("pattern", ArgKind::Pattern).optional()]);

const SHARDCHANNELS: Command = Command::on_client("pubsub|shardchannels", |it, args, reply| {
    names(it, Kind::Shard, args, reply)
})
.summary("Lists the shard channels that have a subscriber here, or those that match a pattern.")
.since("7.0.0")
.arity(Arity::AtLeast(2))
.flags(QUERY_FLAGS)
.args(&[Arg::new("pattern", ArgKind::Pattern).optional()]);

fn names(client: &mut Client, kind: Kind, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let pattern = args.next();
    if !args.is_empty() {
        return Err(args.too_many());
    }
    let subscribers = client.server.keyspace.hub.subscribers();
    Ok(reply.bulks(
        subscribers.names(kind).filter(|name| pattern.is_none_or(|it| glob::matches(it, name))),
    ))
}

const NUMSUB: Command =
    Command::on_client("pubsub|numsub", |it, args, reply| counts(it, Kind::Channel, args, reply))
        .summary("Counts each channel's subscribers here, without those of patterns.")
        .since("2.8.0")
        .arity(Arity::AtLeast(2))
        .flags(QUERY_FLAGS)
        .args(&[Arg::string("channel").optional().multiple()]);

const SHARDNUMSUB: Command = Command::on_client("pubsub|shardnumsub", |it, args, reply| {
    counts(it, Kind::Shard, args, reply)
})
.summary("Counts each shard channel's subscribers here.")
.since("7.0.0")
.arity(Arity::AtLeast(2))
.flags(QUERY_FLAGS)
.args(&[Arg::string("shardchannel").optional().multiple()]);

fn counts(client: &mut Client, kind: Kind, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let subscribers = client.server.keyspace.hub.subscribers();
    Ok(reply.array(|items| {
        args.for_each(|name| {
            _ = items.field(name).count(subscribers.subscribers(kind, name).len())
        });
    }))
}

const NUMPAT: Command = Command::on_client("pubsub|numpat", numpat)
    .summary("Counts the different patterns that are subscribed to here.")
    .since("2.8.0")
    .arity(Arity::Exactly(2))
    .flags(QUERY_FLAGS);

fn numpat(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(client.server.keyspace.hub.subscribers().names(Kind::Pattern).len()))
}
