//! The order of a large sorted set: a B+tree that counts the keys under each child, so that it finds a
//! key's rank, or the key at a rank, in O(log n).
//!
//! A key takes 12 bytes, and about 15 with its share of the nodes, since a leaf's allocation grows with
//! it. The tree compares nothing itself, because members break ties and it cannot see them. A caller
//! passes a test that holds for some first part of the keys.

use std::cell::Cell;
use std::ops::Range;

use super::reserve_tightly;
use super::slab::Number;
use crate::table::prefetch;

/// A node that comes to have this many keys or children is split. Unit tests want a deep tree.
const FULL: usize = if cfg!(test) { 8 } else { 64 };
/// One that has fewer than this is merged with a neighbour.
const SPARSE: usize = FULL / 4;
const KEYS_PER_CACHE_LINE: usize = 64 / size_of::<Key>();

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Key {
    pub score: f64,
    pub number: Number,
}

#[derive(Default)]
pub struct Tree {
    root: Node,
}

enum Node {
    Leaf(Vec<Key>),
    Branch(Box<Branch>),
}

/// Its three lists run side by side, so that a search or a sum reads few cache lines.
#[derive(Default)]
struct Branch {
    /// Always each child's own first key: one that has been removed has no member to compare.
    firsts: Vec<Key>,
    counts: Vec<u32>,
    children: Vec<Node>,
}

impl Default for Node {
    fn default() -> Node {
        Node::Leaf(vec![])
    }
}

/// Asks for the whole leaf at once, where a binary search would wait for each line in turn.
#[inline]
fn prefetched(keys: &[Key]) -> &[Key] {
    keys.iter().step_by(KEYS_PER_CACHE_LINE).for_each(|key| prefetch(key));
    keys
}

/// Looking for the number reads no member, even among equal scores.
#[inline]
fn position(leaf: &[Key], number: Number) -> usize {
    leaf.iter().position(|key| key.number == number).expect("the key is in the tree")
}

impl Tree {
    /// `keys` must be in order.
    pub fn of_sorted(keys: &[Key]) -> Tree {
        let mut tree = Tree::default();
        for run in keys.chunks(FULL / 2) {
            tree.change(|branch| branch.children.len() - 1, |leaf| leaf.extend(run));
        }
        tree
    }

    /// The leaf with the last key that passes `test`, or the first leaf, and the rank of its first key.
    #[inline]
    fn leaf_by(&self, test: impl Fn(&Key) -> bool) -> (&[Key], usize) {
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            match node {
                Node::Leaf(keys) => return (prefetched(keys), rank),
                Node::Branch(branch) => {
                    let index = branch.child_by(&test);
                    rank += branch.counts[..index].iter().sum::<u32>() as usize;
                    node = &branch.children[index];
                }
            }
        }
    }

    /// How many keys pass `test`.
    #[inline]
    pub fn count_while(&self, test: impl Fn(&Key) -> bool) -> usize {
        let (leaf, rank) = self.leaf_by(&test);
        rank + leaf.partition_point(test)
    }

    /// `up_to` holds for the key with this number and for those before it.
    #[inline]
    pub fn rank(&self, number: Number, up_to: impl Fn(&Key) -> bool) -> usize {
        let (leaf, rank) = self.leaf_by(up_to);
        rank + position(leaf, number)
    }

    /// The leaf that holds this rank, and where in it the key is.
    #[inline]
    pub fn leaf_at(&self, mut rank: usize) -> (&[Key], usize) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(keys) => return (keys, rank),
                Node::Branch(branch) => {
                    let (index, before) = branch.child_at(rank);
                    (node, rank) = (&branch.children[index], rank - before);
                }
            }
        }
    }

    /// `up_to` holds for the keys before the new one.
    #[inline]
    pub fn insert(&mut self, key: Key, up_to: impl Fn(&Key) -> bool) {
        let insert = |leaf: &mut Vec<Key>| {
            let index = prefetched(leaf).partition_point(&up_to);
            reserve_tightly(leaf, 1);
            leaf.insert(index, key);
        };
        self.change(|branch| branch.child_by(&up_to), insert);
    }

    /// `up_to` is as for [`Self::rank`].
    #[inline]
    pub fn remove(&mut self, number: Number, up_to: impl Fn(&Key) -> bool) {
        let remove = |leaf: &mut Vec<Key>| {
            leaf.remove(position(prefetched(leaf), number));
        };
        self.change(|branch| branch.child_by(&up_to), remove);
    }

    /// Removes the keys at these ranks, which must exist, and shows them to `removed` a leaf at a time.
    pub fn remove_ranks(&mut self, ranks: Range<usize>, mut removed: impl FnMut(&[Key])) {
        let mut left = ranks.len();
        while left > 0 {
            let rank = Cell::new(ranks.start);
            let choose = |branch: &Branch| {
                let (index, before) = branch.child_at(rank.get());
                rank.set(rank.get() - before);
                index
            };
            self.change(choose, |leaf| {
                let run = rank.get()..leaf.len().min(rank.get() + left);
                left -= run.len();
                removed(&leaf[run.clone()]);
                leaf.drain(run);
            });
        }
    }

    /// The way to every change: follows `choose` down to a leaf, edits it, and mends the path.
    #[inline]
    fn change(&mut self, choose: impl Fn(&Branch) -> usize, edit: impl FnOnce(&mut Vec<Key>)) {
        self.root.change(&choose, edit);
        if self.root.width() >= FULL {
            let mut branch = Branch::default();
            branch.adopt(0, std::mem::take(&mut self.root));
            self.root = Node::Branch(Box::new(branch));
        } else if let Node::Branch(branch) = &mut self.root
            && branch.children.len() == 1
        {
            self.root = branch.release(0);
        }
    }
}

