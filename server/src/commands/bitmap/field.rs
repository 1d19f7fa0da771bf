//! Integers of any width up to 64 bits, at any bit offset. A call's steps are parsed twice, to check them
//! all and then to run them, so that no list of them is allocated.

use slotraft_proto::number::parse_i64;

use super::checked_offset;
use crate::command::*;
use crate::commands::string::{pad, string_of};
use crate::keyspace::{Db, Event};

const BAD_TYPE: CommandError = CommandError::fixed(
    "ERR Invalid bitfield type. Use something like i16 u8. \
     Note that u64 is not supported but i64 is.",
);
const BAD_OVERFLOW: CommandError = CommandError::fixed("ERR Invalid OVERFLOW type specified");
const ONLY_GET: CommandError =
    CommandError::fixed("ERR BITFIELD_RO only supports the GET subcommand");

const READS: &[KeyUse] = &[KeyUse::Ro, KeyUse::Access];
const ENCODING: Arg = Arg::string("encoding");
const OFFSET: Arg = Arg::integer("offset");
const GET: Arg = Arg::block("get-block", &[ENCODING, OFFSET]).after("GET");
const OVERFLOW: Arg =
    Arg::one_of("overflow-block", &[Arg::token("WRAP"), Arg::token("SAT"), Arg::token("FAIL")])
        .after("OVERFLOW");
const WRITE: Arg = Arg::one_of(
    "write-operation",
    &[
        Arg::block("set-block", &[ENCODING, OFFSET, Arg::integer("value")]).after("SET"),
        Arg::block("incrby-block", &[ENCODING, OFFSET, Arg::integer("increment")]).after("INCRBY"),
    ],
);

pub const BITFIELD: Command = Command::new("bitfield", bitfield)
    .summary("Reads, sets and adds to integers of any width, at any bit offset in a string.")
    .since("3.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update, KeyUse::VariableFlags])])
    .key_uses(key_uses)
    .args(&[
        Arg::key("key"),
        Arg::one_of("operation", &[GET, Arg::block("write", &[OVERFLOW.optional(), WRITE])])
            .optional()
            .multiple(),
    ]);

fn key_uses(mut args: Args<'_>) -> &'static [KeyUse] {
    args.next();
    while (args.len() >= 3 && args.keyword("GET") && args.nth(1).is_some())
        || (args.len() >= 2 && args.keyword("OVERFLOW") && args.next().is_some())
    {}
    if args.is_empty() { READS } else { &[KeyUse::Rw, KeyUse::Access, KeyUse::Update] }
}

fn bitfield(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, steps) = (args.bytes()?, Steps::new(db, args));
    let Some(len) = steps.clone().written_len()? else { return read(db, key, steps, reply) };
    db.check_room_to_pad(key, len)?;
    let mut wrote = false;
    let (replied, changed) = db.update_string(key, Event::Unnamed, |bytes| {
        let mut changed = pad(bytes, len);
        let replied = reply.array(|items| {
            for step in steps.flatten() {
                let answer = step.run(bytes, &mut changed);
                wrote |= answer.is_some() && !matches!(step.action, Action::Get);
                match answer {
                    Some(answer) => items.item().integer(answer),
                    None => items.item().null(),
                };
            }
        });
        ((replied, changed), changed)
    })?;
    // A string that grew only for writes that then overflowed has no event.
    if wrote && changed {
        db.raise(Event::SetBit, key);
    }
    Ok(replied)
}

pub const BITFIELD_RO: Command = Command::new("bitfield_ro", bitfield_ro)
    .summary("Reads integers of any width, at any bit offset in a string.")
    .since("6.0.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, READS)])
    .args(&[Arg::key("key"), GET.optional().multiple()]);

fn bitfield_ro(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, steps) = (args.bytes()?, Steps::new(db, args));
    match steps.clone().written_len()? {
        Some(_) => Err(ONLY_GET),
        None => read(db, key, steps, reply),
    }
}

fn read(db: &mut Db<'_>, key: &[u8], steps: Steps<'_>, reply: Reply<'_>) -> Outcome {
    let bytes = string_of(db.get(key))?.unwrap_or_default();
    Ok(reply.array(|items| {
        for step in steps.flatten() {
            items.item().integer(step.field.get(bytes));
        }
    }))
}

#[derive(Clone)]
struct Steps<'a> {
    args: Args<'a>,
    overflow: Overflow,
    max_string: usize,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

struct Step {
    field: Field,
    action: Action,
    overflow: Overflow,
}

enum Action {
    Get,
    Set(i64),
    Add(i64),
}

impl<'a> Steps<'a> {
    fn new(db: &Db<'_>, args: Args<'a>) -> Steps<'a> {
        Steps { args, overflow: Overflow::Wrap, max_string: db.max_string() }
    }

    /// Checks every step. If any writes, returns how long the string must be.
    fn written_len(mut self) -> Result<Option<usize>, CommandError> {
        self.try_fold(None, |len, step| {
            let Step { field, action, .. } = step?;
            Ok(len.max((!matches!(action, Action::Get)).then(|| field.bytes().end)))
        })
    }

    fn parse(&mut self) -> Result<Option<Step>, CommandError> {
        let args = &mut self.args;
        while args.len() >= 2 && args.keyword("OVERFLOW") {
            let names =
                [("WRAP", Overflow::Wrap), ("SAT", Overflow::Saturate), ("FAIL", Overflow::Fail)];
            self.overflow = names.iter().find(|it| args.keyword(it.0)).ok_or(BAD_OVERFLOW)?.1;
        }
        let (field, action) = if args.len() >= 3 && args.keyword("GET") {
            (Field::parse(args, self.max_string)?, Action::Get)
        } else if args.len() >= 4 && args.keyword("SET") {
            (Field::parse(args, self.max_string)?, Action::Set(args.integer()?))
        } else if args.len() >= 4 && args.keyword("INCRBY") {
            (Field::parse(args, self.max_string)?, Action::Add(args.integer()?))
        } else {
            return args.end().map(|()| None);
        };
        Ok(Some(Step { field, action, overflow: self.overflow }))
    }
}

