//! The arguments around `FIELDS`. Redis has three grammars for them, each with its own errors.

use std::iter::Take;

use slotraft_proto::time::UnixMillis;

use crate::command::*;
use crate::commands::key::deadline::{TimeForm, invalid_time};
use crate::keyspace::Expiry;
use crate::types::hash::MAX_DEADLINE;

pub const FIELDS: Arg =
    Arg::block("fields", &[Arg::integer("numfields"), Arg::string("field").multiple()])
        .after("FIELDS");

/// The arguments that `FIELDS` counts.
pub type Listed<'a> = Take<Args<'a>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    NoDeadline,
    AnyDeadline,
    Later,
    Sooner,
}

/// Which of the fields must exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    None,
    All,
}

impl Condition {
    pub fn allows(self, old: Option<UnixMillis>, new: UnixMillis) -> bool {
        match self {
            Condition::NoDeadline => old.is_none(),
            Condition::AnyDeadline => old.is_some(),
            Condition::Later => old.is_some_and(|old| new > old),
            Condition::Sooner => old.is_none_or(|old| new < old),
        }
    }
}

fn refuse<T>(cause: &str) -> Result<T, CommandError> {
    Err(CommandError::general(cause))
}

fn unknown<T>(args: &mut Args<'_>) -> Result<T, CommandError> {
    refuse(&format!("unknown argument: {}", String::from_utf8_lossy(args.bytes()?)))
}

fn choice<T: Copy>(args: &mut Args<'_>, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(keyword, _)| args.keyword(keyword)).map(|&(_, choice)| choice)
}

pub fn deadline(
    args: &mut Args<'_>,
    form: TimeForm,
    now: UnixMillis,
    command: &str,
) -> Result<UnixMillis, CommandError> {
    let time @ 0.. = args.integer()? else { return refuse("invalid expire time, must be >= 0") };
    form.deadline(time, now).filter(|&it| it <= MAX_DEADLINE).ok_or_else(|| invalid_time(command))
}

/// `FIELDS`, a count and that many names, with nothing around them.
pub fn only_fields(mut args: Args<'_>) -> Result<Args<'_>, CommandError> {
    if !args.keyword("FIELDS") {
        return refuse("Mandatory argument FIELDS is missing or not at the right position");
    }
    match args.integer() {
        Ok(count) if count == args.len() as i64 => Ok(args),
        Ok(1..) => refuse("The `numfields` parameter must match the number of arguments"),
        _ => refuse("Number of fields must be a positive integer"),
    }
}

/// Takes `FIELDS` and its list, with `width` arguments for each field, or else calls `other`, until the
/// arguments end. `count` reads the number of fields.
fn with_fields<'a>(
    mut args: Args<'a>,
    width: usize,
    count: fn(&mut Args<'_>) -> Result<usize, CommandError>,
    mut other: impl FnMut(&mut Args<'a>) -> Result<(), CommandError>,
) -> Result<Listed<'a>, CommandError> {
    let mut listed = None;
    while !args.is_empty() {
        if !args.keyword("FIELDS") {
            other(&mut args)?;
        } else if listed.is_some() {
            return refuse("FIELDS keyword specified multiple times");
        } else {
            let len = count(&mut args)? * width;
            listed = Some(args.clone().take(len));
            if args.nth(len - 1).is_none() {
                return refuse("wrong number of arguments");
            }
        }
    }
    listed.map_or_else(|| refuse("missing FIELDS argument"), Ok)
}

fn positive(args: &mut Args<'_>, complaint: &str) -> Result<usize, CommandError> {
    match args.integer().map(i32::try_from) {
        Ok(Ok(count @ 1..)) => Ok(count as usize),
        _ => refuse(complaint),
    }
}

/// What follows the time.
pub fn of_hexpire(args: Args<'_>) -> Result<(Option<Condition>, Listed<'_>), CommandError> {
    use Condition::*;
    let count = |args: &mut Args<'_>| match args.len() {
        0 | 1 => refuse("FIELDS requires at least numfields and one field argument"),
        _ => positive(args, "Parameter `numFields` should be greater than 0"),
    };
    let (mut condition, mut conflict) = (None, false);
    let names = with_fields(args, 1, count, |args| {
        let choices = [("NX", NoDeadline), ("XX", AnyDeadline), ("GT", Later), ("LT", Sooner)];
        let Some(new) = choice(args, &choices) else { return unknown(args) };
        conflict |= condition.replace(new).is_some_and(|old| old != new);
        Ok(())
    })?;
    if conflict { refuse("Multiple condition flags specified") } else { Ok((condition, names)) }
}

/// How `HGETEX` and `HSETEX` differ.
struct Grammar {
    command: &'static str,
    /// The option that stands in place of a time.
    timeless: (&'static str, Expiry),
}

impl Grammar {
    fn count(args: &mut Args<'_>) -> Result<usize, CommandError> {
        if Args::is_empty(args) {
            let command = String::from_utf8_lossy(args.command_name()).to_lowercase();
            return Err(CommandError::arity(&command));
        }
        positive(args, "invalid number of fields")
    }

    fn expiry(
        &self,
        args: &mut Args<'_>,
        now: UnixMillis,
        given: &mut Option<Expiry>,
    ) -> Result<(), CommandError> {
        let (keyword, timeless) = self.timeless;
        let form = TimeForm::take(args);
        if form.is_none() && !args.keyword(keyword) {
            return unknown(args);
        } else if given.is_some() {
            let options = format!("EX, PX, EXAT, PXAT or {keyword}");
            return refuse(&format!("Only one of {options} arguments can be specified"));
        }
        *given = Some(match form {
            Some(_) if Args::is_empty(args) => return refuse("missing expire time"),
            Some(form) => Expiry::At(deadline(args, form, now, self.command)?),
            None => timeless,
        });
        Ok(())
    }
}

pub fn of_hgetex(
    args: Args<'_>,
    now: UnixMillis,
) -> Result<(Option<Expiry>, Listed<'_>), CommandError> {
    const GRAMMAR: Grammar = Grammar { command: "hgetex", timeless: ("PERSIST", Expiry::Never) };
    let mut expiry = None;
    let names =
        with_fields(args, 1, Grammar::count, |args| GRAMMAR.expiry(args, now, &mut expiry))?;
    Ok((expiry, names))
}

pub fn of_hsetex(
    args: Args<'_>,
    now: UnixMillis,
) -> Result<(Option<Presence>, Expiry, Listed<'_>), CommandError> {
    const GRAMMAR: Grammar = Grammar { command: "hsetex", timeless: ("KEEPTTL", Expiry::Keep) };
    let (mut presence, mut expiry) = (None, None);
    let data = with_fields(args, 2, Grammar::count, |args| {
        match choice(args, &[("FNX", Presence::None), ("FXX", Presence::All)]) {
            Some(new) if presence.replace(new).is_none() => Ok(()),
            Some(_) => refuse("Only one of FXX or FNX arguments can be specified"),
            None => GRAMMAR.expiry(args, now, &mut expiry),
        }
    })?;
    Ok((presence, expiry.unwrap_or(Expiry::Never), data))
}
