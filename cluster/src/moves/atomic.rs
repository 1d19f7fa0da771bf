//! An atomic move, as its source drives it: copy while serving, stop, send the rest, hand over.

use std::time::Duration;

use bytes::Bytes;

use super::door::Latch;
use super::host::{
    CALL_PATIENCE, Copier, Data, Fault, Host, Link, RETRY_PAUSE, Request, Step, retry, within,
};
use super::ledger::{Move, MoveChange, Ticket};
use super::rules::{Rule, kept};

/// How many requests may await their answers. A full window is let drain by half, since two sides that
/// woke each other for every parcel would take turns on one core when they share a machine.
const WINDOW: usize = 32;
/// The source stops once a round of changes is this small, or after this many rounds.
const SMALL_ROUND: usize = 256 << 10;
const MAX_ROUNDS: usize = 16;
/// A source that has been stopped this long serves again, before the commands that it holds fail.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Makes one attempt, and returns what to tell Raft.
pub(super) async fn export(host: &impl Host, job: &Move) -> MoveChange {
    if job.retries > 0 {
        host.sleep(RETRY_PAUSE * job.retries).await;
    }
    let (ticket, outcome) = (job.ticket, copy(host, job).await);
    if outcome.is_err() || !kept(Rule::StopForHandOver) {
        job.slots.iter().for_each(|slot| host.door(slot, |door| door.unlatch(ticket)));
        host.stir();
    }
    match outcome {
        Ok(pause) => MoveChange::HandOver { id: job.id, ticket, pause, at: host.now() },
        Err(fault) => retry(host, ticket, &fault),
    }
}

/// Returns with the slots stopped and the target's copy committed, and says how long that pause is.
async fn copy(host: &impl Host, job: &Move) -> Result<u64, Fault> {
    let ticket = job.ticket;
    let mut pipe = Pipe { host, ticket, link: host.connect(job.target.primary).await?, owed: 0 };
    pipe.call(Request::Clear(ticket)).await?;
    let mut copier = host.data().copier(job);
    for _ in 0..MAX_ROUNDS {
        if pipe.catch_up(&mut copier, false).await? < SMALL_ROUND {
            break;
        }
    }
    let stopped = host.now();
    for slot in job.slots.iter() {
        host.door(slot, |door| door.latch(ticket, Latch::Stopped));
    }
    host.reach(Step::Stopped).await;
    let finish = async {
        pipe.catch_up(&mut copier, true).await?;
        // A script may have written to other slots too, and must not survive in part.
        host.commit().await
    };
    within(host, MAX_PAUSE, "the last changes to be committed", finish).await??;
    host.reach(Step::Confirmed).await;
    Ok(host.now().0.saturating_sub(stopped.0).max(0) as u64)
}

/// Deletes what a move that has ended left in this shard, and returns what to tell Raft.
pub(super) async fn sweep(host: &impl Host, job: &Move) -> MoveChange {
    // A replica that had yet to learn of the hand-over would answer that the keys are missing.
    let _ = host.propose(MoveChange::Barrier).await;
    while empty(host, job).await.is_err() || host.commit().await.is_err() {
        host.sleep(RETRY_PAUSE).await;
    }
    MoveChange::Close(job.ticket)
}

/// Deletes the keys of a move's slots, a page at a time.
pub(super) async fn empty(host: &impl Host, job: &Move) -> Result<(), Fault> {
    for slot in job.slots.iter() {
        let delete_page = || {
            host.data().open(slot, |contents| {
                if !contents.door().admits(job.ticket) || !contents.door().hides_keys() {
                    return Err(Fault::Outdated);
                }
                let (keys, _) = contents.page(0);
                contents.discard(&keys);
                Ok(!keys.is_empty())
            })
        };
        while delete_page()? {
            host.pace().await;
            host.reach(Step::Sweeping).await;
        }
    }
    Ok(())
}

/// The link to the target, with requests under way.
struct Pipe<'a, H: Host> {
    host: &'a H,
    ticket: Ticket,
    link: H::Link,
    owed: usize,
}

impl<H: Host> Pipe<'_, H> {
    /// Has the target commit all that has been written so far, and returns how many bytes that took.
    async fn catch_up(&mut self, copier: &mut impl Copier, last: bool) -> Result<usize, Fault> {
        let (mut size, mut is_last) = (0, false);
        while !is_last {
            let parcel = copier.next()?;
            let (slots, blobs): (_, Vec<Bytes>) = parcel.parts.into_iter().unzip();
            (size, is_last) = (size + blobs.iter().map(Bytes::len).sum::<usize>(), parcel.is_last);
            if !blobs.is_empty() {
                self.send(Request::Load(self.ticket, slots), blobs, WINDOW).await?;
                self.host.reach(Step::Copying).await;
            }
            self.host.pace().await;
        }
        self.call(Request::Confirm { ticket: self.ticket, last }).await.map(|()| size)
    }

    async fn call(&mut self, request: Request) -> Result<(), Fault> {
        self.send(request, vec![], 0).await
    }

    /// Returns when no more than `window` answers are owed.
    async fn send(&mut self, what: Request, blobs: Vec<Bytes>, window: usize) -> Result<(), Fault> {
        let sending = async {
            // If the target has hung up, its last answer says why.
            let sent = self.link.send(what, blobs).await;
            self.owed += 1;
            let left = if self.owed > window { window / 2 } else { window };
            while self.owed > left || (sent.is_err() && self.owed > 0) {
                self.link.receive().await?;
                self.owed -= 1;
            }
            sent
        };
        within(self.host, CALL_PATIENCE, "the target", sending).await?
    }
}
