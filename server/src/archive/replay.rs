//! Building a keyspace from an archive.
//!
//! An AOF from before Redis 7 holds commands as clients sent them: scripts rather than their effects, and
//! relative deadlines, which count from now as they would in Redis. Redis ignores a command that fails
//! during a load. Here it stops the load, since it may use something that we lack.

use anyhow::{Context as _, anyhow, bail, ensure};
use slotraft_proto::reply::{Protocol, Reply};

use super::{Archive, Piece, TornTail};
use crate::batch::{Batch, Call};
use crate::command::{CommandError, Handler};
use crate::config::Config;
use crate::keyspace::{Context, Db, Journal, Keyspace, Mode, now};
use crate::scripting::{BadCall, Cache, Host, Naming, Program};
use crate::snapshot;

impl Archive {
    /// Fills an empty keyspace that nothing else uses yet. Keys past their deadline are loaded too.
    pub(crate) fn load(
        self,
        keyspace: &Keyspace,
        config: &Config,
    ) -> anyhow::Result<Option<TornTail>> {
        let context = Context { keyspace, config, mode: Mode::Replay, now: now() };
        let (mut replay, mut batch) = (Replay::new(context), Batch::new(usize::MAX));
        let scripts = Cache::default();
        self.read(|piece, _| match piece {
            Piece::Snapshot(reader) => Ok(snapshot::read(context, reader).map(drop)?),
            Piece::Command(request) => {
                let call = resolve(&mut batch, request.encoded())?;
                let outcome = match (call.command.handler, call.command.name) {
                    // Only whole transactions get here, and nobody can see one half done.
                    (_, "multi" | "exec" | "script|flush") => Ok(()),
                    (_, "script|load") => {
                        Ok(scripts.load(call.args().bytes()?, config.lua_memory_limit).map(drop)?)
                    }
                    (Handler::Script(naming), _) => replay.run_script(&call, naming, &scripts),
                    _ => replay.run(&call, Protocol::Resp2).and_then(|outcome| Ok(outcome?)),
                };
                outcome.with_context(|| format!("{} failed", call.command.name.to_uppercase()))
            }
        })
    }
}

fn resolve<'a>(batch: &'a mut Batch, request: &'a [u8]) -> anyhow::Result<Call<'a>> {
    batch.fill(request)?;
    batch.call(0, request).map_err(|error| anyhow!("a command that slotraft lacks: {error}"))
}

struct Replay<'a> {
    context: Context<'a>,
    db: usize,
    journal: Journal,
    reply: Vec<u8>,
}

impl<'a> Replay<'a> {
    fn new(context: Context<'a>) -> Replay<'a> {
        Replay { context, db: 0, journal: Journal::default(), reply: vec![] }
    }

    /// The outer error says that it cannot run here, and the inner one is its reply.
    fn run(
        &mut self,
        call: &Call<'_>,
        protocol: Protocol,
    ) -> anyhow::Result<Result<(), CommandError>> {
        self.reply.clear();
        let (keyspace, reply) = (self.context.keyspace, Reply::new(&mut self.reply, protocol));
        let outcome = match (call.command.handler, call.command.name) {
            (Handler::Data(handler), _) => {
                let locks = keyspace.lock_keys(call.keys);
                let mut db = Db::new(self.context, locks, self.db, &mut self.journal);
                db.silence();
                handler(&mut db, call.args(), reply)
            }
            (_, "select") => {
                let db = call.args().integer()?;
                self.db = usize::try_from(db)?;
                ensure!(self.db < keyspace.databases(), "database {db} is beyond `databases`");
                Ok(reply.ok())
            }
            (_, "publish" | "spublish") => Ok(reply.integer(0)),
            (_, name) => bail!("'{name}' is not a command on data"),
        };
        Ok(outcome.map(drop))
    }

    fn run_script(&mut self, call: &Call<'_>, naming: Naming, cache: &Cache) -> anyhow::Result<()> {
        let (mut args, limit) = (call.args(), self.context.config.lua_memory_limit);
        let (name, key_count) = (args.bytes()?, usize::try_from(args.integer()?)?);
        ensure!(key_count <= args.len(), "it has more keys than arguments");
        let program = match naming {
            Naming::Source => Program::of_source(name, cache, limit),
            Naming::Digest => Program::of_digest(name, cache, limit),
            Naming::Function => {
                Program::of_function(name, || self.context.keyspace.libraries(), limit)
            }
        }?;
        let (db, batch) = (self.db, Batch::new(usize::MAX));
        let (mut script, mut reply) = (Script { replay: self, batch, failure: None }, vec![]);
        let ran = program.run(&mut script, (key_count, args), limit, Protocol::Resp2, &mut reply);
        if let Some(failure) = script.failure {
            return Err(failure);
        } else if let Err(error) = ran {
            // Redis logged a script that failed after it had written.
            tracing::warn!("A script in the AOF ended in an error, and its writes stay: {error}");
        }
        self.db = db;
        Ok(())
    }
}

struct Script<'a, 'keyspace> {
    replay: &'a mut Replay<'keyspace>,
    batch: Batch,
    failure: Option<anyhow::Error>,
}

impl Host for Script<'_, '_> {
    fn call(&mut self, request: &[u8], protocol: Protocol) -> Option<&[u8]> {
        match resolve(&mut self.batch, request).and_then(|call| self.replay.run(&call, protocol)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                self.replay.reply.clear();
                Reply::new(&mut self.replay.reply, protocol).error(error.text());
            }
            Err(failure) => self.failure = Some(failure),
        }
        self.failure.is_none().then_some(&self.replay.reply)
    }

    fn permits(&mut self, _: &[u8]) -> Result<bool, BadCall> {
        Ok(true)
    }

    fn may_continue(&mut self) -> bool {
        true
    }
}
