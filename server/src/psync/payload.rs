//! The snapshot of a full sync. It comes with its size, or between two copies of a random mark.

use std::io::{self, Read};

use slotraft_proto::number::parse_i64;
use slotraft_proto::rdb::{Item, Reader};

use super::link::{Link, unexpected};

const MARK_SIZE: usize = 40;
/// How much of a snapshot's start is searched for [`STREAM_DB_FIELD`].
const HEAD_SIZE: usize = 1024;
/// A source that is itself a replica passes its own source's stream on as it is, with no `SELECT` in front.
/// This auxiliary field says what was selected.
const STREAM_DB_FIELD: &[u8] = b"repl-stream-db";

pub(super) enum Payload {
    Awaited,
    Arriving { end: End, head: Vec<u8> },
}

pub(super) enum End {
    After(u64),
    Mark(Vec<u8>),
}

struct Snapshot<'a>(&'a mut Link);

impl Link {
    /// The RDB file that follows [`super::Start::Full`]. One that is cut short gives an error.
    pub fn snapshot(&mut self) -> impl Read + '_ {
        Snapshot(self)
    }

    /// How many bytes of it are still to come, if the source says so. It waits for the snapshot to begin.
    pub fn snapshot_size(&mut self) -> io::Result<Option<u64>> {
        if let Some(Payload::Awaited) = self.payload {
            let line = self.line()?;
            let end = match line.strip_prefix("$EOF:") {
                Some(mark) => (mark.len() == MARK_SIZE).then(|| End::Mark(mark.into())),
                None => line.strip_prefix('$').and_then(|it| it.parse().ok()).map(End::After),
            };
            let end = end.ok_or_else(|| unexpected(&line))?;
            self.payload = Some(Payload::Arriving { end, head: vec![] });
        }
        Ok(match self.payload {
            Some(Payload::Arriving { end: End::After(size), .. }) => Some(size),
            _ => None,
        })
    }
}

impl End {
    /// How many bytes at the start of `input` surely belong to the snapshot, or `None` if it has ended.
    fn available(&self, input: &[u8]) -> Option<usize> {
        match self {
            End::After(0) => None,
            End::After(size) => Some((*size).min(input.len() as u64) as usize),
            End::Mark(mark) => match memchr::memmem::find(input, mark) {
                Some(0) => None,
                Some(start) => Some(start),
                None => Some(input.len().saturating_sub(MARK_SIZE - 1)),
            },
        }
    }
}

impl Read for Snapshot<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let link = &mut *self.0;
        link.snapshot_size()?;
        loop {
            // At its end the source may have hung up, which is no fault of the snapshot.
            let _ = link.payload.is_some().then(|| link.keep_alive());
            let Some(Payload::Arriving { end, head }) = &mut link.payload else { return Ok(0) };
            let input = &link.input[link.taken..];
            match end.available(&input[..input.len().min(out.len() + MARK_SIZE)]) {
                Some(0) => link.receive()?,
                Some(available) => {
                    let size = available.min(out.len());
                    out[..size].copy_from_slice(&input[..size]);
                    head.extend(input[..size].iter().take(HEAD_SIZE - head.len()));
                    if let End::After(left) = end {
                        *left -= size as u64;
                    }
                    link.taken += size;
                    return Ok(size);
                }
                None => {
                    link.taken += if matches!(end, End::Mark(_)) { MARK_SIZE } else { 0 };
                    link.position.db = stream_db(head).unwrap_or(0);
                    link.payload = None;
                }
            }
        }
    }
}

fn stream_db(mut head: &[u8]) -> Option<usize> {
    let mut reader = Reader::new(&mut head).ok()?;
    while let Item::Aux { name, value } = reader.next_item().ok()?? {
        if name == STREAM_DB_FIELD {
            return parse_i64(value)?.try_into().ok();
        }
    }
    None
}
