//! `XNACK`: giving pending entries back to their group, for any consumer to claim at once.

use std::iter::Take;

use slotraft_proto::number::parse_i64;

use super::delete::IDS;
use super::{GROUP, KEY, edit, ids, no_key_or_group};
use crate::command::*;
use crate::keyspace::{Db, Event};
use crate::types::stream::Stream;

const BAD_MODE: CommandError = CommandError::fixed("ERR mode must be SILENT, FAIL, or FATAL");
const BAD_NUMIDS: CommandError = CommandError::fixed("ERR numids must be a positive integer");
const TOO_FEW_IDS: CommandError = CommandError::fixed("ERR number of IDs doesn't match numids");
const NO_IDS: CommandError = CommandError::fixed("ERR syntax error, expected IDS keyword");
const BAD_COUNT: CommandError = CommandError::fixed("ERR Invalid RETRYCOUNT value, must be >= 0");

pub const XNACK: Command = Command::new("xnack", xnack)
    .summary("Takes pending entries from their consumers, so that any can claim them at once.")
    .since("8.8.0")
    .arity(Arity::AtLeast(7))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Update])])
    .args(&[
        KEY,
        GROUP,
        Arg::one_of("mode", &[Arg::token("SILENT"), Arg::token("FAIL"), Arg::token("FATAL")]),
        IDS,
        Arg::integer("count").after("RETRYCOUNT").optional(),
        Arg::token("FORCE").optional(),
    ]);

fn xnack(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    edit(db, key, Event::Unnamed, |Stream { entries, groups, .. }, released| {
        let group = groups.get_mut(name).ok_or_else(|| no_key_or_group(key, name, ""))?;
        let Options { deliveries, force, ids } = Options::parse(args)?;
        for id in ids::all(ids)? {
            let before = match group.pending().get(&id) {
                Some(pending) => pending.delivery.count,
                None if force && entries.get(id).is_some() => 0,
                None => continue,
            };
            group.release(id, deliveries.after(before));
            *released += 1;
        }
        Ok(reply.count(*released))
    })
}

/// What becomes of an entry's count of deliveries.
#[derive(Clone, Copy)]
enum Deliveries {
    OneFewer,
    Same,
    Exactly(i64),
}

impl Deliveries {
    fn after(self, before: i64) -> i64 {
        match self {
            Deliveries::OneFewer => (before - 1).max(0),
            Deliveries::Same => before,
            Deliveries::Exactly(count) => count,
        }
    }
}

struct Options<'a> {
    deliveries: Deliveries,
    /// Releases an entry even if it is not pending.
    force: bool,
    ids: Take<Args<'a>>,
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>) -> Result<Options<'a>, CommandError> {
        let modes = [
            ("SILENT", Deliveries::OneFewer),
            ("FAIL", Deliveries::Same),
            ("FATAL", Deliveries::Exactly(i64::MAX)),
        ];
        let (mut deliveries, mut force, mut ids) =
            (args.choice(&modes).ok_or(BAD_MODE)?, false, None);
        while !args.is_empty() {
            if args.len() >= 2 && args.keyword("IDS") {
                let count = parse_i64(args.bytes()?).filter(|&it| it > 0).ok_or(BAD_NUMIDS)?;
                ids = Some(args.clone().take(count as usize));
                args.nth(count as usize - 1).ok_or(TOO_FEW_IDS)?;
            } else if args.len() >= 2 && args.keyword("RETRYCOUNT") {
                let count @ 0.. = args.integer()? else { return Err(BAD_COUNT) };
                deliveries = Deliveries::Exactly(count);
            } else if !args.flag("FORCE", &mut force) {
                let option = String::from_utf8_lossy(args.bytes()?);
                return Err(CommandError::general(format!("Unrecognized XNACK option '{option}'")));
            }
        }
        Ok(Options { deliveries, force, ids: ids.ok_or(NO_IDS)? })
    }
}
