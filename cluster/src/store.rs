//! What this crate needs from the data. It treats log entries and snapshots as opaque bytes.

use std::io::{self, Read, Write};

use slotraft_proto::rdb::{FileWriter, Version};
use slotraft_proto::slot::Slot;

use crate::ids::{Epoch, Offset};
use crate::moves::Plan;

/// What clients may do with a slot. It is kept inside the slot's lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Closed,
    /// Reads by clients that accept lag.
    Replica,
    Primary(Epoch),
    /// A primary's, but each command must first be judged by the slot's [`crate::moves::Door`].
    Guarded(Epoch),
}

impl Access {
    /// What a command may do that needs two slots.
    #[inline]
    pub fn and(self, other: Access) -> Access {
        match (self, other) {
            _ if self == other => self,
            (Access::Primary(one), Access::Guarded(epoch))
            | (Access::Guarded(epoch), Access::Primary(one))
                if one == epoch =>
            {
                Access::Guarded(epoch)
            }
            _ => Access::Closed,
        }
    }
}

pub trait Store: Send + Sync + 'static {
    /// Performs whole log entries.
    fn apply(&self, entries: &[u8]) -> io::Result<()>;

    /// Replaces all data with a snapshot's, and returns the label that it was written with.
    fn load(&self, snapshot: &mut dyn Read) -> io::Result<Option<String>>;

    fn clear(&self) -> io::Result<()> {
        let nothing = FileWriter::new(vec![], Version::Eleven, &[])?.finish()?;
        self.load(&mut &nothing[..]).map(drop)
    }

    /// Freezes a view of the data. Calls `at_cut` once, while no command is running.
    fn snapshot(&self, at_cut: &mut dyn FnMut()) -> Box<dyn Snapshot + '_>;

    /// Tells the doors of `slots` their part in `plan`, and what replication allows. No command that began
    /// under the old access is still running on return. Until a slot is next written, its replies wait
    /// for `floor`.
    fn set_access(
        &self,
        plan: &Plan,
        slots: &mut dyn Iterator<Item = Slot>,
        access: Access,
        floor: Offset,
    );

    fn is_empty(&self) -> bool;
}

/// The data as it was at a cut, however it has changed since. Only one exists at a time.
pub trait Snapshot {
    fn write(self: Box<Self>, label: Option<&str>, out: &mut dyn Write) -> io::Result<()>;
}
