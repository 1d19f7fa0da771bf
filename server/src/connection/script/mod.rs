//! Running a script: find it, lock its slots, run it, and log its effects as one entry.
//!
//! A script holds every slot that it touches until it ends, which makes it atomic. It starts with those of
//! its declared keys, but may name others as it goes, and its writes cannot be undone. So two scripts that
//! had each written and then wanted the other's slot could not both go on. To keep that from arising:
//!
//! - A script runs as the node's one *roamer*, which may wait for any slot. Whoever holds that slot is
//!   either running or gives up waiting, so the roamer always gets it.
//! - Only under `lua-trust-after`, a script that has run that often and never left its declared slots is
//!   *trusted*, and runs beside others. If it leaves them after all, it is never trusted again. This time it
//!   starts over as the roamer or, if it has written, takes the slot once that or the roamer's place is free.
//! - If neither comes free, the roamer is waiting for this script. Its command then fails.

mod calls;

use std::rc::Rc;

use slotraft_cluster::Access;

use super::dispatch::{Round, Stop};
use crate::batch::Call;
use crate::client::Client;
use crate::command::{Args, CommandError, Flag, Handler, Outcome, Reply};
use crate::config::Config;
use crate::diagnostics::Source;
use crate::keyspace::{Db, now};
use crate::scripting::{Digest, NO_SCRIPT, Naming, Program, ScriptFlag};
use crate::server::Server;
use crate::transaction::Transaction;
use calls::Run;

pub(super) use calls::run_at_once;

const NOT_IN_CLUSTER: CommandError =
    CommandError::fixed("ERR Can not run script on cluster, 'no-cluster' flag is set.");
const NOT_READ_ONLY: CommandError =
    CommandError::fixed("ERR Can not execute a script with write flag using *_ro command.");

/// A script that is ready to run, and what it was called with.
struct Invocation<'a> {
    call: &'a Call<'a>,
    program: Rc<Program>,
    key_count: usize,
    /// The keys, and then the other arguments.
    args: Args<'a>,
    read_only: bool,
}

/// The circumstances that a script's commands run in.
pub(super) struct Terms<'a> {
    server: &'a Server,
    /// What its slots allow. A slot that allows something else belongs to another shard.
    access: Access,
    write_refusal: Option<CommandError>,
    /// Whether memory was beyond `maxmemory` at the start.
    is_full: bool,
}

/// How a run ended, besides its reply.
struct Aftermath {
    must_restart: bool,
    took_time: bool,
    last_error: Option<CommandError>,
}

impl<'a> Invocation<'a> {
    /// Checks in Redis's order.
    #[inline]
    fn of(
        call: &'a Call<'a>,
        naming: Naming,
        server: &Server,
        config: &Config,
    ) -> Result<Self, CommandError> {
        let (cache, limit, mut args) =
            (&server.scripts.cache, config.lua_memory_limit, call.args());
        let name = args.bytes()?;
        let (program, key_count) = match naming {
            Naming::Function => {
                let program = Program::of_function(name, || server.keyspace.libraries(), limit)?;
                let count =
                    args.integer().or(Err(CommandError::fixed("ERR Bad number of keys provided")));
                (program, checked_key_count(count?, &args)?)
            }
            Naming::Digest if name.len() != size_of::<Digest>() => return Err(NO_SCRIPT),
            Naming::Digest | Naming::Source => {
                let count = checked_key_count(args.integer()?, &args)?;
                let find =
                    if naming == Naming::Digest { Program::of_digest } else { Program::of_source };
                (find(name, cache, limit)?, count)
            }
        };
        let read_only = program.routine.has(ScriptFlag::NoWrites);
        let invocation = Invocation { call, program, key_count, args, read_only };
        if config.cluster_enabled && invocation.program.routine.has(ScriptFlag::NoCluster) {
            Err(NOT_IN_CLUSTER)
        } else if !call.command.has(Flag::ReadOnly) {
            Ok(invocation)
        } else if invocation.declares_writes() {
            Err(NOT_READ_ONLY)
        } else {
            Ok(Invocation { read_only: true, ..invocation })
        }
    }

    /// Such a script is routed and refused as a write is. One without flags only when it does write.
    fn declares_writes(&self) -> bool {
        self.program.routine.flags.is_some() && !self.read_only
    }

    fn minds_memory(&self, terms: &Terms<'_>) -> bool {
        terms.is_full && !self.program.routine.has(ScriptFlag::AllowOom)
    }

    fn under(self, terms: &Terms<'_>) -> Result<Self, CommandError> {
        match &terms.write_refusal {
            _ if !self.declares_writes() => Ok(self),
            Some(refusal) => Err(refusal.clone()),
            None if self.minds_memory(terms) => Err(CommandError::OUT_OF_MEMORY),
            None => Ok(self),
        }
    }

    fn is_trusted(&self, config: &Config) -> bool {
        self.program.routine.is_trusted(config.lua_trust_after)
    }

    /// Writes its reply, also if that is an error.
    #[inline]
    fn run(
        &self,
        db: &mut Db<'_>,
        client: &mut Client,
        terms: &Terms<'_>,
        may_restart: bool,
        out: &mut Vec<u8>,
    ) -> Aftermath {
        client.show_monitors(self.call, Source::Invoker);
        let (limit, start) = (db.config().lua_memory_limit, out.len());
        let (saved, protocol) =
            ((client.db, client.accepts_lag, client.asking, client.may_wait), client.protocol);
        (client.may_wait, client.in_script) = (false, true);
        db.set_in_script(true);
        let (outcome, aftermath) = Run::with(db, client, terms, self, may_restart, |run| {
            self.program.run(run, (self.key_count, self.args.clone()), limit, protocol, out)
        });
        db.set_in_script(false);
        (client.db, client.accepts_lag, client.asking, client.may_wait) = saved;
        (client.protocol, client.in_script) = (protocol, false);
        if let Err(error) = outcome {
            out.truncate(start);
            Reply::new(out, protocol).error(error.text());
        }
        if aftermath.must_restart {
            out.truncate(start);
        } else if let Some(error) = out[start..].strip_prefix(b"-") {
            self.count_failure(client, error, &aftermath);
        }
        aftermath
    }

