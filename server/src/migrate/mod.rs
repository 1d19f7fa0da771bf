//! The data's side of moving slots. `slotraft_cluster::moves` decides what happens when; here keys are
//! turned into log entries, and another shard's entries into keys.
//!
//! All that a move logs is plain commands (`MSET`, `RESTORE`, `ZADD`, `UNLINK` and so on), so the log
//! stays an AOF that Redis and Valkey load, and replicas need to know nothing of moves.

mod copier;
mod entries;
mod libraries;
mod pieces;
mod slot;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use slotraft_cluster::moves::{self, Contents, Fault, Move};
use slotraft_cluster::{Cluster, Shard};
use slotraft_proto::slot::Slot;

use crate::command::CommandError;
use crate::config::Settings;
use crate::keyspace::{self, Context, Journal, Keyspace, Mode, Room, now};
use crate::stats::Meter;
use copier::Copier;

pub use entries::{dump, write_restore};
pub use pieces::write_piece;

pub type Mover = moves::Mover<Data>;

#[derive(Clone)]
pub struct Data {
    keyspace: Arc<Keyspace>,
    settings: Arc<Settings>,
    shard: Arc<Shard>,
    meter: Arc<Meter>,
}

pub fn start(
    cluster: &Arc<Cluster>,
    keyspace: Arc<Keyspace>,
    settings: Arc<Settings>,
    meter: Arc<Meter>,
) -> io::Result<Arc<Mover>> {
    let shard = cluster.shard().clone();
    Mover::start(cluster.clone(), Data { keyspace, settings, shard, meter })
}

impl moves::Data for Data {
    type Copier = Copier;

    fn open<T>(&self, slot: Slot, visit: impl FnOnce(&mut dyn Contents) -> T) -> T {
        slot::open(self, slot, visit)
    }

    fn copier(&self, export: &Move) -> Copier {
        Copier::new(self.clone(), export)
    }

    fn make_room(&self, size: usize) -> Result<(), Fault> {
        let (Data { keyspace, shard, .. }, config) = (self, self.settings.current());
        let (tenure, mut journal, mut room) = (shard.tenure(), Journal::default(), Room::Undecided);
        while room == Room::Undecided
            && config.maxmemory != 0
            && !keyspace.eviction.has_room(&config)
        {
            if !tenure.has_lease() {
                return Err(Fault::Outdated);
            }
            let context =
                Context { keyspace, config: &config, mode: Mode::Primary(shard), now: now() };
            room = keyspace::make_room(context, &tenure, &mut journal, size);
        }
        self.meter.absorb(&mut journal.tally);
        let is_full = room == Room::None;
        if is_full { Err(Fault::Refused(CommandError::OUT_OF_MEMORY.to_string())) } else { Ok(()) }
    }

    fn libraries(&self) -> Vec<Bytes> {
        self.keyspace.libraries().sources().map(Bytes::copy_from_slice).collect()
    }

    fn add_libraries(&self, sources: &[Bytes]) -> Result<(), Fault> {
        libraries::add_missing(self, sources)
    }
}
