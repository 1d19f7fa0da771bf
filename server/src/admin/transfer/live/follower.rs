//! Keeps the target in step with a live source, until the operator cuts over.
//!
//! Every change is covered in one of three ways: by a snapshot, by the [`Backlog`], or by a [`Sweep`] of its
//! slot that starts after it. Whenever the stream cannot say what changed (a failover or a slot move at
//! either end, a gap, `FLUSHALL`, a command that we do not know), the slots in question are swept.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use slotraft_proto::slot::SlotSet;

use super::backlog::{Backlog, Reach};
use super::feed::{Attachment, Ending, Event};
use super::feeds::{Feeds, MAX_EVENTS, Marks};
use super::{CutOver, FOLLOWING};
use crate::admin::console::{Progress, count};
use crate::admin::endpoint::Endpoint;
use crate::admin::transfer::batch::Batch;
use crate::admin::transfer::content::{Item, Key};
use crate::admin::transfer::layout::{Mark, add_slots, every_slot};
use crate::admin::transfer::read::{self, Pace, Reading};
use crate::admin::transfer::report::Report;
use crate::admin::transfer::site::Site;
use crate::admin::transfer::sweep::Sweep;
use crate::admin::transfer::target::Target;
use crate::keyspace::now;
use crate::psync::{Change, Position};

/// How often both ends are asked for their layout, and the source for its offsets.
const SURVEY: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_millis(20);
/// For how long stale keys are copied before the streams and a sweep get their turn.
const TURN: Duration = Duration::from_millis(50);
const MAX_SAMPLES: usize = 10_000;
/// How many commands go out before their replies are read.
const COMMANDS_PER_BATCH: usize = 4096;

pub struct Follower<'a> {
    source: &'a mut Site,
    target: &'a mut Target,
    report: &'a mut Report,
    keeps_others: bool,
    feeds: Feeds,
    backlog: Backlog,
    pace: Pace,
    sweep: Option<Sweep>,
    has_swept: bool,
    /// The slots for the next sweep.
    unswept: SlotSet,
    has_stale_libraries: bool,
    /// Marks that the feeds have yet to reach, oldest first.
    samples: VecDeque<(Instant, Marks)>,
    surveyed: Instant,
    /// Why the source refuses `PSYNC`.
    refusal: Option<String>,
    progress: Progress,
    refusals_shown: usize,
}

