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
}

impl Client {
    pub fn connect(address: SocketAddr) -> anyhow::Result<Client> {
        Client::open(address, None).with_context(|| format!("cannot reach {address}"))
    }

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
        Ok(Client { stream: BufReader::new(stream), socket })
    }

    /// For a protocol that is not one of requests and replies: the stream, and the socket beneath it.
    pub fn into_parts(self) -> (BufReader<Box<dyn Stream>>, TcpStream) {
        (self.stream, self.socket)
    }

    pub fn send(&mut self, command: &[&str]) -> anyhow::Result<()> {
        let mut encoded = vec![];
        request::encode(&mut encoded, command);
        self.stream.get_mut().write_all(&encoded)?;
        Ok(self.stream.get_mut().flush()?)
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

    fn exchange(&mut self, command: &[&str], patience: Duration) -> anyhow::Result<Value> {
        self.socket.set_read_timeout(Some(patience))?;
        let reply = self.send(command).and_then(|()| Value::read(&mut self.stream));
        match reply {
            Ok(Value::Error(text)) => Err(Refused(text).into()),
            Err(error) if error.downcast_ref().is_some_and(is_timeout) => {
                Err(anyhow!("no answer in {} s", patience.as_secs()))
            }
            other => other,
        }
    }
}

pub fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}
