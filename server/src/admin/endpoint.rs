//! A node's `host:port`, as operators write it.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn resolve(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let found = (self.host.as_str(), self.port).to_socket_addrs();
        Ok(found.with_context(|| format!("cannot find {}", self.host))?.collect())
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Endpoint, Self::Err> {
        let (host, port) = text.rsplit_once(':').unwrap_or_default();
        let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
        match port.parse() {
            Ok(port @ 1..) if !host.is_empty() => Ok(Endpoint { host: host.into(), port }),
            _ => Err("expected HOST:PORT"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_and_a_port_are_both_needed() {
        let shown = |text: &str| text.parse::<Endpoint>().ok().map(|it| it.to_string());
        assert_eq!(shown("db1:7000").as_deref(), Some("db1:7000"));
        assert_eq!(shown("[::1]:7000").as_deref(), Some("[::1]:7000"));
        assert_eq!(shown("::1:7000").as_deref(), Some("[::1]:7000"));
        for bad in ["db1", "7000", ":7000", "db1:", "db1:0", "db1:65536"] {
            assert_eq!(shown(bad), None);
        }
    }
}
