//! Subscribing and unsubscribing. Each name gets a confirmation of its own, and no message arrives
//! before its subscription's or after its end's.

use crate::client::Client;
use crate::command::*;
use crate::pubsub::{Kind, confirm, confirmed_count};

const START_FLAGS: &[Flag] =
    &[Flag::DenyOom, Flag::PubSub, Flag::NoScript, Flag::Loading, Flag::Stale];
const END_FLAGS: &[Flag] = &[Flag::PubSub, Flag::NoScript, Flag::Loading, Flag::Stale];
const SHARD_CHANNELS: &[KeySpec] = &[KeySpec::from(1, &[KeyUse::NotKey])];

const IN_TRANSACTION: CommandError =
    CommandError::fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client");

pub(super) const SUBSCRIBE: Command =
    Command::waiting("subscribe", |it, args, reply| subscribe(it, Kind::Channel, args, reply))
        .summary(
            "Listens to channels. Once it returns, a message published on any node is delivered.",
        )
        .since("2.0.0")
        .arity(Arity::AtLeast(2))
        .flags(START_FLAGS)
        .args(&[Arg::string("channel").multiple()]);

pub(super) const PSUBSCRIBE: Command =
    Command::waiting("psubscribe", |it, args, reply| subscribe(it, Kind::Pattern, args, reply))
        .summary("Listens to every channel that matches a pattern.")
        .since("2.0.0")
        .arity(Arity::AtLeast(2))
        .flags(START_FLAGS)
        .args(&[Arg::new("pattern", ArgKind::Pattern).multiple()]);

pub(super) const SSUBSCRIBE: Command =
    Command::waiting("ssubscribe", |it, args, reply| subscribe(it, Kind::Shard, args, reply))
        .summary("Listens to shard channels, on any node of the shard that owns their slot.")
        .since("7.0.0")
        .arity(Arity::AtLeast(2))
        .flags(START_FLAGS)
        .keys(SHARD_CHANNELS)
        .args(&[Arg::string("shardchannel").multiple()]);

fn subscribe<'a>(
    client: &'a mut Client,
    kind: Kind,
    args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    Box::pin(async move {
        if kind == Kind::Shard && !client.may_wait {
            return Err(IN_TRANSACTION);
        } else if kind == Kind::Pattern {
            args.clone().try_for_each(|name| crate::commands::cursor::pattern(name).map(drop))?;
        }
        client.listens = true;
        let (hub, handle) = (client.hub(), &client.handle);
        let replied = reply.several(|replies| {
            for name in args {
                hub.subscribe(handle, kind, name);
                let count = confirmed_count(handle, kind);
                replies.item().push(|items| confirm(items, kind.verbs()[0], Some(name), count));
            }
        });
        hub.settled(kind).await;
        Ok(replied)
    })
}

pub(super) const UNSUBSCRIBE: Command =
    Command::waiting("unsubscribe", |it, args, reply| unsubscribe(it, Kind::Channel, args, reply))
        .summary("Stops listening to these channels, or to all.")
        .since("2.0.0")
        .arity(Arity::AtLeast(1))
        .flags(END_FLAGS)
        .args(&[Arg::string("channel").optional().multiple()]);

pub(super) const PUNSUBSCRIBE: Command =
    Command::waiting("punsubscribe", |it, args, reply| unsubscribe(it, Kind::Pattern, args, reply))
        .summary("Stops listening to these patterns, or to all.")
        .since("2.0.0")
        .arity(Arity::AtLeast(1))
        .flags(END_FLAGS)
        .args(&[Arg::new("pattern", ArgKind::Pattern).optional().multiple()]);

pub(super) const SUNSUBSCRIBE: Command =
    Command::waiting("sunsubscribe", |it, args, reply| unsubscribe(it, Kind::Shard, args, reply))
        .summary("Stops listening to these shard channels, or to all.")
        .since("7.0.0")
        .arity(Arity::AtLeast(1))
        .flags(END_FLAGS)
        .keys(SHARD_CHANNELS)
        .args(&[Arg::string("shardchannel").optional().multiple()]);

/// It waits for nothing, but within a transaction it must keep its order with `SUBSCRIBE`, which does.
fn unsubscribe<'a>(
    client: &'a mut Client,
    kind: Kind,
    args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    client.mail_first = true;
    let (hub, handle) = (client.hub(), &client.handle);
    let all = if args.is_empty() { hub.subscribers().names_of(handle.id, kind) } else { vec![] };
    let mut names = Vec::from_iter(all.iter().map(|name| Some(&**name)));
    args.for_each(|name| names.push(Some(name)));
    if names.is_empty() {
        names.push(None);
    }
    Box::pin(std::future::ready(Ok(reply.several(|replies| {
        for name in names {
            name.inspect(|name| hub.unsubscribe(handle, kind, name));
            let count = confirmed_count(handle, kind);
            replies.item().push(|items| confirm(items, kind.verbs()[1], name, count));
        }
    }))))
}
