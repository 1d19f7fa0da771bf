//! A client's socket: TCP, TLS or Unix. Choosing among them is one branch for each system call.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::client::Client;
use crate::server::Server;
use crate::tls::common_name;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// One end of a client's connection.
#[derive(Clone)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    Unix(Arc<Path>),
}

/// A connection on its way from the listener to a worker.
pub struct Arrival {
    pub socket: OwnedFd,
    pub peer: Endpoint,
    pub local: Endpoint,
    pub entrance: crate::contact::Entrance,
    /// An error to end it with, which had to wait for the TLS handshake.
    pub refusal: Option<&'static str>,
}

pub enum Socket {
    Tcp(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Unix(UnixStream),
}

impl Endpoint {
    pub fn ip(&self) -> IpAddr {
        match self {
            Endpoint::Tcp(address) | Endpoint::Tls(address) => address.ip().to_canonical(),
            Endpoint::Unix(_) => Ipv4Addr::LOCALHOST.into(),
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Endpoint::Tls(_))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Tcp(address) | Endpoint::Tls(address) => address.fmt(f),
            Endpoint::Unix(path) => write!(f, "{}:0", path.display()),
        }
    }
}

impl Arrival {
    /// Registers it with the current runtime, and shakes hands if it is for TLS.
    pub async fn open(self, client: &mut Client) -> io::Result<Socket> {
        let tcp = |socket| TcpStream::from_std(std::net::TcpStream::from(socket));
        match self.peer {
            Endpoint::Tcp(_) => tcp(self.socket).map(Socket::Tcp),
            Endpoint::Unix(_) => UnixStream::from_std(self.socket.into()).map(Socket::Unix),
            Endpoint::Tls(_) => {
                // Boxed, so that other connections' tasks do not carry its size.
                let handshake = Box::pin(shake_hands(tcp(self.socket)?, self.refusal, client));
                tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
            }
        }
    }
}

async fn shake_hands(
    stream: TcpStream,
    refusal: Option<&str>,
    client: &mut Client,
) -> io::Result<Socket> {
    let config = client.server.access.tls().clients.expect("`tls-port` never changes");
    let mut stream = TlsAcceptor::from(config).accept(stream).await?;
    if let Some(refusal) = refusal {
        stream.write_all(refusal.as_bytes()).await?;
        stream.shutdown().await?;
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    if client.server.settings.current().tls_auth_clients_user
        && let Some([certificate, ..]) = stream.get_ref().1.peer_certificates()
        && let Some(name) = common_name(certificate)
    {
        client.log_in_by_certificate(&name);
    }
    Ok(Socket::Tls(Box::new(stream)))
}

impl Socket {
    /// Appends to `input`, and returns zero at the end.
    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        input: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        match self {
            Socket::Tcp(stream) => pin!(stream.read_buf(input)).poll(context),
            Socket::Unix(stream) => pin!(stream.read_buf(input)).poll(context),
            Socket::Tls(stream) => match pin!(stream.read_buf(input)).poll(context) {
                // Many clients skip TLS's farewell, and a request that was cut short never runs.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Poll::Ready(Ok(0))
                }
                read => read,
            },
        }
    }

    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self {
            Socket::Tcp(stream) => Pin::new(stream).poll_write(context, bytes),
            Socket::Unix(stream) => Pin::new(stream).poll_write(context, bytes),
            Socket::Tls(stream) => Pin::new(stream).poll_write(context, bytes),
        }
    }

    /// Only TLS keeps back any of what was written.
    #[inline]
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Socket::Tls(stream) => Pin::new(stream).poll_flush(context),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl Drop for Socket {
    /// Says TLS's farewell, if the socket has room for it.
    fn drop(&mut self) {
        if let Socket::Tls(stream) = self {
            let _ = Pin::new(stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

/// A connection to another server's client port.
pub trait Outbound: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Outbound for T {}

impl Server {
    /// Puts TLS on such a connection, if `tls-cluster` asks for it.
    pub async fn secure(&self, stream: TcpStream) -> io::Result<Box<dyn Outbound>> {
        let tls = self.access.tls().peers.filter(|_| self.settings.current().tls_cluster);
        let Some((_, config)) = tls else { return Ok(Box::new(stream)) };
        let name = stream.peer_addr()?.ip().into();
        Ok(Box::new(TlsConnector::from(config).connect(name, stream).await?))
    }
}
