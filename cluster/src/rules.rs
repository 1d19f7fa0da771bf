//! The nine rules that keep a reply from being taken back; docs/replication.md argues each.
//!
//! The code that enforces a rule asks [`kept`], which is always true in the product. The simulator
//! turns one off at a time, to show that its checks would notice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// R1: a replica joins the in-sync set only once it holds the log.
    CatchUpFirst,
    /// R2: a change to a shard record applies only to the version that it was made against.
    NameTheVersion,
    /// R3: the primary waits for a joining replica from before it asks.
    WaitBeforeAsking,
    /// R4: a node that may lack what it confirmed is not promoted.
    NoSuspectLeads,
    /// R5: office belongs to one boot of a node.
    OfficePerBoot,
    /// R6: a primary answers only under a lease from every replica that it waits for.
    LeaseToAnswer,
    /// R7: a restarted node assumes that it had just promised a lease.
    AssumePromise,
    /// R8: a node remembers the highest epoch that it has seen, and refuses lower ones.
    RefuseOldEpochs,
    /// R9: a new primary waits out its own promises.
    OutwaitPromises,
}

#[cfg(test)]
thread_local! {
    pub static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub fn kept(rule: Rule) -> bool {
    BROKEN.get() != Some(rule)
}

#[cfg(not(test))]
pub const fn kept(_: Rule) -> bool {
    true
}
