//! Taking more slots while holding some, for scripts, which name keys as they go.
//!
//! Only the roamer may wait for that without end. Anyone else gives up after a while, so every chain of
//! waiters ends at a holder that is running or will let go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use slotraft_cluster::Access;
use slotraft_proto::slot::{SLOT_COUNT, Slot};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{BRIEF_WAIT, Db, Keyspace, Location, Locks, SlotData};
use crate::scripting::Libraries;

/// Only a slow script or a huge value holds a slot for this long.
pub(super) const LONG_WAIT: Duration = Duration::from_millis(2);

/// Waits with the worker, if this is one, carrying on in another thread. Its other clients may be the
/// ones that can kill the script.
#[cold]
pub fn wait_aside<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}

#[inline]
pub(super) fn access_among(
    held: &[(Slot, MutexGuard<'_, SlotData>)],
    slot: Slot,
) -> Option<Access> {
    held.binary_search_by_key(&slot, |(slot, _)| *slot).ok().map(|at| held[at].1.access)
}

impl Keyspace {
    #[inline]
    pub(super) fn is_slot(&self, data: &SlotData, slot: Slot) -> bool {
        std::ptr::eq(data, self.slots[slot.index()].data.data_ptr())
    }

    /// As [`Self::try_lock`], and becomes the roamer too.
    pub fn try_lock_as_roamer(&self, keys: &[Location]) -> Option<Locks<'_>> {
        let roamer = Some(self.roamer.try_lock_for(BRIEF_WAIT)?);
        if keys.is_empty() {
            return Some(Locks::Several(vec![], roamer));
        }
        let Locks::Several(held, _) = self.try_lock_several(keys)? else {
            unreachable!("it gives several")
        };
        Some(Locks::Several(held, roamer))
    }

    pub fn libraries(&self) -> Arc<Libraries> {
        self.libraries.lock().clone()
    }

    /// Call with every slot locked, so that no function is running and no snapshot is being cut.
    pub fn replace_libraries(&self, libraries: Libraries) {
        let mut current = self.libraries.lock();
        current.retire_for(&libraries);
        *current = Arc::new(libraries);
    }
}

impl Db<'_> {
    pub fn libraries(&self) -> Arc<Libraries> {
        self.keyspace.libraries()
    }

    /// A write to every slot, so no reply shows the new functions until they are committed.
    pub fn replace_libraries(&mut self, libraries: Libraries) {
        self.hold_all();
        self.keyspace.replace_libraries(libraries);
        self.count_changes(1);
    }

    pub fn in_script(&self) -> bool {
        self.journal.in_script
    }

    pub fn set_in_script(&mut self, in_script: bool) {
        self.journal.in_script = in_script;
    }

    /// Counts a command that a script has called.
    pub fn count_command(&mut self) {
        self.journal.tally.commands += 1;
    }

    pub fn is_roamer(&self) -> bool {
        matches!(self.locks, Locks::Several(_, Some(_)))
    }

    /// What a slot allows, if it is held.
    #[inline]
    pub fn access_to(&self, slot: Slot) -> Option<Access> {
        match &self.locks {
            Locks::One(data) => self.keyspace.is_slot(data, slot).then_some(data.access),
            Locks::Several(held, _) => access_among(held, slot),
        }
    }

    /// Locks one more slot, or with `None` all of them as the roamer. Returns false if it has not become
    /// the roamer by the deadline, and the slot is still taken.
    pub fn reach(&mut self, slot: Option<Slot>, deadline: Instant) -> bool {
        let keyspace = self.keyspace;
        if let Locks::One(_) = self.locks {
            let Locks::One(data) = std::mem::replace(&mut self.locks, Locks::Several(vec![], None))
            else {
                unreachable!("it has just been matched")
            };
            let slot =
                Slot::all().find(|&slot| keyspace.is_slot(&data, slot)).expect("it is one of them");
            self.locks = Locks::Several(vec![(slot, data)], None);
        }
        let Locks::Several(held, roamer) = &mut self.locks else {
            unreachable!("one became several")
        };
        let mut data = None;
        while roamer.is_none() && data.is_none() {
            data = slot.and_then(|slot| keyspace.try_slot(slot));
            *roamer = keyspace.roamer.try_lock_for(BRIEF_WAIT);
            if roamer.is_none() && data.is_none() && Instant::now() >= deadline {
                return false;
            }
        }
        if let Some(slot) = slot {
            let place = held.partition_point(|(held, _)| *held < slot);
            held.insert(place, (slot, data.unwrap_or_else(|| keyspace.lock(slot))));
        } else if held.len() < SLOT_COUNT {
            let mut before = std::mem::take(held).into_iter().peekable();
            held.extend(Slot::all().map(|slot| {
                before
                    .next_if(|(held, _)| *held == slot)
                    .unwrap_or_else(|| (slot, keyspace.lock(slot)))
            }));
        }
        true
    }
}
