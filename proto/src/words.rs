//! Redis's quoting, shared by inline commands, redis.conf and the AOF manifest.

use std::fmt::Write;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unbalanced quotes")]
pub struct UnbalancedQuotes;

/// Splits a line at white space. Double quotes allow C's escapes, single quotes only `\'`.
pub fn split(mut line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Ok(words);
        }
        let ends_bare_text = |byte: &u8| byte.is_ascii_whitespace() || b"\"'".contains(byte);
        let (bare, rest) =
            line.split_at(line.iter().position(ends_bare_text).unwrap_or(line.len()));
        let mut word = bare.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), quoted @ ..] => unquote(*quote, quoted, &mut word)?,
            _ => rest,
        };
        words.push(word);
    }
}

/// Reads up to the closing quote, which must end the word, and returns what follows it.
fn unquote<'a>(
    quote: u8,
    mut text: &'a [u8],
    word: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                (high << 4 | low, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => {
                let escape = ESCAPES.iter().find(|(name, _)| name == letter);
                (escape.map_or(*letter, |(_, byte)| *byte), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte != quote => (*byte, rest),
            (_, [_, rest @ ..]) if rest.first().is_none_or(u8::is_ascii_whitespace) => {
                return Ok(rest);
            }
            _ => return Err(UnbalancedQuotes),
        };
        word.push(byte);
        text = rest;
    }
}

const ESCAPES: [(u8, u8); 7] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'a', 7),
    (b'b', 8),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// Puts `word` in double quotes, as printable ASCII that [`split`] reads back.
pub fn quote(word: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in word {
        match ESCAPES.iter().find(|(_, escaped)| *escaped == byte) {
            Some((name, _)) => text.extend(['\\', char::from(*name)]),
            None if (b' '..=b'~').contains(&byte) => text.push(char::from(byte)),
            None => write!(text, "\\x{byte:02x}").expect("a String takes any text"),
        }
    }
    text + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_bare_and_quoted_words() {
        let words = split(br#" set	a"b c" 'it\'s\n' "\x41\n\q" "" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"ab c", br"it's\n", b"A\nq", b""]);
    }

    #[test]
    fn a_quote_must_close_and_end_its_word() {
        for line in [r#""a"#, "'a", r#""a"b"#, r#""a\""#] {
            assert_eq!(split(line.as_bytes()), Err(UnbalancedQuotes), "{line}");
        }
    }

    #[test]
    fn every_byte_survives_quoting() {
        let word = Vec::from_iter(0..=255);
        assert_eq!(split(quote(&word).as_bytes()).unwrap(), [word]);
    }
}