impl Node {
    /// How many keys or children it has.
    #[inline]
    fn width(&self) -> usize {
        self.keys().len()
    }

    #[inline]
    fn keys(&self) -> &[Key] {
        match self {
            Node::Leaf(keys) => keys,
            Node::Branch(branch) => &branch.firsts,
        }
    }

    fn count(&self) -> u32 {
        match self {
            Node::Leaf(keys) => keys.len() as u32,
            Node::Branch(branch) => branch.counts.iter().sum(),
        }
    }

    /// Returns how many keys it gained.
    fn change(
        &mut self,
        choose: &impl Fn(&Branch) -> usize,
        edit: impl FnOnce(&mut Vec<Key>),
    ) -> i32 {
        match self {
            Node::Leaf(keys) => {
                let before = keys.len();
                edit(keys);
                if keys.capacity() > keys.len() + FULL / 4 {
                    keys.shrink_to(keys.len() + FULL / 16);
                }
                keys.len() as i32 - before as i32
            }
            Node::Branch(branch) => {
                let index = choose(branch);
                let gained = branch.children[index].change(choose, edit);
                branch.mend(index, gained);
                gained
            }
        }
    }

    /// Keeps the first half, and returns the second.
    fn split(&mut self) -> Node {
        let half = self.width() / 2;
        match self {
            Node::Leaf(keys) => {
                let second = keys.split_off(half);
                keys.shrink_to_fit();
                Node::Leaf(second)
            }
            Node::Branch(branch) => Node::Branch(Box::new(Branch {
                firsts: branch.firsts.split_off(half),
                counts: branch.counts.split_off(half),
                children: branch.children.split_off(half),
            })),
        }
    }

    fn append(&mut self, next: Node) {
        match (self, next) {
            (Node::Leaf(keys), Node::Leaf(more)) => {
                reserve_tightly(keys, more.len());
                keys.extend(more);
            }
            (Node::Branch(branch), Node::Branch(more)) => {
                branch.firsts.extend(more.firsts);
                branch.counts.extend(more.counts);
                branch.children.extend(more.children);
            }
            _ => unreachable!("all leaves are at one depth"),
        }
    }
}

impl Branch {
    #[inline]
    fn child_by(&self, test: impl Fn(&Key) -> bool) -> usize {
        self.firsts[1..].partition_point(test)
    }

    /// The child that holds this rank, and how many keys come before it.
    #[inline]
    fn child_at(&self, rank: usize) -> (usize, usize) {
        let (mut index, mut before) = (0, 0);
        while before + self.counts[index] as usize <= rank {
            (index, before) = (index + 1, before + self.counts[index] as usize);
        }
        (index, before)
    }

    #[inline]
    fn mend(&mut self, index: usize, gained: i32) {
        match self.children[index].width() {
            ..SPARSE => {
                let first = index.saturating_sub(1);
                let mut merged = self.release(first);
                merged.append(self.release(first));
                self.adopt(first, merged);
            }
            SPARSE..FULL => {
                self.counts[index] = self.counts[index].wrapping_add_signed(gained);
                self.firsts[index] = self.children[index].keys()[0];
            }
            FULL.. => {
                let child = self.release(index);
                self.adopt(index, child);
            }
        }
    }

    /// Adds a child, as two if it is full.
    fn adopt(&mut self, index: usize, mut child: Node) {
        if child.width() >= FULL {
            self.adopt(index, child.split());
        }
        self.firsts.insert(index, child.keys()[0]);
        self.counts.insert(index, child.count());
        self.children.insert(index, child);
    }

    fn release(&mut self, index: usize) -> Node {
        self.firsts.remove(index);
        self.counts.remove(index);
        self.children.remove(index)
    }
}
