//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.
//!
//! A pattern is *stretches* between stars. Only the latest star is ever retried, so a match takes no stack,
//! and at most a stretch's length for each byte of text. A long stretch must therefore be plain text, which
//! is found in linear time. A pattern that [`is_too_complex`] matches nothing that reaches the complex part.

/// The most bytes in a class, in a run of stars, and in a stretch that follows a star and is not plain.
const MAX_STRETCH: usize = 256;
/// As in Redis, a pattern with more stretches after stars matches nothing.
const MAX_STRETCHES: usize = 1000;

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded::<false>(pattern, text)
}

pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded::<true>(pattern, text)
}

pub fn is_too_complex(mut pattern: &[u8]) -> bool {
    let mut is_anchored = true;
    while !pattern.is_empty() {
        let stretch = pattern;
        while pattern.first().is_some_and(|&byte| byte != b'*') {
            let Some((_, rest)) = first_element::<false>(pattern, 0) else { return true };
            pattern = rest;
        }
        let stretch = &stretch[..stretch.len() - pattern.len()];
        let Some(rest) = after_stars(pattern) else { return true };
        if !is_anchored && stretch.len() > MAX_STRETCH && stretch.iter().any(is_special) {
            return true;
        }
        (pattern, is_anchored) = (rest, false);
    }
    false
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b'\\')
}

fn after_stars(pattern: &[u8]) -> Option<&[u8]> {
    let stars = pattern.iter().take(MAX_STRETCH + 1).take_while(|&&byte| byte == b'*').count();
    (stars <= MAX_STRETCH).then(|| &pattern[stars..])
}

fn matches_folded<const FOLDS: bool>(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let (mut after_star, mut stretches) = (None, 0);
    while let [byte, rest_of_text @ ..] = text {
        if let [b'*', ..] = pattern {
            stretches += 1;
            match after_stars(pattern) {
                Some([]) => return true,
                Some(rest) if stretches <= MAX_STRETCHES => pattern = rest,
                _ => return false,
            }
            after_star = Some((pattern, text));
            let plain =
                pattern.iter().take(text.len() + 1).take_while(|it| !is_special(it)).count();
            match pattern.split_at(plain) {
                _ if FOLDS => {}
                _ if plain > text.len() => return false,
                (stretch, []) => return text.ends_with(stretch),
                (stretch, rest @ [b'*', ..]) => {
                    let Some(start) = memchr::memmem::find(text, stretch) else { return false };
                    (pattern, text) = (rest, &text[start + plain..]);
                }
                _ => {}
            }
        } else if let Some((true, rest)) = first_element::<FOLDS>(pattern, *byte) {
            if after_star.is_some_and(|(stretch, _)| stretch.len() - rest.len() > MAX_STRETCH) {
                return false;
            }
            (pattern, text) = (rest, rest_of_text);
        } else if let Some((star_pattern, star_text)) = after_star {
            (pattern, text) = (star_pattern, &star_text[1..]);
            after_star = Some((pattern, text));
        } else {
            return false;
        }
    }
    after_stars(pattern).is_some_and(<[u8]>::is_empty)
}

/// Whether the pattern's first element matches `byte`, and the rest of the pattern. `None` if there is no
/// element, or it is too long.
fn first_element<const FOLDS: bool>(pattern: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    let fold = |byte: u8| if FOLDS { byte.to_ascii_lowercase() } else { byte };
    let (negated, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some((true, rest)),
        [b'[', b'^', class @ ..] => (true, class),
        [b'[', class @ ..] => (false, class),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return Some((fold(*literal) == fold(byte), rest));
        }
    };
    let mut found = false;
    while pattern.len() - class.len() < MAX_STRETCH {
        let (from, to, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            // An unclosed class runs to the end of the pattern.
            [b']', rest @ ..] | rest @ [] => return Some((found != negated, rest)),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (fold(*from.min(to))..=fold(*from.max(to))).contains(&fold(byte));
        class = rest;
    }
    None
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

    #[test]
    fn plain_stretches_are_found_where_stepping_finds_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[u8]| {
            Vec::from_iter((0..rng.usize(..9)).map(|_| letters[rng.usize(..letters.len())]))
        };
        for _ in 0..20_000 {
            let (pattern, text) = (word(b"aabb***?[]\\"), word(b"ab"));
            assert_eq!(matches(&pattern, &text), matches_ignoring_case(&pattern, &text));
            assert!(!is_too_complex(&pattern));
        }
    }

    #[test]
    fn each_limit_lets_through_what_is_just_within_it() {
        let text = [b'a'; 3000];
        let verdict = |it: String| (matches(it.as_bytes(), &text), is_too_complex(it.as_bytes()));
        let shapes: [fn(usize) -> String; 3] = [
            |len| format!("*{}*", "?".repeat(len)),
            |len| format!("[{}]*", "a".repeat(len - 2)),
            |len| "*".repeat(len),
        ];
        for shape in shapes {
            assert_eq!(verdict(shape(MAX_STRETCH)), (true, false));
            assert_eq!(verdict(shape(MAX_STRETCH + 1)), (false, true));
        }
        assert_eq!(verdict(format!("{}*{}*", "?".repeat(999), "a".repeat(2000))), (true, false));
        assert_eq!(verdict("*?".repeat(MAX_STRETCHES) + "*"), (true, false));
        assert_eq!(verdict("*?".repeat(MAX_STRETCHES + 1)), (false, false));
    }
}
