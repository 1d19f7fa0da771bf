//! `MIGRATE`. Its keys are frozen while they travel, so it is as atomic as in Redis and stalls no others.
//!
//! Within an open move they go over the bus, where an unknown outcome is undone. Anywhere else they go to
//! the client port as `RESTORE` commands, and an unknown outcome may leave a copy on both sides.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use slotraft_cluster::moves::{Fault, Intent, Part, Ticket, Verdict};
use slotraft_cluster::{Access, Offset, ShardId, Tenure, View};
use slotraft_proto::number::parse_i64;
use slotraft_proto::request::{self, Request};
use slotraft_proto::slot::Slot;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::remote::{self, Remote};
use crate::client::Client;
use crate::command::*;
use crate::contact;
use crate::keyspace::{Context, Db, Event, Journal, Location, Locks, Mode, now};
use crate::migrate::{dump, write_restore};
use crate::server::Server;
use crate::table::Entry;
use crate::transaction::Watches;
use crate::value::ValueRef;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const CONTENDED_PAUSE: Duration = Duration::from_millis(1);
/// How long, and how often, it looks for a move that another node may have heard of first.
const NEWS_PATIENCE: Duration = Duration::from_secs(1);
const NEWS_PAUSE: Duration = Duration::from_millis(10);
/// The worker's other clients move to another thread while a value with more parts is dumped.
const MANY_PARTS: usize = 1024;

const KEY_AND_KEYS: CommandError = CommandError::fixed(
    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
);
const INTERRUPTED: CommandError =
    CommandError::fixed("TRYAGAIN The keys or their slot changed while MIGRATE was running");

const IN_SCRIPT: CommandError =
    CommandError::fixed("ERR MIGRATE cannot be called from a script, which must not wait");

const USES: &[KeyUse] = &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete];
const LIST_USES: &[KeyUse] = &[KeyUse::Rw, KeyUse::Access, KeyUse::Delete, KeyUse::Incomplete];

pub const MIGRATE: Command = Command::waiting("migrate", migrate)
    .summary("Moves keys to another server, and deletes them here once it has them.")
    .since("2.6.0")
    .arity(Arity::AtLeast(6))
    .flags(&[Flag::Write])
    .acl(&[Acl::Keyspace, Acl::Dangerous])
    .keys(&[
        KeySpec::maybe_at(3, |request| if listed(request).is_some() { 0..0 } else { 3..4 }, USES),
        KeySpec::rest_after("KEYS", |request| listed(request).unwrap_or(0..0), LIST_USES),
    ])
    .tips(&["nondeterministic_output"])
    .args(&[
        Arg::string("host"),
        Arg::integer("port"),
        Arg::key("key"),
        Arg::integer("destination-db"),
        Arg::integer("timeout"),
        Arg::token("COPY").optional(),
        Arg::token("REPLACE").optional(),
        Arg::one_of(
            "authentication",
            &[
                Arg::string("password").after("AUTH"),
                Arg::block("auth2", &[Arg::string("username"), Arg::string("password")])
                    .after("AUTH2"),
            ],
        )
        .optional(),
        Arg::key("keys").after("KEYS").optional().multiple(),
    ]);

pub(super) struct Options<'a> {
    pub host: &'a [u8],
    pub port: &'a [u8],
    pub db: i64,
    pub timeout: Duration,
    /// The arguments of `AUTH`.
    pub credentials: Vec<&'a [u8]>,
    copy: bool,
    replace: bool,
    /// Which arguments are the keys.
    keys: Range<usize>,
}

fn parse(request: Request<'_>) -> Result<Options<'_>, CommandError> {
    let mut args = Args::new(request, 1);
    let (host, port, key) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (db, millis) = (args.integer(), args.integer());
    let (mut copy, mut replace, mut credentials, mut keys) = (false, false, vec![], 3..4);
    while !args.is_empty() {
        if args.keyword("AUTH") {
            credentials = vec![args.bytes()?];
        } else if args.keyword("AUTH2") {
            credentials = vec![args.bytes()?, args.bytes()?];
        } else if args.keyword("KEYS") {
            key.is_empty().then_some(()).ok_or(KEY_AND_KEYS)?;
            keys = request.arg_count() - args.len()..request.arg_count();
            break;
        } else if !args.flag("COPY", &mut copy) && !args.flag("REPLACE", &mut replace) {
            return Err(CommandError::SYNTAX);
        }
    }
    let millis = u64::try_from(millis?).ok().filter(|&millis| millis > 0);
    let timeout = millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    Ok(Options { host, port, db: db?, timeout, credentials, copy, replace, keys })
}

/// Where the keys of the `KEYS` option are.
fn listed(request: Request<'_>) -> Option<Range<usize>> {
    parse(request).ok().map(|options| options.keys).filter(|keys| keys.start > 3)
}

fn migrate<'a>(client: &'a mut Client, args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (request, server) = (args.request(), &*client.server);
        let options = parse(request)?;
        if client.in_script {
            return Err(IN_SCRIPT);
        }
        let mut seen = BTreeSet::new();
        let names = options.keys.clone().filter_map(|position| request.arg(position));
        let names = Vec::from_iter(names.filter(|&name| seen.insert(name)));
        let tenure = server.shard.tenure();
        let job = Job { server, tenure: &tenure, db: client.db, names, options };
        if job.names.is_empty() {
            return Ok(reply.status("NOKEY"));
        }
        // Keys must not leave with a write that could still be lost, and nor must the reply.
        let outcome = match job.open_move().await? {
            Some(route) => job.within_move(route).await,
            None => job.to_any_server(&mut client.remote).await,
        };
        client.last_write = job.commit(server.shard.end()).await?;
        Ok(reply.status(if outcome? { "OK" } else { "NOKEY" }))
    })
}

