//! A connection's socket and buffers, and the holding of replies until what they show is committed.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use slotraft_cluster::{Deposed, Lobby, Offset, Tenure};
use slotraft_proto::growth;

use crate::client::{Client, Closed, Commit, Handle, Mail};
use crate::memory;
use crate::server::Server;
use crate::transport::Socket;

/// The least room offered to a read.
const READ_SIZE: usize = 16 << 10;
/// Above this a buffer is given back once it is empty.
const KEPT_CAPACITY: usize = 256 << 10;
/// With this much unsent, the output limit is checked at once instead of at the next inspection.
const SIZEABLE_BACKLOG: usize = 32 << 10;
/// The most input and unsent output that a client may have until it has logged in.
const STRANGER_INPUT: usize = 1 << 20;
const STRANGER_OUTPUT: usize = SIZEABLE_BACKLOG;

pub(super) struct Wire {
    socket: Socket,
    lobby: Arc<Lobby>,
    /// The tenure that the held replies were made in.
    pub tenure: Arc<Tenure>,

    /// Requests. Those before `consumed` are done.
    pub input: Vec<u8>,
    pub consumed: usize,
    pub input_ended: bool,
    /// Since the statistics last took it.
    pub bytes_read: u64,
    /// What the parsed requests take beside `input`.
    pub parsed_size: usize,

    /// Replies. Those before `sent` are out.
    pub output: Vec<u8>,
    sent: usize,
    /// From each place on, the output waits for that offset. Both ascend.
    holds: VecDeque<(usize, Offset)>,
    in_lobby: bool,

    server: Arc<Server>,
    handle: Arc<Handle>,
    /// False while a reply is being made that mail must not overtake.
    pub takes_mail: bool,
    spare_mail: Mail,
}

