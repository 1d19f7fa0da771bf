//! Hashes. Handlers reach them through `Db::read_hash` and `Db::edit_hash`, which expire fields.
//!
//! As with keys, the log holds only absolute deadlines, and an `HDEL` for one that was already due.

mod browse;
mod combined;
mod expire;
mod incr;
mod options;
mod read;
mod write;

use slotraft_proto::listpack::Element;
use slotraft_proto::time::UnixMillis;

use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::hash::{Field, Hash};

pub const FAMILY: Family = Family {
    group: "hash",
    commands: &[
        write::HSET,
        write::HMSET,
        write::HSETNX,
        write::HDEL,
        read::HGET,
        read::HMGET,
        read::HEXISTS,
        read::HSTRLEN,
        read::HLEN,
        read::HGETALL,
        read::HKEYS,
        read::HVALS,
        incr::HINCRBY,
        incr::HINCRBYFLOAT,
        browse::HRANDFIELD,
        browse::HSCAN,
        expire::HEXPIRE,
        expire::HPEXPIRE,
        expire::HEXPIREAT,
        expire::HPEXPIREAT,
        expire::HPERSIST,
        expire::HTTL,
        expire::HPTTL,
        expire::HEXPIRETIME,
        expire::HPEXPIRETIME,
        combined::HGETDEL,
        combined::HGETEX,
        combined::HSETEX,
    ],
};

const DATA: Arg = Arg::block("data", &[Arg::string("field"), Arg::string("value")]).multiple();

#[inline]
fn pairs<'a>(
    mut args: impl Iterator<Item = &'a [u8]>,
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    std::iter::from_fn(move || args.next().zip(args.next()))
}

#[inline]
fn bulk(reply: Reply<'_>, element: Element<'_>) -> Replied {
    element.with_bytes(|bytes| reply.bulk(bytes))
}

#[inline]
fn value_or_null(reply: Reply<'_>, field: Option<Field<'_>>) -> Replied {
    match field {
        Some(field) => bulk(reply, field.value),
        None => reply.null(),
    }
}

/// Redis reports a wrong type before a mistake in these commands' arguments.
fn typed_first<T>(
    db: &mut Db<'_>,
    key: &[u8],
    parsed: Result<T, CommandError>,
) -> Result<T, CommandError> {
    parsed.or_else(|mistake| db.inspect::<Hash>(key).and(Err(mistake)))
}

/// The event of giving fields this deadline.
fn deadline_event(db: &Db<'_>, deadline: Option<UnixMillis>) -> Event {
    match deadline {
        Some(deadline) if db.is_due(deadline) => Event::HDel,
        Some(_) => Event::HExpire,
        None => Event::HPersist,
    }
}

fn log_deletion(db: &mut Db<'_>, key: &[u8], names: &[&[u8]]) {
    if !names.is_empty() {
        db.log_as(&[&[b"HDEL", key], names].concat());
    }
}

fn log_deadline(db: &mut Db<'_>, key: &[u8], deadline: Option<UnixMillis>, names: &[&[u8]]) {
    let (count, listed, mut digits) = (names.len(), names.iter().copied(), itoa::Buffer::new());
    match deadline {
        _ if names.is_empty() => {}
        Some(at) => {
            log_fields(db, &[b"HPEXPIREAT", key, digits.format(at.0).as_bytes()], count, listed)
        }
        None => log_fields(db, &[b"HPERSIST", key], count, listed),
    }
}

/// Logs `start`, `FIELDS`, the count and the list.
fn log_fields<'a>(
    db: &mut Db<'_>,
    start: &[&[u8]],
    count: usize,
    listed: impl ExactSizeIterator<Item = &'a [u8]>,
) {
    let mut digits = itoa::Buffer::new();
    let mut command = Vec::with_capacity(start.len() + 2 + listed.len());
    command.extend_from_slice(start);
    command.extend([b"FIELDS", digits.format(count).as_bytes()]);
    listed.for_each(|word| command.push(word));
    db.log_as(&command);
}
