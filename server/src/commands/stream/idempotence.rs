//! Idempotent producers: the options of `XADD` that name a message, and a stream's limits on
//! remembering them.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::{KEY, NO_KEY, edit, stream_of};
use crate::command::*;
use crate::commands::key::dump;
use crate::keyspace::{Db, Event};
use crate::types::stream::{Limits, Producers, Stream, name_by_content};
use crate::value::Value;

const NO_PARAMETER: CommandError =
    CommandError::fixed("ERR At least one parameter must be specified");

const PRODUCER: Arg = Arg::string("pid");
pub const ORIGIN: Arg = Arg::one_of(
    "idmp",
    &[
        PRODUCER.after("IDMPAUTO"),
        Arg::block("idmp", &[PRODUCER, Arg::string("iid")]).after("IDMP"),
    ],
)
.optional();

/// Who sent a message, and what they call it.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub producer: &'a [u8],
    message: Option<&'a [u8]>,
}

impl<'a> Origin<'a> {
    /// Takes the next option, if it is one of these.
    #[inline]
    pub fn take(args: &mut Args<'a>, given: &mut Option<Self>) -> Result<bool, CommandError> {
        let (option, message, producer);
        if args.len() >= 2 && args.keyword("IDMPAUTO") {
            (option, producer, message) = ("IDMPAUTO", args.bytes()?, None);
        } else if args.len() >= 3 && args.keyword("IDMP") {
            (option, producer, message) = ("IDMP", args.bytes()?, args.next());
        } else {
            return Ok(false);
        }
        let mistake = match (given.replace(Origin { producer, message }), producer, message) {
            (Some(_), ..) => "IDMP/IDMPAUTO specified multiple times".into(),
            (_, [], _) => format!("{option} requires a non-empty producer ID"),
            (.., Some([])) => format!("{option} requires a non-empty idempotent ID"),
            _ => return Ok(true),
        };
        Err(CommandError::general(format_args!("syntax error, {mistake}")))
    }

    pub fn message(self, fields: Args<'_>) -> Cow<'a, [u8]> {
        self.message.map_or_else(|| name_by_content(fields).to_vec().into(), Cow::Borrowed)
    }
}

/// Call before a write that is sure to create a missing stream. If this node's settings give streams
/// unusual limits, it creates an empty one, logs that, and returns true: a replica's settings may differ.
#[inline]
pub fn create_if_unusual(db: &mut Db<'_>, key: &[u8]) -> bool {
    let config = db.config();
    let limits =
        Limits { duration: config.stream_idmp_duration, max_size: config.stream_idmp_maxsize };
    let creates = limits != Limits::USUAL && !db.replays_own_log() && db.peek(key).is_none();
    if creates {
        let stream = Stream { producers: Some(Producers::new(limits)), ..Stream::default() };
        dump::store(db, key, Value::Large(Box::new(stream)), None, Event::Unnamed);
    }
    creates
}

pub const XCFGSET: Command = Command::new("xcfgset", xcfgset)
    .summary("Sets for how long a stream remembers each producer's messages, and how many.")
    .since("8.6.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[
        KEY,
        Arg::integer("idmp-duration").after("IDMP-DURATION").optional(),
        Arg::integer("idmp-maxsize").after("IDMP-MAXSIZE").optional(),
    ]);

fn xcfgset(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let old = stream_of(db.inspect(key)?).ok_or(NO_KEY)?.limits();
    if args.is_empty() {
        return Err(NO_PARAMETER);
    }
    let (mut duration, mut max_size) = (None, None);
    while take_limit(&mut args, "IDMP-DURATION", Limits::DURATIONS, "seconds", &mut duration)?
        || take_limit(&mut args, "IDMP-MAXSIZE", Limits::SIZES, "entries", &mut max_size)?
    {}
    args.end()?;
    let new = Limits {
        duration: duration.unwrap_or(old.duration),
        max_size: max_size.unwrap_or(old.max_size),
    };
    edit(db, key, Event::Unnamed, |stream, changes| {
        if new != old {
            stream.producers_mut().change_limits(new);
            *changes = 1;
        }
        Ok(reply.ok())
    })
}

/// Takes the next option, if it has this name.
fn take_limit(
    args: &mut Args<'_>,
    name: &str,
    range: RangeInclusive<u64>,
    unit: &str,
    given: &mut Option<u64>,
) -> Result<bool, CommandError> {
    if args.len() < 2 || !args.keyword(name) {
        return Ok(false);
    } else if given.is_some() {
        return Err(CommandError::general(format_args!("{name} specified multiple times")));
    }
    *given = u64::try_from(args.integer()?).ok().filter(|limit| range.contains(limit));
    let (least, most) = range.into_inner();
    given.map(|_| true).ok_or_else(|| {
        CommandError::general(format_args!("{name} must be between {least} and {most} {unit}"))
    })
}
