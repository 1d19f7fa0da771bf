//! The commands that a script calls. Every one passes through [`Run::execute`].

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use slotraft_proto::reply::Protocol;
use slotraft_proto::slot::Slot;

use super::{Aftermath, Invocation, Terms};
use crate::batch::{Batch, Call};
use crate::client::Client;
use crate::command::{CommandError, Flag, Handler, Outcome, Reply, WaitingHandler};
use crate::connection::guard::lets_script_in;
use crate::connection::{REPLY_TOO_LARGE, bound_replies};
use crate::diagnostics::Source;
use crate::keyspace::Db;
use crate::scripting::{BadCall, Host, NOT_FROM_SCRIPT, ScriptFlag, Supervisor};

/// How long a trusted script that has written waits for a slot that it did not declare.
const STRAY_PATIENCE: Duration = Duration::from_secs(1);
/// After a command that takes this long, a script is looked at without waiting for Lua's next tick.
const SLOW_COMMAND: Duration = Duration::from_micros(100);
/// What `DEBUG SET-DISABLE-DENY-SCRIPTS` lets scripts call.
const FOR_DEBUGGING: [&str; 2] = ["debug", "client|list"];
/// Above this the buffer for replies is given back after a script.
const KEPT_CAPACITY: usize = 64 << 10;
/// Not flagged as writes, but a read-only script may not call them.
const HAVE_EFFECTS: [&str; 3] = ["publish", "spublish", "pfcount"];

const UNKNOWN: CommandError = CommandError::fixed("ERR Unknown Redis command called from script");
const ARITY: CommandError =
    CommandError::fixed("ERR Wrong number of args calling Redis command from script");

const READ_ONLY: CommandError =
    CommandError::fixed("ERR Write commands are not allowed from read-only scripts.");
const NOT_LOCAL: CommandError =
    CommandError::fixed("ERR Script attempted to access a non local key in a cluster node");
const NOT_SERVED: CommandError =
    CommandError::fixed("ERR Script attempted to access a slot not served");
const CROSS_SLOT: CommandError =
    CommandError::fixed("ERR Script attempted to access keys that do not hash to the same slot");
const TOO_LARGE: CommandError =
    CommandError::fixed("ERR the script's writes exceed client-query-buffer-limit");
const SLOT_TAKEN: CommandError = CommandError::fixed(
    "ERR Script could not lock a key that it did not declare: declare it, or set lua-trust-after 0",
);

thread_local! {
    /// The parser of a script's requests, and the buffer for their replies.
    static BUFFERS: RefCell<(Batch, Vec<u8>)> = RefCell::new((Batch::new(usize::MAX), vec![]));
}

/// Why a command was not run.
enum Refusal {
    Error(CommandError),
    /// The script ends here.
    Halt,
}

impl From<CommandError> for Refusal {
    fn from(error: CommandError) -> Refusal {
        Refusal::Error(error)
    }
}

/// One run of a script.
pub(super) struct Run<'a, 'db> {
    db: &'a mut Db<'db>,
    client: &'a mut Client,
    terms: &'a Terms<'a>,
    invocation: &'a Invocation<'a>,
    supervisor: Supervisor<'a>,
    /// True until it has done something that running it again would repeat.
    may_restart: bool,
    must_restart: bool,
    /// In a cluster, the slot of its declared keys or else of the first that it touched.
    home: Option<Slot>,
    /// The size of its requests whose effects are kept until it ends.
    pending: usize,
    /// The first reply to `TIME`. Time stands still in a script.
    time: Vec<u8>,
    last_error: Option<CommandError>,
}

struct Caller<'a, 'db> {
    run: Run<'a, 'db>,
    batch: &'a mut Batch,
    reply: &'a mut Vec<u8>,
}

