//! Registers as runs of equal rank:
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | 1 to 64 zeros |
//! | `01llllll llllllll` | 1 to 16,384 zeros |
//! | `1rrrrrll` | 1 to 4 registers, of a rank from 1 to 32 |
//!
//! The same registers can be written in several ways. Runs are split and joined here at the moments
//! that Redis would, so that the bytes are the same too.

use std::ops::Range;

use super::{Fault, HEADER_SIZE, REGISTERS};

const MAX_SHORT_ZEROS: usize = 64;
const MAX_RANK: u8 = 32;
const MAX_RANKED_LEN: usize = 4;
/// After a change, this many steps look for runs to join, from the run before it on.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
}

impl Run {
    /// The run at `at`, and its size. `None` at the end, or if it is cut short.
    #[inline]
    fn read(bytes: &[u8], at: usize) -> Option<(Run, usize)> {
        let first = *bytes.get(at)?;
        if first >> 6 == 1 {
            let len = u16::from_be_bytes([first & 0x3F, *bytes.get(at + 1)?]);
            return Some((Run { rank: 0, len: usize::from(len) + 1 }, 2));
        }
        // The two short forms alternate at random, so they are told apart without a branch.
        let is_ranked = first >> 7;
        let len = first & 0x3F >> (4 * is_ranked);
        Some((Run { rank: ((first >> 2 & 0x1F) + 1) * is_ranked, len: usize::from(len) + 1 }, 1))
    }

    /// Returns its size, which is zero for an empty run.
    fn write(self, out: &mut [u8]) -> usize {
        let Some(stored) = self.len.checked_sub(1) else { return 0 };
        if self.rank == 0 && self.len > MAX_SHORT_ZEROS {
            out[..2].copy_from_slice(&(0x4000 | stored as u16).to_be_bytes());
            return 2;
        }
        out[0] = stored as u8 | if self.rank == 0 { 0 } else { 0x80 | (self.rank - 1) << 2 };
        1
    }
}

/// Gives each run's registers and rank, and checks that they cover the sketch exactly.
#[inline]
pub fn for_each_run(body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Fault> {
    let (mut at, mut first) = (0, 0);
    while let Some((run, size)) = Run::read(body, at).filter(|(it, _)| first + it.len <= REGISTERS)
    {
        visit(first..first + run.len, run.rank);
        (at, first) = (at + size, first + run.len);
    }
    if at == body.len() && first == REGISTERS { Ok(()) } else { Err(Fault::Corrupt) }
}

/// Returns whether the register was lower, or `None` if the sketch must turn dense to take the rank.
pub fn raise(
    sketch: &mut Vec<u8>,
    index: usize,
    rank: u8,
    max_size: usize,
) -> Result<Option<bool>, Fault> {
    if rank > MAX_RANK {
        return Ok(None);
    }
    let (mut previous, mut at, mut before) = (HEADER_SIZE, HEADER_SIZE, index);
    let (old, old_size) = loop {
        let (run, size) = Run::read(sketch, at).ok_or(Fault::Corrupt)?;
        if before < run.len {
            break (run, size);
        }
        (previous, at, before) = (at, at + size, before - run.len);
    };
    if old.rank >= rank {
        return Ok(Some(false));
    }
    let parts = [
        Run { len: before, ..old },
        Run { rank, len: 1 },
        Run { len: old.len - before - 1, ..old },
    ];
    let mut new = [0; 5];
    let size = parts.iter().fold(0, |size, part| size + part.write(&mut new[size..]));
    if size > old_size && sketch.len() + size - old_size > max_size {
        return Ok(None);
    }
    sketch.reserve_exact(size.saturating_sub(old_size));
    sketch.splice(at..at + old_size, new[..size].iter().copied());
    join_runs(sketch, previous);
    Ok(Some(true))
}

fn join_runs(sketch: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some((run, size)) = Run::read(sketch, at) else { return };
        match Run::read(sketch, at + size) {
            Some((next, _))
                if run.rank > 0
                    && next.rank == run.rank
                    && run.len + next.len <= MAX_RANKED_LEN =>
            {
                sketch.remove(at);
                Run { len: run.len + next.len, ..run }.write(&mut sketch[at..]);
            }
            _ => at += size,
        }
    }
}
