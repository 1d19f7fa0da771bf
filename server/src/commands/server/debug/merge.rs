//! `DEBUG RELOAD` with `NOSAVE` or `NOFLUSH`. That changes the data, so unlike a plain reload it is
//! performed as one transaction of commands, which reaches the log and any follower.

use std::fs::File;

use slotraft_cluster::{Access, Tenure};
use slotraft_proto::rdb::{Item, Reader, payload};
use slotraft_proto::reply::{Protocol, Reply};
use slotraft_proto::request::OwnedRequest;

use crate::command::{self, Args, CommandError, Handler};
use crate::keyspace::{Context, Db, Journal, Mode, now};
use crate::server::Server;

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub no_save: bool,
    pub no_flush: bool,
    /// What the file holds replaces what has the same name, which is otherwise an error.
    pub merge: bool,
}

impl Options {
    pub fn parse(mut args: Args<'_>) -> Result<Options, CommandError> {
        let mut options = Options::default();
        while !args.is_empty() {
            if !(args.flag("NOSAVE", &mut options.no_save)
                || args.flag("NOFLUSH", &mut options.no_flush)
                || args.flag("MERGE", &mut options.merge))
            {
                return Err(CommandError::fixed(
                    "ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options.",
                ));
            }
        }
        Ok(options)
    }
}

pub(super) fn load(server: &Server, tenure: &Tenure, options: Options) -> anyhow::Result<()> {
    let (keyspace, config) = (&*server.keyspace, server.settings.current());
    let commands = commands_for(File::open(config.snapshot_path())?, options)?;
    let fits = commands.iter().all(|(index, _)| *index < keyspace.databases());
    anyhow::ensure!(fits, "it has a database beyond `databases`");
    let (locks, mut journal) = (keyspace.lock_all(), Journal::default());
    let is_alone = !config.has_peers() && locks.access() == Access::Primary(tenure.epoch());
    anyhow::ensure!(is_alone, "only a lone server that takes writes can do that");
    let mode = Mode::Primary(&server.shard);
    let context = Context { keyspace, config: &config, mode, now: now() };
    let mut db = Db::new(context, locks, 0, &mut journal);
    let outcome = db.transaction(|db| {
        commands.iter().try_for_each(|(index, request)| {
            let (request, mut discarded) = (request.borrow(), vec![]);
            let (command, first_arg) = command::resolve(request)?;
            let Handler::Data(handler) = command.handler else { unreachable!("each is on data") };
            let (args, reply) =
                (Args::new(request, first_arg), Reply::new(&mut discarded, Protocol::Resp2));
            db.step(*index, request, |db| handler(db, args, reply)).map(drop)
        })
    });
    db.finish(b"");
    drop(db);
    crate::blocking::serve_waiters(context, Some(&server.shard.tenure()), &mut journal);
    Ok(outcome?)
}

/// Each with its database.
fn commands_for(mut file: File, options: Options) -> anyhow::Result<Vec<(usize, OwnedRequest)>> {
    let mut commands = vec![];
    if !options.no_flush {
        let flushes = [["FLUSHALL", "SYNC"], ["FUNCTION", "FLUSH"]];
        commands.extend(flushes.map(|words| (0, OwnedRequest::new(&words))));
    }
    let replace: &[&[u8]] = if options.merge { &[b"REPLACE"] } else { &[] };
    let mut reader = Reader::new(&mut file)?;
    while let Some(item) = reader.next_item()? {
        commands.push(match item {
            Item::Aux { .. } => continue,
            Item::Library(code) => {
                (0, OwnedRequest::new(&[&[&b"FUNCTION"[..], b"LOAD"], replace, &[code]].concat()))
            }
            Item::Record(record, source) => {
                let mut value = vec![];
                payload::copy(record.value_type, source, &mut value)?;
                let deadline = record.deadline.map_or(0, |it| it.0).to_string();
                let words = [b"RESTORE", record.key, deadline.as_bytes(), &value, b"ABSTTL"];
                (record.db, OwnedRequest::new(&[&words, replace].concat()))
            }
        });
    }
    Ok(commands)
}
