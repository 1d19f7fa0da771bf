//! A value as bytes, which Redis, Valkey and slotraft can turn back into a key.

use slotraft_proto::rdb::{Encoder, payload};
use slotraft_proto::time::UnixMillis;

use super::deadline::{self, TimeForm};
use crate::command::*;
use crate::config::Config;
use crate::keyspace::{Db, Event, Expiry};
use crate::table::Usage;
use crate::types;
use crate::value::Value;

const TAKEN: CommandError = CommandError::fixed("BUSYKEY Target key name already exists.");
const BAD_SEAL: CommandError =
    CommandError::fixed("ERR DUMP payload version or checksum are wrong");
const BAD_BODY: CommandError = CommandError::fixed("ERR Bad data format");
const BAD_TTL: CommandError = CommandError::fixed("ERR Invalid TTL value, must be >= 0");
const BAD_IDLE_TIME: CommandError = CommandError::fixed("ERR Invalid IDLETIME value, must be >= 0");
const BAD_FREQUENCY: CommandError =
    CommandError::fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");

pub const DUMP: Command = Command::new("dump", dump)
    .summary("Returns a key's value as bytes that RESTORE accepts.")
    .since("2.6.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key")]);

fn dump(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let compatibility = db.config().rdb_compatibility;
    let payload = db.get(args.bytes()?).map(|entry| entry.value().payload(compatibility));
    Ok(reply.bulk_or_null(payload.as_ref().map(Encoder::bytes)))
}

pub const RESTORE: Command = Command::new("restore", restore)
    .summary("Creates a key from the bytes that DUMP returned.")
    .since("2.6.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .keys(&[KeySpec::at(1, &[KeyUse::Ow, KeyUse::Update])])
    .args(&[
        Arg::key("key"),
        Arg::integer("ttl"),
        Arg::string("serialized-value"),
        Arg::token("REPLACE").optional(),
        Arg::token("ABSTTL").optional(),
        Arg::integer("seconds").after("IDLETIME").optional(),
        Arg::integer("frequency").after("FREQ").optional(),
    ]);

fn restore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    // A bad TTL is reported only after bad options and a taken name.
    let (ttl, payload) = (args.integer(), args.bytes()?);
    let (replaces, form, usage) = parse_options(args, db)?;
    if !replaces && db.peek(key).is_some() {
        return Err(TAKEN);
    }
    let deadline = match ttl? {
        ..0 => return Err(BAD_TTL),
        0 => None,
        ttl => Some(form.deadline(ttl, db.now()).ok_or_else(|| deadline::invalid_time("restore"))?),
    };
    let value = decode(payload, db.config())?;
    store(db, key, value, deadline, Event::Restore);
    db.set_usage(key, usage);
    Ok(reply.ok())
}

/// Whether to replace a key, how the TTL is stated, and the key's usage. As in Redis, only the option
/// that suits the eviction policy has an effect.
fn parse_options(mut args: Args<'_>, db: &Db<'_>) -> Result<(bool, TimeForm, Usage), CommandError> {
    let (mut replaces, mut form, mut usage) = (false, TimeForm::Millis, Usage::at(db.now()));
    let counts_uses = db.config().maxmemory_policy.counts_uses();
    let (mut has_idle_time, mut has_frequency) = (false, false);
    while !args.is_empty() {
        if args.keyword("ABSTTL") {
            form = TimeForm::UnixMillis;
        } else if !has_frequency && args.flag("IDLETIME", &mut has_idle_time) {
            let seconds = u64::try_from(args.integer()?).map_err(|_| BAD_IDLE_TIME)?;
            if !counts_uses {
                usage = Usage::idle_for(seconds, db.now());
            }
        } else if !has_idle_time && args.flag("FREQ", &mut has_frequency) {
            let count = u8::try_from(args.integer()?).map_err(|_| BAD_FREQUENCY)?;
            if counts_uses {
                usage = Usage::counted(count, db.now());
            }
        } else if !args.flag("REPLACE", &mut replaces) {
            return Err(CommandError::SYNTAX);
        }
    }
    Ok((replaces, form, usage))
}

/// Replaces a key, and logs that as one `RESTORE`, or as `DEL` if the value is empty or already due.
/// The payload is our own, since Redis could not replay one of Valkey's, nor Valkey one of Redis's.
pub fn store(
    db: &mut Db<'_>,
    key: &[u8],
    value: Value,
    deadline: Option<UnixMillis>,
    event: Event,
) {
    if value.borrow().is_spent() || deadline.is_some_and(|deadline| db.is_due(deadline)) {
        return deadline::delete(db, key);
    }
    let payload = db.is_recording().then(|| value.borrow().payload(db.config().rdb_compatibility));
    db.put(key, value, deadline.map_or(Expiry::Never, Expiry::At), event);
    if let Some(payload) = payload {
        let time = deadline.map_or(0, |deadline| deadline.0).to_string();
        db.log_as(&[b"RESTORE", key, time.as_bytes(), payload.bytes(), b"REPLACE", b"ABSTTL"]);
    }
}

/// As in Redis, an empty collection is refused, and bytes after the value are ignored.
fn decode(payload: &[u8], config: &Config) -> Result<Value, CommandError> {
    let read = payload::read(payload, |value_type, source| types::load(value_type, source, config));
    match read.ok_or(BAD_SEAL)? {
        Ok(value) if !value.borrow().is_spent() => Ok(value),
        Err(error) if error.is_unsupported => {
            Err(CommandError::new(format!("{BAD_BODY}: it is {}", error.cause)))
        }
        _ => Err(BAD_BODY),
    }
}
