//! Combining whole bitmaps. The work goes a block at a time, so that the result stays in the cache while
//! each source passes over it.

use crate::command::*;
use crate::commands::string::string_of;
use crate::keyspace::{Db, Event, Expiry};
use crate::value::{Kind, Value};

const NOT_NEEDS_ONE: CommandError =
    CommandError::fixed("ERR BITOP NOT must be called with a single source key.");

const BLOCK: usize = 8192;

#[derive(Clone, Copy)]
enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// In the first source and in none of the others.
    Diff,
    /// In any of the others, and not in the first.
    Diff1,
    /// In the first and in any of the others.
    AndOr,
    /// In exactly one source.
    One,
}

const OPERATIONS: [(&str, Operation); 8] = [
    ("AND", Operation::And),
    ("OR", Operation::Or),
    ("XOR", Operation::Xor),
    ("NOT", Operation::Not),
    ("DIFF", Operation::Diff),
    ("DIFF1", Operation::Diff1),
    ("ANDOR", Operation::AndOr),
    ("ONE", Operation::One),
];

pub const BITOP: Command = Command::new("bitop", bitop)
    .summary("Combines strings bit by bit, and stores the result.")
    .since("2.6.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Bitmap])
    .keys(&[
        KeySpec::at(2, &[KeyUse::Ow, KeyUse::Update]),
        KeySpec::from(3, &[KeyUse::Ro, KeyUse::Access]),
    ])
    .args(&[
        Arg::one_of(
            "operation",
            &[
                Arg::token("AND"),
                Arg::token("OR"),
                Arg::token("XOR"),
                Arg::token("NOT"),
                Arg::token("DIFF"),
                Arg::token("DIFF1"),
                Arg::token("ANDOR"),
                Arg::token("ONE"),
            ],
        ),
        Arg::key("destkey"),
        Arg::key("key").multiple(),
    ]);

fn bitop(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let named = OPERATIONS.into_iter().find(|(name, _)| args.keyword(name));
    let ((name, operation), destination) = (named.ok_or(CommandError::SYNTAX)?, args.bytes()?);
    match (operation, args.len()) {
        (Operation::Not, 2..) => return Err(NOT_NEEDS_ONE),
        (Operation::Diff | Operation::Diff1 | Operation::AndOr, 1) => {
            return Err(CommandError::general(format_args!(
                "BITOP {name} must be called with at least two source keys."
            )));
        }
        _ => {}
    }
    let sources = db
        .get_all(args, &[Kind::String])?
        .into_iter()
        .map(|it| Ok(string_of(it)?.unwrap_or_default()));
    let result = operation.apply(&sources.collect::<Result<Vec<_>, CommandError>>()?);
    let len = result.len();
    if len == 0 {
        db.remove(destination, Event::Del);
    } else {
        db.put(destination, Value::String(result), Expiry::Never, Event::Set);
    }
    Ok(reply.count(len))
}

impl Operation {
    fn apply(self, sources: &[&[u8]]) -> Vec<u8> {
        let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
        let mut result = Vec::with_capacity(len);
        for start in (0..len).step_by(BLOCK) {
            let end = len.min(start + BLOCK);
            let mut parts = sources.iter().map(|it| &it[start.min(it.len())..end.min(it.len())]);
            result.extend_from_slice(parts.next().unwrap_or_default());
            result.resize(end, 0);
            self.merge(&mut result[start..], parts);
        }
        result
    }

    /// `block` starts as the first source. The others may be shorter, and then end in zeros.
    fn merge<'a>(self, block: &mut [u8], others: impl Iterator<Item = &'a [u8]>) {
        match self {
            Operation::And => others.for_each(|other| {
                zip(block, other, |a, b| a & b);
                block[other.len()..].fill(0);
            }),
            Operation::Or => others.for_each(|other| zip(block, other, |a, b| a | b)),
            Operation::Xor => others.for_each(|other| zip(block, other, |a, b| a ^ b)),
            Operation::Not => block.iter_mut().for_each(|byte| *byte = !*byte),
            Operation::Diff => others.for_each(|other| zip(block, other, |a, b| a & !b)),
            Operation::Diff1 => zip(block, &union(others), |a, b| !a & b),
            Operation::AndOr => zip(block, &union(others), |a, b| a & b),
            Operation::One => {
                let mut repeated = [0; BLOCK];
                for other in others {
                    for ((seen, repeated), byte) in block.iter_mut().zip(&mut repeated).zip(other) {
                        *repeated |= *seen & byte;
                        *seen |= byte;
                    }
                }
                zip(block, &repeated, |a, b| a & !b);
            }
        }
    }
}

fn union<'a>(parts: impl Iterator<Item = &'a [u8]>) -> [u8; BLOCK] {
    let mut union = [0; BLOCK];
    parts.for_each(|part| zip(&mut union, part, |a, b| a | b));
    union
}

fn zip(block: &mut [u8], other: &[u8], combine: impl Fn(u8, u8) -> u8) {
    block.iter_mut().zip(other).for_each(|(a, &b)| *a = combine(*a, b));
}
