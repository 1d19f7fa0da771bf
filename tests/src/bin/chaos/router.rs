//! A cluster client that knows, of each command that fails, whether it may have run.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::time::Duration;

use slotraft_proto::slot::Slot;
use slotraft_tests::client::encode;
use slotraft_tests::{Client, Value};
use socket2::{Domain, Socket, Type};

use crate::network::{self, READERS, SEATS};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_REDIRECTS: usize = 4;
/// Client libraries send a command again after these, so it must not have run.
const REFUSALS: [&str; 6] =
    ["MISCONF", "CLUSTERDOWN", "TRYAGAIN", "LOADING", "READONLY", "MASTERDOWN"];

#[derive(Debug)]
pub enum Miss {
    Redirected {
        node: usize,
        asking: bool,
    },
    /// It did not run.
    Refused(String),
    /// It may have run, or may yet.
    Unknown(String),
}

impl Miss {
    /// For a step that changes nothing.
    pub fn harmless(self) -> Miss {
        if let Miss::Unknown(why) = self { Miss::Refused(why) } else { self }
    }

    fn of_reply(error: &str) -> Miss {
        let node = |target: &str| network::node_at(target.split(':').next()?);
        match Vec::from_iter(error.split(' '))[..] {
            [code @ ("MOVED" | "ASK"), _, target] if let Some(node) = node(target) => {
                Miss::Redirected { node, asking: code == "ASK" }
            }
            [code, ..] if REFUSALS.contains(&code) => Miss::Refused(error.into()),
            _ => Miss::Unknown(error.into()),
        }
    }
}

fn connect(from: usize, node: usize, timeout: Duration) -> io::Result<Client> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddrV4::new(network::ip(from), 0).into())?;
    // Otherwise the kernel sends an abandoned command again for minutes, and may so sit on an `ASK`.
    socket.set_linger(Some(Duration::ZERO))?;
    socket.connect_timeout(&network::address(node).into(), CONNECT_TIMEOUT)?;
    let client = Client::over(socket.into())?;
    client.set_timeout(timeout)?;
    Ok(client)
}

/// Sends one node a command whose arguments are separated by spaces. An error reply is an error.
pub fn ask(node: usize, command: &str, timeout: Duration) -> anyhow::Result<Value> {
    let reply = connect(READERS, node, timeout)?.call(&Vec::from_iter(command.split(' ')))?;
    match reply {
        Value::Error(error) => Err(anyhow::anyhow!(error)),
        reply => Ok(reply),
    }
}

pub struct Router {
    host: usize,
    timeout: Duration,
    owners: HashMap<Slot, usize>,
    clients: HashMap<usize, Client>,
    /// The node that was tried last.
    pub node: usize,
}

impl Router {
    pub fn new(host: usize, timeout: Duration) -> Router {
        Router { host, timeout, owners: HashMap::new(), clients: HashMap::new(), node: 0 }
    }

    /// Has the next command for this key start at any node.
    pub fn forget(&mut self, key: &str) {
        self.owners.remove(&Slot::of_key(key.as_bytes()));
    }

    /// Makes an attempt at the node that last served the key's slot, and again after each redirect.
    pub fn run<T>(
        &mut self,
        key: &str,
        mut attempt: impl FnMut(&mut Link) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        let slot = Slot::of_key(key.as_bytes());
        self.node = self.owners.remove(&slot).unwrap_or_else(|| fastrand::usize(..SEATS));
        let mut is_asking = false;
        for _ in 0..MAX_REDIRECTS {
            let client = match self.clients.remove(&self.node) {
                Some(client) => client,
                None => connect(self.host, self.node, self.timeout)
                    .map_err(|_| Miss::Refused("no connection".into()))?,
            };
            let mut link = Link { client, is_asking, is_broken: false };
            let outcome = attempt(&mut link);
            if !link.is_broken {
                self.clients.insert(self.node, link.client);
            }
            match outcome {
                Err(Miss::Redirected { node, asking }) => (self.node, is_asking) = (node, asking),
                outcome => {
                    if outcome.is_ok() && !is_asking {
                        self.owners.insert(slot, self.node);
                    }
                    return outcome;
                }
            }
        }
        Err(Miss::Refused("too many redirects".into()))
    }
}

/// A connection, for the length of one attempt.
pub struct Link {
    client: Client,
    is_asking: bool,
    is_broken: bool,
}

impl Link {
    /// The arguments are separated by spaces.
    pub fn call(&mut self, command: &str) -> Result<Value, Miss> {
        self.pipeline(&[command]).map(|mut replies| replies.remove(0))
    }

    /// Fails with the first error among the replies.
    pub fn pipeline(&mut self, commands: &[&str]) -> Result<Vec<Value>, Miss> {
        self.send(commands.iter().map(|command| command.split(' ').collect()).collect())
    }

    /// `rest` is the number of keys, the keys and the arguments.
    pub fn eval(&mut self, script: &str, rest: &str) -> Result<Value, Miss> {
        let command = ["EVAL", script].into_iter().chain(rest.split(' ')).collect();
        self.send(vec![command]).map(|mut replies| replies.remove(0))
    }

    /// Returns the reply to `EXEC`.
    pub fn transact(&mut self, commands: &[&str]) -> Result<Value, Miss> {
        let mut replies = self.pipeline(&[&["MULTI"], commands, &["EXEC"]].concat())?;
        Ok(replies.pop().expect("each command has a reply"))
    }

    fn send(&mut self, mut commands: Vec<Vec<&str>>) -> Result<Vec<Value>, Miss> {
        if self.is_asking {
            commands.insert(0, vec!["ASKING"]);
        }
        let bytes = Vec::from_iter(commands.iter().flat_map(|command| encode(command)));
        let sent = self.client.send_raw(&bytes);
        let replies: io::Result<Vec<_>> =
            sent.and_then(|()| commands.iter().map(|_| self.client.receive()).collect());
        self.is_broken = replies.is_err();
        let mut replies = replies.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Miss::Unknown("timeout".into()),
            io::ErrorKind::InvalidData => panic!("a node sent a {error}"),
            _ => Miss::Unknown("closed".into()),
        })?;
        match replies.iter().find_map(Value::error) {
            Some(error) => {
                // A refused `MULTI` or `READWRITE` would leave the connection in another mode.
                let miss = Miss::of_reply(error);
                self.is_broken = !matches!(miss, Miss::Redirected { .. });
                Err(miss)
            }
            None => Ok(replies.split_off(usize::from(self.is_asking))),
        }
    }
}
