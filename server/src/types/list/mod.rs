//! Lists. One that fits `list-max-listpack-size` is a listpack, and a longer one is a [`List`] of nodes
//! of that size. It is packed again once it is a single node of half that size, so that a list near the
//! limit does not change form with every command.

mod quicklist;
mod run;
#[cfg(test)]
mod tests;

use slotraft_proto::listpack::{self, Element, Elements, Listpack};
use slotraft_proto::rdb::{Encoder, PACKED_LIST_NODE, ReadError, Source, ValueType};

use super::{Collection, Edit, FormMut, View};
use crate::config::Config;
use crate::value::{Kind, Large, Packing, Value};
use run::{Node, Pack, Run, skip_to};

pub use quicklist::List;

/// A listpack states its size in 32 bits, and must have room for one element.
pub const MAX_ELEMENT: usize = u32::MAX as usize - 32;
/// Marks a node in an RDB file as one large element.
const PLAIN_NODE: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Left,
    Right,
}

impl End {
    /// Where a search starts, for a number whose sign says so.
    pub fn by_sign(number: i64) -> End {
        if number < 0 { End::Right } else { End::Left }
    }

    /// Where the `count` outermost of `len` items start.
    #[inline]
    fn index_of(self, count: usize, len: usize) -> usize {
        if self == End::Left { 0 } else { len - count }
    }
}

/// How much a listpack may hold. An element that is too large for it has a node to itself.
#[derive(Clone, Copy)]
struct Limit {
    size: usize,
    len: usize,
}

impl Limit {
    /// The setting is a number of elements or, from -1 to -5, a size of 4 to 64 KB.
    #[inline]
    fn of(config: &Config) -> Limit {
        match config.list_max_listpack_size {
            len @ 0.. => Limit { size: 8 << 10, len: len.max(1) as usize },
            level => Limit { size: 2 << 10 << level.unsigned_abs().min(5), len: usize::MAX },
        }
    }

    #[inline]
    fn allows(self, size: usize, len: usize) -> bool {
        size <= self.size && len <= self.len
    }

    /// Redis halves only the measure that the setting names.
    #[inline]
    fn halved(self) -> Limit {
        match self.len {
            usize::MAX => Limit { size: self.size / 2, ..self },
            len => Limit { len: len / 2, ..self },
        }
    }

    /// The list as a listpack, if it is one node within this limit.
    #[inline]
    fn pack(self, list: &List) -> Option<Value> {
        let node = list.nodes().front().filter(|_| list.nodes().len() == 1)?;
        let fits = self.allows(node.size(), node.len());
        fits.then(|| Value::Packed(Packing::List, node.to_listpack()))
    }
}

impl Collection for List {
    const KIND: Kind = Kind::List;

    fn empty() -> Value {
        Value::Packed(Packing::List, listpack::EMPTY.to_vec())
    }
}

impl Large for List {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn encoding(&self) -> &'static str {
        "quicklist"
    }

    fn parts(&self) -> usize {
        self.nodes().len()
    }

    fn footprint(&self, samples: usize) -> usize {
        // The nodes at the ends are the untypical ones.
        let (nodes, sized) = (self.nodes(), |node: &Node| (node.footprint(), node.len()));
        let inner = nodes.iter().skip(1).take(nodes.len().saturating_sub(2)).map(sized);
        let ends = nodes.front().into_iter().chain(nodes.back().filter(|_| nodes.len() > 1));
        let (bytes, len) = ends.map(sized).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        nodes.capacity() * size_of::<Node>()
            + bytes
            + crate::memory::extrapolate(inner, samples, self.len() - len)
    }

    fn is_spent(&self) -> bool {
        self.len() == 0
    }

    fn rdb_type(&self) -> ValueType {
        ValueType::LIST_QUICKLIST_2
    }

    fn save(&self, out: &mut Encoder) {
        out.length(self.nodes().len() as u64);
        for node in self.nodes() {
            out.length(PACKED_LIST_NODE);
            out.listpack(&node.to_listpack());
        }
    }
}

pub const RDB_TYPES: &[ValueType] = &[
    ValueType::LIST_QUICKLIST_2,
    ValueType::LIST_QUICKLIST,
    ValueType::LIST_ZIPLIST,
    ValueType::LIST,
];

pub fn load(
    layout: ValueType,
    source: &mut Source<'_>,
    config: &Config,
) -> Result<Value, ReadError> {
    let (mut list, limit) = (List::default(), Limit::of(config));
    let nodes = if layout == ValueType::LIST_ZIPLIST { 1 } else { source.length()? };
    for _ in 0..nodes {
        let node = match layout {
            ValueType::LIST_QUICKLIST_2 => source.length()?,
            ValueType::LIST => PLAIN_NODE,
            _ => {
                list.extend(Listpack::new(&source.ziplist()?), limit);
                continue;
            }
        };
        match node {
            PACKED_LIST_NODE => list.extend(Listpack::new(&source.listpack()?), limit),
            PLAIN_NODE => match source.owned_string()? {
                text if text.len() <= MAX_ELEMENT => list.push(End::Right, &text, limit),
                _ => return Err(source.error("list element too large")),
            },
            _ => return Err(source.error("invalid list node")),
        }
    }
    Ok(limit.pack(&list).unwrap_or_else(|| Value::Large(Box::new(list))))
}

