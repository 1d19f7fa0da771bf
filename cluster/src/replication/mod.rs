//! In-sync replication and failover for one node of a shard, as a state machine without I/O.
//!
//! The primary executes a write, appends it to its log and streams it. An offset is committed once
//! every member of the in-sync set holds it, so any of them can take over with nothing lost. Raft
//! decides only who is primary and who is in sync. [`crate::rules`] names what makes this safe.
//!
//! [`Replicator::step`] takes an [`Event`] and the time, and returns [`Action`]s to perform in order.
//! `shard::driver` performs them on real sockets and disks, and the simulator on made-up ones.

mod election;
mod follower;
mod local;
mod message;
mod pace;
mod peer;
mod primary;
mod status;

use std::time::Duration;

use bytes::Bytes;

use crate::clock::Moment;
use crate::detector::Observation;
use crate::ids::{Epoch, NodeId, Offset};
use crate::log::{Backlog, Batch, Stamp};
use crate::options::Tuning;
use crate::rules::{Rule, kept};
use crate::store::Access;
use crate::topology::{Change, ShardRecord};
use follower::Follower;
use local::Local;
use primary::Primary;

pub use local::Start;
pub use message::{LinkId, Message, Progress};
pub use primary::EMPTY_ENTRY;
pub use status::{Condition, Memory, Summary};

/// How often [`Event::Tick`] should come.
pub const TICK: Duration = Duration::from_millis(10);
/// How often heartbeats are sent and leases renewed.
pub const BEAT: Duration = Duration::from_millis(50);
/// How long a primary may answer after sending a beat that was confirmed.
const LEASE: Duration = Duration::from_millis(250);
/// How long a replica refuses to lead after confirming a beat. The margin covers clock rates that
/// differ by a tenth.
pub const PROMISE: Duration = Duration::from_millis(275);
/// How long a planned hand-over may take before the primary gives it up.
pub const HAND_OVER_TIME: Duration = Duration::from_millis(1200);

#[derive(Debug)]
pub enum Event {
    Tick(Observation),
    Tune(Tuning),
    /// Raft has a new record for the shard that this node is in.
    Record(ShardRecord),
    /// Entries that the store has already performed.
    Executed(Bytes),
    Received(LinkId, Message),
    LinkClosed(LinkId),
    /// The snapshot for a link is exact at this offset.
    SnapshotCut(LinkId, Offset),
    Stored {
        written: Offset,
        synced: Offset,
    },
    /// The disk has finished an [`Action::Remember`].
    Remembered,
    /// The disk reports nothing more until it is mended, and then it holds all that it was given.
    DiskFailed,
    DiskMended,
    /// The disk has finished an [`Action::Cut`] or [`Action::Install`].
    LogReset,
    /// The log is synced up to this offset, and will take no more.
    LogClosed(Offset),
    Applied(Offset),
    /// The store has finished an [`Action::Reload`] or [`Action::Install`].
    Loaded,
    /// The store has finished closing its slots, and all that it executed has been reported.
    Stopped,
    /// A client waits for replicas to apply or sync.
    Poll,
    /// `CLUSTER FAILOVER`, on the primary.
    HandOver(NodeId),
    /// The server refuses writes, which a replica might take.
    GiveWay,
    /// `CLUSTER FAILOVER FORCE`, on a replica.
    ForceFailover,
    /// The node is about to stop, and passes on its office if `hand_over`.
    Retire {
        hand_over: bool,
    },
    /// It is not stopping after all.
    Resume,
    /// `CLUSTER BUMPEPOCH`, on the primary.
    RenewOffice,
    /// The node is no longer in any shard. It serves nothing until it has a new record.
    Leave,
    /// Once it [`Replicator::has_left`]: replace the log and the data with this empty snapshot.
    Discard(Stamp),
    /// The node is now a cluster of its own, under this id.
    StartOver(NodeId),
}

#[derive(Debug)]
pub enum Action {
    /// Goes to disk ahead of the log's next changes.
    Remember(Memory),
    /// May be lost, late or repeated: the outcome shows in a later record, or never.
    Propose(Change),
    Connect(LinkId, NodeId),
    Send(LinkId, Message),
    /// Cut a snapshot, and once it is committed send it ahead of all that is sent after the cut.
    SendSnapshot(LinkId),
    Disconnect(LinkId),
    Write(Batch),
    /// Drop the log on disk after this offset.
    Cut(Offset),
    /// Replace the log on disk, and the data, with the snapshot that was just received.
    Install(Stamp),
    Apply(Batch),
    /// Rebuild the data from the log on disk, up to this offset.
    Reload(Offset),
    /// Takes effect after the applies and loads before it.
    SetAccess(Access),
    /// New entries will follow this offset.
    TakeOffice(Epoch, Offset),
    Commit(Offset),
    Lease(Moment),
    /// Replies that are still held will never be released.
    LeaveOffice,
}

