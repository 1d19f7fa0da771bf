//! A primary: it streams its log, commits what the in-sync set holds, and keeps that set healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::local::Local;
use super::peer::{Link, Peer, Standing};
use super::{Action, BEAT, HAND_OVER_TIME, LinkId, Message, Progress};
use crate::clock::Moment;
use crate::detector::Observation;
use crate::ids::{Epoch, NodeId, Offset};
use crate::rules::{Rule, kept};
use crate::store::Access;
use crate::topology::{Change, Grounds, ShardRecord};

/// An entry that changes nothing. Every office begins with it, which puts the epoch into the log, so
/// that logs can be matched and ranked even if no client writes.
pub const EMPTY_ENTRY: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";
/// How long replicas report every bit of progress after a client has asked.
const EAGER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Stopped, and committing what is left before a hand-over or a shutdown.
    Draining {
        heir: Option<NodeId>,
        until: Moment,
    },
    /// The heir has been told to take over.
    Resigned {
        heir: NodeId,
        until: Moment,
    },
    /// Stopped, to take office again in a new epoch once no reply is held.
    Renewing {
        until: Moment,
    },
    /// Stopped for a shutdown, with nothing more to wait for.
    Parked,
}

pub(super) struct Primary {
    epoch: Epoch,
    phase: Phase,
    peers: BTreeMap<NodeId, Peer>,
    /// What was last announced through [`Action::Commit`] and [`Action::Lease`].
    committed: Offset,
    lease: Moment,
    resigned_at: Moment,
    next_beat: Moment,
    eager_until: Moment,
    last_tick: Moment,
    /// Whether an in-sync replica would take over if this node's disk failed.
    has_volunteer: bool,
}

impl Primary {
    pub fn take_office(local: &mut Local, epoch: Epoch) -> Primary {
        local.clear_suspicion();
        // Reads that accept lag must not see the uncommitted entries that are applied next.
        local.set_access(Access::Closed);
        if epoch > local.log.stamp().position.epoch {
            local.append_own(epoch, Bytes::from_static(EMPTY_ENTRY));
        }
        local.apply_through(local.log.end());
        local.act(Action::TakeOffice(epoch, local.log.end()));
        let mut primary = Primary {
            epoch,
            phase: Phase::Serving,
            peers: BTreeMap::new(),
            committed: Offset(0),
            lease: Moment::PAST,
            resigned_at: Moment::PAST,
            next_beat: local.now,
            eager_until: Moment::PAST,
            last_tick: local.now,
            has_volunteer: false,
        };
        let record = local.record.clone().expect("an office comes from a record");
        primary.learn(local, &record);
        primary
    }

    pub fn leave_office(&mut self, local: &mut Local) {
        self.peers.values_mut().for_each(|peer| peer.disconnect(local));
        local.act(Action::LeaveOffice);
        local.set_access(Access::Closed);
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn is_parked(&self) -> bool {
        self.phase == Phase::Parked
    }

    pub fn replicas(&self) -> impl Iterator<Item = (NodeId, Progress)> + '_ {
        let streaming = self.peers.iter().filter(|(_, peer)| peer.stream().is_some());
        streaming.map(|(&node, peer)| (node, peer.progress))
    }

    /// Adopts a record's members, unless it ends this office.
    pub fn learn(&mut self, local: &mut Local, record: &ShardRecord) {
        if record.epoch != self.epoch || record.id != local.memory.shard {
            return;
        }
        for (_, mut peer) in self.peers.extract_if(.., |node, _| !record.members.contains(node)) {
            peer.disconnect(local);
        }
        let moved_on = local.record.as_ref().is_some_and(|old| old.version != record.version);
        for node in record.replicas() {
            let peer = self.peers.entry(node).or_insert_with(|| Peer::new(local.now));
            peer.standing = match peer.standing {
                _ if record.in_sync.contains(&node) => Standing::InSync,
                Standing::Proposed if moved_on => Standing::Out,
                Standing::InSync => Standing::Out,
                unchanged => unchanged,
            };
        }
        self.dial(local);
    }

    pub fn append(&mut self, local: &mut Local, entries: Bytes) {
        let (batch, committed) =
            (local.append_executed(self.epoch, entries), local.log.committed());
        for peer in self.peers.values_mut() {
            if let Some(link) = peer.stream() {
                local.send(link, Message::Batch { batch: batch.clone(), committed });
                peer.told = committed;
            }
        }
    }

    fn peer_on(&mut self, link: LinkId) -> Option<&mut Peer> {
        self.peers.values_mut().find(|peer| peer.link_id() == Some(link))
    }

