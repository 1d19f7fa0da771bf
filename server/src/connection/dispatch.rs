//! Running one command: lock its slots, check that this node may serve them, call the handler, log.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use slotraft_cluster::{Access, Offset, Summary, Tenure};
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;
use tokio::sync::oneshot;

use super::exec;
use crate::batch::{Call, OwnedCall};
use crate::blocking::{self, Answer, Wait, Waiter};
use crate::client::Client;
use crate::command::{CommandError, Flag, Handler, Outcome, Reply};
use crate::config::Config;
use crate::keyspace::{Context, Db, Journal, Location, Locks, Mode};
use crate::server::Server;

const CROSS_SLOT: CommandError =
    CommandError::fixed("CROSSSLOT Keys in request don't hash to the same slot");
pub(super) const READ_ONLY: CommandError =
    CommandError::fixed("READONLY You can't write against a read only replica.");
const NO_REPLICAS: CommandError =
    CommandError::fixed("NOREPLICAS Not enough good replicas to write.");
const SAVE_FAILED: CommandError = CommandError::fixed(
    "MISCONF The last snapshot could not be saved, so writes are refused \
     (stop-writes-on-bgsave-error). The log has the cause.",
);
const DISK_FAILED: CommandError = CommandError::fixed(
    "MISCONF Errors writing to the AOF file: writes are refused until the disk works again. \
     The log has the cause.",
);

/// What commands that run back to back, with no wait between them, have in common.
pub(super) struct Round<'a> {
    pub server: &'a Server,
    pub config: &'a Config,
    pub tenure: &'a Arc<Tenure>,
    /// Whether the lease was valid after the requests had been read.
    pub leased: bool,
    pub now: UnixMillis,
    /// The process may be close to what the system allows it.
    pub is_near_ceiling: bool,
    pub journal: &'a mut Journal,
    /// The offset that the round's replies wait for.
    pub depends_on: Offset,
    pub appended: bool,
    /// It has read a follower's data, which unlike a replica's is ahead of its commits.
    pub has_read_ahead: Cell<bool>,
}

/// Why a command has not been answered.
pub(super) enum Stop {
    Failed(CommandError),
    /// Its slot is locked for longer than a worker should wait.
    Contended,
    /// The client has been sent something that belongs ahead of the reply.
    MailFirst,
    /// `CLIENT PAUSE`.
    Paused,
    /// This node may not serve the slot, or for a keyless command any slot, right now.
    Unavailable(Option<Slot>),
    Waits(Box<Deferred>),
    Blocks(Box<Blocked>),
}

/// Commands that take time.
pub(super) struct Deferred {
    /// Each with the place in `frame` where its reply goes.
    pub calls: Vec<(usize, OwnedCall)>,
    /// The rest of their transaction's reply, if they are part of one.
    pub frame: Option<Vec<u8>>,
}

/// A command that is queued on its keys.
pub(super) struct Blocked {
    pub waiter: Arc<Waiter>,
    pub answer: oneshot::Receiver<Answer>,
    pub timeout: Duration,
    pub retry_at: Option<UnixMillis>,
    pub timeout_reply: Vec<u8>,
}

impl From<CommandError> for Stop {
    fn from(error: CommandError) -> Stop {
        Stop::Failed(error)
    }
}

impl<'a> Round<'a> {
    #[inline(always)]
    pub fn run(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        if self.server.scripts.slow.any_overdue() {
            self.refuse_if_busy(client, call)?;
        }
        self.screen(client, call)?;
        match call.command.handler {
            _ if client.transaction.is_some() && exec::is_queued(call) => {
                self.queue(client, call, out)
            }
            Handler::Data(handler) => {
                self.run_locked(client, call, out, |_, db, reply| handler(db, call.args(), reply))
            }
            _ => self.run_other(client, call, out),
        }
    }

    #[inline(never)]
    fn run_other(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        (client.last_command, self.journal.posts.floor) = (Some(call.command), self.depends_on);
        if call.command.has(Flag::PubSub)
            && call.command.has(Flag::Fast)
            && self.server.keyspace.hub.is_congested()
        {
            return Err(Stop::Contended);
        }
        match call.command.handler {
            Handler::Client(handler) => {
                handler(client, call.args(), Reply::new(out, client.protocol))?;
                self.journal.posts.append(&mut client.posts);
                self.journal.no_touch = client.no_touch;
                Ok(())
            }
            Handler::ClientData(handler) => {
                self.run_locked(client, call, out, |client, db, reply| {
                    handler(client, db, call.args(), reply)
                })
            }
            Handler::Waiting(_) => {
                if call.command.has(Flag::DenyOom) {
                    self.check_memory(client, call)?;
                }
                if !call.keys.is_empty() {
                    self.check_route(client, call)?;
                }
                Err(Stop::Waits(Box::new(Deferred { calls: vec![(0, call.into())], frame: None })))
            }
            Handler::Script(naming) => self.run_script(client, call, naming, out),
            Handler::Exec => self.exec(client, out),
            Handler::Data(_) | Handler::Container => {
                unreachable!("`run` and the arity check take these")
            }
        }
    }

