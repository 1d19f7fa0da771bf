//! Appending to the AOF, cutting it, and replacing its start with a snapshot.
//!
//! Each increment opens with a mark that says where it starts, and it ends where the next one starts.
//! A file is synced before the manifest names it, so a crash at any step leaves a whole log.
//!
//! A step that fails leaves the writer as it was, and the files in doubt. The next write first makes
//! them match the writer again.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use slotraft_proto::aof::{Manifest, Mark, Part};
use tempfile::NamedTempFile;

use super::increment::rewrite_unsynced;
use super::{Batch, Folder, Parts, Position, Stamp};
use crate::files::{self, about};
use crate::ids::Offset;

pub const FSYNC_SECONDS: &str = "slotraft_fsync_duration_seconds";
/// Syncing an overwrite takes less than half as long as syncing an append, which also changes the
/// file's size. So zeros are written this far ahead.
const PREPARE_AHEAD: usize = 1 << 20;
/// Larger writes are appended: writing their bytes twice would cost more than it saves.
const LARGEST_PREPARED_WRITE: usize = 48 << 10;
/// Entries beyond this are written from where they are, not gathered first.
const GATHER_LIMIT: usize = 1 << 20;

/// The end of a batch, as a place in a file. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Boundary {
    pub(super) sequence: u64,
    pub(super) byte: u64,
    pub(super) position: Position,
    pub(super) chain: u32,
}

/// How far the files can be trusted to match the writer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    /// The manifest may differ, and anything may follow the log's end.
    Tail,
    /// A sync has failed too. The system may have dropped the unsynced bytes, and will not say so twice.
    Unsynced,
}

pub struct Writer {
    folder: Folder,
    salt: u32,
    file: Arc<File>,
    path: PathBuf,
    /// Never empty. The last is the log's end; the others are where a cut or a snapshot may yet fall.
    boundaries: VecDeque<Boundary>,
    gathered: Vec<u8>,
    /// Where `gathered` goes in the file, and where the zeros after it end.
    flushed_bytes: u64,
    prepared_bytes: u64,
    synced: Boundary,
    committed: Offset,
    doubt: Doubt,
    /// The snapshot that the increment with this number starts at, until that is published.
    awaited_base: Option<(Stamp, u64)>,
    /// The size of the base, and of all files but the open one.
    sizes: (u64, u64),
}

impl Writer {
    /// Starts a log that follows `stamp`. What the folder holds stays valid until [`Self::publish`].
    pub fn start(mut folder: Folder, stamp: Stamp, carried: &[Batch]) -> io::Result<Writer> {
        folder.manifest = Manifest::default();
        let part = folder.new_increment()?;
        Writer::open_increment(folder, part, stamp, carried, stamp.position.offset)
    }

    fn open_increment(
        mut folder: Folder,
        part: Part,
        stamp: Stamp,
        carried: &[Batch],
        committed: Offset,
    ) -> io::Result<Writer> {
        let (sequence, position) = (part.sequence, stamp.position);
        end_at(&folder.path_of(&part), 0)?;
        folder.manifest.increments.push(part);
        let opening = Boundary { position, sequence, byte: 0, chain: 0 };
        let mut writer = Writer::resume(folder, stamp, [opening].into())?;
        (writer.committed, writer.doubt) = (committed, Doubt::None);
        writer.awaited_base = Some((stamp, sequence));
        writer.mark(position, 0, false);
        writer.extend(carried, false)?;
        writer.sync()?;
        files::sync_entry(&writer.path)?;
        writer.folder.commit()?;
        Ok(writer)
    }

    /// Continues the last increment at the last of `boundaries`, which must be synced. What lies beyond
    /// is dropped by the first write.
    pub(super) fn resume(
        folder: Folder,
        stamp: Stamp,
        boundaries: VecDeque<Boundary>,
    ) -> io::Result<Writer> {
        let (path, end) = (folder.last_increment(), boundaries[boundaries.len() - 1]);
        Ok(Writer {
            salt: stamp.salt(),
            file: File::options().write(true).open(&path).map_err(about(&path))?.into(),
            path,
            committed: boundaries[0].position.offset,
            boundaries,
            gathered: vec![],
            flushed_bytes: end.byte,
            prepared_bytes: 0,
            synced: end,
            doubt: Doubt::Tail,
            awaited_base: None,
            sizes: folder.sizes(),
            folder,
        })
    }

