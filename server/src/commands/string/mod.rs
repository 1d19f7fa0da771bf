//! Strings: byte strings, which some commands read as numbers.
//!
//! A write whose outcome rests on the clock or on float arithmetic is logged as that outcome, by
//! [`store`], so that replicas and restarts come to the same bytes. `tests/tests/replay.rs` checks it.

mod compare;
mod get;
mod incr;
mod increx;
mod lcs;
mod multiple;
mod options;
mod range;
mod set;

use super::key::deadline;
use crate::command::{CommandError, Family};
use crate::keyspace::{Db, Event, Expiry};
use crate::table::Entry;
use crate::value::ValueRef;

pub(super) use incr::{NOT_FINITE, OVERFLOW};
pub(super) use options::{TIME_OR_KEEPTTL, TIME_OR_PERSIST};

pub const FAMILY: Family = Family {
    group: "string",
    commands: &[
        get::GET,
        get::GETDEL,
        get::GETEX,
        set::SET,
        set::SETNX,
        set::SETEX,
        set::PSETEX,
        set::GETSET,
        multiple::MGET,
        multiple::MSET,
        multiple::MSETNX,
        multiple::MSETEX,
        compare::DIGEST,
        compare::DELEX,
        range::STRLEN,
        range::GETRANGE,
        range::SUBSTR,
        range::APPEND,
        range::SETRANGE,
        incr::INCR,
        incr::DECR,
        incr::INCRBY,
        incr::DECRBY,
        incr::INCRBYFLOAT,
        increx::INCREX,
        lcs::LCS,
    ],
};

/// The string that a lookup found. Every command here reads values through this, so it is the one
/// place to refuse another type.
#[inline]
pub(super) fn string_of(entry: Option<&Entry>) -> Result<Option<&[u8]>, CommandError> {
    match entry.map(Entry::value) {
        Some(ValueRef::String(bytes)) => Ok(Some(bytes)),
        Some(_) => Err(CommandError::WRONG_TYPE),
        None => Ok(None),
    }
}

/// Makes room for a string to grow to `len`, with a thirty-second to spare. That keeps growth linear,
/// where doubling would waste up to half of a large string.
#[inline]
fn make_room(string: &mut Vec<u8>, len: usize) {
    if len > string.capacity() {
        string.reserve_exact(len + len / 32 - string.len());
    }
}

/// Fills a string with zeros up to `len`, and returns whether it was shorter.
#[inline]
pub(super) fn pad(string: &mut Vec<u8>, len: usize) -> bool {
    let grows = string.len() < len;
    if grows {
        make_room(string, len);
        string.resize(len, 0);
    }
    grows
}

/// Stores a string and logs a `SET` without conditions, or deletes the key if its deadline is due.
fn store(db: &mut Db<'_>, key: &[u8], value: &[u8], expiry: Expiry, event: Event) {
    if matches!(expiry, Expiry::At(deadline) if db.is_due(deadline)) {
        return deadline::delete(db, key);
    }
    db.set(key, value, expiry, event);
    match expiry {
        Expiry::Never => db.log_as(&[b"SET", key, value]),
        Expiry::Keep => db.log_as(&[b"SET", key, value, b"KEEPTTL"]),
        Expiry::At(deadline) => {
            db.raise(Event::Expire, key);
            db.log_as(&[
                b"SET",
                key,
                value,
                b"PXAT",
                itoa::Buffer::new().format(deadline.0).as_bytes(),
            ]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_string_has_little_to_spare_and_seldom_moves() {
        let (mut string, mut moves) = (vec![0; 1000], 0);
        for len in (1000..1_250_000).step_by(100) {
            let before = string.capacity();
            pad(&mut string, len);
            moves += usize::from(string.capacity() != before);
            assert!(string.len() == len && string.capacity() <= len + len / 32);
        }
        assert!(moves < 250, "{moves}");
    }
}
