//! The words that some settings choose from, in the order of Redis's error texts.

use super::format::{Choice, Format};

/// Which clients may use a dangerous command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowed {
    Never,
    Always,
    /// Those on the loopback interface.
    Locally,
}

impl Allowed {
    pub fn includes(self, is_local: bool) -> bool {
        self == Allowed::Always || (self == Allowed::Locally && is_local)
    }
}

pub(super) const ALL_CHANNELS: Choice<bool> =
    Choice(&[("allchannels", true), ("resetchannels", false)]);

pub(super) const ALLOWED: Choice<Allowed> =
    Choice(&[("no", Allowed::Never), ("yes", Allowed::Always), ("local", Allowed::Locally)]);

/// What redirects name a node by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointType {
    Ip,
    Hostname,
    Unknown,
}

pub(super) const ENDPOINT_TYPES: Choice<EndpointType> = Choice(&[
    ("ip", EndpointType::Ip),
    ("hostname", EndpointType::Hostname),
    ("unknown-endpoint", EndpointType::Unknown),
]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supervised {
    Systemd,
    Auto,
    No,
}

pub(super) const SUPERVISORS: Choice<Supervised> =
    Choice(&[("systemd", Supervised::Systemd), ("auto", Supervised::Auto), ("no", Supervised::No)]);

/// Which server must be able to read snapshots and `DUMP` payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compatibility {
    Redis,
    Redis70,
    Valkey,
}

pub(super) const COMPATIBILITIES: Choice<Compatibility> = Choice(&[
    ("redis", Compatibility::Redis),
    ("redis-7.0", Compatibility::Redis70),
    ("valkey", Compatibility::Valkey),
]);

/// What happens at `maxmemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Only keys with a deadline are evicted.
    pub volatile: bool,
    pub victim: Victim,
}

/// Which key is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    None,
    Random,
    SoonestToExpire,
    LeastRecentlyUsed,
    LeastFrequentlyUsed,
    LeastRecentlyModified,
}

impl Policy {
    pub fn name(self) -> String {
        POLICIES.show(&self)
    }

    pub fn counts_uses(self) -> bool {
        self.victim == Victim::LeastFrequentlyUsed
    }
}

pub(super) const POLICIES: Choice<Policy> = Choice(&[
    ("volatile-lru", Policy { volatile: true, victim: Victim::LeastRecentlyUsed }),
    ("volatile-lfu", Policy { volatile: true, victim: Victim::LeastFrequentlyUsed }),
    ("volatile-random", Policy { volatile: true, victim: Victim::Random }),
    ("volatile-ttl", Policy { volatile: true, victim: Victim::SoonestToExpire }),
    ("volatile-lrm", Policy { volatile: true, victim: Victim::LeastRecentlyModified }),
    ("allkeys-lru", Policy { volatile: false, victim: Victim::LeastRecentlyUsed }),
    ("allkeys-lfu", Policy { volatile: false, victim: Victim::LeastFrequentlyUsed }),
    ("allkeys-random", Policy { volatile: false, victim: Victim::Random }),
    ("allkeys-lrm", Policy { volatile: false, victim: Victim::LeastRecentlyModified }),
    ("noeviction", Policy { volatile: false, victim: Victim::None }),
]);
