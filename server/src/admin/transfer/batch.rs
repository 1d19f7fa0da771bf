//! Pipelines for a whole site. An *order* is the commands about one key. Each node's orders go out in one
//! write, and all nodes work at once.
//!
//! An order that is redirected, or whose outcome is unknown, is sent again whole. So it must be harmless
//! to repeat, and a batch must not hold two for one key. [`Batch::send_once`] is for all others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::anyhow;
use slotraft_proto::request;
use slotraft_proto::slot::Slot;

use super::layout::beside;
use super::site::{Outage, Site, is_final, is_passing};
use crate::admin::endpoint::Endpoint;
use crate::admin::value::Value;

const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Where each command lies in `bytes`.
    commands: Vec<Range<usize>>,
    orders: Vec<Order>,
}

struct Order {
    db: usize,
    slot: Slot,
    commands: Range<usize>,
}

/// An order that has yet to be answered.
struct Due {
    index: usize,
    /// The node that an `ASK` named.
    asked: Option<Box<Endpoint>>,
}

/// Takes an order's index and its replies. They hold only errors that would come again.
pub trait Answered: FnMut(usize, &mut Vec<Value>) {}
impl<F: FnMut(usize, &mut Vec<Value>)> Answered for F {}

/// What is left after one attempt, and why.
#[derive(Default)]
struct Rest {
    orders: Vec<Due>,
    cause: Option<anyhow::Error>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.commands.clear();
        self.orders.clear();
    }

    /// Starts an order, which the commands that follow belong to.
    pub fn order(&mut self, db: usize, key: &[u8]) -> &mut Batch {
        let next = self.commands.len();
        self.orders.push(Order { db, slot: Slot::of_key(key), commands: next..next });
        self
    }

    pub fn command(&mut self, words: &[&[u8]]) -> &mut Batch {
        self.append(|bytes| request::encode(bytes, words))
    }

    pub fn encoded(&mut self, command: &[u8]) -> &mut Batch {
        self.append(|bytes| bytes.extend_from_slice(command))
    }

    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &mut Batch {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.commands.push(start..self.bytes.len());
        self.orders.last_mut().expect("an order was started").commands.end += 1;
        self
    }

    /// Returns once every order has been answered.
    pub fn send(&self, site: &mut Site, mut answered: impl Answered) -> anyhow::Result<()> {
        for (db, mut orders) in self.by_database() {
            let mut outage = Outage::start();
            loop {
                let before = orders.len();
                let rest = self.attempt(site, db, orders, &mut answered);
                let Some(cause) = rest.cause else { break };
                orders = rest.orders;
                if orders.len() < before {
                    outage = Outage::start();
                }
                site.recover(&mut outage, cause)?;
            }
        }
        Ok(())
    }

    /// Sends nothing twice. Returns the orders that failed, or may have.
    pub fn send_once(&self, site: &mut Site) -> Vec<usize> {
        let mut failed = vec![];
        for (db, orders) in self.by_database() {
            let rest = self.attempt(site, db, orders, &mut |index, replies: &mut Vec<Value>| {
                failed.extend(first_error(replies).map(|_| index));
            });
            failed.extend(rest.orders.iter().map(|due| due.index));
        }
        failed
    }

    fn by_database(&self) -> impl Iterator<Item = (usize, Vec<Due>)> {
        let mut databases = BTreeSet::new();
        for run in self.orders.chunk_by(|first, second| first.db == second.db) {
            databases.insert(run[0].db);
        }
        databases.into_iter().map(|db| {
            let indexes = (0..self.orders.len()).filter(|&index| self.orders[index].db == db);
            (db, indexes.map(|index| Due { index, asked: None }).collect())
        })
    }

    fn attempt(
        &self,
        site: &mut Site,
        db: usize,
        orders: Vec<Due>,
        answered: &mut impl Answered,
    ) -> Rest {
        let mut rest = Rest::default();
        let (mut sent, mut wire, patience) = (vec![], vec![], site.reply_patience());
        for (node, orders) in self.route(site, orders, &mut rest) {
            wire.clear();
            for due in &orders {
                for command in &self.commands[self.orders[due.index].commands.clone()] {
                    wire.extend_from_slice(if due.asked.is_some() { ASKING } else { b"" });
                    wire.extend_from_slice(&self.bytes[command.clone()]);
                }
            }
            let written = site.select(&node, db).and_then(|()| {
                site.on(&node, |client| {
                    client.set_patience(patience)?;
                    client.send_encoded(&wire)
                })
            });
            match written {
                Ok(()) => sent.push((node, orders)),
                Err(error) => rest.add(orders, error),
            }
        }
        for (node, orders) in sent {
            let (mut orders, mut replies) = (orders.into_iter().peekable(), vec![]);
            let read = site.on(&node, |client| {
                while let Some(due) = orders.peek() {
                    replies.clear();
                    for _ in self.orders[due.index].commands.clone() {
                        if due.asked.is_some() {
                            client.receive()?;
                        }
                        replies.push(client.receive()?);
                    }
                    let index = due.index;
                    orders.next();
                    if !rest.takes_back(index, &replies, &node) {
                        answered(index, &mut replies);
                    }
                }
                Ok(())
            });
            if let Err(error) = read {
                rest.add(orders, error);
            }
        }
        rest
    }

    fn route(
        &self,
        site: &Site,
        orders: Vec<Due>,
        rest: &mut Rest,
    ) -> BTreeMap<Endpoint, Vec<Due>> {
        let (primaries, mut routes) = (&site.layout.primaries, BTreeMap::<_, Vec<_>>::new());
        let mut owned = Vec::from_iter(primaries.iter().map(|_| vec![]));
        for due in orders {
            let slot = self.orders[due.index].slot;
            match (&due.asked, site.layout.owner_index(slot)) {
                (Some(node), _) => routes.entry((**node).clone()).or_default().push(due),
                (None, Some(owner)) => owned[owner].push(due),
                (None, None) => rest.add([due], anyhow!("no node has slot {slot}")),
            }
        }
        for (node, orders) in primaries.iter().zip(owned).filter(|(_, it)| !it.is_empty()) {
            routes.entry(node.clone()).or_default().extend(orders);
        }
        routes
    }
}

impl Rest {
    fn add(&mut self, orders: impl IntoIterator<Item = Due>, cause: anyhow::Error) {
        // An `ASK` holds for one try.
        self.orders.extend(orders.into_iter().map(|due| Due { asked: None, ..due }));
        if !self.cause.as_ref().is_some_and(is_final) {
            self.cause = Some(cause);
        }
    }

    /// Keeps an order for the next attempt, if its replies call for one.
    fn takes_back(&mut self, index: usize, replies: &[Value], node: &Endpoint) -> bool {
        let is_detour = |error: &&str| {
            error.starts_with("MOVED ") || error.starts_with("ASK ") || is_passing(error)
        };
        let Some(error) = errors(replies).find(is_detour) else { return false };
        let asked = error.strip_prefix("ASK ").and_then(|it| beside(node, it.split_once(' ')?.1));
        self.orders.push(Due { index, asked: asked.map(Box::new) });
        self.cause.get_or_insert_with(|| anyhow!("{node}: {error}"));
        true
    }
}

fn errors(replies: &[Value]) -> impl Iterator<Item = &str> {
    replies.iter().filter_map(|it| if let Value::Error(text) = it { Some(&**text) } else { None })
}

pub fn first_error(replies: &[Value]) -> Option<&str> {
    errors(replies).next()
}
