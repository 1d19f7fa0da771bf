//! Queueing commands after `MULTI`, and running them for `EXEC`.
//!
//! `EXEC` locks the slots of every queued and watched key at once, and logs all effects as one entry, so a
//! transaction is atomic here, on replicas and across a failover. Commands that take time and touch no key,
//! such as `CONFIG SET`, run after the slots are unlocked, and their replies are put in their places.

use std::time::{Duration, Instant};

use super::dispatch::{Deferred, Round, Stop};
use super::script;
use crate::batch::Call;
use crate::client::Client;
use crate::command::{CommandError, Flag, Handler, Reply};
use crate::diagnostics::Source;
use crate::keyspace::{Db, now};
use crate::transaction::{Transaction, Watches};

/// The commands that act at once, even after `MULTI`.
const NOT_QUEUED: [&str; 6] = ["exec", "discard", "multi", "watch", "quit", "reset"];

const DOOMED: CommandError =
    CommandError::fixed("EXECABORT Transaction discarded because of previous errors.");
const NOT_ALLOWED: CommandError =
    CommandError::fixed("ERR Command not allowed inside a transaction");
const TOO_LARGE: CommandError =
    CommandError::fixed("ERR the transaction exceeds client-query-buffer-limit");

pub(super) fn is_queued(call: &Call<'_>) -> bool {
    !NOT_QUEUED.contains(&call.command.name)
}

/// Later commands may run the script that this loads, or depend on the time that it takes.
fn keeps_its_turn(call: &Call<'_>) -> bool {
    let name = call.command.name;
    name.starts_with("script|") || (name == "debug" && call.args().keyword("SLEEP"))
}

impl Round<'_> {
    #[inline(never)]
    pub(super) fn queue(
        &mut self,
        client: &mut Client,
        call: &Call<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        if call.command.has(Flag::NoMulti) {
            return Err(NOT_ALLOWED.into());
        } else if matches!(call.command.handler, Handler::Data(_)) || !call.keys.is_empty() {
            // Clients expect a redirect now, not only from `EXEC`.
            self.check_memory(client, call)?;
            self.check_route(client, call)?;
        }
        let transaction = client.transaction.as_mut().expect("only a transaction queues");
        if transaction.size > self.config.client_query_buffer_limit {
            return Err(TOO_LARGE.into());
        }
        transaction.push(call.into());
        Reply::new(out, client.protocol).status("QUEUED");
        Ok(())
    }

    #[inline(never)]
    pub(super) fn exec(&mut self, client: &mut Client, out: &mut Vec<u8>) -> Result<(), Stop> {
        let mut transaction =
            client.transaction.take().ok_or(CommandError::fixed("ERR EXEC without MULTI"))?;
        let watches = client.watches.take();
        client.may_wait = false;
        let outcome = self.run_all(client, &transaction, watches.as_ref(), out);
        client.may_wait = true;
        if let Err(Stop::Contended | Stop::Unavailable(_)) = outcome {
            transaction.executing = true;
            (client.transaction, client.watches) = (Some(transaction), watches);
        }
        self.serve_waiters();
        outcome
    }

    fn run_all(
        &mut self,
        client: &mut Client,
        transaction: &Transaction,
        watches: Option<&Watches>,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        let (keyspace, start) = (&*self.server.keyspace, out.len());
        if transaction.doomed {
            return Err(DOOMED.into());
        }
        self.check_one_slot(&transaction.keys)?;
        let fits = self.check_memory_for_all(transaction)?;
        let watched = watches.into_iter().flat_map(Watches::locations);
        let keys = Vec::from_iter(transaction.keys.iter().copied().chain(watched));
        let (scripts_roam, is_full) = self.prepare_scripts(transaction)?;
        let locks = match transaction.roams {
            true => keyspace.try_lock_all(),
            _ if scripts_roam => keyspace.try_lock_as_roamer(&keys),
            false => keyspace.try_lock(&keys),
        };
        let (mut locks, calls) = (locks.ok_or(Stop::Contended)?, transaction.calls.iter());
        let access =
            self.pass(client, locks.access_to(&keys), &mut locks, calls.map(|it| it.borrow()))?;
        let context = match self
            .admit(client, access, &keys, transaction.writes)
            .and_then(|context| Ok(fits.map(|()| context)?))
        {
            Err(Stop::Failed(cause)) => {
                return Err(CommandError::new(format!(
                    "EXECABORT Transaction discarded because of: {cause}"
                ))
                .into());
            }
            admitted => admitted?,
        };
        let terms = self.script_terms(client, locks.access_to(&keys), is_full);
        let mut db = Db::new(context, locks, 0, self.journal);
        watches.inspect(|watches| watches.expire(&mut db));
        let mut deferred = vec![];
        if watches.is_some_and(Watches::have_changed) {
            Reply::new(out, client.protocol).null_array();
        } else {
            Reply::new(out, client.protocol).array_header(transaction.calls.len());
            let (config, begun) = (self.config, Instant::now());
            let mut started = begun;
            db.transaction(|db| {
                for owned in &transaction.calls {
                    let (call, mark) = (owned.borrow(), out.len());
                    let reply = Reply::new(out, client.protocol);
                    if let Err(refusal) = client.authorize_queued(&call) {
                        client.note_error(&call, &refusal);
                        reply.error(refusal.text());
                        continue;
                    }
                    let outcome = match call.command.handler {
                        Handler::Data(handler) => {
                            db.step(client.db, call.request, |db| handler(db, call.args(), reply))
                        }
                        Handler::Client(handler) => handler(client, call.args(), reply),
                        Handler::Script(naming) => {
                            script::run_queued(db, client, &terms, (&call, naming), out)
                        }
                        Handler::Waiting(handler) if keeps_its_turn(&call) => {
                            script::run_at_once(handler, client, &call, reply)
                        }
                        Handler::ClientData(handler) => handler(client, db, call.args(), reply),
                        _ => {
                            deferred.push((mark - start, owned.clone()));
                            continue;
                        }
                    };
                    db.attribute(client, &call);
                    client.show_monitors(&call, Source::Client);
                    started = client.note_ran(&call, 1, started, config);
                    if let Err(error) = outcome {
                        client.note_error(&call, &error);
                        out.truncate(mark);
                        Reply::new(out, client.protocol).error(error.text());
                    }
                }
            });
            // Waiting clients must not be served a key that has expired meanwhile.
            if started - begun >= Duration::from_millis(1) {
                self.now = now();
            }
        }
        let logged = db.finish(b"");
        drop(db);
        self.note_logged(client, logged);
        self.journal.tally.commands += transaction.calls.len() as u64;
        match deferred.is_empty() {
            true => Ok(()),
            false => Err(Stop::Waits(Box::new(Deferred {
                calls: deferred,
                frame: Some(out.split_off(start)),
            }))),
        }
    }
}
