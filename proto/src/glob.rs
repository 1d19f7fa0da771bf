//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.
//!
//! Only the latest `*` is ever retried, so a match takes at most pattern x text steps and no stack.

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte)
}

pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte.to_ascii_lowercase())
}

fn matches_folded(mut pattern: &[u8], mut text: &[u8], fold: impl Fn(u8) -> u8 + Copy) -> bool {
    let mut after_star = None;
    while let [byte, rest_of_text @ ..] = text {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            pattern = rest;
            after_star = Some((pattern, text));
        } else if let Some(rest) = match_one(pattern, fold(*byte), fold) {
            (pattern, text) = (rest, rest_of_text);
        } else if let Some((star_pattern, star_text)) = after_star {
            (pattern, text) = (star_pattern, &star_text[1..]);
            after_star = Some((pattern, text));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// If the pattern's first element matches `byte`, returns the rest of the pattern.
fn match_one(pattern: &[u8], byte: u8, fold: impl Fn(u8) -> u8) -> Option<&[u8]> {
    let (negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', class @ ..] => (true, class),
        [b'[', class @ ..] => (false, class),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return (fold(*literal) == byte).then_some(rest);
        }
    };
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            // An unclosed class runs to the end of the pattern.
            [b']', rest @ ..] | rest @ [] => return (found != negated).then_some(rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (fold(*from.min(to))..=fold(*from.max(to))).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_each_kind_of_element() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h?llo", "hllo", false),
            ("*a*b", "xaxbab", true),
            ("*a*b", "xaxba", false),
            ("h[ae]y", "hay", true),
            ("h[^e]y", "hey", false),
            ("[z-a]", "m", true),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            (r"[\]]", "]", true),
            ("[ab", "b", true),
            ("a**", "a", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
        assert!(matches_ignoring_case(b"A[B-C]*", b"abX"));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(("a*".repeat(200) + "b").as_bytes(), &[b'a'; 1000]));
    }
}
