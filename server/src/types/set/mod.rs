//! Sets, in three forms: an intset while there are few members and all are integers, a listpack while
//! they are few and short, and otherwise a [`Set`]. A set never returns to a smaller form.
//!
//! Members come and go as [`Element`]s, so that an intset's are not printed only to be parsed again.
//! Here an `Element::Text` may spell an integer, which spares a table's members the opposite trip.

pub mod algebra;
mod intset;
mod large;
mod load;
#[cfg(test)]
mod tests;

use slotraft_proto::listpack::{self, Element, Listpack};

use super::{Collection, Edit, FormMut, View};
use crate::config::Config;
use crate::table::Entry;
use crate::value::{Kind, Packing, Value};
use intset::IntSet;

pub use large::Set;
pub use load::{RDB_TYPES, load};

/// A packed set stays below this size whatever the settings say, as its header has only 32 bits.
const MAX_PACKED_SIZE: usize = 1 << 30;

impl Collection for Set {
    const KIND: Kind = Kind::Set;

    fn empty() -> Value {
        Value::Packed(Packing::IntSet, Packing::IntSet.empty().to_vec())
    }
}

/// The member as a packed set holds it.
#[inline]
fn canonical(member: Element<'_>) -> Element<'_> {
    if let Element::Text(text) = member { Element::of(text) } else { member }
}

fn integer_of(member: Element<'_>) -> Option<i64> {
    if let Element::Integer(integer) = canonical(member) { Some(integer) } else { None }
}

fn fits_intset(len: usize, config: &Config) -> bool {
    len <= config.set_max_intset_entries.min(MAX_PACKED_SIZE / size_of::<i64>())
}

fn fits_listpack(len: usize, longest: usize, size: usize, config: &Config) -> bool {
    len <= config.set_max_listpack_entries
        && longest <= config.set_max_listpack_value
        && size <= MAX_PACKED_SIZE
}

/// A set of these distinct members, in the smallest form that can hold them.
pub fn build(members: Vec<Element<'_>>, config: &Config) -> Value {
    if fits_intset(members.len(), config)
        && let Some(mut integers) =
            members.iter().map(|&member| integer_of(member)).collect::<Option<Vec<_>>>()
    {
        integers.sort_unstable();
        return Value::Packed(Packing::IntSet, intset::build(integers.into_iter()));
    }
    let lens = members.iter().map(|member| member.with_bytes(<[u8]>::len));
    let size = members.iter().map(|member| member.size());
    if members.len() <= config.set_max_listpack_entries
        && fits_listpack(members.len(), lens.max().unwrap_or(0), size.sum(), config)
    {
        return Value::Packed(Packing::Set, listpack::build(members.into_iter().map(canonical)));
    }
    build_large(large::shuffled(members))
}

fn build_large<'a>(members: impl IntoIterator<Item = Element<'a>>) -> Value {
    let mut set = Set::default();
    members.into_iter().for_each(|member| _ = member.with_bytes(|text| set.add(text)));
    Value::Large(Box::new(set))
}

/// The members of a set, whichever form it has.
enum Members<I, P, L> {
    IntSet(I),
    Listpack(P),
    Large(L),
}

impl<'a, I, P, L> Iterator for Members<I, P, L>
where
    I: Iterator<Item = i64>,
    P: Iterator<Item = Element<'a>>,
    L: Iterator<Item = &'a Entry>,
{
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        match self {
            Members::IntSet(integers) => integers.next().map(Element::Integer),
            Members::Listpack(elements) => elements.next(),
            Members::Large(entries) => entries.next().map(|entry| Element::Text(entry.key())),
        }
    }
}

impl<'a> View<'a, Set> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            View::Packed(Packing::IntSet, bytes) => IntSet::new(bytes).len(),
            View::Packed(_, bytes) => Listpack::new(bytes).len(),
            View::Large(set) => set.table().len(),
        }
    }

    #[inline]
    pub fn contains(self, member: Element<'_>) -> bool {
        match self {
            View::Packed(Packing::IntSet, bytes) => {
                integer_of(member).is_some_and(|it| IntSet::new(bytes).search(it).is_ok())
            }
            View::Packed(_, bytes) => {
                let member = canonical(member);
                Listpack::new(bytes).iter().any(|it| it == member)
            }
            View::Large(set) => member.with_bytes(|text| set.find(text).is_some()),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Element<'a>> {
        match self {
            View::Packed(Packing::IntSet, bytes) => Members::IntSet(IntSet::new(bytes).iter()),
            View::Packed(_, bytes) => Members::Listpack(Listpack::new(bytes).iter()),
            View::Large(set) => Members::Large(set.table().iter()),
        }
    }

    /// Its members by index, if it is an intset.
    pub fn integers(self) -> Option<IntSet<'a>> {
        if let View::Packed(Packing::IntSet, bytes) = self {
            Some(IntSet::new(bytes))
        } else {
            None
        }
    }

    /// Any member, each as likely as the others.
    pub fn random(self) -> Option<Element<'a>> {
        let (mut rng, len) = (fastrand::Rng::new(), self.len());
        match self {
            _ if len == 0 => None,
            View::Packed(Packing::IntSet, bytes) => {
                Some(Element::Integer(IntSet::new(bytes).get(rng.usize(..len))))
            }
            View::Packed(..) => self.iter().nth(rng.usize(..len)),
            View::Large(set) => {
                set.table().random(&mut rng).map(|at| Element::Text(set.table().at(at).key()))
            }
        }
    }
}

