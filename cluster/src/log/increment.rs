//! Reading increments, batch by batch, as far as their checksums hold.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use slotraft_proto::aof::{Chunk, Mark, next_chunk};

use super::{Batch, Boundary, Position};
use crate::files::{about, damaged, invalid, unknown_version};
use crate::ids::{Epoch, Offset};

pub(super) const READ_SIZE: usize = 1 << 20;

/// Reads the increments as one sequence of batches.
pub(super) struct Scan {
    pub files: Vec<Increment>,
    pub index: usize,
}

impl Scan {
    pub fn current(&mut self) -> &mut Increment {
        &mut self.files[self.index]
    }

    /// The next batch, which is empty for a mark alone, or `None` where the last file stops being valid.
    pub fn next_batch(&mut self) -> io::Result<Option<(Batch, Mark, Boundary)>> {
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

pub(super) struct Increment {
    pub path: PathBuf,
    file: File,
    salt: u32,
    buffer: Vec<u8>,
    /// Where the last valid batch ends, in `buffer` and in the file.
    start: usize,
    pub end: Boundary,
    /// Whether the mark there is that of a clean stop.
    closed: bool,
}

impl Increment {
    pub fn open(sequence: u64, path: PathBuf, file: File, salt: u32) -> io::Result<Increment> {
        let end = Boundary { position: Position::default(), sequence, byte: 0, chain: 0 };
        let mut increment = Increment::at(end, path, file, salt);
        increment.read_more()?;
        increment.check_version(0)?;
        let opening = Mark::parse(salt, &increment.buffer);
        let (mark, _) = opening.ok_or_else(|| increment.damaged("no opening mark"))?;
        increment.end.position = position(mark);
        Ok(increment)
    }

    fn at(end: Boundary, path: PathBuf, file: File, salt: u32) -> Increment {
        Increment { path, file, salt, buffer: vec![], start: 0, end, closed: false }
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> io::Error {
        damaged(&self.path, self.end.byte, cause)
    }

    /// An error that is no reason to replace the file.
    pub fn refused(&self, cause: impl std::fmt::Display) -> io::Error {
        invalid(&self.path, self.end.byte, cause)
    }

    /// Refuses the file if a later version's mark comes this far after the last valid batch.
    fn check_version(&self, distance: usize) -> io::Result<()> {
        let version = Mark::later_version(&self.buffer[self.start + distance..]);
        version.map_or(Ok(()), |version| Err(self.refused(unknown_version(version))))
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
                Chunk::Unfinished | Chunk::Invalid => {
                    return self.check_version(len).map(|()| None);
                }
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

    /// How much follows the last valid batch, besides prepared space. It is an error if that was synced.
    pub fn check_tail(&mut self) -> io::Result<usize> {
        while self.read_more()? {}
        let tail = &self.buffer[self.start..];
        if self.closed && tail.starts_with(b"*") {
            return Err(self.refused("another server has appended commands: have it SAVE, and start from that snapshot alone"));
        } else if Mark::search(self.salt, tail).any(|mark| mark.synced > self.end.position.offset.0)
        {
            return Err(self.damaged("a batch that had been synced is damaged"));
        }
        Ok(tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1))
    }
}

fn position(mark: Mark) -> Position {
    Position { epoch: Epoch(mark.epoch), offset: Offset(mark.end) }
}

/// Writes the part of a file between two boundaries again, so that the next sync stores it even if an
/// earlier one has failed. It is damage if the system has dropped those bytes from memory too.
pub(super) fn rewrite_unsynced(
    path: &Path,
    salt: u32,
    from: Boundary,
    to: Boundary,
) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path).map_err(about(path))?;
    let (mut buffer, len) = (vec![0; READ_SIZE], file.metadata()?.len().min(to.byte));
    for start in (from.byte..len).step_by(READ_SIZE) {
        let piece = &mut buffer[..READ_SIZE.min((len - start) as usize)];
        file.read_exact_at(piece, start).map_err(about(path))?;
        file.write_all_at(piece, start).map_err(about(path))?;
    }
    file.seek(SeekFrom::Start(from.byte))?;
    let mut increment = Increment::at(from, path.into(), file, salt);
    while increment.end < to {
        increment.next_batch()?.ok_or_else(|| increment.damaged("unsynced writes are gone"))?;
    }
    Ok(())
}
