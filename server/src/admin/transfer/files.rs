//! Importing from files, and comparing the target with them.
//!
//! An RDB is streamed. An AOF's commands are replayed here first, and never at the target: there a deadline
//! that has passed would take a key from under the next command, and a cluster would refuse any command
//! over several slots.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use slotraft_cluster::Snapshot as _;
use slotraft_proto::rdb;
use slotraft_proto::slot::{Slot, SlotSet};

use super::content::{Item, Judge, Key};
use super::layout::Count;
use super::libraries::{self, Libraries};
use super::read::{self, Pace};
use super::report::{Comparison, Report};
use super::target::Target;
use super::{Manner, snapshot};
use crate::admin::console::{Progress, count, remark, say};
use crate::archive::Archive;
use crate::config::Config;
use crate::keyspace::{Keyspace, now};
use crate::snapshot::Snapshot;

/// How many an AOF may use. Those that it does not use cost nothing.
const DATABASES: usize = 1 << 16;
/// How often keys are written again because the target failed over meanwhile.
const MAX_MENDS: usize = 3;
/// After how many keys progress is shown anew.
const SHOWN_EVERY: u64 = 4096;

/// An RDB.
pub struct Input {
    pub path: PathBuf,
    pub file: File,
    /// Keys in other slots are not its own: a move had brought them, or left them behind.
    pub slots: Option<SlotSet>,
}

impl Input {
    /// `path` is an RDB, an AOF or a data folder.
    pub fn open(path: &Path) -> anyhow::Result<Input> {
        let archive = Archive::open(path)?;
        let is_filled = |path: &&Path| path.metadata().is_ok_and(|it| it.len() > 0);
        if let [only] = Vec::from_iter(archive.paths().filter(is_filled))[..]
            && let Some(file) = open_if_snapshot(only)?
        {
            return Ok(Input { path: only.into(), file, slots: None });
        }
        let file = replay(path, archive)?;
        Ok(Input { path: path.into(), file, slots: None })
    }
}

/// An AOF may start as an RDB does, but only an RDB ends in its mark and checksum.
fn open_if_snapshot(path: &Path) -> anyhow::Result<Option<File>> {
    let (mut file, mut start) = (File::open(path)?, vec![]);
    (&file).take(9).read_to_end(&mut start)?;
    let is_named_so = path.extension().is_some_and(|extension| extension == "rdb");
    let mut end = [0; 9];
    let ends_so = file.seek(std::io::SeekFrom::End(-9)).is_ok()
        && file.read_exact(&mut end).is_ok()
        && end[0] == u8::MAX
        && !end.ends_with(b"\r\n");
    let is_aof = path.extension().is_some_and(|extension| extension == "aof");
    Ok((rdb::is_start(&start) && (is_named_so || ends_so && !is_aof)).then_some(file))
}

/// Leaves the outcome in a temporary file, so the memory is needed only until then.
fn replay(path: &Path, archive: Archive) -> anyhow::Result<File> {
    let progress = Progress::start(format!("Replaying {} in memory", path.display()), None);
    let config = Config { proto_max_bulk_len: usize::MAX >> 1, ..Config::default() };
    let keyspace = Keyspace::new(DATABASES);
    let torn = archive.load(&keyspace, &config)?;
    drop(progress);
    torn.inspect(|torn| remark(format_args!("Warning: {torn}, which is left out.")));
    let save = || {
        let mut out = BufWriter::new(tempfile::tempfile()?);
        Box::new(Snapshot::cut(&keyspace, &config, &mut || {})).write(None, &mut out)?;
        out.flush()?;
        anyhow::Ok(out.into_inner()?)
    };
    save().with_context(|| format!("cannot write to {}", std::env::temp_dir().display()))
}

/// Reads every file to its end, which checks its checksum.
pub fn check(inputs: &mut [Input]) -> anyhow::Result<()> {
    for input in inputs {
        let progress = input.progress("Checking")?;
        snapshot::inspect(&mut progress.counting(&input.file), |_| {})
            .with_context(|| input.path.display().to_string())?;
    }
    Ok(())
}