impl Edit<'_, Set> {
    /// Returns how many are new. As in Redis, more members than a form can hold rule that form out, even
    /// if some of them turn out to be repeats.
    #[inline]
    pub fn add<'m>(&mut self, members: impl ExactSizeIterator<Item = &'m [u8]>) -> usize {
        let (count, config) = (members.len(), self.config);
        let fits_listpack = count <= config.set_max_listpack_entries;
        match self.view() {
            View::Packed(Packing::IntSet, _) if fits_intset(count, config) => {
                let mut members = members.peekable();
                let is_text = |text: &&[u8]| integer_of(Element::Text(text)).is_none();
                if !fits_listpack && self.view().len() == 0 && members.peek().is_some_and(is_text) {
                    self.make_large();
                }
                return self.add_each(members);
            }
            View::Packed(Packing::IntSet, _) if fits_listpack && self.view().len() == 0 => {
                *self.value = Value::Packed(Packing::Set, listpack::EMPTY.to_vec());
            }
            View::Packed(Packing::Set, _) if fits_listpack => {}
            View::Packed(..) => self.make_large(),
            View::Large(_) => {}
        }
        self.add_each(members)
    }

    #[inline]
    fn add_each<'m>(&mut self, members: impl Iterator<Item = &'m [u8]>) -> usize {
        let added = members.filter(|member| self.add_one(member)).count();
        self.changes += added;
        added
    }

    #[inline]
    fn add_one(&mut self, text: &[u8]) -> bool {
        let config = self.config;
        let (packing, bytes) = match self.form() {
            FormMut::Large(set) => return set.add(text),
            FormMut::Packed(packing, bytes) => (packing, bytes),
        };
        let member = Element::of(text);
        match (packing, member) {
            (Packing::IntSet, Element::Integer(integer)) => {
                let set = IntSet::new(bytes);
                let Err(index) = set.search(integer) else { return false };
                if fits_intset(set.len() + 1, config) {
                    intset::insert(bytes, index, integer);
                    return true;
                }
            }
            (Packing::IntSet, Element::Text(_)) => {
                *self.value = build(Vec::from_iter(self.view().iter().chain([member])), config);
                return true;
            }
            _ => {
                let pack = Listpack::new(bytes);
                if pack.iter().any(|it| it == member) {
                    return false;
                } else if fits_listpack(
                    pack.len() + 1,
                    text.len(),
                    bytes.len() + text.len(),
                    config,
                ) {
                    listpack::push(bytes, &[member]);
                    return true;
                }
            }
        }
        *self.value = build_large(self.view().iter().chain([member]));
        true
    }

    fn make_large(&mut self) {
        *self.value = build_large(self.view().iter());
    }

    /// Returns whether it was a member.
    #[inline]
    pub fn remove(&mut self, text: &[u8]) -> bool {
        let removed = match self.form() {
            FormMut::Packed(Packing::IntSet, bytes) => integer_of(Element::Text(text))
                .and_then(|integer| IntSet::new(bytes).search(integer).ok())
                .map(|index| intset::remove(bytes, index)),
            FormMut::Packed(_, bytes) => {
                let (member, mut rest) = (Element::of(text), Listpack::new(bytes).iter());
                let end = rest.find(|&it| it == member).map(|_| rest.positions().start);
                end.map(|end| listpack::splice(bytes, end - member.size()..end, 1, &[]))
            }
            FormMut::Large(set) => set.find(text).map(|place| drop(set.take(place))),
        };
        self.changes += usize::from(removed.is_some());
        removed.is_some()
    }

    /// Removes a random member, and returns it as an entry's key, which a table's member already is.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let FormMut::Large(set) = self.form() else {
            let entry = owned(self.view().random()?);
            self.remove(entry.key());
            return Some(entry);
        };
        let entry = set.take(set.table().random(&mut fastrand::Rng::new())?);
        self.changes += 1;
        Some(entry)
    }

    /// Removes up to `count` random members.
    pub fn pop_many(&mut self, count: usize) -> Vec<Entry> {
        let Value::Packed(Packing::Set, bytes) = self.value else {
            return std::iter::from_fn(|| self.pop()).take(count).collect();
        };
        // One by one, each would cost a walk of the listpack.
        let mut kept = large::shuffled(Listpack::new(bytes).iter().collect());
        let popped = Vec::from_iter(kept.drain(..count.min(kept.len())).map(owned));
        *bytes = listpack::build(kept);
        self.changes += popped.len();
        popped
    }
}

fn owned(member: Element<'_>) -> Entry {
    member.with_bytes(|text| Entry::member(text, b"", None))
}
