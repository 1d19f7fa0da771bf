//! Unions, intersections and differences. A plain set counts as a sorted set whose scores are all 1.

use std::ops::ControlFlow;

use slotraft_proto::double;
use slotraft_proto::listpack::Element;

use super::{DESTINATION, KEY, WITHSCORES, list, store};
use crate::command::*;
use crate::commands::bounds;
use crate::keyspace::{Db, Event};
use crate::table::Entry;
use crate::types::View;
use crate::types::set::Set;
use crate::types::sorted_set::{Draft, SortedSet};
use crate::value::Kind;

const NOT_WEIGHT: CommandError = CommandError::fixed("ERR weight value is not a float");

const INPUTS: KeySpec = KeySpec::counted(1, &[KeyUse::Ro, KeyUse::Access]);
const INPUTS_TO_STORE: KeySpec = KeySpec { start: 2, ..INPUTS };
const TARGET: Arg = Arg::key("destination");
const NUMKEYS: Arg = Arg::integer("numkeys");
const KEYS: Arg = KEY.multiple();
const WEIGHTS: Arg = Arg::double("weight").after("WEIGHTS").multiple().optional();
const AGGREGATES: &[Arg] =
    &[Arg::token("SUM"), Arg::token("MIN"), Arg::token("MAX"), Arg::token("COUNT")];
const AGGREGATE: Arg = Arg::one_of("aggregate", AGGREGATES).after("AGGREGATE").optional();

