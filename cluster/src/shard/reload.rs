//! Rebuilding a running lone server's data from its own files, as a restart would.
//!
//! Every slot is closed meanwhile and the files are first brought up to the log's end, so the data
//! comes back as it was, unless saving or replay has a fault. Showing such faults is what this is for.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use super::Shard;
use super::disk::DiskJob;
use super::driver::Aof;
use crate::files::stop_on_failure;

/// These block. The caller must see to it that they take turns, with each other and with
/// [`Shard::retire`].
impl Shard {
    /// Loads the snapshot file, which `save` must have replaced by then.
    pub fn reload_snapshot(
        self: &Arc<Self>,
        path: &std::path::Path,
        save: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.while_closed(|| {
            save()?;
            let _turn = self.snapshot_turn.lock();
            let mut file = File::open(path)?;
            stop_on_failure("loading the snapshot", self.store.load(&mut file));
            Ok(())
        })
    }

    pub fn reload_aof(self: &Arc<Self>) -> io::Result<()> {
        self.while_closed(|| {
            if self.aof_status().needs_base {
                self.rewrite_aof()?;
            }
            self.load_aof()
        })
    }

    pub(super) fn load_aof(&self) -> io::Result<()> {
        let no_aof = || io::Error::other("there is no append only file while appendonly is off");
        let _turn = self.snapshot_turn.lock();
        if self.core.lock().aof != Aof::On {
            return Err(no_aof());
        }
        let (sender, parts) = mpsc::channel();
        self.queue_disk(DiskJob::OpenParts(sender));
        let parts = parts.recv().map_err(|_| no_aof())?;
        stop_on_failure("loading the AOF", parts.reload(self.end(), &*self.store));
        Ok(())
    }

    pub(super) fn while_closed(
        self: &Arc<Self>,
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.cluster.is_some() {
            return Err(io::Error::other("a cluster node reloads its data only by restarting"));
        } else if self.has_failed_disk() {
            return Err(io::Error::other("the disk has failed"));
        }
        self.reloading.store(true, Relaxed);
        self.reopen();
        // Once all is committed, a disk that fails leaves nothing to undo, so no other load can start.
        let result = self.wait_until_committed().and_then(|()| work());
        self.core.lock().outlets.cut_off();
        self.reloading.store(false, Relaxed);
        self.reopen();
        self.announce_change();
        result
    }
}