impl<'db> Run<'_, 'db> {
    #[inline]
    pub(super) fn with<T>(
        db: &mut Db<'db>,
        client: &mut Client,
        terms: &Terms<'_>,
        invocation: &Invocation<'_>,
        may_restart: bool,
        act: impl FnOnce(&mut dyn Host) -> T,
    ) -> (T, Aftermath) {
        let (slow, call) = (&terms.server.scripts.slow, invocation.call);
        let threshold = db.config().busy_reply_threshold;
        BUFFERS.with_borrow_mut(|(batch, reply)| {
            batch.set_renames(&terms.server.access.renames);
            let run = Run {
                db,
                client,
                terms,
                invocation,
                supervisor: Supervisor::new(
                    slow,
                    &invocation.program.routine,
                    call.request,
                    threshold,
                ),
                may_restart,
                must_restart: false,
                home: call.keys.first().map(|key| key.slot),
                pending: 0,
                time: vec![],
                last_error: None,
            };
            let mut caller = Caller { run, batch, reply };
            let result = act(&mut caller);
            let Caller { run, reply, .. } = caller;
            reply.clear();
            reply.shrink_to(KEPT_CAPACITY);
            let Run { must_restart, supervisor, last_error, .. } = run;
            (result, Aftermath { must_restart, took_time: supervisor.has_ticked(), last_error })
        })
    }

    /// Checks, runs and reports one command.
    #[inline]
    fn execute(&mut self, call: &Call<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        self.admit(call).inspect_err(|refusal| {
            if let Refusal::Error(_) = refusal {
                self.client.laps.count_failure(call.command, true);
            }
        })?;
        let (db, client, started) = (&mut *self.db, &mut *self.client, Instant::now());
        client.show_monitors(call, Source::Script);
        let reply = Reply::new(out, client.protocol);
        let outcome = match call.command.handler {
            Handler::Data(handler) => {
                db.step(client.db, call.request, |db| handler(db, call.args(), reply))
            }
            Handler::Client(handler) => handler(client, call.args(), reply),
            Handler::ClientData(handler) => handler(client, db, call.args(), reply),
            Handler::Waiting(handler) => run_at_once(handler, client, call, reply),
            Handler::Script(_) | Handler::Exec | Handler::Container => Err(NOT_FROM_SCRIPT),
        };
        db.attribute(client, call);
        db.count_command();
        let ended = client.note_ran(call, 1, started, db.config());
        if ended - started > SLOW_COMMAND && !self.supervisor.may_continue() {
            return Err(Refusal::Halt);
        }
        outcome.inspect_err(|_| client.laps.count_failure(call.command, false))?;
        if call.command.name == "time" {
            if self.time.is_empty() {
                self.time.clone_from(out)
            } else {
                out.clone_from(&self.time)
            }
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, call: &Call<'_>) -> Result<(), Refusal> {
        let (command, writes) = (call.command, call.command.has(Flag::Write));
        let has_effects = writes || HAVE_EFFECTS.contains(&command.name);
        let takes_time = matches!(command.handler, Handler::Waiting(_)) && command.has(Flag::Admin);
        let is_excepted = || {
            self.terms.server.scripts.may_debug.load(Relaxed)
                && FOR_DEBUGGING.contains(&command.name)
        };
        if (command.has(Flag::NoScript) || takes_time) && !is_excepted() {
            return Err(NOT_FROM_SCRIPT.into());
        }
        self.client.authorize_scripted(call)?;
        if has_effects && self.invocation.read_only {
            return Err(READ_ONLY.into());
        } else if let Some(refusal) = self.terms.write_refusal.as_ref().filter(|_| writes) {
            return Err(refusal.clone().into());
        } else if command.has(Flag::DenyOom)
            && self.invocation.minds_memory(self.terms)
            // A script that has begun to write is let finish.
            && !self.supervisor.has_written()
        {
            return Err(CommandError::OUT_OF_MEMORY.into());
        }
        self.lock_slots(call)?;
        if has_effects && (!writes || self.db.is_recording()) {
            if self.pending > self.db.config().client_query_buffer_limit {
                return Err(TOO_LARGE.into());
            }
            self.pending += call.request.encoded().len();
        }
        self.may_restart &= !has_effects;
        if writes && !self.supervisor.may_write() { Err(Refusal::Halt) } else { Ok(()) }
    }

    #[inline]
    fn lock_slots(&mut self, call: &Call<'_>) -> Result<(), Refusal> {
        let Some(first) = call.keys.first() else {
            return if call.roams() { self.stray(None) } else { Ok(()) };
        };
        if self.db.config().cluster_enabled {
            self.check_cluster_rules(call, first.slot)?;
        }
        for key in call.keys {
            if self.db.access_to(key.slot).is_none() {
                self.stray(Some(key.slot))?;
            }
            let declared = || self.invocation.args.clone().take(self.invocation.key_count);
            if self.db.access_to(key.slot) != Some(self.terms.access)
                && !lets_script_in(self.db, self.terms.access, (key.slot, call), declared())
            {
                return Err(NOT_LOCAL.into());
            }
        }
        Ok(())
    }

    fn check_cluster_rules(&mut self, call: &Call<'_>, slot: Slot) -> Result<(), CommandError> {
        if call.keys.iter().any(|key| key.slot != slot) {
            return Err(CommandError::general(format_args!(
                "Command '{}' in script attempted to access keys that don't hash to the same slot",
                call.command.name
            )));
        } else if self.home == Some(slot) && self.invocation.key_count > 0 {
            return Ok(());
        }
        let (view, routine) = (self.terms.server.shard.view(), &self.invocation.program.routine);
        let owner = view.topology.owner(slot).ok_or(NOT_SERVED)?;
        let may_cross = routine.flags.is_none() || routine.has(ScriptFlag::AllowCrossSlotKeys);
        if !owner.members.contains(&view.me) || (view.is_replica() && !self.client.accepts_lag) {
            Err(NOT_LOCAL)
        } else if *self.home.get_or_insert(slot) != slot && !may_cross {
            Err(CROSS_SLOT)
        } else {
            Ok(())
        }
    }

    /// Locks a slot that the script did not declare, or with `None` all slots.
    #[cold]
    fn stray(&mut self, slot: Option<Slot>) -> Result<(), Refusal> {
        self.invocation.program.routine.note_stray();
        if self.may_restart && !self.db.is_roamer() {
            self.must_restart = true;
            return Err(Refusal::Halt);
        }
        if self.db.reach(slot, Instant::now() + STRAY_PATIENCE) {
            Ok(())
        } else {
            Err(SLOT_TAKEN.into())
        }
    }
}

