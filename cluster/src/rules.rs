//! The nine rules that keep a reply from being taken back; docs/replication.md argues each.
//!
//! The code that enforces a rule asks [`kept`], which is always true in the product. The simulator
//! and the chaos tests turn one off at a time, to show that their checks would notice. A release build
//! has no such switch.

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

/// What the docs call a rule, such as R6 or M4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub char, pub u8);

impl From<Rule> for Label {
    fn from(rule: Rule) -> Label {
        Label('R', rule as u8 + 1)
    }
}

pub fn kept(rule: impl Into<Label>) -> bool {
    broken() != Some(rule.into())
}

#[cfg(test)]
thread_local! {
    pub static BROKEN: std::cell::Cell<Option<Label>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
fn broken() -> Option<Label> {
    BROKEN.get()
}

#[cfg(all(not(test), debug_assertions))]
fn broken() -> Option<Label> {
    static BROKEN: std::sync::LazyLock<Option<Label>> = std::sync::LazyLock::new(|| {
        let name = std::env::var("SLOTRAFT_BREAK_RULE").ok()?;
        let label = Label(name.chars().next()?, name.get(1..)?.parse().ok()?);
        tracing::warn!("Rule {name} is broken on purpose, so replies can be taken back");
        Some(label)
    });
    *BROKEN
}

#[cfg(not(any(test, debug_assertions)))]
const fn broken() -> Option<Label> {
    None
}
