//! What a node knows and has promised, whatever its role: its log, its disk, its store and its record.

use std::time::Duration;

use bytes::Bytes;
use slotraft_proto::aof::Fsync;

use super::{Action, LinkId, Memory, Message, PROMISE};
use crate::clock::Moment;
use crate::ids::{Boot, Epoch, NodeId, Offset, ShardId};
use crate::log::{Backlog, Batch, Position, Stamp};
use crate::options::Tuning;
use crate::rules::{Rule, kept};
use crate::store::Access;
use crate::topology::{Change, Grounds, Promotion, ShardRecord};

/// How long to wait before asking Raft for the same change again.
const PROPOSAL_RETRY: Duration = Duration::from_millis(30);

/// What a node finds when it starts.
pub struct Start {
    pub me: NodeId,
    pub tuning: Tuning,
    /// As last remembered, or the default on a first start. A lone server has none.
    pub memory: Option<Memory>,
    /// Synced, and applied to the store as far as it is committed.
    pub log: Backlog,
    /// Whether the log came from the AOF, and not from a snapshot that may be older.
    pub from_aof: bool,
    pub dropped_tail: bool,
}

pub(super) struct Local {
    pub me: NodeId,
    pub now: Moment,
    pub started: Moment,
    pub tuning: Tuning,
    pub record: Option<ShardRecord>,
    pub seen_leading: Option<(Epoch, NodeId)>,
    pub memory: Memory,
    /// What the disk was last given, and how many such it has yet to store.
    handed_memory: Memory,
    pending_memories: u32,
    pub stored_boot: Boot,
    /// Whether the disk may still hold a memory which says that the log is complete.
    vouched: bool,
    pub is_alone: bool,
    pub disk_failed: bool,
    pub suspect: bool,
    pub retiring: bool,
    /// Until then some primary may be answering under this node's lease.
    pub promised_until: Moment,

    pub log: Backlog,
    /// See [`super::Replicator::retain`].
    pub retained: Option<Offset>,
    written: Offset,
    synced: Offset,
    /// How much may have been confirmed without being synced, before `appendfsync` became `always`.
    confirmed_unsynced: Offset,
    pub closed_at: Option<Offset>,
    /// While this is not zero, the disk's reports are about a log that is gone.
    pub pending_resets: u32,

    /// How much of the log the store has been given, and how much of that it has finished.
    pub handed: Offset,
    pub applied: Offset,
    pub pending_loads: u32,
    pub pending_stops: u32,
    access: Access,

    links_dialed: u64,
    last_proposal: Option<(Change, Moment)>,
    actions: Vec<Action>,
}

