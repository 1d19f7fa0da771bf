//! Deleting keys when their deadlines pass, whether or not anyone looks them up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slotraft_cluster::{Access, Shard};
use slotraft_proto::slot::Slot;

use super::{Context, Db, Journal, Keyspace, Locks, Mode, now};
use crate::config::Config;

/// How many keys of a slot expire before its lock is given back.
const KEYS_PER_TURN: usize = 64;
/// How many expiries go into one batch of the log.
const KEYS_PER_BATCH: u64 = 1024;

/// Makes one pass over the slots that this node is primary for. Returns whether more keys are due.
pub fn expire_due_keys(
    keyspace: &Keyspace,
    config: &Config,
    shard: &Arc<Shard>,
    journal: &mut Journal,
) -> bool {
    let (tenure, now, mut more) = (shard.tenure(), now(), false);
    if !tenure.has_lease() {
        return false;
    }
    let context = Context { keyspace, config, mode: Mode::Primary(shard), now };
    let mut sealed_at = journal.tally.expired;
    for (slot, quiet_until) in Slot::all().zip(keyspace.quiet_until.iter()) {
        if quiet_until.load(Relaxed) >= now.0 || tenure.congestion().is_some() {
            continue;
        }
        let data = keyspace.lock(slot);
        let next = data.next_deadline();
        quiet_until.store(next.map_or(i64::MAX, |(deadline, _)| deadline.0), Relaxed);
        if let Some((_, index)) = next.filter(|&(deadline, _)| deadline < now)
            && data.access == Access::Primary(tenure.epoch())
        {
            let mut db = Db::new(context, Locks::One(data), index, journal);
            for _ in (0..KEYS_PER_TURN).take_while(|_| db.expire_first()) {}
            db.finish(b"");
            more = true;
        }
        if journal.tally.expired - sealed_at >= KEYS_PER_BATCH {
            shard.seal();
            sealed_at = journal.tally.expired;
        }
    }
    if more {
        shard.seal();
    }
    more
}

impl Db<'_> {
    /// Expires the one held slot's earliest key, if it is due.
    fn expire_first(&mut self) -> bool {
        let Locks::One(data) = &self.locks else { return false };
        let due = data.shelf(self.index).and_then(|shelf| {
            shelf.first_to_expire().filter(|&(place, _)| self.has_expired(shelf.table.at(place)))
        });
        due.inspect(|&(place, hash)| self.expire(0, hash, place)).is_some()
    }
}
