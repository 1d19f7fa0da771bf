//! From a request to its command.

use std::sync::LazyLock;

use slotraft_proto::request::Request;

use super::{Arity, Command, CommandError};
use crate::commands::FAMILIES;

/// Several times the number of commands, so that a lookup rarely probes twice.
const TABLE_SIZE: usize = 2048;
/// How much of an unknown command is quoted back.
const MAX_QUOTED: usize = 128;

/// Each command beside its name's [`prefix`].
static TABLE: LazyLock<[Option<(u64, &Command)>; TABLE_SIZE]> = LazyLock::new(|| {
    let mut table = [None; TABLE_SIZE];
    for command in FAMILIES.iter().flat_map(|family| family.commands) {
        let prefix = prefix(command.name.as_bytes());
        let mut cell = home(prefix);
        while table[cell].is_some() {
            cell = (cell + 1) % TABLE_SIZE;
        }
        table[cell] = Some((prefix, command));
    }
    table
});

/// A name's first eight bytes in lower case, which for most names is all.
#[inline]
fn prefix(name: &[u8]) -> u64 {
    name.iter().take(8).fold(0, |word, byte| (word << 8) | u64::from(byte.to_ascii_lowercase()))
}

#[inline]
fn home(prefix: u64) -> usize {
    (prefix.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - TABLE_SIZE.ilog2())) as usize
}

/// The top-level command with this name, in any case.
#[inline]
pub fn find(name: &[u8]) -> Option<&'static Command> {
    let (table, wanted) = (&*TABLE, prefix(name));
    let mut cell = home(wanted);
    loop {
        let (prefix, command) = table[cell]?;
        if prefix == wanted
            && name.len() == command.name.len()
            && (name.len() <= 8 || name.eq_ignore_ascii_case(command.name.as_bytes()))
        {
            return Some(command);
        }
        cell = (cell + 1) % TABLE_SIZE;
    }
}

impl Command {
    /// As [`resolve`], for a request that starts with this command's name.
    #[inline(always)]
    pub fn resolve(
        &'static self,
        request: Request<'_>,
    ) -> Result<(&'static Command, usize), CommandError> {
        let (command, words) = match request.arg(1).filter(|_| !self.subcommands.is_empty()) {
            Some(name) => (self.subcommand(name).ok_or_else(|| unknown_subcommand(self, name))?, 2),
            None => (self, 1),
        };
        match command.arity {
            Arity::Exactly(count) if request.arg_count() == count => Ok((command, words)),
            Arity::AtLeast(count) if request.arg_count() >= count => Ok((command, words)),
            _ => Err(CommandError::arity(command.name)),
        }
    }

    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        let is_named =
            |it: &&Command| name.eq_ignore_ascii_case(&it.name.as_bytes()[self.name.len() + 1..]);
        self.subcommands.iter().find(is_named)
    }
}

/// What a request names, whatever else is wrong with it.
pub fn named(request: Request<'_>) -> Option<&'static Command> {
    let parent = find(request.name())?;
    match request.arg(1).filter(|_| !parent.subcommands.is_empty()) {
        Some(name) => parent.subcommand(name),
        None => Some(parent),
    }
}

/// The command or subcommand that a request with a valid number of arguments names, and how many of
/// its arguments make up that name.
#[inline(always)]
pub fn resolve(request: Request<'_>) -> Result<(&'static Command, usize), CommandError> {
    find(request.name()).ok_or_else(|| unknown_command(request))?.resolve(request)
}

fn quoted(text: &[u8], most: usize) -> String {
    format!("'{}'", String::from_utf8_lossy(&text[..text.len().min(most)]))
}

#[cold]
pub fn unknown_command(request: Request<'_>) -> CommandError {
    let mut args = String::new();
    for arg in request.args().skip(1) {
        let Some(room @ 1..) = MAX_QUOTED.checked_sub(args.len()) else { break };
        args += &(quoted(arg, room) + " ");
    }
    let introduction = if args.is_empty() { "" } else { ", with args beginning with: " };
    let name = quoted(request.name(), MAX_QUOTED);
    CommandError::general(format_args!("unknown command {name}{introduction}{args}"))
}

#[cold]
fn unknown_subcommand(parent: &Command, name: &[u8]) -> CommandError {
    let (name, parent) = (quoted(name, MAX_QUOTED), parent.name.to_uppercase());
    CommandError::general(format_args!("unknown subcommand {name}. Try {parent} HELP."))
}
