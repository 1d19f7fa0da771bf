//! Storing places, and reading them by name.

use slotraft_proto::geo::Point;

use super::{LATITUDE, LONGITUDE, UNIT, take_point, take_unit, write_distance, write_point};
use crate::command::*;
use crate::commands::sorted_set::add::{self, CH, CONDITION, Options, UPDATE};
use crate::commands::sorted_set::{KEY, MEMBER, READ, read};
use crate::keyspace::Db;

pub const GEOADD: Command = Command::new("geoadd", geoadd)
    .summary("Adds places to a sorted set, or moves those that are there.")
    .since("3.2.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Geo])
    .keys(&[UPDATE])
    .args(&[KEY, CONDITION, CH, Arg::block("data", &[LONGITUDE, LATITUDE, MEMBER]).multiple()]);

fn geoadd(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, mut options) = (args.bytes()?, Options::default());
    while options.take_common(&mut args) {}
    if !args.len().is_multiple_of(3) || options.check().is_err() {
        return Err(CommandError::SYNTAX);
    }
    add::add(db, key, options, args, |args| take_point(args).map(Point::score), reply)
}

pub const GEOPOS: Command = Command::new("geopos", geopos)
    .summary("Returns the longitude and latitude of places.")
    .since("3.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Geo])
    .keys(&[READ])
    .args(&[KEY, MEMBER.multiple().optional()]);

fn geopos(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    describe(db, args, reply, |point, reply| match point {
        Some(point) => write_point(point, reply),
        None => reply.null_array(),
    })
}

pub const GEOHASH: Command = Command::new("geohash", geohash)
    .summary("Returns the standard geohash strings of places.")
    .since("3.2.0")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Geo])
    .keys(&[READ])
    .args(&[KEY, MEMBER.multiple().optional()]);

fn geohash(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    describe(db, args, reply, |point, reply| reply.bulk_or_null(point.map(Point::standard_hash)))
}

fn describe(
    db: &mut Db<'_>,
    mut args: Args<'_>,
    reply: Reply<'_>,
    write: impl Fn(Option<Point>, Reply<'_>) -> Replied,
) -> Outcome {
    let set = read(db, args.bytes()?)?;
    Ok(reply.array(|items| {
        for member in args {
            write(set.score(member).map(Point::of_score), items.item());
        }
    }))
}

pub const GEODIST: Command = Command::new("geodist", geodist)
    .summary("Measures the distance between two places.")
    .since("3.2.0")
    .arity(Arity::AtLeast(4))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Geo])
    .keys(&[READ])
    .args(&[KEY, Arg::string("member1"), Arg::string("member2"), UNIT.optional()]);

fn geodist(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (key, members) = (args.bytes()?, [args.bytes()?, args.bytes()?]);
    let unit = if args.len() == 1 { take_unit(&mut args)? } else { 1.0 };
    args.end()?;
    let set = read(db, key)?;
    Ok(match members.map(|member| set.score(member).map(Point::of_score)) {
        [Some(from), Some(to)] => write_distance(from.distance(to) / unit, reply),
        _ => reply.null(),
    })
}
