//! What a script says about itself: its flags, and the `#!` line that a script or library starts with.

use slotraft_proto::words;

use super::register::{BAD_NAME, is_valid_name};
use crate::command::CommandError;

/// In the order of their bits.
const NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

#[derive(Clone, Copy)]
pub enum ScriptFlag {
    NoWrites = 0,
    AllowOom = 1,
    NoCluster = 3,
    AllowCrossSlotKeys = 4,
}

#[derive(Clone, Copy, Default)]
pub struct Flags(u8);

impl Flags {
    #[inline]
    pub fn has(self, flag: ScriptFlag) -> bool {
        self.0 >> flag as u8 & 1 == 1
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..).zip(NAMES).filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name)
    }

    /// These and the flag whose name `fits`, if there is one.
    pub(super) fn and(self, fits: impl Fn(&[u8]) -> bool) -> Option<Flags> {
        NAMES.iter().position(|name| fits(name.as_bytes())).map(|bit| Flags(self.0 | 1 << bit))
    }

    pub(super) fn bits(self) -> u8 {
        self.0
    }

    pub(super) fn from_bits(bits: u8) -> Flags {
        Flags(bits)
    }
}

/// The `#!` line if there is one, and the code. That starts with the line break, so lines keep their numbers.
pub fn split_shebang(source: &[u8]) -> (Option<&[u8]>, &[u8]) {
    if !source.starts_with(b"#!") {
        return (None, source);
    }
    let (line, code) = source.split_at(memchr::memchr(b'\n', source).unwrap_or(source.len()));
    (Some(line), code)
}

fn quoting(problem: &str, word: &[u8]) -> CommandError {
    CommandError::general(format_args!("{problem}: {}", String::from_utf8_lossy(word)))
}

/// `None` for a script without a `#!` line, which promises nothing.
pub fn script_flags(source: &[u8]) -> Result<Option<Flags>, CommandError> {
    let (Some(line), code) = split_shebang(source) else { return Ok(None) };
    if code.is_empty() {
        return Err(CommandError::fixed("ERR Invalid script shebang"));
    }
    let words = words::split(line).unwrap_or_default();
    let (engine, options) =
        words.split_first().ok_or(CommandError::fixed("ERR Invalid engine in script shebang"))?;
    if engine != b"#!lua" {
        return Err(quoting("Unexpected engine in script shebang", engine));
    }
    let mut flags = Flags::default();
    for option in options {
        let list = option.strip_prefix(b"flags=");
        let list = list.ok_or_else(|| quoting("Unknown lua shebang option", option))?;
        for name in list.split(|&byte| byte == b',').filter(|_| !list.is_empty()) {
            let unknown = || quoting("Unexpected flag in script shebang", name);
            flags = flags.and(|flag| flag == name).ok_or_else(unknown)?;
        }
    }
    Ok(Some(flags))
}

pub fn library_name(source: &[u8]) -> Result<String, CommandError> {
    let (line, code) = split_shebang(source);
    let words = words::split(line.ok_or(CommandError::fixed("ERR Missing library metadata"))?);
    let words = words.ok().filter(|_| !code.is_empty()).unwrap_or_default();
    let (engine, options) =
        words.split_first().ok_or(CommandError::fixed("ERR Invalid library metadata"))?;
    let mut name = None;
    for option in options {
        let given =
            option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, given) = given.ok_or_else(|| quoting("Invalid metadata value given", option))?;
        if name.replace(given).is_some() {
            return Err(CommandError::fixed(
                "ERR Invalid metadata value, name argument was given multiple times",
            ));
        }
    }
    let name = name.ok_or(CommandError::fixed("ERR Library name was not given"))?;
    if !is_valid_name(name) {
        return Err(CommandError::general(BAD_NAME));
    } else if !engine.eq_ignore_ascii_case(b"#!lua") {
        let engine = String::from_utf8_lossy(&engine[2..]);
        return Err(CommandError::general(format_args!("Engine '{engine}' not found")));
    }
    Ok(String::from_utf8_lossy(name).into_owned())
}
