//! What the commands that wait share.

use std::time::Duration;

use slotraft_proto::double;
use slotraft_proto::number::parse_i64;
use slotraft_proto::time::UnixMillis;

use crate::blocking::Wait;
use crate::command::*;
use crate::keyspace::Db;
use crate::types::Collection;

pub const TIMEOUT: Arg = Arg::double("timeout");
/// The keys of a command that ends in its timeout.
pub const KEYS_BEFORE_TIMEOUT: &[KeySpec] =
    &[KeySpec::range(1, -2, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])];
/// The keys of `BLMPOP` and `BZMPOP`.
pub const COUNTED_KEYS: &[KeySpec] =
    &[KeySpec::counted(2, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])];

const NOT_SECONDS: CommandError = CommandError::fixed("ERR timeout is not a float or out of range");
const NOT_MILLIS: CommandError =
    CommandError::fixed("ERR timeout is not an integer or out of range");
const NEGATIVE: CommandError = CommandError::fixed("ERR timeout is negative");
const HUGE: CommandError = CommandError::fixed("ERR timeout is out of range");

/// Reads seconds, rounded up to a millisecond. Zero means no end.
pub fn timeout(db: &Db<'_>, seconds: &[u8]) -> Result<Duration, CommandError> {
    checked((double::parse(seconds).ok_or(NOT_SECONDS)? * 1000.0).ceil() as i64, db.now())
}

/// The same for milliseconds.
pub fn timeout_millis(millis: &[u8], now: UnixMillis) -> Result<Duration, CommandError> {
    checked(parse_i64(millis).ok_or(NOT_MILLIS)?, now)
}

fn checked(millis: i64, now: UnixMillis) -> Result<Duration, CommandError> {
    millis.checked_add(now.0).ok_or(HUGE)?;
    millis.try_into().map(Duration::from_millis).map_err(|_| NEGATIVE)
}

/// Splits the arguments of a command that ends in its timeout.
pub fn keys_and_timeout<'a>(
    db: &Db<'_>,
    args: Args<'a>,
) -> Result<(std::iter::Take<Args<'a>>, Duration), CommandError> {
    let count = args.len() - 1;
    let timeout = timeout(db, args.clone().nth(count).unwrap_or_default())?;
    Ok((args.take(count), timeout))
}

/// The first of `keys` that exists, which must hold a `T`.
pub fn first_present<'k, T: Collection>(
    db: &mut Db<'_>,
    keys: impl Iterator<Item = &'k [u8]>,
) -> Result<Option<&'k [u8]>, CommandError> {
    for key in keys {
        if db.inspect::<T>(key)?.is_some() {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

/// The same, and if there is none the command waits for one.
pub fn first_or_wait<'k, T: Collection>(
    db: &mut Db<'_>,
    keys: impl Iterator<Item = &'k [u8]> + Clone,
    timeout: Duration,
) -> Result<Option<&'k [u8]>, CommandError> {
    let first = first_present::<T>(db, keys.clone())?;
    if first.is_none() {
        db.wait_for(Wait::new(keys, T::KIND, timeout));
    }
    Ok(first)
}
