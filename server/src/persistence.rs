//! When snapshots and AOF rewrites run: on request, by the `save` rules, and as the AOF grows.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slotraft_proto::time::UnixMillis;

use crate::config::Config;
use crate::keyspace::now;
use crate::server::Server;

/// How long automatic work waits after a failure.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Each failed rewrite leaves one more file in the log, so the pause doubles, up to this many times.
const MAX_DOUBLINGS: u32 = 7;
/// The pause for a job that was only overtaken, as when the AOF is turned off and on during a rewrite.
const OVERTAKEN_PAUSE: Duration = Duration::from_millis(500);

pub struct Persistence {
    state: Mutex<PersistenceState>,
    /// A copy of `state.save.failed`, which every write asks for.
    save_failed: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct PersistenceState {
    pub save: JobState,
    pub rewrite: JobState,
    /// When the last snapshot was saved, or the server started.
    pub last_save: UnixMillis,
    /// The count of changes that it includes.
    pub saved_changes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct JobState {
    /// Under way, or waiting for another snapshot to finish.
    pub running: bool,
    /// Whether the last one failed because of the disk.
    pub failed: bool,
    pub completed: u64,
    pub last_duration: Option<Duration>,
    retry_at: Option<Instant>,
    doublings: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Save,
    Rewrite,
}

impl Persistence {
    pub fn new(saved_changes: u64) -> Persistence {
        let (save, rewrite) = Default::default();
        let state = PersistenceState { save, rewrite, last_save: now(), saved_changes };
        Persistence { state: Mutex::new(state), save_failed: AtomicBool::new(false) }
    }

    pub fn state(&self) -> PersistenceState {
        *self.state.lock()
    }

    #[inline]
    pub fn refuses_writes(&self, config: &Config) -> bool {
        self.save_failed.load(Relaxed)
            && config.stop_writes_on_bgsave_error
            && !config.save.is_empty()
    }
}

impl PersistenceState {
    fn job(&mut self, job: Job) -> &mut JobState {
        match job {
            Job::Save => &mut self.save,
            Job::Rewrite => &mut self.rewrite,
        }
    }
}

impl Server {
    /// Whether the disk has failed or hangs, under the log or under Raft.
    pub fn has_bad_disk(&self) -> bool {
        let raft_wait = self.cluster.as_ref().map(|cluster| cluster.disk_wait());
        self.shard.condition(raft_wait.unwrap_or_default()).disk_hung
    }

    /// Starts a job on a thread of its own, unless one of its kind is running. The receiver may be dropped.
    pub fn start_job(
        self: &Arc<Self>,
        job: Job,
    ) -> Option<tokio::sync::oneshot::Receiver<io::Result<()>>> {
        if std::mem::replace(&mut self.persistence.state.lock().job(job).running, true) {
            return None;
        }
        let (server, (done, outcome)) = (self.clone(), tokio::sync::oneshot::channel());
        let thread = std::thread::Builder::new().name("snapshot".into()).spawn(move || {
            let result = server.run_job(job);
            server.persistence.state.lock().job(job).running = false;
            let _ = done.send(result);
        });
        thread.expect("the system lets the server start a thread");
        Some(outcome)
    }

    /// Blocks until the job is done, and any snapshot before it.
    pub fn run_job(&self, job: Job) -> io::Result<()> {
        let (started, mut changes) = (Instant::now(), 0);
        let (result, what) = match job {
            Job::Save => {
                let (config, at_cut) =
                    (self.settings.current(), || changes = self.stats.total().changes);
                (self.shard.save(&config.dir, &config.dbfilename, at_cut), "save a snapshot")
            }
            Job::Rewrite => (self.shard.rewrite_aof(), "rewrite the AOF"),
        };
        let mut state = self.persistence.state.lock();
        if result.is_ok() && job == Job::Save {
            (state.last_save, state.saved_changes) = (now(), changes);
        }
        let record = state.job(job);
        record.last_duration = Some(started.elapsed());
        match &result {
            Ok(()) => {
                (record.failed, record.completed) = (false, record.completed + 1);
                record.doublings = 0;
                tracing::info!("Took {} ms to {what}", started.elapsed().as_millis());
            }
            Err(error) => {
                let overtaken = error.kind() == io::ErrorKind::Interrupted;
                let pause =
                    if overtaken { OVERTAKEN_PAUSE } else { RETRY_PAUSE * (1 << record.doublings) };
                if job == Job::Rewrite && !overtaken {
                    record.doublings = MAX_DOUBLINGS.min(record.doublings + 1);
                }
                record.failed |= !overtaken;
                record.retry_at = Some(Instant::now() + pause);
                tracing::warn!("Could not {what}: {error}");
            }
        }
        let had_failed = self.persistence.save_failed.swap(state.save.failed, Relaxed);
        drop(state);
        // Only once, or two copies that cannot save would pass the office to and fro.
        if !had_failed && self.persistence.refuses_writes(&self.settings.current()) {
            self.shard.give_way();
        }
        result
    }

    pub fn start_due_jobs(self: &Arc<Self>) {
        // A shutdown does its own saving, and would exit in the middle of any other.
        let Ok(_not_stopping) = self.stopping.try_lock() else { return };
        let (config, state, aof) =
            (self.settings.current(), self.persistence.state(), self.shard.aof_status());
        let rested = |job: JobState| job.retry_at.is_none_or(|at| Instant::now() >= at);

        let changes = self.stats.total().changes.saturating_sub(state.saved_changes);
        let age = Duration::from_millis(now().0.saturating_sub(state.last_save.0).max(0) as u64);
        let rule_met = config.save.iter().any(|rule| changes >= rule.changes && age >= rule.after);
        if rested(state.save) && (rule_met || self.persistence.refuses_writes(&config)) {
            self.start_job(Job::Save);
        }

        let growth =
            aof.size.saturating_sub(aof.base_size).saturating_mul(100) / aof.base_size.max(1);
        let outgrown = config.appendonly
            && aof.size > config.auto_aof_rewrite_min_size
            && (1..=growth).contains(&config.auto_aof_rewrite_percentage);
        if rested(state.rewrite) && !self.shard.has_failed_disk() && (aof.needs_base || outgrown) {
            self.start_job(Job::Rewrite);
        }
    }
}
