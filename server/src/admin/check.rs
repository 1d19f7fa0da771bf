//! `slotraft check`: verifies a stopped server's files by loading them as a server would.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use slotraft_cluster::damage::{self, Finding};
use slotraft_proto::slot::Slot;

use crate::config::Settings;
use crate::keyspace::Keyspace;
use crate::startup::{file_options, lock_folder};
use crate::stats::Stats;
use crate::store::Store;

/// Verifies a data folder or an RDB file, and says what it holds. It needs as much memory as a server
/// would. Exits with 0 if all is sound or was repaired, and otherwise with 1.
#[derive(clap::Parser)]
#[command(name = "slotraft check", bin_name = "slotraft check")]
pub struct Options {
    /// A stopped server's `dir`, or an RDB file
    path: PathBuf,
    /// Keep the damaged files aside, and leave a folder that starts with what was sound
    #[arg(long)]
    repair: bool,
    /// The server's redis.conf or directives, if they change the files' names or `databases`
    #[arg(last = true)]
    settings: Vec<String>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (path, settings) = (&options.path, Arc::new(Settings::load(options.settings)?));
    let config = settings.current();
    let keyspace = Arc::new(Keyspace::new(config.databases));
    let store = Store::new(keyspace.clone(), settings, Stats::default().new_meter());
    let describe = || describe(&keyspace);
    if !path.is_dir() {
        ensure!(!options.repair, "only a data folder can be repaired");
        return Ok(exit_code(show(&[damage::check_snapshot(path, &store, &describe)?])));
    }

    let _folder_lock = lock_folder(path)?;
    let files = file_options(&config, path.clone(), Default::default());
    let findings = damage::check(&files, &store, &describe)?;
    ensure!(!findings.is_empty(), "{} holds no data files", path.display());
    let is_sound = show(&findings);
    if !is_sound && options.repair {
        println!("Repaired. The originals are in {}", damage::repair(&files, &store)?.display());
    } else if !is_sound {
        println!("Nothing was changed. To repair it as described, add --repair");
    }
    Ok(exit_code(is_sound || options.repair))
}

fn exit_code(is_sound: bool) -> ExitCode {
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns whether all is sound.
fn show(findings: &[Finding]) -> bool {
    for Finding { path, facts, damage } in findings {
        println!("{}: {}", path.display(), if damage.is_some() { "DAMAGED" } else { "sound" });
        damage.iter().for_each(|damage| println!("  {damage}"));
        facts.iter().for_each(|fact| println!("  {fact}"));
    }
    findings.iter().all(|finding| finding.damage.is_none())
}

fn describe(keyspace: &Keyspace) -> Vec<String> {
    let mut types = BTreeMap::<usize, BTreeMap<&str, usize>>::new();
    for slot in Slot::all() {
        for (db, shelf) in keyspace.lock(slot).shelves() {
            for entry in shelf.table.iter() {
                *types.entry(db).or_default().entry(entry.value().kind().name()).or_default() += 1;
            }
        }
    }
    let line = |(db, census): (usize, crate::keyspace::Census)| {
        let kinds = types.get(&db).into_iter().flatten();
        let kinds = Vec::from_iter(kinds.map(|(name, count)| format!("{name} {count}"))).join(", ");
        format!("db{db}: keys {} ({kinds}), with a deadline {}", census.keys, census.with_deadline)
    };
    let mut lines = Vec::from_iter(keyspace.census().into_iter().map(line));
    if lines.is_empty() {
        lines.push("no keys".into());
    }
    let libraries = keyspace.libraries().iter().len();
    lines.extend((libraries > 0).then(|| format!("function libraries: {libraries}")));
    lines
}
