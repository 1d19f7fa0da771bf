//! Comparing a value with what a client expects, in full or by digest: the condition of a
//! compare-and-set in `SET`, and of a compare-and-delete in `DELEX`.

use xxhash_rust::xxh3::xxh3_64;

use super::string_of;
use crate::command::*;
use crate::commands::key::deadline;
use crate::keyspace::Db;

const BAD_DIGEST: CommandError =
    CommandError::fixed("ERR must be exactly 16 hexadecimal characters");
const BAD_CONDITION: CommandError =
    CommandError::fixed("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
const NOT_A_STRING: CommandError =
    CommandError::fixed("ERR Key should be of string type if conditions are specified");

pub const IFEQ: Arg = Arg::string("ifeq-value").after("IFEQ");
pub const IFNE: Arg = Arg::string("ifne-value").after("IFNE");
pub const IFDEQ: Arg = Arg::string("ifdeq-digest").after("IFDEQ");
pub const IFDNE: Arg = Arg::string("ifdne-digest").after("IFDNE");

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub test: Test,
    operand: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    Equal,
    NotEqual,
    DigestEqual,
    DigestNotEqual,
}

impl<'a> Comparison<'a> {
    /// Takes the next option, if it is a comparison.
    pub fn take(args: &mut Args<'a>) -> Result<Option<Comparison<'a>>, CommandError> {
        const TESTS: [(&str, Test); 4] = [
            ("IFEQ", Test::Equal),
            ("IFNE", Test::NotEqual),
            ("IFDEQ", Test::DigestEqual),
            ("IFDNE", Test::DigestNotEqual),
        ];
        match TESTS.iter().find(|(keyword, _)| args.keyword(keyword)) {
            Some(&(_, test)) => Ok(Some(Comparison { test, operand: args.bytes()? })),
            None => Ok(None),
        }
    }

    /// A missing value equals nothing.
    pub fn holds(self, value: Option<&[u8]>) -> Result<bool, CommandError> {
        let equal = match (value, self.test) {
            (None, _) => false,
            (Some(value), Test::Equal | Test::NotEqual) => value == self.operand,
            (Some(value), Test::DigestEqual | Test::DigestNotEqual) => {
                let expected: &[u8; DIGEST_LEN] =
                    self.operand.try_into().map_err(|_| BAD_DIGEST)?;
                digest_of(value).eq_ignore_ascii_case(expected)
            }
        };
        Ok(equal == matches!(self.test, Test::Equal | Test::DigestEqual))
    }
}

const DIGEST_LEN: usize = 16;

fn digest_of(value: &[u8]) -> [u8; DIGEST_LEN] {
    let hash = xxh3_64(value);
    std::array::from_fn(|digit| b"0123456789abcdef"[(hash << (4 * digit) >> 60) as usize])
}

pub const DIGEST: Command = Command::new("digest", digest)
    .summary("Returns a string's 64-bit XXH3 digest in hexadecimal, for use with IFDEQ and IFDNE.")
    .since("8.4.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key")]);

fn digest(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(string_of(db.get(args.bytes()?))?.map(digest_of)))
}

pub const DELEX: Command = Command::new("delex", delex)
    .summary("Deletes a key, provided that its value passes a comparison.")
    .since("8.4.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::Fast])
    .acl(&[Acl::String])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Delete, KeyUse::VariableFlags])])
    .key_uses(|args| match args.len() {
        1 => &[KeyUse::Rm, KeyUse::Delete],
        _ => &[KeyUse::Rw, KeyUse::Delete],
    })
    .args(&[Arg::key("key"), Arg::one_of("condition", &[IFEQ, IFNE, IFDEQ, IFDNE]).optional()]);

fn delex(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let key = args.bytes()?;
    if !matches!(args.len(), 0 | 2) {
        return Err(CommandError::arity(DELEX.name));
    }
    let deletes = match if args.is_empty() { db.peek(key) } else { db.get(key) } {
        None => false,
        Some(_) if args.is_empty() => true,
        entry => {
            let value = string_of(entry).map_err(|_| NOT_A_STRING)?;
            Comparison::take(&mut args)?.ok_or(BAD_CONDITION)?.holds(value)?
        }
    };
    if deletes {
        deadline::delete(db, key);
    }
    Ok(reply.integer(deletes.into()))
}
