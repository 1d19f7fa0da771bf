//! `INCREX`: an increment with bounds and a deadline, which makes a rate limiter one command.
//!
//! A result outside the bounds changes nothing, not even the deadline, unless `SATURATE` moves it to
//! the nearer bound. The limits of the number's type are the bounds when none are given.

use slotraft_proto::long_double::LongDouble;
use slotraft_proto::number::parse_i64;

use super::incr::{stored_float, stored_integer};
use super::options::{Lifetime, TIME_OR_PERSIST};
use super::store;
use crate::command::*;
use crate::keyspace::{Db, Event, Expiry};

const INFINITE_INCREMENT: CommandError =
    CommandError::fixed("ERR BYFLOAT increment cannot be Infinity");
const INFINITE_VALUE: CommandError = CommandError::fixed("ERR value cannot be Infinity");
const CROSSED_BOUNDS: CommandError = CommandError::fixed("ERR LBOUND can't be greater than UBOUND");
const ENX_WITHOUT_TIME: CommandError = CommandError::fixed("ERR ENX flag requires an expiration");

const INCREMENT: Arg = Arg::one_of(
    "increment",
    &[Arg::double("float").after("BYFLOAT"), Arg::integer("integer").after("BYINT")],
);

pub const INCREX: Command = Command::new("increx", increx)
    .summary(
        "Adds to a counter within bounds, sets its deadline, and returns the sum and the step.",
    )
    .since("8.8.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[
        Arg::key("key"),
        INCREMENT.optional(),
        Arg::token("SATURATE").optional(),
        Arg::string("lowerbound").after("LBOUND").optional(),
        Arg::string("upperbound").after("UBOUND").optional(),
        TIME_OR_PERSIST,
        Arg::token("ENX").optional(),
    ]);

fn increx(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, options) = (args.bytes()?, Options::parse(args)?);
    match options.increment.unwrap_or(Increment::Integer(1)) {
        Increment::Integer(increment) => add(db, key, increment, &options, reply),
        Increment::Float(increment) => add(db, key, increment, &options, reply),
    }
}

fn add<N: Number>(
    db: &mut Db<'_>,
    key: &[u8],
    increment: N,
    options: &Options<'_>,
    reply: Reply<'_>,
) -> Outcome {
    let (lower, upper) = options.bounds::<N>()?;
    let mut expiry = options.expiry(db)?;
    let old = N::stored(db, key)?;
    let new = match old.checked_add(increment) {
        Some(sum) if (lower..=upper).contains(&sum) => sum,
        _ if !options.saturate => return Ok(answer(reply, old, N::ZERO)),
        Some(sum) if sum < lower => lower,
        None if increment < N::ZERO => lower,
        _ => upper,
    };
    let applied = new.checked_sub(old).ok_or(N::STEP_TOO_LARGE)?;
    let had_deadline = db.peek(key).is_some_and(|entry| entry.deadline().is_some());
    if options.enx && had_deadline {
        expiry = Expiry::Keep;
    }
    store(db, key, new.to_string().as_bytes(), expiry, N::EVENT);
    if had_deadline && expiry == Expiry::Never {
        db.raise(Event::Persist, key);
    }
    Ok(answer(reply, new, applied))
}

fn answer<N: Number>(reply: Reply<'_>, value: N, applied: N) -> Replied {
    reply.array(|items| {
        value.write(items.item());
        applied.write(items.item());
    })
}

#[derive(Clone, Copy)]
enum Increment {
    Integer(i64),
    Float(LongDouble),
}

#[derive(Default)]
struct Options<'a> {
    increment: Option<Increment>,
    /// The bounds stay text until the increment, which may follow them, has settled their type.
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturate: bool,
    lifetime: Option<Lifetime<'a>>,
    /// Whether a deadline that the key already has is kept.
    enx: bool,
}

