//! Moving slots between shards, so that no acknowledged write is lost, no read is stale and no deleted
//! key returns. docs/resharding.md gives the argument, and [`rules`] names its parts.
//!
//! Raft keeps the `ledger` of moves. Each node derives a [`Plan`] from it, which gives every slot a
//! [`Part`], and the slot's [`Door`], inside its lock, decides what commands and peers may do there.
//! One idea settles every unknown outcome: all that is said about a move names its [`Ticket`], and a
//! failover on either side, or a request that got no answer, has Raft replace that ticket.
//!
//! The steps of a move (`atomic`, `keyed`, `answer`) do no I/O of their own. They are written against
//! [`host::Host`], which [`Mover`] implements on real sockets and the simulator on made-up ones.

mod answer;
mod atomic;
mod door;
pub(crate) mod host;
pub(crate) mod keyed;
mod ledger;
mod mover;
mod plan;
pub(crate) mod rules;
#[cfg(test)]
mod tests;

pub(crate) use answer::answer;
pub use door::{Door, Intent, Verdict};
pub use host::{Contents, Copier, Data, Fault, Parcel, Step};
pub use keyed::Wish;
pub use ledger::{Method, Move, MoveChange, MoveRefusal, Moves, Order, Outcome, Party, Ticket};
pub use mover::Mover;
pub use plan::{Part, Plan};

use host::Host;

/// What a primary does about a move, one of [`Plan::duties`], for as long as the move has this ticket.
/// It may be dropped at any wait, and must not be started twice.
pub(crate) async fn perform(host: &impl Host, duty: &Move) {
    // A process that restarted may find itself in an old record, but never holds that office again.
    host.until(|| host.door(duty.first_slot(), |door| door.admits(duty.ticket))).await;
    let change = match (duty.outcome, duty.method) {
        (Some(_), _) => atomic::sweep(host, duty).await,
        (None, Method::Atomic) => atomic::export(host, duty).await,
        (None, Method::KeyByKey) => keyed::settle(host, duty).await,
    };
    host::insist(host, duty.ticket, change).await;
}