    /// An error that the script passes on from one of its commands has been counted already.
    #[cold]
    fn count_failure(&self, client: &mut Client, error: &[u8], aftermath: &Aftermath) {
        client.laps.count_failure(self.call.command, false);
        if aftermath
            .last_error
            .as_ref()
            .is_none_or(|last| !error.starts_with(last.text().as_bytes()))
        {
            let error = String::from_utf8_lossy(error.trim_ascii_end());
            client.laps.count_error(&CommandError::new(error.into()));
        }
    }
}

fn checked_key_count(count: i64, rest: &Args<'_>) -> Result<usize, CommandError> {
    match usize::try_from(count) {
        Ok(count) if count <= rest.len() => Ok(count),
        Ok(_) => {
            Err(CommandError::fixed("ERR Number of keys can't be greater than number of args"))
        }
        Err(_) => Err(CommandError::fixed("ERR Number of keys can't be negative")),
    }
}

impl<'a> Round<'a> {
    pub(super) fn run_script(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        naming: Naming,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        self.check_one_slot(call.keys)?;
        let (keyspace, config) = (&*self.server.keyspace, self.config);
        // Its error comes second to a redirect: the right node may know a script that this one does not.
        let invocation = Invocation::of(call, naming, self.server, config);
        let is = |test: &dyn Fn(&Invocation<'_>) -> bool| invocation.as_ref().is_ok_and(test);
        let is_full =
            is(&|it| !it.read_only) && self.is_out_of_memory(call.request.encoded().len())?;
        let locks = match is(&|it| !it.is_trusted(config)) {
            true => keyspace.try_lock_as_roamer(call.keys),
            false => keyspace.try_lock(call.keys),
        };
        let mut locks = locks.ok_or(Stop::Contended)?;
        if naming == Naming::Function && is(&|it| it.program.routine.is_retired()) {
            return Err(Stop::Contended);
        }
        let access = self.pass(client, locks.access_to(call.keys), &mut locks, [*call])?;
        let context = self.admit(client, access, call.keys, is(&|it| it.declares_writes()))?;
        let terms = self.script_terms(client, access, is_full);
        let mut db = Db::new(context, locks, 0, self.journal);
        let ran = invocation.and_then(|it| it.under(&terms)).map(|invocation| {
            let aftermath = db.transaction(|db| invocation.run(db, client, &terms, true, out));
            invocation.program.routine.note_run(config.lua_trust_after);
            aftermath
        });
        let logged = db.finish(b"");
        drop(db);
        self.note_logged(client, logged);
        let Aftermath { must_restart, took_time, .. } = ran?;
        if took_time {
            self.now = now();
        }
        self.serve_waiters();
        if must_restart { Err(Stop::Contended) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn script_terms(&self, client: &Client, access: Access, is_full: bool) -> Terms<'a> {
        let write_refusal = match self.admit(client, access, &[], true) {
            Err(Stop::Failed(refusal)) => Some(refusal),
            _ => None,
        };
        Terms { server: self.server, access, write_refusal, is_full }
    }

    /// Says whether a transaction's scripts need it to be the roamer, and whether they find memory full.
    pub(super) fn prepare_scripts(
        &mut self,
        transaction: &Transaction,
    ) -> Result<(bool, bool), Stop> {
        let (mut has_scripts, mut roams) = (false, false);
        for call in &transaction.calls {
            if let (Handler::Script(naming), false) = (call.command.handler, roams) {
                let call = call.borrow();
                let invocation = Invocation::of(&call, naming, self.server, self.config);
                (has_scripts, roams) =
                    (true, !invocation.is_ok_and(|it| it.is_trusted(self.config)));
            }
        }
        Ok((roams, has_scripts && self.is_out_of_memory(transaction.size)?))
    }

    /// While a script is overdue, only what can end it is served.
    #[cold]
    pub(super) fn refuse_if_busy(&self, client: &mut Client, call: &Call<'_>) -> Result<(), Stop> {
        let Some(script) = self.server.scripts.slow.oldest() else { return Ok(()) };
        let (busy, mut args) = (script.routine.kind.busy(), call.args());
        let is_allowed = match call.command.name {
            "shutdown" => args.any(|arg| arg.eq_ignore_ascii_case(b"NOSAVE")),
            _ => call.command.has(Flag::AllowBusy),
        };
        match call.command.handler {
            _ if is_allowed => Ok(()),
            Handler::Exec => {
                client.end_transaction();
                Err(CommandError::new(format!(
                    "EXECABORT Transaction discarded because of: {busy}"
                ))
                .into())
            }
            _ => Err(busy.into()),
        }
    }
}

/// Runs a script as part of a transaction, which holds its declared slots and logs its effects.
pub(super) fn run_queued(
    db: &mut Db<'_>,
    client: &mut Client,
    terms: &Terms<'_>,
    (call, naming): (&Call<'_>, Naming),
    out: &mut Vec<u8>,
) -> Outcome {
    let invocation = Invocation::of(call, naming, terms.server, db.config())?.under(terms)?;
    invocation.run(db, client, terms, false, out);
    Ok(Reply::new(out, client.protocol).nothing())
}
