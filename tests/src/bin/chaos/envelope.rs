//! Keeps a round within what docs/replication.md promises, so that any loss is a fault of the server.
//!
//! A copy may be destroyed only while another is in sync. Under faults nobody outside can know that for
//! sure, so it is done only to a shard that is sound and that nothing has disturbed in this round.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::layout::Shard;
use crate::schedule::Kind;
use crate::setup::{Persistence, Setup};

pub struct Envelope<'a> {
    setup: &'a Setup,
    marks: Mutex<Marks>,
}

#[derive(Default)]
struct Marks {
    disturbed: BTreeSet<usize>,
    /// The members of the shards that have lost a copy.
    bereft: BTreeSet<usize>,
    has_wiped: bool,
}

impl<'a> Envelope<'a> {
    pub fn new(setup: &'a Setup) -> Envelope<'a> {
        Envelope { setup, marks: Mutex::default() }
    }

    /// Whether the fault may strike a member of this shard. If so, it is taken to have struck.
    pub fn admit(&self, kind: Kind, shard: &Shard) -> bool {
        let (mut marks, persistence) = (self.marks.lock().unwrap(), self.setup.persistence);
        let destroys = match kind {
            Kind::Wipe => true,
            Kind::PowerCut | Kind::TornWrite => persistence != Persistence::Always,
            _ => kind.ends_process() && persistence == Persistence::None,
        };
        if destroys {
            // A wiped node is also a voter that never returns.
            if (kind == Kind::Wipe && marks.has_wiped)
                || shard.members.len() < 2
                || shard.nodes().any(|node| marks.disturbed.contains(&node))
                || shard.check_sound(self.setup).is_err()
            {
                return false;
            }
            marks.bereft.extend(shard.nodes());
            marks.has_wiped |= kind == Kind::Wipe;
        } else if kind.ends_process() && persistence != Persistence::Always {
            // The copies that are left may have some writes only in memory.
            let is_bereft = |node| marks.bereft.contains(&node);
            if shard.nodes().any(is_bereft) {
                return false;
            }
        }
        if kind != Kind::ClockJump {
            marks.disturbed.extend(shard.nodes());
        }
        true
    }

    pub fn admit_blackout(&self) -> bool {
        match self.setup.persistence {
            Persistence::Always => true,
            Persistence::Everysec => self.marks.lock().unwrap().bereft.is_empty(),
            Persistence::None => false,
        }
    }

    /// Whether the operator may take a member out of this shard. If so, no copy of it will be destroyed.
    pub fn admit_removal(&self, shard: &Shard) -> bool {
        let mut marks = self.marks.lock().unwrap();
        marks.disturbed.extend(shard.nodes());
        !shard.nodes().any(|node| marks.bereft.contains(&node))
    }

    pub fn disturb(&self, nodes: impl IntoIterator<Item = usize>) {
        self.marks.lock().unwrap().disturbed.extend(nodes);
    }
}
