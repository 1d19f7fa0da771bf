//! Places on the Earth, kept in sorted sets: a member's score is the geohash of its position.

mod place;
mod query;
mod search;

use slotraft_proto::geo::Point;

use crate::command::{Arg, Args, CommandError, Family, Replied, Reply};

pub const FAMILY: Family = Family {
    group: "geo",
    commands: &[
        place::GEOADD,
        place::GEOPOS,
        place::GEOHASH,
        place::GEODIST,
        search::GEOSEARCH,
        search::GEOSEARCHSTORE,
        search::GEORADIUS,
        search::GEORADIUS_RO,
        search::GEORADIUSBYMEMBER,
        search::GEORADIUSBYMEMBER_RO,
    ],
};

const UNKNOWN_UNIT: CommandError =
    CommandError::fixed("ERR unsupported unit provided. please use M, KM, FT, MI");

const LONGITUDE: Arg = Arg::double("longitude");
const LATITUDE: Arg = Arg::double("latitude");
const UNIT: Arg =
    Arg::one_of("unit", &[Arg::token("M"), Arg::token("KM"), Arg::token("FT"), Arg::token("MI")]);

fn take_point(args: &mut Args<'_>) -> Result<Point, CommandError> {
    let (longitude, latitude) = (args.float()?, args.float()?);
    Point::new(longitude, latitude).ok_or_else(|| {
        CommandError::general(format_args!(
            "invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        ))
    })
}

/// How many metres the unit has.
fn take_unit(args: &mut Args<'_>) -> Result<f64, CommandError> {
    args.choice(&[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)]).ok_or(UNKNOWN_UNIT)
}

fn write_point(point: Point, reply: Reply<'_>) -> Replied {
    reply.array(|items| {
        items.item().double(point.longitude);
        items.item().double(point.latitude);
    })
}

/// As a string in either protocol, with four decimals.
fn write_distance(distance: f64, reply: Reply<'_>) -> Replied {
    let (mut digits, mut text) = ((distance * 1e4).round_ties_even() as u64, [b'.'; 24]);
    let (point, mut start) = (text.len() - 5, text.len());
    while digits > 0 || start >= point {
        start -= 1;
        if start != point {
            (text[start], digits) = (b'0' + (digits % 10) as u8, digits / 10);
        }
    }
    reply.bulk(&text[start..])
}
