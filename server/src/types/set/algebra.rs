//! Intersection, union and difference. Each gives distinct members, borrowed from the sets. A missing
//! set is an empty one.

use ahash::AHashSet;
use slotraft_proto::listpack::Element;

use super::{Set, canonical};
use crate::types::View;

pub type Operands<'a> = Vec<Option<View<'a, Set>>>;

/// Walks the smallest set, and asks the smaller ones first, which are the likeliest to say no.
pub fn intersection(sets: Operands<'_>) -> impl Iterator<Item = Element<'_>> {
    let mut sets = sets.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
    sets.sort_by_key(|set| set.len());
    let candidates = sets.first().copied().into_iter().flat_map(View::<Set>::iter);
    candidates.filter(move |&member| sets[1..].iter().all(|set| set.contains(member)))
}

pub fn union(sets: Operands<'_>) -> impl Iterator<Item = Element<'_>> {
    let largest = sets.iter().flatten().map(|set| set.len()).max();
    let mut seen = AHashSet::with_capacity(largest.unwrap_or(0));
    let members = sets.into_iter().flatten().flat_map(View::<Set>::iter);
    members.filter(move |&member| seen.insert(canonical(member)))
}

/// The members of the first set that no other has.
pub fn difference(sets: Operands<'_>) -> impl Iterator<Item = Element<'_>> {
    let first = sets.first().copied().flatten();
    let len = first.map_or(0, |set| set.len());
    // A set is asked about each candidate only if that is cheaper than listing its members. So the work
    // stays linear in the total size, however many small sets there are.
    let (asked, listed): (Vec<_>, Vec<_>) =
        sets.into_iter().skip(1).flatten().partition(|set| set.len() >= len / 2);
    let listed = AHashSet::from_iter(listed.into_iter().flat_map(View::<Set>::iter).map(canonical));
    first.into_iter().flat_map(View::<Set>::iter).filter(move |&member| {
        !listed.contains(&canonical(member)) && !asked.iter().any(|set| set.contains(member))
    })
}
