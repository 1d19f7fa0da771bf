//! Setting, dropping and reading the deadlines of fields. Each command answers once for each field.

use super::options::{self, FIELDS};
use super::{deadline_event, log_deadline, log_deletion, typed_first};
use crate::command::*;
use crate::commands::key::deadline::TimeForm;
use crate::commands::key::{CONDITION, NO_DEADLINE};
use crate::keyspace::{Db, Event};

const NO_FIELD: i64 = -2;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

pub const HEXPIRE: Command = Command::new("hexpire", hexpire)
    .summary("Makes fields expire after a number of seconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("seconds"), CONDITION, FIELDS]);

fn hexpire(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadlines(db, args, reply, TimeForm::Seconds, HEXPIRE.name)
}

pub const HPEXPIRE: Command = Command::new("hpexpire", hpexpire)
    .summary("Makes fields expire after a number of milliseconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("milliseconds"), CONDITION, FIELDS]);

fn hpexpire(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadlines(db, args, reply, TimeForm::Millis, HPEXPIRE.name)
}

pub const HEXPIREAT: Command = Command::new("hexpireat", hexpireat)
    .summary("Makes fields expire at a Unix time in seconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::new("unix-time-seconds", ArgKind::UnixTime), CONDITION, FIELDS]);

fn hexpireat(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadlines(db, args, reply, TimeForm::UnixSeconds, HEXPIREAT.name)
}

pub const HPEXPIREAT: Command = Command::new("hpexpireat", hpexpireat)
    .summary("Makes fields expire at a Unix time in milliseconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[
        Arg::key("key"),
        Arg::new("unix-time-milliseconds", ArgKind::UnixTime),
        CONDITION,
        FIELDS,
    ]);

fn hpexpireat(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    set_deadlines(db, args, reply, TimeForm::UnixMillis, HPEXPIREAT.name)
}

fn set_deadlines(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    form: TimeForm,
    command: &str,
) -> Outcome {
    let key = args.bytes()?;
    let parsed = options::deadline(&mut args, form, db.now(), command)
        .and_then(|deadline| Ok((deadline, options::of_hexpire(args)?)));
    let (new, (condition, names)) = typed_first(db, key, parsed)?;
    let (is_due, event) = (db.is_due(new), deadline_event(db, Some(new)));
    let (replied, changed) = db.edit_some_fields(key, names.clone(), event, |hash, changed| {
        hash.expect_deadlines();
        reply.array(|items| {
            for name in names {
                let spot = hash.view().find(name);
                let outcome = match hash.view().at(spot) {
                    None => NO_FIELD,
                    Some(field) if !condition.is_none_or(|it| it.allows(field.deadline, new)) => {
                        REFUSED
                    }
                    Some(_) if is_due => {
                        hash.remove_at(spot);
                        DELETED
                    }
                    Some(_) => {
                        hash.set_deadline(spot, Some(new));
                        CHANGED
                    }
                };
                changed.extend((outcome > REFUSED).then_some(name));
                items.item().integer(outcome);
            }
        })
    })?;
    if is_due {
        log_deletion(db, key, &changed)
    } else {
        log_deadline(db, key, Some(new), &changed)
    }
    Ok(replied)
}

pub const HPERSIST: Command = Command::new("hpersist", hpersist)
    .summary("Drops the deadlines of fields, so that they do not expire.")
    .since("7.4.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[Arg::key("key"), FIELDS]);

fn hpersist(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let names = typed_first(db, key, options::only_fields(args))?;
    let (replied, _) =
        db.edit_some_fields(key, names.clone(), Event::HPersist, |hash, changed| {
            reply.array(|items| {
                for name in names {
                    let spot = hash.view().find(name);
                    items.item().integer(match hash.view().at(spot).map(|field| field.deadline) {
                        None => NO_FIELD,
                        Some(None) => NO_DEADLINE,
                        Some(Some(_)) => {
                            hash.set_deadline(spot, None);
                            changed.push(name);
                            CHANGED
                        }
                    });
                }
            })
        })?;
    Ok(replied)
}

pub const HTTL: Command = Command::new("httl", httl)
    .summary("Returns the seconds that fields have left.")
    .since("7.4.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key"), FIELDS]);

fn httl(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadlines(db, args, reply, TimeForm::Seconds)
}

pub const HPTTL: Command = Command::new("hpttl", hpttl)
    .summary("Returns the milliseconds that fields have left.")
    .since("7.4.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key"), FIELDS]);

fn hpttl(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadlines(db, args, reply, TimeForm::Millis)
}

pub const HEXPIRETIME: Command = Command::new("hexpiretime", hexpiretime)
    .summary("Returns the deadlines of fields as Unix times in seconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), FIELDS]);

fn hexpiretime(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadlines(db, args, reply, TimeForm::UnixSeconds)
}

pub const HPEXPIRETIME: Command = Command::new("hpexpiretime", hpexpiretime)
    .summary("Returns the deadlines of fields as Unix times in milliseconds.")
    .since("7.4.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), FIELDS]);

fn hpexpiretime(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    read_deadlines(db, args, reply, TimeForm::UnixMillis)
}

fn read_deadlines(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    form: TimeForm,
) -> Outcome {
    let key = args.bytes()?;
    let names = options::only_fields(args);
    let (now, hash) = (db.now(), db.read_hash(key, names.iter().cloned().flatten())?);
    let names = names?;
    Ok(reply.array(|items| {
        for name in names {
            items.item().integer(hash.get(name).map_or(NO_FIELD, |field| {
                field.deadline.map_or(NO_DEADLINE, |deadline| form.time_rounded_up(deadline, now))
            }));
        }
    }))
}
