//! Answering the other side of a move. Whatever changes a slot asks its door first, inside its lock.

use bytes::Bytes;
use slotraft_proto::slot::Slot;

use super::door::Latch;
use super::host::{
    Answer, CALL_PATIENCE, Contents, Data, Fault, Host, LEARN_PATIENCE, Request, call, under,
    within,
};
use super::ledger::{Move, Ticket};
use super::rules::{Rule, kept};
use super::{atomic, keyed};

pub(crate) async fn answer(host: &impl Host, request: Request, mut blobs: Vec<Bytes>) -> Answer {
    match request {
        Request::Clear(ticket) => {
            let job = learn(host, ticket).await?;
            if kept(Rule::ClearFirst) {
                atomic::empty(host, &job).await?;
            }
        }
        Request::Load(ticket, slots) => {
            host.data().make_room(blobs.iter().map(Bytes::len).sum())?;
            for (slot, entries) in slots.into_iter().zip(blobs) {
                change(host, ticket, slot, |contents| contents.apply(&entries))?;
            }
            host.pace().await;
        }
        Request::Confirm { ticket, last } => {
            let job = learn(host, ticket).await?;
            if last {
                for slot in job.slots.iter() {
                    host.door(slot, |door| door.latch(ticket, Latch::Expecting));
                }
            } else {
                let libraries = call(host, job.source.primary, Request::Libraries, vec![]).await?;
                host.data().add_libraries(&libraries)?;
            }
            confirm(host, ticket, job.first_slot()).await?;
        }
        Request::Transfer { ticket, slot, replace } => {
            let entries = blobs.pop().unwrap_or_default();
            await_door(host, ticket, slot).await?;
            host.data().make_room(entries.len())?;
            change(host, ticket, slot, |contents| {
                let is_taken = !replace && blobs.iter().any(|key| contents.contains(key));
                if is_taken { Err(Fault::KeyExists) } else { contents.apply(&entries) }
            })?;
            confirm(host, ticket, slot).await?;
        }
        Request::Forget(ticket, slot) => {
            await_door(host, ticket, slot).await?;
            change(host, ticket, slot, |contents| {
                contents.discard(&blobs);
                Ok(())
            })?;
            confirm(host, ticket, slot).await?;
        }
        Request::Drained(ticket) => {
            keyed::check_drained(host, ticket, learn(host, ticket).await?.first_slot()).await?;
        }
        Request::Libraries => return Ok(host.data().libraries()),
        Request::Prepare { call_offs } => {
            if kept(Rule::OpenAfterCallOffs) {
                let knows = || host.plan().topology.moves.call_offs() >= call_offs;
                within(host, LEARN_PATIENCE, "the source to catch up", host.until(knows)).await?;
                host.commit().await?;
            }
            return Ok(host.data().libraries());
        }
        Request::SetSlot(slot, wish) => keyed::decide(host, slot, wish).await?,
    }
    Ok(vec![])
}

/// Waits until this node has its part in a move, which the peer may have heard of first.
pub(super) async fn learn(host: &impl Host, ticket: Ticket) -> Result<Move, Fault> {
    let known = || {
        let plan = host.plan();
        plan.topology.moves.with_ticket(ticket).filter(|it| plan.is_ready_for(it)).cloned()
    };
    await_move(host, ticket, || host.plan().topology.moves.with_ticket(ticket).is_some()).await?;
    // Slots that have just left this shard come back only once they are swept, which can take long.
    let swept =
        within(host, CALL_PATIENCE, "old keys to be deleted", host.until(|| known().is_some()));
    under(host, ticket, swept).await?;
    let job = known().ok_or(Fault::Outdated)?;
    await_door(host, ticket, job.first_slot()).await.map(|()| job)
}

async fn await_door(host: &impl Host, ticket: Ticket, slot: Slot) -> Result<(), Fault> {
    await_move(host, ticket, || host.door(slot, |door| door.admits(ticket))).await
}

async fn await_move(
    host: &impl Host,
    ticket: Ticket,
    done: impl FnMut() -> bool,
) -> Result<(), Fault> {
    let waiting =
        within(host, LEARN_PATIENCE, "the other node to take up the move", host.until(done));
    under(host, ticket, waiting).await
}

fn change(
    host: &impl Host,
    ticket: Ticket,
    slot: Slot,
    act: impl FnOnce(&mut dyn Contents) -> Result<(), Fault>,
) -> Result<(), Fault> {
    host.data().open(slot, |contents| {
        if contents.door().takes_keys(ticket) { act(contents) } else { Err(Fault::Outdated) }
    })
}

async fn confirm(host: &impl Host, ticket: Ticket, slot: Slot) -> Result<(), Fault> {
    if kept(Rule::TargetCommits) { commit_under(host, ticket, slot).await } else { Ok(()) }
}

/// Commits what was done under a ticket. One ticket means one office, so a door that still admits it
/// shows that the commit was of the same log.
pub(super) async fn commit_under(
    host: &impl Host,
    ticket: Ticket,
    slot: Slot,
) -> Result<(), Fault> {
    host.commit().await?;
    host.door(slot, |door| door.admits(ticket)).then_some(()).ok_or(Fault::Outdated)
}
