//! `WAIT` and `WAITAOF`.
//!
//! An acknowledged write is already held by every in-sync replica. What a client can still wait for is
//! that replicas have applied it, so that reads there show it, or that disks have synced it under an
//! `appendfsync` other than `always`.

use std::time::Duration;

use slotraft_cluster::{Offset, Summary};
use slotraft_proto::number::parse_i64;
use tokio::time::{Instant, timeout_at};

use crate::blocking::UNBLOCKED;
use crate::client::{Client, Unblock};
use crate::command::*;
use crate::commands::blocking::timeout_millis;
use crate::keyspace::now;

/// Replicas report eagerly only for a while after each request.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ON_ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:agg_min"];

const WAIT_ON_REPLICA: CommandError = CommandError::fixed(
    "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a \
     replica is configured to be writable (which is not the default) writes to replicas are just \
     local and are not propagated.",
);
const WAITAOF_ON_REPLICA: CommandError = CommandError::fixed(
    "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas \
     are just local and are not propagated.",
);
const DEMOTED: CommandError = CommandError::fixed(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);
const NO_AOF: CommandError = CommandError::fixed(
    "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
);
pub(super) const NOT_ZERO_OR_ONE: CommandError =
    CommandError::fixed("ERR value is out of range, value must between 0 and 1");
const NEGATIVE_COUNT: CommandError =
    CommandError::fixed("ERR value is out of range, must be positive");

pub(super) const WAIT: Command = Command::waiting("wait", wait)
    .summary("Waits until enough replicas have applied this connection's writes, and counts them.")
    .since("3.0.0")
    .arity(Arity::Exactly(3))
    .flags(&[Flag::Blocking])
    .acl(&[Acl::Connection])
    .tips(ON_ALL_SHARDS)
    .args(&[Arg::integer("numreplicas"), Arg::integer("timeout")]);

fn wait<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (server, write) = (&*client.server, client.last_write);
        if server.is_replica() {
            return Err(WAIT_ON_REPLICA);
        }
        let (wanted, deadline) = (args.integer()?, deadline(client, &mut args)?);
        let applied = |summary: &Summary| {
            // In a cluster, an outsider must not stand in for a replica that clients read from.
            let outsiders = server.cluster.is_none().then(|| server.followers.holding(write));
            let replicas = summary.replicas.iter().filter(|(_, replica)| replica.applied >= write);
            outsiders.unwrap_or_else(|| replicas.count()) as i64
        };
        let summary = watch(client, deadline, |summary| Ok(applied(summary) >= wanted)).await?;
        Ok(reply.integer(applied(&summary)))
    })
}

pub(super) const WAITAOF: Command = Command::waiting("waitaof", waitaof)
    .summary("Waits until this node and enough replicas have synced this connection's writes.")
    .since("7.2.0")
    .arity(Arity::Exactly(4))
    .flags(&[Flag::Blocking])
    .acl(&[Acl::Connection])
    .tips(ON_ALL_SHARDS)
    .args(&[Arg::integer("numlocal"), Arg::integer("numreplicas"), Arg::integer("timeout")]);

fn waitaof<'a>(client: &'a mut Client, mut args: Args<'a>, reply: Reply<'a>) -> Pending<'a> {
    Box::pin(async move {
        let (server, write) = (&*client.server, client.last_write);
        let wanted_here @ 0..=1 = args.integer()? else { return Err(NOT_ZERO_OR_ONE) };
        let Some(wanted @ 0..) = parse_i64(args.bytes()?) else { return Err(NEGATIVE_COUNT) };
        let deadline = deadline(client, &mut args)?;
        if server.is_replica() {
            return Err(WAITAOF_ON_REPLICA);
        }
        let summary = watch(client, deadline, |summary| {
            if wanted_here > 0 && !server.settings.current().appendonly {
                return Err(NO_AOF);
            }
            let (here, replicas) = synced(summary, write);
            Ok(here >= wanted_here && replicas >= wanted)
        });
        let (here, replicas) = synced(&summary.await?, write);
        Ok(reply.array(|counts| {
            counts.item().integer(here);
            counts.item().integer(replicas);
        }))
    })
}

/// How many copies of the log are synced up to `write`: on this node, and on replicas.
fn synced(summary: &Summary, write: Offset) -> (i64, i64) {
    let count = |synced: Option<Offset>| i64::from(synced.is_some_and(|synced| synced >= write));
    (count(summary.synced), summary.replicas.iter().map(|(_, replica)| count(replica.synced)).sum())
}

/// Reads a timeout in milliseconds, of which 0 means none.
fn deadline(client: &Client, args: &mut Args<'_>) -> Result<Option<Instant>, CommandError> {
    let timeout = timeout_millis(args.bytes()?, now())?;
    Ok(match client.may_wait {
        true => Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero()),
        false => Some(Instant::now()),
    })
}

/// The first summary that is `enough`, or the one at the deadline.
async fn watch(
    client: &Client,
    mut deadline: Option<Instant>,
    enough: impl Fn(&Summary) -> Result<bool, CommandError>,
) -> Result<Summary, CommandError> {
    // Subscribed before the first look, so that no change falls between the two.
    let (server, mut changes) = (&client.server, client.server.shard.changes());
    let (mut next_poll, mut unblocked) =
        (Instant::now(), std::pin::pin!(client.handle.unblocked()));
    loop {
        let (summary, now) = (server.shard.summary(), Instant::now());
        if enough(&summary)? || deadline.is_some_and(|deadline| now >= deadline) {
            return Ok(summary);
        } else if server.is_replica() {
            return Err(DEMOTED);
        }
        if now >= next_poll {
            server.shard.poll_replicas();
            next_poll = now + POLL_INTERVAL;
        }
        tokio::select! {
            _ = timeout_at(next_poll.min(deadline.unwrap_or(next_poll)), changes.changed()) => {}
            how = &mut unblocked => match how {
                Unblock::Timeout => deadline = Some(now),
                Unblock::Error => return Err(UNBLOCKED),
            }
        }
    }
}
