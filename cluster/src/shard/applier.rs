//! The store thread: it applies, loads, and opens and closes slots, strictly in the order asked.
//! These can take long, and must not hold up confirmations and leases.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use slotraft_proto::slot::Slot;

use super::Shard;
use crate::files::stop_on_failure;
use crate::ids::Offset;
use crate::log::{Batch, Parts};
use crate::moves::Plan;
use crate::replication::Event;
use crate::store::Access;

pub(super) enum StoreJob {
    Apply(Batch),
    /// A snapshot, and the offset that it is exact at.
    Load(File, Offset),
    Reload(Receiver<Parts>, Offset),
    SetAccess(Access),
    /// The access that clients get for the same access of the node has changed.
    Reopen(Sender<()>),
    SetPlan(Arc<Plan>),
}

pub(super) fn run(shard: &Arc<Shard>, jobs: &Receiver<StoreJob>) {
    let (store, mut plan, mut access) = (&*shard.store, Arc::<Plan>::default(), Access::Closed);
    let loaded = |result: io::Result<()>, offset| {
        stop_on_failure("loading data", result);
        let mut driver = shard.driver();
        driver.step(Event::Loaded);
        driver.step(Event::Applied(offset));
    };
    for job in jobs {
        let _applying = shard.applying.lock();
        match job {
            StoreJob::Apply(batch) => {
                stop_on_failure("applying the log", store.apply(&batch.entries));
                shard.step(Event::Applied(batch.end.offset));
            }
            StoreJob::Load(mut snapshot, offset) => {
                tracing::info!(
                    "Loading the primary's snapshot, which is exact at offset {}",
                    offset.0
                );
                loaded(store.load(&mut snapshot).map(drop), offset);
            }
            StoreJob::Reload(parts, offset) => {
                tracing::info!(
                    "Reloading, to undo writes after offset {} that never committed",
                    offset.0
                );
                let parts = parts.recv().map_err(io::Error::other);
                loaded(parts.and_then(|parts| parts.reload(offset, store)), offset);
            }
            StoreJob::SetAccess(new) => {
                access = new;
                store.set_access(&plan, &mut Slot::all(), shard.granted(access), shard.end());
                shard.announce_doors();
                let mut driver = shard.driver();
                if access == Access::Closed {
                    driver.seal();
                    driver.step(Event::Stopped);
                }
            }
            StoreJob::Reopen(done) => {
                store.set_access(&plan, &mut Slot::all(), shard.granted(access), shard.end());
                let _ = done.send(());
            }
            StoreJob::SetPlan(new) => {
                let access = shard.granted(access);
                store.set_access(&new, &mut new.differences(&plan, access), access, shard.end());
                shard.plan.send_replace(new.clone());
                plan = new;
                shard.announce_change();
            }
        }
    }
}