impl Local {
    pub fn new(start: Start, now: Moment) -> Local {
        let Start { me, tuning, memory, log, from_aof, dropped_tail } = start;
        let (is_alone, memory) = (memory.is_none(), memory.unwrap_or_default());
        let restarted = memory.boot > Boot(0);
        let complete = from_aof && memory.complete_log == Some(log.stamp().log);
        let (end, committed) = (log.end(), log.committed());
        Local {
            me,
            now,
            started: now,
            tuning,
            record: None,
            seen_leading: None,
            memory: Memory {
                boot: Boot(memory.boot.0 + 1),
                dropped_tail: dropped_tail || memory.dropped_tail,
                ..memory
            },
            handed_memory: memory,
            pending_memories: 0,
            stored_boot: memory.boot,
            vouched: memory.complete_log.is_some(),
            is_alone,
            disk_failed: false,
            suspect: restarted && !complete,
            retiring: false,
            promised_until: if restarted && kept(Rule::AssumePromise) {
                now + PROMISE
            } else {
                now
            },
            log,
            retained: None,
            written: end,
            synced: end,
            confirmed_unsynced: Offset(0),
            closed_at: None,
            pending_resets: 0,
            handed: committed,
            applied: committed,
            pending_loads: 0,
            pending_stops: 0,
            access: Access::Closed,
            links_dialed: 0,
            last_proposal: None,
            actions: vec![],
        }
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn send(&mut self, link: LinkId, message: Message) {
        self.act(Action::Send(link, message));
    }

    pub fn dial(&mut self, node: NodeId) -> LinkId {
        self.links_dialed += 1;
        let link = LinkId::Dialed(self.links_dialed);
        self.act(Action::Connect(link, node));
        link
    }

    pub fn propose(&mut self, change: Change) {
        let repeated =
            |(last, at): &(Change, Moment)| *last == change && self.now < *at + PROPOSAL_RETRY;
        if !self.last_proposal.as_ref().is_some_and(repeated) {
            self.last_proposal = Some((change.clone(), self.now));
            self.act(Action::Propose(change));
        }
    }

    pub fn ask_for_office(&mut self, grounds: Grounds) {
        let is_stored = self.stored_boot == self.memory.boot;
        let Some(record) = self.record.as_ref().filter(|_| is_stored) else { return };
        let Stamp { log, position } = self.log.stamp();
        let (node, boot, after) = (self.me, self.memory.boot, position.epoch);
        let promotion = Promotion { node, boot, log, after, grounds };
        self.propose(Change::Promote { shard: record.id, version: record.version, promotion });
    }

    /// Hands over the step's actions, after what must be remembered before any of them.
    pub fn finish_step(&mut self, actions: &mut Vec<Action>) {
        let always = self.tuning.fsync == Some(Fsync::Always);
        let on_disk = self.closed_at == Some(self.log.end())
            || (always && self.synced >= self.confirmed_unsynced);
        self.memory.complete_log = (on_disk && !self.suspect).then(|| self.log.stamp().log);
        if self.memory != self.handed_memory && !self.is_alone {
            (self.handed_memory, self.pending_memories) = (self.memory, self.pending_memories + 1);
            self.vouched |= self.memory.complete_log.is_some();
            actions.push(Action::Remember(self.memory));
        }
        actions.append(&mut self.actions);
        let has_peers = self.record.as_ref().is_none_or(|record| record.members.len() > 1);
        let size = if has_peers || self.retained.is_some() { self.tuning.backlog_size } else { 0 };
        let settled = self.settled_offset();
        self.log.trim(self.retained.map_or(settled, |retained| retained.min(settled)), size);
    }

    pub fn remembered(&mut self) {
        self.pending_memories -= 1;
        if self.pending_memories == 0 {
            let Memory { boot, complete_log, .. } = self.handed_memory;
            (self.stored_boot, self.vouched) = (boot, complete_log.is_some());
        }
    }

    /// Until it has, a node neither leads nor follows anew (R8).
    pub fn has_stored_memory(&self) -> bool {
        self.is_alone || (self.pending_memories == 0 && self.memory == self.handed_memory)
    }

    pub fn tune(&mut self, tuning: Tuning) {
        if tuning.fsync != self.tuning.fsync {
            self.confirmed_unsynced = self.log.end();
        }
        if tuning.fsync.is_none() {
            (self.written, self.synced) = (Offset(0), Offset(0));
        }
        self.tuning = tuning;
    }

    pub fn learn(&mut self, record: ShardRecord) {
        if self.memory.shard != record.id {
            (self.memory.shard, self.memory.epoch) = (record.id, record.epoch);
        }
        self.memory.epoch = self.memory.epoch.max(record.epoch);
        self.record = Some(record);
    }

    /// Whether to follow a primary that claims this office. Its epoch is remembered if so.
    pub fn admits(&mut self, shard: ShardId, epoch: Epoch) -> bool {
        let admitted = self.record.as_ref().is_some_and(|record| record.id == shard)
            && (epoch >= self.memory.epoch || !kept(Rule::RefuseOldEpochs));
        if admitted {
            self.memory.epoch = epoch;
        }
        admitted
    }

    pub fn is_in_sync(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.in_sync.contains(&self.me))
    }

    pub fn may_lead(&self) -> bool {
        (!self.suspect || !kept(Rule::NoSuspectLeads)) && !self.retiring && !self.disk_failed
    }

    /// How much of the log a replica confirms to its primary.
    pub fn held_as_replica(&self) -> Offset {
        if self.confirms_only_synced() { self.synced } else { self.log.end() }
    }

    fn confirms_only_synced(&self) -> bool {
        self.tuning.fsync == Some(Fsync::Always) || self.vouched
    }

