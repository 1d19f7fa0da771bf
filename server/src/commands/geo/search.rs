//! Finding the places within a circle or a box.
//!
//! A stored result is logged as its members, because it rests on sines and cosines, whose last digit
//! may differ from one node's C library to another's.

use std::cmp::Ordering;

use slotraft_proto::double;
use slotraft_proto::geo::{Area, Point};

use super::query::{Form, Order, Origin, Query, locate_store};
use super::{LATITUDE, LONGITUDE, UNIT, write_distance, write_point};
use crate::command::*;
use crate::commands::sorted_set::{DESTINATION, KEY, MEMBER, READ, SOURCE, read, store};
use crate::keyspace::{Db, Event};
use crate::types::View;
use crate::types::sorted_set::{Draft, End, Item, SortedSet};

const MEMBERS_PER_LOGGED_COMMAND: usize = 64;

const RADIUS: Arg = Arg::double("radius");
const FROM: Arg = Arg::one_of(
    "from",
    &[
        MEMBER.after("FROMMEMBER"),
        Arg::block("fromlonlat", &[LONGITUDE, LATITUDE]).after("FROMLONLAT"),
    ],
);
const BY: Arg = Arg::one_of(
    "by",
    &[
        Arg::block("circle", &[RADIUS.after("BYRADIUS"), UNIT]),
        Arg::block("box", &[Arg::double("width").after("BYBOX"), Arg::double("height"), UNIT]),
    ],
);
const ORDER: Arg = Arg::one_of("order", &[Arg::token("ASC"), Arg::token("DESC")]).optional();
const COUNT: Arg = Arg::block(
    "count-block",
    &[Arg::integer("count").after("COUNT"), Arg::token("ANY").optional()],
)
.optional();
const WITHCOORD: Arg = Arg::token("WITHCOORD").optional();
const WITHDIST: Arg = Arg::token("WITHDIST").optional();
const WITHHASH: Arg = Arg::token("WITHHASH").optional();
const STORE: Arg = Arg::one_of(
    "store",
    &[Arg::key("storekey").after("STORE"), Arg::key("storedistkey").after("STOREDIST")],
)
.optional();

/// The keys of a command whose options begin at `START`.
const fn keys_with_store<const START: usize>() -> [KeySpec; 3] {
    let uses = DESTINATION.uses;
    [
        READ,
        KeySpec::after("STORE", START, |request| locate_store(request, START, "STORE"), uses),
        KeySpec::after("STOREDIST", START, |it| locate_store(it, START, "STOREDIST"), uses),
    ]
}

pub const GEOSEARCH: Command = Command::new("geosearch", geosearch)
    .summary("Lists the places within a circle or a box.")
    .since("6.2.0")
    .arity(Arity::AtLeast(7))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Geo])
    .keys(&[READ])
    .args(&[KEY, FROM, BY, ORDER, COUNT, WITHCOORD, WITHDIST, WITHHASH]);

fn geosearch(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    search(db, args, reply, Form::Search(None))
}

pub const GEOSEARCHSTORE: Command = Command::new("geosearchstore", geosearchstore)
    .summary("Stores the places within a circle or a box, or their distances.")
    .since("6.2.0")
    .arity(Arity::AtLeast(8))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Geo])
    .keys(&[DESTINATION, SOURCE])
    .args(&[
        Arg::key("destination"),
        Arg::key("source"),
        FROM,
        BY,
        ORDER,
        COUNT,
        Arg::token("STOREDIST").optional(),
    ]);

fn geosearchstore(db: &mut Db<'_>, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let destination = args.bytes()?;
    search(db, args, reply, Form::Search(Some(destination)))
}

pub const GEORADIUS: Command = Command::new("georadius", georadius)
    .summary("Lists or stores the places within a distance of a point.")
    .since("3.2.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Geo])
    .keys(&keys_with_store::<6>())
    .args(&[
        KEY, LONGITUDE, LATITUDE, RADIUS, UNIT, WITHCOORD, WITHDIST, WITHHASH, COUNT, ORDER, STORE,
    ]);

fn georadius(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    search(db, args, reply, Form::Radius { origin: Origin::Point, may_store: true })
}

pub const GEORADIUS_RO: Command = Command::new("georadius_ro", georadius_ro)
    .summary("Lists the places within a distance of a point, on a replica too.")
    .since("3.2.10")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::ReadOnly])
    .acl(&[Acl::Geo])
    .keys(&[READ])
    .args(&[KEY, LONGITUDE, LATITUDE, RADIUS, UNIT, WITHCOORD, WITHDIST, WITHHASH, COUNT, ORDER]);

fn georadius_ro(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    search(db, args, reply, Form::Radius { origin: Origin::Point, may_store: false })
}

