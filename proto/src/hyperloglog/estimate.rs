//! Otmar Ertl's improved estimator, which needs no table of corrections for small or large counts.
//! The order of the operations decides the last digit, and is the one that Redis's results follow.

use std::f64::consts::LOG2_E;

use super::{RANK_BITS, REGISTERS};

/// All that six bits can hold, though no hash gives a rank above 51.
const RANKS: usize = 64;

/// How many registers have each rank. Neighbours often have the same one, so four sets of counters
/// keep each increment from waiting for the last.
pub struct Histogram([[u32; RANKS]; 4]);

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram([[0; RANKS]; 4])
    }
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, rank: u8, registers: usize) {
        self.0[0][usize::from(rank)] += registers as u32;
    }

    #[inline]
    pub fn add_quad(&mut self, ranks: [u8; 4]) {
        for (counts, rank) in self.0.iter_mut().zip(ranks) {
            counts[usize::from(rank) % RANKS] += 1;
        }
    }

    pub fn estimate(&self) -> i64 {
        let count =
            |rank| f64::from(self.0.iter().map(|counts| counts[rank as usize]).sum::<u32>());
        let all = REGISTERS as f64;
        let saturated = all * tau((all - count(RANK_BITS + 1)) / all);
        let ranked = (1..=RANK_BITS).rfold(saturated, |sum, rank| (sum + count(rank)) * 0.5);
        let estimate = (0.5 * LOG2_E * all * all / (ranked + all * sigma(count(0) / all))).round();
        // Only forged registers overflow, and then this is Redis's answer.
        if estimate < i64::MAX as f64 { estimate as i64 } else { i64::MIN }
    }
}

/// The correction for registers that are zero, from their share of all.
fn sigma(mut share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (share, 1.0);
    loop {
        share *= share;
        let next = sum + share * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// The correction for registers that have the highest rank, from the share that do not.
fn tau(mut share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - share, 0.5);
    loop {
        share = share.sqrt();
        let next = sum - (1.0 - share) * (1.0 - share) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, weight) = (next, weight * 0.5);
    }
}
