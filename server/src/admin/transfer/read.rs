//! Reading a site as any client can: `SCAN` for names, `DUMP` for contents.

use std::collections::VecDeque;

use anyhow::{Context, anyhow, bail};
use slotraft_proto::slot::{SLOT_COUNT, Slot, SlotSet};
use slotraft_proto::time::UnixMillis;

use super::batch::{Batch, first_error};
use super::content::{Content, Key};
use super::layout::{Info, Mark};
use super::site::{Outage, Site};
use crate::admin::endpoint::Endpoint;
use crate::admin::value::Value;
use crate::keyspace::now;

const MAX_KEYS: usize = 512;
/// A pipeline's requests must fit in the socket, in case the server stops reading until its replies are read.
const MAX_NAME_BYTES: usize = 16 << 10;
/// How much a server is to hold for us at a time. Sizes are known only afterwards, so this is an aim.
const REPLY_BYTES: usize = 4 << 20;
const INFO: &[&[u8]] = &[b"INFO", b"replication"];

/// What a key held.
#[derive(Default)]
pub struct Reading {
    pub content: Option<Content<'static>>,
    /// It has every change up to the first mark, and none after the second.
    pub between: Option<[Mark; 2]>,
}

/// Says how many keys to read at a time, going by the size of the last ones.
pub struct Pace(usize);

impl Default for Pace {
    fn default() -> Pace {
        Pace(8)
    }
}

impl Pace {
    /// For names alone.
    pub fn widest() -> Pace {
        Pace(MAX_KEYS)
    }

    /// Takes the next keys to read from `queue`.
    pub fn take(&self, mut queue: impl FnMut() -> Option<Key>) -> Vec<Key> {
        let (mut keys, mut bytes) = (vec![], 0);
        while keys.len() < self.0
            && bytes < MAX_NAME_BYTES
            && let Some(key) = queue()
        {
            bytes += key.name.len();
            keys.push(key);
        }
        keys
    }

    pub fn learn(&mut self, readings: &[Reading]) {
        let bytes: usize =
            readings.iter().flat_map(|it| &it.content).map(|it| it.bytes.len()).sum();
        let fitting = REPLY_BYTES * readings.len() / bytes.max(1);
        if !readings.is_empty() {
            self.0 = fitting.clamp(1, MAX_KEYS.min(2 * self.0));
        }
    }
}

/// Reads keys, and for those that are `marked` also where in the node's changes that happened.
pub fn read(
    site: &mut Site,
    keys: &[Key],
    marked: impl Fn(&Key) -> bool,
) -> anyhow::Result<Vec<Reading>> {
    let is_exact = site.tells_deadlines;
    let deadline: &[u8] = if is_exact { b"PEXPIRETIME" } else { b"PTTL" };
    let write = |key: &Key, batch: &mut Batch| {
        let (name, marked) = (&key.name[..], marked(key));
        if marked {
            batch.command(INFO);
        }
        batch.command(&[b"DUMP", name]).command(&[deadline, name]);
        if marked {
            batch.command(INFO);
        }
    };
    ask(site, keys, write, |replies| {
        let mark = |info: &[u8]| Info(String::from_utf8_lossy(info).into()).mark();
        let (between, dump, time) = match replies {
            [Value::Text(before), dump, time, Value::Text(after)] => {
                (mark(before).zip(mark(after)).map(<[Mark; 2]>::from), dump, time)
            }
            [dump, time] => (None, dump, time),
            _ => bail!("its reply to INFO has an unexpected form"),
        };
        let content = match (dump, time) {
            (Value::Null, _) | (_, Value::Integer(-2)) => None,
            (Value::Text(dump), &Value::Integer(time)) => {
                let base = if is_exact { 0 } else { now().0 };
                let deadline = (time >= 0).then(|| UnixMillis(base.saturating_add(time)));
                Some(Content::of_dump(dump, deadline))
            }
            _ => bail!("its reply to DUMP has an unexpected form"),
        };
        Ok(Reading { content, between })
    })
}

