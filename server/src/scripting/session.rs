//! What a running script has besides its Lua values: the server that it calls, and its own settings.

use std::cell::{Cell, RefCell};

use slotraft_proto::reply::Protocol;

/// How much of a chunk's name an error quotes. For `loadstring` the name is the whole source.
const MAX_QUOTED: usize = 256;

/// The server, as a script sees it. Requests and replies are in RESP.
pub trait Host {
    /// Runs a command and gives its reply. `None` ends the script.
    fn call(&mut self, request: &[u8], protocol: Protocol) -> Option<&[u8]>;

    /// Whether the script's user may run a command.
    fn permits(&mut self, request: &[u8]) -> Result<bool, BadCall>;

    /// Asked every few microseconds.
    fn may_continue(&mut self) -> bool;
}

pub enum BadCall {
    Unknown,
    Arity,
}

#[derive(Default)]
pub struct Session {
    /// What `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// The host has ended the script. The state is then of no further use.
    pub halted: Cell<bool>,
    /// The script has met the memory limit.
    pub starved: Cell<bool>,
    /// The script has changed settings of `cjson` or the collector, which the next must not inherit.
    pub tuned: Cell<bool>,
    /// The state of `math.random`, once it has one.
    pub random: Cell<Option<u64>>,
    /// Where the script failed, as `source:line`.
    pub line: RefCell<Option<String>>,
}

impl Session {
    pub fn note_line(&self, source: &[u8], line: i32) {
        let source = String::from_utf8_lossy(&source[..source.len().min(MAX_QUOTED)]);
        self.line.replace(Some(format!("{source}:{line}")));
    }
}
