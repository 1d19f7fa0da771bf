//! Writing keys. Each write replaces a whole key, so it is harmless to repeat.
//!
//! A string goes as `SET` and any other value as `RESTORE`, marked with the oldest version that has its
//! layout. One that is too large for that, or that the target cannot read, is rebuilt by plain commands.
//! If those fail too, the key is named in the [`Tally`] and the rest goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use slotraft_proto::rdb::ValueType;
use slotraft_proto::request::Parser;

use super::batch::{Batch, first_error};
use super::content::{Content, Item};
use super::layout::Info;
use super::site::{Site, is_final};
use crate::admin::value::Value;
use crate::migrate::write_piece;
use crate::table::Entry;

/// A larger value would hold up the target for long, and its replicas with it.
const MAX_WHOLE: usize = 16 << 20;
/// Redis's default for `proto-max-bulk-len`, for a target that does not tell.
const USUAL_MAX_BULK: usize = 512 << 20;
const MAX_FLUSHES: usize = 5;
/// How many keys a report names.
pub const MAX_NAMED: usize = 20;

/// What all writers of one target have done.
#[derive(Default)]
pub struct Tally {
    pub written: AtomicU64,
    pub refused: AtomicU64,
    /// The first few, with the cause.
    pub refusals: Mutex<Vec<String>>,
}

pub struct Target {
    pub site: Site,
    pub tally: Arc<Tally>,
    /// The longest argument that it takes.
    max_bulk: usize,
    /// Kept for its buffers.
    batch: Batch,
}

