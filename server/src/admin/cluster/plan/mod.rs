//! Deciding what to do. Each planner is a pure function from the present state and a goal to the steps
//! that are still missing, so a run that was cut short is finished by the next.

pub mod add;
pub mod balance;
pub mod create;
pub mod failover;
pub mod recover;
pub mod remove;
#[cfg(test)]
pub mod testing;

use std::fmt;

use serde::Serialize;

use super::shared::{Item, Wish};
use super::view::{Name, Slots};
use crate::admin::console::list;

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// A table of the outcome.
    #[serde(skip)]
    pub preview: Option<String>,
    pub steps: Vec<Step>,
    /// What the operator should weigh before agreeing.
    pub warnings: Vec<String>,
    /// What holds once the steps are done, and what to do next.
    pub outcome: String,
}

/// A shard is named by a member, usually its primary, and a step follows it through failovers.
#[derive(Debug, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Step {
    /// Of a node that has been removed from a cluster.
    Reset {
        node: Name,
    },
    Join {
        node: Name,
    },
    Replicate {
        node: Name,
        of: Name,
    },
    Assign {
        slots: Slots,
        to: Name,
    },
    Move {
        slots: Slots,
        from: Name,
        to: Name,
    },
    /// With `takeover`, even if the node lacks acknowledged writes.
    Promote {
        node: Name,
        takeover: bool,
    },
    /// With `abandon`, even if no other copy of its slots is up.
    Forget {
        node: Name,
        abandon: bool,
    },
    Recover {
        dead: Vec<Name>,
        shards: Vec<recover::Fate>,
    },
    Share {
        items: Vec<Item>,
        #[serde(skip)]
        wish: Wish,
    },
}

impl Plan {
    pub fn nothing(outcome: String) -> Plan {
        Plan { outcome, ..Plan::default() }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.preview.iter().try_for_each(|table| writeln!(f, "{table}\n"))?;
        writeln!(f, "Plan:")?;
        (1..).zip(&self.steps).try_for_each(|(number, step)| writeln!(f, "{number:3}. {step}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "Warning: {warning}"))
    }
}

impl Step {
    /// The node that has to be within the tool's reach.
    pub fn addressee(&self) -> Option<&Name> {
        match self {
            Step::Reset { node }
            | Step::Join { node }
            | Step::Replicate { node, .. }
            | Step::Promote { node, .. } => Some(node),
            Step::Assign { to, .. } | Step::Move { to, .. } => Some(to),
            Step::Forget { .. } | Step::Recover { .. } | Step::Share { .. } => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Reset { node } => write!(f, "Discard the old data of {node}"),
            Step::Join { node } => write!(f, "Join {node} to the cluster"),
            Step::Replicate { node, of } => write!(f, "Make {node} an in-sync replica of {of}"),
            Step::Assign { slots, to } => write!(f, "Give {} to {to}", slots.counted()),
            Step::Move { slots, from, to } => {
                write!(f, "Move {} from {from} to {to}", slots.counted())
            }
            Step::Promote { node, takeover: false } => write!(f, "Make {node} the primary"),
            Step::Promote { node, .. } => write!(f, "Make {node} the primary, whatever it lacks"),
            Step::Forget { node, .. } => write!(f, "Remove {node} from the cluster"),
            Step::Recover { dead, .. } => write!(f, "Rebuild Raft without {}", list(dead)),
            Step::Share { items, .. } => write!(f, "On every node, change {}", list(items)),
        }
    }
}
