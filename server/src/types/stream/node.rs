//! A run of entries in one listpack, laid out as an RDB file holds it.
//!
//! The listpack opens with the field names of its first entry: their count, the names and a zero. Each
//! entry is then its flags, its id as two differences from the node's *base*, its contents, and how many
//! elements all that was, for walking backwards. The contents are only values if the names are the
//! node's, and otherwise a count with names and values in turn. That is 8 to 11 bytes an entry beyond its
//! values. A deleted entry is only flagged, and its bytes go when the whole node does.
//!
//! A file puts two counts first, of live and of deleted entries. Here they are kept apart, so that no
//! change ever moves an entry.

use std::ops::Range;

use slotraft_proto::listpack::{self, Element, Elements, Listpack};

use super::Id;

const DELETED: u8 = 1;
const SAME_NAMES: u8 = 2;

/// Has at least one live entry whenever it is in a stream. Live entries have ascending ids.
#[derive(Clone)]
pub struct Node {
    pack: Vec<u8>,
    base: Id,
    /// The id that was added last, even if its entry is deleted.
    last: Id,
    /// No live entry lies before this position, so a capped stream never walks over what it has trimmed.
    start: usize,
    live: usize,
    deleted: usize,
}

pub struct Entry<'a> {
    pub id: Id,
    flags: u8,
    position: usize,
    /// The node's names, if the entry has none of its own.
    names: Option<Elements<'a>>,
    contents: Elements<'a>,
}

/// The live entries of a node.
pub struct Entries<'a> {
    pack: Listpack<'a>,
    base: Id,
    names: Elements<'a>,
    name_count: usize,
    positions: Range<usize>,
}

impl Node {
    /// `fields` are names and values in turn, as in [`Self::push`], which must follow.
    pub fn new<'f>(base: Id, fields: impl ExactSizeIterator<Item = &'f [u8]>) -> Node {
        let count = Element::Integer(fields.len() as i64 / 2);
        let names = fields.step_by(2).map(Element::of);
        let pack = listpack::build([count].into_iter().chain(names).chain([Element::Integer(0)]));
        Node { start: pack.len() - 1, pack, base, last: base, live: 0, deleted: 0 }
    }

    /// Takes a valid listpack from a file, if it is a sound node.
    pub fn load(base: Id, mut pack: Vec<u8>) -> Option<Node> {
        let mut header = Listpack::new(&pack).iter();
        let (live, deleted) = (count(header.next())?, count(header.next())?);
        let counts = listpack::START..header.positions().start;
        let name_count = count(header.next())?;
        if header.nth(name_count)? != Element::Integer(0) {
            return None;
        }
        let start = header.positions().start - counts.len();
        listpack::splice(&mut pack, counts, 2, &[]);
        pack.shrink_to_fit();
        let node = Node { pack, base, last: base, start, live, deleted };

        let (mut entries, mut newest, mut last, mut found) = (node.entries(), None, base, (0, 0));
        while !entries.positions.is_empty() {
            let entry = entries.step()?;
            let mut elements = entries.pack.between(entry.position..entries.positions.start);
            if count(elements.next_back())? != elements.count() {
                return None;
            } else if !entry.is_live() {
                found.1 += 1;
            } else if entry.id >= base && newest.replace(entry.id) < Some(entry.id) {
                found.0 += 1;
            } else {
                return None;
            }
            last = entry.id;
        }
        (found == (live, deleted) && newest <= Some(last)).then_some(Node { last, ..node })
    }

    /// Replaces `out` with the listpack that a file holds.
    pub fn save(&self, out: &mut Vec<u8>) {
        out.clone_from(&self.pack);
        listpack::splice(out, listpack::START..listpack::START, 0, &self.counts());
    }

    fn counts(&self) -> [Element<'static>; 2] {
        [self.live, self.deleted].map(|count| Element::Integer(count as i64))
    }

    pub fn last(&self) -> Id {
        self.last
    }

    pub fn live(&self) -> usize {
        self.live
    }

    /// How many entries it has ever held.
    pub fn added(&self) -> usize {
        self.live + self.deleted
    }

    /// Its bytes in a file, which is the size that `stream-node-max-bytes` limits.
    pub fn size(&self) -> usize {
        self.pack.len() + self.counts().map(Element::size).iter().sum::<usize>()
    }

    /// Gives back spare room, once nothing more will be added.
    pub fn seal(&mut self) {
        self.pack.shrink_to_fit();
    }

    pub fn push<'f>(&mut self, id: Id, fields: impl ExactSizeIterator<Item = &'f [u8]> + Clone) {
        let (pairs, mut names) = (fields.len() / 2, Listpack::new(&self.pack).iter());
        let same_names = count(names.next()) == Some(pairs)
            && names.zip(fields.clone().step_by(2)).all(|(name, given)| name == Element::of(given));
        let head = [
            if same_names { SAME_NAMES.into() } else { 0 },
            id.ms.wrapping_sub(self.base.ms) as i64,
            id.seq.wrapping_sub(self.base.seq) as i64,
            pairs as i64,
        ];
        let (head, skipped) = if same_names { (&head[..3], 1) } else { (&head[..], 0) };
        let contents = fields.skip(skipped).step_by(1 + skipped).map(Element::of);
        let total = Element::Integer((head.len() + contents.len()) as i64);
        let head = head.iter().map(|&number| Element::Integer(number));
        listpack::extend(&mut self.pack, head.chain(contents).chain([total]));
        (self.last, self.live) = (id, self.live + 1);
    }

    #[inline]
    pub fn entries(&self) -> Entries<'_> {
        let pack = Listpack::new(&self.pack);
        let mut names = pack.iter();
        let name_count = count(names.next()).expect("a node opens with its names");
        Entries { pack, base: self.base, names, name_count, positions: self.start..pack.end() }
    }

    /// Offers the live entries in order to `judge`, which says whether to delete each, or `None` to stop.
    /// Returns whether it stopped.
    pub fn delete_where(&mut self, mut judge: impl FnMut(Id) -> Option<bool>) -> bool {
        let mut at = self.start;
        loop {
            let mut entries = self.entries();
            entries.positions.start = at;
            let Some(Entry { id, position, .. }) = entries.next() else { return false };
            let (is_first, end) = (at == self.start, entries.positions.start);
            let Some(doomed) = judge(id) else { return true };
            if doomed {
                // The flags are below 128, so their element's first byte is their value.
                self.pack[position] |= DELETED;
                (self.live, self.deleted) = (self.live - 1, self.deleted + 1);
                self.start = if is_first { end } else { self.start };
            }
            at = end;
        }
    }
}

