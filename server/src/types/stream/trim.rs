//! Removing entries, and what that does to the groups that still refer to them.

use std::ops::Bound::{Excluded, Unbounded};

use super::{Groups, Id, Stream};

/// What removing an entry does about groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// Its id stays pending wherever it is.
    #[default]
    Keep,
    /// Its id stops being pending.
    Delete,
    /// It is removed only if every group has read and acknowledged it.
    Acked,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    pub references: References,
    /// Under [`References::Keep`], removes only whole nodes.
    pub approximate: bool,
    /// Stops before a node that could take the number removed past this.
    pub limit: usize,
}

/// Up to `last`, every entry that the policy on references allows was removed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trimmed {
    pub count: usize,
    pub last: Id,
}

impl References {
    /// Applies the policy to an id, and returns whether its entry may go. `changes` counts each group
    /// that it stopped being pending in.
    pub fn release(self, id: Id, groups: &mut Groups, changes: &mut usize) -> bool {
        if self == References::Delete {
            groups.values_mut().for_each(|group| *changes += usize::from(group.acknowledge(id)));
        }
        self != References::Acked || !groups.values().any(|group| group.needs(id))
    }
}

impl Threshold {
    /// Whether entries up to `id` are unwanted, if they are `count` of a stream's `len`.
    fn rejects(self, id: Id, count: usize, len: usize) -> bool {
        match self {
            Threshold::MaxLen(max) => len >= count && len - count >= max,
            Threshold::MinId(min) => id < min,
        }
    }
}

impl Stream {
    pub fn trim(&mut self, trim: Trim) -> Trimmed {
        let Stream { entries, groups, .. } = self;
        let (mut trimmed, mut from) = (Trimmed::default(), Unbounded);
        let keeps = trim.references == References::Keep;
        while let Some((&base, node)) = entries.nodes.range_mut((from, Unbounded)).next() {
            let whole = trim.threshold.rejects(node.last(), node.live(), entries.len);
            if trimmed.count + node.live() > trim.limit || (keeps && trim.approximate && !whole) {
                break;
            }
            let mut note = |last, count, len: &mut usize| {
                (trimmed, *len) = (Trimmed { count: trimmed.count + count, last }, *len - count);
            };
            if whole && keeps {
                let last = node.entries().next_back().expect("a node has a live entry").id;
                note(last, node.live(), &mut entries.len);
                entries.nodes.remove(&base);
                continue;
            }
            let reached = node.delete_where(|id| {
                trim.threshold.rejects(id, 1, entries.len).then_some(())?;
                let doomed = trim.references.release(id, groups, &mut 0);
                if doomed {
                    note(id, 1, &mut entries.len);
                }
                Some(doomed)
            });
            if node.live() == 0 {
                entries.nodes.remove(&base);
            } else if reached || (!whole && matches!(trim.threshold, Threshold::MaxLen(_))) {
                // Like Redis, it does not look past this node to make up for entries that must stay.
                break;
            }
            from = Excluded(base);
        }
        trimmed
    }
}