    #[inline(always)]
    fn run_locked(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        out: &mut Vec<u8>,
        handler: impl FnOnce(&mut Client, &mut Db<'_>, Reply<'_>) -> Outcome,
    ) -> Result<(), Stop> {
        self.check_one_slot(call.keys)?;
        self.check_memory(client, call)?;
        let mut locks = self.server.keyspace.try_lock(call.keys).ok_or(Stop::Contended)?;
        let context = self.admit_call(client, &mut locks, call)?;
        let (start, protocol) = (out.len(), client.protocol);
        let (mut outcome, logged);
        {
            let mut db = Db::new(context, locks, client.db, self.journal);
            outcome =
                handler(client, &mut db, Reply::new(out, protocol)).map(drop).map_err(Stop::Failed);
            db.attribute(client, call);
            logged = db.finish(call.request.encoded());
            if db.is_waiting() {
                outcome = Err(block(&mut db, client, call, out.split_off(start)));
            }
        }
        self.note_logged(client, logged);
        self.serve_waiters();
        outcome
    }

    #[inline(always)]
    pub(super) fn check_one_slot(&self, keys: &[Location]) -> Result<(), CommandError> {
        let crosses =
            self.config.cluster_enabled && keys.iter().any(|key| key.slot != keys[0].slot);
        if crosses { Err(CROSS_SLOT) } else { Ok(()) }
    }

    /// Stops as running the command would, if this node is the wrong one for it.
    pub(super) fn check_route(&mut self, client: &Client, call: &Call<'_>) -> Result<(), Stop> {
        self.check_one_slot(call.keys)?;
        let mut locks = self.server.keyspace.try_lock(call.keys).ok_or(Stop::Contended)?;
        self.admit_call(client, &mut locks, call).map(drop)
    }

    /// A shard channel is served by every node of its shard.
    #[inline(always)]
    fn admit_call(
        &mut self,
        client: &Client,
        locks: &mut Locks<'_>,
        call: &Call<'_>,
    ) -> Result<Context<'a>, Stop> {
        let access = self.pass(client, locks.access(), locks, [*call])?;
        match access {
            Access::Replica if call.command.has(Flag::PubSub) => Ok(self.context(Mode::Replica)),
            _ => self.admit(client, access, call.keys, call.command.has(Flag::Write)),
        }
    }

    /// Decides whether a command may run on slots that have this access, and in what circumstances.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        client: &Client,
        access: Access,
        keys: &[Location],
        writes: bool,
    ) -> Result<Context<'a>, Stop> {
        let server = self.server;
        let mode = match access {
            Access::Primary(epoch) if self.leased && epoch == self.tenure.epoch() => {
                Mode::Primary(&server.shard)
            }
            Access::Replica if server.cluster.is_none() => self.admit_alone(writes)?,
            Access::Replica if !client.accepts_lag && self.config.is_in_group() => {
                return Err(Stop::Unavailable(None));
            }
            Access::Replica if keys.is_empty() && writes => return Err(READ_ONLY.into()),
            Access::Replica if !writes && (keys.is_empty() || client.accepts_lag) => Mode::Replica,
            _ => return Err(Stop::Unavailable(keys.first().map(|key| key.slot))),
        };
        if writes && !self.tenure.has_enough_replicas() {
            return Err(NO_REPLICAS.into());
        } else if writes && self.tenure.has_failed_disk() {
            return Err(DISK_FAILED.into());
        } else if writes && server.persistence.refuses_writes(self.config) {
            return Err(SAVE_FAILED.into());
        }
        Ok(self.context(mode))
    }

    /// A lone server is read-only while it follows another, and while its disk has failed.
    fn admit_alone(&self, writes: bool) -> Result<Mode<'a>, Stop> {
        let (shard, is_over) = (&self.server.shard, self.tenure.is_over());
        if writes {
            return Err(if is_over && !shard.is_mirror() { DISK_FAILED } else { READ_ONLY }.into());
        } else if !is_over {
            self.has_read_ahead.set(true);
        } else if !shard.tenure().is_over() {
            return Err(Stop::Unavailable(None));
        } else if let Summary { applied, committed, loading, .. } = shard.summary()
            && (loading || applied > committed)
        {
            // What a failed disk left uncommitted has yet to be undone.
            return Err(Stop::Unavailable(None));
        }
        Ok(Mode::Replica)
    }

    #[inline(always)]
    pub(super) fn context(&self, mode: Mode<'a>) -> Context<'a> {
        Context { keyspace: &self.server.keyspace, config: self.config, mode, now: self.now }
    }

    #[inline(always)]
    pub(super) fn note_logged(&mut self, client: &mut Client, (offset, appended): (Offset, bool)) {
        self.depends_on = self.depends_on.max(offset);
        if appended {
            (self.appended, client.last_write) = (true, offset);
        }
    }

    /// Only a primary's commands change keys, so only those leave any to offer.
    #[inline(always)]
    pub(super) fn serve_waiters(&mut self) {
        if !self.journal.ready.is_empty() {
            let context = self.context(Mode::Primary(&self.server.shard));
            blocking::serve_waiters(context, Some(self.tenure), self.journal);
            self.appended = true;
        }
    }
}

/// Queues a command on the keys that it waits for, which are still locked.
#[cold]
fn block(db: &mut Db<'_>, client: &Client, call: &Call<'_>, timeout_reply: Vec<u8>) -> Stop {
    let wait @ Wait { timeout, retry_at, .. } = db.take_wait().expect("the command waits");
    let (waiter, answer) = Waiter::new(call.into(), client, wait);
    db.add_waiter(&waiter);
    Stop::Blocks(Box::new(Blocked { waiter, answer, timeout, retry_at, timeout_reply }))
}
