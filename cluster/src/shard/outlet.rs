//! The log as it is offered to readers outside the shard, such as a Redis that follows this node.
//!
//! An [`Outlet`] gives only committed bytes, at the log's own offsets. It is a place in the backlog and has
//! no queue: the backlog is kept back to the slowest outlet, so whoever holds one must drop it when it
//! lags too far.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Shard;
use super::driver::Core;
use crate::files;
use crate::gate::Tenure;
use crate::ids::{Epoch, LogId, Offset};
use crate::log::Position;

/// Where an id has its epoch.
const EPOCH_START: usize = 12;

pub struct Outlet {
    shard: Arc<Shard>,
    number: u64,
    lineage: LogId,
    pub tenure: Arc<Tenure>,
    offset: Offset,
}

/// The data has been replaced since the outlet was opened.
#[derive(Debug, thiserror::Error)]
#[error("the data has been reloaded")]
pub struct Reloaded;

pub(super) struct Outlets {
    places: BTreeMap<u64, Offset>,
    opened: u64,
    /// Stands in for a lone server's log id. Such a server has no epochs, and after a crash or a reload
    /// the same offset may mean other data.
    nonce: LogId,
    /// That of the last outlet. When a lone server's ends, its log may be cut.
    tenure: Option<Arc<Tenure>>,
}

impl Default for Outlets {
    fn default() -> Outlets {
        Outlets { places: BTreeMap::new(), opened: 0, nonce: LogId::random(), tenure: None }
    }
}

impl Outlets {
    /// From the first outlet on, the log is recorded and a backlog is kept, so that readers can resume.
    pub fn are_in_use(&self) -> bool {
        self.opened > 0
    }

    /// Ends a lone server's outlets, and lets none resume.
    pub fn cut_off(&mut self) {
        self.nonce = LogId::random();
    }
}

impl Core {
    fn place_outlet(&mut self, number: u64, offset: Option<Offset>) {
        let places = &mut self.outlets.places;
        match offset {
            Some(offset) => places.insert(number, offset),
            None => places.remove(&number),
        };
        self.replicator.retain(places.values().min().copied().unwrap_or(Offset(u64::MAX)));
    }
}

fn with_epoch(mut id: LogId, epoch: Epoch) -> LogId {
    id.0[EPOCH_START..].copy_from_slice(&epoch.0.to_be_bytes());
    id
}

impl Shard {
    fn lineage(&self, core: &Core) -> LogId {
        if self.cluster.is_some() { core.replicator.log().stamp().log } else { core.outlets.nonce }
    }

    /// Names the log and its latest epoch. With an offset it says exactly what a reader holds.
    pub fn history_id(&self) -> LogId {
        let core = self.core.lock();
        with_epoch(self.lineage(&core), core.replicator.log().stamp().position.epoch)
    }

    /// Opens one at a point that no later snapshot falls before. There is none out of office.
    pub fn outlet(self: &Arc<Self>) -> Option<Outlet> {
        let mut core = self.core.lock();
        let tenure = Some(self.tenure()).filter(|tenure| !tenure.is_over())?;
        let last_tenure = core.outlets.tenure.replace(tenure.clone());
        if !self.recording.swap(true, Relaxed) || last_tenure.is_some_and(|it| it.is_over()) {
            core.outlets.cut_off();
        }
        core.outlets.opened += 1;
        let (number, offset) = (core.outlets.opened, core.replicator.settled_offset());
        core.place_outlet(number, Some(offset));
        Some(Outlet { shard: self.clone(), number, lineage: self.lineage(&core), tenure, offset })
    }

    /// A file in the data folder that has no name, and so cannot be left behind.
    pub fn scratch_file(&self) -> io::Result<File> {
        Ok(files::temporary(self.dir())?.into_file())
    }

    /// A snapshot that shows only committed writes, and the offset that it is exact at. It blocks.
    pub fn export(self: &Arc<Self>) -> io::Result<(File, Offset)> {
        let _turn = self.snapshot_turn.lock();
        let (stamp, file) = self.snapshot(self.dir(), |_, _| {})?;
        let mut file = file.into_file();
        file.rewind()?;
        Ok((file, stamp.position.offset))
    }

    /// Blocks until all that the data shows now is committed.
    pub fn wait_until_committed(self: &Arc<Self>) -> io::Result<()> {
        let content = {
            let (_applying, mut driver) = (self.applying.lock(), self.driver());
            driver.seal();
            driver.replicator().content()
        };
        self.wait_for_commit(content.ok_or_else(|| io::Error::other(Reloaded))?)
    }
}

impl Outlet {
    /// The [`Shard::history_id`] of all that it gives.
    pub fn id(&self) -> LogId {
        with_epoch(self.lineage, self.tenure.epoch())
    }

    /// The end of what has been read.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Moves on to where a snapshot that was taken after it was opened is exact.
    pub fn skip_to(&mut self, offset: Offset) {
        self.offset = offset;
        self.shard.core.lock().place_outlet(self.number, Some(offset));
    }

    /// Moves to where an earlier outlet, on any node of the shard, left off. False if this log went another
    /// way, or no longer reaches back that far.
    pub fn resume(&mut self, id: LogId, offset: Offset) -> bool {
        let epoch = Epoch(u64::from_be_bytes(*id.0.last_chunk().expect("an id is longer")));
        let mut core = self.shard.core.lock();
        let holds = id == with_epoch(self.lineage, epoch)
            && core.replicator.log().continues(Position { epoch, offset });
        if holds {
            self.offset = offset;
            core.place_outlet(self.number, Some(offset));
        }
        holds
    }

    pub fn check(&self) -> Result<(), Reloaded> {
        self.check_in(&self.shard.core.lock())
    }

    fn check_in(&self, core: &Core) -> Result<(), Reloaded> {
        let is_kept = core.replicator.log().start() <= self.offset;
        if is_kept && self.shard.lineage(core) == self.lineage { Ok(()) } else { Err(Reloaded) }
    }

    /// Appends up to `most` committed bytes.
    pub fn read(&mut self, out: &mut Vec<u8>, most: usize) -> Result<(), Reloaded> {
        let mut core = self.shard.core.lock();
        self.check_in(&core)?;
        let (mut pieces, end) =
            (vec![], self.tenure.committed().0.min(self.offset.0 + most as u64));
        for batch in core.replicator.log().batches_after(self.offset) {
            if self.offset.0 >= end {
                break;
            }
            let (start, stop) = (batch.end.offset.0 - batch.size(), batch.end.offset.0.min(end));
            let piece = (self.offset.0 - start) as usize..(stop - start) as usize;
            pieces.push(batch.entries.slice(piece));
            self.offset = Offset(stop);
        }
        core.place_outlet(self.number, Some(self.offset));
        drop(core);
        pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        Ok(())
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.shard.core.lock().place_outlet(self.number, None);
    }
}
