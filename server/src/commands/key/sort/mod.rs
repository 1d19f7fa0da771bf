//! Sorting a list, a set or a sorted set, perhaps by what other keys hold.
//!
//! Which keys a `BY` or `GET` pattern names depends on the data, so they cannot be locked one by one. If
//! the pattern's hash tag keeps them in the key's slot, its lock covers them. Otherwise a lone server locks
//! every slot, and a cluster refuses the command. A stored result is logged as a value, so replay depends
//! neither on a set's order nor on other keys.

pub mod pattern;
mod query;

use std::cmp::Ordering;
use std::ops::Range;

use slotraft_proto::double;
use slotraft_proto::listpack::Element;

use super::dump;
use crate::command::*;
use crate::commands::list::check_sizes;
use crate::keyspace::{Db, Event};
use crate::types::list::{self, List};
use crate::types::set::Set;
use crate::types::sorted_set::{End, SortedSet};
use crate::types::{Collection, Edit, View};
use crate::value::{Kind, ValueRef};
use pattern::Pattern;
use query::Query;

/// A short request could otherwise ask for elements times `GET`s without end.
const MAX_FURTHER_GETS: usize = 100_000_000;
const TOO_MANY_GETS: CommandError =
    CommandError::fixed("ERR SORT would look up more than 100 million values");
const NOT_NUMBERS: CommandError =
    CommandError::fixed("ERR One or more scores can't be converted into double");

const READ: &[KeyUse] = &[KeyUse::Ro, KeyUse::Access];
const SOURCE: KeySpec = KeySpec::at(1, READ).roaming_if(query::roams);
const PATTERNS: KeySpec = KeySpec::unknown(|_| 0..0, READ);
const DESTINATION: KeySpec =
    KeySpec::unknown(query::destination, &[KeyUse::Ow, KeyUse::Update]).roaming_if(query::roams);

const ARGS: &[Arg] = &[
    Arg::key("key"),
    Arg::new("by-pattern", ArgKind::Pattern).after("BY").optional(),
    Arg::block("limit", &[Arg::integer("offset"), Arg::integer("count")]).after("LIMIT").optional(),
    Arg::new("get-pattern", ArgKind::Pattern).after("GET").optional().multiple(),
    Arg::one_of("order", &[Arg::token("ASC"), Arg::token("DESC")]).optional(),
    Arg::token("ALPHA").optional(),
    Arg::key("destination").after("STORE").optional(),
];

pub const SORT: Command = Command::new("sort", sort)
    .summary("Returns or stores the elements of a list, set or sorted set in order.")
    .arity(Arity::AtLeast(2))
    .flags(&[Flag::Write, Flag::DenyOom])
    .acl(&[Acl::Set, Acl::SortedSet, Acl::List, Acl::Dangerous])
    .keys(&[SOURCE, PATTERNS, DESTINATION])
    .args(ARGS);

pub const SORT_RO: Command = Command { name: "sort_ro", ..SORT }
    .summary("Returns the elements of a list, set or sorted set in order. A replica can serve it.")
    .since("7.0.0")
    .flags(&[Flag::ReadOnly])
    .keys(&[SOURCE, PATTERNS])
    .args(ARGS.split_at(ARGS.len() - 1).0);

