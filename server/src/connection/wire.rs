//! A connection's socket and buffers, and the holding of replies until what they show is committed.

use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use slotraft_cluster::{Lobby, Offset, Tenure};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

/// The least room offered to a read.
const READ_SIZE: usize = 16 << 10;
/// Above this a buffer is given back once it is empty.
const KEPT_CAPACITY: usize = 256 << 10;

pub(super) struct Wire {
    socket: TcpStream,
    lobby: Arc<Lobby>,
    /// The tenure that the held replies were made in.
    pub tenure: Arc<Tenure>,

    /// Requests. Those before `consumed` are done.
    pub input: Vec<u8>,
    pub consumed: usize,
    pub input_ended: bool,
    /// Since the statistics last took it.
    pub bytes_read: u64,

    /// Replies. Those before `sent` are out.
    pub output: Vec<u8>,
    sent: usize,
    /// From each place on, the output waits for that offset. Both ascend.
    holds: VecDeque<(usize, Offset)>,
    in_lobby: bool,
}

impl Wire {
    pub fn new(socket: TcpStream, lobby: Arc<Lobby>, tenure: Arc<Tenure>) -> Wire {
        let (input, output, holds) = Default::default();
        let (consumed, sent) = (0, 0);
        Wire {
            socket,
            lobby,
            tenure,
            input,
            consumed,
            input_ended: false,
            bytes_read: 0,
            output,
            sent,
            holds,
            in_lobby: false,
        }
    }

    #[inline]
    pub fn unconsumed(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    #[inline]
    pub fn consume(&mut self, size: usize) {
        self.consumed += size;
        discard_front(&mut self.input, &mut self.consumed);
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.output.len() - self.sent
    }

    /// Replies from now on belong to `tenure`. Those held under another are settled first.
    pub async fn switch_to(&mut self, tenure: Arc<Tenure>) -> io::Result<()> {
        if !Arc::ptr_eq(&tenure, &self.tenure) && !self.holds.is_empty() {
            self.flush().await?;
        }
        self.tenure = tenure;
        Ok(())
    }

    /// Keeps the output from `start` on until `offset` is committed.
    #[inline]
    pub fn hold(&mut self, start: usize, offset: Offset) {
        if offset > self.holds.back().map_or_else(|| self.tenure.committed(), |&(_, held)| held) {
            self.holds.push_back((start, offset));
        }
    }

    /// Reads once. It only ever appends to `input`, so requests that were parsed stay where they are.
    #[inline]
    pub fn poll_read(&mut self, context: &mut Context<'_>, limit: usize) -> Poll<io::Result<()>> {
        if self.unconsumed().len() > limit {
            tracing::warn!("Closing a client that has exceeded client-query-buffer-limit");
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        if self.input.capacity() - self.input.len() < READ_SIZE / 2 {
            self.input.reserve(READ_SIZE);
        }
        let size = ready!(pin!(self.socket.read_buf(&mut self.input)).poll(context))?;
        self.input_ended = size == 0;
        self.bytes_read += size as u64;
        Poll::Ready(Ok(()))
    }

    /// Sends what may be sent, and is ready when all is out. It fails if the node has lost its office
    /// with replies still held: nobody knows their outcome, and closing the connection says so.
    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(&(_, offset)) = self.holds.front() {
            match self.lobby.poll(&self.tenure, offset, context.waker(), &mut self.in_lobby) {
                Poll::Ready(Ok(())) => drop(self.holds.pop_front()),
                Poll::Ready(Err(_)) => {
                    return Poll::Ready(Err(io::Error::other("no longer the primary")));
                }
                Poll::Pending => break,
            }
        }
        let released = self.holds.front().map_or(self.output.len(), |&(start, _)| start);
        while self.sent < released {
            let ready = &self.output[self.sent..released];
            self.sent += ready!(Pin::new(&mut self.socket).poll_write(context, ready))?;
        }
        let discarded = discard_front(&mut self.output, &mut self.sent);
        self.holds.iter_mut().for_each(|(start, _)| *start -= discarded);
        if self.holds.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_flush(context)).await
    }

    /// Awaits `future` while replies go on leaving.
    pub async fn flushing<T>(&mut self, future: impl Future<Output = T>) -> io::Result<T> {
        let mut future = pin!(future);
        std::future::poll_fn(|context| {
            let _ = self.poll_flush(context)?;
            future.as_mut().poll(context).map(Ok)
        })
        .await
    }
}

/// Drops the first `done` bytes once they are most of the buffer, which keeps the copying linear.
#[inline]
fn discard_front(buffer: &mut Vec<u8>, done: &mut usize) -> usize {
    if *done * 2 < buffer.len() {
        return 0;
    }
    buffer.drain(..*done);
    if buffer.is_empty() && buffer.capacity() > KEPT_CAPACITY {
        *buffer = Vec::new();
    }
    std::mem::take(done)
}
