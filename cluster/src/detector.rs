//! Failure detection, Sentinel's way: one node's suspicion (SDOWN) and the voters' verdict (ODOWN).
//!
//! Suspicion is of the office, not only of the process: a primary that is back with another boot
//! number, or whose disk hangs, is down although it answers. Nothing here bears on safety. A wrong
//! suspicion costs a failover, and the replication rules make any failover lose nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::ids::{Epoch, NodeId, ShardId};
use crate::replication::{BEAT, Condition, PROMISE};
use crate::topology::{Change, Grounds, Refusal, ShardRecord, Topology};

/// The longest between a node's heartbeats to the voters. It does not grow with the node's timeout,
/// because theirs may be shorter.
const REPORT_BEAT: Duration = Duration::from_millis(125);
/// How often a voter repeats itself to the other nodes. They need only its news, which it sends at once.
const VERDICT_BEAT: Duration = Duration::from_secs(1);

/// What a node tells those who watch it, at [`Detector::pace`] and whenever its mind changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub condition: Condition,
    pub suspicions: Suspicions,
    /// The last Raft entry that the node has acted on.
    pub applied_index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicions {
    pub nodes: BTreeSet<NodeId>,
    pub offices: BTreeSet<Epoch>,
}

/// What the detector tells the replicator about the other members of its shard.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub suspicions: Suspicions,
    /// Those that are alive and have been heard.
    pub peers: BTreeMap<NodeId, Condition>,
}

/// What a watched node is to this one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tie {
    /// A member of its shard, or a fellow voter.
    Close,
    Voter,
    Constituent,
}

struct Contact {
    tie: Tie,
    heard: Moment,
    last: Option<Heartbeat>,
    refused: bool,
}

pub struct Detector {
    me: NodeId,
    contacts: BTreeMap<NodeId, Contact>,
    /// Each shard's epoch, and when that office was last known to be held, or was first seen.
    offices: BTreeMap<ShardId, (Epoch, Moment)>,
    suspicions: Suspicions,
    reviewed: Moment,
}

impl Detector {
    pub fn new(me: NodeId, now: Moment) -> Detector {
        let (contacts, offices, suspicions) = Default::default();
        Detector { me, contacts, offices, suspicions, reviewed: now }
    }

    /// Watches, and is watched by, its shard and the voters; a voter watches all. Never all to all.
    pub fn watch(&mut self, topology: &Topology, voters: &BTreeSet<NodeId>, now: Moment) {
        let my_shard = topology.shard_of(self.me);
        let (votes, mut old) = (voters.contains(&self.me), std::mem::take(&mut self.contacts));
        for &node in topology.nodes.keys() {
            let tie = match (votes, voters.contains(&node)) {
                _ if my_shard.is_some_and(|shard| shard.members.contains(&node)) => Tie::Close,
                (true, true) => Tie::Close,
                (true, false) => Tie::Constituent,
                (false, true) => Tie::Voter,
                (false, false) => continue,
            };
            let contact = match old.remove(&node) {
                // Its silence was measured against a slower pace.
                Some(old) if old.tie != tie && !self.suspicions.nodes.contains(&node) => {
                    Contact { tie, heard: now, ..old }
                }
                Some(old) => Contact { tie, ..old },
                None => Contact { tie, heard: now, last: None, refused: false },
            };
            self.contacts.insert(node, contact);
        }
        self.offices.retain(|shard, _| topology.shards.contains_key(shard));
    }

    pub fn watched(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.contacts.keys().copied().filter(|&node| node != self.me)
    }

    /// How often `node` needs a heartbeat that has no news.
    pub fn pace(&self, node: NodeId, timeout: Duration) -> Duration {
        match self.contacts.get(&node).map(|contact| contact.tie) {
            Some(Tie::Voter) => (timeout / 4).clamp(BEAT, REPORT_BEAT),
            Some(Tie::Constituent) => VERDICT_BEAT,
            Some(Tie::Close) | None => BEAT,
        }
    }

    /// A node reports its own heartbeats here too.
    pub fn heard(&mut self, node: NodeId, heartbeat: Heartbeat, now: Moment) {
        if let Some(contact) = self.contacts.get_mut(&node) {
            *contact =
                Contact { tie: contact.tie, heard: now, last: Some(heartbeat), refused: false };
        }
    }

    /// Nothing listens where `node` was. One that has never been heard may still be starting.
    pub fn refused(&mut self, node: NodeId) {
        if let Some(contact) = self.contacts.get_mut(&node) {
            contact.refused = contact.last.is_some();
        }
    }