pub const ZUNION: Command = Command::new("zunion", zunion)
    .summary("Lists the members that are in any of several sorted sets.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[INPUTS])
    .args(&[NUMKEYS, KEYS, WEIGHTS, AGGREGATE, WITHSCORES]);

fn zunion(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    show(db, args, reply, Operation::Union, ZUNION.name)
}

pub const ZUNIONSTORE: Command = Command::new("zunionstore", zunionstore)
    .summary("Stores the members that are in any of several sorted sets.")
    .since("2.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::SortedSet])
    .keys(&[DESTINATION, INPUTS_TO_STORE])
    .args(&[TARGET, NUMKEYS, KEYS, WEIGHTS, AGGREGATE]);

fn zunionstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    keep(db, args, reply, Operation::Union, ZUNIONSTORE.name)
}

pub const ZINTER: Command = Command::new("zinter", zinter)
    .summary("Lists the members that are in all of several sorted sets.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[INPUTS])
    .args(&[NUMKEYS, KEYS, WEIGHTS, AGGREGATE, WITHSCORES]);

fn zinter(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    show(db, args, reply, Operation::Intersection, ZINTER.name)
}

pub const ZINTERSTORE: Command = Command::new("zinterstore", zinterstore)
    .summary("Stores the members that are in all of several sorted sets.")
    .since("2.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::SortedSet])
    .keys(&[DESTINATION, INPUTS_TO_STORE])
    .args(&[TARGET, NUMKEYS, KEYS, WEIGHTS, AGGREGATE]);

fn zinterstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    keep(db, args, reply, Operation::Intersection, ZINTERSTORE.name)
}

pub const ZINTERCARD: Command = Command::new("zintercard", zintercard)
    .summary("Counts the members that are in all of several sorted sets.")
    .since("7.0.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[INPUTS])
    .args(&[NUMKEYS, KEYS, Arg::integer("limit").after("LIMIT").optional()]);

fn zintercard(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (mut inputs, mut limit) = (read_inputs(db, &mut args, ZINTERCARD.name)?, usize::MAX);
    while args.keyword("LIMIT") {
        limit = bounds::limit(&mut args, bounds::NEGATIVE_LIMIT)?;
    }
    args.end()?;
    inputs.sort_by_key(Input::len);
    let mut count = 0;
    _ = inputs[0].try_for_each(|member, _| {
        count += usize::from(inputs[1..].iter().all(|other| other.score(member).is_some()));
        if count == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    Ok(reply.count(count))
}

pub const ZDIFF: Command = Command::new("zdiff", zdiff)
    .summary("Lists the members of one sorted set that are in none of the others.")
    .since("6.2.0")
    .arity(Arity::AtLeast(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::SortedSet])
    .keys(&[INPUTS])
    .args(&[NUMKEYS, KEYS, WITHSCORES]);

fn zdiff(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    show(db, args, reply, Operation::Difference, ZDIFF.name)
}

pub const ZDIFFSTORE: Command = Command::new("zdiffstore", zdiffstore)
    .summary("Stores the members of one sorted set that are in none of the others.")
    .since("6.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::SortedSet])
    .keys(&[DESTINATION, INPUTS_TO_STORE])
    .args(&[TARGET, NUMKEYS, KEYS]);

fn zdiffstore(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    keep(db, args, reply, Operation::Difference, ZDIFFSTORE.name)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

fn show(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    operation: Operation,
    name: &str,
) -> Outcome {
    let (inputs, mut with_scores) = (read_inputs(db, &mut args, name)?, false);
    let set = combine(inputs, args, operation, Some(&mut with_scores))?.into_sorted();
    Ok(list(View::Large(&set).iter(), with_scores, reply))
}

fn keep(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    operation: Operation,
    name: &str,
) -> Outcome {
    let destination = args.bytes()?;
    let draft = combine(read_inputs(db, &mut args, name)?, args, operation, None)?;
    let event = match operation {
        Operation::Union => Event::ZUnionStore,
        Operation::Intersection => Event::ZInterStore,
        Operation::Difference => Event::ZDiffStore,
    };
    Ok(store(db, destination, draft, event, reply))
}

/// Takes `numkeys` and the keys. There is at least one.
fn read_inputs<'a>(
    db: &'a mut Db<'_>,
    args: &mut Args<'_>,
    name: &str,
) -> Result<Vec<Input<'a>>, CommandError> {
    if args.clone().integer()? < 1 {
        let cause = format_args!("at least 1 input key is needed for '{name}' command");
        return Err(CommandError::general(cause));
    }
    let keys = bounds::counted_keys(args, CommandError::SYNTAX)?;
    db.get_all(keys, &[Kind::SortedSet, Kind::Set])?.into_iter().map(Input::of).collect()
}

/// Reads the options, and computes. `WITHSCORES` is one only if there is a place to note it.
fn combine(
    mut inputs: Vec<Input<'_>>,
    mut args: Args<'_>,
    operation: Operation,
    mut with_scores: Option<&mut bool>,
) -> Result<Draft, CommandError> {
    let (is_weighted, mut aggregate) = (operation != Operation::Difference, Aggregate::Sum);
    while !args.is_empty() {
        if is_weighted && args.len() > inputs.len() && args.keyword("WEIGHTS") {
            for input in &mut inputs {
                input.weight = double::parse(args.bytes()?).ok_or(NOT_WEIGHT)?;
            }
        } else if is_weighted && args.keyword("AGGREGATE") {
            aggregate = Aggregate::parse(&mut args)?;
        } else if let Some(with_scores) = &mut with_scores
            && args.keyword("WITHSCORES")
        {
            **with_scores = true;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    if is_weighted {
        // A sum's rounding depends on its order, and this one is Redis's.
        inputs.sort_by_key(Input::len);
    }
    Ok(match operation {
        Operation::Union => union(&inputs, aggregate),
        Operation::Intersection => intersection(&inputs[0], &inputs[1..], aggregate),
        Operation::Difference => difference(&inputs[0], &inputs[1..]),
    })
}

fn union(inputs: &[Input<'_>], aggregate: Aggregate) -> Draft {
    let mut draft = Draft::default();
    for input in inputs {
        input.for_each(|member, score| {
            let term = zero_if_nan(aggregate.term(score, input.weight));
            draft.update(member, |total| total.map_or(term, |total| aggregate.fold(total, term)));
        });
    }
    draft
}

fn intersection(smallest: &Input<'_>, others: &[Input<'_>], aggregate: Aggregate) -> Draft {
    let mut draft = Draft::default();
    smallest.for_each(|member, score| {
        let first = zero_if_nan(aggregate.term(score, smallest.weight));
        let total = others.iter().try_fold(first, |total, other| {
            Some(aggregate.fold(total, aggregate.term(other.score(member)?, other.weight)))
        });
        if let Some(total) = total {
            draft.set(member, total);
        }
    });
    draft
}

/// Each of the others costs the size of the smaller side: a large one is asked, a small one is walked.
fn difference(first: &Input<'_>, others: &[Input<'_>]) -> Draft {
    let (larger, smaller): (Vec<_>, Vec<_>) = others.iter().partition(|it| it.len() > first.len());
    let mut draft = Draft::default();
    first.for_each(|member, score| {
        if larger.iter().all(|other| other.score(member).is_none()) {
            draft.set(member, score);
        }
    });
    smaller.iter().for_each(|other| other.for_each(|member, _| draft.remove(member)));
    draft
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

impl Aggregate {
    fn parse(args: &mut Args<'_>) -> Result<Aggregate, CommandError> {
        let all =
            [("SUM", Self::Sum), ("MIN", Self::Min), ("MAX", Self::Max), ("COUNT", Self::Count)];
        args.choice(&all).ok_or(CommandError::SYNTAX)
    }

    /// It is NaN for infinity times zero.
    fn term(self, score: f64, weight: f64) -> f64 {
        if let Aggregate::Count = self { weight } else { score * weight }
    }

    fn fold(self, total: f64, term: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => zero_if_nan(total + term),
            Aggregate::Min if term < total => term,
            Aggregate::Max if term > total => term,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

struct Input<'a> {
    members: Members<'a>,
    weight: f64,
}

enum Members<'a> {
    Scored(View<'a, SortedSet>),
    Plain(View<'a, Set>),
}

impl<'a> Input<'a> {
    fn of(entry: Option<&'a Entry>) -> Result<Input<'a>, CommandError> {
        let members = match entry.map(Entry::value) {
            Some(value) => {
                View::of(value).map(Members::Scored).or(View::of(value).map(Members::Plain))
            }
            None => Some(Members::Scored(View::NO_SCORES)),
        };
        Ok(Input { members: members.ok_or(CommandError::WRONG_TYPE)?, weight: 1.0 })
    }

    fn len(&self) -> usize {
        match self.members {
            Members::Scored(set) => set.len(),
            Members::Plain(set) => set.len(),
        }
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.members {
            Members::Scored(set) => set.score(member),
            Members::Plain(set) => set.contains(Element::Text(member)).then_some(1.0),
        }
    }

    fn try_for_each(
        &self,
        mut visit: impl FnMut(&[u8], f64) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self.members {
            Members::Scored(set) => {
                set.iter().try_for_each(|item| item.with_member(|it| visit(it, item.score())))
            }
            Members::Plain(set) => set.iter().try_for_each(|it| it.with_bytes(|it| visit(it, 1.0))),
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], f64)) {
        _ = self.try_for_each(|member, score| {
            visit(member, score);
            ControlFlow::Continue(())
        });
    }
}