pub fn exist(site: &mut Site, keys: &[Key]) -> anyhow::Result<Vec<bool>> {
    let write = |key: &Key, batch: &mut Batch| _ = batch.command(&[b"EXISTS", &key.name]);
    ask(site, keys, write, |replies| Ok(replies != [Value::Integer(0)]))
}

/// An answer for each key. One in a database that the site lacks gets the default.
fn ask<T: Default>(
    site: &mut Site,
    keys: &[Key],
    write: impl Fn(&Key, &mut Batch),
    parse: impl Fn(&[Value]) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let (mut batch, mut asked) = (Batch::default(), vec![]);
    for (index, key) in keys.iter().enumerate() {
        if site.has_database(key.db)? {
            write(key, batch.order(key.db, &key.name));
            asked.push(index);
        }
    }
    let mut answers = Vec::from_iter(keys.iter().map(|_| Ok(T::default())));
    batch.send(site, |order, replies: &mut Vec<Value>| {
        answers[asked[order]] = match first_error(replies) {
            Some(error) => Err(anyhow!("{error}")),
            None => parse(replies),
        };
    })?;
    let name = site.access.name();
    let explain = |(answer, key): (anyhow::Result<T>, _)| {
        answer.with_context(|| format!("cannot read {key} from {name}"))
    };
    answers.into_iter().zip(keys).map(explain).collect()
}

/// The names of the keys in some slots. Each that stays in its place throughout comes at least once.
pub struct Walk {
    slots: SlotSet,
    /// The nodes and databases that are left, or `None` before they have been listed.
    stops: Option<Vec<(Endpoint, usize)>>,
    cursor: String,
    found: VecDeque<Key>,
}

impl Walk {
    pub fn new(slots: SlotSet) -> Walk {
        Walk { slots, stops: None, cursor: "0".into(), found: VecDeque::new() }
    }

    /// Some more keys, perhaps none. `None` at the end.
    pub fn step(&mut self, site: &mut Site, pace: &Pace) -> anyhow::Result<Option<Vec<Key>>> {
        let mut outage = Outage::start();
        while self.found.is_empty() {
            if self.stops.is_none() {
                self.stops = Some(self.plan(site)?);
            }
            let Some((node, db)) = self.stops.as_ref().and_then(|it| it.last()).cloned() else {
                return Ok(None);
            };
            match self.scan(site, &node, db) {
                Ok(()) => break,
                // A cursor means nothing to another process.
                Err(error) => {
                    (self.stops, self.cursor) = (None, "0".into());
                    site.recover(&mut outage, error)?;
                }
            }
        }
        Ok(Some(pace.take(|| self.found.pop_front())))
    }

    fn plan(&self, site: &mut Site) -> anyhow::Result<Vec<(Endpoint, usize)>> {
        let mut stops = vec![];
        for (node, info) in site.census()? {
            let has_some = || site.layout.slots_of(&node).iter().any(|it| self.slots.contains(it));
            if self.slots.len() == SLOT_COUNT || has_some() {
                stops
                    .extend(site.databases_in(&info).into_iter().map(|(db, _)| (node.clone(), db)));
            }
        }
        Ok(stops)
    }

    fn scan(&mut self, site: &mut Site, node: &Endpoint, db: usize) -> anyhow::Result<()> {
        site.select(node, db)?;
        let page = site.call(node, &["SCAN", &self.cursor, "COUNT", &MAX_KEYS.to_string()])?;
        let Ok([cursor, names]) = <[Value; 2]>::try_from(page.into_items()) else {
            bail!("{node}: its reply to SCAN has an unexpected form");
        };
        let mut keys =
            Vec::from_iter(names.into_items().into_iter().filter_map(|name| match name {
                Value::Text(name) if self.slots.contains(Slot::of_key(&name)) => {
                    Some(Key { db, name })
                }
                _ => None,
            }));
        keys.sort();
        keys.dedup();
        self.found.extend(keys);
        self.cursor = cursor.into_text();
        if self.cursor == "0" {
            self.stops.as_mut().and_then(Vec::pop);
        }
        Ok(())
    }
}
