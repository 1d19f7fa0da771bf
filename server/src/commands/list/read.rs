//! Reading a list by index, and searching it.

use slotraft_proto::listpack::Element;

use crate::command::*;
use crate::commands::bounds;
use crate::keyspace::Db;
use crate::types::list::{End, List};

const ZERO_RANK: CommandError = CommandError::fixed(
    "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
     or use negative to start from the end of the list",
);
const NEGATIVE_COUNT: CommandError = CommandError::fixed("ERR COUNT can't be negative");
const NEGATIVE_MAXLEN: CommandError = CommandError::fixed("ERR MAXLEN can't be negative");

pub const LLEN: Command = Command::new("llen", llen)
    .summary("Counts a list's elements.")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[Arg::key("key")]);

fn llen(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(db.read::<List>(args.bytes()?)?.map_or(0, |list| list.len())))
}

pub const LINDEX: Command = Command::new("lindex", lindex)
    .summary("Returns the element at an index. A negative one counts from the right.")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::integer("index")]);

fn lindex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let Some(list) = db.read::<List>(args.bytes()?)? else { return Ok(reply.null()) };
    let index = bounds::index(args.integer()?, list.len());
    Ok(match index.and_then(|index| list.starting_at(index).next()) {
        Some(element) => reply.element(element),
        None => reply.null(),
    })
}

pub const LRANGE: Command = Command::new("lrange", lrange)
    .summary("Returns the elements between two indexes, both included.")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::integer("start"), Arg::integer("stop")]);

fn lrange(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, first, last) = (args.bytes()?, args.integer()?, args.integer()?);
    let list = db.read::<List>(key)?;
    Ok(reply.array(|items| {
        if let Some(list) = list {
            let range = bounds::range(first, last, list.len());
            items.elements(list.starting_at(range.start).take(range.len()));
        }
    }))
}

pub const LPOS: Command = Command::new("lpos", lpos)
    .summary("Finds the index of an element, or the indexes of several of its copies.")
    .since("6.0.6")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::List])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[
        Arg::key("key"),
        Arg::string("element"),
        Arg::integer("rank").after("RANK").optional(),
        Arg::integer("num-matches").after("COUNT").optional(),
        Arg::integer("len").after("MAXLEN").optional(),
    ]);

fn lpos(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, wanted) = (args.bytes()?, Element::of(args.bytes()?));
    let Search { from, skipped, count, depth } = Search::parse(args)?;
    let list = db.read::<List>(key)?;
    let len = list.map_or(0, |list| list.len());
    let searched = list.into_iter().flat_map(|list| list.walk(from)).take(depth).enumerate();
    let steps = searched.filter(|&(_, element)| element == wanted).skip(skipped);
    let mut indexes = steps.map(|(step, _)| if from == End::Left { step } else { len - 1 - step });
    Ok(match count {
        Some(count) => {
            reply.array(|items| indexes.take(count).for_each(|it| _ = items.item().count(it)))
        }
        None => match indexes.next() {
            Some(index) => reply.count(index),
            None => reply.null(),
        },
    })
}

struct Search {
    from: End,
    /// How many of the first matches to pass over.
    skipped: usize,
    count: Option<usize>,
    /// How many elements to look at.
    depth: usize,
}

impl Search {
    fn parse(mut args: Args<'_>) -> Result<Search, CommandError> {
        let mut search = Search { from: End::Left, skipped: 0, count: None, depth: usize::MAX };
        while !args.is_empty() {
            if args.keyword("RANK") {
                let rank = bounds::negatable(&mut args)?;
                search.from = End::by_sign(rank);
                search.skipped = (rank.unsigned_abs() as usize).checked_sub(1).ok_or(ZERO_RANK)?;
            } else if args.keyword("COUNT") {
                search.count = Some(bounds::limit(&mut args, NEGATIVE_COUNT)?);
            } else if args.keyword("MAXLEN") {
                search.depth = bounds::limit(&mut args, NEGATIVE_MAXLEN)?;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        Ok(search)
    }
}
