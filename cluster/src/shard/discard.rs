//! Emptying a node that has left its cluster. Its log starts a new history, so that nothing it writes
//! from now on can be mistaken for its old shard's.

use std::io;
use std::sync::Arc;

use super::Shard;
use crate::files::{self, about, stop_on_failure};
use crate::log::Stamp;
use crate::replication::Event;

impl Shard {
    /// Resolves once the data is gone, from the disk too.
    pub(crate) async fn discard(self: &Arc<Self>) {
        let has_left = || self.core.lock().replicator.has_left();
        self.step(Event::Leave);
        self.until(has_left).await;
        let shard = self.clone();
        let emptied = tokio::task::spawn_blocking(move || shard.install_nothing()).await;
        stop_on_failure("discarding the data", emptied.unwrap_or_else(|error| Err(error.into())));
        self.until(has_left).await;
    }

    fn install_nothing(self: &Arc<Self>) -> io::Result<()> {
        let (_turn, _applying) = (self.snapshot_turn.lock(), self.applying.lock());
        self.store.clear()?;
        let (stamp, mut base) = (Stamp::new_history(), files::temporary(&self.options.dir)?);
        self.store.snapshot(&mut || {}).write(Some(&stamp.to_string()), &mut base)?;
        let mut driver = self.driver();
        driver.core.received = Some(base);
        driver.step(Event::Discard(stamp));
        drop(driver);
        // A start without an AOF would bring the old data back from it.
        let saved = self.options.dir.join(&self.options.snapshot_name);
        match std::fs::remove_file(&saved) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(about(&saved)).and_then(|()| files::sync_entry(&saved)),
        }
    }
}