/// Runs a command that could wait, for a client that may not.
pub fn run_at_once(
    handler: WaitingHandler,
    client: &mut Client,
    call: &Call<'_>,
    reply: Reply<'_>,
) -> Outcome {
    match handler(client, call.args(), reply).as_mut().poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(NOT_FROM_SCRIPT),
    }
}

fn resolve<'a>(batch: &'a mut Batch, request: &'a [u8]) -> Result<Call<'a>, BadCall> {
    if batch.fill(request).is_err() {
        return Err(BadCall::Unknown);
    }
    batch.call(0, request).map_err(|_| match batch.command(0, request) {
        Some(_) => BadCall::Arity,
        None => BadCall::Unknown,
    })
}

impl Host for Caller<'_, '_> {
    fn call(&mut self, request: &[u8], protocol: Protocol) -> Option<&[u8]> {
        self.reply.clear();
        self.run.client.protocol = protocol;
        let outcome = match resolve(self.batch, request) {
            Ok(call) => {
                let bound = bound_replies(self.reply);
                let outcome = self.run.execute(&call, self.reply);
                if bound.is_exceeded() { outcome.and(Err(REPLY_TOO_LARGE.into())) } else { outcome }
            }
            Err(BadCall::Unknown) => Err(UNKNOWN.into()),
            Err(BadCall::Arity) => Err(ARITY.into()),
        };
        match outcome {
            Ok(()) => {}
            Err(Refusal::Halt) => return None,
            Err(Refusal::Error(error)) => {
                self.reply.clear();
                Reply::new(self.reply, protocol).error(error.text());
                self.run.client.laps.count_error(&error);
                self.run.last_error = Some(error);
            }
        }
        Some(self.reply)
    }

    fn permits(&mut self, request: &[u8]) -> Result<bool, BadCall> {
        resolve(self.batch, request).map(|call| self.run.client.login.allows(&call))
    }

    fn may_continue(&mut self) -> bool {
        self.run.supervisor.may_continue()
    }
}
