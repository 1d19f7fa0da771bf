//! The large form of a list: a deque of [`Node`]s, none of them empty.
//!
//! An element takes its bytes and 2 more (up to 63 bytes; an integer takes 2 to 10 in all), and a node of
//! 8 KB takes 40 more. Only a node that has been at an end or has been edited has spare room. Work at
//! the ends is O(1). An index is found by adding up the nodes' lengths from the nearer end.

use std::collections::VecDeque;

use slotraft_proto::listpack::{self, Element, Listpack};

use super::run::{Node, Run, skip_to};
use super::{End, Limit};

/// What Redis allows for an element's framing when it asks whether a node has room. Asking the same
/// way ends our nodes where its nodes end, and that decides when a list is packed again.
const FRAMING: usize = 8;

#[derive(Default)]
pub struct List {
    nodes: VecDeque<Node>,
    len: usize,
}

#[inline]
fn has_room(node: &Node, text: &[u8], limit: Limit) -> bool {
    limit.allows(node.size() + text.len() + FRAMING, node.len() + 1)
}

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn nodes(&self) -> &VecDeque<Node> {
        &self.nodes
    }

    /// The node that holds the element at `index`, and the element's index in that node.
    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let mut nodes = self.nodes.iter().map(Node::len).enumerate();
        let (mut start, mut end) = (0, self.len);
        let found = if index <= self.len / 2 {
            nodes
                .find(|(_, len)| {
                    start += len;
                    start > index
                })
                .map(|(node, len)| (node, index + len - start))
        } else {
            nodes
                .rfind(|(_, len)| {
                    end -= len;
                    end <= index
                })
                .map(|(node, _)| (node, index - end))
        };
        found.expect("an index is within its list")
    }

    /// The elements from `index` on, which must be in the list: the rest of its node, and the later nodes.
    #[inline]
    pub(super) fn seek(
        &self,
        index: usize,
    ) -> (listpack::Elements<'_>, std::collections::vec_deque::Iter<'_, Node>) {
        let (number, index) = self.locate(index);
        let node = &self.nodes[number];
        (skip_to(node.elements(), node.len(), index), self.nodes.range(number + 1..))
    }

    #[inline]
    fn outermost(&mut self, end: End) -> Option<&mut Node> {
        match end {
            End::Left => self.nodes.front_mut(),
            End::Right => self.nodes.back_mut(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, text: &[u8], limit: Limit) {
        self.len += 1;
        match self.outermost(end) {
            Some(node) if has_room(node, text, limit) => {
                return node.push_at(end, Element::of(text));
            }
            Some(full) => full.compact(),
            None => {}
        }
        self.nodes.insert(end.index_of(0, self.nodes.len()), Node::of(Element::of(text)));
    }

    /// Adds a listpack's elements at the right: as one node, unless they are far too many for that.
    pub(super) fn extend(&mut self, pack: Listpack<'_>, limit: Limit) {
        if !limit.allows(pack.bytes().len() / 2, pack.len()) {
            pack.iter().for_each(|it| it.with_bytes(|text| self.push(End::Right, text, limit)));
        } else if !pack.is_empty() {
            self.len += pack.len();
            self.nodes.push_back(Node::from_listpack(pack));
        }
    }

    /// Removes `count` elements, which the list must have.
    #[inline]
    pub(super) fn discard(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while let Some(node) = self.outermost(end).filter(|_| count > 0) {
            if count < node.len() {
                return node.discard(end, count);
            }
            count -= node.len();
            self.nodes.remove(end.index_of(1, self.nodes.len()));
            self.release_slots();
        }
    }

    /// Adds an element before the one at `index`, or after the last.
    pub(super) fn insert(&mut self, index: usize, text: &[u8], limit: Limit) {
        if index == self.len {
            return self.push(End::Right, text, limit);
        }
        let ((number, index), element) = (self.locate(index), Element::of(text));
        let node = &mut self.nodes[number];
        self.len += 1;
        if has_room(node, text, limit) {
            return node.replace(index, 0, Some(element));
        }
        if index > 0 {
            let rest = node.split_off(index);
            self.nodes.insert(number + 1, rest);
        }
        let number = number + usize::from(index > 0);
        self.nodes.insert(number, Node::of(element));
        self.merge_around(number, limit);
    }

    pub(super) fn set(&mut self, index: usize, text: &[u8], limit: Limit) {
        let ((number, within), element) = (self.locate(index), Element::of(text));
        let node = &mut self.nodes[number];
        let old = node.span(within, 1);
        if node.len() == 1 {
            *node = Node::of(element);
            self.merge_around(number, limit);
        } else if limit.allows(node.size() - old.len() + element.size(), node.len()) {
            node.splice(old, 1, Some(element));
        } else {
            node.splice(old, 1, None);
            self.len -= 1;
            self.insert(index, text, limit);
        }
    }

    /// Joins the nodes within two of this one where they fit together, so that splits leave no crumbs.
    fn merge_around(&mut self, number: usize, limit: Limit) {
        let last = (number + 2).min(self.nodes.len() - 1);
        for right in (number.saturating_sub(2) + 1..=last).rev() {
            let (a, b) = (&self.nodes[right - 1], &self.nodes[right]);
            if limit.allows(a.size() + b.size() - listpack::EMPTY.len(), a.len() + b.len())
                && let Some(next) = self.nodes.remove(right)
            {
                self.nodes[right - 1].append(&next);
            }
        }
    }

    pub(super) fn remove_copies(&mut self, unwanted: Element<'_>, from: End, most: usize) -> usize {
        let (mut removed, mut emptied, count) = (0, vec![], self.nodes.len());
        for step in 0..count {
            let number = if from == End::Left { step } else { count - 1 - step };
            let node = &mut self.nodes[number];
            let copies = node.remove_copies(unwanted, from, most - removed);
            removed += copies;
            if node.len() == 0 {
                emptied.push(number);
            } else if copies > 1 {
                node.compact();
            }
            if removed == most {
                break;
            }
        }
        match emptied[..] {
            [] => {}
            // This costs only the distance to the nearer end, which the search has already paid.
            [number] => drop(self.nodes.remove(number)),
            _ => self.nodes.retain(|node| node.len() > 0),
        }
        self.release_slots();
        self.len -= removed;
        removed
    }

    fn release_slots(&mut self) {
        if self.nodes.capacity() > 4 * (self.nodes.len() + 4) {
            self.nodes.shrink_to(2 * self.nodes.len());
        }
    }
}