impl Iterator for Steps<'_> {
    type Item = Result<Step, CommandError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.parse().transpose()
    }
}

impl Step {
    /// Returns its answer, or `None` if it failed by overflowing.
    fn run(&self, bytes: &mut [u8], changed: &mut bool) -> Option<i64> {
        let (field, old) = (self.field, self.field.get(bytes));
        let wanted = match self.action {
            Action::Get => return Some(old),
            Action::Set(value) if field.signed => i128::from(value),
            // To an unsigned field, a negative value is a huge one.
            Action::Set(value) => i128::from(value as u64),
            Action::Add(increment) => i128::from(old) + i128::from(increment),
        };
        let new = field.fit(wanted, self.overflow)?;
        field.set(bytes, new);
        *changed |= new != old;
        Some(if let Action::Set(_) = self.action { old } else { new })
    }
}

#[derive(Clone, Copy)]
struct Field {
    signed: bool,
    width: usize,
    offset: usize,
}

impl Field {
    fn parse(args: &mut Args<'_>, max_string: usize) -> Result<Field, CommandError> {
        let (signed, width) = match args.bytes()?.split_first().map(|it| (it.0, parse_i64(it.1))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width),
            Some((b'u', Some(width @ 1..=63))) => (false, width),
            _ => return Err(BAD_TYPE),
        };
        let offset = match args.bytes()? {
            [b'#', index @ ..] => parse_i64(index).and_then(|index| index.checked_mul(width)),
            offset => parse_i64(offset),
        };
        Ok(Field { signed, width: width as usize, offset: checked_offset(offset, max_string)? })
    }

    /// The bytes that it touches, which are at most nine.
    fn bytes(self) -> std::ops::Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// Those bytes as one number, and how many of its bits follow the field.
    fn window(self, bytes: &[u8]) -> (u128, usize) {
        let bytes = self.bytes().map(|index| bytes.get(index).map_or(0, |&byte| u128::from(byte)));
        let spare = self.bytes().end * 8 - self.offset - self.width;
        (bytes.fold(0, |window, byte| window << 8 | byte), spare)
    }

    fn get(self, bytes: &[u8]) -> i64 {
        let (window, spare) = self.window(bytes);
        self.wrap((window >> spare) as u64)
    }

    fn set(self, bytes: &mut [u8], value: i64) {
        let (window, spare) = self.window(bytes);
        let mask = ((1 << self.width) - 1) << spare;
        let window = window & !mask | (value as u128) << spare & mask;
        bytes[self.bytes()].copy_from_slice(&window.to_be_bytes()[16 - self.bytes().len()..]);
    }

    /// The value that the lowest of these bits spell.
    fn wrap(self, bits: u64) -> i64 {
        let unused = 64 - self.width;
        let top = bits << unused;
        if self.signed { top as i64 >> unused } else { (top >> unused) as i64 }
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.width - usize::from(self.signed))) - 1;
        let nearest = value.clamp(if self.signed { -max - 1 } else { 0 }, max);
        match overflow {
            Overflow::Wrap => Some(self.wrap(value as u64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(nearest as i64),
        }
    }
}
