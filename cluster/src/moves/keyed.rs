//! A move that goes key by key, driven by a tool through `CLUSTER SETSLOT` and `MIGRATE`.
//!
//! While the source has a key, its copy is the true one, and it never makes a new key. Invariant: the
//! target has no copy of a key that the source has and has not frozen. So a key that the source
//! deletes is gone, and one that it lacks is the target's business.

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{Either, select};
use serde::{Deserialize, Serialize};
use slotraft_proto::slot::Slot;

use super::answer::{commit_under, learn};
use super::door::{Door, Latch};
use super::host::{
    CALL_PATIENCE, Data, Fault, Host, LEARN_PATIENCE, RETRY_PAUSE, Request, Step, call, call_on,
    insist, retry, under, within,
};
use super::ledger::{Method, Move, MoveChange, MoveRefusal, Order, Ticket};
use super::rules::{Rule, kept};
use crate::ids::{MoveId, ShardId};
use crate::topology::Topology;

const KEYS_PER_REQUEST: usize = 1024;
/// The pause between two attempts to reach a target grows up to this many times the first.
const MAX_BACKOFF: u32 = 10;

/// What `CLUSTER SETSLOT` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// `IMPORTING` and `MIGRATING`. Either opens the move on both sides.
    Open(ShardId),
    /// `NODE`.
    Assign(ShardId),
    Stable,
}

impl Wish {
    /// The shard that has to act, unless the wish is already met.
    fn decider(self, topology: &Topology, slot: Slot) -> Result<Option<ShardId>, Fault> {
        let open = topology.moves.open_on(slot);
        match (self, open.map(|it| (it.method, it.target.shard))) {
            (Wish::Assign(shard), _) if topology.owner(slot).is_some_and(|it| it.id == shard) => {
                Ok(None)
            }
            (Wish::Stable, None) => Ok(None),
            (Wish::Open(shard) | Wish::Assign(shard), None) => Ok(Some(shard)),
            (Wish::Stable, Some((Method::KeyByKey, target))) => Ok(Some(target)),
            (Wish::Open(shard), Some((Method::KeyByKey, target))) if shard == target => Ok(None),
            (Wish::Assign(shard), Some((Method::KeyByKey, to))) if shard == to => Ok(Some(to)),
            _ => Err(Fault::Refused(MoveRefusal::Moving(slot).to_string())),
        }
    }
}

/// Has the right node act on a wish, and returns once this one has learned the result.
pub(crate) async fn set_slot(host: &impl Host, slot: Slot, wish: Wish) -> Result<(), Fault> {
    let plan = host.plan();
    let Some(shard) = wish.decider(&plan.topology, slot)? else { return Ok(()) };
    let gone = || Fault::Refused(MoveRefusal::NoTarget.to_string());
    let decider = plan.topology.shards.get(&shard).ok_or_else(gone)?.primary;
    // Even this node is asked over a link, so that no caller's timeout cuts a decision short.
    call(host, decider, Request::SetSlot(slot, wish), vec![]).await?;
    let is_met = || wish.decider(&host.plan().topology, slot) == Ok(None);
    within(host, LEARN_PATIENCE, "this node to learn of the change", host.until(is_met)).await
}

/// Acts on a wish, as the primary of the shard that gains the slot or has been importing it.
pub(super) async fn decide(host: &impl Host, slot: Slot, wish: Wish) -> Result<(), Fault> {
    let plan = host.plan();
    let Some(shard) = wish.decider(&plan.topology, slot)? else { return Ok(()) };
    if plan.topology.shards.get(&shard).is_none_or(|it| it.primary != plan.me) {
        return Err(Fault::Outdated);
    }
    match (wish, plan.topology.moves.open_on(slot)) {
        (Wish::Open(_), _) => open(host, slot, shard).await.map(drop),
        (Wish::Stable, job) => close(host, job.ok_or(Fault::Outdated)?).await,
        (Wish::Assign(_), Some(job)) => hand_over(host, job).await,
        (Wish::Assign(_), None) if plan.topology.owner(slot).is_none() => {
            host.propose(MoveChange::Grant { slot, shard }).await
        }
        (Wish::Assign(_), None) => {
            let job = open(host, slot, shard).await?;
            let outcome = hand_over(host, &job).await;
            if outcome.is_err() {
                close(host, &job).await?;
            }
            outcome
        }
    }
}