    pub fn receive(&mut self, local: &mut Local, link: LinkId, message: Message) {
        let resigned_at = self.resigned_at;
        let Some(peer) = self.peer_on(link) else { return };
        match (message, peer.link) {
            (Message::Progress(progress), _) if progress.held <= local.log.end() => {
                peer.report(progress, resigned_at, local.now);
            }
            (Message::Follow { from }, Link::Greeted(_)) => {
                match from.filter(|from| (local.log.start()..=local.log.end()).contains(from)) {
                    Some(from) => self.stream_from(local, link, from),
                    None => {
                        (peer.link, peer.syncs) = (Link::AwaitingSnapshot(link), peer.syncs + 1);
                        local.act(Action::SendSnapshot(link));
                    }
                }
            }
            _ => peer.disconnect(local),
        }
    }

    pub fn stream_from(&mut self, local: &mut Local, link: LinkId, from: Offset) {
        if let Some(peer) = self.peer_on(link) {
            peer.start_stream(local, link, from);
            self.beat(local);
        }
    }

    pub fn link_closed(&mut self, local: &mut Local, link: LinkId) {
        if let Some(peer) = self.peer_on(link) {
            peer.disconnect(local);
        }
    }

    pub fn poll(&mut self, local: &mut Local) {
        if std::mem::replace(&mut self.eager_until, local.now + EAGER_TIME) <= local.now + BEAT {
            self.beat(local);
        }
    }

    pub fn tick(&mut self, local: &mut Local, seen: &Observation) {
        let pause = local.now.since(std::mem::replace(&mut self.last_tick, local.now));
        let excused = pause > local.tuning.replica_ack_timeout / 2 || self.has_resigned();
        for peer in self.peers.values_mut() {
            if excused {
                peer.excuse(local.now);
            }
            peer.tick(local);
        }
        self.has_volunteer = self.peers.iter().any(|(node, peer)| {
            peer.standing == Standing::InSync
                && seen.peers.get(node).is_some_and(|it| it.volunteers)
        });
        self.dial(local);
        if local.now >= self.next_beat {
            self.beat(local);
        }
        if !self.has_resigned() {
            self.review_in_sync(local, seen);
        }
    }

    fn has_resigned(&self) -> bool {
        matches!(self.phase, Phase::Resigned { .. })
    }

    fn dial(&mut self, local: &mut Local) {
        for (&node, peer) in &mut self.peers {
            if matches!(peer.link, Link::Down { redial_at } if local.now >= redial_at) {
                let (link, shard) = (local.dial(node), local.memory.shard);
                let history = local.log.history().clone();
                local.send(link, Message::Lead { shard, epoch: self.epoch, history });
                peer.greeted(link, local.now);
            }
        }
    }

    fn beat(&mut self, local: &mut Local) {
        // A beat would make the heir promise again, and then wait that promise out.
        if self.has_resigned() {
            return;
        }
        self.next_beat = local.now + BEAT;
        for link in self.peers.values().filter_map(Peer::stream) {
            local
                .send(link, Message::Beat { sent: local.now, eager: local.now < self.eager_until });
        }
    }

    /// Asks to drop the replicas that hold up clients, and to add those that have caught up.
    fn review_in_sync(&mut self, local: &mut Local, seen: &Observation) {
        let mut in_sync = BTreeSet::from([local.me]);
        for (&node, peer) in &mut self.peers {
            let failing = peer.is_stalling(local)
                || seen.suspicions.nodes.contains(&node)
                || seen.peers.get(&node).is_some_and(|it| it.retiring || it.disk_hung);
            peer.standing = match peer.standing {
                Standing::Out
                    if !failing && peer.is_close_behind(local) && peer.is_trusted(local) =>
                {
                    Standing::Joining { target: local.log.end() }
                }
                Standing::Joining { .. } if failing => Standing::Out,
                Standing::Joining { target }
                    if peer.progress.held >= target || !kept(Rule::CatchUpFirst) =>
                {
                    Standing::Proposed
                }
                unchanged => unchanged,
            };
            if !failing && matches!(peer.standing, Standing::Proposed | Standing::InSync) {
                in_sync.insert(node);
            }
        }
        // A proposal whose outcome is unknown is settled by any later change, even an empty one.
        let unsettled = self.peers.values().any(|peer| peer.standing == Standing::Proposed);
        if let Some(record) = local.record.as_ref().filter(|it| unsettled || it.in_sync != in_sync)
        {
            local.propose(Change::SetInSync { shard: record.id, version: record.version, in_sync });
        }
    }

