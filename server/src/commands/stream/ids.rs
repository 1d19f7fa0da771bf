//! Ids as clients write them.

use crate::command::CommandError;
use crate::types::stream::Id;

const BAD_ID: CommandError =
    CommandError::fixed("ERR Invalid stream ID specified as stream command argument");
const BAD_START: CommandError = CommandError::fixed("ERR invalid start ID for the interval");
const BAD_END: CommandError = CommandError::fixed("ERR invalid end ID for the interval");

const MAX_LEN: usize = 127;

/// `ms-seq`, or `ms` for that millisecond's first id.
pub fn exact(text: &[u8]) -> Result<Id, CommandError> {
    parse(text, 0)
}

/// Checks every one, and only then gives their ids.
pub fn all<'a>(
    texts: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<impl Iterator<Item = Id>, CommandError> {
    texts.clone().try_for_each(|text| exact(text).map(drop))?;
    Ok(texts.flat_map(exact))
}

/// As [`exact`], or `-` and `+` for the lowest and highest ids.
pub fn position(text: &[u8]) -> Result<Id, CommandError> {
    extreme(text).map_or_else(|| exact(text), Ok)
}

/// The first id of a range. After `(`, the one that is written is left out.
pub fn start(text: &[u8]) -> Result<Id, CommandError> {
    match text {
        [b'(', id @ ..] => exact(id)?.next().ok_or(BAD_START),
        _ => position(text),
    }
}

/// The last id of a range, for which a bare `ms` is that millisecond's last.
pub fn end(text: &[u8]) -> Result<Id, CommandError> {
    match text {
        [b'(', id @ ..] => parse(id, u64::MAX)?.previous().ok_or(BAD_END),
        _ => extreme(text).map_or_else(|| parse(text, u64::MAX), Ok),
    }
}

fn extreme(text: &[u8]) -> Option<Id> {
    match text {
        b"-" => Some(Id::MIN),
        b"+" => Some(Id::MAX),
        _ => None,
    }
}

fn parse(text: &[u8], missing_seq: u64) -> Result<Id, CommandError> {
    let parts = match text.iter().position(|&byte| byte == b'-') {
        _ if text.len() > MAX_LEN => None,
        Some(dash) => number(&text[..dash]).zip(number(&text[dash + 1..])),
        None => number(text).zip(Some(missing_seq)),
    };
    parts.map(|(ms, seq)| Id { ms, seq }).ok_or(BAD_ID)
}

/// Unlike other integers, these may have leading spaces, zeros and a sign.
fn number(text: &[u8]) -> Option<u64> {
    let (digits, max) = match text.trim_ascii_start() {
        [b'-', digits @ ..] => (digits, 0),
        [b'+', digits @ ..] | digits => (digits, u64::MAX),
    };
    let value = digits.iter().try_fold(0u64, |value, &digit| {
        value.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
    });
    value.filter(|&value| !digits.is_empty() && value <= max)
}