async fn open(host: &impl Host, slot: Slot, target: ShardId) -> Result<Move, Fault> {
    let topology = host.plan().topology.clone();
    let holds_keys = host.data().open(slot, |it| !it.is_empty() && !it.door().hides_keys());
    if holds_keys && host.plan().part(slot) == super::Part::Foreign {
        let cause = format!("The target still holds keys of hash slot {slot} from an earlier time");
        return Err(Fault::Refused(cause));
    }
    let source =
        topology.owner(slot).ok_or(Fault::Refused(MoveRefusal::NoOwner(slot).to_string()))?;
    // A source that lagged would send clients here for an earlier move, and then serve their keys again.
    let call_offs = topology.moves.call_offs();
    let libraries = call(host, source.primary, Request::Prepare { call_offs }, vec![]).await?;
    host.data().add_libraries(&libraries)?;
    let (id, at) = (host.new_id(), host.now());
    let order = Order { id, slots: [slot].into_iter().collect(), target };
    let find = |id: MoveId| host.plan().topology.moves.open().find(|it| it.id == id).cloned();
    // Only the two sides need to know, so this does not wait for the change to reach every node.
    let refused = async {
        host.propose(MoveChange::Open { order, call_offs, at }).await?;
        host.sleep(LEARN_PATIENCE).await;
        Err(Fault::Outdated)
    };
    if let Either::Left((outcome, _)) =
        select(pin!(refused), pin!(host.until(|| find(id).is_some()))).await
    {
        return outcome;
    }
    learn(host, find(id).ok_or(Fault::Outdated)?.ticket).await
}

async fn hand_over(host: &impl Host, job: &Move) -> Result<(), Fault> {
    let (ticket, slot) = (job.ticket, job.first_slot());
    under(host, ticket, call(host, job.source.primary, Request::Drained(ticket), vec![])).await?;
    let is_first = host.door(slot, |door| door.latch(ticket, Latch::Expecting));
    host.reach(Step::Drained).await;
    let change = MoveChange::HandOver { id: job.id, ticket, pause: 0, at: host.now() };
    conclude(host, job, is_first.then_some(change), Wish::Assign(job.target.shard)).await
}

async fn close(host: &impl Host, job: &Move) -> Result<(), Fault> {
    let (ticket, slot) = (job.ticket, learn(host, job.ticket).await?.first_slot());
    let is_first = host.data().open(slot, |contents| {
        if !contents.door().admits(ticket) {
            Err(Fault::Outdated)
        } else if contents.is_empty() || !kept(Rule::EndOnlyEmpty) {
            Ok(contents.door().latch(ticket, Latch::Stopped))
        } else {
            Err(Fault::Refused(format!(
                "Keys of hash slot {slot} are already at the target, so the move can only be finished"
            )))
        }
    })?;
    let change = match commit_under(host, ticket, slot).await {
        Ok(()) => MoveChange::Close(ticket),
        Err(fault) => retry(host, ticket, &fault),
    };
    conclude(host, job, is_first.then_some(change), Wish::Stable).await
}

/// Whoever has latched a door sees to it that its ticket ends, however long Raft takes.
async fn conclude(
    host: &impl Host,
    job: &Move,
    change: Option<MoveChange>,
    wish: Wish,
) -> Result<(), Fault> {
    let is_gone = || host.plan().topology.moves.with_ticket(job.ticket).is_none();
    match change {
        Some(change) => insist(host, job.ticket, change).await,
        None => within(host, CALL_PATIENCE, "Raft", host.until(is_gone)).await?,
    }
    let unmet = wish.decider(&host.plan().topology, job.first_slot())?;
    unmet.map_or(Ok(()), |_| Err(Fault::Outdated))
}

pub(super) async fn check_drained(
    host: &impl Host,
    ticket: Ticket,
    slot: Slot,
) -> Result<(), Fault> {
    let is_settled = || !host.door(slot, |door| door.has_frozen_keys());
    within(host, LEARN_PATIENCE, "keys that are on their way", host.until(is_settled)).await?;
    let is_empty = host.data().open(slot, |contents| {
        let is_empty = contents.is_empty() && !contents.door().has_frozen_keys();
        if is_empty && kept(Rule::StopAsking) {
            // A source that missed the hand-over would send clients into the slot's later moves.
            contents.door().latch(ticket, Latch::Stopped);
        }
        is_empty
    });
    host.stir();
    if !is_empty && kept(Rule::EndOnlyEmpty) {
        return Err(Fault::Refused(format!(
            "Can't assign hashslot {slot} to a different node while I still hold keys for this hash slot."
        )));
    }
    commit_under(host, ticket, slot).await
}

