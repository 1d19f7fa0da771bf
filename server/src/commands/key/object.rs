//! Looking at how a value is stored.

use slotraft_proto::number::parse_i64;

use crate::command::*;
use crate::keyspace::Db;
use crate::table::Entry;
use crate::value::{Packing, ValueRef};

/// The longest string that Redis keeps in one allocation with its header.
const MAX_EMBEDDED: usize = 44;

pub const OBJECT: Command = Command::container(
    "object",
    &[ENCODING, Command::help("object|help").since("6.2.0").acl(&[Acl::Keyspace])],
)
.summary("Looks at how values are stored.")
.since("2.2.3");

const ENCODING: Command = Command::new("object|encoding", encoding)
    .summary("Names the form that a value is stored in, with the name that Redis has for it.")
    .since("2.2.3")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Keyspace])
    .keys(&[KeySpec::at(2, &[KeyUse::Ro])])
    .tips(&["nondeterministic_output"])
    .args(&[Arg::key("key")]);

fn encoding(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.bulk_or_null(db.get(args.bytes()?).map(encoding_of)))
}

pub fn encoding_of(entry: &Entry) -> &'static str {
    match entry.value() {
        ValueRef::String(bytes) if parse_i64(bytes).is_some() => "int",
        ValueRef::String(bytes) if bytes.len() <= MAX_EMBEDDED => "embstr",
        ValueRef::String(_) => "raw",
        ValueRef::Packed(Packing::IntSet, _) => "intset",
        ValueRef::Packed(Packing::TimedHash, _) => "listpackex",
        ValueRef::Packed(..) => "listpack",
        ValueRef::Large(large) => large.encoding(),
    }
}