/// The option by which a call reads keys that it does not name, if it is a `SORT` that has one.
pub fn sort_pattern_option(call: &crate::batch::Call<'_>) -> Option<&'static str> {
    let is_sort = [SORT.name, SORT_RO.name].contains(&call.command.name);
    let query = is_sort.then(|| Query::parse(call.request, false))?.ok()?;
    query.by.map(|_| "BY").or(query.gets.first().map(|_| "GET"))
}

fn sort(db: &mut Db<'_>, args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let mut query = Query::parse(args.request(), db.config().cluster_enabled)?;
    if query.roams {
        db.hold_all();
    }
    let is_kept = query.store.is_some() || db.in_script();
    let source = db.get(query.key).map(|entry| entry.value());
    // A set has no order of its own to store, or for a script to act on.
    if query.unsorted && is_kept && source.is_some_and(|it| it.kind() == Kind::Set) {
        (query.unsorted, query.alphabetic, query.by) = (false, true, None);
    }
    let mut elements = source.map_or(Ok(vec![]), |source| read(source, &query))?;
    if !query.unsorted {
        elements = in_order(db, elements, &query)?;
    }
    let gets = if query.gets.is_empty() { &[Pattern::Element] } else { &query.gets[..] };
    if elements.len().saturating_mul(gets.len() - 1) > MAX_FURTHER_GETS {
        return Err(TOO_MANY_GETS);
    }
    let wanted = elements.iter().flat_map(|element| gets.iter().map(move |get| (get, element)));
    let Some(destination) = query.store.and_then(|at| args.request().arg(at)) else {
        let results = wanted.map(|(get, element)| get.look_up(db, element));
        return Ok(reply.array(|items| results.for_each(|it| _ = items.item().bulk_or_null(it))));
    };
    let (mut results, mut size) = (vec![], 0);
    for (get, element) in wanted {
        let result = get.look_up(db, element).unwrap_or_default();
        size += result.len();
        // The list, its payload and the log each take as much again.
        db.check_room(3 * size)?;
        results.push(result);
    }
    check_sizes(results.iter().map(Vec::as_slice))?;
    let mut stored = List::empty();
    Edit::<List>::new(&mut stored, db.config())
        .push(list::End::Right, results.iter().map(Vec::as_slice));
    dump::store(db, destination, stored, None, Event::SortStore);
    Ok(reply.count(results.len()))
}

/// All the elements or, if they are not to be sorted, only those that are wanted, in their final order.
fn read(source: ValueRef<'_>, query: &Query<'_>) -> Result<Vec<Vec<u8>>, CommandError> {
    let window = |len| if query.unsorted { query.window(len) } else { 0..len };
    let backwards = query.unsorted && query.descending;
    let from_start = |len| match window(len) {
        Range { start, end } if backwards => len - end..len - start,
        window => window,
    };
    let mut elements = if let Some(list) = View::<List>::of(source) {
        let places = from_start(list.len());
        Vec::from_iter(list.starting_at(places.start).take(places.len()).map(Element::to_vec))
    } else if let Some(set) = View::<SortedSet>::of(source) {
        let items = set.items(from_start(set.len()), End::Min);
        items.map(|item| item.with_member(<[u8]>::to_vec)).collect()
    } else {
        let set = View::<Set>::of(source).ok_or(CommandError::WRONG_TYPE)?;
        let Range { start, end } = window(set.len());
        return Ok(set.iter().take(end).skip(start).map(Element::to_vec).collect());
    };
    if backwards {
        elements.reverse();
    }
    Ok(elements)
}

/// What an element is sorted by. One sort uses one variant.
#[derive(PartialEq, PartialOrd)]
enum Weight<'a> {
    /// Never NaN. The element decides between equal numbers.
    Number(f64, &'a [u8]),
    Element(&'a [u8]),
    Text(Option<Vec<u8>>),
}

/// Sorts only as much as `LIMIT` keeps. Elements of equal weight stay in their order.
fn in_order(
    db: &mut Db<'_>,
    mut elements: Vec<Vec<u8>>,
    query: &Query<'_>,
) -> Result<Vec<Vec<u8>>, CommandError> {
    let (mut weighed, mut all_numbers) = (Vec::with_capacity(elements.len()), true);
    // Like Redis, it looks every weight up before it complains of one.
    let mut number = |text: &[u8]| {
        let number = double::parse(text);
        all_numbers &= number.is_some();
        number.unwrap_or_default()
    };
    for (place, element) in elements.iter().enumerate() {
        let weight = match (query.by.map(|by| by.look_up(db, element)), query.alphabetic) {
            (None, true) => Weight::Element(element),
            (None, false) => Weight::Number(number(element), element),
            (Some(text), true) => Weight::Text(text),
            (Some(text), false) => Weight::Number(text.map_or(0.0, |it| number(&it)), element),
        };
        weighed.push((weight, place));
    }
    if !all_numbers {
        return Err(NOT_NUMBERS);
    }
    let compare = |a: &(Weight<'_>, usize), b: &(Weight<'_>, usize)| {
        let order = a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal);
        if query.descending { order.reverse() } else { order }.then(a.1.cmp(&b.1))
    };
    let Range { start, end } = query.window(weighed.len());
    if end < weighed.len() {
        weighed.select_nth_unstable_by(end, compare);
    }
    if 0 < start && start < end {
        weighed[..end].select_nth_unstable_by(start, compare);
    }
    weighed[start..end].sort_unstable_by(compare);
    let places = Vec::from_iter(weighed[start..end].iter().map(|&(_, place)| place));
    Ok(places.into_iter().map(|place| std::mem::take(&mut elements[place])).collect())
}
