//! The small form: a listpack of members and scores in turn, in order. A score is an integer, or text.

use std::ops::Range;

use slotraft_proto::double;
use slotraft_proto::listpack::{self, Element, Elements, Listpack};

use super::End;

/// A member, and its score as it is stored. Reading a score is the costly part, so it is put off.
pub type Pair<'a> = (Element<'a>, Element<'a>);

#[derive(Clone)]
pub struct Pairs<'a>(Elements<'a>);

impl<'a> Iterator for Pairs<'a> {
    type Item = Pair<'a>;

    #[inline]
    fn next(&mut self) -> Option<Pair<'a>> {
        Some((self.0.next()?, self.0.next()?))
    }
}

impl DoubleEndedIterator for Pairs<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let score = self.0.next_back()?;
        Some((self.0.next_back()?, score))
    }
}

#[inline]
pub fn pairs(bytes: &[u8]) -> Pairs<'_> {
    Pairs(Listpack::new(bytes).iter())
}

#[inline]
pub fn len(bytes: &[u8]) -> usize {
    Listpack::new(bytes).len() / 2
}

#[inline]
pub fn read_score(stored: Element<'_>) -> Option<f64> {
    match stored {
        Element::Integer(whole) => Some(whole as f64),
        Element::Text(text) => double::parse(text),
    }
}

#[inline]
pub fn score(stored: Element<'_>) -> f64 {
    read_score(stored).expect("a packed score is a number")
}

/// The pairs at these ranks, to be walked from `from`. Those beyond the other end are left on.
#[inline]
pub fn skip_to<'a>(bytes: &'a [u8], ranks: &Range<usize>, from: End) -> Pairs<'a> {
    let mut pairs = pairs(bytes);
    match from {
        End::Min => pairs.by_ref().take(ranks.start).count(),
        End::Max => pairs.by_ref().rev().take(len(bytes) - ranks.end).count(),
    };
    pairs
}

pub struct Found {
    pub rank: usize,
    pub score: f64,
    positions: Range<usize>,
}

#[inline]
pub fn find(bytes: &[u8], member: &[u8]) -> Option<Found> {
    let (wanted, mut pairs, mut rank) = (Element::of(member), pairs(bytes), 0);
    loop {
        let start = pairs.0.positions().start;
        let (member, stored) = pairs.next()?;
        if member == wanted {
            let positions = start..pairs.0.positions().start;
            return Some(Found { rank, score: score(stored), positions });
        }
        rank += 1;
    }
}

pub fn remove(bytes: &mut Vec<u8>, found: Found) {
    listpack::splice(bytes, found.positions, 2, &[]);
}

pub fn remove_ranks(bytes: &mut Vec<u8>, ranks: Range<usize>) {
    let mut pairs = skip_to(bytes, &ranks, End::Min);
    let start = pairs.0.positions().start;
    pairs.by_ref().take(ranks.len()).count();
    let end = pairs.0.positions().start;
    listpack::splice(bytes, start..end, ranks.len() * 2, &[]);
}

/// How many pairs pass `test`, which holds for some first part of them, and the position after those.
/// It moves in strides, so that it reads few scores.
#[inline]
pub fn partition(bytes: &[u8], test: impl Fn(Pair<'_>) -> bool) -> (usize, usize) {
    let (mut rest, mut count) = (pairs(bytes), 0);
    for stride in [8, 1] {
        let mut ahead = rest.clone();
        while ahead.nth(stride - 1).is_some_and(&test) {
            (rest, count) = (ahead.clone(), count + stride);
        }
    }
    (count, rest.0.positions().start)
}

/// Adds a member that is not there.
pub fn insert(bytes: &mut Vec<u8>, member: &[u8], new: f64) {
    let is_before = |(other, stored): Pair<'_>| {
        let score = score(stored);
        score < new || score == new && other.with_bytes(|other| other < member)
    };
    // Scores are often times, which only rise.
    if pairs(bytes).next_back().is_none_or(is_before) {
        return push(bytes, member, new);
    }
    let (_, position) = partition(bytes, is_before);
    insert_at(bytes, position, member, new);
}

/// Adds a member that comes after all the others.
pub fn push(bytes: &mut Vec<u8>, member: &[u8], score: f64) {
    insert_at(bytes, Listpack::new(bytes).end(), member, score);
}

fn insert_at(bytes: &mut Vec<u8>, position: usize, member: &[u8], score: f64) {
    let mut put = |score: Element<'_>| {
        listpack::splice(bytes, position..position, 0, &[Element::of(member), score])
    };
    match double::as_whole(score) {
        Some(whole) => put(Element::Integer(whole)),
        None => put(Element::of(double::Text::of(score).as_bytes())),
    }
}
