//! Counting entries, and reading them by a range of ids.

use super::{COUNT, KEY, ids, stream_of, write_entries};
use crate::command::*;
use crate::keyspace::Db;

pub const XLEN: Command = Command::new("xlen", xlen)
    .summary("Counts the entries of a stream.")
    .since("5.0.0")
    .arity(Arity::Exactly(2))
    .flags(&[Flag::ReadOnly, Flag::Fast])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro])])
    .args(&[KEY]);

fn xlen(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.count(stream_of(db.read(args.bytes()?)?).map_or(0, |stream| stream.entries.len())))
}

pub const XRANGE: Command = Command::new("xrange", range::<false>)
    .summary("Returns the entries of a stream from one id to another.")
    .since("5.0.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Stream])
    .keys(&[KeySpec::at(1, &[KeyUse::Ro, KeyUse::Access])])
    .args(&[KEY, Arg::string("start"), Arg::string("end"), COUNT]);

pub const XREVRANGE: Command =
    Command { name: "xrevrange", handler: Handler::Data(range::<true>), ..XRANGE }
        .summary("Returns the entries of a stream from one id back to another, newest first.")
        .args(&[KEY, Arg::string("end"), Arg::string("start"), COUNT]);

fn range<const BACKWARDS: bool>(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, from, to) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (start, end) = if BACKWARDS { (to, from) } else { (from, to) };
    let (first, last, mut count) = (ids::start(start)?, ids::end(end)?, usize::MAX);
    while args.len() >= 2 && args.keyword("COUNT") {
        count = args.integer()?.max(0) as usize;
    }
    args.end()?;
    Ok(match stream_of(db.read(key)?).map(|stream| &stream.entries) {
        None => reply.array(|_| {}),
        Some(_) if count == 0 => reply.null_array(),
        Some(all) if BACKWARDS => write_entries(all.range_back(first, last).take(count), reply),
        Some(all) => write_entries(all.range(first, last).take(count), reply),
    })
}
