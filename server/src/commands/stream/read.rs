//! `XREAD`, and what it shares with `XREADGROUP`: the options, finding the keys, and waiting.
//!
//! Both look at every stream first, so that an error leaves all of them alone and a reply is known to
//! have something in it before it is begun.

use std::ops::Range;
use std::time::Duration;

use slotraft_proto::number::parse_i64;
use slotraft_proto::request::{OwnedRequest, Request};
use slotraft_proto::time::UnixMillis;

use super::{COUNT, KEY, ids, limit, stream_of, write_entries};
use crate::blocking::Wait;
use crate::command::*;
use crate::commands::blocking::timeout_millis;
use crate::keyspace::Db;
use crate::types::stream::{Id, Stream};
use crate::value::Kind;

const BAD_MIN_IDLE: CommandError =
    CommandError::fixed("ERR min-idle-time is not an integer or out of range");
const NEGATIVE_MIN_IDLE: CommandError =
    CommandError::fixed("ERR min-idle-time must be a positive integer");
const NEW_NEEDS_GROUP: CommandError = CommandError::fixed(
    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> \
     option.",
);

pub const BLOCK: Arg = Arg::integer("milliseconds").after("BLOCK").optional();
pub const STREAMS: Arg =
    Arg::block("streams", &[KEY.multiple(), Arg::string("id").multiple()]).after("STREAMS");

pub const XREAD: Command = Command::new("xread", xread)
    .summary("Returns the entries after an id from each of several streams.")
    .since("5.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly, Flag::Blocking])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::half_after("STREAMS", 1, locate, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[COUNT, BLOCK, STREAMS]);

fn xread(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let request = args.request();
    let (read, mut ready) = (Read::parse(args, false, db.now())?, false);
    for (key, id) in read.streams() {
        let stream = stream_of(db.read(key)?);
        let after = resolve(id, stream)?;
        ready |= stream.is_some_and(|stream| stream.entries.has_any_after(after));
    }
    // Redis looks each key up twice.
    read.streams().for_each(|(key, _)| db.raise_if_missing(key));
    if !ready {
        let Some(timeout) = read.timeout else { return Ok(reply.null_array()) };
        // `$` and `+` mean what they did when the wait began.
        let mut words = Vec::from_iter(request.args().map(<[u8]>::to_vec));
        let first_id = locate(request).end;
        for ((key, id), word) in read.streams().zip(&mut words[first_id..]) {
            *word = resolve(id, stream_of(db.inspect(key)?))?.text().as_ref().to_vec();
        }
        db.wait_for(Wait { request: Some(OwnedRequest::new(&words)), ..read.wait(timeout) });
        return Ok(reply.null_array());
    }
    Ok(reply.map(|streams| {
        for (key, id) in read.streams() {
            if let Ok(Some(stream)) = db.inspect(key).map(stream_of)
                && let Ok(after) = resolve(id, Some(stream))
                && stream.entries.has_any_after(after)
            {
                let entries = stream.entries.after(after).take(read.count);
                streams.nested_field(key, |reply| write_entries(entries, reply));
            }
        }
    }))
}

/// The id to read after. `$` is the stream's last, and `+` is just before its last entry.
fn resolve(id: &[u8], stream: Option<&Stream>) -> Result<Id, CommandError> {
    let last_id = stream.map_or(Id::MIN, |stream| stream.entries.last_id);
    match id {
        b"$" => Ok(last_id),
        b"+" => Ok(stream.and_then(|it| it.entries.last()?.id.previous()).unwrap_or(last_id)),
        b">" => Err(NEW_NEEDS_GROUP),
        _ => ids::exact(id),
    }
}

/// Where the keys are. It steps over options just as [`Read::parse`] does.
pub fn locate(request: Request<'_>) -> Range<usize> {
    let mut args = Args::new(request, 1);
    while !args.keyword("STREAMS") {
        let options = [("COUNT", 1), ("BLOCK", 1), ("CLAIM", 1), ("GROUP", 2), ("NOACK", 0)];
        let Some((_, values)) = options.into_iter().find(|(name, _)| args.keyword(name)) else {
            return 0..0;
        };
        args.by_ref().take(values).for_each(drop);
    }
    let first = request.arg_count() - args.len();
    first..first + args.len() / 2
}

pub struct Read<'a> {
    /// The most entries from each stream.
    pub count: usize,
    pub timeout: Option<Duration>,
    /// A group, and a consumer in it.
    pub reader: Option<(&'a [u8], &'a [u8])>,
    pub no_ack: bool,
    /// How long a pending entry must have been idle to be claimed.
    pub claim: Option<i64>,
    keys_and_ids: Args<'a>,
}

impl<'a> Read<'a> {
    pub fn wait(&self, timeout: Duration) -> Wait {
        Wait::new(self.streams().map(|(key, _)| key), Kind::Stream, timeout)
    }

    pub fn parse(mut args: Args<'a>, grouped: bool, now: UnixMillis) -> Result<Self, CommandError> {
        let (mut count, mut timeout, mut reader, mut no_ack, mut claim) =
            (0, None, None, false, None);
        let needs_group = |option| match grouped {
            true => Ok(()),
            false => Err(CommandError::general(format_args!(
                "The {option} option is only supported by XREADGROUP. You called XREAD instead."
            ))),
        };
        while !(args.len() >= 2 && args.keyword("STREAMS")) {
            if args.keyword("COUNT") {
                count = args.integer()?;
            } else if args.keyword("BLOCK") {
                timeout = Some(timeout_millis(args.bytes()?, now)?);
            } else if args.len() >= 3 && args.keyword("GROUP") {
                needs_group("GROUP")?;
                reader = args.next().zip(args.next());
            } else if args.len() >= 2 && args.keyword("CLAIM") {
                needs_group("CLAIM")?;
                let min_idle = parse_i64(args.bytes()?).ok_or(BAD_MIN_IDLE)?;
                claim = Some((min_idle >= 0).then_some(min_idle).ok_or(NEGATIVE_MIN_IDLE)?);
            } else if args.keyword("NOACK") {
                needs_group("NOACK")?;
                no_ack = true;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        if args.len() % 2 == 1 {
            let (name, ids) =
                if grouped { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
            return Err(CommandError::general(format_args!(
                "Unbalanced '{name}' list of streams: for each stream key an ID{ids} must be specified."
            )));
        }
        Ok(Read { count: limit(count), timeout, reader, no_ack, claim, keys_and_ids: args })
    }

    /// Each key, with the text of its id.
    pub fn streams(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let all = self.keys_and_ids.clone();
        all.clone().zip(all.skip(self.keys_and_ids.len() / 2))
    }
}
