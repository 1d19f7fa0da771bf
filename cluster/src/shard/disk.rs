//! The disk thread. It takes all the jobs that have queued up and syncs once for them: group commit.
//!
//! To the replicator a failed disk is one that has stalled. What could not be stored stays here, and is
//! written anew, whole, once the disk has passed a trial. Nothing is reported as stored meanwhile.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use slotraft_proto::aof::Fsync;
use tempfile::NamedTempFile;

use super::Shard;
use super::driver::{Aof, memory_path};
use crate::clock::Moment;
use crate::files::{self, RETRY_PAUSE, stop_on_failure};
use crate::ids::Offset;
use crate::log::{Batch, Boundary, Folder, Parts, Stamp, Writer};
use crate::replication::{Event, Memory};

const BACKGROUND_SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How often an idle thread looks whether a background sync or a retry is due.
const IDLE_CHECK: Duration = Duration::from_millis(10);
/// A failed disk must take as much as the write that failed, within these bounds, to count as working.
const SMALLEST_TRIAL: u64 = 1 << 20;
const LARGEST_TRIAL: u64 = 16 << 20;

pub(super) enum DiskJob {
    Write {
        batch: Batch,
        committed: Offset,
        settled: Offset,
    },
    Remember(Memory),
    Cut(Offset),
    /// Replace the log with one that starts at this snapshot. There is none without an AOF.
    Install(Stamp, Option<Base>),
    /// A snapshot was cut here. These batches follow it.
    Rotate(Stamp, Vec<Batch>),
    /// That snapshot is whole and committed. It is answered only if it has become the base.
    Publish(Stamp, NamedTempFile, Sender<()>),
    OpenParts(Sender<Parts>),
    SetPolicy(Option<Fsync>),
    Close {
        committed: Offset,
        for_shutdown: bool,
    },
    /// Answered once the jobs before it have been tried.
    Await(Sender<()>),
}

/// A received snapshot. A failed attempt to publish it may use up its name, but not its contents.
pub(super) struct Base {
    pub named: Option<NamedTempFile>,
    pub contents: File,
}

struct Disk<'a> {
    shard: &'a Arc<Shard>,
    writer: Option<Writer>,
    policy: Option<Fsync>,

    /// What has yet to be stored, in this order. Each new memory or base replaces the last.
    memories: Vec<Memory>,
    base: Option<(Stamp, Base)>,
    unwritten: Vec<Batch>,
    failure: Option<Failure>,

    /// Under `everysec` the sync runs beside the writes, which it would otherwise hold up.
    background_sync: Option<JoinHandle<io::Result<Boundary>>>,
    next_background_sync: Moment,
    awaiting: Vec<Sender<()>>,
}

struct Failure {
    retry_at: Moment,
    trial_size: u64,
}

pub(super) fn run(
    shard: &Arc<Shard>,
    writer: Option<Writer>,
    policy: Option<Fsync>,
    jobs: &Receiver<DiskJob>,
) {
    let mut disk = Disk {
        shard,
        writer,
        policy,
        memories: vec![],
        base: None,
        unwritten: vec![],
        failure: None,
        background_sync: None,
        next_background_sync: Moment::PAST,
        awaiting: vec![],
    };
    loop {
        let unsynced = disk.writer.as_ref().is_some_and(|writer| writer.synced() < writer.end());
        let first =
            match disk.failure.is_some() || unsynced && disk.policy == Some(Fsync::EverySecond) {
                true => jobs.recv_timeout(IDLE_CHECK).ok(),
                false => jobs.recv().ok(),
            };
        // Collected first, so that a steady stream of writes cannot put off the sync.
        let round = Vec::from_iter(first.into_iter().chain(jobs.try_iter()));
        shard.disk_activity.during(|| {
            round.into_iter().for_each(|job| disk.take(job));
            disk.attempt(Disk::finish_round);
            disk.retry();
        });
        disk.awaiting.drain(..).for_each(|done| done.send(()).unwrap_or_default());
    }
}

