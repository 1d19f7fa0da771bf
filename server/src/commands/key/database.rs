//! Listing, counting and deleting all of a database's keys.
//!
//! These commands name no key, so they run as the roamer. `SCAN` holds one slot at a time; the others
//! hold every slot, and so see or change the keyspace at one instant.

use slotraft_proto::glob;

use crate::command::*;
use crate::keyspace::Db;
use crate::table::Entry;

const INVALID_CURSOR: CommandError = CommandError::fixed("ERR invalid cursor");
const ONLY_FOR_HSCAN: CommandError =
    CommandError::fixed("ERR NOVALUES option can only be used in HSCAN");

const DEFAULT_SCAN_COUNT: usize = 10;
const PATTERN: Arg = Arg::new("pattern", ArgKind::Pattern);
const FLUSH_TYPE: Arg =
    Arg::one_of("flush-type", &[Arg::token("ASYNC"), Arg::token("SYNC")]).optional();

pub const KEYS: Command = Command::new("keys", keys)
    .summary("Lists, in one reply, every key that fits a glob pattern.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "nondeterministic_output_order"])
    .args(&[PATTERN]);

fn keys(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let pattern = args.bytes()?;
    Ok(reply.array(|items| {
        db.for_each(|entry| {
            if glob::matches(pattern, entry.key()) {
                items.item().bulk(entry.key());
            }
        });
    }))
}

pub const SCAN: Command = Command::new("scan", scan)
    .summary("Lists some keys, with a cursor from which to list more.")
    .since("2.8.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
    .args(&[
        Arg::integer("cursor"),
        PATTERN.after("MATCH").optional(),
        Arg::integer("count").after("COUNT").optional(),
        Arg::string("type").after("TYPE").optional(),
    ]);

fn scan(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let cursor = str::from_utf8(args.bytes()?).ok().and_then(|text| text.parse().ok());
    let cursor = cursor.ok_or(INVALID_CURSOR)?;
    let options = ScanOptions::parse(args)?;
    // The next cursor comes first in the reply, but is known last.
    let mut page = vec![];
    let next = db.scan(cursor, options.count, |entry| {
        if options.select(entry) {
            page.push(entry.key().to_vec());
        }
    });
    Ok(reply.array(|items| {
        items.item().bulk(itoa::Buffer::new().format(next));
        items.item().bulks(page);
    }))
}

struct ScanOptions<'a> {
    count: usize,
    pattern: Option<&'a [u8]>,
    type_name: Option<&'a [u8]>,
}

impl<'a> ScanOptions<'a> {
    fn parse(mut args: Args<'a>) -> Result<Self, CommandError> {
        let mut options = ScanOptions { count: DEFAULT_SCAN_COUNT, pattern: None, type_name: None };
        loop {
            if args.keyword("COUNT") {
                let count = usize::try_from(args.integer()?).ok().filter(|&count| count > 0);
                options.count = count.ok_or(CommandError::SYNTAX)?;
            } else if args.keyword("MATCH") {
                options.pattern = Some(args.bytes()?);
            } else if args.keyword("TYPE") {
                options.type_name = Some(args.bytes()?);
            } else if args.keyword("NOVALUES") {
                return Err(ONLY_FOR_HSCAN);
            } else {
                return args.end().map(|()| options);
            }
        }
    }

    fn select(&self, entry: &Entry) -> bool {
        let type_name = entry.value().kind().name().as_bytes();
        self.type_name.is_none_or(|wanted| wanted.eq_ignore_ascii_case(type_name))
            && self.pattern.is_none_or(|pattern| glob::matches(pattern, entry.key()))
    }
}

pub const DBSIZE: Command = Command::new("dbsize", dbsize)
    .summary("Counts the keys in the selected database.")
    .arity(Arity::Exactly(1))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Keyspace])
    .tips(&["request_policy:all_shards", "response_policy:agg_sum"]);

fn dbsize(db: &mut Db<'_>, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.key_count()))
}

pub const FLUSHDB: Command = Command::new("flushdb", flushdb)
    .summary("Deletes every key in the selected database.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
    .args(&[FLUSH_TYPE]);

fn flushdb(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_flush_type(args)?;
    db.flush();
    Ok(reply.ok())
}

pub const FLUSHALL: Command = Command::new("flushall", flushall)
    .summary("Deletes every key in every database.")
    .arity(Arity::AtLeast(1))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
    .args(&[FLUSH_TYPE]);

fn flushall(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    check_flush_type(args)?;
    db.flush_all();
    Ok(reply.ok())
}

/// Both types do the same: the keys go at once, and their memory in the background.
fn check_flush_type(mut args: Args<'_>) -> Result<(), CommandError> {
    if !args.keyword("ASYNC") {
        args.keyword("SYNC");
    }
    args.end()
}