impl<'a> Options<'a> {
    /// Unlike `SET`, this refuses a repeated option.
    fn parse(mut args: Args<'a>) -> Result<Options<'a>, CommandError> {
        let mut options = Options::default();
        while !args.is_empty() {
            if options.increment.is_none() && args.keyword("BYINT") {
                options.increment = Some(Increment::Integer(argument("Increment", args.bytes()?)?));
            } else if options.increment.is_none() && args.keyword("BYFLOAT") {
                let increment: LongDouble = argument("Increment", args.bytes()?)?;
                if !increment.is_finite() {
                    return Err(INFINITE_INCREMENT);
                }
                options.increment = Some(Increment::Float(increment));
            } else if options.lower.is_none() && args.keyword("LBOUND") {
                options.lower = Some(args.bytes()?);
            } else if options.upper.is_none() && args.keyword("UBOUND") {
                options.upper = Some(args.bytes()?);
            } else if !options.saturate && args.keyword("SATURATE") {
                options.saturate = true;
            } else if !options.enx && args.keyword("ENX") {
                options.enx = true;
            } else if options.lifetime.is_none() {
                options.lifetime = Some(Lifetime::take(&mut args)?.ok_or(CommandError::SYNTAX)?);
            } else {
                return Err(CommandError::SYNTAX);
            }
            if let (Some(Lifetime::KeepTtl), _) | (Some(Lifetime::Persist), true) =
                (options.lifetime, options.enx)
            {
                return Err(CommandError::SYNTAX);
            }
        }
        Ok(options)
    }

    fn bounds<N: Number>(&self) -> Result<(N, N), CommandError> {
        let (least, greatest) = N::limits();
        let lower = self.lower.map_or(Ok(least), |text| argument("LBOUND", text))?;
        let upper = self.upper.map_or(Ok(greatest), |text| argument("UBOUND", text))?;
        if lower > upper { Err(CROSSED_BOUNDS) } else { Ok((lower, upper)) }
    }

    fn expiry(&self, db: &Db<'_>) -> Result<Expiry, CommandError> {
        match self.lifetime {
            Some(lifetime) => lifetime.expiry(db.now(), INCREX.name),
            None if self.enx => Err(ENX_WITHOUT_TIME),
            None => Ok(Expiry::Keep),
        }
    }
}

fn argument<N: Number>(name: &str, text: &[u8]) -> Result<N, CommandError> {
    N::parse(text).ok_or_else(|| CommandError::general(format_args!("{name} is {}", N::INVALID)))
}

/// What differs between counting in integers and in floats.
trait Number: Copy + PartialOrd + ToString {
    const ZERO: Self;
    const EVENT: Event;
    /// Completes "LBOUND is ...".
    const INVALID: &str;
    const STEP_TOO_LARGE: CommandError;

    fn limits() -> (Self, Self);
    fn parse(text: &[u8]) -> Option<Self>;
    fn stored(db: &mut Db<'_>, key: &[u8]) -> Result<Self, CommandError>;
    fn checked_add(self, other: Self) -> Option<Self>;
    fn checked_sub(self, other: Self) -> Option<Self>;
    fn write(self, reply: Reply<'_>) -> Replied;
}

impl Number for i64 {
    const ZERO: i64 = 0;
    const EVENT: Event = Event::IncrBy;
    const INVALID: &str = "not an integer or out of range";
    const STEP_TOO_LARGE: CommandError =
        CommandError::fixed("ERR applied increment would overflow");

    fn limits() -> (i64, i64) {
        (i64::MIN, i64::MAX)
    }

    fn parse(text: &[u8]) -> Option<i64> {
        parse_i64(text)
    }

    fn stored(db: &mut Db<'_>, key: &[u8]) -> Result<i64, CommandError> {
        stored_integer(db, key)
    }

    fn checked_add(self, other: i64) -> Option<i64> {
        i64::checked_add(self, other)
    }

    fn checked_sub(self, other: i64) -> Option<i64> {
        i64::checked_sub(self, other)
    }

    fn write(self, reply: Reply<'_>) -> Replied {
        reply.integer(self)
    }
}

impl Number for LongDouble {
    const ZERO: LongDouble = LongDouble::ZERO;
    const EVENT: Event = Event::IncrByFloat;
    const INVALID: &str = "not a valid float";
    const STEP_TOO_LARGE: CommandError =
        CommandError::fixed("ERR applied increment would be Infinity");

    fn limits() -> (LongDouble, LongDouble) {
        (-LongDouble::largest(), LongDouble::largest())
    }

    fn parse(text: &[u8]) -> Option<LongDouble> {
        LongDouble::parse(text)
    }

    fn stored(db: &mut Db<'_>, key: &[u8]) -> Result<LongDouble, CommandError> {
        Some(stored_float(db, key)?).filter(|value| value.is_finite()).ok_or(INFINITE_VALUE)
    }

    fn checked_add(self, other: LongDouble) -> Option<LongDouble> {
        LongDouble::checked_add(self, other)
    }

    fn checked_sub(self, other: LongDouble) -> Option<LongDouble> {
        LongDouble::checked_add(self, -other)
    }

    fn write(self, reply: Reply<'_>) -> Replied {
        reply.double_text(&self.to_string())
    }
}
