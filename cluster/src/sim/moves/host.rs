//! One simulated process, as the steps of a move see it.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use super::Time;
use super::world::{SLOTS, World, number_of};
use crate::ids::{Epoch, MoveId, NodeId};
use crate::moves::host::{Answer, Host, Link, Request};
use crate::moves::{self, Contents, Data, Door, Fault, Move, MoveChange, Parcel, Plan, answer};
use crate::store::Access;

/// A slot and a number.
pub type Key = [u8; 2];
/// A key and its new value, where zero deletes it.
pub type Write = (Key, u64);
/// How long a proposal's outcome is waited for.
const PROPOSAL_PATIENCE: Time = 300;

#[derive(Default)]
pub struct Process {
    pub access: Access,
    pub plan: Arc<Plan>,
    pub doors: [Door; SLOTS],
    pub keys: BTreeMap<Key, u64>,
    pub log: Vec<Write>,
    pub committed: usize,
    /// For each slot, how much of the log its replies wait for.
    pub last_writes: [usize; SLOTS],
}

impl Process {
    pub fn write(&mut self, (key, value): Write) {
        match value {
            0 => self.keys.remove(&key),
            _ => self.keys.insert(key, value),
        };
        self.log.push((key, value));
        self.last_writes[usize::from(key[0])] = self.log.len();
    }

    pub fn keys_in(&self, slot: Slot) -> impl Iterator<Item = Write> {
        let all = self.keys.iter().map(|(&key, &value)| (key, value));
        all.filter(move |(key, _)| usize::from(key[0]) == slot.index())
    }

    /// Whether an office has committed this much of its log, unless that is still open.
    pub fn outcome(&self, office: Epoch, offset: usize) -> Option<bool> {
        match self.access == Access::Primary(office) {
            true => (self.committed >= offset).then_some(true),
            false => Some(false),
        }
    }
}

pub fn encode((key, value): Write) -> Vec<u8> {
    [&key[..], &value.to_be_bytes()].concat()
}

struct Opened<'a>(&'a mut Process, Slot);

