//! How values are spelled: Redis's units, ranges and complaints.
//!
//! Whatever `show` prints, `parse` reads back as the same value. `CONFIG REWRITE` rests on that.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use slotraft_proto::aof::Fsync;
use slotraft_proto::number::parse_i64;

/// One way to write a `T` as text.
pub(super) trait Format<T> {
    fn parse(&self, text: &str) -> Result<T, String>;

    /// Gives a setting a new value, which for most replaces all of the old.
    fn update(&self, value: &mut T, text: &str) -> Result<(), String> {
        self.parse(text).map(|parsed| *value = parsed)
    }

    /// The value as `CONFIG GET` gives it.
    fn show(&self, value: &T) -> String;

    /// Whether the value is any number of words instead of exactly one.
    fn is_list(&self) -> bool {
        false
    }

    /// The valid values, for the documentation.
    #[cfg(test)]
    fn accepts(&self) -> String;
}

pub(super) struct YesNo;

impl Format<bool> for YesNo {
    fn parse(&self, text: &str) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err("argument must be 'yes' or 'no'".into()),
        }
    }

    fn show(&self, value: &bool) -> String {
        if *value { "yes" } else { "no" }.into()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "`yes`, `no`".into()
    }
}

/// A whole number between two bounds, both included.
pub(super) struct Integer(pub i64, pub i64);

impl<T: TryFrom<i64> + Display> Format<T> for Integer {
    fn parse(&self, text: &str) -> Result<T, String> {
        let number =
            parse_i64(text.as_bytes()).ok_or("argument couldn't be parsed into an integer")?;
        within(number.into(), self.0, self.1)
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        super::docs::range("number", self.0, self.1)
    }
}

fn within<T: TryFrom<i64>>(number: i128, min: i64, max: i64) -> Result<T, String> {
    i64::try_from(number)
        .ok()
        .filter(|number| (min..=max).contains(number))
        .and_then(|number| T::try_from(number).ok())
        .ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

/// A number of bytes between two bounds, with an optional unit.
pub(super) struct Memory(pub i64, pub i64);

impl<T: TryFrom<i64> + Display> Format<T> for Memory {
    fn parse(&self, text: &str) -> Result<T, String> {
        within(parse_bytes(text).ok_or("argument must be a memory value")?, self.0, self.1)
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        super::docs::range("bytes", self.0, self.1)
    }
}

pub(super) fn parse_bytes(text: &str) -> Option<i128> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" => 1 << 10,
        "mb" => 1 << 20,
        "gb" => 1 << 30,
        _ => return None,
    };
    digits.parse::<i128>().ok()?.checked_mul(scale)
}

/// Whole seconds between two bounds.
pub(super) struct Seconds(pub i64, pub i64);

impl Format<Duration> for Seconds {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        Integer(self.0, self.1).parse(text).map(Duration::from_secs)
    }

    fn show(&self, value: &Duration) -> String {
        value.as_secs().to_string()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        super::docs::range("seconds", self.0, self.1)
    }
}

/// Whole milliseconds between two bounds.
pub(super) struct Millis(pub i64, pub i64);

impl Format<Duration> for Millis {
    fn parse(&self, text: &str) -> Result<Duration, String> {
        Integer(self.0, self.1).parse(text).map(Duration::from_millis)
    }

    fn show(&self, value: &Duration) -> String {
        value.as_millis().to_string()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        super::docs::range("milliseconds", self.0, self.1)
    }
}

/// One of a few words, listed in the order of Redis's error text.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Format<T> for Choice<T> {
    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
            format!("argument(s) must be one of the following: {}", words.join(", "))
        })
    }

    fn show(&self, value: &T) -> String {
        let found = self.0.iter().find(|(_, choice)| choice == value);
        found.expect("every value has a word").0.into()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        super::docs::code_list(self.0.iter().map(|(word, _)| *word))
    }
}

pub(super) const FSYNC_POLICIES: Choice<Fsync> =
    Choice(&[("everysec", Fsync::EverySecond), ("always", Fsync::Always), ("no", Fsync::No)]);

/// How much to print, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
    Nothing,
}

