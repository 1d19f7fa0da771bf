//! `XGROUP`: creating and removing groups and consumers, and moving a group's position.

use super::effects::log_position;
use super::idempotence::create_if_unusual;
use super::{CONSUMER, GROUP, KEY, edit, ids, no_group, stream_of};
use crate::command::*;
use crate::keyspace::{Db, Event, Mode};
use crate::types::stream::{Entries, Group, Id, Stream};

const NEEDS_KEY: CommandError = CommandError::fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);
const TAKEN: CommandError = CommandError::fixed("BUSYGROUP Consumer Group name already exists");
const BAD_ENTRIES_READ: CommandError =
    CommandError::fixed("ERR value for ENTRIESREAD must be positive or -1");

const START: Arg = Arg::one_of("id-selector", &[Arg::string("id"), Arg::token("$")]);
const ENTRIES_READ: Arg = Arg::integer("entries-read").after("ENTRIESREAD").optional();

pub const XGROUP: Command = Command::container(
    "xgroup",
    &[
        CREATE,
        SETID,
        DESTROY,
        CREATECONSUMER,
        DELCONSUMER,
        Command::help("xgroup|help").acl(&[Acl::Stream]),
    ],
)
.summary("Manages a stream's consumer groups.")
.since("5.0.0");

const CREATE: Command = Command::new("xgroup|create", create)
    .summary("Creates a group that reads the entries after an id.")
    .since("5.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(2, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[KEY, GROUP, START, Arg::token("MKSTREAM").optional(), ENTRIES_READ]);

fn create(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, start) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let options = Options::parse(db, args.clone(), true)?;
    if db.inspect::<Stream>(key)?.is_none() && !options.creates_stream {
        return Err(NEEDS_KEY);
    } else if args.len() > 3 {
        return Err(args.too_many());
    } else if start == b"$" || ids::exact(start).is_ok() {
        create_if_unusual(db, key);
    }
    let position =
        edit(db, key, Event::XGroupCreate, |Stream { entries, groups, .. }, changes| {
            let (id, entries_read) = options.position(start, ids::exact, entries)?;
            if groups.contains_key(name) {
                return Err(TAKEN);
            }
            groups.insert(name.into(), Group::new(id, entries_read));
            *changes = 1;
            Ok((id, entries_read))
        })?;
    log_position(db, [b"CREATE", key, name], position, Some(b"MKSTREAM"));
    Ok(reply.ok())
}

const SETID: Command = Command::new("xgroup|setid", setid)
    .summary("Sets the id after which a group reads on.")
    .since("5.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(2, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[KEY, GROUP, START, ENTRIES_READ]);

fn setid(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, start) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let options = Options::parse(db, args.clone(), false)?;
    let position = edit_group(db, key, name, Event::XGroupSetId, |group, entries, changes| {
        if args.len() > 2 {
            return Err(args.too_many());
        }
        (group.last_id, group.entries_read) = options.position(start, ids::position, entries)?;
        *changes = 1;
        Ok((group.last_id, group.entries_read))
    })?;
    log_position(db, [b"SETID", key, name], position, None);
    Ok(reply.ok())
}

const DESTROY: Command = Command::new("xgroup|destroy", destroy)
    .summary("Removes a group, with its consumers and pending entries.")
    .since("5.0.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(2, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[KEY, GROUP]);

fn destroy(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    stream_of(db.inspect(key)?).ok_or(NEEDS_KEY)?;
    edit(db, key, Event::XGroupDestroy, |stream, removed| {
        *removed = stream.groups.remove(name).is_some().into();
        Ok(reply.count(*removed))
    })
}

const CREATECONSUMER: Command = Command::new("xgroup|createconsumer", createconsumer)
    .summary("Adds a consumer to a group, unless it has one of that name.")
    .since("6.2.0")
    .arity(Arity::Exactly(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(2, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[KEY, GROUP, CONSUMER]);

fn createconsumer(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, consumer, now) = (args.bytes()?, args.bytes()?, args.bytes()?, db.now());
    edit_group(db, key, name, Event::XGroupCreateConsumer, |group, _, created| {
        *created = (group.consumer(consumer).is_none() && group.see(consumer, now)).into();
        Ok(reply.count(*created))
    })
}

const DELCONSUMER: Command = Command::new("xgroup|delconsumer", delconsumer)
    .summary("Removes a consumer from a group, and counts the pending entries that go with it.")
    .since("5.0.0")
    .arity(Arity::Exactly(5))
    .flags(&[Flag::Write])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(2, &[KeyUse::Rw, KeyUse::Delete])])
    .args(&[KEY, GROUP, CONSUMER]);

fn delconsumer(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, consumer) = (args.bytes()?, args.bytes()?, args.bytes()?);
    edit_group(db, key, name, Event::XGroupDelConsumer, |group, _, changes| {
        let pending = group.remove_consumer(consumer);
        *changes = pending.is_some().into();
        Ok(reply.count(pending.unwrap_or(0)))
    })
}

fn edit_group<R>(
    db: &mut Db<'_>,
    key: &[u8],
    name: &[u8],
    event: Event,
    change: impl FnOnce(&mut Group, &Entries, &mut usize) -> Result<R, CommandError>,
) -> Result<R, CommandError> {
    stream_of(db.inspect(key)?).ok_or(NEEDS_KEY)?;
    edit(db, key, event, |Stream { entries, groups, .. }, changes| {
        change(groups.get_mut(name).ok_or_else(|| no_group(key, name))?, entries, changes)
    })
}

struct Options {
    creates_stream: bool,
    entries_read: Option<i64>,
    /// The log states what a group's counter became, which reading may have taken past the stream's.
    is_replay: bool,
}

impl Options {
    fn parse(db: &Db<'_>, mut args: Args<'_>, may_create: bool) -> Result<Options, CommandError> {
        let (mut creates_stream, mut entries_read) = (false, None);
        while !args.is_empty() {
            if may_create && args.keyword("MKSTREAM") {
                creates_stream = true;
            } else if args.len() >= 2 && args.keyword("ENTRIESREAD") {
                entries_read = match args.integer()? {
                    ..-1 => return Err(BAD_ENTRIES_READ),
                    -1 => None,
                    read => Some(read),
                };
            } else {
                return Err(args.too_many());
            }
        }
        Ok(Options { creates_stream, entries_read, is_replay: matches!(db.mode(), Mode::Replay) })
    }

    fn position(
        &self,
        start: &[u8],
        parse: fn(&[u8]) -> Result<Id, CommandError>,
        entries: &Entries,
    ) -> Result<(Id, Option<i64>), CommandError> {
        let id = if start == b"$" { entries.last_id } else { parse(start)? };
        let most = if self.is_replay || entries.added < 0 { i64::MAX } else { entries.added };
        Ok((id, self.entries_read.map(|read| read.min(most))))
    }
}
