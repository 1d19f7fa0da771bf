//! The two halves of a bus connection, with or without TLS.
//!
//! Both kinds behave as a bare socket does: any thread may try a write, and bytes that are reported as
//! written need no flush. Without TLS each call costs one branch more than the socket's own.

use std::io::{self, BufRead, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

type Tls = Option<Arc<Mutex<Session>>>;

struct Session {
    connection: rustls::Connection,
    /// The last byte taken has not been reported, because its record is not out yet. The caller then
    /// comes back with that byte, as it would after any short write.
    owes_byte: bool,
}

pub(super) struct ReadHalf {
    socket: OwnedReadHalf,
    tls: Tls,
}

pub struct Writer {
    socket: OwnedWriteHalf,
    tls: Tls,
}

/// A socket that belongs to no runtime.
pub(super) struct Unregistered(std::net::TcpStream, Tls);

/// `tls` must have finished its handshake.
pub(super) fn split(stream: TcpStream, tls: Option<rustls::Connection>) -> (ReadHalf, Writer) {
    halves(stream, tls.map(|connection| Arc::new(Session { connection, owes_byte: false }.into())))
}

fn halves(stream: TcpStream, tls: Tls) -> (ReadHalf, Writer) {
    let (reader, writer) = stream.into_split();
    (ReadHalf { socket: reader, tls: tls.clone() }, Writer { socket: writer, tls })
}

impl Unregistered {
    pub fn new(reader: ReadHalf, writer: Writer) -> io::Result<Unregistered> {
        let stream = reader.socket.reunite(writer.socket).map_err(io::Error::other)?;
        Ok(Unregistered(stream.into_std()?, writer.tls))
    }

    pub fn register(self) -> io::Result<(ReadHalf, Writer)> {
        Ok(halves(self.0.try_into()?, self.1))
    }
}

fn is_blocked<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl ReadHalf {
    /// Appends to `buffer`, and returns zero at the end. Cancelling it loses nothing.
    pub async fn read(&mut self, buffer: &mut BytesMut) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return self.socket.read_buf(buffer).await };
        // A peer that is never silent must not keep the thread's other tasks waiting.
        tokio::task::coop::consume_budget().await;
        loop {
            let read = tls.lock().read(self.socket.as_ref(), buffer);
            if !is_blocked(&read) {
                return read;
            }
            self.socket.readable().await?;
        }
    }
}

impl Writer {
    pub fn try_write_vectored(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.tls {
            None => self.socket.try_write_vectored(slices),
            Some(tls) => tls.lock().write(self.socket.as_ref(), slices),
        }
    }

    pub async fn writable(&self) -> io::Result<()> {
        self.socket.writable().await
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// A secret that both ends of this TLS session share with nobody else. Zero without TLS.
    pub(super) fn binding(&self) -> io::Result<[u8; 32]> {
        let Some(tls) = &self.tls else { return Ok([0; 32]) };
        let label = b"EXPORTER-Channel-Binding";
        tls.lock().connection.export_keying_material([0; 32], label, None).map_err(io::Error::other)
    }
}

/// For asking about the connection. What is read or written this way bypasses TLS.
impl AsRef<TcpStream> for Writer {
    fn as_ref(&self) -> &TcpStream {
        self.socket.as_ref()
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.tls.is_none() {
            return Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        }
        loop {
            ready!(self.socket.as_ref().poll_write_ready(context))?;
            let written = self.try_write_vectored(slices);
            if !is_blocked(&written) {
                return Poll::Ready(written);
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Session {
    fn read(&mut self, socket: &TcpStream, buffer: &mut BytesMut) -> io::Result<usize> {
        loop {
            let mut reader = self.connection.reader();
            let read =
                reader.fill_buf().inspect(|it| buffer.extend_from_slice(it)).map(<[u8]>::len);
            if !is_blocked(&read) {
                return read.inspect(|&size| reader.consume(size));
            }
            self.connection.read_tls(&mut Nonblocking(socket))?;
            self.connection
                .process_new_packets()
                .map_err(|error| super::invalid(format!("TLS: {error}")))?;
        }
    }

    fn write(&mut self, socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if slices.iter().all(|slice| slice.is_empty()) {
            return Ok(0);
        }
        self.send_records(socket)?;
        if std::mem::take(&mut self.owes_byte) {
            return Ok(1);
        }
        let taken = self.connection.writer().write_vectored(slices)?;
        let sent = self.send_records(socket);
        self.owes_byte = is_blocked(&sent);
        if self.owes_byte && taken > 1 { Ok(taken - 1) } else { sent.map(|()| taken) }
    }

    fn send_records(&mut self, socket: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut Nonblocking(socket))?;
        }
        Ok(())
    }
}

struct Nonblocking<'a>(&'a TcpStream);

impl Read for Nonblocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for Nonblocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
