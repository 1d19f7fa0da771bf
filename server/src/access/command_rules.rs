//! Which commands a selector allows: its `+` and `-` rules in order, and a bit for each command.

use std::sync::LazyLock;

use ahash::AHashMap;
use slotraft_proto::request::Request;

use super::absent::is_absent;
use super::user::{RuleError, has_space};
use crate::command::{Command, Flag, find};
use crate::commands::FAMILIES;

/// In the order of `ACL CAT`.
pub const CATEGORIES: [&str; 22] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "array",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
];

static PLACES: LazyLock<AHashMap<&str, usize>> =
    LazyLock::new(|| all_commands().map(|command| command.name).zip(0..).collect());

/// Each container comes before its subcommands.
fn all_commands() -> impl Iterator<Item = &'static Command> {
    FAMILIES.iter().flat_map(|family| family.commands).flat_map(with_subcommands)
}

fn with_subcommands(command: &'static Command) -> impl Iterator<Item = &'static Command> {
    std::iter::once(command).chain(command.subcommands)
}

/// The commands of a category, which is named in any case.
pub fn category(name: &[u8]) -> Option<impl Iterator<Item = &'static Command> + use<>> {
    let name = CATEGORIES.into_iter().find(|it| name.eq_ignore_ascii_case(it.as_bytes()))?;
    Some(all_commands().filter(move |command| command.categories().any(|it| it == name)))
}

#[derive(Clone, PartialEq)]
pub struct CommandRules {
    /// Whether the rules start from `+@all` or from `-@all`.
    from_all: bool,
    /// Each name in lower case, and whether it is allowed.
    rules: Vec<(Vec<u8>, bool)>,
    allowed: Box<[u64]>,
    /// Commands that are allowed with this first argument, as by `+select|0`.
    first_args: Vec<(&'static str, Vec<u8>)>,
}

impl CommandRules {
    pub fn all(allowed: bool) -> CommandRules {
        let bits = vec![if allowed { u64::MAX } else { 0 }; PLACES.len().div_ceil(64)];
        CommandRules { from_all: allowed, rules: vec![], allowed: bits.into(), first_args: vec![] }
    }

    /// `name` is a rule without its sign.
    pub fn apply(&mut self, name: &[u8], allow: bool) -> Result<(), RuleError> {
        let name = name.to_ascii_lowercase();
        let bar = name.iter().rposition(|&byte| byte == b'|');
        if name == b"@all" {
            *self = CommandRules::all(allow);
            return Ok(());
        } else if let Some(name) = name.strip_prefix(b"@") {
            category(name).ok_or(RuleError::Unknown)?.for_each(|command| self.set(command, allow));
        } else if let Some(command) = named(&name) {
            self.set(command, allow);
        } else if !is_absent(&name) {
            let bar = bar.filter(|_| allow).ok_or(RuleError::Unknown)?;
            self.allow_first_arg(&name[..bar], &name[bar + 1..])?;
        }
        let is_overruled =
            |old: &[u8]| matches!(old.strip_prefix(&name[..]), Some([] | [b'|', ..]));
        self.rules.retain(|(old, _)| !is_overruled(old));
        self.rules.push((name, allow));
        Ok(())
    }

    fn set(&mut self, command: &'static Command, allow: bool) {
        self.first_args.retain(|(name, _)| *name != command.name);
        for place in with_subcommands(command).map(|command| PLACES[command.name]) {
            let word = &mut self.allowed[place / 64];
            *word = *word & !(1 << (place % 64)) | u64::from(allow) << (place % 64);
        }
    }

    fn allow_first_arg(&mut self, name: &[u8], arg: &[u8]) -> Result<(), RuleError> {
        let command = named(name).ok_or(RuleError::Unknown)?;
        if name.contains(&b'|') {
            return Err(RuleError::ArgOfSubcommand);
        } else if arg.is_empty() || has_space(arg) {
            return Err(RuleError::Syntax);
        } else if !command.subcommands.is_empty() {
            return Err(RuleError::Unknown);
        }
        self.first_args.retain(|(name, old)| (*name, &**old) != (command.name, arg));
        self.first_args.push((command.name, arg.into()));
        Ok(())
    }

    pub fn allows(&self, command: &Command, request: Request<'_>) -> bool {
        // Rules cannot name a Sentinel port's commands, so its one order goes by its twin on the data port.
        let name =
            if command.name == "sentinel|failover" { "cluster|failover" } else { command.name };
        let Some(&place) = PLACES.get(name) else { return false };
        let is_first = |arg: &[u8]| request.arg(1).is_some_and(|it| it.eq_ignore_ascii_case(arg));
        self.allowed[place / 64] >> (place % 64) & 1 == 1
            || command.has(Flag::NoAuth)
            || self.first_args.iter().any(|(name, arg)| *name == command.name && is_first(arg))
    }

    pub fn allows_all(&self) -> bool {
        self.allowed.iter().all(|&word| word == u64::MAX)
    }

    pub fn describe(&self) -> Vec<Vec<u8>> {
        let rule = |name: &[u8], allow| [if allow { b"+" } else { b"-" }, name].concat();
        let later = self.rules.iter().map(|(name, allow)| rule(name, *allow));
        std::iter::once(rule(b"@all", self.from_all)).chain(later).collect()
    }
}

/// The command with a full name, such as `config|get`.
fn named(name: &[u8]) -> Option<&'static Command> {
    match name.iter().position(|&byte| byte == b'|') {
        Some(bar) => find(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => find(name),
    }
}
