//! The settings that say where a node listens, and which of its connections use TLS.

use std::path::PathBuf;

use super::format::{Choice, Format};
use super::{BUS_PORT_OFFSET, Config};

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    No,
    Yes,
    /// One that it does show must be valid.
    Optional,
}

pub(super) const DEMANDS: Choice<Demand> =
    Choice(&[("no", Demand::No), ("yes", Demand::Yes), ("optional", Demand::Optional)]);
pub(super) const BY_COMMON_NAME: Choice<bool> = Choice(&[("CN", true), ("off", false)]);

/// A file's permissions, in octal.
pub(super) struct Mode;

impl Format<u32> for Mode {
    fn parse(&self, text: &str) -> Result<u32, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.ok_or_else(|| "argument must be an octal number between 0 and 777".into())
    }

    fn show(&self, mode: &u32) -> String {
        format!("{mode:o}")
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "0 to 777, in octal".into()
    }
}

impl Config {
    /// The bus carries replication too, so in a cluster either setting covers both.
    pub fn bus_uses_tls(&self) -> bool {
        self.tls_cluster || (self.tls_replication && self.has_peers())
    }

    pub fn unix_socket_path(&self) -> Option<PathBuf> {
        (!self.unixsocket.is_empty()).then(|| self.dir.join(&self.unixsocket))
    }

    /// The client port that the bus port is counted from.
    fn main_port(&self) -> u16 {
        let is_tls = self.port == 0 || (self.tls_cluster && self.tls_port != 0);
        if is_tls { self.tls_port } else { self.port }
    }

    /// The port that a cluster node listens on for other nodes. Loading has checked that it fits.
    pub fn bus_port(&self) -> u16 {
        match self.cluster_port {
            0 => self.main_port().saturating_add(BUS_PORT_OFFSET),
            port => port,
        }
    }

    pub(super) fn check_ports(&self) -> Result<(), String> {
        let has_tcp = self.main_port() != 0;
        if has_tcp && self.bind.is_empty() {
            return Err("an empty 'bind' leaves nowhere to listen".into());
        } else if !has_tcp && (self.unixsocket.is_empty() || self.has_peers()) {
            return Err(
                "'port 0' without 'tls-port' leaves nowhere to listen on the network".into()
            );
        }
        let (main, has_bus) = (self.main_port(), self.has_peers());
        if has_bus && self.cluster_port == 0 && main.checked_add(BUS_PORT_OFFSET).is_none() {
            return Err(format!(
                "the bus port, {main} + {BUS_PORT_OFFSET}, is above {}: \
                 lower 'port' or set 'cluster-port'",
                u16::MAX
            ));
        }
        let ports = [
            ("'port'", self.port),
            ("'tls-port'", self.tls_port),
            ("'cluster-port'", if has_bus { self.bus_port() } else { 0 }),
            ("'metrics-port'", self.metrics_port),
            ("'published-port'", self.published_port),
            ("'sentinel-port'", self.sentinel_port),
            ("'published-sentinel-port'", self.published_sentinel_port),
        ];
        for (place, (name, port)) in ports.iter().enumerate().filter(|(_, it)| it.1 != 0) {
            if let Some((other, _)) = ports[..place].iter().find(|it| it.1 == *port) {
                return Err(format!("{name} must differ from {other}"));
            }
        }
        Ok(())
    }
}
