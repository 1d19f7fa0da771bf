//! Streams: append-only logs of entries, read directly or shared out through consumer groups.
//!
//! Generated ids, trimming, deliveries and claims rest on the clock or on where nodes begin, so they are
//! logged as their effects. When a consumer was last seen or active is not logged: a replica notes the
//! time at which it replays a delivery.

mod add;
mod claim;
mod delete;
mod effects;
mod group;
mod idempotence;
mod ids;
mod info;
mod pending;
mod range;
mod read;
mod read_group;
mod release;
mod trim;

use slotraft_proto::reply::Items;

use crate::command::{Arg, CommandError, Family, Replied, Reply};
use crate::keyspace::{Db, Event};
use crate::types::stream::{Entry, Stream};
use crate::types::{FormMut, View};

pub const FAMILY: Family = Family {
    group: "stream",
    commands: &[
        add::XADD,
        add::XSETID,
        idempotence::XCFGSET,
        range::XLEN,
        range::XRANGE,
        range::XREVRANGE,
        read::XREAD,
        trim::XTRIM,
        delete::XDEL,
        delete::XDELEX,
        group::XGROUP,
        read_group::XREADGROUP,
        pending::XACK,
        release::XNACK,
        delete::XACKDEL,
        pending::XPENDING,
        claim::XCLAIM,
        claim::XAUTOCLAIM,
        info::XINFO,
    ],
};

const NO_KEY: CommandError = CommandError::fixed("ERR no such key");
const NEVER_PACKED: &str = "a stream has no packed form";

const KEY: Arg = Arg::key("key");
const GROUP: Arg = Arg::string("group");
const CONSUMER: Arg = Arg::string("consumer");
const COUNT: Arg = Arg::integer("count").after("COUNT").optional();

/// The stream that a lookup found.
#[inline]
fn stream_of(view: Option<View<'_, Stream>>) -> Option<&Stream> {
    view.map(|view| match view {
        View::Large(stream) => stream,
        View::Packed(..) => unreachable!("{NEVER_PACKED}"),
    })
}

/// Changes a stream, which starts empty if the key is missing. `change` counts what it changes in its
/// second argument, and only that creates the key.
#[inline]
fn edit<R>(
    db: &mut Db<'_>,
    key: &[u8],
    event: Event,
    change: impl FnOnce(&mut Stream, &mut usize) -> Result<R, CommandError>,
) -> Result<R, CommandError> {
    db.edit(key, event, |edit| {
        let FormMut::Large(stream) = edit.form() else { unreachable!("{NEVER_PACKED}") };
        let mut changes = 0;
        let result = change(stream, &mut changes);
        edit.changes = changes;
        result
    })
}

/// For a key that may be missing too. `context` ends the text.
fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let [key, group] = [key, group].map(String::from_utf8_lossy);
    CommandError::new(format!("NOGROUP No such key '{key}' or consumer group '{group}'{context}"))
}

fn no_group(key: &[u8], group: &[u8]) -> CommandError {
    let [key, group] = [key, group].map(String::from_utf8_lossy);
    CommandError::new(format!("NOGROUP No such consumer group '{group}' for key name '{key}'"))
}

/// A count for which anything below one means no limit.
fn limit(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}

/// Writes the two items that every form of an entry starts with: its id, and its names and values.
#[inline]
fn write_parts(entry: Entry<'_>, parts: &mut Items<'_>) {
    parts.field(entry.id.text()).array(|fields| {
        entry.for_each(|element| {
            element.with_bytes(|bytes| fields.item().bulk(bytes));
        });
    });
}

#[inline]
fn write_entry(entry: Entry<'_>, reply: Reply<'_>) -> Replied {
    reply.array(|parts| write_parts(entry, parts))
}

fn write_entries<'a>(entries: impl Iterator<Item = Entry<'a>>, reply: Reply<'_>) -> Replied {
    write_each(entries, reply, write_entry)
}

fn write_each<T>(
    values: impl IntoIterator<Item = T>,
    reply: Reply<'_>,
    mut write: impl FnMut(T, Reply<'_>) -> Replied,
) -> Replied {
    reply.array(|items| {
        for value in values {
            write(value, items.item());
        }
    })
}
