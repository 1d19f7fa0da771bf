//! Adding entries, and setting the counters that their ids follow from.

use slotraft_proto::time::UnixMillis;

use super::effects::log;
use super::idempotence::{ORIGIN, Origin, create_if_unusual};
use super::trim::{ExactTrim, REFERENCES, TRIM, TrimOptions};
use super::{KEY, NO_KEY, edit, ids, stream_of};
use crate::command::*;
use crate::keyspace::{Db, Event, Mode};
use crate::types::stream::{Id, IdText, MAX_SIZE, Stream};

const ZERO_ID: CommandError =
    CommandError::fixed("ERR The ID specified in XADD must be greater than 0-0");
const OLD_ID: CommandError = CommandError::fixed(
    "ERR The ID specified in XADD is equal or smaller than the target stream top item",
);
const NO_IDS_LEFT: CommandError = CommandError::fixed(
    "ERR The stream has exhausted the last possible ID, unable to add more items",
);
const TOO_LARGE: CommandError = CommandError::fixed("ERR Elements are too large to be stored");
const ID_WITH_ORIGIN: CommandError =
    CommandError::fixed("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs");
const NEGATIVE_ADDED: CommandError = CommandError::fixed("ERR entries_added must be positive");
const TOO_FEW_ADDED: CommandError = CommandError::fixed(
    "ERR The entries_added specified in XSETID is smaller than the target stream length",
);

/// The id that a duplicate has in the log. The clock never gives it.
const NOT_NEW: Id = Id { ms: 0, seq: 1 };

/// The most that a listpack adds to an element's bytes.
const ELEMENT_OVERHEAD: usize = 10;

pub const XADD: Command = Command::new("xadd", xadd)
    .summary("Appends an entry to a stream, and may trim it.")
    .since("5.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .tips(&["nondeterministic_output"])
    .args(&[
        KEY,
        Arg::token("NOMKSTREAM").optional(),
        REFERENCES,
        ORIGIN,
        TRIM.optional(),
        Arg::one_of("id-selector", &[Arg::token("*"), Arg::string("id")]),
        Arg::block("data", &[Arg::string("field"), Arg::string("value")]).multiple(),
    ]);

fn xadd(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, config, now) = (args.bytes()?, db.config(), db.now());
    let (mut options, mut creates, mut origin) = (TrimOptions::default(), true, None);
    let wanted = loop {
        if args.keyword("*") || args.is_empty() {
            break NewId::Clock;
        } else if args.keyword("NOMKSTREAM") {
            creates = false;
        } else if !options.take(&mut args)? && !Origin::take(&mut args, &mut origin)? {
            break NewId::parse(args.bytes()?)?;
        }
    };
    // The log gives both.
    if origin.is_some() && wanted != NewId::Clock && !matches!(db.mode(), Mode::Replay) {
        return Err(ID_WITH_ORIGIN);
    }
    let (trim, fields) = (options.finish(db)?, args);
    if fields.is_empty() || fields.len() % 2 == 1 {
        return Err(CommandError::arity("xadd"));
    } else if wanted == NewId::Given(Id::MIN) {
        return Err(ZERO_ID);
    } else if !creates && db.inspect::<Stream>(key)?.is_none() {
        return Ok(reply.null());
    } else if fields.clone().map(|field| field.len() + ELEMENT_OVERHEAD).sum::<usize>() > MAX_SIZE {
        return Err(TOO_LARGE);
    }
    let message = origin.map(|origin| origin.message(fields.clone()));
    let origin = origin.map(|origin| origin.producer).zip(message.as_deref());
    let log_entry = |db: &mut Db<'_>, id: IdText, exact: Option<ExactTrim>| {
        let origin =
            origin.into_iter().flat_map(|(producer, message)| [b"IDMP", producer, message]);
        let options = origin.chain(exact.iter().flat_map(ExactTrim::words));
        let head = [b"XADD", key].into_iter().chain(options).chain([id.as_ref()]);
        log(db, head.chain(fields.clone().map(|field| -> &[u8] { field })));
    };
    if let Some(origin) = origin
        && let Some(id) = turn_away_duplicate(db, key, origin, wanted)?
    {
        log_entry(db, NOT_NEW.text(), None);
        return Ok(reply.bulk(id.text()));
    }
    let created = create_if_unusual(db, key);
    let (id, exact) = edit(db, key, Event::XAdd, |stream, changes| {
        let id = wanted.after(stream.entries.last_id, now)?;
        stream.entries.push(id, fields.clone(), config);
        stream.note_message(origin, id, now);
        *changes = 1;
        Ok((id.text(), trim.and_then(|trim| ExactTrim::of(trim, stream.trim(trim)))))
    })?;
    if exact.is_some() {
        db.raise(Event::XTrim, key);
    }
    if wanted == NewId::Clock || trim.is_some() || created {
        log_entry(db, id, exact);
    }
    Ok(reply.bulk(id))
}

