//! `notify-keyspace-events`: a set of letters, each for a class of events or a kind of channel.

use super::format::Format;

/// In the order that `CONFIG GET` gives them.
const LETTERS: &str = "g$lshzxetdanocKEmSTIV";
/// What `A` stands for. No event here has class `d` (modules) or `a` (arrays).
const USUAL: &str = "g$lshzxetda";
const BAD_LETTER: &str = "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventFlags(u32);

impl EventFlags {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn has(self, letter: char) -> bool {
        bit(letter).is_some_and(|bit| self.0 & bit != 0)
    }
}

#[inline]
fn bit(letter: char) -> Option<u32> {
    LETTERS.bytes().position(|it| char::from(it) == letter).map(|place| 1 << place)
}

pub(super) struct EventLetters;

impl Format<EventFlags> for EventLetters {
    fn parse(&self, text: &str) -> Result<EventFlags, String> {
        let bits = text.replace('A', USUAL).chars().try_fold(0, |bits, it| Some(bits | bit(it)?));
        bits.map(EventFlags).ok_or_else(|| BAD_LETTER.into())
    }

    /// Redis leaves `n`, `o` and `c` out after an `A`, so its `CONFIG REWRITE` loses them.
    fn show(&self, flags: &EventFlags) -> String {
        String::from_iter(LETTERS.chars().filter(|&letter| flags.has(letter))).replace(USUAL, "A")
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        format!("any of the letters `A{LETTERS}`")
    }
}