struct Job<'a> {
    server: &'a Server,
    tenure: &'a Tenure,
    db: usize,
    names: Vec<&'a [u8]>,
    options: Options<'a>,
}

/// Keys that are thawed when this is dropped, unless someone else has taken them over.
struct Frozen<'a> {
    server: &'a Server,
    keys: Vec<Bytes>,
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        for key in self.keys.chunks(1) {
            let mut held = self.server.keyspace.lock(Slot::of_key(&key[0]));
            held.door.thaw(key);
            self.server.keyspace.follow_door(&mut held);
        }
    }
}

impl Job<'_> {
    /// The open move that the keys belong to. They may go nowhere else, or they could not be found.
    ///
    /// Nor do they go to another shard without one. Its primary may know of a move before this node does,
    /// and would take copies that nothing undoes.
    async fn open_move(&self) -> Result<Option<(Ticket, Slot)>, CommandError> {
        let slot = Slot::of_key(self.names[0]);
        let deadline = Instant::now() + self.options.timeout.min(NEWS_PATIENCE);
        let refuse =
            |state| Err(CommandError::general(format_args!("Hash slot {slot} is {state}")));
        loop {
            let part = self.with_keys(|db| Ok(db.slot(slot).door.part())).await?;
            let view = self.server.shard.view();
            match (part, self.destination(&view).await) {
                (Part::Migrating(ticket), shard) => {
                    let target = view.topology.moves.open_on(slot).ok_or(INTERRUPTED)?.target.shard;
                    return match self.options.db {
                        _ if shard != Some(target) => refuse("migrating to another node"),
                        0 => Ok(Some((ticket, slot))),
                        _ => Err(remote::refusal("ERR SELECT is not allowed in cluster mode")),
                    };
                }
                (_, None) => return Ok(None),
                _ if Instant::now() >= deadline => return refuse("not migrating"),
                _ => sleep(NEWS_PAUSE).await,
            }
        }
    }

    /// The other shard of this cluster that the keys are addressed to, if any.
    async fn destination(&self, view: &View) -> Option<ShardId> {
        let port = u16::try_from(parse_i64(self.options.port)?).ok()?;
        for shard in view.topology.shards.values().filter(|it| !it.members.contains(&view.me)) {
            let names = shard.members.iter().flat_map(|&member| contact::all_names(view, member));
            for (host, known_port) in Vec::from_iter(names) {
                if known_port == port && remote::is_same_host(host, &self.options).await {
                    return Some(shard.id);
                }
            }
        }
        None
    }

    /// Returns whether there were any keys.
    async fn within_move(&self, route: (Ticket, Slot)) -> Result<bool, CommandError> {
        let mover = self.server.mover.as_ref().ok_or(CommandError::NO_CLUSTER)?;
        let mut entries = vec![];
        let mut frozen =
            self.freeze(Some(route.0), None, |it| write_restore(it, &mut entries)).await?;
        if frozen.keys.is_empty() {
            return Ok(false);
        }
        let Options { replace, copy, timeout: patience, .. } = self.options;
        let cargo = (std::mem::take(&mut frozen.keys), entries.into());
        match timeout(patience, mover.transfer(route, cargo, replace, copy)).await {
            Ok(Ok(())) => Ok(true),
            Ok(Err(fault @ (Fault::KeyExists | Fault::Refused(_)))) => Err(remote::refusal(fault)),
            Ok(Err(_)) | Err(_) => Err(remote::NO_ANSWER),
        }
    }

    async fn to_any_server(&self, kept: &mut Option<Box<Remote>>) -> Result<bool, CommandError> {
        let name: &[u8] = if self.server.settings.current().cluster_enabled {
            b"RESTORE-ASKING"
        } else {
            b"RESTORE"
        };
        let (mut commands, mut watches) = (vec![], Watches::new(self.server.keyspace.clone()));
        let compatibility = self.server.settings.current().rdb_compatibility;
        let write = |entry: &Entry| {
            let ttl =
                entry.deadline().map_or(0, |it| it.0.saturating_sub(now().0).max(1)).to_string();
            let payload = dump(entry, compatibility);
            let words = [name, entry.key(), ttl.as_bytes(), payload.bytes(), b"REPLACE"];
            request::encode(&mut commands, &words[..4 + usize::from(self.options.replace)]);
        };
        let frozen = self.freeze(None, Some(&mut watches), write).await?;
        if frozen.keys.is_empty() {
            return Ok(false);
        }
        let (restored, outcome) =
            remote::send(self.server, &self.options, kept, &commands, frozen.keys.len()).await;
        let moved = frozen.keys.iter().zip(restored).filter(|(_, ok)| *ok && !self.options.copy);
        let moved = Vec::from_iter(moved.map(|(key, _)| &key[..]));
        if !moved.is_empty() {
            // Flushes and scripts that do not name their keys pass frozen ones.
            let delete = |db: &mut Db<'_>| {
                (!watches.have_changed()).then_some(()).ok_or(INTERRUPTED)?;
                for key in &moved {
                    if db.remove(key, Event::Del) {
                        db.log_as(&[b"DEL", key]);
                    }
                }
                Ok(())
            };
            self.with_keys(delete).await?;
        }
        outcome.map(|()| true)
    }

    /// Freezes the keys that exist and gives each to `write`, then waits until all that they show is
    /// committed.
    async fn freeze(
        &self,
        ticket: Option<Ticket>,
        mut watches: Option<&mut Watches>,
        mut write: impl FnMut(&Entry),
    ) -> Result<Frozen<'_>, CommandError> {
        let (mut frozen, mut shows) = (Frozen { server: self.server, keys: vec![] }, Offset(0));
        let mut attempt = |db: &mut Db<'_>| {
            for &name in &self.names {
                let door = &mut db.slot(Slot::of_key(name)).door;
                let intent = Intent { writes: true, migrates: true, ..Intent::default() };
                let own = if let Part::Migrating(own) = door.part() { Some(own) } else { None };
                match door.judge(intent, [(name, true)]) {
                    Verdict::Serve if own == ticket => {}
                    Verdict::Wait => return Ok(false),
                    _ => return Err(INTERRUPTED),
                }
            }
            for &name in &self.names {
                match db.peek(name) {
                    Some(it) if is_huge(it) => block_in_place(|| write(it)),
                    Some(entry) => write(entry),
                    None => continue,
                }
                watches.iter_mut().for_each(|watches| watches.add(db, name));
                let (key, held) = (Bytes::copy_from_slice(name), db.slot(Slot::of_key(name)));
                held.door.freeze(std::slice::from_ref(&key));
                self.server.keyspace.follow_door(held);
                shows = shows.max(held.last_write);
                frozen.keys.push(key);
            }
            Ok(true)
        };
        while !self.with_keys(&mut attempt).await? {
            sleep(CONTENDED_PAUSE).await;
        }
        self.commit(shows).await.map(|_| frozen)
    }

    /// Runs `act` as a command on the keys, without asking their doors.
    async fn with_keys<T>(
        &self,
        act: impl FnOnce(&mut Db<'_>) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        let keys = Vec::from_iter(self.names.iter().map(|name| Location::of(name)));
        loop {
            if let Some(locks) = self.server.keyspace.try_lock(&keys) {
                return self.run(locks, act);
            }
            sleep(CONTENDED_PAUSE).await;
        }
    }

    fn run<T>(
        &self,
        locks: Locks<'_>,
        act: impl FnOnce(&mut Db<'_>) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        let (Server { keyspace, shard, settings, .. }, epoch) = (self.server, self.tenure.epoch());
        if ![Access::Primary(epoch), Access::Guarded(epoch)].contains(&locks.access()) {
            return Err(INTERRUPTED);
        }
        let (config, mut journal) = (settings.current(), Journal::default());
        let context = Context { keyspace, config: &config, mode: Mode::Primary(shard), now: now() };
        let mut db = Db::new(context, locks, self.db, &mut journal);
        let outcome = act(&mut db);
        db.finish(b"");
        drop(db);
        crate::blocking::serve_waiters(context, None, &mut journal);
        self.server.migrate_meter.absorb(&mut journal.tally);
        outcome
    }

    async fn commit(&self, offset: Offset) -> Result<Offset, CommandError> {
        let (shard, is_committed) = (&self.server.shard, || self.tenure.committed() >= offset);
        if !is_committed() {
            shard.seal();
            shard.until(|| self.tenure.is_over() || is_committed()).await;
        }
        is_committed().then_some(offset).ok_or(INTERRUPTED)
    }
}

fn is_huge(entry: &Entry) -> bool {
    matches!(entry.value(), ValueRef::Large(large) if large.parts() > MANY_PARTS)
}