    pub fn retire(&mut self, local: &mut Local, hand_over: bool) {
        self.hand_over(local, self.best_heir().filter(|_| hand_over));
    }

    pub fn give_way(&mut self, local: &mut Local) {
        if let Some(heir) = self.best_heir().filter(|_| self.has_volunteer) {
            self.hand_over(local, Some(heir));
        }
    }

    fn best_heir(&self) -> Option<NodeId> {
        let heirs = self.peers.iter().filter(|(_, peer)| is_heir(peer));
        heirs.max_by_key(|(_, peer)| peer.progress.applied).map(|(&node, _)| node)
    }

    pub fn hand_over(&mut self, local: &mut Local, heir: Option<NodeId>) {
        if self.phase == Phase::Serving {
            self.phase = Phase::Draining { heir, until: local.now + HAND_OVER_TIME };
            local.set_access(Access::Closed);
        }
    }

    pub fn renew_office(&mut self, local: &mut Local) {
        if self.phase == Phase::Serving {
            self.phase = Phase::Renewing { until: local.now + HAND_OVER_TIME };
            local.set_access(Access::Closed);
        }
    }

    /// Does what the last event made possible, and says what clients may do now.
    pub fn advance(&mut self, local: &mut Local) -> Access {
        let awaited = self.peers.values().filter(|peer| match peer.standing {
            Standing::Out => false,
            Standing::Joining { .. } | Standing::Proposed => kept(Rule::WaitBeforeAsking),
            Standing::InSync => true,
        });
        let held = awaited.clone().map(|peer| peer.progress.held);
        let paced = self.peers.values().filter(|_| self.phase == Phase::Serving);
        let held = held.chain(paced.filter_map(|peer| peer.commit_limit(local)));
        let held = held.fold(local.held_as_primary(), Offset::min);
        let leases = awaited.map(|peer| peer.lease_until).filter(|_| kept(Rule::LeaseToAnswer));
        let lease = leases.min().unwrap_or(Moment::FOREVER);
        if held > self.committed {
            self.committed = held;
            local.log.commit(held);
            local.act(Action::Commit(held));
        }
        if std::mem::replace(&mut self.lease, lease) != lease {
            local.act(Action::Lease(lease));
        }
        self.announce_commit(local);
        self.advance_phase(local);
        // Commands then wait for the failover, rather than be refused.
        let gives_way = local.disk_failed && self.has_volunteer;
        if self.phase == Phase::Serving && !gives_way {
            Access::Primary(self.epoch)
        } else {
            Access::Closed
        }
    }

    /// Under load the next batch carries the commit offset; a replica that has it all is told now.
    fn announce_commit(&mut self, local: &mut Local) {
        let committed = local.log.committed();
        for peer in self.peers.values_mut() {
            if let Some(link) = peer.stream()
                && peer.told < committed
                && peer.progress.held == local.log.end()
            {
                local.send(link, Message::Commit(committed));
                peer.told = committed;
            }
        }
    }

    fn advance_phase(&mut self, local: &mut Local) {
        let link_to = |heir| self.peers.get(&heir).filter(|peer| is_heir(peer))?.stream();
        let drained = local.pending_stops == 0 && self.committed == local.log.end();
        let given_up = match self.phase {
            Phase::Draining { heir: Some(heir), until } if drained => match link_to(heir) {
                Some(link) => return self.resign(local, heir, link, until),
                None => true,
            },
            Phase::Draining { until, .. } => drained || local.now >= until,
            // The heir hangs up as it takes office, so only its word or the time ends the wait.
            Phase::Resigned { heir, until } => {
                local.now >= until || !self.peers.get(&heir).is_some_and(|it| it.progress.ready)
            }
            Phase::Renewing { until } => {
                if drained {
                    local.ask_for_office(Grounds::Planned { primary_leaves: false });
                }
                local.now >= until
            }
            Phase::Parked => !local.retiring,
            Phase::Serving => false,
        };
        if given_up {
            self.phase = if local.retiring { Phase::Parked } else { Phase::Serving };
        }
    }

    fn resign(&mut self, local: &mut Local, heir: NodeId, link: LinkId, until: Moment) {
        self.peers.values_mut().for_each(|peer| peer.lease_until = Moment::PAST);
        (self.lease, self.resigned_at) = (Moment::PAST, local.now);
        local.act(Action::Lease(Moment::PAST));
        local.send(link, Message::Resign { leaving: local.retiring });
        self.phase = Phase::Resigned { heir, until };
    }
}

fn is_heir(peer: &Peer) -> bool {
    peer.standing == Standing::InSync && peer.stream().is_some() && peer.progress.ready
}
