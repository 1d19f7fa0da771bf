//! The disk thread. It takes all the jobs that have queued up and syncs once for them: group commit.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use slotraft_proto::aof::Fsync;
use tempfile::NamedTempFile;

use super::Shard;
use super::driver::Aof;
use crate::clock::Moment;
use crate::files::stop_on_failure;
use crate::ids::Offset;
use crate::log::{Batch, Folder, Parts, Stamp, Writer};
use crate::replication::Event;

const BACKGROUND_SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How often an idle thread looks whether a background sync is due or done.
const IDLE_CHECK: Duration = Duration::from_millis(10);

pub(super) enum DiskJob {
    Write {
        batch: Batch,
        committed: Offset,
        settled: Offset,
    },
    Cut(Offset),
    /// Replace the log with one that starts at this snapshot. There is none without an AOF.
    Install(Stamp, Option<NamedTempFile>),
    /// A snapshot was cut here. These batches follow it.
    Rotate(Stamp, Vec<Batch>),
    /// That snapshot is whole and committed. It is answered only if it still fits the log.
    Publish(Stamp, NamedTempFile, Sender<()>),
    OpenParts(Sender<Parts>),
    SetPolicy(Option<Fsync>),
    Close {
        committed: Offset,
        for_shutdown: bool,
        done: Sender<()>,
    },
}

struct Disk<'a> {
    shard: &'a Arc<Shard>,
    writer: Option<Writer>,
    policy: Option<Fsync>,
    /// Under `everysec` the sync runs beside the writes, which it would otherwise hold up.
    background_sync: Option<JoinHandle<io::Result<Offset>>>,
    next_background_sync: Moment,
}

pub(super) fn run(
    shard: &Arc<Shard>,
    writer: Option<Writer>,
    policy: Option<Fsync>,
    jobs: &Receiver<DiskJob>,
) {
    let mut disk =
        Disk { shard, writer, policy, background_sync: None, next_background_sync: Moment::PAST };
    loop {
        let unsynced = disk.writer.as_ref().is_some_and(|writer| writer.synced() < writer.end());
        let first = match unsynced && disk.policy == Some(Fsync::EverySecond) {
            true => jobs.recv_timeout(IDLE_CHECK).ok(),
            false => jobs.recv().ok(),
        };
        // Collected first, so that a steady stream of writes cannot put off the sync.
        let round = Vec::from_iter(first.into_iter().chain(jobs.try_iter()));
        let result = shard.disk_activity.during(|| {
            round
                .into_iter()
                .try_for_each(|job| disk.perform(job))
                .and_then(|()| disk.finish_round())
        });
        stop_on_failure("writing the AOF", result);
    }
}

impl Disk<'_> {
    fn perform(&mut self, job: DiskJob) -> io::Result<()> {
        if !matches!(job, DiskJob::Write { .. }) {
            self.join_background_sync()?;
        }
        match (job, &mut self.writer) {
            (DiskJob::Write { batch, committed, settled }, Some(writer)) => {
                writer.advance(committed, settled);
                writer.append(&batch)?;
            }
            (DiskJob::Cut(offset), writer) => {
                writer.as_mut().map_or(Ok(()), |writer| writer.cut(offset))?;
                self.shard.step(Event::LogReset);
            }
            (DiskJob::Install(stamp, base), _) => {
                if let Some(base) = base {
                    self.start(stamp, &[])?.publish(base)?;
                    self.published();
                }
                self.shard.step(Event::LogReset);
            }
            (DiskJob::Rotate(stamp, carried), Some(writer)) => {
                if writer.can_rotate(stamp.position.offset) {
                    writer.rotate(stamp, &carried)?;
                }
            }
            (DiskJob::Rotate(stamp, carried), None) => drop(self.start(stamp, &carried)?),
            (DiskJob::Publish(stamp, base, done), Some(writer)) if writer.awaits(stamp) => {
                writer.publish(base)?;
                self.published();
                let _ = done.send(());
            }
            (DiskJob::OpenParts(parts), Some(writer)) => drop(parts.send(writer.open_parts()?)),
            (DiskJob::SetPolicy(policy), _) => self.policy = policy,
            (DiskJob::Close { committed, for_shutdown, done }, _) => {
                if let Some(mut writer) = self.writer.take() {
                    let end = writer.end();
                    writer.advance(committed, committed);
                    writer.close()?;
                    if for_shutdown {
                        self.shard.step(Event::LogClosed(end));
                    }
                }
                let _ = done.send(());
            }
            // The log that these were meant for is gone. Dropping an answer's sender says so.
            (DiskJob::Write { .. } | DiskJob::Publish(..) | DiskJob::OpenParts(_), _) => {}
        }
        Ok(())
    }

    fn start(&mut self, stamp: Stamp, carried: &[Batch]) -> io::Result<&mut Writer> {
        Ok(self.writer.insert(Writer::start(Folder::open(&self.shard.options)?, stamp, carried)?))
    }

    fn published(&mut self) {
        *self.shard.aof_sizes.lock() = self.writer.as_ref().map(Writer::sizes).unwrap_or_default();
        let mut driver = self.shard.driver();
        if driver.core.aof == Aof::Starting {
            driver.core.aof = Aof::On;
            driver.retune();
        }
    }

    fn join_background_sync(&mut self) -> io::Result<()> {
        if let (Some(sync), Some(writer)) = (self.background_sync.take(), &mut self.writer) {
            writer.note_synced(sync.join().expect("a sync does not panic")?);
        }
        Ok(())
    }

    fn finish_round(&mut self) -> io::Result<()> {
        if self.background_sync.as_ref().is_some_and(JoinHandle::is_finished) {
            self.join_background_sync()?;
        }
        let Some(writer) = &mut self.writer else { return Ok(()) };
        if self.policy == Some(Fsync::Always) {
            writer.sync()?
        } else {
            writer.flush(false)?
        }
        let (written, synced) = (writer.end(), writer.synced());
        self.shard.step(Event::Stored { written, synced });
        *self.shard.aof_sizes.lock() = writer.sizes();
        if self.policy == Some(Fsync::EverySecond)
            && synced < written
            && self.background_sync.is_none()
            && Moment::now() >= self.next_background_sync
        {
            self.next_background_sync = Moment::now() + BACKGROUND_SYNC_INTERVAL;
            self.background_sync = Some(std::thread::Builder::new().spawn(writer.sync_later())?);
        }
        Ok(())
    }
}
