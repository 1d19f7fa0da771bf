//! Looking at how a value is stored and used. Looking is not a use.

use slotraft_proto::number::parse_i64;

use crate::command::*;
use crate::keyspace::Db;
use crate::table::Entry;
use crate::value::{Packing, ValueRef};

/// The most bytes of key and string that Redis keeps in one allocation with their header.
const MAX_EMBEDDED: usize = 41;

const NO_FREQUENCY: CommandError = CommandError::fixed(
    "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that \
     when switching between policies at runtime LRU and LFU data will take some time to adjust.",
);
const NO_IDLE_TIME: CommandError = CommandError::fixed(
    "ERR An LFU maxmemory policy is selected, idle time not tracked. Please note that when \
     switching between policies at runtime LRU and LFU data will take some time to adjust.",
);

pub const OBJECT: Command =
    Command::container("object", &[ENCODING, FREQ, IDLETIME, REFCOUNT, HELP])
        .summary("Looks at how values are stored and used.")
        .since("2.2.3");

const HELP: Command = Command::help("object|help").since("6.2.0").acl(&[Acl::Keyspace]);
const KEY_SPEC: &[KeySpec] = &[KeySpec::at(2, &[KeyUse::Ro])];
const KEY_ARG: &[Arg] = &[Arg::key("key")];

const fn about_key(name: &'static str, handler: DataHandler) -> Command {
    Command::new(name, handler)
        .since("2.2.3")
        .arity(Arity::Exactly(3))
        .flags(&[Flag::ReadOnly])
        .acl(&[Acl::Keyspace])
        .keys(KEY_SPEC)
        .tips(&["nondeterministic_output"])
        .args(KEY_ARG)
}

const ENCODING: Command = about_key("object|encoding", encoding)
    .summary("Names the form that a value is stored in, with the name that Redis has for it.");

fn encoding(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(db.examine(args.bytes()?).map(encoding_of)))
}

pub fn encoding_of(entry: &Entry) -> &'static str {
    match entry.value() {
        ValueRef::String(_) if entry.is_edited() => "raw",
        ValueRef::String(bytes) if parse_i64(bytes).is_some() => "int",
        ValueRef::String(bytes) if entry.key().len() + bytes.len() <= MAX_EMBEDDED => "embstr",
        ValueRef::String(_) => "raw",
        ValueRef::Packed(Packing::IntSet, _) => "intset",
        ValueRef::Packed(Packing::TimedHash, _) => "listpackex",
        ValueRef::Packed(..) => "listpack",
        ValueRef::Large(large) => large.encoding(),
    }
}

const FREQ: Command = about_key("object|freq", frequency)
    .summary("Returns the counter by which an LFU policy judges how often a key is used.")
    .since("4.0.0");

fn frequency(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (config, now) = (db.config(), db.now());
    match db.examine(args.bytes()?).map(Entry::usage) {
        None => Ok(reply.null()),
        Some(_) if !config.maxmemory_policy.counts_uses() => Err(NO_FREQUENCY),
        Some(usage) => Ok(reply.count(usage.frequency(now, config.lfu_decay_time).into())),
    }
}

const IDLETIME: Command = about_key("object|idletime", idle_time)
    .summary("Returns the seconds since a key was last used or, under an LRM policy, changed.");

fn idle_time(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (config, now) = (db.config(), db.now());
    match db.examine(args.bytes()?).map(Entry::usage) {
        None => Ok(reply.null()),
        Some(_) if config.maxmemory_policy.counts_uses() => Err(NO_IDLE_TIME),
        Some(usage) => Ok(reply.integer(usage.idle(now).as_secs() as i64)),
    }
}

const REFCOUNT: Command = about_key("object|refcount", reference_count)
    .summary("Counts the keys that share a key's value, which is one: no value is shared.");

fn reference_count(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(if db.examine(args.bytes()?).is_some() { reply.count(1) } else { reply.null() })
}
