//! Knowing which RDB version the streams need.
//!
//! A file states its version before its keys, and a snapshot cannot stop to look at every stream. So
//! whatever needs a later layout is counted for as long as it exists. A value that waits to be freed
//! still counts, which errs towards the later version.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use slotraft_proto::rdb::Version;

static IN_USE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Held by each part of a stream that some layout has no place for.
pub(super) struct Needs<const LAYOUT: usize>(());

/// For a consumer, whose time of activity Redis 7.0's layout lacks.
pub(super) type ActivityLayout = Needs<0>;
/// For what only Redis 8.8's layout has.
pub(super) type LaterLayout = Needs<1>;

/// Call with every slot locked.
pub fn needed_version() -> Version {
    match IN_USE.each_ref().map(|count| count.load(Relaxed)) {
        [0, 0] => Version::Ten,
        [_, 0] => Version::Eleven,
        _ => Version::Fourteen,
    }
}

impl<const LAYOUT: usize> Needs<LAYOUT> {
    pub(super) fn new() -> Self {
        IN_USE[LAYOUT].fetch_add(1, Relaxed);
        Needs(())
    }
}

impl<const LAYOUT: usize> Clone for Needs<LAYOUT> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl<const LAYOUT: usize> Drop for Needs<LAYOUT> {
    fn drop(&mut self) {
        IN_USE[LAYOUT].fetch_sub(1, Relaxed);
    }
}