impl Wire {
    pub fn new(socket: Socket, lobby: Arc<Lobby>, client: &Client) -> Wire {
        let (input, output, holds) = Default::default();
        let (consumed, sent) = (0, 0);
        Wire {
            socket,
            lobby,
            tenure: client.server.shard.tenure(),
            input,
            consumed,
            input_ended: false,
            bytes_read: 0,
            parsed_size: 0,
            output,
            sent,
            holds,
            in_lobby: false,
            server: client.server.clone(),
            handle: client.handle.clone(),
            takes_mail: true,
            spare_mail: Mail::default(),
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
        std::future::poll_fn(|context| {
            let _ = self.poll_flush(context)?;
            let is_settled = self.holds.is_empty() || Arc::ptr_eq(&tenure, &self.tenure);
            if is_settled { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
        })
        .await?;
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

    /// The offset that the latest output waits for, if any does.
    #[inline]
    pub fn held(&self) -> Offset {
        self.holds.back().map_or(Offset(0), |&(_, offset)| offset)
    }

    /// Moves what others have sent the client to the output. It fails if they have closed the connection.
    #[inline]
    pub fn collect_mail(&mut self) -> io::Result<()> {
        if self.handle.mailbox.has_news() && self.takes_mail { self.take_mail() } else { Ok(()) }
    }

    /// For a connection that takes none. It still fails if others have closed it.
    pub fn discard_mail(&mut self) -> io::Result<()> {
        match self.handle.mailbox.has_news() {
            true => self.handle.mailbox.take(&mut self.spare_mail).map_err(io::Error::other),
            false => Ok(()),
        }
    }

    fn take_mail(&mut self) -> io::Result<()> {
        let mut mail = std::mem::take(&mut self.spare_mail);
        self.handle.mailbox.take(&mut mail).map_err(io::Error::other)?;
        for (start, commit) in mail.holds.drain(..) {
            self.hold_mail(self.output.len() + start, commit)?;
        }
        if self.output.is_empty() {
            std::mem::swap(&mut self.output, &mut mail.bytes);
        }
        self.output.extend_from_slice(&mail.bytes);
        mail.clear();
        self.spare_mail = mail;
        if self.unsent() > Handle::MAX_UNREAD_MAIL {
            Err(self.close(Closed::Overflow))
        } else {
            Ok(())
        }
    }

    /// Only one tenure is ever in force, so of two, one has its outcome already.
    fn hold_mail(&mut self, start: usize, Commit { tenure, offset }: Commit) -> io::Result<()> {
        if let Some(outcome) = tenure.outcome(offset) {
            return outcome.map_err(deposed);
        } else if !Arc::ptr_eq(&tenure, &self.tenure) {
            self.tenure.outcome(self.held()).unwrap_or(Err(Deposed)).map_err(deposed)?;
            self.holds.clear();
            (self.tenure, self.in_lobby) = (tenure, false);
        }
        self.hold(start, offset);
        Ok(())
    }

    pub fn close(&self, reason: Closed) -> io::Error {
        self.handle.mailbox.close(reason);
        io::Error::other(reason)
    }

    /// Reads once. It only ever appends to `input`, so requests that were parsed stay where they are.
    #[inline]
    pub fn poll_read(&mut self, context: &mut Context<'_>, limit: usize) -> Poll<io::Result<()>> {
        let unconsumed = self.unconsumed().len();
        if unconsumed > limit || (unconsumed > STRANGER_INPUT && self.handle.identity.is_stranger())
        {
            return Poll::Ready(Err(too_much_input("client-query-buffer-limit")));
        }
        if self.input.capacity() - self.input.len() < READ_SIZE / 2 {
            if self.input.len() < KEPT_CAPACITY / 2 {
                self.input.reserve(READ_SIZE);
            } else if !growth::grow(&mut self.input, READ_SIZE, memory::has_room_for_buffer) {
                return Poll::Ready(Err(too_much_input("the memory that is left")));
            }
            self.show_buffers();
        }
        let size = ready!(self.socket.poll_read(context, &mut self.input))?;
        self.input_ended = size == 0;
        self.bytes_read += size as u64;
        let read = &self.handle.traffic.read;
        read.store(read.load(Relaxed) + size as u64, Relaxed);
        Poll::Ready(Ok(()))
    }

    /// Tells the clients' budget what this one holds.
    #[inline]
    pub fn show_buffers(&self) {
        let size = self.input.capacity() + self.output.capacity() + self.parsed_size;
        self.handle.traffic.buffers.store(size, Relaxed);
    }

    /// Gives back the buffers that are empty.
    pub fn shed_buffers(&mut self) {
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() {
                *buffer = Vec::new();
            }
        }
        self.show_buffers();
    }

    /// Sends what may be sent, and is ready when all is out. It fails if the node has lost its office
    /// with replies still held: nobody knows their outcome, and closing the connection says so.
    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.collect_mail()?;
        let flushed = self.poll_send(context)?;
        let (traffic, unsent) = (&self.handle.traffic, self.unsent());
        traffic.unsent.store(unsent, Relaxed);
        traffic.unconsumed.store(self.unconsumed().len(), Relaxed);
        self.show_buffers();
        if unsent >= STRANGER_OUTPUT && self.handle.identity.is_stranger() {
            return Poll::Ready(Err(self.close(Closed::Overflow)));
        } else if unsent >= SIZEABLE_BACKLOG {
            let limits = self.server.settings.current().client_output_buffer_limit;
            self.handle
                .check_output(unsent + traffic.owed.load(Relaxed), &limits)
                .map_err(|reason| self.close(reason))?;
        }
        flushed.map(Ok)
    }

    #[inline]
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(&(_, offset)) = self.holds.front() {
            match self.lobby.poll(&self.tenure, offset, context.waker(), &mut self.in_lobby) {
                Poll::Ready(Ok(())) => drop(self.holds.pop_front()),
                Poll::Ready(Err(outcome)) => return Poll::Ready(Err(deposed(outcome))),
                Poll::Pending => break,
            }
        }
        let released = self.holds.front().map_or(self.output.len(), |&(start, _)| start);
        while self.sent < released {
            let ready = &self.output[self.sent..released];
            let size = ready!(self.socket.poll_write(context, ready))?;
            let written = &self.handle.traffic.written;
            written.store(written.load(Relaxed) + size as u64, Relaxed);
            self.sent += size;
        }
        let discarded = discard_front(&mut self.output, &mut self.sent);
        self.holds.iter_mut().for_each(|(start, _)| *start -= discarded);
        ready!(self.socket.poll_flush(context))?;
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

impl Drop for Wire {
    fn drop(&mut self) {
        (self.input, self.output, self.parsed_size) = (vec![], vec![], 0);
        self.show_buffers();
    }
}

fn too_much_input(limit: &str) -> io::Error {
    tracing::warn!("Closing a client whose requests exceed {limit}");
    metrics::counter!("slotraft_query_limit_disconnections_total").increment(1);
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("the request exceeds {limit}"))
}

fn deposed(_: Deposed) -> io::Error {
    io::Error::other("no longer the primary")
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
