//! Transcripts: conversations with a server, kept as text and played over TCP.
//!
//! Each file is played on a new server, once in RESP2 and once in RESP3, against slotraft and
//! against the pinned Redis. So a passing file shows both that the expected replies are Redis's and
//! that we give them. `tests/transcripts/README.md` describes the syntax.

mod expect;
mod parse;
mod play;
mod record;

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::{Path, PathBuf};

use expect::Expected;
pub use play::check;
pub use record::record;

/// Whose replies a transcript is being held to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Slotraft,
    Redis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Resp2,
    Resp3,
}

impl Protocol {
    const BOTH: [Self; 2] = [Self::Resp2, Self::Resp3];
}

/// What went wrong, and on which line of the file.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub line: usize,
    pub message: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.message)
    }
}

#[derive(Default)]
struct Transcript {
    /// Flags that the server is started with.
    flags: Vec<String>,
    /// The only processor architecture on which Redis gives these replies.
    redis_arch: Option<String>,
    steps: Vec<Step>,
}

/// A line with a prompt, and the replies listed under it.
struct Step {
    line: usize,
    text: String,
    connection: String,
    /// Empty if the step only reads.
    command: Vec<Vec<u8>>,
    reads: bool,
    answers: Vec<Answer>,
    /// Whether a `because:` line gives the reason why the servers' answers differ.
    explained: bool,
}

/// One expected reply. It holds for every peer or protocol unless it names one.
struct Answer {
    line: usize,
    peer: Option<Peer>,
    protocol: Option<Protocol>,
    expected: Expected,
}

impl Step {
    fn expected(&self, peer: Peer, protocol: Protocol) -> Option<&Expected> {
        let mut answers = self.answers.iter();
        answers.find(|answer| answer.holds_for(peer, protocol)).map(|answer| &answer.expected)
    }
}

impl Answer {
    fn holds_for(&self, peer: Peer, protocol: Protocol) -> bool {
        self.peer.is_none_or(|own| own == peer) && self.protocol.is_none_or(|own| own == protocol)
    }
}

/// Every transcript in or below `folder`, in order of name.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).expect("cannot list the transcripts") {
        let path = entry.expect("cannot list the transcripts").path();
        if path.is_dir() {
            found.extend(files(&path));
        } else if path.extension().is_some_and(|extension| extension == "txt") {
            found.push(path);
        }
    }
    found.sort();
    found
}
