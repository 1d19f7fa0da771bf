//! How a bus connection opens. Each side proves that it knows a shared secret, which is never sent.
//!
//! After any TLS handshake:
//!
//! 1. The caller sends [`PREAMBLE`] and 32 random bytes.
//! 2. The callee sends a frame with 32 of its own, or with the reason why it refuses.
//! 3. The caller sends two proofs, one for each secret that it has or else zeros, and a frame with its
//!    [`Hello`].
//! 4. The callee sends a frame with its proof and its answer to the hello, or with a reason.
//!
//! A proof is the HMAC-SHA-256 of the prover's role, both random numbers, the TLS session and the hello,
//! so it is of no use in any other place. The caller goes first, so calling a node yields nothing to guess
//! passwords against. The callee decodes nothing before the proof holds.

use std::io;
use std::net::SocketAddr;

use bytes::Buf;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::guard::{Credentials, Guard, Proof, Secret};
use super::{Connection, HEADER_SIZE, Hello, Reader, frame, invalid};
use crate::codec;
use crate::topology::Address;

/// The last byte is the version of everything that follows.
const PREAMBLE: &[u8; 9] = b"SLOTRAFT\x02";
/// The longest message from a peer that has not proved itself.
const MAX_MESSAGE: usize = 1024;
const CALLER: &[u8] = b"slotraft caller";
const CALLEE: &[u8] = b"slotraft callee";

const NEEDS_TLS: &str = "the node accepts peers only over TLS: set tls-cluster alike on all";
const OTHER_PROTOCOL: &str = "the nodes differ in tls-cluster, or in the version of the bus";

type Nonce = [u8; 32];
type Challenge = Result<Nonce, String>;
type Answer = Result<(Proof, Result<(), String>), String>;

fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map(|()| nonce).map_err(|error| io::Error::other(error.to_string()))
}

fn prove(secret: Option<&Secret>, statement: &[u8]) -> Proof {
    secret.map(|secret| secret.prove(statement)).unwrap_or_default()
}

/// The reason may come from a stranger, and ends up in logs.
fn denied(reason: impl AsRef<str>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason.as_ref().replace(char::is_control, " "))
}

impl Connection {
    /// Fails with `ConnectionRefused` if the node is not at that address, and with another kind if it may
    /// be there but the two do not trust each other.
    pub async fn dial(guard: &Guard, address: &Address, hello: Hello) -> io::Result<Connection> {
        let addresses = crate::names::resolve(&address.host, address.bus_port).await?;
        let stream = TcpStream::connect(&addresses[..]).await?;
        let peer = stream.peer_addr()?;
        let (connection, answer) = call(guard, stream, peer, hello)
            .await
            .inspect_err(|error| guard.report(peer, error))?;
        answer
            .map(|()| connection)
            .map_err(|it| io::Error::new(io::ErrorKind::ConnectionRefused, it))
    }

    /// Opens the connection of a node that dialled us, if it proves itself and `admit` accepts its hello.
    pub async fn accept(
        guard: &Guard,
        stream: TcpStream,
        peer: SocketAddr,
        admit: impl FnOnce(Hello) -> Result<(), String>,
    ) -> io::Result<(Connection, Hello)> {
        let (mut connection, proof, hello) = tokio::select! {
            biased;
            proved = challenge(guard, stream, peer) => {
                proved.inspect_err(|error| guard.report(peer, error))?
            }
            _ = guard.seat() => return Err(io::Error::other("too many callers at once")),
        };
        let answer = admit(hello);
        connection.send(&Answer::Ok((proof, answer.clone()))).await?;
        answer.map(|()| (connection, hello)).map_err(invalid)
    }

    /// Turns a peer away, and waits for it to hang up so that the reason reaches it.
    async fn refuse<T>(mut self, reason: &str) -> io::Result<T> {
        let _ = self.send(&Err::<(), _>(reason)).await;
        let _ = self.writer.shutdown().await;
        let _ = self.reader.fill(4 * MAX_MESSAGE).await;
        Err(denied(reason))
    }
}

