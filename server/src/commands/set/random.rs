//! Picking members at random.

use slotraft_proto::listpack::Element;

use crate::command::*;
use crate::commands::bounds;
use crate::commands::key::deadline;
use crate::commands::sampling::Count;
use crate::keyspace::{Db, Event};
use crate::table::Entry;
use crate::types::View;
use crate::types::set::Set;

/// Keeps each logged `SREM` far below any server's limit on arguments.
const MEMBERS_PER_SREM: usize = 1024;

/// Takes the key, and refuses more than a count after it.
fn take_key<'a>(args: &mut Args<'a>) -> Result<&'a [u8], CommandError> {
    if args.len() > 2 { Err(CommandError::SYNTAX) } else { args.bytes() }
}

pub const SPOP: Command = Command::new("spop", spop)
    .summary("Removes and returns a random member of a set, or several.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key"), Arg::integer("count").optional()]);

fn spop(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = take_key(&mut args)?;
    if let Some(count) = bounds::pop_count(&mut args)? {
        return pop_many(db, key, count, reply);
    }
    let Some(member) = db.edit::<Set, _>(key, Event::SPop, |set| Ok(set.pop()))? else {
        return Ok(reply.null());
    };
    db.log_as(&[b"SREM", key, member.key()]);
    Ok(reply.bulk(member.key()))
}

fn pop_many(db: &mut Db<'_>, key: &[u8], count: usize, reply: Reply<'_>) -> Outcome {
    if let Some(set) = db.inspect::<Set>(key)?.filter(|set| set.len() <= count) {
        let replied = reply.set(|items| items.elements(set.iter()));
        db.raise(Event::SPop, key);
        deadline::delete(db, key);
        return Ok(replied);
    }
    let popped = db.edit::<Set, _>(key, Event::SPop, |set| Ok(set.pop_many(count)))?;
    for members in popped.chunks(MEMBERS_PER_SREM) {
        let members = members.iter().map(Entry::key);
        db.log_as(&Vec::from_iter([b"SREM", key].into_iter().chain(members)));
    }
    Ok(reply.set(|items| popped.iter().for_each(|member| _ = items.item().bulk(member.key()))))
}

pub const SRANDMEMBER: Command = Command::new("srandmember", srandmember)
    .summary("Returns a random member of a set, or several. A negative count allows repeats.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Set])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key"), Arg::integer("count").optional()]);

fn srandmember(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = take_key(&mut args)?;
    if args.is_empty() {
        return Ok(match db.read::<Set>(key)?.and_then(|set| set.random()) {
            Some(member) => reply.element(member),
            None => reply.null(),
        });
    }
    let count = Count::parse(&mut args)?;
    let picks = match db.read::<Set>(key)? {
        Some(View::Large(set)) => {
            let entries = count.in_table(set.table(), |entry| entry.key().len())?;
            return Ok(reply.bulks(entries.into_iter().map(Entry::key)));
        }
        Some(set) => match set.integers() {
            Some(integers) => count.by_index(
                integers.len(),
                |it| Element::Integer(integers.get(it)),
                Element::size,
            )?,
            None => count.among(set.iter(), Element::size)?,
        },
        None => vec![],
    };
    Ok(reply.array(|items| items.elements(picks)))
}