    pub fn clear_suspicion(&mut self) {
        (self.suspect, self.memory.dropped_tail, self.memory.lost_log) = (false, false, false);
    }

    /// A primary also waits for its own `write`, so that a reply survives the crash of every process.
    pub fn held_as_primary(&self) -> Offset {
        match self.tuning.fsync {
            _ if self.confirms_only_synced() => self.synced,
            Some(_) => self.written,
            None => self.log.end(),
        }
    }

    pub fn synced(&self) -> Option<Offset> {
        self.tuning.fsync.map(|_| self.synced)
    }

    pub fn settled_offset(&self) -> Offset {
        self.applied.min(self.log.committed())
    }

    pub fn unfinished_bytes(&self) -> u64 {
        let unwritten = self.tuning.fsync.map_or(0, |_| self.log.end().ahead_of(self.written));
        unwritten.max(self.handed.ahead_of(self.applied))
    }

    pub fn stored(&mut self, written: Offset, synced: Offset) {
        if self.pending_resets == 0 {
            (self.written, self.synced) = (written, synced);
        }
    }

    pub fn applied(&mut self, offset: Offset) {
        if self.pending_loads == 0 {
            self.applied = offset;
        }
    }

    pub fn set_access(&mut self, access: Access) {
        if std::mem::replace(&mut self.access, access) != access {
            self.pending_stops += u32::from(access == Access::Closed);
            self.act(Action::SetAccess(access));
        }
    }

    pub fn append(&mut self, batch: Batch) {
        self.act(Action::Write(batch.clone()));
        self.log.push(batch);
    }

    pub fn append_own(&mut self, epoch: Epoch, entries: Bytes) -> Batch {
        let offset = Offset(self.log.end().0 + entries.len() as u64);
        let batch = Batch { end: Position { epoch, offset }, entries };
        self.append(batch.clone());
        batch
    }

    pub fn append_executed(&mut self, epoch: Epoch, entries: Bytes) -> Batch {
        let batch = self.append_own(epoch, entries);
        (self.handed, self.applied) = (batch.end.offset, batch.end.offset);
        batch
    }

    /// Gives the store the batches up to `offset` that it does not have.
    pub fn apply_through(&mut self, offset: Offset) {
        let new =
            self.log.batches_after(self.handed).take_while(|batch| batch.end.offset <= offset);
        self.actions.extend(new.cloned().map(Action::Apply));
        self.handed = self.handed.max(offset);
    }

    /// Drops the log after `offset`, and rebuilds the data if it shows some of what was dropped.
    pub fn cut(&mut self, offset: Offset) {
        self.log.cut(offset);
        self.reset_disk(offset);
        self.act(Action::Cut(offset));
        if self.handed > offset {
            self.start_load();
            self.act(Action::Reload(self.handed));
        }
    }

    /// Only for a lone server: no other node has seen its log, so the same epoch can go on from the cut.
    pub fn undo_uncommitted(&mut self) {
        if self.tuning.fsync.is_none() {
            self.log.commit(self.log.end());
        } else if self.log.committed() < self.log.end() {
            self.cut(self.log.committed());
        }
    }

    pub fn install(&mut self, stamp: Stamp) {
        self.log = Backlog::after(stamp);
        self.reset_disk(Offset(0));
        self.start_load();
        self.act(Action::Install(stamp));
    }

    /// The mark and the new boot are stored first, in case the node restarts in its old cluster (R4).
    pub fn discard(&mut self, empty: Stamp) {
        (self.suspect, self.memory.boot) = (true, Boot(self.memory.boot.0 + 1));
        self.install(empty);
    }

    pub fn start_over(&mut self, me: NodeId) {
        (self.me, self.retiring) = (me, false);
        self.clear_suspicion();
    }

    fn reset_disk(&mut self, valid: Offset) {
        self.pending_resets += 1;
        for offset in [&mut self.written, &mut self.synced, &mut self.confirmed_unsynced] {
            *offset = valid.min(*offset);
        }
    }

    fn start_load(&mut self) {
        self.set_access(Access::Closed);
        self.pending_loads += 1;
        (self.handed, self.applied) = (self.log.committed(), Offset(0));
    }
}
