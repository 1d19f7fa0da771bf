//! Importing from a running server or cluster: copying it, following it, cutting over and comparing.

mod backlog;
mod feed;
mod feeds;
mod follower;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::content::Item;
use super::layout::{Info, every_slot};
use super::read::Pace;
use super::report::{Comparison, Report};
use super::site::Site;
use super::sweep::{self, Sweep};
use super::target::Target;
use super::{Manner, libraries};
use crate::admin::console::{Progress, count, remark, say};
use crate::psync::Change;
use feed::Event;
use feeds::{Feeds, MAX_EVENTS};
use follower::Follower;

const FOLLOWING: &str = "Following. To cut over, stop the source's writers and then press Ctrl-C";
const MERGE_DOUBT: &str = "keys that were deleted at the source may remain, since under --merge they \
                           cannot be told from the target's own";
const LATE_DOUBT: &str =
    "the source was still being written to, and the target lacks the last of that";
const BETWEEN_PASSES: Duration = Duration::from_secs(1);
/// How often a comparison starts over because slots moved under it.
const MAX_COMPARISONS: usize = 3;

#[derive(clap::Args)]
pub struct Way {
    /// End as soon as the target has caught up with a live source
    #[arg(long)]
    once: bool,
    /// Read a live source with SCAN and DUMP, without trying PSYNC
    #[arg(long)]
    pub scan: bool,
}

/// The operator's word that the source's writers have stopped.
struct CutOver(Arc<AtomicBool>);