enum Role {
    Follower(Follower),
    Primary(Primary),
    /// Out of office, while commands that began in this epoch finish.
    Stopping(Epoch),
}

pub struct Replicator {
    local: Local,
    role: Role,
}

impl Replicator {
    pub fn new(start: Start, now: Moment) -> Replicator {
        Replicator { local: Local::new(start, now), role: Role::Follower(Follower::default()) }
    }

    pub fn step(&mut self, event: Event, now: Moment, actions: &mut Vec<Action>) {
        self.local.now = now;
        self.handle(event);
        self.change_role();
        let access = match &mut self.role {
            Role::Follower(follower) => follower.advance(&mut self.local),
            Role::Primary(primary) => primary.advance(&mut self.local),
            Role::Stopping(_) => Access::Closed,
        };
        self.local.set_access(access);
        self.local.finish_step(actions);
    }

    fn handle(&mut self, event: Event) {
        let local = &mut self.local;
        if let Event::Tick(seen) = &event {
            let offices = seen.peers.iter().filter_map(|(&node, it)| Some((it.leading?, node)));
            local.seen_leading = offices.max();
        }
        match (event, &mut self.role) {
            (Event::Tune(tuning), _) => local.tune(tuning),
            (Event::Stored { written, synced }, _) => local.stored(written, synced),
            (Event::Remembered, _) => local.remembered(),
            (Event::DiskFailed, _) => local.disk_failed = true,
            (Event::DiskMended, _) => local.disk_failed = false,
            (Event::LogReset, _) => local.pending_resets -= 1,
            (Event::LogClosed(end), _) => local.closed_at = Some(end),
            (Event::Applied(offset), _) => local.applied(offset),
            (Event::Loaded, _) => local.pending_loads -= 1,
            (Event::Stopped, _) => local.pending_stops -= 1,
            (Event::Resume, _) => local.retiring = false,
            (Event::Record(record), _) => self.learn(record),
            (Event::Leave, _) => {
                local.record = None;
                self.leave_role();
            }
            (Event::Discard(empty), _) => local.discard(empty),
            (Event::StartOver(me), _) => local.start_over(me),
            (Event::Received(link, Message::Lead { shard, epoch, history }), role) => {
                match (local.admits(shard, epoch), role) {
                    (true, Role::Follower(follower)) => {
                        follower.hear_lead(local, link, epoch, history)
                    }
                    // A primary that was deposed steps down below, and is dialled again.
                    _ => local.act(Action::Disconnect(link)),
                }
            }
            (Event::Retire { hand_over }, role) => {
                local.retiring = true;
                if let Role::Primary(primary) = role {
                    primary.retire(local, hand_over);
                }
            }

            (Event::Tick(seen), Role::Primary(primary)) => primary.tick(local, &seen),
            (Event::Executed(entries), Role::Primary(primary)) => primary.append(local, entries),
            (Event::Received(link, message), Role::Primary(primary)) => {
                primary.receive(local, link, message);
            }
            (Event::LinkClosed(link), Role::Primary(primary)) => primary.link_closed(local, link),
            (Event::SnapshotCut(link, offset), Role::Primary(primary)) => {
                primary.stream_from(local, link, offset);
            }
            (Event::Poll, Role::Primary(primary)) => primary.poll(local),
            (Event::HandOver(to), Role::Primary(primary)) => primary.hand_over(local, Some(to)),
            (Event::GiveWay, Role::Primary(primary)) => primary.give_way(local),
            (Event::RenewOffice, Role::Primary(primary)) => primary.renew_office(local),

            (Event::Executed(entries), Role::Stopping(epoch)) => {
                local.append_executed(*epoch, entries);
            }

            (Event::Tick(seen), Role::Follower(follower)) => follower.tick(local, &seen),
            (Event::Received(link, message), Role::Follower(follower)) => {
                follower.receive(local, link, message);
            }
            (Event::LinkClosed(link), Role::Follower(follower)) => follower.link_closed(link),
            (Event::ForceFailover, Role::Follower(follower)) => follower.take_over(local, false),
            (Event::Executed(_), Role::Follower(_)) => {
                unreachable!("a follower's slots take no writes")
            }

            // Meant for a role that this node has left.
            _ => {}
        }
    }

    fn learn(&mut self, record: ShardRecord) {
        let local = &mut self.local;
        let moved = local.record.as_ref().is_some_and(|old| old.id != record.id);
        if let Role::Primary(primary) = &mut self.role {
            primary.learn(local, &record);
        }
        if moved {
            self.leave_role();
        }
        self.local.learn(record);
    }

