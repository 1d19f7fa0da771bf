//! A blocking client for one node. Every wait has a limit.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use slotraft_proto::request;

use super::endpoint::Endpoint;
use super::value::Value;

/// For connecting, and for commands that a node answers at once.
const PROMPT: Duration = Duration::from_secs(5);
/// Longer than any wait that a node puts on a `CLUSTER` command.
const PATIENT: Duration = Duration::from_secs(60);

/// The server's answer was an error. After any other failure the connection is of no further use.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.strip_prefix("ERR ").unwrap_or(.0))]
pub struct Refused(pub String);

impl Refused {
    pub fn code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

pub trait Stream: Read + Write + Send + Sync {}
impl<T: Read + Write + Send + Sync> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    /// The one beneath `stream`, for its time limits.
    socket: TcpStream,
    patience: Option<Duration>,
}

impl Client {
    /// Tries each of the host's addresses. A TLS handshake comes with the first command.
    pub fn dial(endpoint: &Endpoint, tls: Option<&Arc<ClientConfig>>) -> anyhow::Result<Client> {
        let mut client = Err(anyhow!("it has no address"));
        for address in endpoint.resolve()? {
            let session = tls.map(|config| {
                let name = endpoint.host.clone().try_into().unwrap_or(address.ip().into());
                ClientConnection::new(config.clone(), name)
            });
            client = client.or_else(|_| Client::open(address, session.transpose()?));
        }
        client.context("cannot connect")
    }

    fn open(address: SocketAddr, session: Option<ClientConnection>) -> anyhow::Result<Client> {
        let socket = TcpStream::connect_timeout(&address, PROMPT)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(PATIENT))?;
        let stream: Box<dyn Stream> = match session {
            Some(session) => Box::new(StreamOwned::new(session, socket.try_clone()?)),
            None => Box::new(socket.try_clone()?),
        };
        Ok(Client { stream: BufReader::new(stream), socket, patience: None })
    }

    /// For a protocol that is not one of requests and replies: the stream, and the socket beneath it.
    pub fn into_parts(self) -> (BufReader<Box<dyn Stream>>, TcpStream) {
        (self.stream, self.socket)
    }

    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) -> anyhow::Result<()> {
        let mut encoded = vec![];
        request::encode(&mut encoded, command);
        self.send_encoded(&encoded)
    }

    /// Sends any number of commands, whose replies [`Client::receive`] reads.
    pub fn send_encoded(&mut self, commands: &[u8]) -> anyhow::Result<()> {
        self.stream.get_mut().write_all(commands)?;
        Ok(self.stream.get_mut().flush()?)
    }

    /// Limits each wait from now on, until a call that sets a limit of its own.
    pub fn set_patience(&mut self, patience: Duration) -> io::Result<()> {
        if self.patience.replace(patience) != Some(patience) {
            self.socket.set_read_timeout(Some(patience))?;
        }
        Ok(())
    }

    /// The next reply, which may be a [`Value::Error`].
    pub fn receive(&mut self) -> anyhow::Result<Value> {
        Value::read(&mut self.stream).map_err(|error| match self.patience {
            Some(patience) if error.downcast_ref().is_some_and(is_timeout) => {
                anyhow!("no answer in {} s", patience.as_secs())
            }
            _ => error,
        })
    }

    /// For a command that only reads.
    pub fn ask(&mut self, command: &[&str]) -> anyhow::Result<Value> {
        self.exchange(command, PROMPT)
    }

    /// For a command that may wait for other nodes.
    pub fn order(&mut self, command: &[&str]) -> anyhow::Result<Value> {
        self.exchange(command, PATIENT)
    }

    /// The same, with the reply as text.
    pub fn call(&mut self, command: &[&str]) -> anyhow::Result<String> {
        self.order(command).map(Value::into_text)
    }

    /// How many keys the node holds, and how many bytes it uses. Unlike `DBSIZE`, any node answers.
    pub fn usage(&mut self) -> anyhow::Result<(u64, u64)> {
        let info = self.ask(&["INFO", "memory", "keyspace"])?.into_text();
        let total = |label: &str| {
            let after = info.split(label).skip(1);
            after.filter_map(|it| it.split([',', '\r']).next()?.parse::<u64>().ok()).sum()
        };
        Ok((total(":keys="), total("\nused_memory:")))
    }

    pub fn exchange(
        &mut self,
        command: &[impl AsRef<[u8]>],
        patience: Duration,
    ) -> anyhow::Result<Value> {
        self.set_patience(patience)?;
        self.send(command)?;
        match self.receive()? {
            Value::Error(text) => Err(Refused(text).into()),
            reply => Ok(reply),
        }
    }
}

pub fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}
