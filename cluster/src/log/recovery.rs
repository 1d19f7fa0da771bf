//! Reading the data back from the AOF or, failing that, from the snapshot file.
//!
//! Only what a mark shows to be committed is applied; the rest stays in the log until a primary
//! decides on it. A fault past everything known to be synced is a torn tail and is dropped. Any other
//! is damage: it is reported with file and offset, and no file is changed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use slotraft_proto::aof::{Chunk, Mark, next_chunk};

use super::writer::{Boundary, open_at};
use super::{Backlog, Batch, Folder, Parts, Position, Stamp, Writer};
use crate::files::{self, about, damaged};
use crate::ids::{Epoch, Offset};
use crate::options::{Options, Tuning};
use crate::store::Store;

const READ_SIZE: usize = 1 << 20;

pub struct Recovered {
    pub log: Backlog,
    /// `None` under `appendonly no`.
    pub writer: Option<Writer>,
    pub from_aof: bool,
    pub dropped_tail: bool,
}

pub fn recover(options: &Options, tuning: Tuning, store: &dyn Store) -> io::Result<Recovered> {
    files::sweep(&options.dir, |_| false)?;
    if tuning.fsync.is_none() {
        let log =
            Backlog::after(load_snapshot_file(options, store)?.unwrap_or_else(Stamp::new_history));
        return Ok(Recovered { log, writer: None, from_aof: false, dropped_tail: false });
    }
    let folder = Folder::open(options)?;
    if folder.has_log() {
        return recover_aof(folder, tuning.backlog_size, store);
    }
    let single_file = Some(options.dir.join(&options.aof_name)).filter(|path| path.exists());
    if let Some(path) = folder.stray_log().or(single_file) {
        return Err(about(&path)(io::Error::other("this log is not listed in any AOF manifest")));
    }
    load_snapshot_file(options, store)?;
    let (stamp, mut base) = (Stamp::new_history(), files::temporary(&options.dir)?);
    store.snapshot(&mut || {}).write(Some(&stamp.to_string()), &mut base)?;
    let mut writer = Writer::start(folder, stamp, &[])?;
    writer.publish(base)?;
    Ok(Recovered {
        log: Backlog::after(stamp),
        writer: Some(writer),
        from_aof: false,
        dropped_tail: false,
    })
}

fn load_snapshot_file(options: &Options, store: &dyn Store) -> io::Result<Option<Stamp>> {
    let path = options.dir.join(&options.snapshot_name);
    match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => load(&path, &mut opened.map_err(about(&path))?, store),
    }
}

fn load(path: &Path, file: &mut File, store: &dyn Store) -> io::Result<Option<Stamp>> {
    Ok(store.load(file).map_err(about(path))?.as_deref().and_then(Stamp::parse))
}

fn recover_aof(folder: Folder, backlog_size: u64, store: &dyn Store) -> io::Result<Recovered> {
    let (stamp, mut scan) = folder.open_parts()?.load_base(store)?;
    let (mut log, mut boundaries) = (Backlog::after(stamp), VecDeque::<Boundary>::new());
    while let Some((batch, mark, boundary)) = scan.next_batch()? {
        let applied = log.committed();
        if batch.size() > 0 {
            log.push(batch);
        }
        log.commit(Offset(mark.committed));
        for batch in log.batches_after(applied).take_while(|it| it.end.offset <= log.committed()) {
            store.apply(&batch.entries).map_err(|error| scan.current().damaged(error))?;
        }
        log.trim(log.committed(), backlog_size);
        boundaries.push_back(boundary);
        while boundaries.get(1).is_some_and(|next| next.position.offset <= log.committed()) {
            boundaries.pop_front();
        }
    }
    let dropped_tail = scan.current().check_tail()?;

    // All is sound, so now files may change. A crash during a rotation leaves an increment too long.
    for finished in &scan.files[..scan.index] {
        open_at(&finished.path, finished.end.byte)?;
    }
    folder.commit()?;
    let part = folder.manifest.increments[scan.index].clone();
    let mut writer = Writer::resume(folder, stamp, &part, boundaries)?;
    writer.mark_end(false)?;
    Ok(Recovered { log, writer: Some(writer), from_aof: true, dropped_tail })
}

impl Parts {
    /// Rebuilds the data as it was at `offset`.
    pub fn reload(self, offset: Offset, store: &dyn Store) -> io::Result<()> {
        let (stamp, mut scan) = self.load_base(store)?;
        let mut applied = stamp.position.offset;
        while applied < offset {
            let (batch, ..) =
                scan.next_batch()?.ok_or_else(|| scan.current().damaged("ends early"))?;
            store.apply(&batch.entries)?;
            applied = batch.end.offset;
        }
        Ok(())
    }

