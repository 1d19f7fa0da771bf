//! Knowing whether any stream needs the RDB layout that only Redis 8.8 reads.
//!
//! A file states its version before its keys, and a snapshot cannot stop to look at every stream. So
//! whatever needs that layout is counted for as long as it exists. A value that waits to be freed
//! still counts, which errs towards the later version.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Held by each part of a stream that the usual layout has no place for.
pub struct LaterLayout(());

impl LaterLayout {
    pub(super) fn new() -> LaterLayout {
        IN_USE.fetch_add(1, Relaxed);
        LaterLayout(())
    }

    /// Call with every slot locked.
    pub fn is_in_use() -> bool {
        IN_USE.load(Relaxed) > 0
    }
}

impl Clone for LaterLayout {
    fn clone(&self) -> LaterLayout {
        LaterLayout::new()
    }
}

impl Drop for LaterLayout {
    fn drop(&mut self) {
        IN_USE.fetch_sub(1, Relaxed);
    }
}
