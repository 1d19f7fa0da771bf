//! `slotraft import`, `backup` and `restore`: data into a server or cluster of any shape, and out again.
//!
//! They are only clients, so either end may be slotraft, Redis or Valkey. `files` and `live` are the two
//! kinds of source. Both write whole keys through `target`, which is harmless to repeat, and end in a
//! comparison. `site` and `batch` hide an end's shape and its failovers.

mod backup;
mod batch;
mod content;
mod databases;
mod files;
mod layout;
mod libraries;
mod live;
mod read;
mod report;
mod site;
mod snapshot;
mod sweep;
mod target;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::console::{count, say};
use super::endpoint::Endpoint;
use super::login::{Login, LoginOptions, SourceLoginOptions};
use databases::{Databases, Pairing};
use files::Input;
use site::{Access, End, Site};
use target::Target;

/// Copies files, or a running server or cluster, into another of any shape, and then compares the two.
/// Either may be slotraft, Redis or Valkey. Exits with 0 if the copy is true, 3 if it is not, and 1 if it
/// could not be finished.
#[derive(clap::Parser)]
#[command(name = "slotraft import", bin_name = "slotraft import")]
pub struct Import {
    /// RDB files, AOFs or data folders. Or HOST:PORT of a live source, which is followed until Ctrl-C: any
    /// node of a cluster, or a lone server and those that may take over from it
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,
    #[command(flatten)]
    way: live::Way,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    source_login: SourceLoginOptions,
}

/// Saves a running server or cluster to a folder, as one RDB for each shard and a manifest.
#[derive(clap::Parser)]
#[command(name = "slotraft backup", bin_name = "slotraft backup")]
pub struct Backup {
    /// A folder that is empty, or does not exist
    folder: PathBuf,
    /// Any node, or several to try in turn
    #[arg(
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        required_unless_present = "verify"
    )]
    from: Vec<Endpoint>,
    /// Only check that the backup in FOLDER is whole, and say what it holds
    #[arg(long, conflicts_with = "from")]
    verify: bool,
    #[command(flatten)]
    reach: Reach,
}

/// Verifies a backup, writes it to a server or cluster of any shape, and compares the two. Exits with 0 if
/// the copy is true, 3 if it is not, and 1 if it could not be finished.
#[derive(clap::Parser)]
#[command(name = "slotraft restore", bin_name = "slotraft restore")]
pub struct Restore {
    /// What `slotraft backup` made
    folder: PathBuf,
    #[command(flatten)]
    destination: Destination,
}

#[derive(clap::Args)]
struct Destination {
    /// Any node of a cluster, or a lone server and those that may take over from it
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    to: Vec<Endpoint>,
    /// Copy only these databases. 3:0 puts the source's database 3 into the target's 0
    #[arg(long, value_name = "FROM[:TO]", value_delimiter = ',')]
    db: Vec<Pairing>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    reach: Reach,
}

#[derive(clap::Args)]
struct Manner {
    /// Delete the target's keys and functions first. Without this or --merge, it must be empty
    #[arg(long, conflicts_with_all = ["merge", "compare_only"])]
    replace: bool,
    /// Keep the target's keys and functions, except those that the source has too
    #[arg(long)]
    merge: bool,
    /// Skip the comparison
    #[arg(long, conflicts_with = "compare_only")]
    no_compare: bool,
    /// Write nothing, and only compare
    #[arg(long)]
    compare_only: bool,
}

#[derive(clap::Args)]
struct Reach {
    /// Give up on a server that has not worked for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    #[command(flatten)]
    login: LoginOptions,
}

impl Reach {
    fn open(self, end: End, seeds: Vec<Endpoint>, databases: Databases) -> anyhow::Result<Site> {
        let (login, patience) = (Login::new(self.login)?, Duration::from_secs(self.timeout));
        Site::open(Access { end, seeds, login, databases, patience })
    }
}

impl Destination {
    /// Changes nothing.
    fn open(self) -> anyhow::Result<(Target, Manner)> {
        let (mut site, manner) =
            (self.reach.open(End::Target, self.to, Databases::new(self.db)?)?, self.manner);
        if !(manner.replace || manner.merge || manner.compare_only) {
            let (keys, libraries) = (site.count()?.keys as usize, libraries::of(&mut site)?.len());
            let held = if keys > 0 { count(keys, "key") } else { "functions".into() };
            ensure!(
                keys + libraries == 0,
                "the target holds {held}, and nothing was changed: --replace deletes what it holds, \
                 and --merge keeps it"
            );
        }
        Ok((Target::new(site)?, manner))
    }
}

pub fn import(options: Import) -> anyhow::Result<ExitCode> {
    let Import { sources, way, destination, source_login } = options;
    let seeds = live_seeds(&sources)?;
    ensure!(seeds.is_some() || !way.scan, "--scan is for a live source");
    let (mut target, manner) = destination.open()?;
    let Some(seeds) = seeds else {
        let mut inputs = vec![];
        for path in sources.iter().map(Path::new) {
            match backup::is_backup(path) {
                true => inputs.extend(backup::verify(path)?.1),
                false => inputs.push(Input::open(path)?),
            }
        }
        if manner.replace {
            files::check(&mut inputs).context("nothing was changed")?;
        }
        return import_files(&mut inputs, &mut target, &manner);
    };
    let Access { databases, patience, .. } = &target.site.access;
    let (login, databases) = (Login::for_source(source_login)?, databases.at_source());
    let mut source =
        Site::open(Access { end: End::Source, seeds, login, databases, patience: *patience })?;
    live::check(&mut source, &mut target.site).context("nothing was changed")?;
    if manner.replace {
        target.flush()?;
    }
    Ok(live::import(&mut source, &mut target, &manner, way)?.conclude(&target.tally))
}

/// `None` if they are files.
fn live_seeds(sources: &[String]) -> anyhow::Result<Option<Vec<Endpoint>>> {
    let Some(first) = sources.iter().find(|source| !Path::new(source).exists()) else {
        return Ok(None);
    };
    let seeds = sources.iter().flat_map(|source| source.split(',')).map(str::parse);
    let seeds = seeds.collect::<Result<_, _>>().ok().filter(|_| !first.contains(['/', '@']));
    // A URL may hold a password.
    ensure!(!first.contains("://"), "a live source is HOST:PORT, with --source-password and so on");
    seeds
        .map(Some)
        .with_context(|| format!("{first} does not exist. SOURCE is either files or HOST:PORT"))
}

fn import_files(
    inputs: &mut [Input],
    target: &mut Target,
    manner: &Manner,
) -> anyhow::Result<ExitCode> {
    if manner.replace {
        target.flush()?;
    }
    Ok(files::import(inputs, target, manner)?.conclude(&target.tally))
}

pub fn backup(Backup { folder, from, verify, reach }: Backup) -> anyhow::Result<()> {
    let manifest = match verify {
        true => backup::verify(&folder)?.0,
        false => backup::make(&mut reach.open(End::Source, from, Databases::default())?, &folder)?,
    };
    say(format_args!("{} is a whole backup.\n{manifest}", folder.display()));
    Ok(())
}

pub fn restore(Restore { folder, destination }: Restore) -> anyhow::Result<ExitCode> {
    let (mut target, manner) = destination.open()?;
    let (manifest, mut inputs) = backup::verify(&folder)?;
    say(manifest);
    import_files(&mut inputs, &mut target, &manner)
}
