//! One link to one primary of the source, on a thread of its own. It ends with its connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Duration;

use anyhow::bail;
use slotraft_proto::rdb::ReadError;
use slotraft_proto::slot::{Slot, SlotSet};
use slotraft_proto::time::UnixMillis;

use super::backlog::{LARGE, MAX_LARGE_KEYS};
use crate::admin::endpoint::Endpoint;
use crate::admin::transfer::content::{Item, Key};
use crate::admin::transfer::site::Access;
use crate::admin::transfer::snapshot;
use crate::admin::transfer::target::Target;
use crate::psync::{Change, Link, Position, Start, SyncError};

const CONGESTION_PAUSE: Duration = Duration::from_millis(5);

pub enum Event {
    /// All changes after the position will follow.
    Attached(Position, Attachment),
    /// With the position after them.
    Changes(Vec<Change>, Position),
    Ended(Ending),
}

pub enum Attachment {
    /// The target has been given the snapshot.
    Copied(Copied),
    Resumed,
    /// Earlier changes are unknown.
    Afresh,
}

#[derive(Default)]
pub struct Copied {
    pub large: Vec<(Key, Option<UnixMillis>)>,
    /// Slots of other nodes, of which it had keys because of a move.
    pub foreign: SlotSet,
}

pub enum Ending {
    Lost(anyhow::Error),
    /// It does not allow `PSYNC`.
    Refused(String),
    /// The target cannot go on.
    Fatal(anyhow::Error),
}

pub enum Task {
    /// Copy the snapshot of a node that has these slots.
    Copy(Box<Target>, SlotSet),
    /// Go on from there if the node can, and in any case let a snapshot pass unused.
    Resume(Option<Position>),
}

/// What the thread is told from outside.
#[derive(Default)]
pub struct Signals {
    pub stop: AtomicBool,
    /// The offset up to which the target has everything.
    pub applied: AtomicU64,
}

/// Events come with the number of their feed.
pub type Events = SyncSender<(u64, Event)>;

pub fn start(
    number: u64,
    access: Access,
    node: Endpoint,
    task: Task,
    events: Events,
) -> Arc<Signals> {
    let feed = Feed { number, events, signals: Arc::default() };
    let signals = feed.signals.clone();
    std::thread::spawn(move || {
        let Err(error) = feed.run(&access, &node, task) else { return };
        let ending = match error.downcast() {
            Ok(SyncError::Refused(cause)) => Ending::Refused(cause),
            Ok(failed) => Ending::Lost(failed.into()),
            Err(error) if error.is::<TargetFailed>() => Ending::Fatal(error),
            Err(error) => Ending::Lost(error),
        };
        let _ = feed.events.send((number, Event::Ended(ending)));
    });
    signals
}

#[derive(Debug, thiserror::Error)]
#[error("the import stopped, and the target holds a part of it")]
struct TargetFailed;

struct Feed {
    number: u64,
    events: Events,
    signals: Arc<Signals>,
}

impl Feed {
    fn run(&self, access: &Access, node: &Endpoint, task: Task) -> anyhow::Result<()> {
        let link = &mut Link::new(access.login.open_plain(node)?, 0, access.patience)?;
        let resume = if let Task::Resume(position) = &task { position.as_ref() } else { None };
        let attachment = match (link.start(resume)?, task) {
            (Start::Resumed, _) => Attachment::Resumed,
            (Start::Full, Task::Resume(_)) => Attachment::Afresh,
            (Start::Full, Task::Copy(target, slots)) => {
                Attachment::Copied(copy(link, &target, &slots)?)
            }
        };
        let mut position = link.position().clone();
        self.tell(link, Event::Attached(position.clone(), attachment))?;
        while !self.signals.stop.load(Relaxed) {
            let changes = link.read()?;
            if *link.position() != position {
                position = link.position().clone();
                self.tell(link, Event::Changes(changes, position.clone()))?;
            }
            link.confirm(self.signals.applied.load(Relaxed))?;
        }
        Ok(())
    }

    fn tell(&self, link: &mut Link, event: Event) -> anyhow::Result<()> {
        let mut message = (self.number, event);
        loop {
            match self.events.try_send(message) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(unsent)) => message = unsent,
                Err(TrySendError::Disconnected(_)) => bail!("the import has ended"),
            }
            link.keep_alive()?;
            std::thread::sleep(CONGESTION_PAUSE);
        }
    }
}

fn copy(link: &mut Link, target: &Target, slots: &SlotSet) -> anyhow::Result<Copied> {
    let (mut large, mut foreign) = (vec![], std::collections::BTreeSet::new());
    let admit = |item: &Item<'_>| {
        if target.site.access.databases.here(item.db).is_none() {
            return false;
        }
        let slot = Slot::of_key(item.key);
        let content = item.content.as_ref().filter(|it| it.bytes.len() >= LARGE);
        if !slots.contains(slot) {
            foreign.insert(slot);
        } else if let Some(content) = content.filter(|it| !it.has_field_deadlines())
            && large.len() < MAX_LARGE_KEYS
        {
            large.push((item.owned_key(), content.deadline));
        }
        true
    };
    let write = |target: &mut Target, items: &[Item<'_>]| target.write(items).map(drop);
    match snapshot::distribute(&mut link.snapshot(), target, admit, write) {
        Err(error) if error.is::<ReadError>() => return Err(error.context("its snapshot failed")),
        written => written.map_err(|error| error.context(TargetFailed))?,
    };
    // A command would make a key of its own out of one that was refused.
    if target.tally.refused.load(Relaxed) > 0 {
        large.clear();
    }
    Ok(Copied { large, foreign: foreign.into_iter().collect() })
}
