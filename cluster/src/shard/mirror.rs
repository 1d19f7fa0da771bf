//! A lone server whose data comes from elsewhere. Its clients get a replica's access, so nothing expires, is
//! evicted or is written, except by whoever copies the data in and logs it.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use super::Shard;
use super::applier::StoreJob;
use super::driver::Aof;
use crate::files::stop_on_failure;
use crate::store::Access;

impl Shard {
    #[inline]
    pub fn is_mirror(&self) -> bool {
        self.mirror.load(Relaxed)
    }

    /// What clients get when replication allows `access`.
    pub(super) fn granted(&self, access: Access) -> Access {
        if self.reloading.load(Relaxed) {
            Access::Closed
        } else if matches!(access, Access::Primary(_)) && self.is_mirror() {
            Access::Replica
        } else {
            access
        }
    }

    /// Blocks until no command runs under the old access. It must take turns with reloads.
    pub fn set_mirror(&self, is_mirror: bool) {
        assert!(self.cluster.is_none(), "only a lone server can be a mirror");
        self.mirror.store(is_mirror, Relaxed);
        self.reopen();
    }

    /// Blocks until the slots have the access that is [`Self::granted`] now.
    pub(super) fn reopen(&self) {
        let (done, reopened) = mpsc::channel();
        self.queue(StoreJob::Reopen(done));
        let _ = reopened.recv();
    }

    /// Replaces all data with a snapshot that is known to load. The AOF holds the old data until it holds
    /// the new, and if that cannot be written the old data comes back. It is a reload, and blocks.
    pub fn replace_data(self: &Arc<Self>, mut snapshot: File) -> io::Result<()> {
        snapshot.rewind()?;
        self.while_closed(|| {
            let turn = self.snapshot_turn.lock();
            stop_on_failure("loading the snapshot", self.store.load(&mut snapshot));
            drop(turn);
            let rewritten = self.rewrite_aof();
            if rewritten.is_err() && self.core.lock().aof == Aof::On {
                stop_on_failure("going back to the AOF", self.load_aof());
            }
            rewritten
        })
    }
}