pub fn import(
    inputs: &mut [Input],
    target: &mut Target,
    manner: &Manner,
) -> anyhow::Result<Report> {
    let (mut report, started) = (Report::default(), Instant::now());
    if !manner.compare_only {
        let write = |target: &mut Target, items: &[Item<'_>]| target.write(items).map(drop);
        let seen = pass("Importing", inputs, target, None, write)
            .context("the import stopped, and the target holds a part of it")?;
        let written = count(target.tally.written.load(Relaxed) as usize, "key");
        let mut mends = 0..MAX_MENDS;
        while let Some(slots) = unsettled(target)? {
            ensure!(mends.next().is_some(), "the target keeps failing over or moving slots");
            let title = "The target's nodes changed meanwhile. Checking again";
            pass(title, inputs, target, Some(&slots), mend)?;
        }
        report.doubts = libraries::install(&mut target.site, &seen.libraries, manner.merge)?;
        say(format_args!("Imported {written} in {:.1} s.", started.elapsed().as_secs_f64()));
        if seen.due > 0 {
            say(format_args!("{} of them had expired already.", seen.due));
        }
        report.left_out = seen.left_out;
    }
    if !manner.no_compare {
        report.comparison = Some(compare(inputs, target, manner)?);
    }
    Ok(report)
}

fn unsettled(target: &mut Target) -> anyhow::Result<Option<SlotSet>> {
    target.site.persist(|site| site.refresh())?;
    target.site.census()?;
    Ok(Some(target.site.take_unsettled()).filter(|slots| !slots.is_empty()))
}

fn compare(
    inputs: &mut [Input],
    target: &mut Target,
    manner: &Manner,
) -> anyhow::Result<Comparison> {
    let comparison = Mutex::new(Comparison::default());
    let seen = pass("Comparing with", inputs, target, None, |target, items| {
        for_each_difference(target, items, |_, text| comparison.lock().add(text))
    })?;
    let mut comparison = comparison.into_inner();
    comparison.keys = seen.count.keys;
    // Naming the keys that the files lack would take memory for all that they have.
    let (ours, theirs) = (seen.count, target.site.count()?);
    let lasting = |count: Count| count.keys.saturating_sub(count.with_deadline);
    let extra = lasting(theirs).saturating_sub(lasting(ours))
        + theirs.with_deadline.saturating_sub(ours.with_deadline);
    if extra > 0 && !manner.merge {
        comparison.add(format_args!("the target has {} too many", count(extra as usize, "key")));
    }
    let libraries = libraries::compare(&mut target.site, &seen.libraries, manner.merge)?;
    libraries.iter().for_each(|difference| comparison.add(difference));
    Ok(comparison)
}

fn mend(target: &mut Target, items: &[Item<'_>]) -> anyhow::Result<()> {
    let mut wrong = vec![];
    for_each_difference(target, items, |index, _| wrong.push(items[index].clone()))?;
    target.write(&wrong).map(drop)
}

fn for_each_difference(
    target: &mut Target,
    items: &[Item<'_>],
    mut found: impl FnMut(usize, String),
) -> anyhow::Result<()> {
    let (mut names, mut done) = (items.iter().map(Item::owned_key), 0);
    while done < items.len() {
        let keys: Vec<Key> = Pace::widest().take(|| names.next());
        let copies = read::read(&mut target.site, &keys, |_| false)?;
        let judge = Judge::at(now(), target.site.tells_deadlines);
        for (key, copy) in keys.iter().zip(copies) {
            if let Some(it) = judge.compare(items[done].content.as_ref(), copy.content.as_ref()) {
                found(done, format!("{key} {it}"));
            }
            done += 1;
        }
    }
    Ok(())
}

/// What a pass met in the files.
#[derive(Default)]
struct Seen {
    count: Count,
    due: u64,
    left_out: std::collections::BTreeMap<usize, u64>,
    libraries: Libraries,
}

/// Hands `work` every key that is to be in the target, or those in `slots`.
fn pass(
    verb: &str,
    inputs: &mut [Input],
    target: &Target,
    slots: Option<&SlotSet>,
    work: impl Fn(&mut Target, &[Item<'_>]) -> anyhow::Result<()> + Sync,
) -> anyhow::Result<Seen> {
    let (mut seen, databases, started) = (Seen::default(), &target.site.access.databases, now());
    for input in inputs {
        let mut progress = input.progress(verb)?;
        let mut file = progress.counting(&input.file);
        let admit = |item: &Item<'_>| {
            let mut limits = input.slots.iter().chain(slots);
            if !limits.all(|slots| slots.contains(Slot::of_key(item.key))) {
                return false;
            } else if databases.here(item.db).is_none() {
                *seen.left_out.entry(item.db).or_default() += 1;
                return false;
            }
            let deadline = item.content.as_ref().and_then(|content| content.deadline);
            seen.count.keys += 1;
            seen.count.with_deadline += u64::from(deadline.is_some());
            seen.due += u64::from(deadline.is_some_and(|deadline| deadline <= started));
            if seen.count.keys % SHOWN_EVERY == 0 {
                progress.waiting(count(seen.count.keys as usize, "key"));
            }
            true
        };
        let libraries = snapshot::distribute(&mut file, target, admit, &work);
        seen.libraries.extend(libraries.with_context(|| input.path.display().to_string())?);
    }
    Ok(seen)
}

impl Input {
    /// Starts at the beginning.
    fn progress(&mut self, verb: &str) -> anyhow::Result<Progress> {
        self.file.rewind()?;
        let title = format!("{verb} {}", self.path.display());
        Ok(Progress::of_bytes(title, self.file.metadata()?.len()))
    }
}
