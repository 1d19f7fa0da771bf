//! Fingerprints of data. Equal contents give equal ones on any node, whatever form they are stored in.
//!
//! Only whether there is a deadline counts, since a key that is moved gets its time to live anew. They
//! have the length of Redis's, and not its values.

use std::fmt;

use slotraft_proto::listpack::Element;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::table::Entry;
use crate::types::View;
use crate::types::hash::Hash;
use crate::types::list::{End, List};
use crate::types::set::Set;
use crate::types::sorted_set::SortedSet;
use crate::types::stream::{Id, Stream};
use crate::value::ValueRef;

/// Zero stands for nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(u128);

impl Digest {
    /// Appends to a sequence, in which order matters.
    pub fn then(self, bytes: impl AsRef<[u8]>) -> Digest {
        let halves = [self.0, xxh3_128(bytes.as_ref())].map(u128::to_le_bytes);
        Digest(xxh3_128(halves.as_flattened()))
    }

    /// Adds to a collection, in which it does not.
    pub fn include(&mut self, part: Digest) {
        self.0 = self.0.wrapping_add(part.0);
    }

    pub fn then_element(self, element: Element<'_>) -> Digest {
        element.with_bytes(|bytes| self.then(bytes))
    }

    fn then_id(self, id: Id) -> Digest {
        self.then(id.text())
    }

    pub fn of_value(entry: &Entry) -> Digest {
        Digest::of_contents(entry.value()).then([entry.deadline().is_some().into()])
    }

    pub fn of_contents(value: ValueRef<'_>) -> Digest {
        let empty = Digest::default();
        let mut contents = empty;
        if let ValueRef::String(bytes) = value {
            contents = empty.then(bytes);
        } else if let Some(list) = View::<List>::of(value) {
            contents = list.walk(End::Left).fold(empty, Digest::then_element);
        } else if let Some(set) = View::<Set>::of(value) {
            set.iter().for_each(|member| contents.include(empty.then_element(member)));
        } else if let Some(set) = View::<SortedSet>::of(value) {
            // Adding zero turns -0 into 0, as the packed form does.
            contents = set.iter().fold(empty, |so_far, item| {
                item.with_member(|it| so_far.then(it)).then((item.score() + 0.0).to_le_bytes())
            });
        } else if let Some(hash) = View::<Hash>::of(value) {
            hash.for_each(|field| {
                let pair = empty.then_element(field.name).then_element(field.value);
                contents.include(pair.then([field.deadline.is_some().into()]));
            });
        } else if let Some(View::Large(stream)) = View::<Stream>::of(value) {
            contents = Digest::of_stream(stream);
        }
        contents.then(value.kind().name())
    }

    fn of_stream(stream: &Stream) -> Digest {
        let mut digest = Digest::default().then_id(stream.entries.last_id);
        for entry in stream.entries.range(Id::MIN, Id::MAX) {
            digest = digest.then_id(entry.id);
            entry.for_each(|element| digest = digest.then_element(element));
        }
        for (name, group) in &stream.groups {
            digest = digest.then(name).then_id(group.last_id);
            for (&id, pending) in group.pending() {
                digest = digest.then_id(id).then(pending.owner().unwrap_or_default());
            }
        }
        digest
    }
}

/// Forty hexadecimal digits.
impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filling = if self.0 == 0 { 0 } else { xxh3_64(&self.0.to_le_bytes()) as u32 };
        write!(f, "{:032x}{filling:08x}", self.0)
    }
}
