//! Lists: sequences of strings that are quick to change at both ends.
//!
//! Every write here follows from the data and its arguments alone, so it is logged as received.

mod blocking;
mod change;
pub mod pop;
mod push;
mod read;

use crate::command::{CommandError, Family};
use crate::keyspace::Event;
use crate::types::list::{End, MAX_ELEMENT};

pub const FAMILY: Family = Family {
    group: "list",
    commands: &[
        push::LPUSH,
        push::RPUSH,
        push::LPUSHX,
        push::RPUSHX,
        pop::LPOP,
        pop::RPOP,
        pop::LMPOP,
        blocking::BLPOP,
        blocking::BRPOP,
        blocking::BLMPOP,
        blocking::BLMOVE,
        blocking::BRPOPLPUSH,
        pop::LMOVE,
        pop::RPOPLPUSH,
        read::LLEN,
        read::LINDEX,
        read::LRANGE,
        read::LPOS,
        change::LSET,
        change::LINSERT,
        change::LREM,
        change::LTRIM,
    ],
};

fn push_event(end: End) -> Event {
    match end {
        End::Left => Event::LPush,
        End::Right => Event::RPush,
    }
}

fn pop_event(end: End) -> Event {
    match end {
        End::Left => Event::LPop,
        End::Right => Event::RPop,
    }
}

/// Only a `proto-max-bulk-len` above 4 GB lets such an argument come this far.
#[inline]
pub(super) fn check_sizes<'a>(
    mut args: impl Iterator<Item = &'a [u8]>,
) -> Result<(), CommandError> {
    match args.any(|arg| arg.len() > MAX_ELEMENT) {
        true => Err(CommandError::fixed("ERR Element too large")),
        false => Ok(()),
    }
}
