//! Which nodes lead, and which slots each of them has. A lone server counts as one node with every slot.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use slotraft_proto::slot::{SLOT_COUNT, Slot, SlotSet};

use crate::admin::client::Client;
use crate::admin::endpoint::Endpoint;
use crate::admin::value::Value;

#[derive(Clone, Default)]
pub struct Layout {
    pub is_cluster: bool,
    /// Those without slots too, since one may hold the keys of a slot that is on its way there.
    pub primaries: Vec<Endpoint>,
    /// Others to ask, when no primary answers.
    pub replicas: Vec<Endpoint>,
    /// For each slot, an index into `primaries`.
    owners: Vec<Option<u16>>,
}

impl Layout {
    pub fn of_lone(node: Endpoint) -> Layout {
        Layout { primaries: vec![node], owners: vec![Some(0); SLOT_COUNT], ..Layout::default() }
    }

    pub fn of_cluster(client: &mut Client, witness: &Endpoint) -> anyhow::Result<Layout> {
        let slots = client.ask(&["CLUSTER", "SLOTS"])?;
        let listing = client.ask(&["CLUSTER", "NODES"])?.into_text();
        Layout::parse(slots, &listing, witness).context("its CLUSTER SLOTS has an unexpected form")
    }

    /// `CLUSTER SLOTS` has the addresses that are meant for clients, so `listing` only adds what it omits.
    fn parse(slots: Value, listing: &str, witness: &Endpoint) -> Option<Layout> {
        let owners = vec![None; SLOT_COUNT];
        let mut layout = Layout { is_cluster: true, owners, ..Layout::default() };
        for range in slots.into_items() {
            let mut parts = range.into_items().into_iter();
            let mut slot = || Slot::new(parts.next()?.decode().ok()?);
            let (first, last) = (slot()?, slot()?);
            let mut nodes = parts.filter_map(|node| {
                let mut fields = node.into_items().into_iter();
                let host = fields.next()?.decode::<String>().unwrap_or_default();
                beside(witness, &format!("{host}:{}", fields.next()?.into_text()))
            });
            let index = layout.add_primary(nodes.next()?);
            first.through(last).for_each(|slot| layout.owners[slot.index()] = Some(index));
            layout.replicas.extend(nodes);
        }
        for line in listing.lines().map(|line| Vec::from_iter(line.split(' '))) {
            if let [_, address, "master" | "myself,master", _, _, _, _, _, slots @ ..] = &line[..]
                && slots.iter().all(|slot| slot.starts_with('['))
                && let Some(node) = beside(witness, address.split('@').next()?)
            {
                layout.add_primary(node);
            }
        }
        layout.replicas.sort();
        layout.replicas.dedup();
        Some(layout)
    }

    fn add_primary(&mut self, node: Endpoint) -> u16 {
        let known = self.primaries.iter().position(|it| *it == node);
        known.unwrap_or_else(|| {
            self.primaries.push(node);
            self.primaries.len() - 1
        }) as u16
    }

    pub fn owner_index(&self, slot: Slot) -> Option<usize> {
        self.owners.get(slot.index()).copied().flatten().map(usize::from)
    }

    pub fn owner(&self, slot: Slot) -> Option<&Endpoint> {
        self.owner_index(slot).map(|index| &self.primaries[index])
    }

    pub fn slots_of(&self, node: &Endpoint) -> SlotSet {
        let index = self.primaries.iter().position(|it| it == node);
        Slot::all().filter(|&slot| index.is_some() && self.owner_index(slot) == index).collect()
    }

    /// The slots whose primary is another one here, through a move or a failover.
    pub fn changes_since(&self, earlier: &Layout) -> SlotSet {
        if (&self.primaries, &self.owners) == (&earlier.primaries, &earlier.owners) {
            return SlotSet::default();
        }
        Slot::all().filter(|&slot| self.owner(slot) != earlier.owner(slot)).collect()
    }

    pub fn check_coverage(&self) -> anyhow::Result<()> {
        let unowned = SlotSet::from_iter(Slot::all().filter(|&it| self.owner_index(it).is_none()));
        if !unowned.is_empty() {
            bail!("no node has slots {unowned}");
        }
        Ok(())
    }
}

/// An address as `witness` gave it. One without a host is on the same host.
pub fn beside(witness: &Endpoint, address: &str) -> Option<Endpoint> {
    match address.strip_prefix('?').unwrap_or(address).rsplit_once(':')? {
        ("", port) => Some(Endpoint { host: witness.host.clone(), port: port.parse().ok()? }),
        _ => address.parse().ok(),
    }
}

pub fn every_slot() -> SlotSet {
    Slot::all().collect()
}

pub fn add_slots(set: &mut SlotSet, more: &SlotSet) {
    if !more.is_empty() && set != more {
        *set = set.iter().chain(more.iter()).collect();
    }
}

/// The text of `INFO`.
pub struct Info(pub String);

/// A point in a node's stream of changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub history: String,
    pub offset: u64,
}

/// How many keys a database has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub keys: u64,
    pub with_deadline: u64,
}

impl Info {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn mark(&self) -> Option<Mark> {
        let offset = self.field("master_repl_offset")?.parse().ok()?;
        Some(Mark { history: self.field("master_replid")?.into(), offset })
    }

    pub fn databases(&self) -> BTreeMap<usize, Count> {
        let parse = |line: &str| {
            let (db, figures) = line.strip_prefix("db")?.split_once(":keys=")?;
            let (keys, rest) = figures.split_once(",expires=")?;
            let with_deadline = rest.split(',').next()?.parse().ok()?;
            Some((db.parse().ok()?, Count { keys: keys.parse().ok()?, with_deadline }))
        };
        self.0.lines().filter_map(parse).filter(|(_, count)| count.keys > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_primary_without_slots_counts_unless_it_has_failed() {
        let slots = "*1\r\n*4\r\n:0\r\n:16382\r\n*2\r\n$0\r\n\r\n:1\r\n*2\r\n+b\r\n:2\r\n";
        let listing = "i :1@9 myself,master - 0 0 1 connected 0-16382\n\
                       j b:2@9 slave i 0 0 1 connected\n\
                       k c:3@9,name master - 0 0 2 connected [5-<-i]\n\
                       l d:4@9 master,fail - 0 0 3 disconnected\n";
        let slots = Value::read(&mut slots.as_bytes()).unwrap();
        let layout = Layout::parse(slots, listing, &"a:1".parse().unwrap()).unwrap();
        let names = |nodes: &[Endpoint]| crate::admin::console::list(nodes);
        assert_eq!([names(&layout.primaries), names(&layout.replicas)], ["a:1, c:3", "b:2"]);
        assert_eq!(layout.check_coverage().unwrap_err().to_string(), "no node has slots 16383");
        let lone = Layout::of_lone("a:1".parse().unwrap());
        assert_eq!(lone.changes_since(&layout).to_string(), "16383");
    }
}
