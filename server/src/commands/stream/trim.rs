//! `XTRIM`, and the options for trimming that it shares with `XADD`.
//!
//! However a trim was asked for, it is logged as an exact one that ends after the last id it removed.

use super::effects::log;
use super::{KEY, edit, ids, limit};
use crate::command::*;
use crate::keyspace::{Db, Event, Mode};
use crate::types::stream::{Id, IdText, References, Threshold, Trim, Trimmed};

const TWO_THRESHOLDS: CommandError = CommandError::fixed(
    "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
);
const BAD_MAXLEN: CommandError = CommandError::fixed("ERR The MAXLEN argument must be >= 0.");
const BAD_LIMIT: CommandError = CommandError::fixed("ERR The LIMIT argument must be >= 0.");
const NO_THRESHOLD: CommandError =
    CommandError::fixed("ERR syntax error, XTRIM must be called with a trimming strategy");
const LIMIT_ALONE: CommandError = CommandError::fixed(
    "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
);
const LIMIT_EXACT: CommandError =
    CommandError::fixed("ERR syntax error, LIMIT cannot be used without the special ~ option");

/// Without a `LIMIT`, an approximate trim removes at most this many nodes' worth of entries.
const DEFAULT_NODES: usize = 100;
/// Bounds on what counts as a node's worth: for nodes without a limit, and for very large ones.
const USUAL_NODE: usize = 100;
const LARGEST_NODE: usize = 10_000;

pub const TRIM: Arg = Arg::block(
    "trim",
    &[
        Arg::one_of("strategy", &[Arg::token("MAXLEN"), Arg::token("MINID")]),
        Arg::one_of("operator", &[Arg::token("="), Arg::token("~")]).optional(),
        Arg::string("threshold"),
        Arg::integer("count").after("LIMIT").optional(),
    ],
);
pub const REFERENCES: Arg =
    Arg::one_of("condition", &[Arg::token("KEEPREF"), Arg::token("DELREF"), Arg::token("ACKED")])
        .optional();

pub const XTRIM: Command = Command::new("xtrim", xtrim)
    .summary("Removes a stream's oldest entries, down to a length or up to an id.")
    .since("5.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete])])
    .tips(&["nondeterministic_output"])
    .args(&[KEY, TRIM, REFERENCES]);

fn xtrim(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, mut options) = (args.bytes()?, TrimOptions::default());
    while options.take(&mut args)? {}
    args.end()?;
    if options.threshold.is_none() && options.limit.unwrap_or(0) == 0 {
        return Err(NO_THRESHOLD);
    }
    let trim = options.finish(db)?.ok_or(NO_THRESHOLD)?;
    let trimmed = edit(db, key, Event::XTrim, |stream, changes| {
        let trimmed = stream.trim(trim);
        *changes = trimmed.count;
        Ok(trimmed)
    })?;
    if let Some(exact) = ExactTrim::of(trim, trimmed) {
        log(db, [b"XTRIM", key].into_iter().chain(exact.words()));
    }
    Ok(reply.count(trimmed.count))
}

#[derive(Default)]
pub struct TrimOptions {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<i64>,
    references: Option<References>,
}

impl TrimOptions {
    /// Takes the next option, if it is one of these.
    pub fn take(&mut self, args: &mut Args<'_>) -> Result<bool, CommandError> {
        let has_value = args.len() >= 2;
        if has_value && args.keyword("MAXLEN") {
            self.take_operator(args)?;
            let max = usize::try_from(args.integer()?).map_err(|_| BAD_MAXLEN)?;
            self.threshold = Some(Threshold::MaxLen(max));
        } else if has_value && args.keyword("MINID") {
            self.take_operator(args)?;
            self.threshold = Some(Threshold::MinId(ids::exact(args.bytes()?)?));
        } else if has_value && args.keyword("LIMIT") {
            self.limit = Some(Some(args.integer()?).filter(|&limit| limit >= 0).ok_or(BAD_LIMIT)?);
        } else {
            return Ok(take_references(args, &mut self.references));
        }
        Ok(true)
    }

    fn take_operator(&mut self, args: &mut Args<'_>) -> Result<(), CommandError> {
        if self.threshold.is_some() {
            return Err(TWO_THRESHOLDS);
        }
        self.approximate = args.len() >= 2 && !args.keyword("=") && args.keyword("~");
        Ok(())
    }

    pub fn finish(self, db: &Db<'_>) -> Result<Option<Trim>, CommandError> {
        let TrimOptions { threshold, approximate, .. } = self;
        let limit = match (self.limit, db.config().stream_node_max_entries) {
            (Some(1..), _) if threshold.is_none() => return Err(LIMIT_ALONE),
            // Redis passes an approximate trim on as an exact one, and leaves its limit in.
            _ if !approximate && matches!(db.mode(), Mode::Replay) => usize::MAX,
            (Some(_), _) if !approximate => return Err(LIMIT_EXACT),
            (Some(count), _) => limit(count),
            (None, _) if !approximate => usize::MAX,
            (None, 0) => DEFAULT_NODES * USUAL_NODE,
            (None, node) => DEFAULT_NODES * node.min(LARGEST_NODE),
        };
        let references = self.references.unwrap_or_default();
        Ok(threshold.map(|threshold| Trim { threshold, references, approximate, limit }))
    }
}

/// Takes the next argument if it names a policy and none was named before.
pub fn take_references(args: &mut Args<'_>, chosen: &mut Option<References>) -> bool {
    let names = [
        ("KEEPREF", References::Keep),
        ("DELREF", References::Delete),
        ("ACKED", References::Acked),
    ];
    chosen.is_none() && {
        *chosen = names.into_iter().find(|(name, _)| args.keyword(name)).map(|(_, it)| it);
        chosen.is_some()
    }
}

/// The options that repeat a trim wherever nodes begin.
pub struct ExactTrim {
    /// `None` if it reached the highest id there is.
    min_id: Option<IdText>,
    references: References,
}

impl ExactTrim {
    pub fn of(trim: Trim, trimmed: Trimmed) -> Option<ExactTrim> {
        let min_id = || trimmed.last.next().map(Id::text);
        (trimmed.count > 0).then(|| ExactTrim { min_id: min_id(), references: trim.references })
    }

    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        let threshold: [&[u8]; 2] = match &self.min_id {
            Some(id) => [b"MINID", id.as_ref()],
            None => [b"MAXLEN", b"0"],
        };
        threshold.into_iter().chain(match self.references {
            // The default is left unsaid, since Valkey does not know these words.
            References::Keep => None,
            References::Delete => Some(&b"DELREF"[..]),
            References::Acked => Some(&b"ACKED"[..]),
        })
    }
}
