//! The bus: how nodes open connections to each other and frame what they send.
//!
//! A connection starts with a `handshake`, in which the two prove themselves as their [`Guard`]s demand and
//! the caller says [`Hello`]. A frame is two big-endian lengths (32 and 64 bits), a bincode message, and a
//! payload of raw bytes that only log batches and snapshots use. Buffers grow as bytes arrive, not as
//! claimed.

mod guard;
mod handshake;
mod socket;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;

use bytes::{Buf, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::codec;
use crate::control::Service;
use crate::control::Traffic;
use crate::ids::{ClusterId, NodeId};
use socket::{ReadHalf, Unregistered};

pub use guard::{Credentials, Guard, Secret};
pub use socket::Writer;

const HEADER_SIZE: usize = 12;
const READ_SIZE: usize = 64 << 10;
/// A buffer that has held more than this is not used again, so that one huge value does not pin its size.
pub const LARGE_BATCH: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Hello {
    /// From a node that may be in another cluster, and may only ask to merge.
    Stranger,
    Member {
        cluster: ClusterId,
        from: NodeId,
        to: NodeId,
        purpose: Purpose,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Purpose {
    Heartbeats,
    Raft,
    Requests,
    Replication,
    Service(Service),
}

/// Whether protected mode lets a client or peer in.
pub fn is_same_machine(peer: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback()
}

pub fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// A frame without its payload, which must be sent next.
pub fn frame(message: &impl Serialize, payload_size: u64) -> Bytes {
    let mut frame = Vec::with_capacity(64);
    frame.resize(HEADER_SIZE, 0);
    codec::encode_into(message, &mut frame);
    let message_size = (frame.len() - HEADER_SIZE) as u32;
    frame[..4].copy_from_slice(&message_size.to_be_bytes());
    frame[4..HEADER_SIZE].copy_from_slice(&payload_size.to_be_bytes());
    Traffic::count_sent(frame.len());
    frame.into()
}

pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

/// A connection on its way from one runtime to another.
pub struct Detached(Unregistered, BytesMut);

impl Detached {
    pub fn attach(self) -> io::Result<Connection> {
        let (socket, writer) = self.0.register()?;
        Ok(Connection { reader: Reader { socket, buffer: self.1 }, writer })
    }
}

impl Connection {
    fn new(stream: TcpStream, tls: Option<rustls::Connection>) -> Connection {
        let (socket, writer) = socket::split(stream, tls);
        Connection { reader: Reader { socket, buffer: BytesMut::new() }, writer }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.write_all(&frame(message, 0)).await
    }

    pub async fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<T> {
        self.send(request).await?;
        self.reader.receive().await
    }

    pub fn detach(self) -> io::Result<Detached> {
        Ok(Detached(Unregistered::new(self.reader.socket, self.writer)?, self.reader.buffer))
    }
}

pub struct Reader {
    socket: ReadHalf,
    buffer: BytesMut,
}

impl Reader {
    /// Receives a frame that has no payload.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.message().await? {
            (message, 0) => Ok(message),
            _ => Err(invalid("unexpected payload")),
        }
    }

    /// Receives a message and the size of its payload, which must be read next.
    pub async fn message<T: DeserializeOwned>(&mut self) -> io::Result<(T, u64)> {
        self.fill(HEADER_SIZE).await?;
        let (message_size, payload_size) = (self.buffer.get_u32() as usize, self.buffer.get_u64());
        if message_size > codec::MAX_SIZE {
            return Err(invalid("oversized message"));
        }
        self.fill(message_size).await?;
        Traffic::count_received(HEADER_SIZE + message_size);
        Ok((codec::decode(&self.buffer.split_to(message_size))?, payload_size))
    }

    pub async fn payload(&mut self, size: u64) -> io::Result<Bytes> {
        self.fill(size as usize).await?;
        let payload = self.buffer.split_to(size as usize).freeze();
        if payload.len() > LARGE_BATCH {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(payload)
    }

    pub async fn copy_payload(
        &mut self,
        mut size: u64,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        while size > 0 {
            let piece = self.payload(size.min(1 << 20)).await?;
            out.write_all(&piece).await?;
            size -= piece.len() as u64;
        }
        out.flush().await
    }

    /// Whether another whole frame has already arrived.
    pub fn has_frame(&self) -> bool {
        let mut rest = &self.buffer[..];
        rest.len() >= HEADER_SIZE
            && u64::from(rest.get_u32()).saturating_add(rest.get_u64()) <= rest.len() as u64
    }

    async fn fill(&mut self, size: usize) -> io::Result<()> {
        while self.buffer.len() < size {
            if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 4 {
                self.buffer.reserve(self.buffer.len().min(size - self.buffer.len()).max(READ_SIZE));
            }
            if self.socket.read(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}
