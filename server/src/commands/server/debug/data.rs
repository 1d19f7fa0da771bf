//! The actions of `DEBUG` on keys. They reach any slot without a redirect, and like every other reply
//! theirs wait until what they show is committed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotraft_cluster::{Access, Tenure};
use slotraft_proto::number::parse_i64;
use slotraft_proto::rdb::Encoder;
use slotraft_proto::slot::Slot;

use super::off_worker;
use crate::client::Client;
use crate::command::*;
use crate::commands::key::encoding_of;
use crate::keyspace::{Context, Db, Event, Expiry, Journal, Keyspace, Locks, Mode, now};
use crate::server::Server;
use crate::table::{self, Entry};
use crate::types::digest::Digest;

const NEGATIVE: CommandError = CommandError::fixed("ERR value is out of range, must be positive");
const TOO_LONG: CommandError =
    CommandError::fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
const NOT_WRITABLE: CommandError = CommandError::fixed("ERR this node takes no writes right now");
const DEPOSED: CommandError = CommandError::fixed("ERR this node lost its office meanwhile");
const CLOSED: CommandError = CommandError::fixed("ERR this node serves no data right now");
const PATIENCE: Duration = Duration::from_secs(5);
/// About how much `POPULATE` writes before it waits for a commit.
const BYTES_PER_STEP: usize = 4 << 20;
const BYTES_PER_KEY: usize = 64;

/// A node's data is not whole while it starts, reloads or takes office.
async fn wait_until_open(server: &Server) -> Result<(), CommandError> {
    let (keyspace, started) = (server.keyspace.clone(), Instant::now());
    let poll = move || {
        while keyspace.lock_keys(&[]).access() == Access::Closed {
            if started.elapsed() > PATIENCE {
                return Err(CLOSED);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    };
    off_worker(poll).await
}

/// Runs `work`, and waits until all that it may have seen or written is committed.
pub(super) async fn committed<T: Send + 'static>(
    server: &Arc<Server>,
    work: impl FnOnce(&Server, &Tenure) -> Result<T, CommandError> + Send + 'static,
) -> Result<T, CommandError> {
    wait_until_open(server).await?;
    let (shard, tenure) = (&server.shard, server.shard.tenure());
    let (was_in_office, shared) = (!tenure.is_over(), (server.clone(), tenure.clone()));
    let result = off_worker(move || work(&shared.0, &shared.1)).await;
    let end = shard.end();
    shard.seal();
    shard.until(|| tenure.committed() >= end || tenure.is_over()).await;
    if was_in_office && tenure.is_over() { Err(DEPOSED) } else { result }
}

/// Looks at a key without expiring or touching it.
fn inspect<T>(keyspace: &Keyspace, db: usize, key: &[u8], look: fn(&Entry) -> T) -> Option<T> {
    let data = keyspace.lock(Slot::of_key(key));
    let table = &data.shelf(db)?.table;
    Some(look(table.at(table.find(table::hash(key), key)?)))
}

pub(super) fn digest<'a>(client: &'a mut Client, _: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    let of_all = |server: &Server, _: &Tenure| {
        let mut digest = Digest::default();
        server.keyspace.lock_all().for_each(|data| {
            for (db, shelf) in data.shelves() {
                for entry in shelf.table.iter() {
                    digest.include(Digest::of_value(entry).then(entry.key()).then(db.to_string()));
                }
            }
        });
        Ok(digest)
    };
    Box::pin(async move { Ok(reply.status(&committed(&client.server, of_all).await?.to_string())) })
}

pub(super) fn digest_values<'a>(
    client: &'a mut Client,
    args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    let (db, keys) = (client.db, Vec::from_iter(args.map(<[u8]>::to_vec)));
    let of_each = move |server: &Server, _: &Tenure| {
        let digests = keys.iter().map(|key| inspect(&server.keyspace, db, key, Digest::of_value));
        Ok(Vec::from_iter(digests.map(|digest| digest.unwrap_or_default().to_string())))
    };
    Box::pin(async move {
        let digests = committed(&client.server, of_each).await?;
        Ok(reply.array(|items| digests.iter().for_each(|digest| _ = items.item().status(digest))))
    })
}

pub(super) fn object<'a>(
    client: &'a mut Client,
    mut args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    Box::pin(async move {
        let (db, key) = (client.db, args.bytes()?.to_vec());
        let look = move |server: &Server, _: &Tenure| {
            inspect(&server.keyspace, db, &key, describe).ok_or(CommandError::NO_SUCH_KEY)
        };
        Ok(reply.status(&committed(&client.server, look).await?))
    })
}

fn describe(entry: &Entry) -> String {
    let mut saved = Encoder::default();
    entry.value().save(&mut saved);
    format!(
        "Value at:{:p} refcount:1 encoding:{} serializedlength:{} lru_seconds_idle:{}",
        entry.key().as_ptr(),
        encoding_of(entry),
        saved.bytes().len(),
        entry.usage().idle(now()).as_secs(),
    )
}

/// The keys that `POPULATE` is asked for.
#[derive(Clone)]
struct Population {
    db: usize,
    prefix: Arc<[u8]>,
    /// What each value is cut or padded to, unless it is zero.
    size: usize,
}

pub(super) fn populate<'a>(
    client: &'a mut Client,
    mut args: Args<'a>,
    reply: Reply<'a>,
) -> Pending<'a> {
    let amount = |text| parse_i64(text).and_then(|it| usize::try_from(it).ok()).ok_or(NEGATIVE);
    Box::pin(async move {
        let (count, prefix) = (amount(args.bytes()?)?, args.next().unwrap_or(b"key").into());
        let size = args.next().map_or(Ok(0), amount)?;
        if size > client.server.settings.current().proto_max_bulk_len {
            return Err(TOO_LONG);
        }
        let population = Population { db: client.db, prefix, size };
        let step = BYTES_PER_STEP.div_ceil(BYTES_PER_KEY + population.prefix.len() + size);
        for first in (0..count).step_by(step) {
            let (population, numbers) = (population.clone(), first..count.min(first + step));
            committed(&client.server, move |server, tenure| {
                population.add(server, tenure, numbers)
            })
            .await?;
        }
        Ok(reply.ok())
    })
}

impl Population {
    /// Each key is logged as a `SET`. Those of other shards are left out.
    fn add(
        &self,
        server: &Server,
        tenure: &Tenure,
        numbers: Range<usize>,
    ) -> Result<(), CommandError> {
        let (keyspace, config) = (&*server.keyspace, server.settings.current());
        let mode = Mode::Primary(&server.shard);
        let context = Context { keyspace, config: &config, mode, now: now() };
        let mut journal = Journal::default();
        if !tenure.has_lease() || !tenure.has_enough_replicas() {
            return Err(NOT_WRITABLE);
        }
        for number in numbers {
            let key = [&self.prefix, format!(":{number}").as_bytes()].concat();
            let mut value = format!("value:{number}").into_bytes();
            if self.size > 0 {
                value.resize(self.size, 0);
            }
            let data = keyspace.lock(Slot::of_key(&key));
            if data.access != Access::Primary(tenure.epoch()) {
                continue;
            }
            let mut db = Db::new(context, Locks::One(data), self.db, &mut journal);
            if db.peek(&key).is_none() {
                db.set(&key, &value, Expiry::Never, Event::Unnamed);
                db.log_as(&[b"SET", &key, &value]);
            }
            db.finish(b"");
        }
        Ok(())
    }
}
