//! Lua scripts and functions.
//!
//! The server keeps their sources: scripts in the [`Cache`], and [`Libraries`] with the data. Each worker
//! compiles what it meets into Lua states of its own (`interpreter`), so running one shares nothing with
//! other workers. `connection::script` locks its slots and runs its commands.

mod cache;
mod convert;
mod flags;
mod interpreter;
mod libraries;
mod lua;
mod redis;
mod register;
mod sandbox;
mod session;
pub mod share;
mod slow;
mod stdlib;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use sha1::{Digest as _, Sha1};

use crate::command::CommandError;

pub use cache::{Cache, EVICTED_SCRIPTS, NO_SCRIPT};
pub use flags::{Flags, ScriptFlag, library_name};
pub use interpreter::{Program, await_flushes, check_script, memory_in_use};
pub use libraries::{Libraries, Library, Patience};
pub use session::{BadCall, Host};
pub use slow::{SlowScripts, Supervisor};

pub const NOT_FROM_SCRIPT: CommandError =
    CommandError::fixed("ERR This Redis command is not allowed from script");

/// A script's name: the SHA-1 of its source, in lower-case hexadecimal.
pub type Digest = [u8; 40];

pub fn digest(source: &[u8]) -> Digest {
    let mut digest = [0; 40];
    hex::encode_to_slice(Sha1::digest(source), &mut digest).expect("SHA-1 has 20 bytes");
    digest
}

#[derive(Default)]
pub struct Scripts {
    pub cache: Cache,
    pub slow: SlowScripts,
    /// `DEBUG SET-DISABLE-DENY-SCRIPTS`.
    pub may_debug: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Script,
    Function,
}

/// How a command of the `EVAL` family names what it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Source,
    Digest,
    Function,
}

/// What all workers know about one script or function. Once it is in steady use, they only read it.
pub struct Routine {
    pub kind: Kind,
    pub name: String,
    /// `None` for a script without a `#!` line.
    pub flags: Option<Flags>,
    /// It has been flushed, evicted or replaced, so its compiled copies are void.
    retired: AtomicBool,
    /// When it last ran, by the cache's count.
    last_used: AtomicU64,
    /// How many runs kept to the slots of their declared keys, or `STRAYED` after one that did not.
    tame_runs: AtomicU32,
}

const STRAYED: u32 = u32::MAX;

impl Routine {
    fn new(kind: Kind, name: &[u8], flags: Option<Flags>) -> Routine {
        let (retired, last_used, tame_runs) = Default::default();
        let name = String::from_utf8_lossy(name).into_owned();
        Routine { kind, name, flags, retired, last_used, tame_runs }
    }

    #[inline]
    pub fn has(&self, flag: ScriptFlag) -> bool {
        self.flags.is_some_and(|flags| flags.has(flag))
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// Whether it has run `enough` times, which is never if that is 0, and always in its declared slots.
    #[inline]
    pub fn is_trusted(&self, enough: u32) -> bool {
        enough > 0 && (enough..STRAYED).contains(&self.tame_runs.load(Relaxed))
    }

    #[inline]
    pub fn note_run(&self, enough: u32) {
        let _ =
            self.tame_runs.fetch_update(Relaxed, Relaxed, |runs| (runs < enough).then(|| runs + 1));
    }

    pub fn note_stray(&self) {
        self.tame_runs.store(STRAYED, Relaxed);
    }
}
