//! Redis's multi-part append-only file: the manifest, and the marks that we add to its commands.

mod manifest;
mod mark;
mod read;

pub use manifest::{Manifest, ManifestError, Part};
pub use mark::{Chunk, Mark, next_chunk};
pub use read::Commands;

/// When the log is flushed to the disk: `appendfsync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    Always,
    EverySecond,
    No,
}