/// Counts a message that has already become an entry, and returns that entry's id. Replay tells such a
/// message by its id, and not by what this node remembers.
fn turn_away_duplicate(
    db: &mut Db<'_>,
    key: &[u8],
    (producer, message): (&[u8], &[u8]),
    wanted: NewId,
) -> Result<Option<Id>, CommandError> {
    let now = db.now();
    edit(db, key, Event::Unnamed, |stream, changes| {
        let earlier = match wanted {
            NewId::Given(id) => (id == NOT_NEW).then_some(id),
            _ => stream.producers.as_ref().and_then(|it| it.find(producer, message, now)),
        };
        if earlier.is_some() {
            let producers = stream.producers_mut();
            (producers.duplicates, *changes) = (producers.duplicates.wrapping_add(1), 1);
        }
        Ok(earlier)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NewId {
    Clock,
    /// The next one of this millisecond.
    Within(u64),
    Given(Id),
}

impl NewId {
    fn parse(text: &[u8]) -> Result<NewId, CommandError> {
        match text.strip_suffix(b"-*") {
            Some(ms) if !ms.contains(&b'-') => Ok(NewId::Within(ids::exact(ms)?.ms)),
            _ => ids::exact(text).map(NewId::Given),
        }
    }

    fn after(self, last: Id, now: UnixMillis) -> Result<Id, CommandError> {
        let next = last.next().ok_or(NO_IDS_LEFT)?;
        match self {
            NewId::Clock => Ok(next.max(Id { ms: now.0 as u64, seq: 0 })),
            NewId::Within(ms) if ms >= next.ms => Ok(next.max(Id { ms, seq: 0 })),
            NewId::Given(id) if id >= next => Ok(id),
            _ => Err(OLD_ID),
        }
    }
}

pub const XSETID: Command = Command::new("xsetid", xsetid)
    .summary("Sets a stream's last id, and the counters that the lag of its groups follows from.")
    .since("5.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[
        KEY,
        Arg::string("last-id"),
        Arg::integer("entries-added").after("ENTRIESADDED").optional(),
        Arg::string("max-deleted-id").after("MAXDELETEDID").optional(),
    ]);

fn xsetid(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, id) = (args.bytes()?, ids::exact(args.bytes()?)?);
    let too_small = |than| {
        CommandError::general(format_args!("The ID specified in XSETID is smaller than {than}"))
    };
    let (mut added, mut max_deleted) = (None, Id::MIN);
    while !args.is_empty() {
        if args.keyword("ENTRIESADDED") {
            added = Some(Some(args.integer()?).filter(|&added| added >= 0).ok_or(NEGATIVE_ADDED)?);
        } else if args.keyword("MAXDELETEDID") {
            max_deleted = ids::exact(args.bytes()?)?;
            if id < max_deleted {
                return Err(too_small("the provided max_deleted_entry_id"));
            }
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let entries = &stream_of(db.inspect(key)?).ok_or(NO_KEY)?.entries;
    if id < entries.max_deleted {
        return Err(too_small("current max_deleted_entry_id"));
    } else if entries.has_any_after(id) {
        return Err(too_small("the target stream top item"));
    } else if added.is_some_and(|added| added < entries.len() as i64) {
        return Err(TOO_FEW_ADDED);
    }
    edit(db, key, Event::XSetId, |Stream { entries, .. }, changes| {
        (entries.last_id, entries.added, *changes) = (id, added.unwrap_or(entries.added), 1);
        if max_deleted != Id::MIN {
            entries.max_deleted = max_deleted;
        }
        Ok(reply.ok())
    })
}
