//! Performing what a source sends. Commands run as in replay, where no deadline counts, since the source
//! sends each expiry. Their effects are logged as a client's would be.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use slotraft_cluster::{Access, Tenure};
use slotraft_proto::rdb::{Item, Reader, ValueType};
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::request::OwnedRequest;

use super::Change;
use crate::batch::OwnedCall;
use crate::blocking::serve_waiters;
use crate::command::{self, Handler};
use crate::config::Config;
use crate::keyspace::{Context, Db, Journal, Location, Mode, now};
use crate::pubsub::{Kind, Post};
use crate::scripting::{Libraries, Library, Patience};
use crate::server::Server;
use crate::stats::Meter;
use crate::transaction::Transaction;
use crate::types;

pub(super) struct Applier {
    server: Arc<Server>,
    journal: Journal,
    meter: Arc<Meter>,
}

/// A change whose commands are all known.
#[derive(Default)]
pub(super) struct Plan {
    transaction: Transaction,
    /// The database of each of its calls.
    databases: Vec<usize>,
}

impl Plan {
    pub fn of(change: Change, config: &Config) -> anyhow::Result<Plan> {
        let mut plan = Plan::default();
        for (db, request) in change.commands {
            let (command, first_arg) = command::resolve(request.borrow())
                .map_err(|_| anyhow!("it sent {}, which slotraft lacks", name_of(&request)))?;
            match (command.handler, command.name) {
                (Handler::Data(_), _) | (_, "publish" | "spublish") => {}
                // Redis before 7 passes its script cache on.
                (_, "script|load" | "script|flush") => continue,
                _ => bail!("it sent {}, which is not a change of data", name_of(&request)),
            }
            ensure!(
                db < config.databases,
                "it wrote to database {db}, which is beyond `databases`"
            );
            let places = command.keys.iter().flat_map(|spec| spec.positions(request.borrow()));
            let keys = places.filter_map(|at| request.borrow().arg(at)).map(Location::of).collect();
            plan.transaction.push(OwnedCall { command, request, first_arg, keys });
            plan.databases.push(db);
        }
        Ok(plan)
    }
}

fn name_of(request: &OwnedRequest) -> String {
    format!("{:.40}", request.borrow().name().to_ascii_uppercase().escape_ascii().to_string())
}

impl Applier {
    pub fn new(server: Arc<Server>) -> Applier {
        let mut journal = Journal::default();
        journal.logs_replay = true;
        Applier { meter: server.stats.new_meter(), server, journal }
    }

    /// Returns false, with nothing done, while the slots are closed or once `tenure` is over. Have the log
    /// sealed afterwards.
    pub fn apply(&mut self, plan: &Plan, tenure: &Tenure, config: &Config) -> anyhow::Result<bool> {
        let (keyspace, Transaction { calls, keys, roams, .. }) =
            (&*self.server.keyspace, &plan.transaction);
        let locks = match *roams && calls.len() > 1 {
            true => keyspace.lock_all(),
            false => keyspace.lock_keys(keys),
        };
        if locks.access() != Access::Replica || tenure.is_over() {
            return Ok(false);
        }
        let context = Context { keyspace, config, mode: Mode::Replay, now: now() };
        let mut db = Db::new(context, locks, 0, &mut self.journal);
        let run_all = |db: &mut Db<'_>| {
            calls.iter().zip(&plan.databases).try_for_each(|(call, &index)| run(db, index, call))
        };
        let outcome = if calls.len() > 1 { db.transaction(run_all) } else { run_all(&mut db) };
        // Also after a failure, so that the log holds whatever the data does.
        db.finish_in(&self.server.shard, b"");
        drop(db);
        if !self.journal.ready.is_empty() {
            serve_waiters(context, None, &mut self.journal);
        }
        self.journal.tally.commands += calls.len() as u64;
        outcome.map(|()| true)
    }

    pub fn seal(&mut self) {
        self.meter.absorb(&mut self.journal.tally);
        self.server.shard.seal();
    }
}

fn run(db: &mut Db<'_>, index: usize, owned: &OwnedCall) -> anyhow::Result<()> {
    let call = owned.borrow();
    let Handler::Data(handler) = call.command.handler else {
        let kind = if call.command.name == "publish" { Kind::Channel } else { Kind::Shard };
        let mut args = call.args();
        db.post(Post::Published(kind), args.bytes()?, args.bytes()?);
        return Ok(());
    };
    let mut discarded = vec![];
    let reply = Reply::new(&mut discarded, Protocol::Resp2);
    let outcome = db.step(index, call.request, |db| handler(db, call.args(), reply));
    outcome.map(drop).with_context(|| format!("its {} failed here", name_of(&owned.request)))
}

/// Reads a snapshot as loading it would, and keeps nothing.
pub(super) fn check_snapshot(input: &mut dyn Read, config: &Config) -> anyhow::Result<()> {
    let (mut reader, mut libraries, mut string) =
        (Reader::new(input)?, Libraries::default(), vec![]);
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Record(record, source) => {
                let db = record.db;
                ensure!(db < config.databases, "its database {db} is beyond `databases`");
                let read = match record.value_type {
                    ValueType::STRING => source.string(&mut string),
                    other => types::load(other, source, config).map(drop),
                };
                let shown = || record.key[..record.key.len().min(200)].escape_ascii();
                read.with_context(|| format!("its key \"{}\"", shown()))?;
            }
            Item::Library(code) => {
                let library = Library::new(code, Patience::AMPLE);
                library.and_then(|it| libraries.add(it.into())).context("a function library")?;
            }
            _ => {}
        }
    }
    Ok(())
}
