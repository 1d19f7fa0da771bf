//! The decimal digits of a double, by Loitsch's Grisu2.
//!
//! They always read back exactly, but about one number in a thousand could do with fewer. Rust's own
//! printing finds the fewest, and so would differ from Redis, which uses Grisu2 with the same powers.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
/// Scaling leaves at most this many bits after the point, so that a digit fits above them.
const MAX_FRACTION_BITS: i32 = 60;

/// Every eighth power of ten, as a significand of 64 bits and a power of two.
static POWERS: LazyLock<[(u64, i32); 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let text = format!("1e{}", FIRST_POWER + POWER_STEP * index as i32);
        let power: X87DoubleExtended = text.parse().expect("the text is a number");
        (power.to_bits() as u64, power.ilogb() - 63)
    })
});

/// A positive, finite number as `significand * 10^scale`.
pub fn of(value: f64) -> (u64, i32) {
    let (fraction, biased) = (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52) as i32);
    // In quarters of the last place, the ends of the interval that rounds to `value` are whole.
    let middle = (fraction | u64::from(biased > 0) << 52) * 4;
    let (low, high) = (middle - if fraction == 0 { 1 } else { 2 }, middle + 2);
    let shift = high.leading_zeros();
    let exponent = biased.max(1) - 1077 - shift as i32;

    let index = POWERS.partition_point(|power| -(exponent + power.1 + 64) > MAX_FRACTION_BITS);
    let (factor, factor_exponent) = POWERS[index];
    let scaled =
        |it: u64| ((u128::from(it << shift) * u128::from(factor) + (1 << 63)) >> 64) as u64;
    // Each product may be off by one, so the interval is narrowed by that much.
    let (low, middle, high) = (scaled(low) + 1, scaled(middle), scaled(high) - 1);
    let (significand, scale) = shortest(low, middle, high, -(exponent + factor_exponent + 64));
    (significand, scale - FIRST_POWER - POWER_STEP * index as i32)
}

/// Cuts `high` to the fewest digits that stay above `low`, then steps towards `middle`. All three have
/// `point` bits after the point.
fn shortest(low: u64, middle: u64, high: u64, point: i32) -> (u64, i32) {
    let (mut width, mut target, one) = (high - low, high - middle, 1u64 << point);
    // `cut` is how far the digits are below `high`, and `unit` is what their last place is worth.
    let (mut digits, mut cut, mut unit, mut scale) = (high >> point, high % one, one, 0);
    if cut <= width {
        while digits >= 10 && cut + digits % 10 * unit <= width {
            (digits, cut, unit, scale) =
                (digits / 10, cut + digits % 10 * unit, unit * 10, scale + 1);
        }
    } else {
        while cut >= width {
            (digits, cut) = (digits * 10 + ((cut * 10) >> point), (cut * 10) & (one - 1));
            (width, target, scale) = (width * 10, target * 10, scale - 1);
        }
    }
    while cut < target && width - cut >= unit && (cut + unit).abs_diff(target) < target - cut {
        (digits, cut) = (digits - 1, cut + unit);
    }
    (digits, scale)
}
