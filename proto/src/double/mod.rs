//! Doubles, read and printed as Redis does. Whatever is printed reads back as the same number.

mod digits;

use std::num::FpCategory;

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use crate::number::parse_i64;

/// Whole numbers up to this size are printed in full.
const MAX_WHOLE: f64 = (1u64 << 62) as f64;

/// Reads a score or a weight: a decimal or hexadecimal number, or an infinity. Refuses spaces, NaN,
/// and a number so large or small that it would become infinite or zero.
#[inline]
pub fn parse(text: &[u8]) -> Option<f64> {
    if let Some(whole) = parse_i64(text) {
        return Some(whole as f64);
    }
    read(text).and_then(|(value, in_range)| in_range.then_some(value))
}

/// Reads the end of a range, of which Redis asks less: it stops at a zero byte, skips leading spaces,
/// takes nothing for zero, and lets a number become infinite or zero.
pub fn parse_lenient(text: &[u8]) -> Option<f64> {
    let text = text.split(|&byte| byte == 0).next()?;
    if text.is_empty() {
        return Some(0.0);
    }
    let start = text.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))?;
    read(&text[start..]).map(|(value, _)| value)
}

/// The nearest double, and whether the number is within a double's range.
fn read(text: &[u8]) -> Option<(f64, bool)> {
    let text = str::from_utf8(text).ok()?;
    let (value, digits) = match text.parse::<f64>() {
        Ok(value) if value.is_nan() => return None,
        Ok(value) if value.is_normal() => return Some((value, true)),
        Ok(value) => (value, text.split(['e', 'E']).next()?),
        Err(_) => read_hexadecimal(text)?,
    };
    let in_range = match value.classify() {
        FpCategory::Infinite => digits.contains(['i', 'I']),
        FpCategory::Zero => digits.bytes().all(|byte| b"+-.0".contains(&byte)),
        _ => true,
    };
    Some((value, in_range))
}

/// The number, and its digits before the exponent.
fn read_hexadecimal(text: &str) -> Option<(f64, &str)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"))?;
    let (digits, exponent) = number.split_once(['p', 'P']).unwrap_or((number, "0"));
    let spelled = crate::long_double::spell_checked("0x", digits, exponent)?;
    let parsed = Double::from_str_r(&spelled, Round::NearestTiesToEven).ok()?;
    let magnitude = f64::from_bits(parsed.value.to_bits() as u64);
    Some((if text.starts_with('-') { -magnitude } else { magnitude }, digits))
}

/// The integer that `value` is printed as, if there is one. Both zeros give 0.
#[inline]
pub fn as_whole(value: f64) -> Option<i64> {
    (value.abs() <= MAX_WHOLE && value as i64 as f64 == value).then_some(value as i64)
}

/// C's `%.17g`, which is how `ZSCAN` prints the scores of a large set.
pub fn with_17_digits(value: f64) -> String {
    if !value.is_finite() || value.abs() < 1e17 && as_whole(value).is_some() {
        return format!("{value:.0}");
    }
    let scientific = format!("{value:.16e}");
    let (digits, exponent) = scientific.split_once('e').expect("the format has an exponent");
    let trimmed = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent.parse::<i32>().expect("an exponent is a number") {
        exponent @ -4..16 => trimmed(&format!("{value:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}

/// A printed double.
#[derive(Default)]
pub struct Text {
    bytes: [u8; 32],
    len: usize,
}

impl Text {
    #[inline]
    pub fn of(value: f64) -> Text {
        let mut text = Text::default();
        if value.is_sign_negative() && !value.is_nan() {
            text.push(b"-");
        }
        match as_whole(value.abs()) {
            Some(whole) => text.push(itoa::Buffer::new().format(whole).as_bytes()),
            None if value.is_nan() => text.push(b"nan"),
            None if value.is_infinite() => text.push(b"inf"),
            None => text.push_positive(value.abs()),
        }
        text
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    fn push(&mut self, part: &[u8]) {
        self.bytes[self.len..][..part.len()].copy_from_slice(part);
        self.len += part.len();
    }

    fn push_all(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.push(part));
    }

    /// When to use an exponent is Redis's choice, which is neither C's nor JavaScript's.
    fn push_positive(&mut self, value: f64) {
        const ZEROS: &[u8] = b"0000000";
        let ((significand, scale), mut buffer) = (digits::of(value), itoa::Buffer::new());
        let digits = buffer.format(significand).as_bytes();
        let before_point = digits.len() as i32 + scale;
        let exponent = before_point - 1;
        if (0..=7).contains(&scale) {
            self.push_all(&[digits, &ZEROS[..scale as usize]]);
        } else if scale < 0 && (scale >= -6 || exponent.abs() <= 3) {
            match digits.split_at(before_point.max(0) as usize) {
                ([], _) => self.push_all(&[b"0.", &ZEROS[..-before_point as usize], digits]),
                (whole, fraction) => self.push_all(&[whole, b".", fraction]),
            }
        } else {
            let (first, rest) = digits.split_at(1);
            self.push_all(&[first, if rest.is_empty() { b"" } else { b"." }, rest]);
            self.push(if exponent < 0 { b"e-" } else { b"e+" });
            self.push(itoa::Buffer::new().format(exponent.abs()).as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_redis_prints() {
        let plain = "0 -0 inf -inf 0.3 -1.5 0.000001 0.0012345678901234567 4000000000000000000";
        let odd = "5e+18 1e-7 1.2345678e-4 5e-324 99999999999999990000000 123456789012345680000";
        for text in plain.split(' ').chain(odd.split(' ')) {
            assert_eq!(Text::of(parse(text.as_bytes()).unwrap()).as_bytes(), text.as_bytes());
        }
    }

    #[test]
    fn prints_17_digits_as_c_does() {
        let texts = "-inf 30 2.5 0.10000000000000001 0.0001 1.4999999999999999e-07 1e+17 -1e+100";
        for text in texts.split(' ').chain(["18318693721178112"]) {
            assert_eq!(with_17_digits(text.parse().unwrap()), text);
        }
    }

    #[test]
    fn any_double_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..50_000).map(|_| f64::from_bits(rng.u64(..) >> rng.u32(..2)));
        let powers = (0..2047).map(|exponent| f64::from_bits(exponent << 52));
        for value in random.chain(powers).chain([f64::MAX]).filter(|value| !value.is_nan()) {
            assert_eq!(parse(Text::of(value).as_bytes()), Some(value));
        }
    }

    #[test]
    fn a_score_is_read_more_strictly_than_a_range() {
        let infinity = f64::INFINITY;
        for (text, value) in [("+.5", 0.5), ("-0X1.8p1", -3.0), ("Infinity", infinity), ("0e9", 0.)]
        {
            assert_eq!([parse, parse_lenient].map(|it| it(text.as_bytes())), [Some(value); 2]);
        }
        let loose = [("", 0.0), (" 1", 1.0), ("1\0x", 1.0), ("1e400", infinity), ("0xfp-9999", 0.)];
        for (text, value) in loose {
            assert_eq!([parse, parse_lenient].map(|it| it(text.as_bytes())), [None, Some(value)]);
        }
        for text in ["nan", " ", "1 ", "1e", "0x", "0x1p", "+-1", "0x-1", "1_0"] {
            assert_eq!([parse, parse_lenient].map(|it| it(text.as_bytes())), [None; 2], "{text}");
        }
    }
}