impl Disk<'_> {
    fn take(&mut self, job: DiskJob) {
        if !matches!(job, DiskJob::Write { .. } | DiskJob::Remember(_)) {
            self.join_background_sync();
        }
        match job {
            DiskJob::Write { batch, committed, settled } => {
                if let (Some(writer), None) = (&mut self.writer, &self.base) {
                    writer.advance(committed, settled);
                }
                self.unwritten.push(batch);
            }
            DiskJob::Remember(memory) => self.memories.push(memory),
            DiskJob::Cut(offset) => {
                self.unwritten.retain(|batch| batch.end.offset <= offset);
                if let (Some(writer), None) = (&mut self.writer, &self.base) {
                    stop_on_failure("cutting the log", writer.cut(offset));
                }
                self.shard.step(Event::LogReset);
            }
            DiskJob::Install(stamp, base) => {
                self.forget_unstored();
                match base {
                    Some(base) => self.base = Some((stamp, base)),
                    None => self.shard.step(Event::LogReset),
                }
            }
            DiskJob::Rotate(stamp, carried) => self.attempt(|disk| disk.rotate(stamp, &carried)),
            DiskJob::Publish(stamp, base, done) => self.attempt(|disk| {
                disk.store(false)?;
                if let Some(writer) = disk.writer.as_mut().filter(|writer| writer.awaits(stamp)) {
                    writer.publish(base)?;
                    disk.published();
                    let _ = done.send(());
                }
                Ok(())
            }),
            DiskJob::OpenParts(answer) => {
                self.attempt(|disk| disk.store(false));
                if let Some(writer) = &self.writer {
                    let parts = writer.open_parts(self.unwritten.clone());
                    drop(answer.send(stop_on_failure("opening the AOF", parts)));
                }
            }
            DiskJob::SetPolicy(policy) => self.policy = policy,
            DiskJob::Close { committed, for_shutdown } => {
                self.attempt(|disk| disk.close(committed, for_shutdown));
                self.forget_unstored();
                self.writer = None;
            }
            DiskJob::Await(done) => self.awaiting.push(done),
        }
    }

    /// Skips `work` while the disk has failed.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(error) = work(self)
        {
            self.fail(&error);
        }
    }

    fn fail(&mut self, error: &io::Error) {
        let size: u64 = self.unwritten.iter().map(Batch::size).sum();
        let trial_size = size.clamp(SMALLEST_TRIAL, LARGEST_TRIAL);
        self.failure = Some(Failure { retry_at: Moment::now() + RETRY_PAUSE, trial_size });
        tracing::error!(
            "The disk has failed, and no write is acknowledged until it works: {error}"
        );
        metrics::counter!("slotraft_disk_failures_total").increment(1);
        self.shard.step(Event::DiskFailed);
    }

    fn retry(&mut self) {
        let due = self.failure.as_ref().filter(|failure| Moment::now() >= failure.retry_at);
        let Some(&Failure { trial_size, .. }) = due else { return };
        self.join_background_sync();
        // With the AOF turned off, only promises are left to store, and they are their own trial.
        let trial = self.policy.map_or(Ok(()), |_| files::try_out(self.shard.dir(), trial_size));
        match trial.and_then(|()| self.finish_round()) {
            Ok(()) => {
                self.failure = None;
                tracing::info!("The disk works again");
                self.shard.step(Event::DiskMended);
            }
            Err(error) if files::is_damage(&error) => {
                stop_on_failure("rewriting what a failed sync dropped", Err(error))
            }
            Err(_) => {
                self.failure = Some(Failure { retry_at: Moment::now() + RETRY_PAUSE, trial_size })
            }
        }
    }

    /// The log that these were meant for is gone.
    fn forget_unstored(&mut self) {
        self.unwritten.clear();
        if self.base.take().is_some() {
            self.shard.step(Event::LogReset);
        }
    }

    /// Brings the files up to date. Whatever fails is left to be done again.
    fn store(&mut self, sync: bool) -> io::Result<()> {
        if let Some(memory) = self.memories.last() {
            files::save_state(&memory_path(&self.shard.options), memory)?;
            self.memories.drain(..).for_each(|_| self.shard.step(Event::Remembered));
        }
        if let Some((stamp, base)) = &mut self.base {
            self.writer = None;
            let snapshot = base.named_copy(self.shard)?;
            let mut writer = Writer::start(Folder::open(&self.shard.options)?, *stamp, &[])?;
            writer.publish(snapshot)?;
            (self.writer, self.base) = (Some(writer), None);
            self.published();
            self.shard.step(Event::LogReset);
        }
        if let Some(writer) = &mut self.writer {
            writer.extend(&self.unwritten, sync)?;
        }
        self.unwritten.clear();
        Ok(())
    }

    fn rotate(&mut self, stamp: Stamp, carried: &[Batch]) -> io::Result<()> {
        self.store(true)?;
        match &mut self.writer {
            Some(writer) => writer.rotate(stamp, carried),
            None => {
                let folder = Folder::open(&self.shard.options)?;
                Writer::start(folder, stamp, carried).map(|writer| self.writer = Some(writer))
            }
        }
    }

    fn close(&mut self, committed: Offset, for_shutdown: bool) -> io::Result<()> {
        self.store(true)?;
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        let end = writer.end();
        writer.advance(committed, committed);
        writer.close()?;
        if for_shutdown {
            self.shard.step(Event::LogClosed(end));
        }
        Ok(())
    }

    fn published(&mut self) {
        *self.shard.aof_sizes.lock() = self.writer.as_ref().map(Writer::sizes).unwrap_or_default();
        let mut driver = self.shard.driver();
        if driver.core.aof == Aof::Starting {
            driver.core.aof = Aof::On;
            driver.retune();
        }
    }

    fn end_background_sync(&mut self) -> io::Result<()> {
        match (self.background_sync.take(), &mut self.writer) {
            (Some(sync), Some(writer)) => writer.note_sync(sync.join().expect("it cannot panic")),
            _ => Ok(()),
        }
    }

    fn join_background_sync(&mut self) {
        let outcome = self.end_background_sync();
        self.attempt(|_| outcome);
    }

    fn finish_round(&mut self) -> io::Result<()> {
        let sync = self.policy == Some(Fsync::Always);
        if self.background_sync.as_ref().is_some_and(|it| sync || it.is_finished()) {
            self.end_background_sync()?;
        }
        self.store(sync)?;
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let (written, synced) = (writer.end(), writer.synced());
        self.shard.step(Event::Stored { written, synced });
        *self.shard.aof_sizes.lock() = writer.sizes();
        if self.policy == Some(Fsync::EverySecond)
            && synced < written
            && self.background_sync.is_none()
            && Moment::now() >= self.next_background_sync
        {
            self.next_background_sync = Moment::now() + BACKGROUND_SYNC_INTERVAL;
            let (shard, sync) = (self.shard.clone(), writer.sync_later());
            let timed = move || shard.background_activity.during(sync);
            self.background_sync = Some(std::thread::Builder::new().spawn(timed)?);
        }
        Ok(())
    }
}

impl Base {
    fn named_copy(&mut self, shard: &Shard) -> io::Result<NamedTempFile> {
        if let Some(named) = self.named.take() {
            return Ok(named);
        }
        let mut copy = files::temporary(shard.dir())?;
        self.contents.rewind()?;
        io::copy(&mut io::BufReader::new(&self.contents), &mut copy)?;
        Ok(copy)
    }
}