impl<'a> View<'a, List> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            View::Packed(_, bytes) => Listpack::new(bytes).len(),
            View::Large(list) => list.len(),
        }
    }

    /// The elements from `index` on.
    #[inline]
    pub fn starting_at(self, index: usize) -> impl DoubleEndedIterator<Item = Element<'a>> {
        let (first, later) = match self {
            _ if index >= self.len() => (Elements::unframed(&[]), Default::default()),
            View::Packed(_, bytes) => {
                (skip_to(Listpack::new(bytes).iter(), self.len(), index), Default::default())
            }
            View::Large(list) => list.seek(index),
        };
        first.chain(later.flat_map(Node::elements))
    }

    #[inline]
    pub fn outermost(self, end: End) -> Option<Element<'a>> {
        match (self, end) {
            (View::Packed(_, bytes), End::Left) => Listpack::new(bytes).iter().next(),
            (View::Packed(_, bytes), End::Right) => Listpack::new(bytes).iter().next_back(),
            (View::Large(list), End::Left) => list.nodes().front()?.elements().next(),
            (View::Large(list), End::Right) => list.nodes().back()?.elements().next_back(),
        }
    }

    /// Every element, from this end to the other.
    #[inline]
    pub fn walk(self, from: End) -> impl Iterator<Item = Element<'a>> {
        let mut all = self.starting_at(0);
        std::iter::from_fn(move || if from == End::Left { all.next() } else { all.next_back() })
    }
}

/// An element may have up to [`MAX_ELEMENT`] bytes.
impl Edit<'_, List> {
    /// Pushes each in turn.
    #[inline]
    pub fn push<'e>(&mut self, end: End, texts: impl ExactSizeIterator<Item = &'e [u8]> + Clone) {
        let limit = self.make_room(texts.clone());
        self.changes += texts.len();
        match self.form() {
            FormMut::Packed(_, bytes) => {
                texts.for_each(|text| Pack(bytes).push_at(end, Element::of(text)))
            }
            FormMut::Large(list) => texts.for_each(|text| list.push(end, text, limit)),
        }
    }

    /// Removes up to `count` elements.
    #[inline]
    pub fn discard(&mut self, end: End, count: usize) {
        let count = count.min(self.view().len());
        match self.form() {
            FormMut::Packed(_, bytes) => Pack(bytes).discard(end, count),
            FormMut::Large(list) => list.discard(end, count),
        }
        self.changes += count;
        self.pack_if_small();
    }

    /// Adds an element before the one at `index`, or after the last.
    pub fn insert(&mut self, index: usize, text: &[u8]) {
        let limit = self.make_room([text].into_iter());
        match self.form() {
            FormMut::Packed(_, bytes) => Pack(bytes).replace(index, 0, Some(Element::of(text))),
            FormMut::Large(list) => list.insert(index, text, limit),
        }
        self.changes += 1;
    }

    /// Replaces the element at `index`, which must be in the list.
    pub fn set(&mut self, index: usize, text: &[u8]) {
        let limit = self.make_room([text].into_iter());
        match self.form() {
            FormMut::Packed(_, bytes) => Pack(bytes).replace(index, 1, Some(Element::of(text))),
            FormMut::Large(list) => list.set(index, text, limit),
        }
        self.changes += 1;
        self.pack_if_small();
    }

    /// Removes up to `most` copies of an element, those nearest to `from` first. Returns how many.
    pub fn remove(&mut self, text: &[u8], from: End, most: usize) -> usize {
        let removed = match self.form() {
            FormMut::Packed(_, bytes) => Pack(bytes).remove_copies(Element::of(text), from, most),
            FormMut::Large(list) => list.remove_copies(Element::of(text), from, most),
        };
        self.changes += removed;
        self.pack_if_small();
        removed
    }

    /// Leaves the packed form if these elements would not fit in it.
    #[inline]
    fn make_room<'e>(&mut self, texts: impl ExactSizeIterator<Item = &'e [u8]>) -> Limit {
        let limit = Limit::of(self.config);
        if let Value::Packed(_, bytes) = self.value {
            let (pack, count) = (Listpack::new(bytes), texts.len());
            // Redis counts no framing here. The count stands in for that of a flood of empty elements.
            let size = texts.map(<[u8]>::len).sum::<usize>().max(count);
            if !limit.allows(pack.bytes().len() + size, pack.len() + count) {
                let mut list = List::default();
                list.extend(pack, limit);
                *self.value = Value::Large(Box::new(list));
            }
        }
        limit
    }

    #[inline]
    fn pack_if_small(&mut self) {
        if let View::Large(list) = self.view()
            && let Some(packed) = Limit::of(self.config).halved().pack(list)
        {
            *self.value = packed;
        }
    }
}
