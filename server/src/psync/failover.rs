//! `FAILOVER`: a lone server changes places with one of its followers.
//!
//! Writes are held, the follower catches up, and only then is it told to stop following. So it has every
//! acknowledged write, unless the operator has forced the change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use super::Stage;
use super::follow::log_in;
use crate::admin::endpoint::Endpoint;
use crate::client::Paused;
use crate::command::CommandError;
use crate::server::Server;

const POLL: Duration = Duration::from_millis(5);
/// The pause is lifted when the failover ends.
const UNTIL_LIFTED: Duration = Duration::from_secs(365 * 86_400);

#[derive(Default)]
pub struct Failover(Mutex<Option<Step>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    CatchingUp,
    CalledOff,
    Promoting,
}

#[derive(Default)]
pub struct Order {
    /// Without one, the first follower to catch up.
    pub heir: Option<Endpoint>,
    pub timeout: Option<Duration>,
    /// At the timeout the heir is promoted all the same.
    pub force: bool,
}

impl Failover {
    pub fn is_under_way(&self) -> bool {
        self.0.lock().is_some()
    }

    /// As `INFO` names it.
    pub fn state(&self) -> &'static str {
        match *self.0.lock() {
            None => "no-failover",
            Some(Step::CatchingUp | Step::CalledOff) => "waiting-for-sync",
            Some(Step::Promoting) => "failover-in-progress",
        }
    }

    pub fn abort(&self) -> Result<(), CommandError> {
        match &mut *self.0.lock() {
            None => Err(CommandError::fixed("ERR No failover in progress.")),
            Some(Step::Promoting) => {
                Err(CommandError::fixed("ERR The replica is already being promoted."))
            }
            Some(step) => {
                *step = Step::CalledOff;
                Ok(())
            }
        }
    }
}

impl Server {
    /// Checks in Redis's order, and returns at once.
    pub fn start_failover(self: &Arc<Self>, order: Order) -> Result<(), CommandError> {
        let mut step = self.following.failover.0.lock();
        let heir = order.heir.as_ref().map(|heir| self.follower_stages().find(|it| it.0 == *heir));
        let refusal = match heir {
            _ if step.is_some() => "FAILOVER already in progress.",
            _ if self.is_replica() => "FAILOVER is not valid when server is a replica.",
            _ if self.followers.all().is_empty() => "FAILOVER requires connected replicas.",
            _ if order.force && (heir.is_none() || order.timeout.is_none()) => {
                "FAILOVER with force option requires both a timeout and target HOST and IP."
            }
            Some(None) => "FAILOVER target HOST and PORT is not a replica.",
            Some(Some((_, progress))) if progress.stage != Stage::Online => {
                "FAILOVER target replica is not online."
            }
            _ => {
                let (server, thread) =
                    (self.clone(), std::thread::Builder::new().name("failover".into()));
                thread.spawn(move || server.fail_over(&order)).map_err(CommandError::general)?;
                self.pause.start(Paused::Writes, (Instant::now() + UNTIL_LIFTED).into());
                *step = Some(Step::CatchingUp);
                return Ok(());
            }
        };
        Err(CommandError::general(refusal))
    }

    fn follower_stages(&self) -> impl Iterator<Item = (Endpoint, super::followers::Progress)> {
        let followers = self.followers.all().into_iter();
        followers.map(|(at, progress)| (Endpoint { host: at.host, port: at.port }, progress))
    }

    fn fail_over(self: &Arc<Self>, order: &Order) {
        let failover = &self.following.failover.0;
        // It is held until the pause has begun.
        drop(failover.lock());
        let set_read_only = |read_only| {
            let _no_reload = self.stopping.blocking_lock();
            self.shard.set_mirror(read_only);
        };
        // The pause does not stop a write that has passed it, and another client can lift it.
        set_read_only(true);
        match self.promote_heir(order) {
            Ok(heir) => _ = self.follow(Some(heir)),
            Err(cause) => {
                tracing::warn!("The failover has ended without a change: {cause:#}");
                set_read_only(false);
            }
        }
        let mut step = failover.lock();
        self.pause.lift();
        *step = None;
    }

    fn promote_heir(self: &Arc<Self>, order: &Order) -> anyhow::Result<Endpoint> {
        self.shard.seal();
        let (end, started) = (self.shard.end(), Instant::now());
        let heir = loop {
            let ready = self.follower_stages().find(|(at, progress)| {
                let is_wanted = order.heir.as_ref().map_or(at.port != 0, |heir| heir == at);
                is_wanted && progress.stage == Stage::Online && progress.acknowledged >= end
            });
            let is_late = order.timeout.is_some_and(|timeout| started.elapsed() > timeout);
            let forced = order.heir.clone().filter(|_| is_late && order.force);
            let mut step = self.following.failover.0.lock();
            ensure!(*step != Some(Step::CalledOff), "it was called off");
            if let Some(heir) = ready.map(|(at, _)| at).or(forced) {
                *step = Some(Step::Promoting);
                break heir;
            }
            drop(step);
            ensure!(!is_late, "no follower caught up in time");
            std::thread::sleep(POLL);
        };
        let promote =
            || log_in(self, &heir, &self.settings.current())?.call(&["REPLICAOF", "NO", "ONE"]);
        promote().with_context(|| format!("cannot promote {heir}"))?;
        Ok(heir)
    }
}