pub(super) const LOG_LEVELS: Choice<LogLevel> = Choice(&[
    ("debug", LogLevel::Debug),
    ("verbose", LogLevel::Verbose),
    ("notice", LogLevel::Notice),
    ("warning", LogLevel::Warning),
    ("nothing", LogLevel::Nothing),
]);

pub(super) struct Text;

impl Format<String> for Text {
    fn parse(&self, text: &str) -> Result<String, String> {
        Ok(text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "text".into()
    }
}

/// A name that can stand unquoted among others.
pub(super) struct Word;

impl Format<String> for Word {
    fn parse(&self, text: &str) -> Result<String, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if text.is_empty() || !text.bytes().all(is_allowed) {
            return Err("argument must be letters, digits, '.', '-' and '_'".into());
        }
        Ok(text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "letters, digits, `.-_`".into()
    }
}

/// A name that cannot lead out of its folder.
pub(super) struct FileName;

impl Format<String> for FileName {
    fn parse(&self, text: &str) -> Result<String, String> {
        if matches!(text, "" | "." | "..") || text.contains(['/', '\\', '\0']) {
            return Err("argument must be a plain name, not a path".into());
        }
        Ok(text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "file name".into()
    }
}

pub(super) struct Folder;

impl Format<PathBuf> for Folder {
    fn parse(&self, text: &str) -> Result<PathBuf, String> {
        if text.is_empty() { Err("argument must name a folder".into()) } else { Ok(text.into()) }
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "path".into()
    }
}

/// An IP address, a host name or nothing. It ends up in `CLUSTER NODES`, which has no quoting.
pub(super) struct Host;

impl Format<String> for Host {
    fn parse(&self, text: &str) -> Result<String, String> {
        let is_name =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if !is_name && text.parse::<IpAddr>().is_err() {
            return Err(
                "Hostnames may only contain alphanumeric characters, hyphens or dots".into()
            );
        }
        Ok(text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "address or host name".into()
    }
}

/// An address to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An IP address or a host name. Wildcards are given as `0.0.0.0` and `::`.
    pub host: String,
    /// Whether to start without it if the machine has no such address.
    pub optional: bool,
}

pub(super) struct Addresses;

impl Format<Vec<BindAddress>> for Addresses {
    fn parse(&self, text: &str) -> Result<Vec<BindAddress>, String> {
        let parse_one = |word: &str| {
            let host = match word.strip_prefix('-').unwrap_or(word) {
                "" => return Err("'-' must be followed by an address".into()),
                "*" => "0.0.0.0",
                "::*" => "::",
                host => host,
            };
            Ok(BindAddress { host: host.into(), optional: word.starts_with('-') })
        };
        text.split_ascii_whitespace().map(parse_one).collect()
    }

    fn show(&self, addresses: &Vec<BindAddress>) -> String {
        let show_one = |address: &BindAddress| {
            let host = match address.host.as_str() {
                "0.0.0.0" => "*",
                "::" => "::*",
                host => host,
            };
            if address.optional { format!("-{host}") } else { host.into() }
        };
        addresses.iter().map(show_one).collect::<Vec<_>>().join(" ")
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "addresses".into()
    }
}

/// A snapshot is due once the last one is both `after` old and `changes` behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub after: Duration,
    pub changes: u64,
}

pub(super) struct SaveRules;

impl Format<Vec<SaveRule>> for SaveRules {
    fn parse(&self, text: &str) -> Result<Vec<SaveRule>, String> {
        let number = |word: &str| u64::try_from(word.parse::<i64>().ok()?).ok();
        let parse_pair = |pair: &[&str]| {
            let seconds = number(pair[0]).filter(|&seconds| seconds > 0)?;
            Some(SaveRule { after: Duration::from_secs(seconds), changes: number(pair.get(1)?)? })
        };
        let words: Vec<_> = text.split_ascii_whitespace().collect();
        let rules: Option<_> = words.chunks(2).map(parse_pair).collect();
        rules.ok_or_else(|| "Invalid save parameters".into())
    }

    fn show(&self, rules: &Vec<SaveRule>) -> String {
        let show_pair = |rule: &SaveRule| format!("{} {}", rule.after.as_secs(), rule.changes);
        rules.iter().map(show_pair).collect::<Vec<_>>().join(" ")
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "pairs of seconds and changes".into()
    }
}
