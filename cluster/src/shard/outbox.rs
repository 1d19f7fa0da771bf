//! What waits to be sent on a replication link.
//!
//! The thread that produces a message writes it to the socket itself when it can, which spares a
//! hand-off on every commit. What the socket does not take is left to the link's task, which moves a
//! long queue to a temporary file: a slow replica, or one that awaits its snapshot, costs bounded memory
//! and still gets every batch.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::bus::{self, Writer};
use crate::log::Stamp;
use crate::replication::Message;

/// A longer queue goes to disk.
const MAX_QUEUED: usize = 16 << 20;
/// A replica that is this far behind will never catch up, and its link is closed.
const MAX_SPILLED: u64 = 32 << 30;
const FILE_READ_SIZE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Outbox {
    socket: OnceLock<Writer>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    /// Whether the link's task is sending. Otherwise nothing comes before `queue`.
    delegated: bool,
    awaiting_snapshot: bool,
    snapshot: Option<(Bytes, Span)>,
    closed: bool,
}

/// The part of a file that has yet to be sent.
struct Span {
    file: Arc<File>,
    start: u64,
    end: u64,
}

impl Outbox {
    pub fn push(&self, message: &Message) {
        let payload = match message {
            Message::Batch { batch, .. } => Some(batch.entries.clone()),
            _ => None,
        };
        let frame = bus::frame(message, payload.as_ref().map_or(0, |it| it.len() as u64));
        let mut state = self.state.lock();
        for piece in [frame].into_iter().chain(payload) {
            state.queued_bytes += piece.len();
            state.queue.push_back(piece);
        }
    }

    /// Sends what the socket takes without waiting.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        if let Some(socket) = self.socket.get().filter(|_| !state.delegated) {
            // An error is met again, and handled, by the link's task.
            let _ = state.write_queue(socket);
        }
        if !state.queue.is_empty() && (!state.delegated || state.queued_bytes > MAX_QUEUED) {
            state.delegated = true;
            self.changed.notify_one();
        }
    }

    /// Holds back all later messages until [`Self::supply_snapshot`].
    pub fn await_snapshot(&self) {
        self.update(|state| (state.awaiting_snapshot, state.delegated) = (true, true));
    }

    pub fn supply_snapshot(&self, stamp: Stamp, file: File, size: u64) {
        let frame = bus::frame(&Message::Snapshot(stamp), size);
        let span = Span { file: Arc::new(file), start: 0, end: size };
        self.update(|state| state.snapshot = Some((frame, span)));
    }

    pub fn close(&self) {
        self.update(|state| state.closed = true);
    }

    pub fn queued_bytes(&self) -> usize {
        self.state.lock().queued_bytes
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    /// Resolves once closed. For use before [`Self::run`], which then takes over the watch.
    pub async fn closed(&self) {
        while !self.is_closed() {
            self.changed.notified().await;
        }
    }

    /// Sends what [`Self::flush`] could not, until the outbox is closed.
    pub async fn run(&self, socket: Writer, dir: &Path) -> io::Result<()> {
        let socket = self.socket.get_or_init(|| socket);
        // In sending order, all ahead of the queue.
        let (mut piece, mut snapshot, mut spill) = (Bytes::new(), None, None);
        loop {
            let (overflow, held) = {
                let mut state = self.state.lock();
                if state.closed {
                    return Ok(());
                }
                if let Some((frame, span)) = state.snapshot.take() {
                    (piece, snapshot, state.awaiting_snapshot) = (frame, Some(span), false);
                }
                let overflow = (state.queued_bytes > MAX_QUEUED).then(|| state.take_queue());
                (overflow, state.awaiting_snapshot)
            };
            if let Some(pieces) = overflow {
                spill = Some(Span::append(spill, pieces, dir).await?);
            }
            if piece.is_empty() && !held {
                let file = if snapshot.is_some() { &mut snapshot } else { &mut spill };
                piece = Span::next_piece(file).await?;
            }
            let has_more = if held {
                false
            } else if piece.is_empty() {
                let mut state = self.state.lock();
                state.write_queue(socket)?;
                state.delegated = !state.queue.is_empty() || state.awaiting_snapshot;
                !state.queue.is_empty()
            } else {
                piece.advance(unless_blocked(socket.try_write_vectored(&[IoSlice::new(&piece)]))?);
                true
            };
            tokio::select! {
                writable = socket.writable(), if has_more => writable?,
                () = self.changed.notified() => {}
            }
        }
    }
}

impl State {
    fn take_queue(&mut self) -> VecDeque<Bytes> {
        (self.queued_bytes, self.delegated) = (0, true);
        std::mem::take(&mut self.queue)
    }

    fn write_queue(&mut self, socket: &Writer) -> io::Result<()> {
        while !self.queue.is_empty() && !self.awaiting_snapshot {
            let mut slices = [IoSlice::new(&[]); 32];
            let count = slices.len().min(self.queue.len());
            slices
                .iter_mut()
                .zip(&self.queue)
                .for_each(|(slice, piece)| *slice = IoSlice::new(piece));
            let mut written = unless_blocked(socket.try_write_vectored(&slices[..count]))?;
            if written == 0 {
                break;
            }
            self.queued_bytes -= written;
            while let Some(piece) = self.queue.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.queue.front_mut() {
                piece.advance(written);
            }
        }
        Ok(())
    }
}

fn unless_blocked(written: io::Result<usize>) -> io::Result<usize> {
    written
        .or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

impl Span {
    async fn append(span: Option<Span>, pieces: VecDeque<Bytes>, dir: &Path) -> io::Result<Span> {
        let dir = dir.to_owned();
        let append = move || {
            let mut span = match span {
                Some(span) if span.end > MAX_SPILLED => {
                    return Err(io::Error::other("too far behind"));
                }
                Some(span) => span,
                None => Span { file: Arc::new(tempfile::tempfile_in(dir)?), start: 0, end: 0 },
            };
            let bytes = Vec::from(pieces).concat();
            span.file.write_all_at(&bytes, span.end)?;
            span.end += bytes.len() as u64;
            Ok(span)
        };
        spawn_blocking(append).await?
    }

    /// The next bytes, or none if there is no span. A span that is used up is dropped.
    async fn next_piece(slot: &mut Option<Span>) -> io::Result<Bytes> {
        let Some(span) = slot else { return Ok(Bytes::new()) };
        let (file, start, size) =
            (span.file.clone(), span.start, FILE_READ_SIZE.min(span.end - span.start));
        span.start += size;
        slot.take_if(|span| span.start == span.end);
        let mut piece = vec![0; size as usize];
        spawn_blocking(move || file.read_exact_at(&mut piece, start).map(|()| piece.into())).await?
    }
}
