//! The numbers of `INCRBYFLOAT`: C's `long double`, read and printed as Redis does.
//!
//! Redis adds with 64 binary digits and prints 17 decimals, which is why 0.1 + 0.2 gives `0.3` there
//! and `0.30000000000000004` in an `f64`. Rust has no such type, so the x87 format is emulated, and
//! every processor gives the answers that Redis gives on x86-64. `tests/tests/random/strings.rs`
//! compares them digit for digit.

use std::fmt::{self, Display, Formatter};
use std::ops::Neg;

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

/// Redis refuses longer text. The largest number has 4,933 digits, so all that we print fits.
const MAX_TEXT_LEN: usize = 5 * 1024 - 1;
const DECIMALS: usize = 17;
const ONE_IN_DECIMALS: u128 = 10u128.pow(DECIMALS as u32);

/// An 80-bit float. It may be infinite, but is never NaN.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// The largest finite number.
    pub fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    /// Reads a decimal or hexadecimal number or an infinity, as `strtold` does. Refuses spaces,
    /// NaN, and a number so large or small that it would become infinite or zero.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > MAX_TEXT_LEN {
            return None;
        }
        let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
        let magnitude = match without_sign(&text) {
            "inf" | "infinity" => X87DoubleExtended::INFINITY,
            unsigned => parse_finite(unsigned)?,
        };
        Some(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The rounded sum, unless it is infinite or undefined.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let sum = (self.0 + other.0).value;
        sum.is_finite().then_some(Self(sum))
    }

    /// The magnitude of a finite number, as `significand * 2^exponent`.
    fn parts(self) -> (u64, i32) {
        const BIAS: i32 = 16383;
        let bits = self.0.to_bits();
        // Subnormal numbers store 0 and mean 1.
        let stored_exponent = ((bits >> 64) as i32 & 0x7fff).max(1);
        (bits as u64, stored_exponent - BIAS - 63)
    }
}

impl Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

/// Rounded to 17 decimals, without an exponent, trailing zeros or a sign on zero.
impl Display for LongDouble {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if !self.is_finite() {
            return write!(f, "{sign}inf");
        }
        let (significand, exponent) = self.parts();
        if exponent >= 0 {
            f.write_str(sign)?;
            return write_whole(f, significand, exponent.unsigned_abs());
        }
        // The product has at most 64 + 57 bits, so this is exact up to its one rounding.
        let scaled =
            shift_rounding(u128::from(significand) * ONE_IN_DECIMALS, exponent.unsigned_abs());
        match (scaled / ONE_IN_DECIMALS, scaled % ONE_IN_DECIMALS) {
            (0, 0) => write!(f, "0"),
            (whole, 0) => write!(f, "{sign}{whole}"),
            (whole, fraction) => {
                write!(
                    f,
                    "{sign}{whole}.{}",
                    format!("{fraction:0DECIMALS$}").trim_end_matches('0')
                )
            }
        }
    }
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// Spells a number for the library, if C would read it. The grammar is checked here because the
/// library's differs: it takes `1e` and `nan`, and wants an exponent after hexadecimal digits.
pub(crate) fn spell_checked(prefix: &str, digits: &str, exponent: &str) -> Option<String> {
    let (radix, marker) = if prefix.is_empty() { (10, 'e') } else { (16, 'p') };
    let is_numeral =
        |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    (is_numeral(&digits.replacen('.', "", 1), radix) && is_numeral(without_sign(exponent), 10))
        .then(|| format!("{prefix}{digits}{marker}{exponent}"))
}

/// Reads lower-case text without a sign.
fn parse_finite(text: &str) -> Option<X87DoubleExtended> {
    let (prefix, marker) = if text.starts_with("0x") { ("0x", 'p') } else { ("", 'e') };
    let text = &text[prefix.len()..];
    let (digits, exponent) = text.split_once(marker).unwrap_or((text, "0"));
    let text = spell_checked(prefix, digits, exponent)?;
    let parsed = X87DoubleExtended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let vanished = parsed.value.is_zero() && parsed.status.contains(Status::INEXACT);
    (parsed.value.is_finite() && !vanished).then_some(parsed.value)
}

/// `value / 2^shift` to the nearest integer, or to the even one of two. `value` is below 2^127.
fn shift_rounding(value: u128, shift: u32) -> u128 {
    let Some(quotient) = value.checked_shr(shift) else { return 0 };
    let (remainder, half) = (value - (quotient << shift), 1 << (shift - 1));
    quotient + u128::from(remainder > half || (remainder == half && quotient % 2 == 1))
}

/// Writes `significand * 2^exponent` in full, by long multiplication in groups of 19 digits.
fn write_whole(f: &mut Formatter<'_>, significand: u64, mut exponent: u32) -> fmt::Result {
    const BASE: u128 = 10u128.pow(19);
    // Least significant first. Only the last group may exceed the base, and only at the start.
    let mut groups = vec![u128::from(significand)];
    while exponent > 0 {
        let step = exponent.min(63);
        let mut carry = 0;
        for group in &mut groups {
            let product = (*group << step) + carry;
            (*group, carry) = (product % BASE, product / BASE);
        }
        groups.extend((carry > 0).then_some(carry));
        exponent -= step;
    }
    for (position, group) in groups.iter().rev().enumerate() {
        let width = if position == 0 { 0 } else { 19 };
        write!(f, "{group:0width$}")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> LongDouble {
        LongDouble::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn short_decimals_add_up_as_on_paper() {
        assert_eq!(number("0.1").checked_add(number("0.2")).unwrap().to_string(), "0.3");
    }

    #[test]
    fn a_sum_is_finite_or_refused() {
        assert_eq!(LongDouble::largest().checked_add(LongDouble::largest()), None);
        assert_eq!(number("inf").checked_add(number("-inf")), None);
    }

    /// Every `f64` is a long double too, and the standard library prints it exactly.
    #[test]
    fn prints_doubles_as_the_standard_library_does() {
        for exponent in -80..960 {
            let significand = fastrand::Rng::with_seed(exponent as u64).u64(1..1 << 53);
            let exact = format!("{:.17}", significand as f64 * 2f64.powi(exponent));
            let printed = number(&format!("0x{significand:x}p{exponent}")).to_string();
            assert_eq!(printed, exact.trim_end_matches('0').trim_end_matches('.'));
        }
    }

    #[test]
    fn the_longest_number_reads_back() {
        let lowest = -LongDouble::largest();
        assert_eq!(number(&lowest.to_string()), lowest);
    }

    #[test]
    fn overlong_text_is_refused() {
        assert_eq!(number(&"0".repeat(MAX_TEXT_LEN)), LongDouble::ZERO);
        assert_eq!(LongDouble::parse("0".repeat(MAX_TEXT_LEN + 1).as_bytes()), None);
    }
}
