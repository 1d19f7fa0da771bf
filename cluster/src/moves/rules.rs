//! The rules that keep a move from taking a reply back; docs/resharding.md argues each. As with
//! [`crate::rules`], the simulator turns one off at a time, to show that its checks would notice.

use crate::rules::Label;
pub use crate::rules::kept;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// M1: a failover on either side replaces a move's ticket.
    FailoverVoidsTicket,
    /// M2: Raft hands a slot over only under the current ticket.
    RaftChecksTicket,
    /// M3: a slot obeys a peer only under the current ticket.
    DoorChecksTicket,
    /// M4: the source lets go only of what the target has committed.
    TargetCommits,
    /// M5: an office opens slots only by a plan that knows of that office.
    PlanOfThisOffice,
    /// M6: each attempt at an atomic move starts from empty slots.
    ClearFirst,
    /// M7: the source stops before it sends its last changes, and until the ticket is gone.
    StopForHandOver,
    /// M8: a shard deletes what a move left behind before it has any other part in those slots.
    SweepFirst,
    /// M9: no command touches a key that is on its way.
    FreezeInFlight,
    /// M10: after a transfer with an unknown outcome, its keys stay frozen until the target has none.
    DoubtUnanswered,
    /// M11: a new primary treats all the keys of a migrating slot that way.
    DoubtInherited,
    /// M12: a move ends key by key only when the side that loses the slot has committed that it is empty.
    EndOnlyEmpty,
    /// M13: the target is told to delete only keys that the source's committed log holds.
    UndoOnlyHeld,
    /// M14: a slot is opened only once its source knows of every move that was called off.
    OpenAfterCallOffs,
    /// M15: a source that has said that it is empty gives no `ASK` until the ticket is gone.
    StopAsking,
}

impl From<Rule> for Label {
    fn from(rule: Rule) -> Label {
        Label('M', rule as u8 + 1)
    }
}
