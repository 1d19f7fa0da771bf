//! What this crate needs from the data. It treats log entries and snapshots as opaque bytes.

use std::io::{self, Read, Write};

use slotraft_proto::slot::SlotSet;

use crate::ids::{Epoch, Offset};

/// What clients may do with a slot. It is kept inside the slot's lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Closed,
    /// Reads by clients that accept lag.
    Replica,
    Primary(Epoch),
}

pub trait Store: Send + Sync + 'static {
    /// Performs whole log entries.
    fn apply(&self, entries: &[u8]) -> io::Result<()>;

    /// Replaces all data with a snapshot's, and returns the label that it was written with.
    fn load(&self, snapshot: &mut dyn Read) -> io::Result<Option<String>>;

    /// Freezes a view of the data. Calls `at_cut` once, while no command is running.
    fn snapshot(&self, at_cut: &mut dyn FnMut()) -> Box<dyn Snapshot + '_>;

    /// Gives `access` to `slots`, and closes all others. No command that began under the old access is
    /// still running on return. Until a slot is next written, its replies wait for `floor`.
    fn set_access(&self, slots: &SlotSet, access: Access, floor: Offset);

    fn is_empty(&self) -> bool;
}

/// The data as it was at a cut, however it has changed since. Only one exists at a time.
pub trait Snapshot {
    fn write(self: Box<Self>, label: Option<&str>, out: &mut dyn Write) -> io::Result<()>;
}