impl Contents for Opened<'_> {
    fn door(&mut self) -> &mut Door {
        &mut self.0.doors[self.1.index()]
    }

    fn contains(&mut self, key: &[u8]) -> bool {
        self.0.keys.contains_key(key)
    }

    fn is_empty(&mut self) -> bool {
        self.0.keys_in(self.1).next().is_none()
    }

    fn page(&mut self, cursor: u64) -> (Vec<Bytes>, Option<u64>) {
        let mut keys =
            self.0.keys_in(self.1).map(|it| it.0).filter(|it| u64::from(it[1]) >= cursor);
        let page = keys.by_ref().take(2).map(|key| Bytes::copy_from_slice(&key)).collect();
        (page, keys.next().map(|key| key[1].into()))
    }

    fn discard(&mut self, keys: &[Bytes]) {
        self.remove(keys);
    }

    fn remove(&mut self, keys: &[Bytes]) {
        keys.iter().for_each(|key| self.0.write(([key[0], key[1]], 0)));
    }

    fn apply(&mut self, entries: &[u8]) -> Result<(), Fault> {
        for &[slot, number, ref value @ ..] in entries.as_chunks::<10>().0 {
            self.0.write(([slot, number], u64::from_be_bytes(*value)));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Handle {
    pub world: Rc<RefCell<World>>,
    pub node: usize,
}

impl Handle {
    pub fn process(&self) -> RefMut<'_, Process> {
        RefMut::map(self.world.borrow_mut(), |world| &mut world.nodes[self.node].process)
    }

    fn time(&self) -> Time {
        self.world.borrow().now
    }

    /// Answers one link's requests, as the real mover does.
    pub async fn serve(self, pipe: Rc<RefCell<Pipe>>) {
        loop {
            let next = || pipe.borrow_mut().requests.pop_front_if(|it| it.0 <= self.time());
            let is_over = || Rc::strong_count(&pipe) == 1 && pipe.borrow().requests.is_empty();
            let Some((_, request, blobs)) =
                wait_for(|| next().map(Some).or(is_over().then_some(None))).await
            else {
                return;
            };
            self.world
                .borrow()
                .note(format_args!("node {} is asked {request:?} {blobs:?}", self.node));
            let answer = answer(&self, request, blobs).await;
            let (failed, arrival) = (answer.is_err(), self.world.borrow_mut().arrival());
            pipe.borrow_mut().answers.push_back((arrival, answer));
            if failed {
                return;
            }
        }
    }
}

/// Every task is polled at every step, so nothing needs waking.
async fn wait_for<T>(mut outcome: impl FnMut() -> Option<T>) -> T {
    poll_fn(|_| outcome().map_or(Poll::Pending, Poll::Ready)).await
}

/// Sends the slots as they were, a key at a time, and then the log from there on.
pub struct Copier {
    host: Handle,
    export: Move,
    unsent: VecDeque<Write>,
    followed: usize,
}

impl moves::Copier for Copier {
    fn next(&mut self) -> Result<Parcel, Fault> {
        let (process, slot_of) =
            (self.host.process(), |key: Key| Slot::new(key[0].into()).unwrap());
        let news = process.log.get(self.followed..).ok_or(Fault::Outdated)?.iter();
        self.unsent.extend(news.filter(|it| self.export.slots.contains(slot_of(it.0))));
        self.followed = process.log.len();
        let count = self.unsent.len().min(2).max(self.unsent.len() / 2);
        let parts =
            self.unsent.drain(..count).map(|it| (slot_of(it.0), encode(it).into())).collect();
        Ok(Parcel { parts, is_last: self.unsent.is_empty() })
    }
}

impl Data for Handle {
    type Copier = Copier;

    fn open<T>(&self, slot: Slot, visit: impl FnOnce(&mut dyn Contents) -> T) -> T {
        visit(&mut Opened(&mut self.process(), slot))
    }

    fn copier(&self, export: &Move) -> Copier {
        let process = self.process();
        let unsent = export.slots.iter().flat_map(|slot| process.keys_in(slot)).collect();
        Copier { host: self.clone(), export: export.clone(), unsent, followed: process.log.len() }
    }

    fn make_room(&self, _: usize) -> Result<(), Fault> {
        Ok(())
    }

    fn libraries(&self) -> Vec<Bytes> {
        vec![]
    }

    fn add_libraries(&self, _: &[Bytes]) -> Result<(), Fault> {
        Ok(())
    }
}

/// Both directions of a link. What has been sent arrives even if the sender has given up.
#[derive(Default)]
pub struct Pipe {
    requests: VecDeque<(Time, Request, Vec<Bytes>)>,
    answers: VecDeque<(Time, Answer)>,
}

pub struct End(Handle, Rc<RefCell<Pipe>>);

impl Link for End {
    async fn send(&mut self, request: Request, blobs: Vec<Bytes>) -> Result<(), Fault> {
        let arrival = self.0.world.borrow_mut().arrival();
        self.1.borrow_mut().requests.push_back((arrival, request, blobs));
        Ok(())
    }

    async fn receive(&mut self) -> Answer {
        let broken = || Err(Fault::Unreachable("the link broke".into()));
        if self.0.world.borrow_mut().loses() {
            return broken();
        }
        wait_for(|| {
            let answers = &mut self.1.borrow_mut().answers;
            let is_over = Rc::strong_count(&self.1) == 1 && answers.is_empty();
            answers.pop_front_if(|it| it.0 <= self.0.time()).map(|it| it.1).or(is_over.then(broken))
        })
        .await
    }
}

impl Host for Handle {
    type Data = Handle;
    type Link = End;

    fn data(&self) -> &Handle {
        self
    }

    fn plan(&self) -> Arc<Plan> {
        self.process().plan.clone()
    }

    async fn until(&self, mut done: impl FnMut() -> bool) {
        wait_for(|| done().then_some(())).await;
    }

    fn stir(&self) {}

    fn now(&self) -> UnixMillis {
        UnixMillis(self.time().cast_signed())
    }

    fn new_id(&self) -> MoveId {
        self.world.borrow_mut().new_id()
    }

    async fn sleep(&self, time: Duration) {
        let end = self.time() + time.as_millis() as Time;
        self.until(|| self.time() >= end).await;
    }

    async fn pace(&self) {
        let pause = self.world.borrow_mut().rng.u64(..2);
        self.sleep(Duration::from_millis(pause)).await;
    }

    async fn commit(&self) -> Result<(), Fault> {
        let Access::Primary(office) = self.process().access else { return Err(Fault::Outdated) };
        let end = self.process().log.len();
        wait_for(|| self.process().outcome(office, end)).await.then_some(()).ok_or(Fault::Outdated)
    }

    async fn propose(&self, change: MoveChange) -> Result<(), Fault> {
        let (outcome, end) = (Rc::new(Cell::new(None)), self.time() + PROPOSAL_PATIENCE);
        self.world.borrow_mut().propose(change, outcome.clone());
        let unknown = || (self.time() >= end).then(|| Err(Fault::TimedOut("Raft".into())));
        wait_for(|| outcome.take().or_else(unknown)).await
    }

    async fn connect(&self, node: NodeId) -> Result<End, Fault> {
        let (mut world, pipe) = (self.world.borrow_mut(), Rc::<RefCell<Pipe>>::default());
        if world.nodes[number_of(node)].down_until > world.now {
            return Err(Fault::Unreachable("refused".into()));
        }
        world.callers.push((number_of(node), pipe.clone()));
        Ok(End(self.clone(), pipe))
    }
}
