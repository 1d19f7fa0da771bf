//! How the server that a lone one follows is spelled, in `replicaof` and in `REPLICAOF`.

use super::Config;
use super::format::Format;
use crate::admin::endpoint::Endpoint;

/// The longest name that DNS allows.
const MAX_HOST: usize = 255;

pub(super) struct Source;

impl Format<Option<Endpoint>> for Source {
    fn parse(&self, text: &str) -> Result<Option<Endpoint>, String> {
        match Vec::from_iter(text.split_ascii_whitespace())[..] {
            [] => Ok(None),
            [host, port] => parse_source(host, port),
            _ => Err("wrong number of arguments".into()),
        }
    }

    fn show(&self, source: &Option<Endpoint>) -> String {
        source.as_ref().map(|Endpoint { host, port }| format!("{host} {port}")).unwrap_or_default()
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "host and port, or `no one`".into()
    }
}

pub fn parse_source(host: &str, port: &str) -> Result<Option<Endpoint>, String> {
    if host.eq_ignore_ascii_case("no") && port.eq_ignore_ascii_case("one") {
        return Ok(None);
    }
    let port = port.parse().map_err(|_| "Invalid master port")?;
    Ok(Some(Endpoint { host: parse_host(host)?, port }))
}

/// It ends up in `INFO`, which has no quoting.
pub fn parse_host(host: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:%".contains(&byte);
    match (1..=MAX_HOST).contains(&host.len()) && host.bytes().all(is_plain) {
        true => Ok(host.into()),
        false => Err("Invalid host name".into()),
    }
}

impl Config {
    pub(super) fn check_source(&self) -> Result<(), String> {
        match self.replicaof.is_some() && self.has_peers() {
            true => Err("replicaof directive not allowed in cluster mode".into()),
            false => Ok(()),
        }
    }
}
