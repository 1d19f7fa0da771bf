//! All that the steps of a move need from outside: the data, the log, Raft, peers and time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize};
use slotraft_proto::slot::Slot;
use slotraft_proto::time::UnixMillis;

use super::door::Door;
use super::keyed::Wish;
use super::ledger::{Move, MoveChange, Ticket};
use super::plan::Plan;
use crate::ids::{MoveId, NodeId};

/// How long a node waits to learn from Raft what a peer or a confirmed change has told it.
pub(super) const LEARN_PATIENCE: Duration = Duration::from_secs(2);
/// How long a peer may take over one request. A failover there ends the wait much sooner.
pub(super) const CALL_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("the move was interrupted by a failover or another change")]
    Outdated,
    #[error("cannot reach the other node: {0}")]
    Unreachable(String),
    #[error("timed out waiting for {0}")]
    TimedOut(String),
    #[error("BUSYKEY Target key name already exists.")]
    KeyExists,
    /// Another attempt may succeed.
    #[error("{0}")]
    Failed(String),
    /// Another attempt would end the same way.
    #[error("{0}")]
    Refused(String),
}

/// The points at which a test can have a move wait, to strike there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// An atomic move's source has sent some keys.
    Copying,
    /// It has stopped serving the slots.
    Stopped,
    /// The target has committed all, and the source is about to ask for the hand-over.
    Confirmed,
    /// Some of the keys that were left behind have been deleted.
    Sweeping,
    /// The target has committed the keys of a `MIGRATE`, and the source still has them.
    Transferred,
    /// The target knows that the source is empty, and is about to ask for the hand-over.
    Drained,
}

/// The server's keyspace.
pub trait Data {
    type Copier: Copier;

    /// Locks a slot for `visit`. A change to the door takes effect before the lock is given back.
    fn open<T>(&self, slot: Slot, visit: impl FnOnce(&mut dyn Contents) -> T) -> T;

    fn copier(&self, export: &Move) -> Self::Copier;

    /// Frees memory for keys of this size, or refuses them. No slot may be locked.
    fn make_room(&self, size: usize) -> Result<(), Fault>;

    /// What a shard needs besides keys to serve a slot: the function libraries.
    fn libraries(&self) -> Vec<Bytes>;

    /// Loads and logs those that this shard lacks.
    fn add_libraries(&self, libraries: &[Bytes]) -> Result<(), Fault>;
}

/// One locked slot. Its changes are logged, so only a primary may make any.
pub trait Contents {
    fn door(&mut self) -> &mut Door;

    fn contains(&mut self, key: &[u8]) -> bool;

    fn is_empty(&mut self) -> bool;

    /// Some keys from `cursor` on, which starts at zero, and the next cursor unless they were the last.
    fn page(&mut self, cursor: u64) -> (Vec<Bytes>, Option<u64>);

    /// Deletes copies of keys that live elsewhere.
    fn discard(&mut self, keys: &[Bytes]);

    /// Deletes keys that clients could use here until they moved.
    fn remove(&mut self, keys: &[Bytes]);

    /// Performs log entries that another shard made for this slot.
    fn apply(&mut self, entries: &[u8]) -> Result<(), Fault>;
}

/// Makes the log entries that turn empty slots into copies of an export's, and then keep them so.
pub trait Copier {
    fn next(&mut self) -> Result<Parcel, Fault>;
}

#[derive(Debug, Default)]
pub struct Parcel {
    pub parts: Vec<(Slot, Bytes)>,
    /// Whether the copies now show every write that was made before this parcel was asked for.
    pub is_last: bool,
}

/// Each is answered with blobs or a fault. A fault also closes the link, so that no later request on
/// it is obeyed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// To an atomic move's target: drop what earlier attempts have left.
    Clear(Ticket),
    /// With one blob of entries for each slot.
    Load(Ticket, Vec<Slot>),
    /// Answer once all of that is committed. With `last`, the hand-over follows.
    Confirm {
        ticket: Ticket,
        last: bool,
    },
    /// To an importing slot, with keys and then one blob of entries that create them. It commits.
    Transfer {
        ticket: Ticket,
        slot: Slot,
        replace: bool,
    },
    /// To an importing slot, with keys to delete. It commits.
    Forget(Ticket, Slot),
    /// To a migrating slot: answer once it is committed that no key is left.
    Drained(Ticket),
    Libraries,
    /// The same, to the owner of a slot that is about to be opened. Answer once this many moves are known
    /// to have been called off, and no `ASK` of theirs is still held.
    Prepare {
        call_offs: u64,
    },
    /// To the primary of the shard that would gain the slot.
    SetSlot(Slot, Wish),
}

