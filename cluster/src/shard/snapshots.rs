//! Taking a snapshot at a known log offset, for `SAVE`, an AOF rewrite or a replica.
//!
//! A snapshot may show writes that are not committed yet, so it leaves its temporary file only once
//! they are. These calls block, and take turns.

use std::io::{self, Seek};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::Shard;
use super::disk::DiskJob;
use super::driver::{Aof, Driver};
use super::outbox::Outbox;
use crate::files;
use crate::log::Stamp;
use crate::replication::{Event, LinkId};

/// How long a finished snapshot waits for its offset to be committed.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct AofStatus {
    /// `appendonly` was turned on, and the first rewrite has yet to finish.
    pub needs_base: bool,
    pub base_size: u64,
    pub size: u64,
}

impl Shard {
    pub fn aof_status(&self) -> AofStatus {
        let (base_size, size) = *self.aof_sizes.lock();
        let core = self.core.lock();
        AofStatus {
            needs_base: core.wanted.fsync.is_some() && core.aof != Aof::On,
            base_size,
            size,
        }
    }

    /// The folder that the shard was opened in.
    pub fn dir(&self) -> &Path {
        &self.options.dir
    }

    /// Replaces the snapshot file `name` in `dir`. `at_cut` runs while no command does.
    pub fn save(
        self: &Arc<Self>,
        dir: &Path,
        name: &str,
        mut at_cut: impl FnMut(),
    ) -> io::Result<()> {
        let _turn = self.snapshot_turn.lock();
        let (_, file) = self.snapshot(dir, |_, _| at_cut())?;
        files::publish(file, &dir.join(name)).map(drop)
    }

    /// Replaces the AOF's start with a snapshot. Does nothing under `appendonly no`.
    pub fn rewrite_aof(self: &Arc<Self>) -> io::Result<()> {
        let _turn = self.snapshot_turn.lock();
        let sound = || match self.has_failed_disk() {
            true => Err(io::Error::other("the disk has failed")),
            false => Ok(()),
        };
        if self.tuning().fsync.is_none() {
            return Ok(());
        }
        sound()?;
        let (stamp, file) = self.snapshot(self.dir(), |driver, stamp| {
            if driver.core.wanted.fsync.is_some() {
                self.recording.store(true, Relaxed);
                if driver.core.aof == Aof::Off {
                    driver.core.aof = Aof::Starting;
                }
                let carried = driver.replicator().log().batches_after(stamp.position.offset);
                self.queue_disk(DiskJob::Rotate(stamp, carried.cloned().collect()));
            }
        })?;
        // Synced here, where no write waits for it.
        file.as_file().sync_all()?;
        let (done, published) = mpsc::channel();
        self.queue_disk(DiskJob::Publish(stamp, file, done));
        published.recv().or_else(|_| {
            self.await_disk();
            sound().and(Err(overtaken("the log was replaced meanwhile")))
        })
    }

    pub(super) fn send_snapshot(self: &Arc<Self>, link: LinkId, outbox: &Outbox) {
        let _turn = self.snapshot_turn.lock();
        if outbox.is_closed() {
            return;
        }
        metrics::counter!("slotraft_full_syncs_total").increment(1);
        let taken = self.snapshot(self.dir(), |driver, at| {
            driver.step(Event::SnapshotCut(link, at.position.offset))
        });
        let sent = taken.and_then(|(stamp, file)| {
            let mut file = file.into_file();
            let size = file.stream_position()?;
            outbox.supply_snapshot(stamp, file, size);
            Ok(())
        });
        if let Err(error) = sent {
            tracing::warn!("Could not take a snapshot for a replica: {error}");
            outbox.close();
        }
    }

    pub(super) fn snapshot(
        self: &Arc<Self>,
        dir: &Path,
        mut at_cut: impl FnMut(&mut Driver<'_>, Stamp),
    ) -> io::Result<(Stamp, NamedTempFile)> {
        let mut file = files::temporary(dir)?;
        let (applying, mut cut) = (self.applying.lock(), None);
        let snapshot = self.store.snapshot(&mut || {
            let mut driver = self.driver();
            driver.seal();
            cut = driver.replicator().content().map(|stamp| {
                at_cut(&mut driver, stamp);
                // Without a log the data moves on while the offset stands still.
                (stamp, self.is_recording().then(|| stamp.to_string()), driver.core.cuts)
            });
        });
        drop(applying);
        let (stamp, label, cuts) = cut.ok_or_else(|| overtaken("the data is being replaced"))?;
        snapshot.write(label.as_deref(), &mut file)?;
        self.wait_for_commit(stamp)?;
        if self.cluster.is_none() && self.core.lock().cuts != cuts {
            return Err(overtaken("it shows writes that were undone"));
        }
        Ok((stamp, file))
    }

    pub(super) fn wait_for_commit(&self, stamp: Stamp) -> io::Result<()> {
        let (offset, started) = (stamp.position.offset, Instant::now());
        while started.elapsed() < COMMIT_PATIENCE {
            let core = self.core.lock();
            let log = core.replicator.log();
            if log.stamp_at(offset) != Some(stamp) {
                break;
            } else if log.committed() >= offset {
                return Ok(());
            }
            drop(core);
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(overtaken("it shows writes that have not been committed"))
    }
}

/// A snapshot that a change of role made useless. Unlike other errors it says nothing about the disk.
fn overtaken(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, cause)
}
