//! The keyspace as the replicated log sees it. Entries are replayed by the handlers that first ran them.

use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use slotraft_cluster::{Access, Offset};
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::slot::SlotSet;

use crate::batch::{Batch, Call};
use crate::command::{CommandError, Handler};
use crate::config::Settings;
use crate::keyspace::{Context, Db, Journal, Keyspace, Mode, now};
use crate::snapshot::{self, Snapshot};
use crate::stats::Meter;

/// Above this the buffer for discarded replies is given back.
const KEPT_CAPACITY: usize = 16 << 10;

pub struct Store {
    keyspace: Arc<Keyspace>,
    settings: Arc<Settings>,
    meter: Arc<Meter>,
    /// Kept from one call to the next, for its buffers.
    batch: Mutex<(Batch, Replay)>,
}

#[derive(Default)]
struct Replay {
    db: usize,
    journal: Journal,
    discarded: Vec<u8>,
}

impl Store {
    pub fn new(keyspace: Arc<Keyspace>, settings: Arc<Settings>, meter: Arc<Meter>) -> Store {
        Store {
            keyspace,
            settings,
            meter,
            batch: Mutex::new((Batch::new(usize::MAX), Replay::default())),
        }
    }
}

impl Replay {
    fn run(&mut self, context: Context<'_>, call: &Call<'_>) -> Result<(), CommandError> {
        let keyspace = context.keyspace;
        let Handler::Data(handler) = call.command.handler else {
            let db = usize::try_from(call.args().integer()?).ok();
            let db = db.filter(|&db| call.command.name == "select" && db < keyspace.databases());
            self.db = db.ok_or(CommandError::fixed("it selects a database beyond `databases`"))?;
            return Ok(());
        };
        let locks = loop {
            if let Some(locks) = keyspace.try_lock(call.keys) {
                break locks;
            }
        };
        let mut db = Db::new(context, locks, self.db, &mut self.journal);
        self.discarded.clear();
        handler(&mut db, call.args(), Reply::new(&mut self.discarded, Protocol::Resp2)).map(drop)
    }
}

impl slotraft_cluster::Store for Store {
    fn apply(&self, mut entries: &[u8]) -> io::Result<()> {
        let ((batch, replay), config) = (&mut *self.batch.lock(), self.settings.current());
        let context =
            Context { keyspace: &self.keyspace, config: &config, mode: Mode::Replay, now: now() };
        let failed =
            |cause: &dyn std::fmt::Display| io::Error::other(format!("a command failed: {cause}"));
        while !entries.is_empty() {
            let size = batch.fill(entries, &self.keyspace).map_err(|error| failed(&error))?;
            if size == 0 {
                return Err(failed(&"it is incomplete"));
            }
            self.keyspace.prefetch_cells(batch.keys(), replay.db);
            self.keyspace.prefetch_entries(batch.keys(), replay.db);
            for index in 0..batch.count() {
                let call = batch.call(index, entries).map_err(|error| failed(error))?;
                replay.run(context, &call).map_err(|error| failed(&error))?;
            }
            entries = &entries[size..];
        }
        replay.discarded.clear();
        replay.discarded.shrink_to(KEPT_CAPACITY);
        self.meter.absorb(&mut replay.journal.tally);
        Ok(())
    }

    fn load(&self, snapshot: &mut dyn Read) -> io::Result<Option<String>> {
        snapshot::load(&self.keyspace, &self.settings.current(), snapshot)
    }

    fn snapshot(&self, at_cut: &mut dyn FnMut()) -> Box<dyn slotraft_cluster::Snapshot + '_> {
        Box::new(Snapshot::cut(&self.keyspace, at_cut))
    }

    fn set_access(&self, slots: &SlotSet, access: Access, floor: Offset) {
        self.keyspace.set_access(slots, access, floor);
    }

    fn is_empty(&self) -> bool {
        self.keyspace.census().iter().all(|db| db.keys == 0)
    }
}
