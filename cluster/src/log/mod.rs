//! The replication log, which is also the AOF.
//!
//! An entry is the effect of one command, and offsets count the bytes of entries. A batch is whole
//! entries of one epoch, and is the unit of sending, committing and cutting. Only one boot of one
//! node writes in an epoch, so two logs that hold the same offset in the same epoch agree up to there.

mod backlog;
mod folder;
mod increment;
mod recovery;
mod salvage;
mod writer;

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ids::{Epoch, LogId, Offset};

pub use backlog::{Backlog, History};
pub use folder::{Folder, Parts};
pub use recovery::{Recovered, load_snapshot, recover};
pub use salvage::{Salvage, replace_log, salvage};
pub use writer::{Boundary, FSYNC_SECONDS, Writer};

/// The end of a log. Of two in one history, the greater is the more recent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub end: Position,
    /// On the bus these follow the message as they are, to spare two copies.
    #[serde(skip)]
    pub entries: Bytes,
}

impl Batch {
    pub fn size(&self) -> u64 {
        self.entries.len() as u64
    }
}

/// The point in a history that a snapshot is exact at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub log: LogId,
    pub position: Position,
}

impl Stamp {
    pub fn new_history() -> Stamp {
        Stamp { log: LogId::random(), position: Position::default() }
    }

    /// Reads the label that `Display` gives a snapshot.
    pub fn parse(label: &str) -> Option<Stamp> {
        let mut fields = label.split(' ');
        let log = LogId::parse(fields.next()?.as_bytes())?;
        let mut number = || fields.next()?.parse().ok();
        Some(Stamp {
            log,
            position: Position { epoch: Epoch(number()?), offset: Offset(number()?) },
        })
    }

    /// What ties a log file's marks to this history.
    fn salt(&self) -> u32 {
        crc32fast::hash(&self.log.0)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.log, self.position.epoch.0, self.position.offset.0)
    }
}
