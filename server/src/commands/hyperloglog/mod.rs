//! HyperLogLog: strings that estimate how many distinct elements they were given.
//!
//! The size at which a sketch turns dense is this node's setting, and shows in the string's bytes. So
//! replay ignores that setting, and a write that turns a sketch dense is logged as a `SET`.

use slotraft_proto::hyperloglog::{self, Fault, Sketch, SketchMut, Union};

use super::string::string_of;
use crate::command::*;
use crate::keyspace::{Db, Event, Mode};

pub const FAMILY: Family = Family { group: "hyperloglog", commands: &[PFADD, PFCOUNT, PFMERGE] };

impl From<Fault> for CommandError {
    fn from(fault: Fault) -> CommandError {
        CommandError::fixed(match fault {
            Fault::NotASketch => "WRONGTYPE Key is not a valid HyperLogLog string value.",
            Fault::Corrupt => "INVALIDOBJ Corrupted HLL object detected",
        })
    }
}

const PFADD: Command = Command::new("pfadd", pfadd)
    .summary("Adds elements to a HyperLogLog, and says whether its estimate may have changed.")
    .since("2.8.9")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::DenyOom, Flag::Fast])
    .acl(&[Acl::HyperLogLog])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Insert])])
    .args(&[Arg::key("key"), Arg::string("element").optional().multiple()]);

fn pfadd(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let changed = edit(db, args.bytes()?, Event::PfAdd, |sketch, changed| {
        args.clone().try_for_each(|element| sketch.add(element).map(|raised| *changed |= raised))
    })?;
    Ok(reply.integer(changed.into()))
}

const PFCOUNT: Command = Command::new("pfcount", pfcount)
    .summary("Estimates how many distinct elements one or more HyperLogLogs were given.")
    .since("2.8.9")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::HyperLogLog])
    .keys(&[KeySpec::from(1, &[KeyUse::Rw, KeyUse::Access])])
    .args(&[Arg::key("key").multiple()]);

fn pfcount(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if args.len() > 1 {
        return Ok(reply.integer(union_of(db, args)?.estimate()));
    }
    let key = args.bytes()?;
    let Some(sketch) = read(db, key)? else { return Ok(reply.integer(0)) };
    if let Some(estimate) = sketch.cached() {
        return Ok(reply.integer(estimate));
    }
    let estimate = sketch.estimate()?;
    // The cached estimate is part of the string, so storing it is a write, and is logged.
    if !matches!(db.mode(), Mode::Replica) {
        edit(db, key, Event::Unnamed, |sketch, changed| {
            sketch.cache(estimate);
            *changed = true;
            Ok(())
        })?;
    }
    Ok(reply.integer(estimate))
}

const PFMERGE: Command = Command::new("pfmerge", pfmerge)
    .summary("Adds all that other HyperLogLogs were given to one.")
    .since("2.8.9")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::HyperLogLog])
    .keys(&[
        KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Insert]),
        KeySpec::from(2, &[KeyUse::Ro, KeyUse::Access]),
    ])
    .args(&[Arg::key("destkey"), Arg::key("sourcekey").optional().multiple()]);

fn pfmerge(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let union = union_of(db, args.clone())?;
    edit(db, args.bytes()?, Event::PfAdd, |sketch, changed| {
        *changed = true;
        sketch.absorb(&union)
    })?;
    Ok(reply.ok())
}

fn read<'a>(db: &'a mut Db<'_>, key: &[u8]) -> Result<Option<Sketch<'a>>, CommandError> {
    Ok(string_of(db.get(key))?.map(Sketch::new).transpose()?)
}

fn union_of(db: &mut Db<'_>, keys: Args<'_>) -> Result<Union, CommandError> {
    let mut union = Union::default();
    for key in keys {
        read(db, key)?.map_or(Ok(()), |sketch| union.include(sketch))?;
    }
    Ok(union)
}

/// Changes a sketch, which starts empty if the key is missing. `change` sets its flag once it has changed
/// anything. Returns whether the key was written.
fn edit(
    db: &mut Db<'_>,
    key: &[u8],
    event: Event,
    change: impl Fn(&mut SketchMut<'_>, &mut bool) -> Result<(), Fault>,
) -> Result<bool, CommandError> {
    let max_sparse =
        if db.replays_own_log() { usize::MAX } else { db.config().hll_sparse_max_bytes };
    let (mut outcome, mut changed, mut to_log) = (Ok(()), false, None);
    let mut apply = |bytes: &mut Vec<u8>| {
        let mut turned_dense = false;
        outcome = SketchMut::new(bytes, max_sparse).and_then(|mut sketch| {
            let was_dense = sketch.is_dense();
            change(&mut sketch, &mut changed)
                .map(|()| turned_dense = sketch.is_dense() != was_dense)
        });
        // A command that meets corrupt runs halfway would fail on replay too.
        to_log = (turned_dense || changed && outcome.is_err()).then(|| bytes.clone());
        changed
    };
    if !db.revise_string(key, event, &mut apply)? {
        db.edit_string(key, event, |bytes| {
            bytes.extend_from_slice(hyperloglog::EMPTY);
            apply(bytes);
        })?;
        changed = true;
    }
    if let Some(bytes) = to_log {
        db.log_as(&[b"SET", key, &bytes, b"KEEPTTL"]);
    }
    Ok(outcome.map(|()| changed)?)
}
