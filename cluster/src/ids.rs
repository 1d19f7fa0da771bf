//! The names and counters that the rest of the crate speaks in.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares a random name that prints as 40 hexadecimal digits, as Redis's ids do.
macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub [u8; 20]);

        impl $name {
            pub fn random() -> Self {
                let mut bytes = [0; 20];
                getrandom::fill(&mut bytes).expect("the system has a source of randomness");
                Self(bytes)
            }

            pub fn parse(text: &[u8]) -> Option<Self> {
                hex::FromHex::from_hex(text).ok().map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&hex::encode(&self.0[..4]))
            }
        }
    };
}

random_id! {
    /// A node, for as long as its data folder lives.
    NodeId
}

random_id! {
    /// A primary with its replicas.
    ShardId
}

random_id! {
    /// A Raft group. Nodes talk only to their own, except to merge.
    ClusterId
}

random_id! {
    /// A line of history. Offsets and epochs are comparable only within one; a replica takes its
    /// primary's together with a snapshot.
    LogId
}

random_id! {
    /// A move of slots between two shards.
    MoveId
}

/// One term of one primary's office. No two offices in a cluster share an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// How many times a node has started. The first start is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Boot(pub u64);

/// A place in a shard's log, counted in bytes of entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub u64);

impl Offset {
    /// How far this is ahead of `other`, or zero.
    pub fn ahead_of(self, other: Offset) -> u64 {
        self.0.saturating_sub(other.0)
    }
}
