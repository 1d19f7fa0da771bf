//! One user: its passwords and selectors, and the rules that change them.
//!
//! Applying what [`User::describe`] gives to a new user makes one that decides alike. ACL files and
//! `CONFIG REWRITE` rest on that, so a rule that could not be read back is refused.

use ring::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use super::selector::{Denial, Selector};
use crate::batch::Call;

type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    Unknown,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    BadHash,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgOfSubcommand,
    #[error("Unmatched parenthesis in acl selector")]
    Unmatched,
}

/// A rule that was refused. It may hold a password, so it is only shown to whoever sent it.
pub struct BadRule {
    pub rule: Vec<u8>,
    pub cause: RuleError,
}

#[derive(Clone, PartialEq)]
pub struct User {
    pub enabled: bool,
    /// `nopass`.
    pub takes_any_password: bool,
    pub passwords: Vec<Hash>,
    /// Only reported: every payload is checked in full.
    sanitizes: bool,
    /// The first is the root, which plain rules change.
    pub selectors: Vec<Selector>,
}

pub fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

pub fn has_space(text: &[u8]) -> bool {
    text.iter().any(|byte| is_space(byte) || *byte == 0)
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_space).filter(|word| !word.is_empty())
}

fn hash(password: &[u8]) -> Hash {
    digest(&SHA256, password).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn parse_hash(digits: &[u8]) -> Result<Hash, RuleError> {
    let parsed = hex::FromHex::from_hex(digits).ok();
    parsed.filter(|_| !digits.iter().any(u8::is_ascii_uppercase)).ok_or(RuleError::BadHash)
}

impl User {
    /// One who can do nothing. `all_channels` is `acl-pubsub-default`.
    pub fn new(all_channels: bool) -> User {
        User {
            enabled: false,
            takes_any_password: false,
            passwords: vec![],
            sanitizes: true,
            selectors: vec![Selector::new(all_channels)],
        }
    }

    /// The default user, when nothing but `requirepass` describes it.
    pub fn default_with(requirepass: &str) -> User {
        let mut user = User::new(true);
        assert!(user.apply_all(&["on", "~*", "+@all"], true).is_ok());
        user.require(requirepass);
        user
    }

    pub fn require(&mut self, requirepass: &str) {
        self.takes_any_password = requirepass.is_empty();
        self.passwords =
            Vec::from_iter((!requirepass.is_empty()).then(|| hash(requirepass.as_bytes())));
    }

    /// After an error the user is half changed. A selector may be spread over several rules.
    pub fn apply_all(
        &mut self,
        rules: &[impl AsRef<[u8]>],
        all_channels: bool,
    ) -> Result<(), BadRule> {
        let (mut rest, mut joined) = (rules, vec![]);
        while let Some(first) = rest.first().map(AsRef::as_ref) {
            let last = match first.starts_with(b"(") {
                true => rest.iter().position(|rule| rule.as_ref().ends_with(b")")),
                false => Some(0),
            };
            let last =
                last.ok_or_else(|| BadRule { rule: first.into(), cause: RuleError::Unmatched })?;
            joined.push(Vec::from_iter(rest[..=last].iter().map(AsRef::as_ref)).join(&b' '));
            rest = &rest[last + 1..];
        }
        joined.into_iter().try_for_each(|rule| {
            self.apply(&rule, all_channels).map_err(|cause| BadRule { rule, cause })
        })
    }

    fn apply(&mut self, rule: &[u8], all_channels: bool) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"" => {}
            b"on" => self.enabled = true,
            b"off" => self.enabled = false,
            b"sanitize-payload" => self.sanitizes = true,
            b"skip-sanitize-payload" => self.sanitizes = false,
            b"nopass" => (self.takes_any_password, self.passwords) = (true, vec![]),
            b"resetpass" => (self.takes_any_password, self.passwords) = (false, vec![]),
            b"clearselectors" => self.selectors.truncate(1),
            b"reset" => *self = User::new(all_channels),
            [b'>', ..] => self.add_password(hash(&rule[1..])),
            [b'#', ..] => self.add_password(parse_hash(&rule[1..])?),
            [b'<', ..] => self.remove_password(hash(&rule[1..]))?,
            [b'!', ..] => self.remove_password(parse_hash(&rule[1..])?)?,
            [b'(', .., b')'] => self.add_selector(&rule[1..rule.len() - 1], all_channels)?,
            _ => self.selectors[0].apply(rule)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), RuleError> {
        let place = self.passwords.iter().position(|known| *known == hash);
        self.passwords.remove(place.ok_or(RuleError::NoSuchPassword)?);
        Ok(())
    }

    fn add_selector(&mut self, rules: &[u8], all_channels: bool) -> Result<(), RuleError> {
        let mut selector = Selector::new(all_channels);
        for rule in words(rules) {
            // In a file this would end the selector early.
            if rule.ends_with(b")") {
                return Err(RuleError::Syntax);
            }
            selector.apply(rule)?;
        }
        self.selectors.push(selector);
        Ok(())
    }

    /// Its time tells nothing of how close the password is, or of which one it matches.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let matches = self.passwords.iter().fold(Choice::from(0), |any, it| any | it.ct_eq(&given));
        self.enabled & (self.takes_any_password | bool::from(matches))
    }

    /// Whether anyone can be this user.
    pub fn is_open(&self) -> bool {
        self.enabled && self.takes_any_password
    }

    pub fn is_unrestricted(&self) -> bool {
        self.selectors.iter().any(Selector::allows_all)
    }

    pub fn check(&self, call: &Call<'_>) -> Result<(), Denial> {
        let mut greatest = Denial::Command;
        for selector in &self.selectors {
            let Err(denial) = selector.check(call) else { return Ok(()) };
            greatest = greatest.max(denial);
        }
        Err(greatest)
    }

    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            Some(if self.enabled { "on" } else { "off" }),
            self.takes_any_password.then_some("nopass"),
            Some(if self.sanitizes { "sanitize-payload" } else { "skip-sanitize-payload" }),
        ];
        flags.into_iter().flatten()
    }

    /// Its line in `ACL LIST` and in files.
    pub fn describe(&self, name: &[u8]) -> Vec<u8> {
        let mut parts = vec![b"user".to_vec(), name.into()];
        parts.extend(self.flags().map(Vec::from));
        parts.extend(self.passwords.iter().map(|hash| format!("#{}", hex::encode(hash)).into()));
        parts.push(self.selectors[0].describe());
        parts
            .extend(self.selectors[1..].iter().map(|it| [b"(", &it.describe()[..], b")"].concat()));
        parts.join(&b' ')
    }
}
