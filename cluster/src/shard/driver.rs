//! Performs the replicator's actions on real threads, sockets and files.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use parking_lot::MutexGuard;
use tempfile::NamedTempFile;

use super::applier::StoreJob;
use super::disk::{Base, DiskJob};
use super::outbox::Outbox;
use super::outlet::Outlets;
use super::tap::Taps;
use super::timing::CommitTimer;
use super::{STATE_DIR, Shard, link};
use crate::bus::LARGE_BATCH;
use crate::clock::Moment;
use crate::files::stop_on_failure;
use crate::gate::{Lobby, Tenure};
use crate::log::Stamp;
use crate::options::{Options, Tuning};
use crate::replication::{Action, Event, LinkId, Replicator};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aof {
    Off,
    /// Batches are written, but there is no base for them yet.
    Starting,
    On,
}

pub(super) struct Core {
    pub replicator: Replicator,
    /// The settings as given. The replicator's differ while the AOF is wanted but not on.
    pub wanted: Tuning,
    pub aof: Aof,
    pub links: BTreeMap<LinkId, Arc<Outbox>>,
    pub links_accepted: u64,
    /// After one, a lone server writes other entries at the same epoch and offsets.
    pub cuts: u64,
    /// The file that came with the snapshot message now being stepped.
    pub received: Option<NamedTempFile>,
    pub lobbies: Vec<Arc<Lobby>>,
    pub taps: Taps,
    pub outlets: Outlets,
    tenure: Arc<Tenure>,
    commit_timer: CommitTimer,
    actions: Vec<Action>,
}

impl Core {
    pub fn new(replicator: Replicator, wanted: Tuning, aof: Aof) -> Core {
        let (links, lobbies, actions) = Default::default();
        let tenure = Arc::new(Tenure::vacant());
        Core {
            replicator,
            wanted,
            aof,
            links,
            links_accepted: 0,
            cuts: 0,
            received: None,
            lobbies,
            taps: Taps::default(),
            outlets: Outlets::default(),
            tenure,
            commit_timer: CommitTimer::default(),
            actions,
        }
    }
}

pub(crate) fn memory_path(options: &Options) -> PathBuf {
    options.dir.join(STATE_DIR).join("promises")
}

/// The locked replicator. Messages leave when this is dropped, so several steps share one write.
pub(super) struct Driver<'a> {
    shard: &'a Arc<Shard>,
    pub core: MutexGuard<'a, Core>,
}

impl Shard {
    pub(super) fn driver(self: &Arc<Self>) -> Driver<'_> {
        Driver { shard: self, core: self.core.lock() }
    }
}