impl<'a> Entry<'a> {
    fn is_live(&self) -> bool {
        self.flags & DELETED == 0
    }

    /// Visits its names and values in turn.
    #[inline]
    pub fn for_each(mut self, mut visit: impl FnMut(Element<'a>)) {
        for element in self.contents {
            if let Some(name) = self.names.as_mut().and_then(Iterator::next) {
                visit(name);
            }
            visit(element);
        }
    }
}

impl<'a> Entries<'a> {
    /// The entry at a position, live or not, and where it ends. `None` if it is malformed.
    #[inline]
    fn read(&self, position: usize) -> Option<(Entry<'a>, usize)> {
        let mut rest = self.pack.between(position..self.positions.end);
        let flags = count(rest.next()).filter(|&flags| flags < 4)? as u8;
        let ms = self.base.ms.wrapping_add_signed(integer(rest.next())?);
        let seq = self.base.seq.wrapping_add_signed(integer(rest.next())?);
        let names = (flags & SAME_NAMES != 0).then(|| self.names.clone());
        let len = if names.is_some() { self.name_count } else { 2 * count(rest.next())? };
        let start = rest.positions().start;
        rest.nth(len.checked_sub(1)?)?;
        let contents = self.pack.between(start..rest.positions().start);
        rest.next()?;
        Some((
            Entry { id: Id { ms, seq }, flags, position, names, contents },
            rest.positions().start,
        ))
    }

    #[inline]
    fn step(&mut self) -> Option<Entry<'a>> {
        let (entry, end) = self.read(self.positions.start)?;
        self.positions.start = end;
        Some(entry)
    }

    fn step_back(&mut self) -> Option<Entry<'a>> {
        let mut rest = self.pack.between(self.positions.clone());
        let len = count(rest.next_back())?;
        rest.nth_back(len - 1)?;
        let (entry, _) = self.read(rest.positions().end)?;
        self.positions.end = entry.position;
        Some(entry)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        std::iter::from_fn(|| self.step()).find(Entry::is_live)
    }
}

impl DoubleEndedIterator for Entries<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.step_back()).find(Entry::is_live)
    }
}

#[inline]
fn integer(element: Option<Element<'_>>) -> Option<i64> {
    match element? {
        Element::Integer(integer) => Some(integer),
        Element::Text(_) => None,
    }
}

#[inline]
fn count(element: Option<Element<'_>>) -> Option<usize> {
    integer(element)?.try_into().ok()
}
