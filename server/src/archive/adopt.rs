//! Starting in a folder that Redis or Valkey has used.
//!
//! Its AOF becomes the snapshot file, from which start-up then begins a log of ours. The originals are
//! moved to a folder of their own, and only once that snapshot is durable: after a crash at any point,
//! the next start finds either the AOF or the snapshot.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use slotraft_cluster::{Snapshot as _, files};
use slotraft_proto::rdb::{self, Item, Reader};

use super::{Archive, is_our_increment, parts};
use crate::config::{Config, Settings};
use crate::keyspace::Keyspace;
use crate::snapshot::Snapshot;

const KEPT_FOLDER: &str = "redis-originals";

/// Call with the folder locked, before anything else reads or writes in it.
pub fn adopt(settings: &Settings) -> anyhow::Result<()> {
    let config = &*settings.current();
    let (dir, log) = (config.dir.display(), find_log(config));
    let is_in_use = config.dir.join("cluster-state").exists() || matches!(log, Log::Ours);
    if let Some(nodes) = cluster_file(settings, &log).filter(|_| !is_in_use) {
        bail!(
            "{} shows that {dir} belongs to a node of a Redis Cluster, so it holds only some slots. \
             Nothing was changed. Start slotraft in an empty folder, and then name each primary's \
             folder in:\n  slotraft import {dir} --to HOST:PORT",
            nodes.display()
        );
    }
    let Log::Foreign(path) = log else { return Ok(()) };
    if !config.appendonly {
        tracing::warn!("Not loading {}, because of `appendonly no`", path.display());
        return Ok(());
    } else if config.has_peers() {
        bail!(
            "{} is another server's AOF, which only a lone server takes over. Nothing was changed. \
             Start slotraft in an empty folder, and then run:\n  slotraft import {dir} --to HOST:PORT",
            path.display()
        );
    }
    tracing::info!("Taking over {}, which another server wrote", path.display());
    // The Lua states of any scripts in it end with the thread.
    let converted = std::thread::scope(|scope| scope.spawn(|| convert(&path, config)).join());
    converted.expect("a panic ends the process").context("cannot take over the AOF")
}

enum Log {
    Missing,
    /// Or one that is too damaged to tell.
    Ours,
    /// Its manifest, or its only file.
    Foreign(PathBuf),
}

fn find_log(config: &Config) -> Log {
    let name = &config.appendfilename;
    let manifest = config.dir.join(&config.appenddirname).join(format!("{name}.manifest"));
    if !manifest.exists() {
        return Some(config.dir.join(name))
            .filter(|it| it.exists())
            .map_or(Log::Missing, Log::Foreign);
    }
    match parts(&manifest).as_deref() {
        Ok([first, ..]) if is_foreign(first).unwrap_or(false) => Log::Foreign(manifest),
        _ => Log::Ours,
    }
}

/// Our logs start with an RDB file that names no version of Redis.
fn is_foreign(first_part: &Path) -> anyhow::Result<bool> {
    let mut file = BufReader::new(fs::File::open(first_part)?);
    if !rdb::is_start(file.fill_buf()?) {
        let is_commands = first_part.extension().is_none_or(|extension| extension != "rdb");
        return Ok(is_commands && !is_our_increment(file.get_ref()));
    }
    let mut reader = Reader::new(&mut file)?;
    Ok(matches!(reader.next_item()?, Some(Item::Aux { name: b"redis-ver" | b"valkey-ver", .. })))
}

/// The file in which Redis Cluster keeps what a node knows. The setting may not have been passed on to
/// us, so its usual names are tried too.
fn cluster_file(settings: &Settings, log: &Log) -> Option<PathBuf> {
    let config = settings.current();
    let has_data = matches!(log, Log::Foreign(_)) || config.dir.join(&config.dbfilename).exists();
    let named = settings.get(["cluster-config-file"]).pop().map(|(_, name)| config.dir.join(name));
    let named = named.filter(|path| has_data || path.starts_with(&config.dir));
    let entries = config.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let usual = entries.filter(|path| path.extension().is_some_and(|it| it == "conf"));
    named.into_iter().chain(usual).find(|path| {
        let text = fs::read_to_string(path).unwrap_or_default();
        text.lines().any(|line| line.starts_with("vars currentEpoch "))
    })
}

fn convert(log: &Path, config: &Config) -> anyhow::Result<()> {
    let keyspace = Keyspace::new(config.databases);
    if let Some(torn) = Archive::open(log)?.load(&keyspace, config)? {
        tracing::warn!("{torn}: leaving them out, as Redis does");
    }
    let mut converted = files::temporary(&config.dir)?;
    Box::new(Snapshot::cut(&keyspace, config, &mut || {})).write(None, &mut converted)?;

    let (kept, snapshot) = (new_folder(&config.dir)?, config.dir.join(&config.dbfilename));
    // Without it the AOF, which is the one that counts, is still in place.
    set_aside(&snapshot, &kept)?;
    files::publish(converted, &snapshot)?;
    // The single file goes first: beside a manifest it is stale, and must never be found alone.
    set_aside(&config.dir.join(&config.appendfilename), &kept)?;
    set_aside(&config.dir.join(&config.appenddirname), &kept)?;
    tracing::info!("The other server's files are now in {}, and can be deleted", kept.display());
    Ok(())
}

fn new_folder(dir: &Path) -> io::Result<PathBuf> {
    let numbered = (2..).map(|number| format!("{KEPT_FOLDER}-{number}"));
    let mut paths = [KEPT_FOLDER.into()].into_iter().chain(numbered).map(|name| dir.join(name));
    let path = paths.find(|path| !path.exists()).expect("the numbers do not end");
    files::create_dir(&path).map(|()| path)
}

fn set_aside(path: &Path, folder: &Path) -> io::Result<()> {
    let Some(name) = path.file_name().filter(|_| path.exists()) else { return Ok(()) };
    let kept = folder.join(name);
    fs::rename(path, &kept).map_err(files::about(path))?;
    files::sync_entry(&kept).and_then(|()| files::sync_entry(path))
}
