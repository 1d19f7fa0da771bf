//! Adding members and changing their scores.

use super::{KEY, MEMBER};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::sorted_set::{Change, SortedSet};

const NX_AND_XX: CommandError =
    CommandError::fixed("ERR XX and NX options at the same time are not compatible");
const GT_LT_AND_NX: CommandError =
    CommandError::fixed("ERR GT, LT, and/or NX options at the same time are not compatible");
const ONE_PAIR: CommandError =
    CommandError::fixed("ERR INCR option supports a single increment-element pair");
const NOT_A_NUMBER: CommandError = CommandError::fixed("ERR resulting score is not a number (NaN)");

pub const CONDITION: Arg =
    Arg::one_of("condition", &[Arg::token("NX"), Arg::token("XX")]).optional();
pub const CH: Arg = Arg::token("CH").optional();
pub const UPDATE: KeySpec = KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update]);

#[derive(Clone, Copy, Default)]
pub struct Options {
    only_new: bool,
    only_present: bool,
    only_greater: bool,
    only_less: bool,
    count_moved: bool,
    increment: bool,
}

impl Options {
    /// Takes the next argument if it is one of those that `GEOADD` has too.
    #[inline]
    pub fn take_common(&mut self, args: &mut Args<'_>) -> bool {
        args.flag("NX", &mut self.only_new)
            || args.flag("XX", &mut self.only_present)
            || args.flag("CH", &mut self.count_moved)
    }

    #[inline]
    fn parse(args: &mut Args<'_>) -> Options {
        let mut options = Options::default();
        while options.take_common(args)
            || args.flag("GT", &mut options.only_greater)
            || args.flag("LT", &mut options.only_less)
            || args.flag("INCR", &mut options.increment)
        {}
        options
    }

    #[inline]
    pub fn check(self) -> Result<(), CommandError> {
        match self {
            Options { only_new: true, only_present: true, .. } => Err(NX_AND_XX),
            Options { only_new: true, only_greater: true, .. }
            | Options { only_new: true, only_less: true, .. }
            | Options { only_greater: true, only_less: true, .. } => Err(GT_LT_AND_NX),
            _ => Ok(()),
        }
    }

    /// NaN passes `GT` and `LT`, since Redis reports it first.
    #[inline]
    fn allow(self, old: Option<f64>, new: f64) -> bool {
        old.map_or(!self.only_present, |old| {
            !(self.only_new || self.only_greater && new <= old || self.only_less && new >= old)
        })
    }
}

pub const ZADD: Command = Command::new("zadd", zadd)
    .summary("Adds members with their scores, or gives new scores to those that are there.")
    .since("1.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[UPDATE])
    .args(&[
        KEY,
        CONDITION,
        Arg::one_of("comparison", &[Arg::token("GT"), Arg::token("LT")]).optional(),
        CH,
        Arg::token("INCR").optional(),
        Arg::block("data", &[Arg::double("score"), MEMBER]).multiple(),
    ]);

fn zadd(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    add_pairs(db, args.bytes()?, Options::parse(&mut args), args, reply)
}

pub const ZINCRBY: Command = Command::new("zincrby", zincrby)
    .summary("Adds to a member's score, counting from zero if the member is new.")
    .since("1.2.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::SortedSet])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[KEY, Arg::double("increment"), MEMBER]);

fn zincrby(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    // Redis looks for options here too, which decides the error for an increment such as `NX`.
    let (key, options) = (args.bytes()?, Options::parse(&mut args));
    add_pairs(db, key, Options { increment: true, ..options }, args, reply)
}

fn add_pairs(
    db: &mut Db<'_>,
    key: &[u8],
    options: Options,
    mut args: Args<'_>,
    reply: Reply<'_>,
) -> Outcome {
    if args.is_empty() || !args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    options.check()?;
    match (options.increment, args.len()) {
        (false, _) => add(db, key, options, args, Args::float, reply),
        (true, 2) => increment(db, key, options, args.float()?, args.bytes()?, reply),
        (true, _) => Err(ONE_PAIR),
    }
}

/// Adds the members in `args`, each after the arguments that `take_score` makes its score of.
#[inline]
pub fn add<'a>(
    db: &mut Db<'_>,
    key: &[u8],
    options: Options,
    mut args: Args<'a>,
    take_score: impl Fn(&mut Args<'a>) -> Result<f64, CommandError>,
    reply: Reply<'_>,
) -> Outcome {
    // All are read before anything changes. The first is kept apart, so that it allocates nothing.
    let (first, mut rest) = ((take_score(&mut args)?, args.bytes()?), vec![]);
    while !args.is_empty() {
        rest.push((take_score(&mut args)?, args.bytes()?));
    }
    db.edit::<SortedSet, _>(key, Event::ZAdd, |set| {
        set.expect_members(1 + rest.len());
        let changes = std::iter::once(first).chain(rest).filter_map(|(score, member)| {
            set.update(member, |old| options.allow(old, score).then_some(score))
        });
        Ok(reply.count(changes.filter(|&it| it == Change::Added || options.count_moved).count()))
    })
}

#[inline]
fn increment(
    db: &mut Db<'_>,
    key: &[u8],
    options: Options,
    step: f64,
    member: &[u8],
    reply: Reply<'_>,
) -> Outcome {
    db.edit::<SortedSet, _>(key, Event::ZIncr, |set| {
        let mut sum = None;
        set.update(member, |old| {
            sum = Some(old.map_or(step, |old| old + step)).filter(|&new| options.allow(old, new));
            sum.filter(|sum| !sum.is_nan())
        });
        if sum.is_some_and(f64::is_nan) { Err(NOT_A_NUMBER) } else { Ok(reply.double_or_null(sum)) }
    })
}
