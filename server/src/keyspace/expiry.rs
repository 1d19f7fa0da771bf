//! Deleting keys and hash fields when their deadlines pass, whether or not anyone looks them up.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use slotraft_cluster::{Access, Shard};
use slotraft_proto::slot::Slot;

use super::{Context, Db, Journal, Keyspace, Locks, Mode, Timer, now};
use crate::blocking::serve_waiters;
use crate::config::Config;

/// How many keys and fields of a slot expire before its lock is given back.
const EXPIRIES_PER_TURN: u64 = 64;
/// How many expiries go into one batch of the log.
const EXPIRIES_PER_BATCH: u64 = 1024;

/// Makes one pass over the slots that this node is primary for. Returns whether more keys are due.
pub fn expire_due_keys(
    keyspace: &Keyspace,
    config: &Config,
    shard: &Arc<Shard>,
    journal: &mut Journal,
) -> bool {
    let (tenure, now, mut more) = (shard.tenure(), now(), false);
    if !tenure.has_lease()
        || tenure.has_failed_disk()
        || keyspace.all_quiet_until.load(Relaxed) >= now.0
    {
        return false;
    }
    // A deadline that is noted from now on lowers this again, and this pass sees every earlier one.
    keyspace.all_quiet_until.swap(i64::MAX, Acquire);
    let mut earliest = i64::MAX;
    let context = Context { keyspace, config, mode: Mode::Primary(shard), now };
    let expired = |journal: &Journal| journal.tally.expired + journal.tally.expired_fields;
    let mut sealed_at = expired(journal);
    for (slot, quiet_until) in Slot::all().zip(keyspace.quiet_until.iter()) {
        let until = quiet_until.load(Relaxed);
        earliest = earliest.min(until);
        if until >= now.0 || tenure.congestion().is_some() {
            continue;
        }
        let data = keyspace.lock(slot);
        let next = data.next_deadline();
        quiet_until.store(next.map_or(i64::MAX, |(deadline, ..)| deadline.0), Relaxed);
        if let Some((_, index, timer)) = next.filter(|&(deadline, ..)| deadline < now)
            && data.access == Access::Primary(tenure.epoch())
        {
            let mut db = Db::new(context, Locks::One(data), index, journal);
            let enough = expired(db.journal) + EXPIRIES_PER_TURN;
            while expired(db.journal) < enough && db.expire_first(timer) {}
            db.finish(b"");
            drop(db);
            serve_waiters(context, Some(&tenure), journal);
            more = true;
        }
        if expired(journal) - sealed_at >= EXPIRIES_PER_BATCH {
            shard.seal();
            sealed_at = expired(journal);
        }
    }
    keyspace.all_quiet_until.fetch_min(earliest, Relaxed);
    if more {
        shard.seal();
    }
    more
}

impl Db<'_> {
    /// Expires the one held slot's earliest key, or some fields of it, if that is due.
    fn expire_first(&mut self, timer: Timer) -> bool {
        let Locks::One(data) = &self.locks else { return false };
        let Some(shelf) = data.shelf(self.index) else { return false };
        let Some((place, hash)) = shelf.first_to_expire(timer) else { return false };
        let entry = shelf.table.at(place);
        if self.has_expired(entry) {
            self.expire(0, hash, place);
        } else if timer.of(entry).is_some_and(|deadline| deadline < self.now()) {
            let key = entry.key().to_vec();
            self.expire_first_fields(&key, self.locate(&key));
        } else {
            return false;
        }
        true
    }
}