    /// Brings the suspicions up to date.
    pub fn review(&mut self, topology: &Topology, timeout: Duration, now: Moment) {
        // If this node was paused, the silence says nothing about the others.
        let pause = now.since(std::mem::replace(&mut self.reviewed, now));
        if pause > timeout / 2 {
            let times = self.contacts.values_mut().map(|contact| &mut contact.heard);
            for time in times.chain(self.offices.values_mut().map(|(_, held)| held)) {
                *time = now.min(*time + pause);
            }
        }
        let silent = |contact: &Contact| {
            let slack = if contact.tie == Tie::Voter { VERDICT_BEAT } else { Duration::ZERO };
            contact.refused || now.since(contact.heard) > timeout + slack
        };
        let nodes =
            self.contacts.iter().filter(|&(&node, contact)| node != self.me && silent(contact));
        self.suspicions.nodes = nodes.map(|(&node, _)| node).collect();
        let down = topology.shards.values().filter(|shard| self.review_office(shard, timeout, now));
        self.suspicions.offices = down.map(|shard| shard.epoch).collect();
    }

    fn review_office(&mut self, shard: &ShardRecord, timeout: Duration, now: Moment) -> bool {
        let Some(contact) = self.contacts.get(&shard.primary) else {
            self.offices.remove(&shard.id);
            return false;
        };
        let condition = contact.last.as_ref().map(|heartbeat| &heartbeat.condition);
        let (epoch, held) = self.offices.entry(shard.id).or_insert((shard.epoch, now));
        if *epoch != shard.epoch || condition.is_some_and(|it| it.leading >= Some(shard.epoch)) {
            (*epoch, *held) = (shard.epoch, now);
        }
        // A restarted primary that is fit asks for its office back, and gets a moment to do so.
        // One with a bad disk still serves reads, which is better than nothing if it has no heir.
        let has_heir = shard.in_sync.len() > 1;
        let unfit =
            |it: &Condition| (it.disk_hung && has_heir) || (it.boot > shard.boot && !it.reclaims);
        self.suspicions.nodes.contains(&shard.primary)
            || condition.is_some_and(unfit)
            || now.since(*held) > timeout + PROMISE
    }

    pub fn suspicions(&self) -> &Suspicions {
        &self.suspicions
    }

    /// The last heartbeat of a node that is not suspected.
    pub fn alive(&self, node: NodeId) -> Option<&Heartbeat> {
        self.contacts.get(&node)?.last.as_ref().filter(|_| !self.suspicions.nodes.contains(&node))
    }

    /// Whether heartbeats pass both ways. After a change of address ours may vanish while theirs arrive.
    pub fn is_heard_by(&self, node: NodeId) -> bool {
        self.alive(node).is_some_and(|theirs| !theirs.suspicions.nodes.contains(&self.me))
    }

    /// Every node that is [`Self::alive`].
    pub fn living(&self) -> impl Iterator<Item = (NodeId, &Heartbeat)> {
        let heard = self.contacts.iter().filter_map(|(&node, it)| Some((node, it.last.as_ref()?)));
        heard.filter(|(node, _)| !self.suspicions.nodes.contains(node))
    }

    pub fn has_heard(&self, node: NodeId) -> bool {
        self.contacts.get(&node).is_some_and(|contact| contact.last.is_some())
    }

    pub fn observe(&self, shard: &ShardRecord) -> Observation {
        let others = shard.members.iter().filter(|&&node| node != self.me);
        let peers = others.filter_map(|&node| Some((node, self.alive(node)?.condition)));
        Observation { suspicions: self.suspicions.clone(), peers: peers.collect() }
    }

    /// The Raft leader's check of a replicator's request: it must still apply, and a claim that the
    /// primary is down must be the voters' verdict.
    pub fn check(
        &self,
        change: &Change,
        topology: &Topology,
        voters: &BTreeSet<NodeId>,
    ) -> Result<(), Refusal> {
        topology.clone().apply(change)?;
        match change {
            Change::Promote { shard, promotion, .. }
                if promotion.grounds == Grounds::PrimaryDown
                    && !self.verdict(voters).offices.contains(&topology.shards[shard].epoch) =>
            {
                Err(Refusal::NotAgreed)
            }
            _ => Ok(()),
        }
    }

    /// What a majority of `voters` suspect.
    pub fn verdict(&self, voters: &BTreeSet<NodeId>) -> Suspicions {
        let opinion = |&voter: &NodeId| match voter == self.me {
            true => Some(&self.suspicions),
            false => self.alive(voter).map(|heartbeat| &heartbeat.suspicions),
        };
        let opinions = Vec::from_iter(voters.iter().filter_map(opinion));
        Suspicions {
            nodes: majority(opinions.iter().map(|opinion| &opinion.nodes), voters.len()),
            offices: majority(opinions.iter().map(|opinion| &opinion.offices), voters.len()),
        }
    }
}

fn majority<'a, T: Copy + Ord + 'a>(
    ballots: impl Iterator<Item = &'a BTreeSet<T>> + Clone,
    voters: usize,
) -> BTreeSet<T> {
    let votes = |item: &T| ballots.clone().filter(|ballot| ballot.contains(item)).count();
    ballots.clone().flatten().copied().filter(|item| votes(item) > voters / 2).collect()
}
