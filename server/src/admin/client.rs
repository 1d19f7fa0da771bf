//! Just enough of a client for commands that answer with text.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, bail};
use slotraft_proto::request;

/// Longer than any wait that a node puts on a `CLUSTER` command.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: SocketAddr) -> anyhow::Result<Client> {
        let stream =
            TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Client(BufReader::new(stream)))
    }

    pub fn send(&mut self, command: &[&str]) -> anyhow::Result<()> {
        let mut encoded = vec![];
        request::encode(&mut encoded, command);
        Ok(self.0.get_mut().write_all(&encoded)?)
    }

    pub fn call(&mut self, command: &[&str]) -> anyhow::Result<String> {
        self.send(command)?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        match line.trim_end().split_at_checked(1) {
            Some(("+" | ":", text)) => Ok(text.to_owned()),
            Some(("$", len)) => {
                let mut text = String::new();
                self.0.by_ref().take(len.parse()?).read_to_string(&mut text)?;
                self.0.read_line(&mut line)?;
                Ok(text)
            }
            _ => bail!("{} was answered with {line:?}", command.join(" ")),
        }
    }
}
