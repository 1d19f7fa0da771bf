//! Verifying a stopped server's folder, and repairing it on the operator's word.

use std::io;
use std::path::{Path, PathBuf};

use super::aside::Aside;
use super::state::State;
use super::{NEW_NODE, NEW_PROMISES};
use crate::files::{self, about, tolerate};
use crate::log::{Salvage, Stamp, load_snapshot, replace_log, salvage};
use crate::options::Options;
use crate::replication::Memory;
use crate::shard::{STATE_DIR, memory_path};
use crate::store::Store;

/// What one file or folder holds.
pub struct Finding {
    pub path: PathBuf,
    /// Lines for the operator. If there is damage, they say what a repair would leave.
    pub facts: Vec<String>,
    pub damage: Option<io::Error>,
}

/// Says what the store holds at the moment.
type Describe<'a> = &'a dyn Fn() -> Vec<String>;

fn place(stamp: Stamp) -> String {
    let Stamp { log, position } = stamp;
    format!("offset {} in epoch {} of log {log}", position.offset.0, position.epoch.0)
}

/// Loads each part of the folder into `store` in turn, and changes no file. Anything but damage that would
/// stop a server is an error.
pub fn check(
    options: &Options,
    store: &dyn Store,
    describe: Describe<'_>,
) -> io::Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(check_state(options)?);
    let snapshot = options.dir.join(&options.snapshot_name);
    if snapshot.exists() {
        let mut finding = check_snapshot(&snapshot, store, describe)?;
        finding.facts.extend(finding.damage.as_ref().map(|_| "a repair sets it aside".into()));
        findings.push(finding);
    }
    if let Some(Salvage { end, batches, torn, damage }) = salvage(options, store)? {
        let mut facts = vec![match end {
            Some(end) if damage.is_none() => format!("ends at {}", place(end)),
            Some(end) => {
                format!("a repair keeps it up to {}, and loses any later write", place(end))
            }
            None => format!("a repair keeps only what a sound {} holds", options.snapshot_name),
        }];
        if end.is_some() {
            facts.push(format!("batches after the base: {batches}"));
            facts.extend(describe());
        }
        if torn > 0 && damage.is_none() {
            facts.push(format!("a torn tail of {torn} bytes, which the next start drops"));
        }
        findings.push(Finding { path: options.dir.join(&options.aof_dir_name), facts, damage });
    }
    Ok(findings)
}

pub fn check_snapshot(
    path: &Path,
    store: &dyn Store,
    describe: Describe<'_>,
) -> io::Result<Finding> {
    let (mut facts, mut damage) = (vec![], None);
    if let Some(loaded) = tolerate(load_snapshot(path, store), &mut damage)? {
        let stamp = loaded.ok_or_else(|| about(path)(io::ErrorKind::NotFound.into()))?;
        facts.extend(stamp.map(|stamp| format!("exact at {}", place(stamp))));
        facts.extend(describe());
    }
    Ok(Finding { path: path.into(), facts, damage })
}

fn check_state(options: &Options) -> io::Result<Option<Finding>> {
    let (path, state) = (options.dir.join(STATE_DIR), State::read(options)?);
    let mut facts = Vec::from_iter(state.me().map(|me| format!("node {me}")));
    if let (Some(record), Some(me), Some(topology)) = (state.record(), state.me(), &state.topology)
    {
        let role = match record.in_sync.contains(&me) {
            _ if record.primary == me => "the primary",
            true => "an in-sync replica",
            false => "a replica that is behind",
        };
        let (slots, copies, epoch) = (record.slots.len(), record.in_sync.len(), record.epoch.0);
        facts.push(format!("last known as {role} in epoch {epoch}, with slots: {slots}"));
        facts.push(format!(
            "in-sync copies: {copies}, nodes in the cluster: {}",
            topology.nodes.len()
        ));
    }
    if state.memory.lost_log {
        facts.push("it has set a damaged log aside, and has not been refilled".into());
    }
    let cost = state.damage.as_ref().map(|_| NEW_NODE);
    let cost = cost.or(state.lost_promises.as_ref().map(|_| NEW_PROMISES));
    facts.extend(cost.map(|cost| format!("in a repair, {cost}")));
    Ok(path.exists().then(|| Finding { path, facts, damage: state.damage.or(state.lost_promises) }))
}

/// Does what [`check`] has said, and returns the folder that holds the originals. Call it only if that
/// found damage.
pub fn repair(options: &Options, store: &dyn Store) -> io::Result<PathBuf> {
    let (state, aside) = (State::read(options)?, Aside::new(&options.dir)?);
    let (snapshot, mut snapshot_damage) = (options.dir.join(&options.snapshot_name), None);
    tolerate(load_snapshot(&snapshot, store), &mut snapshot_damage)?;
    if snapshot_damage.is_some() {
        aside.take(&snapshot)?;
    }
    let Salvage { mut end, damage, .. } = salvage(options, store)?.unwrap_or_default();
    if state.damage.is_some() {
        aside.take(&options.dir.join(STATE_DIR))?;
    } else if state.lost_promises.is_some() {
        aside.keep_copy(&memory_path(options))?;
        files::save_state(&memory_path(options), &state.new_promises(end))?;
    } else if damage.is_some() && state.me().is_some() {
        // It is suspect, so it leads only if no copy is better.
        let memory = Memory { complete_log: None, lost_log: false, ..state.memory };
        files::save_state(&memory_path(options), &memory)?;
    }
    if damage.is_some() {
        if end.is_none() {
            store.clear()?;
            end = load_snapshot(&snapshot, store)?.flatten();
        }
        // A cluster node goes on in a new epoch. A lone server would write the lost offsets a second time.
        let stamp = end.filter(|_| state.me().is_some()).unwrap_or_else(Stamp::new_history);
        aside.keep_copy(&options.dir.join(&options.aof_dir_name))?;
        replace_log(options, stamp, store)?;
    }
    Ok(aside.0)
}
