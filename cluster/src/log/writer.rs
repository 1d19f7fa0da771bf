//! Appending to the AOF, cutting it, and replacing its start with a snapshot.
//!
//! Each increment opens with a mark that says where it starts, and it ends where the next one starts.
//! A file is synced before the manifest names it, so a crash at any step leaves a whole log.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use slotraft_proto::aof::{Manifest, Mark, Part};
use tempfile::NamedTempFile;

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

/// The end of a batch, as a place in a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boundary {
    pub position: Position,
    pub sequence: u64,
    pub byte: u64,
    pub chain: u32,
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
    synced: Offset,
    committed: Offset,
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
        let mut writer = Writer::resume(folder, stamp, &part, [opening(stamp, &part)].into())?;
        writer.open_increment(part, stamp, carried)?;
        Ok(writer)
    }

    /// Continues `part` at the last of `boundaries`, dropping what lies beyond.
    pub(super) fn resume(
        folder: Folder,
        stamp: Stamp,
        part: &Part,
        boundaries: VecDeque<Boundary>,
    ) -> io::Result<Writer> {
        let (path, end) = (folder.path_of(part), boundaries[boundaries.len() - 1]);
        Ok(Writer {
            salt: stamp.salt(),
            file: open_at(&path, end.byte)?,
            path,
            committed: boundaries[0].position.offset,
            boundaries,
            gathered: vec![],
            flushed_bytes: end.byte,
            prepared_bytes: 0,
            synced: end.position.offset,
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
        self.synced
    }

    /// The size of the base, and of the whole AOF.
    pub fn sizes(&self) -> (u64, u64) {
        (self.sizes.0, self.sizes.1 + self.last().byte)
    }

    pub fn open_parts(&mut self) -> io::Result<Parts> {
        self.flush(false)?;
        self.folder.open_parts()
    }

    /// Notes what later marks may claim, and that nothing before `settled` will be cut or rotated at.
    pub fn advance(&mut self, committed: Offset, settled: Offset) {
        self.committed = self.committed.max(committed);
        while self.boundaries.get(1).is_some_and(|next| next.position.offset <= settled) {
            self.boundaries.pop_front();
        }
    }

    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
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
        let (epoch, end, synced) = (position.epoch.0, position.offset.0, self.synced.0);
        let mark = Mark { epoch, end, committed: self.committed.0.min(end), synced, chain, closes };
        mark.write(self.salt, &mut self.gathered);
        let byte = self.flushed_bytes + self.gathered.len() as u64;
        self.boundaries.push_back(Boundary { position, byte, chain, ..self.last() });
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.flushed_bytes).map_err(about(&self.path))?;
        self.flushed_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Hands what was appended to the operating system. `sync_follows` makes preparing space worthwhile.
    pub fn flush(&mut self, sync_follows: bool) -> io::Result<()> {
        let mut gathered = std::mem::take(&mut self.gathered);
        self.write(&gathered)?;
        let small = (1..=LARGEST_PREPARED_WRITE).contains(&gathered.len());
        if sync_follows && small && self.flushed_bytes >= self.prepared_bytes {
            gathered.clear();
            gathered.resize(PREPARE_AHEAD, 0);
            self.file.write_all_at(&gathered, self.flushed_bytes).map_err(about(&self.path))?;
            self.prepared_bytes = self.flushed_bytes + PREPARE_AHEAD as u64;
        }
        gathered.clear();
        self.gathered = gathered;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.flush(true)?;
        if self.synced < self.end() {
            self.synced = self.sync_later()()?;
        }
        Ok(())
    }

    /// A sync of what is flushed, to run on another thread. Its result goes to [`Self::note_synced`].
    pub fn sync_later(&self) -> impl FnOnce() -> io::Result<Offset> + use<> {
        let (file, path, end) = (self.file.clone(), self.path.clone(), self.end());
        move || {
            let started = Instant::now();
            file.sync_data().map_err(about(&path))?;
            metrics::histogram!(FSYNC_SECONDS).record(started.elapsed());
            Ok(end)
        }
    }

    pub fn note_synced(&mut self, offset: Offset) {
        self.synced = self.synced.max(offset);
    }

    /// Forgets the boundaries after `offset`, and returns the one at it.
    fn rewind(&mut self, offset: Offset) -> io::Result<Boundary> {
        let index = self.boundaries.iter().rposition(|it| it.position.offset == offset);
        self.boundaries.truncate(index.ok_or_else(|| io::Error::other("no batch ends there"))? + 1);
        Ok(self.last())
    }

    pub fn cut(&mut self, offset: Offset) -> io::Result<()> {
        self.flush(false)?;
        let end = self.rewind(offset)?;
        let increments = &mut self.folder.manifest.increments;
        if increments.extract_if(.., |part| part.sequence > end.sequence).count() > 0 {
            self.awaited_base = None;
            self.commit_folder()?;
        }
        let part = self.folder.manifest.increments.last().ok_or(io::ErrorKind::NotFound)?;
        self.path = self.folder.path_of(part);
        self.file = open_at(&self.path, end.byte)?;
        (self.flushed_bytes, self.prepared_bytes, self.synced) = (end.byte, 0, offset);
        Ok(())
    }

    /// Whether a new increment can start at `offset`.
    pub fn can_rotate(&self, offset: Offset) -> bool {
        let in_open_file = |it: &&Boundary| it.sequence == self.last().sequence;
        self.boundaries.iter().filter(in_open_file).any(|it| it.position.offset == offset)
    }

    /// Starts a new increment at `stamp`, for a snapshot that is being taken there. `carried` are the
    /// batches after it, which move to the new file.
    pub fn rotate(&mut self, stamp: Stamp, carried: &[Batch]) -> io::Result<()> {
        self.sync()?;
        let (old_path, old_end) = (self.path.clone(), self.rewind(stamp.position.offset)?);
        let part = self.folder.new_increment()?;
        self.path = self.folder.path_of(&part);
        self.file = open_at(&self.path, 0)?;
        self.boundaries.push_back(opening(stamp, &part));
        self.open_increment(part, stamp, carried)?;
        open_at(&old_path, old_end.byte)?;
        self.sizes = self.folder.sizes();
        Ok(())
    }

    fn open_increment(&mut self, part: Part, stamp: Stamp, carried: &[Batch]) -> io::Result<()> {
        (self.flushed_bytes, self.prepared_bytes, self.synced) = (0, 0, stamp.position.offset);
        self.mark(stamp.position, 0, false);
        carried.iter().try_for_each(|batch| self.append(batch))?;
        self.flush(false)?;
        self.synced = self.sync_later()()?;
        files::sync_entry(&self.path)?;
        self.awaited_base = Some((stamp, part.sequence));
        self.folder.manifest.increments.push(part);
        self.commit_folder()
    }

    pub fn awaits(&self, stamp: Stamp) -> bool {
        self.awaited_base.is_some_and(|(awaited, _)| awaited == stamp)
    }

    /// Makes `snapshot`, which must be the awaited one and committed, the base.
    pub fn publish(&mut self, snapshot: NamedTempFile) -> io::Result<()> {
        let (stamp, sequence) = self.awaited_base.take().ok_or(io::ErrorKind::NotFound)?;
        let base = self.folder.base_for(sequence);
        files::publish(snapshot, &self.folder.path_of(&base))?;
        self.folder.manifest.base = Some(base);
        self.folder.manifest.increments.retain(|part| part.sequence >= sequence);
        self.advance(stamp.position.offset, stamp.position.offset);
        self.commit_folder()
    }

    fn commit_folder(&mut self) -> io::Result<()> {
        self.sizes = self.folder.sizes();
        self.folder.commit()
    }

    /// Ends the file with a mark that vouches for all before it, and no prepared space.
    pub fn close(mut self) -> io::Result<()> {
        self.sync()?;
        self.mark_end(true)
    }

    /// Adds a mark without a batch, which says whether the file is closed, and syncs it.
    pub(super) fn mark_end(&mut self, closes: bool) -> io::Result<()> {
        self.mark(self.last().position, self.last().chain, closes);
        self.flush(false)?;
        open_at(&self.path, self.flushed_bytes).map(drop)
    }
}

fn opening(stamp: Stamp, part: &Part) -> Boundary {
    Boundary { position: stamp.position, sequence: part.sequence, byte: 0, chain: 0 }
}

/// Opens or creates a file, makes it end at `len`, and syncs it.
pub(super) fn open_at(path: &std::path::Path, len: u64) -> io::Result<Arc<File>> {
    let file = File::options().write(true).create(true).truncate(false).open(path);
    let file = file.and_then(|file| file.set_len(len).and(file.sync_all()).map(|()| file));
    file.map(Arc::new).map_err(about(path))
}