impl Target {
    pub fn new(mut site: Site) -> anyhow::Result<Target> {
        let limits = site.on_each(|site, node| {
            // A request must also fit in the query buffer, with its key.
            let mut limit = USUAL_MAX_BULK;
            for (setting, share) in [("proto-max-bulk-len", 1), ("client-query-buffer-limit", 2)] {
                match site.call(node, &["CONFIG", "GET", setting]) {
                    Ok(reply) => {
                        let value = reply.into_items().pop().map(Value::into_text);
                        let value = value.and_then(|it| it.parse::<usize>().ok());
                        limit = value.map_or(limit, |it| limit.min(it / share));
                    }
                    Err(error) if is_final(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(limit)
        })?;
        let max_bulk = limits.into_values().min().unwrap_or(USUAL_MAX_BULK);
        Ok(Target { site, tally: Arc::default(), max_bulk, batch: Batch::default() })
    }

    /// The same target, for another thread.
    pub fn twin(&self) -> Target {
        let (site, tally) = (self.site.twin(), self.tally.clone());
        Target { site, tally, max_bulk: self.max_bulk, batch: Batch::default() }
    }

    /// No key may come twice. Returns the indexes of those that were refused.
    pub fn write(&mut self, items: &[Item<'_>]) -> anyhow::Result<Vec<usize>> {
        let (mut sent, mut refused, mut difficult) = (vec![], vec![], vec![]);
        self.batch.clear();
        for (index, item) in items.iter().enumerate() {
            let size = item.content.as_ref().map_or(0, |content| content.bytes.len());
            if !self.site.has_database(item.db)? {
                refused.extend(item.content.as_ref().map(|_| (index, NO_DATABASE.to_owned())));
            } else if item.key.len() > self.max_bulk {
                refused.extend(item.content.as_ref().map(|_| (index, TOO_LONG.to_owned())));
            } else if size > self.max_bulk.min(MAX_WHOLE) {
                difficult.push((index, None));
            } else {
                self.add(item);
                sent.push(index);
            }
        }
        self.batch.send(&mut self.site, |order, replies: &mut Vec<Value>| {
            difficult
                .extend(first_error(replies).map(|error| (sent[order], Some(error.to_owned()))));
        })?;
        for (index, error) in difficult {
            let item = &items[index];
            if let Some(error) = &error {
                check_is_about_value(error, item)?;
            }
            if let Some(cause) = self.rebuild(item)? {
                // Neither a part of the value nor an older one may pass for it.
                self.write(&[Item { content: None, ..*item }])?;
                self.tally.written.fetch_sub(1, Relaxed);
                refused.push((index, cause));
            }
        }
        self.tally.written.fetch_add((items.len() - refused.len()) as u64, Relaxed);
        for (index, cause) in &refused {
            if self.tally.refused.fetch_add(1, Relaxed) < MAX_NAMED as u64 {
                self.tally.refusals.lock().push(format!("{}: {cause}", items[*index].owned_key()));
            }
        }
        Ok(refused.into_iter().map(|(index, _)| index).collect())
    }

    fn add(&mut self, &Item { db, key, ref content }: &Item<'_>) {
        let order = self.batch.order(db, key);
        let Some(Content { deadline, value_type, bytes }) = content else {
            order.command(&[b"UNLINK", key]);
            return;
        };
        // The target's clock decides what is due. To `RESTORE`, zero means never.
        let mut digits = itoa::Buffer::new();
        let time = deadline.map(|deadline| digits.format(deadline.0.max(1)).as_bytes());
        match (*value_type, time) {
            (ValueType::STRING, None) => order.command(&[b"SET", key, bytes]),
            (ValueType::STRING, Some(time)) => order.command(&[b"SET", key, bytes, b"PXAT", time]),
            _ => {
                let time = time.unwrap_or(b"0");
                order.command(&[b"RESTORE", key, time, bytes, b"REPLACE", b"ABSTTL"])
            }
        };
    }

    /// Writes a value in pieces, the first of which deletes the key. Returns why that failed, if it did.
    fn rebuild(&mut self, item: &Item<'_>) -> anyhow::Result<Option<String>> {
        let content = item.content.as_ref().expect("a deletion is never rebuilt");
        let entry = match content.decode() {
            Ok(value) => Entry::owning(item.key, value, content.deadline),
            Err(cause) => return Ok(Some(cause)),
        };
        let (mut batch, mut parser) = (Batch::default(), Parser::new(self.max_bulk));
        batch.order(item.db, item.key);
        let (mut next, mut piece) = (Some(0), vec![]);
        while let Some(place) = next {
            piece.clear();
            next = write_piece(&entry, place, &mut piece);
            if parser.parse(&piece, usize::MAX) != Ok(piece.len()) {
                return Ok(Some(TOO_LONG.into()));
            }
            (0..parser.count())
                .for_each(|it| _ = batch.encoded(parser.request(it, &piece).encoded()));
        }
        drop(entry);
        let mut error = None;
        batch.send(&mut self.site, |_, replies: &mut Vec<Value>| {
            error = first_error(replies).map(String::from);
        })?;
        error.iter().try_for_each(|error| check_is_about_value(error, item))?;
        Ok(error.map(|error| format!("the target answers \"{error}\"")))
    }

    /// Empties the chosen databases.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        // Keys escape in a slot that moves between two of the calls.
        let mut rounds = 0..MAX_FLUSHES;
        while self.site.count()?.keys > 0 {
            ensure!(rounds.next().is_some(), "the target does not stay empty: stop its writers");
            self.site.on_each(|site, node| {
                let info = Info(site.call(node, &["INFO", "keyspace"])?.into_text());
                for (db, _) in site.databases_in(&info) {
                    site.select(node, db)?;
                    site.call(node, &["FLUSHDB", "ASYNC"])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

const NO_DATABASE: &str = "the target has no such database; --db chooses one and renumbers it";
const TOO_LONG: &str = "a part of it is longer than the target's proto-max-bulk-len allows";

/// A target that is full, or that denies us, would refuse the other keys too.
fn check_is_about_value(error: &str, item: &Item<'_>) -> anyhow::Result<()> {
    if !error.starts_with("ERR ") || item.content.is_none() {
        bail!("the target refuses to write {}: {error}", item.owned_key());
    }
    Ok(())
}
