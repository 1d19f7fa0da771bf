//! Handing pending entries to another consumer. One whose entry has been deleted stops being pending.

use slotraft_proto::number::parse_i64;
use slotraft_proto::time::UnixMillis;

use super::effects::Visit;
use super::{CONSUMER, COUNT, GROUP, KEY, edit, ids, no_key_or_group, write_entries};
use crate::command::*;
use crate::keyspace::{Db, Event, Mode};
use crate::types::stream::{Delivery, Entries, Group, Id, Stream};

const BAD_COUNT: CommandError = CommandError::fixed("ERR COUNT must be > 0");

const DEFAULT_COUNT: i64 = 100;
const MAX_COUNT: i64 = i64::MAX / 16;
/// `XAUTOCLAIM` looks at no more pending entries than this for each that it is asked for.
const ATTEMPTS: i64 = 10;

const MIN_IDLE: Arg = Arg::string("min-idle-time");
const JUSTID: Arg = Arg::token("JUSTID").optional();

pub const XCLAIM: Command = Command::new("xclaim", xclaim)
    .summary("Gives pending entries to a consumer, if they have been idle long enough.")
    .since("5.0.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .tips(&["nondeterministic_output"])
    .args(&[
        KEY,
        GROUP,
        CONSUMER,
        MIN_IDLE,
        Arg::string("id").multiple(),
        Arg::integer("ms").after("IDLE").optional(),
        Arg::new("unix-time-milliseconds", ArgKind::UnixTime).after("TIME").optional(),
        Arg::integer("count").after("RETRYCOUNT").optional(),
        Arg::token("FORCE").optional(),
        JUSTID,
        Arg::string("lastid").after("LASTID").optional(),
    ]);

fn xclaim(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, now) = (args.bytes()?, args.bytes()?, db.now());
    let mut visit = Visit::new(key, name, args.bytes()?, now);
    // The primary's clock may be ahead of this one.
    let latest = if matches!(db.mode(), Mode::Replay) { i64::MAX } else { now.0 };
    db.raise_if_missing(key);
    let replied = edit(db, key, Event::Unnamed, |Stream { entries, groups, .. }, changes| {
        let group = groups.get_mut(name).ok_or_else(|| no_key_or_group(key, name, ""))?;
        let mut claim = Claim::new(integer(&mut args, "min-idle-time", "XCLAIM")?, now);
        let ids = args.clone().map_while(|text| ids::exact(text).ok());
        args.by_ref().take(ids.clone().count()).for_each(drop);
        let last_id = claim.take_options(args)?;
        if !(0..=latest).contains(&claim.time.0) {
            claim.time = now;
        }
        if last_id > group.last_id {
            group.last_id = last_id;
            visit.moved(group);
        }
        visit.begin(group);
        for id in ids {
            claim.attempt(id, entries, group, &mut visit);
        }
        visit.note_activity(group);
        *changes = visit.changes();
        Ok(claim.write(&visit, entries, reply))
    })?;
    visit.log(db);
    Ok(replied)
}