impl CutOver {
    /// The first `SIGINT` or `SIGTERM` asks for it, and the second ends the process.
    fn on_signal() -> anyhow::Result<CutOver> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _inside = runtime.enter();
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let asked = Arc::new(AtomicBool::new(false));
        let cut_over = CutOver(asked.clone());
        std::thread::spawn(move || {
            loop {
                runtime.block_on(async {
                    tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                });
                if asked.swap(true, Relaxed) {
                    remark("slotraft: given up; the target may be incomplete");
                    std::process::exit(1);
                }
                remark("Cutting over once the target has caught up. Ctrl-C again gives up.");
            }
        });
        Ok(cut_over)
    }

    fn is_asked(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// What can be known before anything is written.
pub fn check(source: &mut Site, target: &mut Site) -> anyhow::Result<()> {
    let (theirs, ours) = (source.census()?, target.census()?);
    for (node, info) in &theirs {
        let shares = |field, other: &Info| {
            info.field(field).is_some_and(|it| other.field(field) == Some(it))
        };
        let is_replica = info.field("role") != Some("master");
        let is_same =
            |other| shares("run_id", other) || is_replica && shares("master_replid", other);
        ensure!(!ours.values().any(is_same), "{node} is a part of the target too");
        for (db, keys) in source.databases_in(info) {
            if !target.has_database(db)? {
                bail!(
                    "the source has {} in database {db}, for which the target has no place. \
                     --db 0 copies only database 0, and --db {db}:0 only that one",
                    count(keys.keys as usize, "key")
                );
            }
        }
    }
    Ok(())
}

pub fn import(
    source: &mut Site,
    target: &mut Target,
    manner: &Manner,
    way: Way,
) -> anyhow::Result<Report> {
    let (mut report, mut feeds) = (Report::default(), None);
    if !manner.compare_only {
        let cut_over =
            if way.once { CutOver(Arc::new(true.into())) } else { CutOver::on_signal()? };
        if !way.scan {
            let mut follower = Follower::start(source, target, &mut report, manner.merge);
            match follower.run(&cut_over)? {
                Some(refusal) => remark(format_args!(
                    "The source refuses PSYNC ({refusal}), so it is read with SCAN and DUMP."
                )),
                None => feeds = Some(follower.into_feeds()),
            }
        }
        if feeds.is_none() {
            scan(source, target, &mut report, &cut_over, manner.merge)?;
        }
        say("The target has caught up.");
    }
    if !manner.no_compare {
        report.comparison = Some(compare(source, &mut target.site, manner.merge)?);
    }
    if feeds.as_mut().is_some_and(has_late_writes) {
        report.doubts.insert(LATE_DOUBT.into());
    }
    for (db, count) in source.census()?.values().flat_map(Info::databases) {
        if source.access.databases.here(db).is_none() {
            *report.left_out.entry(db).or_default() += count.keys;
        }
    }
    Ok(report)
}

/// Without a stream of changes, sweeps follow each other, and the last starts after the cut-over.
fn scan(
    source: &mut Site,
    target: &mut Target,
    report: &mut Report,
    cut_over: &CutOver,
    keeps_others: bool,
) -> anyhow::Result<()> {
    let mut progress = Progress::start("Copying with SCAN and DUMP".into(), None);
    for pass in 1.. {
        let (is_last, mut sweep) = (cut_over.is_asked(), Sweep::new(every_slot(), keeps_others));
        while let Some(findings) = sweep.step(source, &mut target.site)? {
            let items = findings.iter().map(|it| Item::of(&it.key, it.original.as_ref()));
            target.write(&Vec::from_iter(items))?;
            progress.waiting(format!("pass {pass}, {}", count(sweep.seen as usize, "key")));
        }
        copy_libraries(source, target, report, keeps_others)?;
        if have_kept_shape(source, &mut target.site)? && is_last {
            break;
        } else if !cut_over.is_asked() {
            if pass == 1 {
                progress = Progress::start(FOLLOWING.into(), None);
            }
            std::thread::sleep(BETWEEN_PASSES);
        }
        if keeps_others {
            report.doubts.insert(MERGE_DOUBT.into());
        }
    }
    Ok(())
}

/// Whether no slot has changed its primary since the last call. A scan can miss the keys of one that has.
fn have_kept_shape(source: &mut Site, target: &mut Site) -> anyhow::Result<bool> {
    let mut have_kept = true;
    for site in [source, target] {
        site.persist(Site::refresh)?;
        have_kept &= site.take_unsettled().is_empty();
    }
    Ok(have_kept)
}

fn copy_libraries(
    source: &mut Site,
    target: &mut Target,
    report: &mut Report,
    keeps_others: bool,
) -> anyhow::Result<()> {
    let wanted = libraries::of(source)?;
    report.doubts.extend(libraries::install(&mut target.site, &wanted, keeps_others)?);
    Ok(())
}

/// It only reads.
fn compare(source: &mut Site, target: &mut Site, keeps_others: bool) -> anyhow::Result<Comparison> {
    let mut progress = Progress::start("Comparing".into(), None);
    for _ in 0..MAX_COMPARISONS {
        let (mut sweep, mut comparison) =
            (Sweep::new(every_slot(), keeps_others), Comparison::default());
        while let Some(findings) = sweep.step(source, target)? {
            // Another look, for a key that expired between two reads.
            let keys = findings.into_iter().map(|finding| finding.key).collect();
            for finding in sweep::examine(source, target, keys, &mut Pace::default())? {
                comparison.add(format_args!("{} {}", finding.key, finding.difference));
            }
            progress.waiting(count(sweep.seen as usize, "key"));
        }
        comparison.keys = sweep.seen;
        let libraries = libraries::compare(target, &libraries::of(source)?, keeps_others)?;
        libraries.iter().for_each(|difference| comparison.add(difference));
        if have_kept_shape(source, target)? {
            return Ok(comparison);
        }
    }
    bail!("slots keep changing their primaries, so the comparison cannot be trusted")
}

/// Whether anything but expiry has come since the cut-over.
fn has_late_writes(feeds: &mut Feeds) -> bool {
    let is_write = |change: &Change| {
        let mut names =
            change.commands.iter().map(|(_, it)| it.borrow().name().to_ascii_lowercase());
        names.any(|name| {
            !matches!(&name[..], b"del" | b"unlink" | b"hdel" | b"publish" | b"spublish")
        })
    };
    (0..MAX_EVENTS).any(|_| match feeds.next(Duration::ZERO) {
        Some((_, Event::Changes(changes, _))) => changes.iter().any(is_write),
        _ => false,
    })
}
