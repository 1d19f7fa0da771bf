//! The keyspace as the replicated log sees it. Entries are replayed by the handlers that first ran them.

use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use slotraft_cluster::moves::{Part, Plan};
use slotraft_cluster::{Access, Offset};
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::slot::Slot;

use crate::batch::{Batch, Call, OwnedCall};
use crate::blocking::serve_waiters;
use crate::command::{CommandError, Handler};
use crate::config::Settings;
use crate::keyspace::{Context, Db, Journal, Keyspace, Locks, Mode, now};
use crate::pubsub::Origin;
use crate::snapshot::{self, Snapshot};
use crate::stats::Meter;
use crate::tracking::Invalidations;
use crate::transaction::Transaction;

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
    transaction: Option<Transaction>,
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
        match (call.command.handler, &mut self.transaction) {
            (Handler::Data(_), None) => {
                self.run_locked(context, keyspace.lock_keys(call.keys), [*call])?
            }
            (Handler::Exec, transaction) => {
                let Transaction { calls, keys, roams, .. } = transaction.take().unwrap_or_default();
                let locks = if roams { keyspace.lock_all() } else { keyspace.lock_keys(&keys) };
                self.run_locked(context, locks, calls.iter().map(OwnedCall::borrow))?;
            }
            (_, Some(transaction)) => transaction.push(call.into()),
            (_, None) if call.command.name == "multi" => {
                self.transaction = Some(Transaction::default())
            }
            (_, None) => self.db = selected(call, keyspace)?,
        }
        if !self.journal.ready.is_empty() {
            serve_waiters(context, None, &mut self.journal);
        }
        Ok(())
    }

    #[inline]
    fn run_locked<'a>(
        &mut self,
        context: Context<'_>,
        locks: Locks<'_>,
        calls: impl IntoIterator<Item = Call<'a>>,
    ) -> Result<(), CommandError> {
        let mut db = Db::new(context, locks, 0, &mut self.journal);
        for call in calls {
            self.discarded.clear();
            let reply = Reply::new(&mut self.discarded, Protocol::Resp2);
            match call.command.handler {
                Handler::Data(handler) => {
                    db.in_database(self.db, |db| handler(db, call.args(), reply))?;
                }
                _ => self.db = selected(&call, context.keyspace)?,
            }
        }
        Ok(())
    }
}

/// Besides transactions and commands on data, a log holds only `SELECT`.
fn selected(call: &Call<'_>, keyspace: &Keyspace) -> Result<usize, CommandError> {
    let db = usize::try_from(call.args().integer()?).ok();
    let db = db.filter(|&db| call.command.name == "select" && db < keyspace.databases());
    db.ok_or(CommandError::fixed("it selects a database beyond `databases`"))
}

impl slotraft_cluster::Store for Store {
    fn apply(&self, mut entries: &[u8]) -> io::Result<()> {
        crate::memory::count_in_steps();
        let ((batch, replay), config) = (&mut *self.batch.lock(), self.settings.current());
        let context =
            Context { keyspace: &self.keyspace, config: &config, mode: Mode::Replay, now: now() };
        let failed =
            |cause: &dyn std::fmt::Display| io::Error::other(format!("a command failed: {cause}"));
        while !entries.is_empty() {
            let size = batch.fill(entries).map_err(|error| failed(&error))?;
            if size == 0 {
                return Err(failed(&"it is incomplete"));
            }
            self.keyspace.prefetch(batch.keys(replay.db));
            for index in 0..batch.count() {
                let call = batch.call(index, entries).map_err(|error| failed(error))?;
                replay.run(context, &call).map_err(|error| failed(&error))?;
            }
            entries = &entries[size..];
        }
        replay.discarded.clear();
        replay.discarded.shrink_to(KEPT_CAPACITY);
        self.meter.absorb(&mut replay.journal.tally);
        if !replay.journal.posts.is_empty() {
            self.keyspace.hub.deliver(&mut replay.journal.posts, Origin::Replayed);
        }
        Ok(())
    }

    fn load(&self, snapshot: &mut dyn Read) -> io::Result<Option<String>> {
        let label = snapshot::load(&self.keyspace, &self.settings.current(), snapshot)?;
        self.keyspace
            .hub
            .trackers
            .deliver(Invalidations { flushed: true, ..Default::default() }, None);
        Ok(label)
    }

    fn snapshot(&self, at_cut: &mut dyn FnMut()) -> Box<dyn slotraft_cluster::Snapshot + '_> {
        Box::new(Snapshot::cut(&self.keyspace, &self.settings.current(), at_cut))
    }

    fn set_access(
        &self,
        plan: &Plan,
        slots: &mut dyn Iterator<Item = Slot>,
        access: Access,
        floor: Offset,
    ) {
        self.keyspace.set_access(plan, slots, access, floor);
    }

    fn is_empty(&self) -> bool {
        // Imported keys count although they are hidden: their hand-over may have committed unseen.
        Slot::all().all(|slot| {
            let data = self.keyspace.lock(slot);
            data.shelves().next().is_none() || matches!(data.door.part(), Part::Sweeping(_))
        })
    }
}
