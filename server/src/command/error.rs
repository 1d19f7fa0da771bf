//! Error replies. Texts that several families use are here; the others stand beside their command.

use std::borrow::Cow;

const REFUSALS: &[&str] = &[
    "ASK ",
    "BUSY ",
    "CLUSTERDOWN ",
    "CROSSSLOT ",
    "LOADING ",
    "MISCONF ",
    "MOVED ",
    "NOAUTH Authentication",
    "NOPERM ",
    "NOREPLICAS ",
    "OOM ",
    "READONLY ",
    "TRYAGAIN ",
    "ERR wrong number of arguments",
    "ERR Can't execute",
    "ERR Command not allowed inside",
    "ERR Replica can't",
];

/// The text of an error reply, starting with its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CommandError(Cow<'static, str>);

impl CommandError {
    pub const SYNTAX: Self = Self::fixed("ERR syntax error");
    pub const NOT_INTEGER: Self = Self::fixed("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Self = Self::fixed("ERR value is not a valid float");
    pub const NO_SUCH_KEY: Self = Self::fixed("ERR no such key");
    pub const NO_SUCH_DATABASE: Self = Self::fixed("ERR DB index is out of range");
    pub const NO_CLUSTER: Self = Self::fixed("ERR This instance has cluster support disabled");

    pub const OUT_OF_MEMORY: Self =
        Self::fixed("OOM command not allowed when used memory > 'maxmemory'.");
    pub const WRONG_TYPE: Self =
        Self::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");

    pub const fn fixed(text: &'static str) -> Self {
        CommandError(Cow::Borrowed(text))
    }

    pub fn new(text: String) -> Self {
        CommandError(Cow::Owned(text))
    }

    /// An error with the general code, `ERR`.
    pub fn general(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("ERR {cause}"))
    }

    /// `command` is a full name, such as `config|get`.
    pub fn arity(command: &str) -> Self {
        Self::general(format_args!("wrong number of arguments for '{command}' command"))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Its first word, such as `ERR`.
    pub fn code(&self) -> &str {
        // A script can make up a code of any length, and the statistics keep it.
        let code = self.0.split_once(' ').map(|(code, _)| code);
        code.filter(|code| code.len() < 32).unwrap_or("ERR")
    }

    /// Whether it says that its command was not run at all.
    pub fn is_refusal(&self) -> bool {
        REFUSALS.iter().any(|start| self.0.starts_with(start))
    }
}
