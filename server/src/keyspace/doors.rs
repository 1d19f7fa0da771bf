//! Keeping each slot's access in line with its [`Door`].

use slotraft_cluster::moves::{Door, Plan};
use slotraft_cluster::{Access, Offset};
use slotraft_proto::slot::Slot;

use super::{Db, Keyspace, Locks, Shelf, SlotData};
use crate::table::{self, Entry};

impl Keyspace {
    pub fn set_access(
        &self,
        plan: &Plan,
        slots: &mut dyn Iterator<Item = Slot>,
        access: Access,
        floor: Offset,
    ) {
        let (mut node_access, office) = (self.roamer.lock(), plan.slot_access(access));
        *node_access = plan.node_access(access);
        for slot in slots {
            let (mut data, part) = (self.lock(slot), plan.part(slot));
            // Within one office the slot may have been written since `floor` was read.
            data.last_write =
                if data.door.office() == office { data.last_write.max(floor) } else { floor };
            let is_new_part = data.door.part() != part;
            data.door.assign(part, office);
            let access = data.door.access();
            if std::mem::replace(&mut data.access, access) != access
                || (is_new_part && matches!(access, Access::Guarded(_)))
            {
                self.dismiss(&mut data);
            }
        }
    }

    /// Call after changing a slot's door.
    pub fn follow_door(&self, data: &mut SlotData) {
        let access = data.door.access();
        if std::mem::replace(&mut data.access, access) != access && access == Access::Closed {
            self.dismiss(data);
        }
    }

    /// Makes the clients that watch, wait for or cache a slot's keys ask again.
    fn dismiss(&self, data: &mut SlotData) {
        data.dismiss_observers();
        self.hub.trackers.deliver(data.take_readers(&self.hub.trackers, usize::MAX), None);
    }

    /// Looks at a door, unless its slot is locked for long.
    pub fn try_door<T>(&self, slot: Slot, look: impl FnOnce(&Door) -> T) -> Option<T> {
        self.try_slot(slot).map(|data| look(&data.door))
    }
}

impl SlotData {
    /// Looks a key up, whatever its deadline.
    pub fn entry(&self, db: usize, key: &[u8]) -> Option<&Entry> {
        let table = &self.shelf(db)?.table;
        table.find(table::hash(key), key).map(|place| table.at(place))
    }

    /// The shelf as listings and counts see it, which leaves out the keys of other shards.
    pub fn shown_shelf(&self, db: usize) -> Option<&Shelf> {
        self.shelf(db).filter(|_| !self.door.hides_keys())
    }
}

impl Locks<'_> {
    /// One of the held slots.
    pub fn slot(&mut self, slot: Slot) -> &mut SlotData {
        match self {
            Locks::One(data) => data,
            Locks::Several(held, _) => {
                let place = held.binary_search_by_key(&slot, |(slot, _)| *slot);
                &mut held[place.expect("the slot is held")].1
            }
        }
    }
}

impl Db<'_> {
    pub fn slot(&mut self, slot: Slot) -> &mut SlotData {
        self.locks.slot(slot)
    }

    /// Looks into one more slot for a read of the slot `held`, if that one is served by the same office
    /// and can be had at once. The reply then waits for the last writes of both.
    pub fn read_also<T>(
        &mut self,
        held: Slot,
        slot: Slot,
        read: impl FnOnce(&SlotData) -> T,
    ) -> Option<T> {
        let (keyspace, is_alone) = (self.keyspace, matches!(self.locks, Locks::One(_)));
        let held = self.slot(held);
        let other = is_alone.then(|| keyspace.try_slot(slot)).flatten();
        let other = other.filter(|other| other.access == held.door.office())?;
        held.last_write = held.last_write.max(other.last_write);
        Some(read(&other))
    }

    /// Tells no subscriber and no tracking client of what follows: none has seen these keys here.
    pub fn go_unseen(&mut self) {
        self.silence();
        self.journal.is_loading = true;
    }

    /// Call after changing a held slot's door, or taking keys from it that now live elsewhere.
    pub fn follow_door(&mut self, slot: Slot) {
        let data = self.locks.slot(slot);
        self.keyspace.follow_door(data);
        if !self.journal.ready.is_empty() {
            self.keyspace.dismiss(data);
        }
    }
}
