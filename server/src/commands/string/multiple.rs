//! Reading and storing several strings at one instant. Each write is one command in the log, so a
//! replica never shows part of it.

use super::options::{Options, TIME_OR_KEEPTTL};
use super::string_of;
use crate::command::*;
use crate::keyspace::{Db, Event, Expiry};

const BAD_KEY_COUNT: CommandError = CommandError::fixed("ERR invalid numkeys value");
const TOO_FEW_PAIRS: CommandError = CommandError::fixed("ERR wrong number of key-value pairs");

const PAIRS: Arg = Arg::block("data", &[Arg::key("key"), Arg::string("value")]).multiple();

pub const MGET: Command = Command::new("mget", mget)
    .summary("Returns the strings that several keys hold, with a null for each that holds none.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::from(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["request_policy:multi_shard"])
    .args(&[Arg::key("key").multiple()]);

fn mget(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.array(|items| {
        for key in args {
            items.item().bulk_or_null(string_of(db.get(key)).unwrap_or(None));
        }
    }))
}

pub const MSET: Command = Command::new("mset", mset)
    .summary("Stores several strings at once.")
    .since("1.0.1")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::from(1, &[KeyUse::Ow, KeyUse::Update]).step(2)])
    .tips(&["request_policy:multi_shard", "response_policy:all_succeeded"])
    .args(&[PAIRS]);

fn mset(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Pairs::all(args, MSET.name)?.set(db, Expiry::Never);
    Ok(reply.ok())
}

pub const MSETNX: Command = Command::new("msetnx", msetnx)
    .summary("Stores several strings at once, or none if any of the keys exists.")
    .since("1.0.1")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::from(1, &[KeyUse::Ow, KeyUse::Insert]).step(2)])
    .args(&[PAIRS]);

fn msetnx(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let pairs = Pairs::all(args, MSETNX.name)?;
    let all_new = pairs.keys().all(|key| db.peek(key).is_none());
    if all_new {
        pairs.set(db, Expiry::Never);
    }
    Ok(reply.integer(all_new.into()))
}

pub const MSETEX: Command = Command::new("msetex", msetex)
    .summary("Stores several strings at once, under one condition and with one deadline.")
    .since("8.4.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::String])
    .keys(&[KeySpec::counted(1, &[KeyUse::Ow, KeyUse::Update]).step(2)])
    .tips(&["request_policy:multi_shard", "response_policy:all_succeeded"])
    .args(&[
        Arg::integer("numkeys"),
        PAIRS,
        Arg::one_of("condition", &[Arg::token("NX"), Arg::token("XX")]).optional(),
        TIME_OR_KEEPTTL,
    ]);

fn msetex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let pairs = Pairs::counted(&mut args)?;
    let options = Options::parse(args)?;
    if options.get || options.comparison.is_some() {
        return Err(CommandError::SYNTAX);
    }
    let expiry = options.replacing_expiry(db.now(), MSETEX.name)?;
    if let Some(wanted) = options.must_exist
        && pairs.keys().any(|key| db.peek(key).is_some() != wanted)
    {
        return Ok(reply.integer(0));
    }
    match expiry {
        Expiry::Never | Expiry::Keep => pairs.set(db, expiry),
        Expiry::At(deadline) if db.is_due(deadline) => {
            // Unlike `SET`, Redis stores these and lets them expire, which shows in its events.
            for (key, value) in pairs.iter() {
                set_timed(db, key, value, Expiry::Never);
                db.remove(key, Event::Expired);
            }
            db.log_as(&Vec::from_iter([&b"DEL"[..]].into_iter().chain(pairs.keys())));
        }
        Expiry::At(deadline) => {
            pairs.iter().for_each(|(key, value)| set_timed(db, key, value, expiry));
            let (mut count, mut time) = (itoa::Buffer::new(), itoa::Buffer::new());
            let mut entry = vec![b"MSETEX", count.format(pairs.count).as_bytes()];
            entry.extend(pairs.words());
            entry.extend([b"PXAT", time.format(deadline.0).as_bytes()]);
            db.log_as(&entry);
        }
    }
    Ok(reply.integer(1))
}

/// Here Redis raises `expire` before `set`.
fn set_timed(db: &mut Db<'_>, key: &[u8], value: &[u8], expiry: Expiry) {
    db.set(key, value, expiry, Event::Expire);
    db.raise(Event::Set, key);
}

/// Keys and values in turn, at the start of `args`.
struct Pairs<'a> {
    args: Args<'a>,
    count: usize,
}

impl<'a> Pairs<'a> {
    fn all(args: Args<'a>, command: &str) -> Result<Pairs<'a>, CommandError> {
        if !args.len().is_multiple_of(2) {
            return Err(CommandError::arity(command));
        }
        Ok(Pairs { count: args.len() / 2, args })
    }

    /// Takes a count and that many pairs.
    fn counted(args: &mut Args<'a>) -> Result<Pairs<'a>, CommandError> {
        let count = args.integer().ok().filter(|count| (1..=i32::MAX.into()).contains(count));
        let pairs = Pairs { count: count.ok_or(BAD_KEY_COUNT)? as usize, args: args.clone() };
        args.nth(2 * pairs.count - 1).ok_or(TOO_FEW_PAIRS)?;
        Ok(pairs)
    }

    fn words(&self) -> impl Iterator<Item = &'a [u8]> {
        self.args.clone().take(2 * self.count)
    }

    fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.words().step_by(2)
    }

    fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut words = self.words();
        std::iter::from_fn(move || words.next().zip(words.next()))
    }

    fn set(&self, db: &mut Db<'_>, expiry: Expiry) {
        self.iter().for_each(|(key, value)| db.set(key, value, expiry, Event::Set));
    }
}
