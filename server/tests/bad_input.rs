//! Cut or altered input gives an error, never a panic, a hang or an allocation sized by its claims.
//!
//! Each target of the fuzzer is run on seeded alterations of its seeds. `SEED=n` varies them.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::{env, panic};

use fastrand::Rng;
use slotraft::fuzzing::{TARGETS, Target};

/// What reading a short input may allocate at once: buffers of a fixed size, and what LZF can expand to.
const MEMORY_LIMIT: isize = 1 << 20;
/// Lengths of many megabytes and more, in each format's way of stating one.
const CLAIMS: [&[u8]; 9] = [
    b"\x80\x10\0\0\0",
    b"\x81\0\0\0\x10\0\0\0\0",
    b"\x81\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
    b"\xC3\x02\x80\x10\0\0\0",
    b"\xF0\0\0\0\x10",
    b"\xFE\0\0\0\x10",
    b"\xFF\xFF\xFF\x7F",
    b"268435456",
    b"9223372036854775807",
];

thread_local! {
    /// The bytes that this thread holds, and the most that it has.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (held, peak) = HELD.get();
    HELD.set((held + change, peak.max(held + change)));
}

// SAFETY: every call is passed on as it is, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).unwrap()
}

fn alter(seed: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut input, at) = (seed.to_vec(), random.usize(..seed.len()));
    let claim = CLAIMS[random.usize(..CLAIMS.len())];
    match random.u8(..7) {
        0 => input.truncate(at),
        1 => input[at] ^= 1 << random.u8(..8),
        2 => input[at] = random.u8(..),
        3 => input[at] = input[at].wrapping_add_signed(random.i8(-2..=2)),
        4 => drop(input.remove(at)),
        5 => drop(input.splice(at..=at, claim.iter().copied())),
        _ => input[at..].iter_mut().zip(claim).for_each(|(byte, new)| *byte = *new),
    }
    input
}

fn check(name: &str, runs: usize) {
    let mut random = Rng::with_seed(env::var("SEED").map_or(1, |seed| seed.parse().unwrap()));
    let (target, seeds) = (target(name), target(name).seeds());
    assert!(seeds.len() > 20, "{name} has only {} seeds", seeds.len());
    (target.run)(seeds.first().unwrap());
    for seed in seeds.iter().cycle().take(runs) {
        let input = alter(seed, &mut random);
        HELD.set((0, 0));
        let (run, (_, peak)) = (panic::catch_unwind(|| (target.run)(&input)), HELD.get());
        assert!(run.is_ok(), "on {}", input.escape_ascii());
        assert!(peak < MEMORY_LIMIT, "{peak} bytes for {}", input.escape_ascii());
    }
}

#[test]
fn altered_rdb_files() {
    check("rdb", 30_000);
}

#[test]
fn altered_payloads_and_the_commands_after_them() {
    check("restore", 15_000);
}

#[test]
fn altered_aofs() {
    check("aof", 10_000);
}

#[test]
fn altered_messages_and_settings() {
    check("bus", 5000);
    check("settings", 300);
}

#[test]
fn altered_requests() {
    check("resp", 2000);
}