async fn call(
    guard: &Guard,
    stream: TcpStream,
    peer: SocketAddr,
    hello: Hello,
) -> io::Result<(Connection, Result<(), String>)> {
    let credentials = guard.credentials();
    guard.objection(&credentials, peer, false).map_or(Ok(()), |it| Err(denied(it)))?;
    stream.set_nodelay(true)?;
    let mut connection = match &credentials.tls {
        None => Connection::new(stream, None),
        Some((_, config)) => {
            let secured = TlsConnector::from(config.clone()).connect(peer.ip().into(), stream);
            let (stream, tls) = secured.await.map_err(tls_failure)?.into_inner();
            Connection::new(stream, Some(tls.into()))
        }
    };
    let (ours, hello) = (nonce()?, frame(&hello, 0));
    connection.writer.write_all(&[&PREAMBLE[..], &ours].concat()).await?;
    let theirs = connection.reader.receive_small::<Challenge>().await?.map_err(denied)?;

    let session = [&ours, &theirs, &connection.writer.binding()?, &hello[HEADER_SIZE..]].concat();
    let statement = [CALLER, &session].concat();
    let proofs = credentials.secrets.each_ref().map(|secret| prove(secret.as_ref(), &statement));
    connection.writer.write_all(&[proofs.as_flattened(), &hello].concat()).await?;
    let (proof, answer) = connection.reader.receive_small::<Answer>().await?.map_err(denied)?;
    credentials.verify(&[CALLEE, &session].concat(), &[proof]).map_err(denied)?;
    Ok((connection, answer))
}

/// Returns our own proof, which has yet to be sent.
async fn challenge(
    guard: &Guard,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<(Connection, Proof, Hello)> {
    let credentials = guard.credentials();
    let mut connection = secure(&credentials, stream).await?;
    if let Some(reason) = guard.objection(&credentials, peer, true) {
        return connection.refuse(reason).await;
    } else if connection.reader.array().await? != *PREAMBLE {
        return connection.refuse(OTHER_PROTOCOL).await;
    }
    let (theirs, ours): (Nonce, _) = (connection.reader.array().await?, nonce()?);
    connection.send(&Challenge::Ok(ours)).await?;

    let proofs = [connection.reader.array().await?, connection.reader.array().await?];
    let hello = connection.reader.small_message().await?;
    let session = [&theirs, &ours, &connection.writer.binding()?, &hello[..]].concat();
    match credentials.verify(&[CALLER, &session].concat(), &proofs) {
        Ok(secret) => {
            Ok((connection, prove(secret, &[CALLEE, &session].concat()), codec::decode(&hello)?))
        }
        Err(reason) => connection.refuse(reason).await,
    }
}

async fn secure(credentials: &Credentials, stream: TcpStream) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let Some((config, _)) = &credentials.tls else { return Ok(Connection::new(stream, None)) };
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first[0] == PREAMBLE[0] {
        return Connection::new(stream, None).refuse(NEEDS_TLS).await;
    }
    let secured = TlsAcceptor::from(config.clone()).accept(stream);
    let (stream, tls) = secured.await.map_err(tls_failure)?.into_inner();
    Ok(Connection::new(stream, Some(tls.into())))
}

fn tls_failure(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::InvalidData => {
            denied(format!("TLS failed (check tls-cluster and the certificates on both): {error}"))
        }
        _ => error,
    }
}

impl Reader {
    async fn array<const SIZE: usize>(&mut self) -> io::Result<[u8; SIZE]> {
        Ok(self.payload(SIZE as u64).await?[..].try_into().expect("that much was read"))
    }

    /// A frame's message, still encoded.
    async fn small_message(&mut self) -> io::Result<bytes::Bytes> {
        let mut header = self.payload(HEADER_SIZE as u64).await?;
        match (header.get_u32() as usize, header.get_u64()) {
            (size @ ..=MAX_MESSAGE, 0) => self.payload(size as u64).await,
            _ => Err(invalid(OTHER_PROTOCOL)),
        }
    }

    async fn receive_small<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        codec::decode(&self.small_message().await?)
    }
}