    fn last(&self) -> Boundary {
        self.boundaries[self.boundaries.len() - 1]
    }

    pub fn end(&self) -> Offset {
        self.last().position.offset
    }

    pub fn synced(&self) -> Offset {
        self.synced.position.offset
    }

    /// The size of the base, and of the whole AOF.
    pub fn sizes(&self) -> (u64, u64) {
        (self.sizes.0, self.sizes.1 + self.last().byte)
    }

    /// The log as written so far, and then the `unwritten` batches.
    pub fn open_parts(&self, unwritten: Vec<Batch>) -> io::Result<Parts> {
        Ok(Parts { unwritten, ..self.folder.open_parts()? })
    }

    /// Notes what later marks may claim, and that nothing before `settled` will be cut or rotated at.
    pub fn advance(&mut self, committed: Offset, settled: Offset) {
        self.committed = self.committed.max(committed);
        while self.boundaries.get(1).is_some_and(|next| next.position.offset <= settled) {
            self.boundaries.pop_front();
        }
    }

    /// Hands all of `batches` to the operating system, and if `sync` to the disk, or else none of them.
    pub fn extend(&mut self, batches: &[Batch], sync: bool) -> io::Result<()> {
        self.settle()?;
        self.or_undo(|writer| {
            batches.iter().try_for_each(|batch| writer.append(batch))?;
            writer.flush(sync)?;
            if sync && writer.synced() < writer.end() { writer.sync() } else { Ok(()) }
        })
    }

    fn or_undo(&mut self, step: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
        let kept = self.boundaries.len();
        step(self).inspect_err(|_| {
            self.boundaries.truncate(kept);
            self.gathered.clear();
            self.doubt = self.doubt.max(Doubt::Tail);
        })
    }

    /// Makes the files match the writer, and ends them with a mark that vouches for all before it.
    fn settle(&mut self) -> io::Result<()> {
        if self.doubt == Doubt::None {
            return Ok(());
        }
        self.folder.commit()?;
        let (path, end) = (self.folder.last_increment(), self.last());
        if path != self.path {
            self.file = File::options().write(true).open(&path).map_err(about(&path))?.into();
            (self.path, self.sizes) = (path, self.folder.sizes());
        }
        if self.doubt == Doubt::Unsynced {
            rewrite_unsynced(&self.path, self.salt, self.synced, end)?;
        }
        // Synced by itself: old marks beyond a new one would make a torn tail look like damage.
        self.file.set_len(end.byte).map_err(about(&self.path))?;
        (self.flushed_bytes, self.prepared_bytes) = (end.byte, 0);
        self.sync()?;
        self.or_undo(|writer| writer.mark_end(false))?;
        self.doubt = Doubt::None;
        Ok(())
    }

    fn append(&mut self, batch: &Batch) -> io::Result<()> {
        if self.gathered.len() + batch.entries.len() > GATHER_LIMIT {
            self.flush(false)?;
            self.write(&batch.entries)?;
        } else {
            self.gathered.extend_from_slice(&batch.entries);
        }
        self.mark(batch.end, Mark::chain(self.last().chain, &batch.entries), false);
        Ok(())
    }

    fn mark(&mut self, position: Position, chain: u32, closes: bool) {
        let (epoch, end, synced) = (position.epoch.0, position.offset.0, self.synced().0);
        let mark = Mark { epoch, end, committed: self.committed.0.min(end), synced, chain, closes };
        mark.write(self.salt, &mut self.gathered);
        let byte = self.flushed_bytes + self.gathered.len() as u64;
        self.boundaries.push_back(Boundary { position, byte, chain, ..self.last() });
    }