pub const XAUTOCLAIM: Command = Command::new("xautoclaim", xautoclaim)
    .summary("Walks a group's pending list from a cursor, and gives idle entries to a consumer.")
    .since("6.2.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .tips(&["nondeterministic_output"])
    .args(&[KEY, GROUP, CONSUMER, MIN_IDLE, Arg::string("start"), COUNT, JUSTID]);

fn xautoclaim(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name, now) = (args.bytes()?, args.bytes()?, db.now());
    db.raise_if_missing(key);
    let mut visit = Visit::new(key, name, args.bytes()?, now);
    let mut claim = Claim::new(integer(&mut args, "min-idle-time", "XAUTOCLAIM")?, now);
    let (start, mut count) = (ids::start(args.bytes()?)?, DEFAULT_COUNT);
    while !args.is_empty() {
        if args.keyword("COUNT") {
            let given = parse_i64(args.bytes()?);
            count = given.filter(|count| (1..=MAX_COUNT).contains(count)).ok_or(BAD_COUNT)?;
        } else if args.keyword("JUSTID") {
            claim.just_ids = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let replied = edit(db, key, Event::Unnamed, |Stream { entries, groups, .. }, changes| {
        let group = groups.get_mut(name).ok_or_else(|| no_key_or_group(key, name, ""))?;
        let pending_from = |group: &Group, id| group.pending().range(id..).next().map(|it| *it.0);
        let mut cursor = pending_from(group, start);
        visit.begin(group);
        for _ in 0..count * ATTEMPTS {
            let Some(id) = cursor.filter(|_| count > 0) else { break };
            count -= i64::from(claim.attempt(id, entries, group, &mut visit));
            cursor = id.next().and_then(|next| pending_from(group, next));
        }
        visit.note_activity(group);
        *changes = visit.changes();
        Ok(reply.array(|parts| {
            parts.item().bulk(cursor.unwrap_or(Id::MIN).text());
            claim.write(&visit, entries, parts.item());
            parts.item().bulks(visit.dropped().iter().map(|id| id.text()));
        }))
    })?;
    visit.log(db);
    Ok(replied)
}

struct Claim {
    min_idle: i64,
    /// When the deliveries count as made.
    time: UnixMillis,
    count: Option<i64>,
    /// Claims an entry even if it is not pending.
    force: bool,
    /// Answers with ids alone, which does not count as a delivery.
    just_ids: bool,
}

impl Claim {
    fn new(min_idle: i64, now: UnixMillis) -> Claim {
        Claim { min_idle, time: now, count: None, force: false, just_ids: false }
    }

    /// Takes `XCLAIM`'s options, and returns the id that the group is to have read at least up to.
    fn take_options(&mut self, mut args: Args<'_>) -> Result<Id, CommandError> {
        let (now, mut last_id) = (self.time, Id::MIN);
        while let Some(option) = args.clone().next() {
            let has_value = args.len() >= 2;
            if args.keyword("FORCE") {
                self.force = true;
            } else if args.keyword("JUSTID") {
                self.just_ids = true;
            } else if has_value && args.keyword("IDLE") {
                self.time.0 = now.0.saturating_sub(integer(&mut args, "IDLE option", "XCLAIM")?);
            } else if has_value && args.keyword("TIME") {
                self.time.0 = integer(&mut args, "TIME option", "XCLAIM")?;
            } else if has_value && args.keyword("RETRYCOUNT") {
                let count = integer(&mut args, "RETRYCOUNT option", "XCLAIM")?;
                self.count = (count >= 0).then_some(count);
            } else if has_value && args.keyword("LASTID") {
                last_id = ids::exact(args.bytes()?)?;
            } else {
                let option = String::from_utf8_lossy(option);
                return Err(CommandError::general(format!(
                    "Unrecognized XCLAIM option '{option}'"
                )));
            }
        }
        Ok(last_id)
    }

    /// Returns whether the id was claimed, or found to have no entry.
    fn attempt(&self, id: Id, entries: &Entries, group: &mut Group, visit: &mut Visit<'_>) -> bool {
        if entries.get(id).is_none() {
            visit.forget(group, id);
            return true;
        }
        let before = match group.pending().get(&id) {
            Some(pending) if pending.is_idle_for(self.min_idle, visit.now) => {
                pending.delivery.count
            }
            None if self.force => 1,
            _ => return false,
        };
        let count = self.count.unwrap_or(before.saturating_add((!self.just_ids).into()));
        visit.deliver(group, id, Delivery { time: self.time, count });
        true
    }

    fn write(&self, visit: &Visit<'_>, entries: &Entries, reply: Reply<'_>) -> Replied {
        if self.just_ids {
            reply.bulks(visit.delivered().map(Id::text))
        } else {
            write_entries(visit.delivered().filter_map(|id| entries.get(id)), reply)
        }
    }
}

fn integer(args: &mut Args<'_>, what: &str, command: &str) -> Result<i64, CommandError> {
    let invalid = || CommandError::general(format_args!("Invalid {what} argument for {command}"));
    parse_i64(args.bytes()?).ok_or_else(invalid)
}