impl Driver<'_> {
    pub fn replicator(&self) -> &Replicator {
        &self.core.replicator
    }

    pub fn step(&mut self, event: Event) {
        let mut actions = std::mem::take(&mut self.core.actions);
        self.core.replicator.step(event, Moment::now(), &mut actions);
        self.count_replicas();
        self.core.tenure.set_disk_failed(self.replicator().has_failed_disk());
        actions.drain(..).for_each(|action| self.perform(action));
        self.core.actions = actions;
    }

    /// Writes that were under way when the in-sync set fell below `min-replicas-to-write` will commit on
    /// too few copies. They must not be acknowledged, so their tenure ends and another takes its place.
    fn count_replicas(&mut self) {
        let (enough, tenure) = (self.replicator().has_enough_replicas(), &self.core.tenure);
        if enough || !tenure.has_enough_replicas() || tenure.is_over() {
            return tenure.set_enough_replicas(enough);
        }
        self.begin_tenure(tenure.succeed());
        self.core.lobbies.iter().for_each(|lobby| lobby.ring());
    }

    fn begin_tenure(&mut self, tenure: Tenure) {
        tenure.set_enough_replicas(self.replicator().has_enough_replicas());
        tenure.set_disk_failed(self.replicator().has_failed_disk());
        self.core.tenure = Arc::new(tenure);
        self.core.commit_timer = CommitTimer::default();
        *self.shard.tenure.lock() = self.core.tenure.clone();
    }

    pub fn seal(&mut self) {
        let (entries, end) = {
            let tail = &mut *self.shard.tail.lock();
            tail.buffers.note(&tail.entries, self.replicator().log().start(), tail.end);
            // A buffer that a large entry has grown leaves with it.
            let large = tail.entries.len() > LARGE_BATCH;
            let entries =
                if large { std::mem::take(&mut tail.entries) } else { tail.entries.split() };
            (entries.freeze(), tail.end)
        };
        if !entries.is_empty() {
            self.core.tenure.set_sealed(end);
            self.core.commit_timer.sealed(end);
            self.core.taps.feed(&entries, end);
            self.step(Event::Executed(entries));
        }
    }

    pub fn retune(&mut self) {
        let wanted = self.core.wanted;
        let fsync = wanted.fsync.filter(|_| self.core.aof == Aof::On);
        self.step(Event::Tune(Tuning { fsync, ..wanted }));
        if wanted.fsync.is_none() && self.core.aof != Aof::Off {
            self.close_log();
            let has_readers = self.shard.cluster.is_some() || self.core.outlets.are_in_use();
            self.shard.recording.store(has_readers, Relaxed);
        }
        self.shard.queue_disk(DiskJob::SetPolicy(fsync));
    }

    pub fn close_log(&mut self) {
        let committed = self.replicator().log().committed();
        let for_shutdown = self.core.aof == Aof::On && self.core.wanted.fsync.is_some();
        self.core.aof = Aof::Off;
        self.shard.queue_disk(DiskJob::Close { committed, for_shutdown });
    }

    fn perform(&mut self, action: Action) {
        let (shard, core) = (self.shard, &mut *self.core);
        match action {
            Action::Remember(memory) => shard.queue_disk(DiskJob::Remember(memory)),
            Action::Propose(change) => {
                if let Some(cluster) = &shard.cluster {
                    cluster.proposals.send_replace(Some(change));
                }
            }
            Action::Connect(link, node) => {
                drop(core.links.insert(link, link::dial(shard, link, node)))
            }
            Action::Send(link, message) => {
                if let Some(outbox) = core.links.get(&link) {
                    outbox.push(&message);
                }
            }
            Action::SendSnapshot(link) => {
                if let Some(outbox) = core.links.get(&link).cloned() {
                    outbox.await_snapshot();
                    shard.spawn("replica-sync", move |shard| shard.send_snapshot(link, &outbox));
                }
            }
            Action::Disconnect(link) => {
                if let Some(outbox) = core.links.remove(&link) {
                    outbox.close();
                }
            }
            Action::Write(_) if core.aof == Aof::Off => {}
            Action::Write(batch) => {
                let committed = core.replicator.log().committed();
                let settled = core.replicator.settled_offset();
                shard.queue_disk(DiskJob::Write { batch, committed, settled });
            }
            Action::Cut(offset) => {
                (core.cuts, shard.tail.lock().end) = (core.cuts + 1, offset);
                shard.queue_disk(DiskJob::Cut(offset));
            }
            Action::Install(stamp) => stop_on_failure("opening a snapshot", self.install(stamp)),
            Action::Apply(batch) => shard.queue(StoreJob::Apply(batch)),
            Action::Reload(offset) => {
                let (sender, parts) = mpsc::channel();
                shard.queue_disk(DiskJob::OpenParts(sender));
                shard.queue(StoreJob::Reload(parts, offset));
            }
            Action::SetAccess(access) => shard.queue(StoreJob::SetAccess(access)),
            Action::TakeOffice(epoch, end) => {
                shard.tail.lock().end = end;
                shard.tail.lock().buffers = Default::default();
                self.begin_tenure(Tenure::new(epoch));
                if shard.cluster.is_some() {
                    metrics::counter!("slotraft_offices_taken_total").increment(1);
                    tracing::info!("Now the primary, in epoch {} from offset {}", epoch.0, end.0);
                }
            }
            Action::Commit(offset) => {
                core.tenure.set_committed(offset);
                core.lobbies.iter().for_each(|lobby| lobby.ring());
                core.commit_timer.committed(offset);
            }
            Action::Lease(until) => core.tenure.set_lease(until),
            Action::LeaveOffice => {
                core.tenure.end();
                core.lobbies.iter().for_each(|lobby| lobby.ring());
                tracing::info!("No longer the primary of epoch {}", core.tenure.epoch().0);
            }
        }
    }

    fn install(&mut self, stamp: Stamp) -> io::Result<()> {
        let snapshot = self.core.received.take().ok_or(io::ErrorKind::NotFound)?;
        self.shard.queue(StoreJob::Load(snapshot.reopen()?, stamp.position.offset));
        let base = Base { contents: snapshot.reopen()?, named: Some(snapshot) };
        let base = Some(base).filter(|_| self.core.aof != Aof::Off);
        self.shard.queue_disk(DiskJob::Install(stamp, base));
        Ok(())
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        self.core.links.values().for_each(|outbox| outbox.flush());
        self.shard.announce_change();
    }
}