    fn load_base(self, store: &dyn Store) -> io::Result<(Stamp, Scan)> {
        let (path, mut base) = self.base;
        let foreign = || about(&path)(io::Error::other("this AOF was not written by slotraft"));
        let stamp = load(&path, &mut base, store)?.ok_or_else(foreign)?;
        let open = |(sequence, path, file)| Increment::open(sequence, path, file, stamp.salt());
        let files = self.increments.into_iter().map(open).collect::<io::Result<Vec<_>>>()?;
        if files[0].end.position != stamp.position {
            return Err(files[0].damaged("does not start where the base file ends"));
        }
        Ok((stamp, Scan { files, index: 0 }))
    }
}

/// Reads the increments as one sequence of batches.
struct Scan {
    files: Vec<Increment>,
    index: usize,
}

impl Scan {
    fn current(&mut self) -> &mut Increment {
        &mut self.files[self.index]
    }

    /// The next batch, which is empty for a mark alone, or `None` where the last file stops being valid.
    fn next_batch(&mut self) -> io::Result<Option<(Batch, Mark, Boundary)>> {
        let next_start = self.files.get(self.index + 1).map(|next| next.end.position);
        if next_start == Some(self.current().end.position) && self.current().end.byte > 0 {
            self.index += 1;
            return self.next_batch();
        }
        match self.current().next_batch()? {
            None if next_start.is_some() => Err(self.current().damaged("invalid or missing batch")),
            batch => Ok(batch),
        }
    }
}

struct Increment {
    path: PathBuf,
    file: File,
    salt: u32,
    buffer: Vec<u8>,
    /// Where the last valid batch ends, in `buffer` and in the file.
    start: usize,
    end: Boundary,
    /// Whether the mark there is that of a clean stop.
    closed: bool,
}

impl Increment {
    fn open(sequence: u64, path: PathBuf, file: File, salt: u32) -> io::Result<Increment> {
        let end = Boundary { position: Position::default(), sequence, byte: 0, chain: 0 };
        let mut increment =
            Increment { path, file, salt, buffer: vec![], start: 0, end, closed: false };
        increment.read_more()?;
        let opening = Mark::parse(salt, &increment.buffer);
        let (mark, _) = opening.ok_or_else(|| increment.damaged("no opening mark"))?;
        increment.end.position = position(mark);
        Ok(increment)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> io::Error {
        damaged(&self.path, self.end.byte, cause)
    }

    fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the rescans of one huge command linear in all.
        let mut more = self.file.by_ref().take(self.buffer.len().max(READ_SIZE) as u64);
        Ok(more.read_to_end(&mut self.buffer).map_err(about(&self.path))? > 0)
    }

    fn next_batch(&mut self) -> io::Result<Option<(Batch, Mark, Boundary)>> {
        let mut len = 0;
        let (mark, mark_len) = loop {
            match next_chunk(self.salt, &self.buffer[self.start + len..]) {
                Chunk::Command(command_len) => len += command_len,
                Chunk::Mark(mark, mark_len) => break (mark, mark_len),
                Chunk::Unfinished if self.read_more()? => {}
                Chunk::Unfinished | Chunk::Invalid => return Ok(None),
            }
        };
        let entries = &self.buffer[self.start..][..len];
        if mark.chain != Mark::chain(self.end.chain, entries)
            || mark.end != self.end.position.offset.0 + len as u64
        {
            return Ok(None);
        }
        let batch = Batch { end: position(mark), entries: Bytes::copy_from_slice(entries) };
        (self.start, self.closed) = (self.start + len + mark_len, mark.closes);
        let byte = self.end.byte + (len + mark_len) as u64;
        self.end = Boundary { position: batch.end, byte, chain: mark.chain, ..self.end };
        Ok(Some((batch, mark, self.end)))
    }

    /// Whether anything but prepared space follows the last valid batch. It is an error if that was synced.
    fn check_tail(&mut self) -> io::Result<bool> {
        while self.read_more()? {}
        let tail = &self.buffer[self.start..];
        if self.closed && tail.starts_with(b"*") {
            return Err(self.damaged("another server has appended commands: have it SAVE, and start from that snapshot alone"));
        } else if Mark::search(self.salt, tail).any(|mark| mark.synced > self.end.position.offset.0)
        {
            return Err(self.damaged("a batch that had been synced is damaged"));
        }
        let torn = tail.iter().rposition(|&byte| byte != 0).map(|last| last + 1);
        if let Some(len) = torn {
            let (path, offset) = (self.path.display(), self.end.byte);
            tracing::warn!("Dropping a torn tail of {len} bytes at offset {offset} of {path}");
        }
        Ok(torn.is_some())
    }
}

fn position(mark: Mark) -> Position {
    Position { epoch: Epoch(mark.epoch), offset: Offset(mark.end) }
}