pub const GEORADIUSBYMEMBER: Command = Command::new("georadiusbymember", georadiusbymember)
    .summary("Lists or stores the places within a distance of another.")
    .since("3.2.0")
    .arity(Arity::AtLeast(5))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Geo])
    .keys(&keys_with_store::<5>())
    .args(&[KEY, MEMBER, RADIUS, UNIT, WITHCOORD, WITHDIST, WITHHASH, COUNT, ORDER, STORE]);

fn georadiusbymember(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    search(db, args, reply, Form::Radius { origin: Origin::Member, may_store: true })
}

pub const GEORADIUSBYMEMBER_RO: Command =
    Command::new("georadiusbymember_ro", georadiusbymember_ro)
        .summary("Lists the places within a distance of another, on a replica too.")
        .since("3.2.10")
        .arity(Arity::AtLeast(5))
        .flags(&[Flag::ReadOnly])
        .acl(&[Acl::Geo])
        .keys(&[READ])
        .args(&[KEY, MEMBER, RADIUS, UNIT, WITHCOORD, WITHDIST, WITHHASH, COUNT, ORDER]);

fn georadiusbymember_ro(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    search(db, args, reply, Form::Radius { origin: Origin::Member, may_store: false })
}

struct Place<'a> {
    item: Item<'a>,
    /// In metres.
    distance: f64,
    /// How many were found before it, which breaks ties.
    turn: usize,
}

fn search<'a>(db: &mut Db<'_>, mut args: Args<'a>, reply: Reply<'_>, form: Form<'a>) -> Outcome {
    let set = read(db, args.bytes()?)?;
    let query = Query::parse(args, form, set)?;
    let places = query.area().map(|area| find(set, area, &query)).unwrap_or_default();
    let Some(destination) = query.destination else {
        return Ok(reply.array(|items| {
            for place in &places {
                write_place(place, &query, items.item());
            }
        }));
    };
    let mut draft = Draft::default();
    for Place { item, distance, .. } in places {
        let score = if query.store_distance { distance / query.unit } else { item.score() };
        item.with_member(|member| draft.set(member, score));
    }
    log_replacement(db, destination, &draft);
    let event = match form {
        Form::Search(_) => Event::GeoSearchStore,
        Form::Radius { .. } => Event::GeoRadiusStore,
    };
    Ok(store(db, destination, draft, event, reply))
}

fn find<'a>(set: View<'a, SortedSet>, area: Area, query: &Query<'_>) -> Vec<Place<'a>> {
    let candidates = area.score_ranges().flat_map(|scores| {
        let rank = |bound| set.count_by_score(|score| score < bound);
        set.items(rank(scores.start)..rank(scores.end), End::Min)
    });
    let within = candidates
        .filter_map(|item| Some((item, area.distance_to(Point::of_score(item.score()))?)));
    let count = query.count.unwrap_or(usize::MAX);
    let wanted = within.take(if query.any { count } else { usize::MAX }).enumerate();
    let mut places =
        Vec::from_iter(wanted.map(|(turn, (item, distance))| Place { item, distance, turn }));
    if let Some(order) = query.order {
        if count < places.len() {
            places.select_nth_unstable_by(count, |a, b| compare(a, b, order));
            places.truncate(count);
        }
        places.sort_unstable_by(|a, b| compare(a, b, order));
    }
    places
}

fn compare(a: &Place<'_>, b: &Place<'_>, order: Order) -> Ordering {
    let nearer = a.distance.total_cmp(&b.distance);
    if order == Order::NearestFirst { nearer } else { nearer.reverse() }.then(a.turn.cmp(&b.turn))
}

fn write_place(place: &Place<'_>, query: &Query<'_>, reply: Reply<'_>) -> Replied {
    let item = place.item;
    if !query.has_details() {
        return item.with_member(|member| reply.bulk(member));
    }
    reply.array(|details| {
        item.with_member(|member| details.item().bulk(member));
        if query.with_distance {
            write_distance(place.distance / query.unit, details.item());
        }
        if query.with_hash {
            details.item().integer(item.score() as i64);
        }
        if query.with_point {
            write_point(Point::of_score(item.score()), details.item());
        }
    })
}

fn log_replacement(db: &mut Db<'_>, key: &[u8], draft: &Draft) {
    if db.peek(key).is_some() {
        db.log_as(&[b"DEL", key]);
    }
    let pairs =
        Vec::from_iter(draft.iter().map(|(member, score)| (double::Text::of(score), member)));
    for run in pairs.chunks(MEMBERS_PER_LOGGED_COMMAND) {
        let mut command = vec![b"ZADD", key];
        command.extend(run.iter().flat_map(|(score, member)| [score.as_bytes(), member]));
        db.log_as(&command);
    }
}
