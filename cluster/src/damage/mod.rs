//! What becomes of files that are not as they were written.
//!
//! A node that another can refill keeps them aside and starts without them, as a copy that may not lead.
//! Any other stops, and leaves the decision to [`repair`]. Only a checksum or a missing file shows
//! damage: a later version, or data that the settings do not allow, is refused and stays where it is.

mod aside;
mod check;
mod state;

use std::io;

use slotraft_proto::aof::Fsync;

use crate::control::Charter;
use crate::files::{self, damaged_file, is_damage};
use crate::log::{Recovered, Stamp, recover, replace_log};
use crate::options::{Options, Tuning};
use crate::replication::Memory;
use crate::shard::{STATE_DIR, memory_path};
use crate::store::Store;
use aside::Aside;
use state::State;

pub use check::{Finding, check, check_snapshot, repair};

const NEW_NODE: &str = "the node loses its id and its place in the cluster, and keeps its keys";
const NEW_PROMISES: &str = "no data is lost";

/// Reads a cluster node's folder. `can_rejoin` says that a new node at this address would be given the old
/// one's place.
pub(crate) fn open_node(
    options: &Options,
    tuning: Tuning,
    store: &dyn Store,
    can_rejoin: bool,
) -> io::Result<(Option<Charter>, Memory, Recovered)> {
    let mut state = State::read(options)?;
    let promises = state.lost_promises.take_if(|_| tuning.fsync != Some(Fsync::Always));
    if let Some(damage) = state.damage.take().or(promises) {
        if !can_rejoin || state.has_other_copy() == Some(false) {
            return Err(advise(options)(damage));
        }
        let aside = Aside::new(&options.dir)?;
        // The damage goes last, so that a crash meanwhile leads here again.
        for name in [&options.aof_dir_name, &options.snapshot_name, STATE_DIR] {
            aside.take(&options.dir.join(name))?;
        }
        report(&damage, &aside, "starts as a new node");
        return open_node(options, tuning, store, false);
    }
    let can_refill = state.has_other_copy() == Some(true) && state.lost_promises.is_none();
    let recovered = match recover(options, tuning, store) {
        Err(damage) if is_damage(&damage) && can_refill => {
            state.memory = Memory { complete_log: None, lost_log: true, ..state.memory };
            files::save_state(&memory_path(options), &state.memory)?;
            set_data_aside(options, &damage, store)?;
            recover(options, tuning, store)?
        }
        recovered => recovered.map_err(advise(options))?,
    };
    if let Some(damage) = &state.lost_promises {
        let aside = Aside::new(&options.dir)?;
        aside.keep_copy(&memory_path(options))?;
        state.memory = state.new_promises(Some(recovered.log.stamp()));
        report(damage, &aside, "is suspect until it has matched its primary's log");
    }
    Ok((state.charter, state.memory, recovered))
}

fn set_data_aside(options: &Options, damage: &io::Error, store: &dyn Store) -> io::Result<()> {
    let (aside, snapshot) = (Aside::new(&options.dir)?, options.dir.join(&options.snapshot_name));
    store.clear()?;
    if damaged_file(damage) == Some(&snapshot) {
        aside.take(&snapshot)?;
    } else {
        aside.keep_copy(&options.dir.join(&options.aof_dir_name))?;
        replace_log(options, Stamp::new_history(), store)?;
    }
    report(damage, &aside, "refills from its shard's other copy");
    Ok(())
}

fn report(damage: &io::Error, aside: &Aside, outcome: &str) {
    metrics::counter!("slotraft_damage_found_total").increment(1);
    let aside = aside.0.display();
    tracing::error!(
        "Found damage: {damage}. The files are kept in {aside}, and this node {outcome}"
    );
}

/// Adds to damage how to repair it, and what that loses.
pub(crate) fn advise(options: &Options) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let Some(path) = damaged_file(&error) else { return error };
        let cost = match path.extension().and_then(|extension| extension.to_str()) {
            _ if path == memory_path(options) => NEW_PROMISES,
            _ if path.starts_with(options.dir.join(STATE_DIR)) => NEW_NODE,
            _ if path == options.dir.join(&options.snapshot_name) => "all its data is lost",
            Some("manifest") => "nothing is lost if the files that it listed are sound",
            Some("rdb") => "every write since the snapshot file was last saved is lost",
            _ => "every write from the damaged place on is lost",
        };
        let dir = options.dir.display();
        io::Error::other(format!(
            "{error}\nThe file is damaged, and no other node is known to be able to refill this one. \
             Restore a backup, or run `slotraft check --repair {dir}`: the original is kept aside, and \
             {cost}. Without --repair, it shows what would be left."
        ))
    }
}
