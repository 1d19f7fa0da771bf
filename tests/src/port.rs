//! Loopback ports that no other test uses, in this process or another.
//!
//! A reservation is a lock on a file named after the port. It outlasts a server's restart, and the
//! system releases it however the test ends. Every port and its bus port lie below the ephemeral
//! range (32768 and up on Linux, 49152 on macOS), so no outgoing connection can take one while its
//! server is down.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

/// Shorter than `BUS_OFFSET`, so that one server's port is never another's bus port.
const PORTS: Range<u16> = 12_000..21_000;
const BUS_OFFSET: u16 = 10_000;
const ATTEMPTS: usize = 1000;

/// Consecutive ports, each with its cluster bus port, reserved until this is dropped.
pub struct Ports {
    first: u16,
    _locks: Vec<File>,
}

impl Ports {
    pub fn reserve(count: u16) -> Self {
        // A random choice keeps a new server off a port that an old cluster is still dialling.
        let attempt = |_| {
            let first = fastrand::u16(PORTS.start..=PORTS.end - count);
            Some(Self { first, _locks: (first..first + count).map(lock).collect::<Option<_>>()? })
        };
        (0..ATTEMPTS).find_map(attempt).expect("found no free ports")
    }

    pub fn first(&self) -> u16 {
        self.first
    }
}

fn lock(port: u16) -> Option<File> {
    let user = rustix::process::getuid().as_raw();
    let folder = std::env::temp_dir().join(format!("slotraft-test-ports-{user}"));
    fs::create_dir_all(&folder).expect("cannot create the folder of port locks");
    let file = File::create(folder.join(port.to_string())).expect("cannot create a port's lock");
    file.try_lock().ok()?;
    (is_free(port) && is_free(port + BUS_OFFSET)).then_some(file)
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again() {
        let ports = Ports::reserve(2);
        assert!(lock(ports.first()).is_none());
        assert!(lock(ports.first() + 1).is_none());
    }
}
