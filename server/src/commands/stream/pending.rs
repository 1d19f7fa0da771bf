//! Acknowledging a group's pending entries, and listing them.

use super::{CONSUMER, GROUP, KEY, edit, ids, no_key_or_group, stream_of, write_each};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::stream::{Group, Id, Pending};

pub const XACK: Command = Command::new("xack", xack)
    .summary("Takes entries off a group's pending list, and counts them.")
    .since("5.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[KEY, GROUP, Arg::string("id").multiple()]);

fn xack(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    db.raise_if_missing(key);
    edit(db, key, Event::Unnamed, |stream, acknowledged| {
        if let Some(group) = stream.groups.get_mut(name) {
            *acknowledged = ids::all(args)?.filter(|&id| group.acknowledge(id)).count();
        }
        Ok(reply.count(*acknowledged))
    })
}

pub const XPENDING: Command = Command::new("xpending", xpending)
    .summary("Sums up a group's pending entries, or lists those in a range of ids.")
    .since("5.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[
        KEY,
        GROUP,
        Arg::block(
            "filters",
            &[
                Arg::integer("min-idle-time").after("IDLE").optional(),
                Arg::string("start"),
                Arg::string("end"),
                Arg::integer("count"),
                CONSUMER.optional(),
            ],
        )
        .optional(),
    ]);

fn xpending(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, now) = (args.bytes()?, args.bytes()?, db.now());
    let filter = if args.is_empty() { None } else { Some(Filter::parse(args)?) };
    let group = stream_of(db.read(key)?).and_then(|stream| stream.groups.get(name));
    let group = group.ok_or_else(|| no_key_or_group(key, name, ""))?;
    let Some(Filter { min_idle, first, last, count, consumer }) = filter else {
        return Ok(write_summary(group, reply));
    };
    let write = |list: &mut dyn Iterator<Item = (&Id, &Pending)>| {
        let list = list.take_while(|&(&id, _)| id <= last);
        let list = list.filter(|(_, pending)| pending.is_idle_for(min_idle, now)).take(count);
        write_each(list, reply, |(id, pending), reply| {
            reply.array(|parts| {
                parts.field(id.text()).bulk(pending.owner().unwrap_or_default());
                parts.item().integer(pending.owner().map_or(-1, |_| pending.delivery.idle(now)));
                parts.item().integer(pending.delivery.count);
            })
        })
    };
    Ok(match consumer {
        None => write(&mut group.pending().range(first..)),
        Some(name) => {
            let ids = group.consumer(name).into_iter().flat_map(|it| it.pending().range(first..));
            write(&mut ids.map(|id| (id, &group.pending()[id])))
        }
    })
}

struct Filter<'a> {
    min_idle: i64,
    first: Id,
    last: Id,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Filter<'a> {
    fn parse(mut args: Args<'a>) -> Result<Filter<'a>, CommandError> {
        if !(3..=6).contains(&args.len()) {
            return Err(CommandError::SYNTAX);
        }
        let min_idle = if args.keyword("IDLE") { args.integer()? } else { 0 };
        let (start, end, count) = (args.bytes()?, args.bytes()?, args.integer()?.max(0) as usize);
        let (first, last) = (ids::start(start)?, ids::end(end)?);
        Ok(Filter { min_idle, first, last, count, consumer: args.next() })
    }
}

fn write_summary(group: &Group, reply: Reply<'_>) -> Replied {
    let pending = group.pending();
    reply.array(|parts| {
        parts.item().count(pending.len());
        for edge in [pending.keys().next(), pending.keys().next_back()] {
            parts.item().bulk_or_null(edge.map(|id| id.text()));
        }
        if pending.is_empty() {
            parts.item().null_array();
            return;
        }
        let owners = group.consumers().filter(|consumer| !consumer.pending().is_empty());
        write_each(owners, parts.item(), |owner, reply| {
            reply
                .bulks([owner.name(), itoa::Buffer::new().format(owner.pending().len()).as_bytes()])
        });
    })
}
