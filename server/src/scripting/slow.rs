//! Scripts that take long: listing them, refusing other commands with `BUSY`, and killing them.
//!
//! A quick script leaves no trace here. One that passes `busy-reply-threshold` has its worker carry on
//! in another thread, so that its other clients are answered. Heartbeats and replication never needed it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slotraft_proto::request::{OwnedRequest, Request};

use super::{Kind, Routine};
use crate::command::CommandError;

/// From this age on, clients of other workers can see a script and kill it.
const LISTED_AFTER: Duration = Duration::from_millis(100);
/// A hand-over of the worker can be undone by a race, so it is repeated this often.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(100);

const NOT_BUSY: CommandError = CommandError::fixed("NOTBUSY No scripts in execution right now.");
const UNKILLABLE: CommandError = CommandError::fixed(
    "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
     wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
);

#[derive(Default)]
pub struct SlowScripts {
    /// Oldest first.
    listed: Mutex<Vec<Arc<SlowScript>>>,
    overdue: AtomicUsize,
}

pub struct SlowScript {
    pub routine: Arc<Routine>,
    pub request: OwnedRequest,
    pub started: Instant,
    fate: Mutex<Fate>,
}

/// A script is killed only if it has not written, and writes only if it has not been killed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Wrote,
    Killed,
}

impl SlowScript {
    /// Returns whether that is now its fate.
    fn settle(&self, wanted: Fate) -> bool {
        let mut fate = self.fate.lock();
        if *fate == Fate::Open {
            *fate = wanted;
        }
        *fate == wanted
    }
}

impl Kind {
    pub fn busy(self) -> CommandError {
        let container = if self == Kind::Script { "SCRIPT" } else { "FUNCTION" };
        CommandError::new(format!(
            "BUSY Redis is busy running a script. You can only call {container} KILL or SHUTDOWN NOSAVE."
        ))
    }
}

impl SlowScripts {
    #[inline]
    pub fn any_overdue(&self) -> bool {
        self.overdue.load(Relaxed) > 0
    }

    pub fn oldest(&self) -> Option<Arc<SlowScript>> {
        self.listed.lock().first().cloned()
    }

    /// Kills the oldest script of this kind that can be killed.
    pub fn kill(&self, kind: Kind) -> Result<(), CommandError> {
        let listed = self.listed.lock();
        let oldest = listed.first().ok_or(NOT_BUSY)?;
        let is_alive = |it: &&Arc<SlowScript>| *it.fate.lock() != Fate::Killed;
        let mut of_kind = listed.iter().filter(is_alive).filter(|it| it.routine.kind == kind);
        if of_kind.any(|script| script.settle(Fate::Killed)) {
            return Ok(());
        }
        match *oldest.fate.lock() {
            Fate::Killed => Ok(()),
            Fate::Wrote => Err(UNKILLABLE),
            Fate::Open => Err(oldest.routine.kind.busy()),
        }
    }

    /// Resolves once no script is slow. Until then a snapshot could not begin.
    pub async fn ended(&self) {
        while self.oldest().is_some() {
            tokio::time::sleep(LISTED_AFTER).await;
        }
    }
}

/// Watches over one run.
pub struct Supervisor<'a> {
    slow: &'a SlowScripts,
    routine: &'a Arc<Routine>,
    request: Request<'a>,
    /// Zero for none.
    threshold: Duration,
    /// From its first tick, which spares most runs the clock.
    started: Option<Instant>,
    listed: Option<Arc<SlowScript>>,
    handed_over: Option<Instant>,
    has_written: bool,
}

impl<'a> Supervisor<'a> {
    #[inline]
    pub fn new(
        slow: &'a SlowScripts,
        routine: &'a Arc<Routine>,
        request: Request<'a>,
        threshold: Duration,
    ) -> Self {
        let (started, listed, handed_over, has_written) = Default::default();
        Supervisor { slow, routine, request, threshold, started, listed, handed_over, has_written }
    }

    /// Whether the run may have taken long enough for the time to have changed.
    #[inline]
    pub fn has_ticked(&self) -> bool {
        self.started.is_some()
    }

    pub fn has_written(&self) -> bool {
        self.has_written
    }

    #[inline]
    pub fn may_write(&mut self) -> bool {
        self.has_written =
            self.has_written || self.listed.as_ref().is_none_or(|it| it.settle(Fate::Wrote));
        self.has_written
    }

    pub fn may_continue(&mut self) -> bool {
        let now = Instant::now();
        let started = *self.started.get_or_insert(now);
        let is_overdue = !self.threshold.is_zero() && now - started >= self.threshold;
        if !is_overdue && now - started < LISTED_AFTER {
            return true;
        }
        let listed = self.listed.get_or_insert_with(|| {
            let fate = Mutex::new(if self.has_written { Fate::Wrote } else { Fate::Open });
            let (routine, request) = (self.routine.clone(), self.request.into());
            let script = Arc::new(SlowScript { routine, request, started, fate });
            self.slow.listed.lock().push(script.clone());
            script
        });
        if is_overdue && self.handed_over.is_none_or(|last| now - last >= HAND_OVER_INTERVAL) {
            if self.handed_over.replace(now).is_none() {
                let (name, millis) = (&self.routine.name, (now - started).as_millis());
                tracing::warn!(
                    "The script {name} has run for {millis} ms, so other clients get BUSY"
                );
                self.slow.overdue.fetch_add(1, Relaxed);
            }
            hand_over_worker();
        }
        *listed.fate.lock() != Fate::Killed
    }
}

impl Drop for Supervisor<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(script) = &self.listed {
            self.slow.overdue.fetch_sub(self.handed_over.is_some().into(), Relaxed);
            self.slow.listed.lock().retain(|listed| !Arc::ptr_eq(listed, script));
        }
    }
}

/// `block_in_place` offers the worker to another thread, and takes it back on return unless that thread
/// has started. So this waits for a task to run there.
fn hand_over_worker() {
    tokio::task::block_in_place(|| {
        let (running, has_run) = mpsc::channel();
        tokio::spawn(async move { running.send(()) });
        let _ = has_run.recv_timeout(HAND_OVER_INTERVAL);
    });
}
