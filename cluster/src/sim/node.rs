//! One simulated machine: a clock, a disk that loses what is not synced, and perhaps a process.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;
use slotraft_proto::aof::Fsync;

use super::Time;
use super::checker::{Checker, Data, Sent, Violation};
use crate::clock::Moment;
use crate::detector::Detector;
use crate::ids::{Epoch, LogId, NodeId, Offset};
use crate::log::{Backlog, Batch, Stamp};
use crate::options::Tuning;
use crate::replication::{Event, LinkId, Memory, Replicator, Start};
use crate::store::Access;

pub fn node_id(number: usize) -> NodeId {
    NodeId([number as u8; 20])
}

pub struct Node {
    pub number: usize,
    /// Counts its starts.
    pub life: u64,
    pub process: Option<Process>,
    /// Until then it is down if it has no process, and frozen if it has one.
    pub stopped_until: Time,
    pub disk: Disk,
    /// The last topology that it has learned, which Raft keeps on disk, and when it may learn more.
    pub learned: usize,
    pub deaf_until: Time,
    /// Nanoseconds on its clock for each true millisecond.
    clock_rate: u64,
}

#[derive(Default)]
pub struct Disk {
    pub memory: Memory,
    pub base: (Stamp, Data),
    /// Each with the commit offset that was known when it was written.
    pub batches: Vec<(Batch, Offset)>,
    pub synced_batches: usize,
    pub stalled_until: Time,
    /// Whether the process takes the stall for a failure.
    pub has_failed: bool,
    /// Whether the next start sets the log aside.
    pub is_damaged: bool,
}

pub struct Process {
    pub replicator: Replicator,
    pub detector: Detector,
    pub tuning: Tuning,
    pub data: Data,
    pub access: Access,
    pub tenure: Option<Tenure>,
    pub store_jobs: VecDeque<StoreJob>,
    pub store_stalled_until: Time,
    pub unreported_resets: u32,
    pub unstored_memories: Vec<Memory>,
    /// Executed writes that are not sealed yet, and the log's end with them.
    pub tail: Vec<u8>,
    pub end: Offset,
    /// Whether each is a write.
    pub requests: Vec<(Sent, bool)>,
    /// Snapshots for replicas, waiting to be committed.
    pub snapshots: Vec<(LinkId, Stamp, Data)>,
    pub next_heartbeat: Time,
}

pub struct Tenure {
    pub epoch: Epoch,
    pub committed: Offset,
    pub lease_until: Moment,
    pub held: VecDeque<HeldReply>,
}

pub struct HeldReply {
    sent: Sent,
    is_write: bool,
    shows: usize,
    waits_for: Offset,
}

pub enum StoreJob {
    Apply(Batch),
    Load(Data, Offset),
    SetAccess(Access),
    Snapshot(LinkId),
}

impl Disk {
    pub fn data_at(&self, offset: Offset) -> Data {
        let mut data = self.base.1.clone();
        let batches = self.batches.iter().take_while(|(batch, _)| batch.end.offset <= offset);
        batches.for_each(|(batch, _)| data.apply(&batch.entries));
        data
    }

    fn end_of(&self, batches: usize) -> Offset {
        self.batches[..batches]
            .last()
            .map_or(self.base.0.position.offset, |(batch, _)| batch.end.offset)
    }

    /// Makes a little progress, and reports it.
    pub fn work(&mut self, fsync: Fsync, rng: &mut Rng) -> Event {
        if fsync == Fsync::Always || rng.u8(..200) == 0 {
            self.synced_batches = rng.usize(self.synced_batches..=self.batches.len());
        }
        Event::Stored {
            written: self.end_of(self.batches.len()),
            synced: self.end_of(self.synced_batches),
        }
    }
}

impl Node {
    pub fn new(number: usize, rng: &mut Rng) -> Node {
        Node {
            number,
            life: 0,
            process: None,
            stopped_until: 0,
            disk: Disk::default(),
            learned: 0,
            deaf_until: 0,
            // As far apart as the promise's margin allows.
            clock_rate: rng.u64(960_000..=1_040_000),
        }
    }

    pub fn clock(&self, now: Time) -> Moment {
        Moment((now + 1000 * (1 + self.number as u64)) * self.clock_rate)
    }

    /// Starts a process on what the disk holds. Any part of what was not synced is gone.
    pub fn start(&mut self, tuning: Tuning, rng: &mut Rng, now: Time) {
        let (from_aof, clock, disk) = (
            tuning.fsync.is_some() && self.life > 0 && !self.disk.is_damaged,
            self.clock(now),
            &mut self.disk,
        );
        if disk.is_damaged {
            disk.memory = Memory { complete_log: None, lost_log: true, ..disk.memory };
        }
        let kept = rng.usize(disk.synced_batches..=disk.batches.len());
        let dropped_tail = from_aof && kept < disk.batches.len() && rng.bool();
        disk.batches.truncate(if from_aof { kept } else { 0 });
        disk.synced_batches = disk.batches.len();
        if !from_aof {
            let log = LogId(std::array::from_fn(|_| rng.u8(..)));
            disk.base = (Stamp { log, ..Stamp::default() }, Data::default());
        }
        let mut log = Backlog::after(disk.base.0);
        for (batch, committed) in &disk.batches {
            log.push(batch.clone());
            log.commit(*committed);
        }
        let (me, data) = (node_id(self.number), disk.data_at(log.committed()));
        let start = Start { me, tuning, memory: Some(disk.memory), log, from_aof, dropped_tail };
        (self.life, disk.has_failed, disk.is_damaged) = (self.life + 1, false, false);
        self.process = Some(Process {
            replicator: Replicator::new(start, clock),
            detector: Detector::new(me, clock),
            tuning,
            data,
            access: Access::Closed,
            tenure: None,
            store_jobs: VecDeque::new(),
            store_stalled_until: 0,
            unreported_resets: 0,
            unstored_memories: vec![],
            tail: vec![],
            end: Offset(0),
            requests: vec![],
            snapshots: vec![],
            next_heartbeat: now,
        });
    }
}

impl Process {
    /// Does what the server does with requests: under a lease it executes them and holds the replies.
    pub fn execute_requests(&mut self, clock: Moment, rng: &mut Rng) {
        let Some(tenure) = &mut self.tenure else { return self.requests.clear() };
        if self.access != Access::Primary(tenure.epoch) || clock >= tenure.lease_until {
            return self.requests.clear();
        }
        for (sent, is_write) in self.requests.drain(..) {
            if is_write {
                let entry = rng.u64(..1 << 56).to_be_bytes();
                self.data.apply(&entry);
                self.tail.extend(entry);
                self.end.0 += entry.len() as u64;
            }
            tenure.held.push_back(HeldReply {
                sent,
                is_write,
                shows: self.data.len(),
                waits_for: self.end,
            });
        }
    }

    pub fn release_replies(&mut self, checker: &mut Checker) -> Result<(), Violation> {
        let Some(tenure) = &mut self.tenure else { return Ok(()) };
        while let Some(reply) =
            tenure.held.pop_front_if(|reply| reply.waits_for <= tenure.committed)
        {
            checker.receive(reply.sent, &self.data, reply.shows)?;
            checker.acknowledged_writes += u64::from(reply.is_write);
        }
        Ok(())
    }

    pub fn seal(&mut self) -> Option<Event> {
        (!self.tail.is_empty())
            .then(|| Event::Executed(Bytes::from(std::mem::take(&mut self.tail))))
    }
}