pub(crate) type Answer = Result<Vec<Bytes>, Fault>;

pub(crate) trait Link {
    async fn send(&mut self, request: Request, blobs: Vec<Bytes>) -> Result<(), Fault>;

    async fn receive(&mut self) -> Answer;
}

pub(crate) trait Host {
    type Data: Data;
    type Link: Link;

    fn data(&self) -> &Self::Data;

    /// The plan that the doors have been given.
    fn plan(&self) -> Arc<Plan>;

    /// Resolves once `done` holds, which is asked again after each new plan or access, or [`Self::stir`].
    async fn until(&self, done: impl FnMut() -> bool);

    /// Says that a door has been changed.
    fn stir(&self);

    fn now(&self) -> UnixMillis;

    fn new_id(&self) -> MoveId;

    async fn sleep(&self, time: Duration);

    /// Sends what has been logged on its way, and waits if too much of that is uncommitted.
    async fn pace(&self);

    /// Resolves once all that this node has logged in its present office is committed.
    async fn commit(&self) -> Result<(), Fault>;

    /// A failure leaves the outcome unknown, unless it is [`Fault::Refused`].
    async fn propose(&self, change: MoveChange) -> Result<(), Fault>;

    async fn connect(&self, node: NodeId) -> Result<Self::Link, Fault>;

    /// Takes back a link whose every request has succeeded, for a later [`Self::connect`].
    fn keep(&self, _node: NodeId, _link: Self::Link) {}

    async fn reach(&self, _step: Step) {}

    fn door<T>(&self, slot: Slot, visit: impl FnOnce(&mut Door) -> T) -> T {
        self.data().open(slot, |contents| visit(contents.door()))
    }
}

pub(crate) async fn within<T>(
    host: &impl Host,
    patience: Duration,
    what: &str,
    work: impl Future<Output = T>,
) -> Result<T, Fault> {
    match select(pin!(work), pin!(host.sleep(patience))).await {
        Either::Left((outcome, _)) => Ok(outcome),
        Either::Right(_) => Err(Fault::TimedOut(what.into())),
    }
}

/// Gives up on `work` as soon as its ticket has been replaced.
pub(super) async fn under<T>(
    host: &impl Host,
    ticket: Ticket,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let voided = host.until(|| host.plan().topology.moves.has_voided(ticket));
    match select(pin!(work), pin!(voided)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right(_) => Err(Fault::Outdated),
    }
}

pub(super) async fn call(
    host: &impl Host,
    node: NodeId,
    request: Request,
    blobs: Vec<Bytes>,
) -> Answer {
    call_on(host, (node, host.connect(node).await?), request, blobs).await
}

pub(super) async fn call_on<H: Host>(
    host: &H,
    (node, mut link): (NodeId, H::Link),
    request: Request,
    blobs: Vec<Bytes>,
) -> Answer {
    let asking = async {
        link.send(request, blobs).await?;
        link.receive().await.inspect(|_| host.keep(node, link))
    };
    within(host, CALL_PATIENCE, "the other node", asking).await?
}

/// Proposes a change that ends a ticket, until the ticket is gone one way or another.
pub(super) async fn insist(host: &impl Host, ticket: Ticket, change: MoveChange) {
    let is_gone = || host.plan().topology.moves.with_ticket(ticket).is_none();
    while !is_gone() {
        let _ = host.propose(change.clone()).await;
        let _ = within(host, RETRY_PAUSE, "Raft", host.until(is_gone)).await;
    }
}

pub(super) fn retry(host: &impl Host, ticket: Ticket, fault: &Fault) -> MoveChange {
    let for_good = matches!(fault, Fault::Refused(_));
    MoveChange::Retry { ticket, error: fault.to_string(), for_good, at: host.now() }
}