impl<'a> Follower<'a> {
    pub fn start(
        source: &'a mut Site,
        target: &'a mut Target,
        report: &'a mut Report,
        keeps_others: bool,
    ) -> Follower<'a> {
        let title = format!("Copying from {}", count(source.layout.primaries.len(), "node"));
        Follower {
            progress: Progress::start(title, None),
            feeds: Feeds::copy(source, target),
            source,
            target,
            report,
            keeps_others,
            backlog: Backlog::default(),
            pace: Pace::default(),
            sweep: None,
            has_swept: false,
            unswept: SlotSet::default(),
            has_stale_libraries: true,
            samples: VecDeque::new(),
            surveyed: Instant::now(),
            refusal: None,
            refusals_shown: 0,
        }
    }

    /// Returns once the target has all that the source had at some moment after the cut-over was asked
    /// for, or else with the words in which the source refuses `PSYNC`.
    pub fn run(&mut self, cut_over: &CutOver) -> anyhow::Result<Option<String>> {
        let (mut goal, mut is_idle, mut has_told) = (None::<Marks>, false, false);
        loop {
            self.take_events(if is_idle { IDLE } else { Duration::ZERO })?;
            is_idle = true;
            if self.refusal.is_some() {
                // A snapshot that is still being written would undo what is read later.
                if !self.feeds.is_copying() {
                    return Ok(self.refusal.take());
                }
                continue;
            } else if self.surveyed.elapsed() >= SURVEY {
                self.survey()?;
            }
            if !self.is_linked() {
                continue;
            }
            is_idle = !self.copy_stale(false)? & !self.sweep_some()?;
            // A source whose every write calls for a sweep never settles.
            let is_following = self.is_settled() || self.has_swept;
            if is_following && !cut_over.is_asked() && !std::mem::replace(&mut has_told, true) {
                self.progress = Progress::start(FOLLOWING.into(), None);
            }
            if !self.is_settled() {
                goal = None;
                continue;
            } else if self.backlog.stale_count() == 0 {
                self.feeds.confirm();
            }
            if !cut_over.is_asked() {
                continue;
            }
            match goal.as_ref().and_then(|goal| self.feeds.distance_to(goal)) {
                None => goal = Some(self.survey()?),
                Some(0) => {
                    while self.copy_stale(true)? {}
                    self.survey()?;
                    if self.is_settled() {
                        self.feeds.confirm();
                        return Ok(None);
                    }
                }
                Some(_) => {}
            }
        }
    }

    pub fn into_feeds(self) -> Feeds {
        self.feeds
    }

    /// Whether every change from now on will be seen.
    fn is_linked(&self) -> bool {
        !self.feeds.is_copying() && self.feeds.unattached().is_none()
    }

    /// Whether the backlog and the streams hold all that the target lacks.
    fn is_settled(&self) -> bool {
        self.is_linked()
            && self.sweep.is_none()
            && self.unswept.is_empty()
            && !self.has_stale_libraries
    }

    fn take_events(&mut self, mut wait: Duration) -> anyhow::Result<()> {
        for _ in 0..MAX_EVENTS {
            let was_linked = self.feeds.unattached().is_none();
            let Some((node, event)) = self.feeds.next(std::mem::take(&mut wait)) else { break };
            match event {
                Event::Attached(position, how) => self.attach(&node, position, how),
                Event::Changes(changes, position) => self.note(&node, changes, &position),
                Event::Ended(Ending::Lost(cause)) if was_linked || self.feeds.is_copying() => {
                    self.progress.remark(format_args!("Lost the link to {node}: {cause:#}"));
                }
                Event::Ended(Ending::Lost(_)) => {}
                Event::Ended(Ending::Refused(cause)) => self.refusal = Some(cause),
                Event::Ended(Ending::Fatal(error)) => return Err(error),
            }
        }
        self.pass_on_commands();
        if std::mem::take(&mut self.backlog.has_overflowed) {
            self.lose_track(&every_slot());
        }
        Ok(())
    }

    fn attach(&mut self, node: &Endpoint, at: Position, how: Attachment) {
        match how {
            Attachment::Copied(copied) => {
                let mark = Mark { history: at.id, offset: at.offset };
                for (key, deadline) in copied.large {
                    let between = Some([mark.clone(), mark.clone()]);
                    self.backlog.track(key, between, deadline, Duration::ZERO);
                }
                self.ask_for_sweep(&copied.foreign);
            }
            Attachment::Resumed => self.progress.remark(format_args!("Resumed from {node}.")),
            Attachment::Afresh => {
                self.progress
                    .remark(format_args!("{node} cannot resume, so its keys are read again."));
                self.lose_track(&self.source.layout.slots_of(node));
            }
        }
    }

    fn note(&mut self, node: &Endpoint, changes: Vec<Change>, at: &Position) {
        let (now, mut has_lost_track) = (now(), false);
        for Change { commands, end } in changes {
            for (db, request) in commands {
                match self.backlog.note(db, request.borrow(), (&at.id, end), now) {
                    Reach::Keys => {}
                    Reach::Libraries => self.has_stale_libraries = true,
                    Reach::Node => has_lost_track = true,
                }
            }
        }
        if has_lost_track {
            self.lose_track(&self.source.layout.slots_of(node));
        }
    }

    /// Keys in these slots may have been deleted without a word.
    fn lose_track(&mut self, slots: &SlotSet) {
        if self.keeps_others && !slots.is_empty() {
            self.report.doubts.insert(super::MERGE_DOUBT.into());
        }
        self.ask_for_sweep(slots);
    }

    fn ask_for_sweep(&mut self, slots: &SlotSet) {
        if !slots.is_empty() {
            add_slots(&mut self.unswept, slots);
            self.backlog.distrust_target();
            self.has_stale_libraries = true;
        }
    }

    fn pass_on_commands(&mut self) {
        for commands in std::mem::take(&mut self.backlog.commands).chunks(COMMANDS_PER_BATCH) {
            let mut batch = Batch::default();
            for (key, request) in commands {
                batch.order(key.db, &key.name).encoded(request.borrow().encoded());
            }
            for index in batch.send_once(&mut self.target.site) {
                self.backlog.mark_stale(commands[index].0.clone());
            }
        }
    }

    /// Returns whether there were any.
    fn copy_stale(&mut self, all: bool) -> anyhow::Result<bool> {
        let (started, mut any) = (Instant::now(), false);
        while started.elapsed() < TURN {
            let mut keys = self.pace.take(self.backlog.drain(all));
            if keys.is_empty() {
                break;
            }
            keys.retain(|key| self.source.access.databases.here(key.db).is_some());
            let readings = read::read(self.source, &keys, |key| self.backlog.is_large(key))?;
            self.pace.learn(&readings);
            self.write(keys.into_iter().zip(readings).collect())?;
            any = true;
        }
        Ok(any)
    }

    /// Returns whether there was anything to do.
    fn sweep_some(&mut self) -> anyhow::Result<bool> {
        if std::mem::take(&mut self.has_stale_libraries) {
            super::copy_libraries(self.source, self.target, self.report, self.keeps_others)?;
        }
        if self.sweep.is_none() && !self.unswept.is_empty() {
            self.sweep = Some(Sweep::new(std::mem::take(&mut self.unswept), self.keeps_others));
        }
        let started = Instant::now();
        while let Some(sweep) = self.sweep.as_mut().filter(|_| started.elapsed() < TURN) {
            let Some(findings) = sweep.step(self.source, &mut self.target.site)? else {
                (self.sweep, self.has_swept) = (None, true);
                break;
            };
            let unmarked = |content| Reading { content, between: None };
            self.write(findings.into_iter().map(|it| (it.key, unmarked(it.original))).collect())?;
        }
        Ok(self.sweep.is_some() || !self.unswept.is_empty())
    }

    fn write(&mut self, keys: Vec<(Key, Reading)>) -> anyhow::Result<()> {
        let items = keys.iter().map(|(key, reading)| Item::of(key, reading.content.as_ref()));
        let refused = self.target.write(&Vec::from_iter(items))?;
        for (index, (key, Reading { content, between })) in keys.into_iter().enumerate() {
            self.backlog.wrote(
                &key,
                content.as_ref(),
                between.filter(|_| !refused.contains(&index)),
            );
        }
        Ok(())
    }

    /// Looks for changes of shape at both ends, and returns where the source's streams stand.
    fn survey(&mut self) -> anyhow::Result<Marks> {
        self.source.persist(Site::refresh)?;
        let census = self.source.census()?;
        self.feeds.adjust(self.source)?;
        let marks = census.iter().filter_map(|(node, info)| Some((node.clone(), info.mark()?)));
        let marks = Marks::from_iter(marks);
        self.target.site.persist(Site::refresh)?;
        self.target.site.census()?;
        for slots in [self.source.take_unsettled(), self.target.site.take_unsettled()] {
            self.ask_for_sweep(&slots);
        }
        self.samples.retain(|(_, marks)| self.feeds.distance_to(marks).is_some_and(|it| it > 0));
        self.show(
            census
                .values()
                .flat_map(|info| self.source.databases_in(info))
                .map(|it| it.1.keys)
                .sum(),
        );
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push_back((Instant::now(), marks.clone()));
        }
        self.surveyed = Instant::now();
        Ok(marks)
    }

    fn show(&mut self, source_keys: u64) {
        let tally = &self.target.tally;
        for refusal in &tally.refusals.lock()[self.refusals_shown..] {
            self.progress.remark(format_args!("The target refused {refusal}"));
            self.refusals_shown += 1;
        }
        let written = count(tally.written.load(Relaxed) as usize, "key");
        let unread = self.samples.back().and_then(|(_, marks)| self.feeds.distance_to(marks));
        let oldest =
            self.samples.front().map(|(at, _)| *at).into_iter().chain(self.backlog.oldest()).min();
        let lag = format!(
            "lag {:.1} s: {} to read, {} to copy",
            oldest.map_or(0.0, |since| since.elapsed().as_secs_f64()),
            HumanBytes(unread.unwrap_or(0)),
            count(self.backlog.stale_count(), "key")
        );
        self.progress.waiting(match (self.feeds.unattached(), &self.sweep) {
            _ if self.feeds.is_copying() => format!("{written} of about {source_keys}"),
            (Some(node), _) => format!("waiting for {node}"),
            (None, Some(sweep)) => {
                format!("{lag}; checking again, {} so far", count(sweep.seen as usize, "key"))
            }
            (None, None) => lag,
        });
    }
}
