//! The options of `SET`, of which `GETEX`, `MSETEX` and `INCREX` each take a part.
//!
//! Parsing only sorts the words, and its one error is a syntax error. Times and digests are checked
//! when they are used, because each command reports those errors at a point of its own.

use std::mem::discriminant;

use slotraft_proto::number::parse_i64;
use slotraft_proto::time::UnixMillis;

use super::compare::Comparison;
use crate::command::{Arg, ArgKind, Args, CommandError};
use crate::commands::key::deadline::{TimeForm, invalid_time};
use crate::keyspace::Expiry;

const EX: Arg = Arg::integer("seconds").after("EX");
const PX: Arg = Arg::integer("milliseconds").after("PX");
const EXAT: Arg = Arg::new("unix-time-seconds", ArgKind::UnixTime).after("EXAT");
const PXAT: Arg = Arg::new("unix-time-milliseconds", ArgKind::UnixTime).after("PXAT");
pub const TIME_OR_KEEPTTL: Arg =
    Arg::one_of("expiration", &[EX, PX, EXAT, PXAT, Arg::token("KEEPTTL")]).optional();
pub const TIME_OR_PERSIST: Arg =
    Arg::one_of("expiration", &[EX, PX, EXAT, PXAT, Arg::token("PERSIST")]).optional();

#[derive(Default)]
pub struct Options<'a> {
    /// `XX` is `true`, and `NX` is `false`.
    pub must_exist: Option<bool>,
    pub comparison: Option<Comparison<'a>>,
    pub get: bool,
    pub lifetime: Option<Lifetime<'a>>,
}

impl<'a> Options<'a> {
    /// An option may be repeated, and then the last counts, but it may not be contradicted.
    pub fn parse(mut args: Args<'a>) -> Result<Options<'a>, CommandError> {
        let mut options = Options::default();
        while !args.is_empty() {
            let consistent = if let Some(new) = Lifetime::take(&mut args)? {
                options.lifetime.replace(new).is_none_or(|old| old.is_same_option(new))
            } else if args.keyword("NX") {
                options.must_exist.replace(false) != Some(true)
            } else if args.keyword("XX") {
                options.must_exist.replace(true) != Some(false)
            } else if args.keyword("GET") {
                options.get = true;
                true
            } else if let Some(new) = Comparison::take(&mut args)? {
                // Redis refuses a comparison after NX or XX, though not before.
                options.must_exist.is_none()
                    && options.comparison.replace(new).is_none_or(|old| old.test == new.test)
            } else {
                false
            };
            if !consistent {
                return Err(CommandError::SYNTAX);
            }
        }
        Ok(options)
    }

    /// For a command that replaces values, and so drops deadlines without being told to `PERSIST`.
    pub fn replacing_expiry(&self, now: UnixMillis, command: &str) -> Result<Expiry, CommandError> {
        match self.lifetime {
            None => Ok(Expiry::Never),
            Some(Lifetime::Persist) => Err(CommandError::SYNTAX),
            Some(lifetime) => lifetime.expiry(now, command),
        }
    }
}

/// What a command was told to do with the key's deadline.
#[derive(Clone, Copy)]
pub enum Lifetime<'a> {
    KeepTtl,
    Persist,
    Timed(TimeForm, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// Takes the next option, if it is about the deadline.
    pub fn take(args: &mut Args<'a>) -> Result<Option<Lifetime<'a>>, CommandError> {
        Ok(match TimeForm::take(args) {
            Some(form) => Some(Lifetime::Timed(form, args.bytes()?)),
            None if args.keyword("KEEPTTL") => Some(Lifetime::KeepTtl),
            None if args.keyword("PERSIST") => Some(Lifetime::Persist),
            None => None,
        })
    }

    /// Unlike `EXPIRE`, these options take only positive times. `command` is named in the error.
    pub fn expiry(self, now: UnixMillis, command: &str) -> Result<Expiry, CommandError> {
        match self {
            Lifetime::KeepTtl => Ok(Expiry::Keep),
            Lifetime::Persist => Ok(Expiry::Never),
            Lifetime::Timed(form, time) => {
                let time = parse_i64(time).ok_or(CommandError::NOT_INTEGER)?;
                let deadline = form.deadline(time, now).filter(|_| time > 0);
                deadline.map(Expiry::At).ok_or_else(|| invalid_time(command))
            }
        }
    }

    fn is_same_option(self, other: Lifetime<'_>) -> bool {
        match (self, other) {
            (Lifetime::Timed(form, _), Lifetime::Timed(other, _)) => form == other,
            _ => discriminant(&self) == discriminant(&other),
        }
    }
}
