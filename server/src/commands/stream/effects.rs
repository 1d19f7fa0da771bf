//! Logging what a command did to a group, in commands that depend on neither the clock nor the order of
//! the pending list.

use slotraft_proto::time::UnixMillis;

use crate::keyspace::{Db, Event};
use crate::types::stream::{Delivery, Group, Id};

/// A logged command of up to this many words is put together without an allocation.
const INLINE_WORDS: usize = 32;
/// As many as leave an `XCLAIM` within that.
const IDS_PER_COMMAND: usize = 20;

pub fn log<'a>(db: &mut Db<'_>, mut words: impl Iterator<Item = &'a [u8]>) {
    let mut inline: [&[u8]; INLINE_WORDS] = [b""; INLINE_WORDS];
    let len = inline.iter_mut().zip(&mut words).map(|(place, word)| *place = word).count();
    match len {
        INLINE_WORDS => db.log_as(&Vec::from_iter(inline.into_iter().chain(words))),
        _ => db.log_as(&inline[..len]),
    }
}

/// Logs where a group stands. `subcommand` is `CREATE` or `SETID`, with any options of its own in `more`.
pub fn log_position(
    db: &mut Db<'_>,
    [subcommand, key, group]: [&[u8]; 3],
    (id, entries_read): (Id, Option<i64>),
    more: Option<&[u8]>,
) {
    let (id, mut read) = (id.text(), itoa::Buffer::new());
    let read = read.format(entries_read.unwrap_or(-1)).as_bytes();
    let words = [b"XGROUP", subcommand, key, group, id.as_ref(), b"ENTRIESREAD", read];
    log(db, words.into_iter().chain(more));
}

/// One command's dealings with a group, on behalf of one consumer.
pub struct Visit<'a> {
    key: &'a [u8],
    group: &'a [u8],
    consumer: &'a [u8],
    pub now: UnixMillis,
    joined: bool,
    delivered: Vec<(Id, Delivery)>,
    dropped: Vec<Id>,
    moved_to: Option<(Id, Option<i64>)>,
}

impl<'a> Visit<'a> {
    pub fn new(key: &'a [u8], group: &'a [u8], consumer: &'a [u8], now: UnixMillis) -> Visit<'a> {
        let (delivered, dropped) = (vec![], vec![]);
        Visit { key, group, consumer, now, joined: false, delivered, dropped, moved_to: None }
    }

    /// Creates the consumer if it is new. It must come before any delivery.
    pub fn begin(&mut self, group: &mut Group) {
        self.joined = group.see(self.consumer, self.now);
    }

    pub fn deliver(&mut self, group: &mut Group, id: Id, delivery: Delivery) {
        group.deliver(id, self.consumer, delivery);
        self.delivered.push((id, delivery));
    }

    /// Ends the wait for an entry that has been deleted.
    pub fn forget(&mut self, group: &mut Group, id: Id) {
        self.dropped.extend(group.acknowledge(id).then_some(id));
    }

    /// Notes that the group's position has changed.
    pub fn moved(&mut self, group: &Group) {
        self.moved_to = Some((group.last_id, group.entries_read));
    }

    /// Counts the consumer as active, if it was given anything.
    pub fn note_activity(&self, group: &mut Group) {
        if !self.delivered.is_empty()
            && let Some(consumer) = group.consumer_mut(self.consumer)
        {
            consumer.active = Some(self.now);
        }
    }

    pub fn delivered(&self) -> impl Iterator<Item = Id> {
        self.delivered.iter().map(|&(id, _)| id)
    }

    pub fn dropped(&self) -> &[Id] {
        &self.dropped
    }

    pub fn changes(&self) -> usize {
        let others = usize::from(self.joined) + usize::from(self.moved_to.is_some());
        self.delivered.len() + self.dropped.len() + others
    }

    pub fn log(&self, db: &mut Db<'_>) {
        let Visit { key, group, consumer, .. } = *self;
        if self.joined {
            db.raise(Event::XGroupCreateConsumer, key);
            db.log_as(&[b"XGROUP", b"CREATECONSUMER", key, group, consumer]);
        }
        let alike = self.delivered.chunk_by(|(_, one), (_, other)| one == other);
        for run in alike.flat_map(|run| run.chunks(IDS_PER_COMMAND)) {
            let (mut texts, [mut time, mut count]) =
                ([Id::MIN.text(); IDS_PER_COMMAND], [itoa::Buffer::new(); 2]);
            texts.iter_mut().zip(run).for_each(|(text, (id, _))| *text = id.text());
            let (time, count) = (time.format(run[0].1.time.0), count.format(run[0].1.count));
            let options = ["TIME", time, "RETRYCOUNT", count, "FORCE", "JUSTID"].map(str::as_bytes);
            let head = [b"XCLAIM", key, group, consumer, b"0"].into_iter();
            log(db, head.chain(texts[..run.len()].iter().map(AsRef::as_ref)).chain(options));
        }
        for id in &self.dropped {
            db.log_as(&[b"XACK", key, group, id.text().as_ref()]);
        }
        if let Some(position) = self.moved_to {
            log_position(db, [b"SETID", key, group], position, None);
        }
    }
}
