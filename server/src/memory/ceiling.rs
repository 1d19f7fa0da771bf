//! How much memory the system lets this process have, so that the server refuses before it is killed.
//!
//! Writes stop at seven eighths of what is usable. That leaves room for the replies to reads, which stop at
//! fifteen sixteenths. The rest is for the allocator's gaps, which are not counted.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use super::{purge, system_total, used};

/// What even an empty server takes without counting it: stacks, and huge pages that are partly used.
const OVERHEAD: usize = 32 << 20;

static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Lately, so that the allocator may still hold all of it.
static FREED: AtomicUsize = AtomicUsize::new(0);
/// What that was at the last measuring. By the next, a second later, the allocator has given it back.
static FREED_EARLIER: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn ceiling() -> usize {
    CEILING.load(Relaxed)
}

/// Asks the system again, since a container may be resized.
pub fn measure_ceiling() {
    // Two count address space, of which the allocator keeps more than is in use.
    let stated = [(Resource::Rss, 1), (Resource::As, 2), (Resource::Data, 2)].into_iter();
    let stated = stated.filter_map(|(it, part)| Some(getrlimit(it).current? as usize / part));
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        stated.chain(system_total()).chain(group_limit(&groups, "/sys/fs/cgroup".as_ref()));
    CEILING.store(limits.min().unwrap_or(usize::MAX), Relaxed);
    forget_freed(FREED_EARLIER.load(Relaxed));
    FREED_EARLIER.store(FREED.load(Relaxed), Relaxed);
}

fn forget_freed(size: usize) {
    for count in [&FREED, &FREED_EARLIER] {
        count.update(Relaxed, Relaxed, |freed| freed.saturating_sub(size));
    }
}

/// The lowest limit on the process's control group and those above it, in version 1 or 2.
fn group_limit(memberships: &str, root: &Path) -> Option<usize> {
    let files =
        memberships.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some((root.to_owned(), group, "memory.max")),
            (controllers, group) if controllers.split(',').any(|it| it == "memory") => {
                Some((root.join("memory"), group, "memory.limit_in_bytes"))
            }
            _ => None,
        });
    let limits = files.flat_map(|(mount, group, name)| {
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(move |group| std::fs::read_to_string(mount.join(group).join(name)).ok())
    });
    limits.filter_map(|text| text.trim().parse().ok()).min()
}

#[inline]
pub fn has_room_for_data(size: usize) -> bool {
    used().saturating_add(size) <= usable() / 8 * 7
}

#[inline]
fn usable() -> usize {
    ceiling() - OVERHEAD.min(ceiling() / 2)
}

/// How much may be in use, with clients' buffers.
pub fn most_with_buffers() -> usize {
    usable() / 16 * 15
}

pub fn has_room_for_buffer(size: usize) -> bool {
    used().saturating_add(size) <= most_with_buffers()
}

pub(super) fn note_freed(size: usize) {
    FREED.fetch_add(size, Relaxed);
}

/// The allocator keeps freed pages for a second, and the system counts them. If they and `size` more could
/// come near the ceiling, they go back now.
pub(super) fn make_way(size: usize) {
    let (freed, step) = (FREED.load(Relaxed), ceiling() / 64);
    if freed > step && !has_room_for_data(freed.saturating_add(size)) {
        // A purge passes over an arena that jemalloc's own thread is at, so it is repeated as use grows.
        forget_freed(step);
        let _ = purge();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/memory.max", "700\n"),
            ("pod/server/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "900\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(group_limit("0::/pod/server\n", root.path()), Some(700));
        // A container of version 1 sees its own group at the root, and the host's name for it.
        assert_eq!(
            group_limit("5:cpu:/other\n4:memory:/docker/id\n0::/\n", root.path()),
            Some(900)
        );
        assert_eq!(group_limit("0::/\n", root.path()), None);
    }
}
