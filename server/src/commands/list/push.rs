//! Adding elements at either end.

use super::{check_sizes, push_event};
use crate::command::*;
use crate::keyspace::Db;
use crate::types::list::{End, List};

const ARGS: &[Arg] = &[Arg::key("key"), Arg::string("element").multiple()];

/// What to do about a key that does not exist.
#[derive(PartialEq, Eq)]
enum Missing {
    Create,
    Leave,
}

pub const LPUSH: Command = Command::new("lpush", lpush)
    .summary("Adds each element in turn at the left of a list, which is created if need be.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(ARGS);

fn lpush(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    push(db, args, reply, End::Left, Missing::Create)
}

pub const RPUSH: Command = Command::new("rpush", rpush)
    .summary("Adds each element in turn at the right of a list, which is created if need be.")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(ARGS);

fn rpush(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    push(db, args, reply, End::Right, Missing::Create)
}

pub const LPUSHX: Command = Command::new("lpushx", lpushx)
    .summary("Adds each element in turn at the left of a list, provided that it exists.")
    .since("2.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(ARGS);

fn lpushx(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    push(db, args, reply, End::Left, Missing::Leave)
}

pub const RPUSHX: Command = Command::new("rpushx", rpushx)
    .summary("Adds each element in turn at the right of a list, provided that it exists.")
    .since("2.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(ARGS);

fn rpushx(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    push(db, args, reply, End::Right, Missing::Leave)
}

#[inline]
fn push(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    end: End,
    missing: Missing,
) -> Outcome {
    let key = args.bytes()?;
    check_sizes(args.clone())?;
    db.edit::<List, _>(key, push_event(end), |list| {
        if missing == Missing::Create || list.view().len() > 0 {
            list.push(end, args);
        }
        Ok(reply.count(list.view().len()))
    })
}
