//! `XREADGROUP`: giving a consumer new entries, idle ones of others, or its own pending ones again.

use slotraft_proto::reply::Items;
use slotraft_proto::time::UnixMillis;

use super::effects::Visit;
use super::read::{BLOCK, Read, STREAMS, locate};
use super::{CONSUMER, COUNT, GROUP, edit, ids, no_key_or_group, write_each, write_parts};
use crate::blocking::Wait;
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::stream::{Delivery, Entries, Entry, Group, Id, Stream};

const NO_READER: CommandError = CommandError::fixed("ERR Missing GROUP option for XREADGROUP");

pub const XREADGROUP: Command = Command::new("xreadgroup", xreadgroup)
    .summary("Gives a consumer the entries that its group has not read, or its pending ones again.")
    .since("5.0.0")
    .arity(Arity::AtLeast(7))
    .flags(&[Flag::Write, Flag::Blocking])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::half_after("STREAMS", 4, locate, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[
        Arg::block("group-block", &[GROUP, CONSUMER]).after("GROUP"),
        COUNT,
        BLOCK,
        Arg::integer("min-idle-time").after("CLAIM").optional(),
        Arg::token("NOACK").optional(),
        STREAMS,
    ]);

fn xreadgroup(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (now, read) = (db.now(), Read::parse(args, true, db.now())?);
    let (name, consumer) = read.reader.ok_or(NO_READER)?;
    let mut ready_at = None;
    for (key, id) in read.streams() {
        db.raise_if_missing(key);
        let at = with_group(db, key, name, |entries, group, _| {
            Ok(when_ready(&read, parse_start(id)?, entries, group, now))
        })?;
        ready_at = ready_at.into_iter().chain(at).min();
    }
    // Even a read that finds nothing creates its consumer.
    let mut visit_all = |mut streams: Option<&mut Items<'_>>| {
        for (key, id) in read.streams() {
            let mut visit = Visit::new(key, name, consumer, now);
            let visited = with_group(db, key, name, |entries, group, changes| {
                let start = parse_start(id)?;
                visit.begin(group);
                if let Some(streams) = &mut streams
                    && when_ready(&read, start, entries, group, now).is_some_and(|at| at <= now)
                {
                    let turn = Turn { read: &read, consumer, entries, group, visit: &mut visit };
                    streams.nested_field(key, |reply| match start {
                        Some(after) => turn.history(after, reply),
                        None => reply.array(|items| turn.news(items)),
                    });
                }
                *changes = visit.changes();
                Ok(())
            });
            visited.expect("each stream has been checked");
            visit.log(db);
        }
    };
    if ready_at.is_some_and(|at| at <= now) {
        return Ok(reply.map(|streams| visit_all(Some(streams))));
    }
    visit_all(None);
    if let Some(timeout) = read.timeout {
        // The loss of the stream, or of the group, ends the wait with an error.
        db.wait_for(Wait { mourns: true, retry_at: ready_at, ..read.wait(timeout) });
    }
    Ok(reply.null_array())
}

fn with_group<R>(
    db: &mut Db<'_>,
    key: &[u8],
    name: &[u8],
    change: impl FnOnce(&Entries, &mut Group, &mut usize) -> Result<R, CommandError>,
) -> Result<R, CommandError> {
    edit(db, key, Event::Unnamed, |Stream { entries, groups, .. }, changes| {
        let missing = || no_key_or_group(key, name, " in XREADGROUP with GROUP option");
        change(entries, groups.get_mut(name).ok_or_else(missing)?, changes)
    })
}

/// The id after which to read the consumer's pending entries, or `None` to read new ones.
fn parse_start(id: &[u8]) -> Result<Option<Id>, CommandError> {
    match id {
        b">" => Ok(None),
        [sign @ (b'$' | b'+')] => Err(CommandError::general(format_args!(
            "The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of \
             this consumer by specifying a proper ID, or use the > ID to get new messages. \
             The {0} ID would just return an empty result set.",
            char::from(*sign)
        ))),
        // Redis takes the highest id for `>`.
        _ => Ok(Some(ids::exact(id)?).filter(|&id| id != Id::MAX)),
    }
}

/// When this stream has something to answer with, if nothing is written meanwhile.
fn when_ready(
    read: &Read<'_>,
    start: Option<Id>,
    entries: &Entries,
    group: &mut Group,
    now: UnixMillis,
) -> Option<UnixMillis> {
    if start.is_some() || entries.has_any_after(group.last_id) {
        return Some(now);
    }
    let min_idle = read.claim?;
    let (_, oldest) = group.by_idleness().find(|&(id, _)| entries.get(id).is_some())?;
    Some(UnixMillis(now.0.saturating_add(min_idle - oldest.idle(now))))
}

/// One stream's part of a read.
struct Turn<'a, 'v> {
    read: &'a Read<'a>,
    consumer: &'a [u8],
    entries: &'a Entries,
    group: &'a mut Group,
    visit: &'a mut Visit<'v>,
}

impl Turn<'_, '_> {
    fn history(self, after: Id, reply: Reply<'_>) -> Replied {
        let Turn { read, consumer, entries, group, visit } = self;
        let own = group.consumer(consumer).into_iter().flat_map(|it| it.pending().range(after..));
        let ids = Vec::from_iter(own.copied().filter(|&id| id != after).take(read.count));
        write_each(ids, reply, |id, reply| {
            reply.array(|parts| match entries.get(id) {
                Some(entry) => {
                    write_parts(entry, parts);
                    visit.deliver(group, id, group.pending()[&id].delivery.again(visit.now));
                }
                None => drop(parts.field(id.text()).null_array()),
            })
        })
    }

    fn news(self, items: &mut Items<'_>) {
        let Turn { read, entries, group, visit, .. } = self;
        let (now, first, last_id) = (visit.now, entries.first_id(), group.last_id);
        let mut write = |entry: Entry<'_>, before: Delivery| {
            items.item().array(|parts| {
                write_parts(entry, parts);
                if read.claim.is_some() {
                    parts.item().integer(before.idle(now));
                    parts.item().integer(before.count);
                }
            });
        };
        let mut claimed = vec![];
        if let Some(min_idle) = read.claim {
            let idle = group.by_idleness().take_while(|(_, it)| it.idle(now) >= min_idle);
            claimed
                .extend(idle.filter_map(|(id, it)| Some((entries.get(id)?, it))).take(read.count));
        }
        let room = read.count - claimed.len();
        for (entry, before) in claimed {
            visit.deliver(group, entry.id, before.again(now));
            write(entry, before);
        }
        let never = Delivery { time: now, count: 0 };
        for entry in entries.after(last_id).take(room) {
            group.advance(entry.id, entries, first);
            visit.moved(group);
            if !read.no_ack {
                visit.deliver(group, entry.id, never.again(now));
            }
            write(entry, never);
        }
        visit.note_activity(group);
    }
}
