//! Taking elements from either end, to return them or to move them to another list.

use slotraft_proto::listpack::Element;

use super::{pop_event, push_event};
use crate::command::*;
use crate::commands::blocking::first_present;
use crate::commands::bounds::{self, MultiPop};
use crate::keyspace::Db;
use crate::types::list::{End, List};

pub const ENDS: &[Arg] = &[Arg::token("LEFT"), Arg::token("RIGHT")];

pub fn take_end(args: &mut Args<'_>) -> Result<End, CommandError> {
    if args.keyword("LEFT") {
        Ok(End::Left)
    } else if args.keyword("RIGHT") {
        Ok(End::Right)
    } else {
        Err(CommandError::SYNTAX)
    }
}

pub const LPOP: Command = Command::new("lpop", lpop)
    .summary("Removes and returns a list's leftmost element, or several.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .args(&[Arg::key("key"), Arg::integer("count").optional()]);

fn lpop(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    pop(db, args, reply, End::Left, LPOP.name)
}

pub const RPOP: Command = Command::new("rpop", rpop)
    .summary("Removes and returns a list's rightmost element, or several.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .args(&[Arg::key("key"), Arg::integer("count").optional()]);

fn rpop(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    pop(db, args, reply, End::Right, RPOP.name)
}

#[inline]
fn pop(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>, end: End, command: &str) -> Outcome {
    let key = args.bytes()?;
    if args.len() > 1 {
        return Err(CommandError::arity(command));
    }
    let count = bounds::pop_count(&mut args)?;
    db.edit::<List, _>(key, pop_event(end), |list| {
        let replied = match (list.view().outermost(end), count) {
            (None, None) => reply.null(),
            (None, Some(_)) => reply.null_array(),
            (Some(element), None) => reply.element(element),
            (Some(_), Some(count)) => {
                reply.array(|items| items.elements(list.view().walk(end).take(count)))
            }
        };
        list.discard(end, count.unwrap_or(1));
        Ok(replied)
    })
}

pub const LMPOP: Command = Command::new("lmpop", lmpop)
    .summary("Removes and returns elements from one end of the first of these lists that exists.")
    .since("7.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::List])
    .keys(&[KeySpec::counted(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .args(&[
        Arg::integer("numkeys"),
        Arg::key("key").multiple(),
        Arg::one_of("where", ENDS),
        Arg::integer("count").after("COUNT").optional(),
    ]);

fn lmpop(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, take_end)?;
    let Some(key) = first_present::<List>(db, keys)? else { return Ok(reply.null_array()) };
    pop_with_key(db, key, end, count, reply)
}

/// Pops up to `count` elements, and replies with the key and an array of them.
pub fn pop_with_key(
    db: &mut Db<'_>,
    key: &[u8],
    end: End,
    count: usize,
    reply: Reply<'_>,
) -> Outcome {
    db.edit::<List, _>(key, pop_event(end), |list| {
        let popped = list.view().walk(end).take(count);
        let replied = reply.array(|pair| _ = pair.field(key).array(|items| items.elements(popped)));
        list.discard(end, count);
        Ok(replied)
    })
}

pub const LMOVE: Command = Command::new("lmove", lmove)
    .summary("Moves an element from one end of a list to one end of another, and returns it.")
    .since("6.2.0")
    .arity(Arity::Exactly(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::List])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete]),
        KeySpec::at(2, &[KeyUse::Rw, KeyUse::Insert]),
    ])
    .args(&[
        Arg::key("source"),
        Arg::key("destination"),
        Arg::one_of("wherefrom", ENDS),
        Arg::one_of("whereto", ENDS),
    ]);

fn lmove(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (source, destination) = (args.bytes()?, args.bytes()?);
    let (from, to) = (take_end(&mut args)?, take_end(&mut args)?);
    Ok(reply.bulk_or_null(move_element(db, source, from, destination, to)?))
}

pub const RPOPLPUSH: Command = Command::new("rpoplpush", rpoplpush)
    .summary("Moves a list's rightmost element to the left of another list, and returns it.")
    .since("1.2.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::List])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete]),
        KeySpec::at(2, &[KeyUse::Rw, KeyUse::Insert]),
    ])
    .args(&[Arg::key("source"), Arg::key("destination")]);

fn rpoplpush(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (source, destination) = (args.bytes()?, args.bytes()?);
    Ok(reply.bulk_or_null(move_element(db, source, End::Right, destination, End::Left)?))
}

/// Returns the element, or `None` if there is no source, and then the destination may have any type.
pub fn move_element(
    db: &mut Db<'_>,
    source: &[u8],
    from: End,
    destination: &[u8],
    to: End,
) -> Result<Option<Vec<u8>>, CommandError> {
    let outermost = db.inspect::<List>(source)?.and_then(|list| list.outermost(from));
    let Some(element) = outermost.map(Element::to_vec) else { return Ok(None) };
    // The destination goes first, since only it can still be refused. A rotation is one edit, so that
    // a list of one element keeps its key and its deadline.
    db.edit::<List, _>(destination, push_event(to), |list| {
        if source == destination {
            list.discard(from, 1);
        }
        list.push(to, [&element[..]].into_iter());
        Ok(())
    })?;
    if source == destination {
        db.raise(pop_event(from), source);
    } else {
        db.edit::<List, _>(source, pop_event(from), |list| {
            list.discard(from, 1);
            Ok(())
        })?;
    }
    db.discount_change();
    Ok(Some(element))
}