    /// Adds a mark without a batch, which says whether the file is closed, and syncs it.
    fn mark_end(&mut self, closes: bool) -> io::Result<()> {
        self.mark(self.last().position, self.last().chain, closes);
        self.flush(false)?;
        self.sync()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.flushed_bytes).map_err(about(&self.path))?;
        self.flushed_bytes += bytes.len() as u64;
        Ok(())
    }

    /// `sync_follows` makes preparing space worthwhile.
    fn flush(&mut self, sync_follows: bool) -> io::Result<()> {
        let mut gathered = std::mem::take(&mut self.gathered);
        self.write(&gathered)?;
        let small = (1..=LARGEST_PREPARED_WRITE).contains(&gathered.len());
        if sync_follows && small && self.flushed_bytes >= self.prepared_bytes {
            gathered.clear();
            gathered.resize(PREPARE_AHEAD, 0);
            match self.file.write_all_at(&gathered, self.flushed_bytes) {
                // The batches have found room, which is all that matters.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                written => written.map_err(about(&self.path))?,
            }
            self.prepared_bytes = self.flushed_bytes + PREPARE_AHEAD as u64;
        }
        gathered.clear();
        self.gathered = gathered;
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.note_sync(self.sync_later()())
    }

    /// A sync of what is written, to run on another thread. Its outcome goes to [`Self::note_sync`].
    pub fn sync_later(&self) -> impl FnOnce() -> io::Result<Boundary> + use<> {
        let (file, path, end) = (self.file.clone(), self.path.clone(), self.last());
        move || {
            let started = Instant::now();
            file.sync_data().map_err(about(&path))?;
            metrics::histogram!(FSYNC_SECONDS).record(started.elapsed());
            Ok(end)
        }
    }

    pub fn note_sync(&mut self, outcome: io::Result<Boundary>) -> io::Result<()> {
        self.synced = outcome.inspect_err(|_| self.doubt = Doubt::Unsynced)?;
        Ok(())
    }

    fn index_of(&self, offset: Offset) -> Option<usize> {
        self.boundaries.iter().rposition(|it| it.position.offset == offset)
    }

    /// Drops the log after `offset`. The files follow with the next write.
    pub fn cut(&mut self, offset: Offset) -> io::Result<()> {
        if offset >= self.end() {
            return Ok(());
        }
        let index = self.index_of(offset).ok_or_else(|| io::Error::other("no batch ends there"))?;
        self.boundaries.truncate(index + 1);
        let end = self.last();
        self.folder.manifest.increments.retain(|part| part.sequence <= end.sequence);
        self.awaited_base.take_if(|(_, sequence)| *sequence > end.sequence);
        (self.synced, self.doubt) = (self.synced.min(end), self.doubt.max(Doubt::Tail));
        Ok(())
    }

    /// Starts a new increment at `stamp`, for a snapshot that is being taken there, if that is within the
    /// open one. `carried` are the batches after it, which move to the new file. All must be synced.
    pub fn rotate(&mut self, stamp: Stamp, carried: &[Batch]) -> io::Result<()> {
        let in_open_file = |&index: &usize| self.boundaries[index].sequence == self.last().sequence;
        let Some(index) = self.index_of(stamp.position.offset).filter(in_open_file) else {
            return Ok(());
        };
        self.doubt = Doubt::Tail;
        let part = self.folder.new_increment()?;
        let new =
            Writer::open_increment(self.folder.clone(), part, stamp, carried, self.committed)?;
        let mut old = std::mem::replace(self, new);
        old.boundaries.truncate(index + 1);
        let old_len = old.last().byte;
        old.boundaries.append(&mut self.boundaries);
        self.boundaries = old.boundaries;
        end_at(&old.path, old_len)?;
        self.sizes = self.folder.sizes();
        Ok(())
    }

    pub fn awaits(&self, stamp: Stamp) -> bool {
        self.awaited_base.is_some_and(|(awaited, _)| awaited == stamp)
    }

    /// Makes `snapshot`, which must be the awaited one and committed, the base.
    pub fn publish(&mut self, snapshot: NamedTempFile) -> io::Result<()> {
        let (stamp, sequence) = self.awaited_base.take().ok_or(io::ErrorKind::NotFound)?;
        let base = self.folder.base_for(sequence);
        self.or_undo(|writer| files::publish(snapshot, &writer.folder.path_of(&base)).map(drop))?;
        self.folder.manifest.base = Some(base);
        self.folder.manifest.increments.retain(|part| part.sequence >= sequence);
        self.advance(stamp.position.offset, stamp.position.offset);
        self.sizes = self.folder.sizes();
        self.or_undo(|writer| writer.folder.commit())
    }

    /// Ends a synced file with a mark that vouches for all before it, and no prepared space.
    pub fn close(mut self) -> io::Result<()> {
        self.mark_end(true)?;
        end_at(&self.path, self.flushed_bytes)
    }
}

/// Creates a file if need be, makes it end at `len`, and syncs it.
pub(super) fn end_at(path: &Path, len: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.and_then(|file| file.set_len(len).and_then(|()| file.sync_all())).map_err(about(path))
}
