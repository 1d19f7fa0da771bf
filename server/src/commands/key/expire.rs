//! Setting and dropping a key's deadline.

use slotraft_proto::time::UnixMillis;

use super::deadline::{self, TimeForm};
use crate::command::*;
use crate::keyspace::Db;

const NX_WITH_OTHERS: CommandError =
    CommandError::fixed("ERR NX and XX, GT or LT options at the same time are not compatible");
const GT_WITH_LT: CommandError =
    CommandError::fixed("ERR GT and LT options at the same time are not compatible");

pub const CONDITION: Arg = Arg::one_of(
    "condition",
    &[Arg::token("NX"), Arg::token("XX"), Arg::token("GT"), Arg::token("LT")],
)
.optional();

pub const EXPIRE: Command = Command::new("expire", expire)
    .summary("Makes a key expire after a number of seconds.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("seconds"), CONDITION]);

fn expire(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadline(db, args, reply, TimeForm::Seconds, EXPIRE.name)
}

pub const PEXPIRE: Command = Command::new("pexpire", pexpire)
    .summary("Makes a key expire after a number of milliseconds.")
    .since("2.6.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("milliseconds"), CONDITION]);

fn pexpire(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadline(db, args, reply, TimeForm::Millis, PEXPIRE.name)
}

pub const EXPIREAT: Command = Command::new("expireat", expireat)
    .summary("Makes a key expire at a Unix time in seconds.")
    .since("1.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::new("unix-time-seconds", ArgKind::UnixTime), CONDITION]);

fn expireat(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadline(db, args, reply, TimeForm::UnixSeconds, EXPIREAT.name)
}

pub const PEXPIREAT: Command = Command::new("pexpireat", pexpireat)
    .summary("Makes a key expire at a Unix time in milliseconds.")
    .since("2.6.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::new("unix-time-milliseconds", ArgKind::UnixTime), CONDITION]);

fn pexpireat(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadline(db, args, reply, TimeForm::UnixMillis, PEXPIREAT.name)
}

fn set_deadline(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    form: TimeForm,
    command: &str,
) -> Outcome {
    let (key, time) = (args.bytes()?, args.integer());
    // Redis reports a bad option before a bad time.
    let conditions = Conditions::parse(args)?;
    let new = form.deadline(time?, db.now()).ok_or_else(|| deadline::invalid_time(command))?;
    let allowed = db.peek(key).is_some_and(|entry| conditions.allow(entry.deadline(), new));
    if allowed {
        deadline::expire_at(db, key, new);
    }
    Ok(reply.integer(allowed.into()))
}

/// Not an enum, since `XX` goes with `GT` or `LT`.
#[derive(Default)]
struct Conditions {
    nx: bool,
    xx: bool,
    gt: bool,
    lt: bool,
}

impl Conditions {
    fn parse(mut args: Args<'_>) -> Result<Conditions, CommandError> {
        let mut given = Conditions::default();
        while !args.is_empty() {
            if args.keyword("NX") {
                given.nx = true;
            } else if args.keyword("XX") {
                given.xx = true;
            } else if args.keyword("GT") {
                given.gt = true;
            } else if args.keyword("LT") {
                given.lt = true;
            } else {
                let option = String::from_utf8_lossy(args.bytes()?);
                return Err(CommandError::general(format_args!("Unsupported option {option}")));
            }
        }
        if given.nx && (given.xx || given.gt || given.lt) {
            Err(NX_WITH_OTHERS)
        } else if given.gt && given.lt {
            Err(GT_WITH_LT)
        } else {
            Ok(given)
        }
    }

    fn allow(&self, old: Option<UnixMillis>, new: UnixMillis) -> bool {
        match old {
            // No deadline counts as later than any.
            None => !self.xx && !self.gt,
            Some(old) => !self.nx && (!self.gt || new > old) && (!self.lt || new < old),
        }
    }
}

pub const PERSIST: Command = Command::new("persist", persist)
    .summary("Drops a key's deadline, so that it does not expire.")
    .since("2.2.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key")]);

fn persist(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.integer(deadline::clear(db, args.bytes()?).into()))
}
