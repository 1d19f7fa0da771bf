//! A bound on how far replies may grow one buffer.
//!
//! A short request can ask for a reply of any size, as `MGET` does that names one large key a million
//! times. Handlers need not think of that: while a [`Bound`] is in force, a string that the buffer may not
//! grow for is left out, and so are all that follow. Whoever set the bound then discards the reply.
//! Only a write that outgrows the buffer looks at the bound.

use std::cell::Cell;

/// A buffer grows to this size unasked.
const SMALL: usize = 128 << 10;
/// Room for the headers and numbers that follow a string, which would otherwise double the buffer.
const SLACK: usize = 4096;

#[derive(Clone, Copy)]
struct Rule {
    /// The address of the `Vec` itself, which stays while its contents move.
    buffer: usize,
    allows: fn(usize) -> bool,
}

thread_local! {
    static RULE: Cell<Option<Rule>> = const { Cell::new(None) };
    static IS_EXCEEDED: Cell<bool> = const { Cell::new(false) };
}

/// In force on this thread until it is dropped, when the one before it is again.
pub struct Bound {
    outer: (Option<Rule>, bool),
    _stays_on_its_thread: std::marker::PhantomData<*const ()>,
}

impl Bound {
    /// `allows` is asked about each large capacity.
    #[inline]
    pub fn new(buffer: &Vec<u8>, allows: fn(usize) -> bool) -> Bound {
        let rule = Rule { buffer: std::ptr::from_ref(buffer).addr(), allows };
        let outer = (RULE.replace(Some(rule)), IS_EXCEEDED.replace(false));
        Bound { outer, _stays_on_its_thread: std::marker::PhantomData }
    }

    /// Whether something has been left out.
    #[inline]
    pub fn is_exceeded(&self) -> bool {
        IS_EXCEEDED.get()
    }

    /// Discards the reply that starts at `start`, so that the next can be made.
    pub fn discard(&self, buffer: &mut Vec<u8>, start: usize) {
        IS_EXCEEDED.set(false);
        buffer.truncate(start);
        buffer.shrink_to(SMALL);
    }
}

impl Drop for Bound {
    #[inline]
    fn drop(&mut self) {
        RULE.set(self.outer.0);
        IS_EXCEEDED.set(self.outer.1);
    }
}

/// Makes room for `size` more bytes, unless a bound forbids it.
#[cold]
pub(crate) fn make_room(buffer: &mut Vec<u8>, size: usize) -> bool {
    let rule = RULE.get().filter(|rule| rule.buffer == std::ptr::from_ref(buffer).addr());
    let Some(rule) = rule.filter(|_| buffer.len() + size > SMALL) else {
        buffer.reserve(size);
        return true;
    };
    let has_room = !IS_EXCEEDED.get() && grow(buffer, size + SLACK, rule.allows);
    IS_EXCEEDED.set(!has_room);
    has_room
}

/// Makes room in a large buffer. It grows by a quarter, since doubling could waste half of the memory.
pub fn grow(buffer: &mut Vec<u8>, size: usize, allows: impl Fn(usize) -> bool) -> bool {
    let capacity = (buffer.len() + size).max(buffer.capacity() + buffer.capacity() / 4);
    allows(capacity) && buffer.try_reserve_exact(capacity - buffer.len()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::{Protocol, Reply};

    #[test]
    fn only_the_bound_buffer_stops_growing_and_only_for_one_reply() {
        let (mut bounded, mut free, value) = (vec![], vec![], vec![0; SMALL]);
        let write =
            |out: &mut _, count| Reply::new(out, Protocol::Resp2).bulks(vec![&value; count]);
        let bound = Bound::new(&bounded, |capacity| capacity < 10 * SMALL);
        write(&mut free, 100);
        assert!(!bound.is_exceeded() && free.len() > 100 * SMALL);
        write(&mut bounded, 100);
        drop(Bound::new(&free, |_| true));
        assert!(bound.is_exceeded() && bounded.capacity() < 10 * SMALL);
        bound.discard(&mut bounded, 0);
        write(&mut bounded, 5);
        assert!(!bound.is_exceeded() && bounded.len() > 5 * SMALL);
    }
}
