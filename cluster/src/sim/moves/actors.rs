//! The clients, which check what they read, and the tool that moves slots.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use super::Violation;
use super::host::{Handle, Key, encode};
use super::world::{SLOTS, Work, World, number_of, slots};
use crate::ids::Epoch;
use crate::moves::host::{Host, within};
use crate::moves::keyed::{Transfer, set_slot};
use crate::moves::{Fault, Intent, Method, MoveChange, Order, Part, Verdict, Wish};
use crate::store::Access;

const KEYS_PER_SLOT: u8 = 4;

/// The only user of one key, so it knows which values that can have.
pub struct Client {
    key: Key,
    possible: BTreeSet<u64>,
    /// The value to write next, or `None` to read.
    next: Option<u64>,
    /// The node that an `ASK` has sent it to.
    asked: Option<usize>,
    awaited: Option<HeldReply>,
    /// Whether it has read its key since the last move ended.
    finished: bool,
}

#[derive(Clone, Copy)]
struct HeldReply {
    node: usize,
    office: Epoch,
    offset: usize,
    reply: Reply,
}

#[derive(Clone, Copy, Debug)]
enum Reply {
    Written(u64),
    Read(u64),
    Ask(usize),
}

impl Client {
    pub fn all() -> Vec<Client> {
        let keys = (0..SLOTS as u8).flat_map(|slot| (0..KEYS_PER_SLOT).map(move |it| [slot, it]));
        let (next, asked, awaited) = (None, None, None);
        let client =
            |key| Client { key, possible: [0].into(), next, asked, awaited, finished: false };
        keys.map(client).collect()
    }

    pub fn has_finished(&self) -> bool {
        self.finished
    }

    pub fn act(&mut self, world: &mut World) {
        self.finished &= world.topology().moves.active().is_empty();
        let Some(HeldReply { node, office, offset, reply }) = self.awaited else {
            return self.send(world);
        };
        let Some(is_committed) = world.nodes[node].process.outcome(office, offset) else { return };
        world.note(format_args!("{:?}: {reply:?} from node {node}, {is_committed}", self.key));
        match (reply, is_committed) {
            (Reply::Ask(target), true) => self.asked = Some(target),
            (Reply::Read(value), true) if !self.possible.contains(&value) => {
                world.violation = Some(Violation::WrongRead);
            }
            (Reply::Read(value) | Reply::Written(value), true) => self.possible = [value].into(),
            (Reply::Written(value), false) => drop(self.possible.insert(value)),
            (_, false) => {}
        }
        self.awaited = None;
        self.finished = !world.faulty && is_committed && matches!(reply, Reply::Read(_));
        if self.asked.is_none() {
            let value = if world.rng.bool() { world.rng.u64(1..1 << 32) } else { 0 };
            // Every write is read back before the next hides what became of it.
            let writes = world.faulty && self.next.is_none() && world.rng.u8(..3) == 0;
            self.next = writes.then_some(value);
        } else {
            // Nothing in `ASKING` says which move it is for, so a client must not outwait one.
            self.send(world);
        }
    }

    /// Does what the server does with a command. Clients try any node, as with a stale map.
    fn send(&mut self, world: &mut World) {
        let (asked, count) = (self.asked.take(), world.nodes.len());
        let node = asked.unwrap_or_else(|| world.rng.usize(..count));
        if !world.is_running(node) || !world.is_in_office(node) {
            return;
        }
        let (process, slot) = (&mut world.nodes[node].process, usize::from(self.key[0]));
        let (value, door) = (process.keys.get(&self.key).copied(), &mut process.doors[slot]);
        let intent =
            Intent { writes: self.next.is_some(), asking: asked.is_some(), ..Intent::default() };
        let (office, verdict) = match door.access() {
            Access::Primary(office) => (office, Verdict::Serve),
            Access::Guarded(office) => {
                (office, door.judge(intent, [(&self.key[..], value.is_some())]))
            }
            Access::Closed | Access::Replica => return,
        };
        let reply = match (verdict, self.next) {
            (Verdict::Serve, None) => Reply::Read(value.unwrap_or(0)),
            (Verdict::Serve, Some(value)) => {
                process.write((self.key, value));
                Reply::Written(value)
            }
            (Verdict::Ask, _) => {
                let open = process.plan.topology.moves.open_on(slots().nth(slot).unwrap());
                Reply::Ask(number_of(open.unwrap().target.primary))
            }
            _ => return,
        };
        self.awaited = Some(HeldReply { node, office, offset: process.last_writes[slot], reply });
    }
}

