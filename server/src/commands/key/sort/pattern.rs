//! The patterns after `BY` and `GET`, which name a string or a hash's field for each element.

use slotraft_proto::slot::Slot;

use crate::keyspace::Db;
use crate::value::ValueRef;

#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    /// `#`: the element itself.
    Element,
    /// Has no `*`, and names nothing.
    Constant,
    /// `before*after`, or `before*after->field`.
    Key { before: &'a [u8], after: &'a [u8], field: Option<&'a [u8]> },
}

impl<'a> Pattern<'a> {
    pub fn parse(text: &'a [u8]) -> Pattern<'a> {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else {
            return if text == b"#" { Pattern::Element } else { Pattern::Constant };
        };
        let (before, rest) = (&text[..star], &text[star + 1..]);
        match rest.windows(2).position(|pair| pair == b"->").filter(|at| at + 2 < rest.len()) {
            Some(at) => Pattern::Key { before, after: &rest[..at], field: Some(&rest[at + 2..]) },
            None => Pattern::Key { before, after: rest, field: None },
        }
    }

    /// What it names for one element. A key of another type counts as missing.
    pub fn look_up(self, db: &mut Db<'_>, element: &[u8]) -> Option<Vec<u8>> {
        let (key, field) = match self {
            Pattern::Element => return Some(element.into()),
            Pattern::Constant => return None,
            Pattern::Key { before, after, field } => ([before, element, after].concat(), field),
        };
        match field {
            Some(name) => Some(db.read_hash(&key, [name]).ok()?.get(name)?.value.to_vec()),
            None => match db.get(&key)?.value() {
                ValueRef::String(bytes) => Some(bytes.into()),
                _ => None,
            },
        }
    }
}

/// The slot of every key that a pattern can name, if they are sure to share one. Redis reads the pattern
/// as a glob here, so its hash tag must end before any of a glob's special characters.
pub fn only_slot(pattern: &[u8]) -> Option<Slot> {
    let Some(special) = pattern.iter().position(|byte| b"*?[\\".contains(byte)) else {
        return Some(Slot::of_key(pattern));
    };
    let fixed = &pattern[..special];
    slotraft_proto::slot::hash_tag(fixed).map(|_| Slot::of_key(fixed))
}