    fn change_role(&mut self) {
        let local = &self.local;
        let office = local.record.as_ref().filter(|record| {
            record.primary == local.me
                && (record.boot == local.memory.boot || !kept(Rule::OfficePerBoot))
                && (record.epoch == local.memory.epoch || !kept(Rule::RefuseOldEpochs))
        });
        // A lone server undoes what its disk did not take, so that it can serve reads.
        let undoes = local.is_alone && local.disk_failed;
        let office = office.map(|record| record.epoch).filter(|_| !undoes);
        match &self.role {
            Role::Primary(primary) if Some(primary.epoch()) != office => self.leave_role(),
            Role::Stopping(_) if local.pending_stops == 0 && undoes => {
                self.local.undo_uncommitted();
                self.role = Role::Follower(Follower::readable());
            }
            Role::Stopping(_) if local.pending_stops == 0 => {
                self.role = Role::Follower(Follower::default());
            }
            _ => {}
        }
        let local = &mut self.local;
        if let (Role::Follower(follower), Some(epoch)) = (&mut self.role, office) {
            follower.stop_following(local);
            let free = local.now >= local.promised_until || !kept(Rule::OutwaitPromises);
            if free && local.pending_resets == 0 && local.has_stored_memory() && !local.retiring {
                self.role = Role::Primary(Primary::take_office(local, epoch));
            }
        }
    }

    fn leave_role(&mut self) {
        match &mut self.role {
            Role::Primary(primary) => {
                primary.leave_office(&mut self.local);
                self.role = Role::Stopping(primary.epoch());
            }
            Role::Follower(follower) => {
                follower.stop_following(&mut self.local);
                *follower = Follower::default();
            }
            Role::Stopping(_) => {}
        }
    }

    /// Keeps a backlog from now on, and all of the log after `offset`, for readers outside the shard.
    pub fn retain(&mut self, offset: Offset) {
        self.local.retained = Some(offset);
    }

    pub fn log(&self) -> &Backlog {
        &self.local.log
    }

    /// Whether the in-sync set is as large as `min-replicas-to-write` asks.
    pub fn has_enough_replicas(&self) -> bool {
        let Local { record, tuning, .. } = &self.local;
        record.as_ref().is_some_and(|record| record.in_sync.len() > tuning.min_replicas)
    }

    pub fn has_failed_disk(&self) -> bool {
        self.local.disk_failed
    }

    /// The point that the store's data is exact at, unless it is being loaded.
    pub fn content(&self) -> Option<Stamp> {
        self.local.log.stamp_at(self.local.applied).filter(|_| self.local.pending_loads == 0)
    }

    /// The offset before which neither a cut nor a snapshot can fall any more.
    pub fn settled_offset(&self) -> Offset {
        self.local.settled_offset()
    }

    /// Bytes that the disk or the store has been given and has not finished.
    pub fn unfinished_bytes(&self) -> u64 {
        self.local.unfinished_bytes()
    }

    /// Whether it is in no shard, and the disk and the store have finished all their work.
    pub fn has_left(&self) -> bool {
        let Local { record, pending_loads, pending_resets, pending_stops, .. } = &self.local;
        record.is_none()
            && matches!(self.role, Role::Follower(_))
            && pending_loads + pending_resets + pending_stops == 0
            && self.unfinished_bytes() == 0
    }

    /// Whether this replica has been handed the office, and awaits the record that says so.
    pub fn is_taking_over(&self) -> bool {
        matches!(&self.role, Role::Follower(follower) if follower.is_taking_over())
    }

    /// A peer that leads in a later epoch than the record shows. Raft tells nothing to a node whose disk is bad.
    pub fn successor(&self) -> Option<NodeId> {
        let (epoch, node) = self.local.seen_leading?;
        (epoch > self.local.record.as_ref()?.epoch).then_some(node)
    }

    pub fn condition(&self, disk_hung: bool) -> Condition {
        let local = &self.local;
        Condition {
            boot: local.stored_boot,
            leading: if let Role::Primary(it) = &self.role { Some(it.epoch()) } else { None },
            log: local.log.stamp(),
            suspect: local.suspect,
            volunteers: local.may_lead() && !disk_hung && local.tuning.automatic_failover,
            reclaims: local.may_lead() && !local.memory.dropped_tail,
            retiring: local.retiring,
            disk_hung: disk_hung || local.disk_failed,
        }
    }

    pub fn summary(&self) -> Summary {
        let local = &self.local;
        let mut summary = Summary {
            log: local.log.stamp().log,
            end: local.log.end(),
            committed: local.log.committed(),
            applied: local.applied,
            synced: local.synced(),
            backlog_start: local.log.start(),
            loading: local.pending_loads > 0,
            ..Summary::default()
        };
        match &self.role {
            Role::Primary(primary) => {
                summary.replicas = primary.replicas().collect();
                summary.settled = primary.is_parked() && local.pending_stops == 0;
            }
            Role::Follower(follower) => {
                summary.streaming = follower.is_streaming();
                summary.settled = !(summary.streaming && local.is_in_sync());
            }
            Role::Stopping(_) => {}
        }
        summary
    }
}
