//! `XINFO`: the state of a stream, its groups and their consumers.
//!
//! Clients pick some of these fields by position, so all of Redis's are there, in its order.

use slotraft_proto::reply::Items;
use slotraft_proto::time::UnixMillis;

use super::{COUNT, GROUP, KEY, NO_KEY, limit, no_group, stream_of};
use super::{write_each, write_entries, write_entry};
use crate::command::*;
use crate::keyspace::Db;
use crate::types::stream::{Consumer, Entries, Group, Id, Stream};

/// How many items each list of `XINFO STREAM FULL` has, unless it is told.
const DEFAULT_COUNT: usize = 10;

pub const XINFO: Command = Command::container(
    "xinfo",
    &[STREAM, GROUPS, CONSUMERS, Command::help("xinfo|help").acl(&[Acl::Stream])],
)
.summary("Describes streams, their groups and their consumers.")
.since("5.0.0");

const fn subcommand(name: &'static str, handler: DataHandler) -> Command {
    Command::new(name, handler)
        .since("5.0.0")
        .flags(&[Flag::ReadOnly])
        .acl(&[Acl::Stream])
        .keys(const { &[KeySpec::at(2, &[KeyUse::Ro, KeyUse::Access])] })
}

const STREAM: Command = subcommand("xinfo|stream", stream)
    .summary("Describes a stream and, in full, its entries, groups and consumers.")
    .arity(Arity::AtLeast(3))
    .args(&[KEY, Arg::block("full-block", &[Arg::token("FULL"), COUNT]).optional()]);

fn stream(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let now = db.now();
    let stream @ Stream { entries, groups, .. } =
        stream_of(db.read(args.bytes()?)?).ok_or(NO_KEY)?;
    let full = match args.len() {
        0 => None,
        1 if args.keyword("FULL") => Some(DEFAULT_COUNT),
        3 if args.keyword("FULL") && args.keyword("COUNT") => match args.integer()? {
            ..0 => Some(DEFAULT_COUNT),
            count => Some(limit(count)),
        },
        _ => return Err(args.too_many()),
    };
    Ok(reply.map(|map| {
        write_counters(entries, map);
        write_producers(stream, now, map);
        if let Some(count) = full {
            write_entries(entries.range(Id::MIN, Id::MAX).take(count), map.field("entries"));
            write_each(groups, map.field("groups"), |(name, group), reply| {
                reply.map(|map| write_full_group(name, group, entries, count, map))
            });
            return;
        }
        map.field("groups").count(groups.len());
        for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
            match entry {
                Some(entry) => write_entry(entry, map.field(name)),
                None => map.field(name).null(),
            };
        }
    }))
}

const GROUPS: Command = subcommand("xinfo|groups", groups)
    .summary("Lists a stream's groups, and how far each has read.")
    .arity(Arity::Exactly(3))
    .args(&[KEY]);

fn groups(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let stream = stream_of(db.read(args.bytes()?)?).ok_or(NO_KEY)?;
    Ok(write_each(&stream.groups, reply, |(name, group), reply| {
        reply.map(|map| {
            map.field("name").bulk(name);
            map.field("consumers").count(group.consumers().len());
            map.field("pending").count(group.pending().len());
            write_progress(group, &stream.entries, map);
        })
    }))
}

const CONSUMERS: Command = subcommand("xinfo|consumers", consumers)
    .summary("Lists a group's consumers, and how long each has been idle.")
    .arity(Arity::Exactly(4))
    .tips(&["nondeterministic_output"])
    .args(&[KEY, GROUP]);

fn consumers(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, now) = (args.bytes()?, args.bytes()?, db.now());
    let stream = stream_of(db.read(key)?).ok_or(NO_KEY)?;
    let group = stream.groups.get(name).ok_or_else(|| no_group(key, name))?;
    let since = |time: i64| now.0.saturating_sub(time).max(0);
    Ok(write_each(group.consumers(), reply, |consumer, reply| {
        reply.map(|map| {
            map.field("name").bulk(consumer.name());
            map.field("pending").count(consumer.pending().len());
            map.field("idle").integer(since(consumer.seen.0));
            map.field("inactive").integer(consumer.active.map_or(-1, |time| since(time.0)));
        })
    }))
}

fn write_counters(entries: &Entries, map: &mut Items<'_>) {
    map.field("length").count(entries.len());
    map.field("radix-tree-keys").count(entries.node_count());
    // The nodes are not in a radix tree. This counts them and a root.
    map.field("radix-tree-nodes").count(entries.node_count() + 1);
    map.field("last-generated-id").bulk(entries.last_id.text());
    map.field("max-deleted-entry-id").bulk(entries.max_deleted.text());
    map.field("entries-added").integer(entries.added);
    map.field("recorded-first-entry-id").bulk(entries.first_id().text());
}

fn write_producers(stream: &Stream, now: UnixMillis, map: &mut Items<'_>) {
    let producers = stream.producers.as_deref();
    let counts = || producers.into_iter().flat_map(|it| it.counts(now));
    map.field("idmp-duration").integer(stream.limits().duration as i64);
    map.field("idmp-maxsize").integer(stream.limits().max_size as i64);
    map.field("pids-tracked").count(counts().count());
    map.field("iids-tracked").count(counts().sum());
    map.field("iids-added").integer(producers.map_or(0, |it| it.added as i64));
    map.field("iids-duplicates").integer(producers.map_or(0, |it| it.duplicates as i64));
}

fn write_progress(group: &Group, entries: &Entries, map: &mut Items<'_>) {
    map.field("last-delivered-id").bulk(group.last_id.text());
    for (name, count) in [("entries-read", group.entries_read), ("lag", group.lag(entries))] {
        match count {
            Some(count) => map.field(name).integer(count),
            None => map.field(name).null(),
        };
    }
}

fn write_full_group(
    name: &[u8],
    group: &Group,
    entries: &Entries,
    count: usize,
    map: &mut Items<'_>,
) {
    map.field("name").bulk(name);
    write_progress(group, entries, map);
    map.field("pel-count").count(group.pending().len());
    map.field("nacked-count").count(group.released_count());
    write_each(group.pending().iter().take(count), map.field("pending"), |(id, pending), reply| {
        reply.array(|parts| {
            parts.field(id.text()).bulk(pending.owner().unwrap_or_default());
            parts.item().integer(pending.delivery.time.0);
            parts.item().integer(pending.delivery.count);
        })
    });
    write_each(group.consumers(), map.field("consumers"), |consumer, reply| {
        reply.map(|map| write_full_consumer(consumer, group, count, map))
    });
}

fn write_full_consumer(consumer: &Consumer, group: &Group, count: usize, map: &mut Items<'_>) {
    map.field("name").bulk(consumer.name());
    map.field("seen-time").integer(consumer.seen.0);
    map.field("active-time").integer(consumer.active.map_or(-1, |time| time.0));
    map.field("pel-count").count(consumer.pending().len());
    write_each(consumer.pending().iter().take(count), map.field("pending"), |id, reply| {
        let delivery = group.pending()[id].delivery;
        reply.array(|parts| {
            parts.field(id.text()).integer(delivery.time.0);
            parts.item().integer(delivery.count);
        })
    });
}