/// Keys that [`super::Door::freeze`] has been given. Dropping this leaves them in doubt.
pub(crate) struct Transfer<'a, H: Host> {
    pub host: &'a H,
    pub ticket: Ticket,
    pub slot: Slot,
    pub keys: Vec<Bytes>,
}

impl<H: Host> Transfer<'_, H> {
    /// Has the target commit `entries`, which create the keys, and then deletes them here.
    pub async fn run(mut self, entries: Bytes, replace: bool, copy: bool) -> Result<(), Fault> {
        let (host, ticket) = (self.host, self.ticket);
        let target = host.plan().topology.moves.with_ticket(ticket).map(|it| it.target.primary);
        let dial = async |node| Ok((node, under(host, ticket, host.connect(node)).await?));
        let (outcome, was_sent) = match async { dial(target.ok_or(Fault::Outdated)?).await }.await {
            Ok(link) => {
                let blobs = self.keys.iter().cloned().chain([entries]).collect();
                let sending = call_on(
                    host,
                    link,
                    Request::Transfer { ticket, slot: self.slot, replace },
                    blobs,
                );
                (under(host, ticket, sending).await.map(drop), true)
            }
            Err(fault) => (Err(fault), false),
        };
        host.reach(Step::Transferred).await;
        host.data().open(self.slot, |contents| {
            match outcome {
                Ok(()) if !contents.door().admits(ticket) => return Err(Fault::Outdated),
                Ok(()) if !copy => contents.remove(&self.keys),
                Ok(()) | Err(Fault::KeyExists) => {}
                Err(fault) if was_sent => return Err(fault),
                Err(_) => {}
            }
            contents.door().thaw(&std::mem::take(&mut self.keys));
            outcome
        })
    }
}

impl<H: Host> Drop for Transfer<'_, H> {
    fn drop(&mut self) {
        if !self.keys.is_empty() {
            self.host.door(self.slot, |door| door.doubt(&self.keys));
        }
        self.host.stir();
    }
}

/// The source's duty under one ticket: it undoes the transfers that earlier tickets left in doubt, and
/// returns once this one has a request in doubt too.
pub(super) async fn settle(host: &impl Host, job: &Move) -> MoveChange {
    let fault = match undo(host, job).await {
        Ok(()) => {
            let door = |test: fn(&Door) -> bool| host.door(job.first_slot(), |door| test(door));
            host.until(|| door(Door::needs_new_ticket) || door(Door::holds_commands)).await;
            if !door(Door::needs_new_ticket) {
                // The target may never have heard that the slot is drained.
                host.sleep(LEARN_PATIENCE).await;
            }
            Fault::TimedOut("the target".into())
        }
        Err(fault) => {
            host.sleep(RETRY_PAUSE * job.retries.clamp(1, MAX_BACKOFF)).await;
            fault
        }
    };
    retry(host, job.ticket, &fault)
}

async fn undo(host: &impl Host, job: &Move) -> Result<(), Fault> {
    let slot = job.first_slot();
    let forget = |keys| call(host, job.target.primary, Request::Forget(job.ticket, slot), keys);
    let (mut named, all) = host.door(slot, |door| door.doubts());
    if (all || !named.is_empty()) && kept(Rule::UndoOnlyHeld) {
        // Until a new office has committed, a successor may yet have a deletion that this log lacks.
        commit_under(host, job.ticket, slot).await?;
        // While this node was out of office, another may have moved such a key for good.
        host.data().open(slot, |contents| named.retain(|key| contents.contains(key)));
    }
    for keys in named.chunks(KEYS_PER_REQUEST) {
        forget(keys.to_vec()).await?;
    }
    // With no keys this still shows that the target has learned the ticket, and refuses older ones.
    let mut cursor = all.then_some(0);
    while let Some(at) = cursor {
        let keys;
        (keys, cursor) = host.data().open(slot, |contents| contents.page(at));
        forget(keys).await?;
    }
    host.door(slot, |door| {
        door.admits(job.ticket).then(|| door.end_doubts()).ok_or(Fault::Outdated)
    })?;
    host.stir();
    Ok(())
}
