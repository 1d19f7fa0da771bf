//! Keeps one feed on each primary of the source, through failovers and changes of shape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::ensure;
use slotraft_proto::slot::SlotSet;

use super::feed::{self, Ending, Event, Events, Signals, Task};
use crate::admin::endpoint::Endpoint;
use crate::admin::transfer::layout::Mark;
use crate::admin::transfer::site::Site;
use crate::admin::transfer::target::Target;
use crate::psync::Position;

/// Each event holds what one read of a link gave. While this many wait, the source has to keep the rest.
pub const MAX_EVENTS: usize = 64;

/// Where each primary's stream stood at some moment.
pub type Marks = BTreeMap<Endpoint, Mark>;

pub struct Feeds {
    feeds: BTreeMap<Endpoint, Feed>,
    /// The numbers of those that are writing a snapshot to the target, even if their node no longer leads.
    copying: BTreeSet<u64>,
    started: u64,
    sender: Events,
    events: Receiver<(u64, Event)>,
}

#[derive(Clone, Default)]
struct Feed {
    number: u64,
    signals: Arc<Signals>,
    slots: SlotSet,
    /// Up to where its changes have been taken.
    position: Option<Position>,
    is_attached: bool,
    /// Since when and why the node has had no working link.
    lost: Option<(Instant, String)>,
    has_ended: bool,
}

impl Feeds {
    /// Starts to copy every primary's snapshot.
    pub fn copy(source: &Site, target: &Target) -> Feeds {
        let (sender, events) = mpsc::sync_channel(MAX_EVENTS);
        let (feeds, copying) = Default::default();
        let mut this = Feeds { feeds, copying, started: 0, sender, events };
        for node in &source.layout.primaries {
            let task = Task::Copy(Box::new(target.twin()), source.layout.slots_of(node));
            this.start(source, node, Feed::default(), task);
            this.copying.insert(this.started);
        }
        this
    }

    fn start(&mut self, source: &Site, node: &Endpoint, before: Feed, task: Task) {
        self.started += 1;
        let (number, access, slots) =
            (self.started, source.access.clone(), source.layout.slots_of(node));
        let signals = feed::start(number, access, node.clone(), task, self.sender.clone());
        let feed = Feed { number, signals, slots, is_attached: false, has_ended: false, ..before };
        self.feeds.insert(node.clone(), feed);
    }

    /// Follows the source's layout. A promoted replica is asked to go on from where its primary stopped.
    pub fn adjust(&mut self, source: &Site) -> anyhow::Result<()> {
        let (layout, patience) = (&source.layout, source.access.patience);
        let deposed = self.feeds.extract_if(.., |node, _| !layout.primaries.contains(node));
        let deposed = Vec::from_iter(deposed.map(|(_, feed)| feed));
        deposed.iter().for_each(|feed| feed.signals.stop.store(true, Relaxed));
        for node in &layout.primaries {
            let slots = layout.slots_of(node);
            let before = match self.feeds.get_mut(node) {
                Some(feed) if !feed.has_ended => {
                    feed.slots = slots;
                    continue;
                }
                Some(feed) => Some(&*feed),
                None => deposed.iter().find(|feed| slots.iter().any(|it| feed.slots.contains(it))),
            };
            let before = before.cloned().unwrap_or_default();
            if let Some((since, cause)) = &before.lost {
                let seconds = patience.as_secs();
                ensure!(since.elapsed() < patience, "no link to {node} for {seconds} s: {cause}");
            }
            let task = Task::Resume(before.position.clone());
            self.start(source, node, before, task);
        }
        Ok(())
    }

    /// The next event of a feed that still counts, if one comes in time.
    pub fn next(&mut self, wait: Duration) -> Option<(Endpoint, Event)> {
        let (number, event) = self.events.recv_timeout(wait).ok()?;
        self.copying.remove(&number);
        let (node, feed) = self.feeds.iter_mut().find(|(_, feed)| feed.number == number)?;
        match &event {
            Event::Attached(position, _) | Event::Changes(_, position) => {
                (feed.position, feed.is_attached, feed.lost) = (Some(position.clone()), true, None);
            }
            Event::Ended(ending) => {
                (feed.is_attached, feed.has_ended) = (false, true);
                let since = feed.lost.take().map_or_else(Instant::now, |(since, _)| since);
                let cause =
                    if let Ending::Lost(it) = ending { format!("{it:#}") } else { String::new() };
                feed.lost = Some((since, cause));
            }
        }
        Some((node.clone(), event))
    }

    pub fn is_copying(&self) -> bool {
        !self.copying.is_empty()
    }

    /// A node whose changes might go unseen.
    pub fn unattached(&self) -> Option<&Endpoint> {
        self.feeds.iter().find(|(_, feed)| !feed.is_attached).map(|(node, _)| node)
    }

    /// How many bytes of the streams up to `marks` have not been taken. `None` if they are of other streams.
    pub fn distance_to(&self, marks: &Marks) -> Option<u64> {
        let distance = |(node, feed): (&Endpoint, &Feed)| {
            let (mark, position) = (marks.get(node)?, feed.position.as_ref()?);
            (mark.history == position.id).then(|| mark.offset.saturating_sub(position.offset))
        };
        self.feeds.iter().map(distance).sum()
    }

    /// Tells the source that all that has been taken is in the target, for its `WAIT`.
    pub fn confirm(&self) {
        for feed in self.feeds.values() {
            feed.signals.applied.store(feed.position.as_ref().map_or(0, |it| it.offset), Relaxed);
        }
    }
}

impl Drop for Feeds {
    fn drop(&mut self) {
        self.feeds.values().for_each(|feed| feed.signals.stop.store(true, Relaxed));
    }
}
