//! How much memory is in use, cheaply enough to ask before every command.
//!
//! jemalloc's own statistics lock every arena, so [`Allocator`] counts instead, in jemalloc's size
//! classes. A busy thread adds to the total only in steps, so that threads do not fight over its cache
//! line: the total is off by less than [`STEP`] for each such thread, and never drifts.

#![allow(unsafe_code)]

mod ceiling;
mod estimate;
mod figures;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use tikv_jemallocator::Jemalloc;

pub use ceiling::{
    ceiling, has_room_for_buffer, has_room_for_data, measure_ceiling, most_with_buffers,
};
pub use estimate::{extrapolate, of_vec, size_class};
pub use figures::{Excess, Figures, allocator_name, system_total};

const STEP: usize = 8 << 10;

#[repr(align(128))]
struct Totals {
    used: AtomicIsize,
    peak: AtomicIsize,
    /// The part of `used` that is the running snapshot's.
    snapshot: AtomicIsize,
}

static TOTALS: Totals =
    Totals { used: AtomicIsize::new(0), peak: AtomicIsize::new(0), snapshot: AtomicIsize::new(0) };

/// One thread's part. It has no destructor, since registering one may allocate.
struct Account {
    /// Bytes that are not in the total yet.
    unsettled: Cell<isize>,
    step: Cell<usize>,
    for_snapshot: Cell<bool>,
}

/// Settles the account when its thread ends.
struct Closer;

thread_local! {
    static ACCOUNT: Account = const {
        Account { unsettled: Cell::new(0), step: Cell::new(0), for_snapshot: Cell::new(false) }
    };
    static CLOSER: Closer = const { Closer };
}

impl Drop for Closer {
    fn drop(&mut self) {
        ACCOUNT.with(|account| account.step.set(0));
        settle();
    }
}

#[inline]
fn count(bytes: isize) {
    ACCOUNT.with(|account| {
        account.unsettled.set(account.unsettled.get() + bytes);
        if account.unsettled.get().unsigned_abs() >= account.step.get() {
            settle();
        }
    });
}

/// Brings the total up to date with this thread.
#[inline(never)]
pub fn settle() {
    let (bytes, for_snapshot) = ACCOUNT.with(|it| (it.unsettled.take(), it.for_snapshot.get()));
    let used = TOTALS.used.fetch_add(bytes, Relaxed) + bytes;
    if used > TOTALS.peak.load(Relaxed) {
        TOTALS.peak.fetch_max(used, Relaxed);
    }
    if bytes < 0 {
        ceiling::note_freed(bytes.unsigned_abs())
    } else {
        ceiling::make_way(0)
    }
    if for_snapshot {
        TOTALS.snapshot.fetch_add(bytes, Relaxed);
    }
}

/// For a thread that allocates much. Any other adds each allocation to the total at once.
pub fn count_in_steps() {
    CLOSER.with(|_| ACCOUNT.with(|account| account.step.set(STEP)));
}

/// All that the process has allocated.
#[inline]
pub fn used() -> usize {
    (TOTALS.used.load(Relaxed) + ACCOUNT.with(|account| account.unsettled.get())).max(0) as usize
}

/// What was in use before any data was loaded. The first call decides.
pub fn at_startup() -> usize {
    static AT_STARTUP: LazyLock<usize> = LazyLock::new(used);
    *AT_STARTUP
}

pub fn peak() -> usize {
    used().max(TOTALS.peak.load(Relaxed) as usize)
}

/// Puts what `work` allocates and frees down to the running snapshot.
pub fn for_snapshot<T>(work: impl FnOnce() -> T) -> T {
    let switch = |on| {
        settle();
        ACCOUNT.with(|account| account.for_snapshot.replace(on))
    };
    let before = switch(true);
    let result = work();
    switch(before);
    result
}

pub fn used_by_snapshot() -> usize {
    TOTALS.snapshot.load(Relaxed).max(0) as usize
}

pub fn end_snapshot() {
    TOTALS.snapshot.store(0, Relaxed);
}

/// jemalloc, counted.
pub struct Allocator;

#[inline]
fn charge(size: usize) -> isize {
    size_class(size) as isize
}

/// Counts an allocation, unless it has failed.
#[inline]
fn counted(address: *mut u8, bytes: isize) -> *mut u8 {
    if !address.is_null() {
        count(bytes);
    }
    address
}

// SAFETY: each call is passed on as it is, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that jemalloc asks for.
        counted(unsafe { Jemalloc.alloc(layout) }, charge(layout.size()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        counted(unsafe { Jemalloc.alloc_zeroed(layout) }, charge(layout.size()))
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // The old block and the new are both resident while it is copied, and the old one afterwards too.
        let is_large = layout.size() > STEP;
        if is_large {
            ceiling::make_way(size);
        }
        // SAFETY: as above.
        let moved = unsafe { Jemalloc.realloc(address, layout, size) };
        if is_large && moved != address {
            ceiling::note_freed(layout.size());
        }
        counted(moved, charge(size) - charge(layout.size()))
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(-charge(layout.size()));
        // SAFETY: as above.
        unsafe { Jemalloc.dealloc(address, layout) }
    }
}

/// Gives the pages that jemalloc keeps for later back to the system.
pub fn purge() -> std::io::Result<()> {
    // Arena 4096 stands for all of them.
    let (name, none) = (c"arena.4096.purge".as_ptr(), std::ptr::null_mut());
    // SAFETY: the name is a C string, and this control neither reads nor writes a value.
    match unsafe { tikv_jemalloc_sys::mallctl(name, none, none.cast(), none, 0) } {
        0 => Ok(()),
        code => Err(std::io::Error::from_raw_os_error(code)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_are_jemalloc_s() {
        let powers = 12..if cfg!(target_arch = "x86_64") { 24 } else { 14 };
        for size in (1..5000).chain(powers.flat_map(|power| [1 << power, (1 << power) + 1])) {
            let layout = Layout::from_size_align(size, 1).unwrap();
            // SAFETY: the size is not zero, and the memory is freed once, with its layout.
            let usable = unsafe {
                let address = Jemalloc.alloc(layout);
                let usable = tikv_jemallocator::usable_size(address);
                Jemalloc.dealloc(address, layout);
                usable
            };
            assert_eq!(size_class(size), usable, "for {size} bytes");
        }
    }
}
