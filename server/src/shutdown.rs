//! Stopping cleanly: hand over, save, close the log, exit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::persistence::Job;
use crate::server::Server;

/// Time for the replies that a hand-over released, and for its redirects, to leave.
const LAST_REPLIES: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Shutdown {
    /// Whether to save a snapshot. By default, if there are `save` rules.
    pub save: Option<bool>,
    /// Keep the office, for the next start or a failover to decide on.
    pub now: bool,
    /// Stop even if the data cannot be saved.
    pub force: bool,
}

impl Server {
    /// Calls off a shutdown that still waits for replicas, and says whether there was one.
    pub fn abort_shutdown(&self) -> bool {
        self.shutdown_veto.lock().take().is_some()
    }

    /// Ends the process. Returns only if that would lose data or was called off, and then the server
    /// carries on.
    pub async fn shut_down(self: &Arc<Self>, how: Shutdown) -> io::Error {
        if how.save != Some(false) {
            self.scripts.slow.ended().await;
        }
        let _stopping = self.stopping.lock().await;
        let config = self.settings.current();
        tracing::info!("Shutting down");
        let hand_over = !how.now && !config.shutdown_timeout.is_zero();
        let (veto, vetoed) = tokio::sync::oneshot::channel();
        *self.shutdown_veto.lock() = Some(veto);
        tokio::select! {
            () = self.shard.retire(hand_over) => {}
            _ = vetoed => {}
        }
        if self.shutdown_veto.lock().take().is_none() {
            tracing::warn!("Not shutting down, because of SHUTDOWN ABORT");
            self.shard.resume();
            return io::ErrorKind::Interrupted.into();
        }
        if let Some(cluster) = self.cluster.as_ref().filter(|_| hand_over) {
            cluster.step_aside().await;
        }

        let (server, save) = (self.clone(), how.save.unwrap_or(!config.save.is_empty()));
        let appendonly = config.appendonly;
        let saved = tokio::task::spawn_blocking(move || {
            let jobs = [(Job::Rewrite, server.shard.aof_status().needs_base), (Job::Save, save)];
            for (job, _) in jobs.into_iter().filter(|(_, due)| *due) {
                // A snapshot that shows uncommitted writes is dropped. That loses nothing if the AOF or a
                // primary has the rest.
                let has_other_copy = || {
                    server.shard.view().is_replica()
                        || (appendonly && !server.shard.aof_status().needs_base)
                };
                match server.run_job(job) {
                    Err(error)
                        if error.kind() == io::ErrorKind::Interrupted && has_other_copy() => {}
                    Err(error) if !how.force => return Err(error),
                    _ => {}
                }
            }
            server.shard.close();
            Ok(())
        });
        if let Err(error) = saved.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::warn!("Not shutting down, because the data could not be saved");
            self.shard.resume();
            return error;
        }
        crate::service::stopping(&config);
        tokio::time::sleep(LAST_REPLIES).await;
        tracing::info!("Stopped");
        std::process::exit(0)
    }
}
