//! Commands that read or set fields and, in the same step, delete them or change their deadlines.

use super::options::{self, FIELDS, Presence};
use super::{
    DATA, deadline_event, log_deadline, log_deletion, log_fields, pairs, read, typed_first,
    value_or_null,
};
use crate::command::*;
use crate::commands::string::{TIME_OR_KEEPTTL, TIME_OR_PERSIST};
use crate::keyspace::{Db, Event, Expiry};

pub const HGETDEL: Command = Command::new("hgetdel", hgetdel)
    .summary("Returns the values of fields, and deletes them.")
    .since("8.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .args(&[Arg::key("key"), FIELDS]);

fn hgetdel(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let names = typed_first(db, key, options::only_fields(args))?;
    let (replied, deleted) =
        db.edit_some_fields(key, names.clone(), Event::HDel, |hash, deleted| {
            reply.array(|items| {
                for name in names {
                    let spot = hash.view().find(name);
                    value_or_null(items.item(), hash.view().at(spot));
                    deleted.extend(hash.remove_at(spot).then_some(name));
                }
            })
        })?;
    log_deletion(db, key, &deleted);
    Ok(replied)
}

pub const HGETEX: Command = Command::new("hgetex", hgetex)
    .summary("Returns the values of fields, and can set or drop their deadlines.")
    .since("8.0.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), TIME_OR_PERSIST, FIELDS]);

fn hgetex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let parsed = options::of_hgetex(args, db.now());
    let (expiry, names) = typed_first(db, key, parsed)?;
    let Some(expiry) = expiry else {
        // To Redis this is a write even so, and a missing key is no miss.
        return match db.peek(key) {
            Some(_) => read::values(db, key, names, reply),
            None => Ok(reply.array(|items| names.for_each(|_| _ = items.item().null()))),
        };
    };
    let new = expiry.applied_to(None);
    let (is_due, event) = (new.is_some_and(|it| db.is_due(it)), deadline_event(db, new));
    let (replied, changed) = db.edit_some_fields(key, names.clone(), event, |hash, changed| {
        hash.expect_deadlines();
        reply.array(|items| {
            for name in names {
                let spot = hash.view().find(name);
                let field = hash.view().at(spot);
                value_or_null(items.item(), field);
                if field.is_some_and(|field| field.deadline.or(new).is_some()) {
                    if is_due {
                        hash.remove_at(spot);
                    } else {
                        hash.set_deadline(spot, new);
                    }
                    changed.push(name);
                }
            }
        })
    })?;
    if is_due {
        log_deletion(db, key, &changed)
    } else {
        log_deadline(db, key, new, &changed)
    }
    Ok(replied)
}

pub const HSETEX: Command = Command::new("hsetex", hsetex)
    .summary("Sets fields with a deadline, if need be only when all or none of them exist.")
    .since("8.0.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::Hash])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[
        Arg::key("key"),
        Arg::one_of("condition", &[Arg::token("FNX"), Arg::token("FXX")]).optional(),
        TIME_OR_KEEPTTL,
        Arg::block("fields", &[Arg::integer("numfields"), DATA]).after("FIELDS"),
    ]);

fn hsetex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    let (presence, expiry, data) = options::of_hsetex(args, db.now())?;
    let is_due = matches!(expiry, Expiry::At(deadline) if db.is_due(deadline));
    let names = || data.clone().step_by(2);
    let events: &[Event] = match expiry {
        Expiry::At(deadline) => &[Event::HSet, deadline_event(db, Some(deadline))],
        Expiry::Never | Expiry::Keep => &[Event::HSet],
    };
    let allowed = db.edit_hash(key, names(), events, |hash| {
        let is_as = |wanted| {
            names().all(|name| hash.view().find(name).is_vacant() == (wanted == Presence::None))
        };
        if !presence.is_none_or(is_as) {
            return Ok(false);
        }
        hash.expect(data.clone());
        for (name, value) in pairs(data.clone()) {
            hash.set(name, value, expiry);
            if is_due {
                hash.remove(name);
            }
        }
        Ok(true)
    })?;
    match expiry {
        _ if !allowed => {}
        _ if is_due => log_deletion(db, key, &Vec::from_iter(names())),
        Expiry::Never => db.log_as(&Vec::from_iter([b"HSET", key].into_iter().chain(data))),
        Expiry::Keep => log_fields(db, &[b"HSETEX", key, b"KEEPTTL"], data.len() / 2, data),
        Expiry::At(deadline) => {
            let mut digits = itoa::Buffer::new();
            log_fields(
                db,
                &[b"HSETEX", key, b"PXAT", digits.format(deadline.0).as_bytes()],
                data.len() / 2,
                data,
            );
        }
    }
    Ok(reply.integer(allowed.into()))
}
