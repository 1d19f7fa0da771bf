//! When a key was last used, and how often it is, in 32 bits.
//!
//! The lowest bit says what the others are: a time in ticks of 39 ms, or a time in steps of 10 s above an
//! 8-bit counter. Either form answers both questions, so a change of policy leaves nothing misread. Times
//! wrap after 2.6 years, and a key that has been idle for that long looks fresh again.

use std::time::Duration;

use slotraft_proto::time::UnixMillis;

const TICKS_PER_STEP: u32 = 256;
const MILLIS_PER_STEP: u64 = 10_000;
const TICKS_PER_MINUTE: u64 = 6 * TICKS_PER_STEP as u64;
const TICK_MASK: u32 = u32::MAX >> 1;
/// Anything older is taken to be ahead instead: stamped by a thread that read the clock later, or before
/// the clock was set back.
const MAX_IDLE: u32 = TICK_MASK - TICK_MASK / 64;
const COUNTED: u32 = 1;
/// Where a new key's counter starts, so that it is not the first to go.
const FIRST_COUNT: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage(pub(super) u32);

#[inline]
fn ticks(millis: u64) -> u64 {
    millis.wrapping_mul(TICKS_PER_STEP.into()) / MILLIS_PER_STEP
}

impl Usage {
    #[inline]
    pub fn at(now: UnixMillis) -> Usage {
        Usage((ticks(now.0 as u64) as u32) << 1)
    }

    pub fn idle_for(seconds: u64, now: UnixMillis) -> Usage {
        let idle = seconds.saturating_mul(TICKS_PER_MINUTE).div_ceil(60);
        Usage(Usage::at(now).0.wrapping_sub((idle.min((MAX_IDLE / 2).into()) as u32) << 1))
    }

    pub fn counted(count: u8, now: UnixMillis) -> Usage {
        Usage((Usage::at(now).0 & !(2 * TICKS_PER_STEP - 1)) | (u32::from(count) << 1) | COUNTED)
    }

    /// The last use in ticks, and the counter as it was then.
    fn parts(self) -> (u32, u8) {
        match (self.0 & COUNTED, self.0 >> 1) {
            (0, time) => (time, FIRST_COUNT),
            (_, both) => (both & !(TICKS_PER_STEP - 1), both as u8),
        }
    }

    fn idle_ticks(self, now: UnixMillis) -> u64 {
        let idle = (ticks(now.0 as u64) as u32).wrapping_sub(self.parts().0) & TICK_MASK;
        if idle > MAX_IDLE { 0 } else { idle.into() }
    }

    pub fn idle(self, now: UnixMillis) -> Duration {
        Duration::from_millis(self.idle_ticks(now) * MILLIS_PER_STEP / u64::from(TICKS_PER_STEP))
    }

    /// The counter, which loses one for every `decay_minutes` without a use, unless that is zero.
    pub fn frequency(self, now: UnixMillis, decay_minutes: u32) -> u8 {
        let present = ticks(now.0 as u64);
        let last = present.saturating_sub(self.idle_ticks(now));
        let minutes = (present / TICKS_PER_MINUTE - last / TICKS_PER_MINUTE) as u32;
        let lost = if minutes == 0 { 0 } else { minutes.checked_div(decay_minutes).unwrap_or(0) };
        self.parts().1.saturating_sub(lost.try_into().unwrap_or(u8::MAX))
    }

    /// After one more use. The higher the counter, the less likely it is to rise, by Redis's rule.
    pub fn used_again(self, now: UnixMillis, decay_minutes: u32, log_factor: u32) -> Usage {
        let count = self.frequency(now, decay_minutes);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(log_factor);
        Usage::counted(count.saturating_add((fastrand::u64(..=odds) == 0).into()), now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000;
    /// The start of a minute, shortly before the ticks wrap.
    const START: i64 = (21 << 23) * MILLIS_PER_STEP as i64 - 2 * MINUTE;

    #[test]
    fn idle_time_survives_the_wrap_and_is_never_negative() {
        let usage = Usage::at(UnixMillis(START));
        let idle_after = |millis| usage.idle(UnixMillis(START + millis)).as_secs();
        assert_eq!([-MINUTE, 0, 1100, 10 * MINUTE].map(idle_after), [0, 0, 1, 600]);
        let now = UnixMillis(START + 17);
        let restored = |seconds| Usage::idle_for(seconds, now).idle(now);
        assert_eq!([0, 1, 1001].map(|seconds| restored(seconds).as_secs()), [0, 1, 1001]);
        assert!(restored(u64::MAX) > Duration::from_secs(365 * 24 * 3600));
    }

    #[test]
    fn the_counter_decays_by_whole_minutes() {
        let usage = Usage::counted(20, UnixMillis(START + 5000));
        let after = |(millis, decay)| usage.frequency(UnixMillis(START + millis), decay);
        let cases = [(MINUTE - 1, 1), (MINUTE, 1), (7 * MINUTE, 3), (999 * MINUTE, 1), (MINUTE, 0)];
        assert_eq!(cases.map(after), [20, 19, 18, 0, 20]);
    }

    #[test]
    fn the_counter_grows_with_the_root_of_the_uses() {
        fastrand::seed(1);
        let now = UnixMillis(START);
        let after = |uses, factor| {
            (0..uses).fold(Usage::at(now), |it, _| it.used_again(now, 1, factor)).frequency(now, 1)
        };
        assert_eq!([after(0, 10), after(1, 10), after(100, 0), after(300, 0)], [5, 6, 105, 255]);
        assert!((130..165).contains(&after(100_000, 10)));
    }
}