/// Perhaps sends one command, and returns the task that it starts on a node. Once the faults have
/// stopped, the tool only finishes what is open, as `--cluster fix` does.
pub fn use_tool(shared: &Rc<RefCell<World>>) -> Option<(usize, Work)> {
    let mut world = shared.borrow_mut();
    let (topology, at) = (world.topology(), UnixMillis(0));
    let slot = slots().nth(world.rng.usize(..SLOTS * 4))?;
    let target = *world.rng.choice(topology.shards.keys()).unwrap();
    let open = topology.moves.open_on(slot);
    let (source, count) = (number_of(topology.owner(slot).unwrap().primary), world.nodes.len());
    let node = world.rng.usize(..count);
    let host = Handle { world: shared.clone(), node };
    let wish = match (open.map(|it| (it.method, it)), world.rng.u8(..12), world.faulty) {
        _ if !world.is_running(node) || !world.is_running(source) => return None,
        (None, _, true) if world.is_fickle => Wish::Open(target),
        (None, 0..=2, true) => {
            let (id, all) = (world.new_id(), world.rng.bool());
            let slots = slots().filter(|&it| all || it == slot).collect();
            let orders = vec![Order { id, slots, target }];
            world.propose(MoveChange::Start { orders, at }, Rc::default());
            return None;
        }
        (None, 3..=4, true) => Wish::Open(target),
        (None, 5, true) => Wish::Assign(target),
        (Some((Method::Atomic, it)), 0, true) if world.rng.bool() => {
            world.propose(MoveChange::Cancel { ids: vec![it.id], at }, Rc::default());
            return None;
        }
        (Some((Method::KeyByKey, _)), dice, true) if dice == 0 || world.is_fickle => Wish::Stable,
        (Some((Method::KeyByKey, it)), 1..=3, _) => Wish::Assign(it.target.shard),
        (Some((Method::KeyByKey, _)), ..) => {
            return Some((source, Box::pin(migrate(Handle { node: source, ..host }, slot))));
        }
        _ => return None,
    };
    Some((node, Box::pin(async move { drop(set_slot(&host, slot, wish).await) })))
}

/// What the server does for `MIGRATE`.
async fn migrate(host: Handle, slot: Slot) {
    let (dice, patience, replace) = {
        let rng = &mut host.world.borrow_mut().rng;
        (rng.u8(..), Duration::from_millis(*rng.choice(&[30, 200, 5000]).unwrap()), rng.bool())
    };
    let writes = Vec::from_iter(host.process().keys_in(slot).filter(|it| dice >> it.0[1] & 1 == 1));
    let keys = Vec::from_iter(writes.iter().map(|(key, _)| Bytes::copy_from_slice(key)));
    let ticket = host.door(slot, |door| {
        let (Access::Guarded(_), Part::Migrating(ticket)) = (door.access(), door.part()) else {
            return None;
        };
        let intent = Intent { writes: true, migrates: true, ..Intent::default() };
        let verdict = door.judge(intent, keys.iter().map(|key| (&key[..], true)));
        (verdict == Verdict::Serve && !keys.is_empty()).then(|| door.freeze(&keys)).map(|()| ticket)
    });
    let Some(ticket) = ticket else { return };
    let entries = writes.into_iter().flat_map(encode).collect();
    let transfer = Transfer { host: &host, ticket, slot, keys }.run(entries, replace, false);
    if within(&host, patience, "the target", transfer).await == Ok(Err(Fault::KeyExists)) {
        host.world.borrow_mut().violation = Some(Violation::TwoCopies);
    }
}
