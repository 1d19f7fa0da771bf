//! Reading and writing one bit.

use slotraft_proto::number::parse_i64;

use super::checked_offset;
use crate::command::*;
use crate::commands::string::{pad, string_of};
use crate::keyspace::{Db, Event};

const BAD_BIT: CommandError = CommandError::fixed("ERR bit is not an integer or out of range");

pub const GETBIT: Command = Command::new("getbit", getbit)
    .summary("Returns one bit of a string.")
    .since("2.2.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[Arg::key("key"), Arg::integer("offset")]);

fn getbit(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, offset) = (args.bytes()?, checked_offset(parse_i64(args.bytes()?), db.max_string())?);
    let byte = string_of(db.get(key))?.and_then(|bytes| bytes.get(offset / 8));
    Ok(reply.count(byte.is_some_and(|byte| byte & mask(offset) != 0).into()))
}

pub const SETBIT: Command = Command::new("setbit", setbit)
    .summary("Sets or clears one bit of a string, and returns what it was.")
    .since("2.2.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Bitmap])
    .keys(&[KeySpec::at(1, &[KeyUse::Rw, KeyUse::Access, KeyUse::Update])])
    .args(&[Arg::key("key"), Arg::integer("offset"), Arg::integer("value")]);

fn setbit(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, offset) = (args.bytes()?, checked_offset(parse_i64(args.bytes()?), db.max_string())?);
    let new = match args.bytes()? {
        b"0" => false,
        b"1" => true,
        _ => return Err(BAD_BIT),
    };
    db.check_room_to_pad(key, offset / 8 + 1)?;
    let old = db.update_string(key, Event::SetBit, |bytes| {
        let grew = pad(bytes, offset / 8 + 1);
        let byte = &mut bytes[offset / 8];
        let old = *byte & mask(offset) != 0;
        *byte ^= mask(offset) * u8::from(old != new);
        (old, grew || old != new)
    })?;
    Ok(reply.count(old.into()))
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}
