//! The servers that are compared, and where on the machine they run.

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use slotraft_tests::port::Ports;
use slotraft_tests::{Server, tools, wait_until};

pub const NO_PERSISTENCE: [&str; 4] = ["--appendonly", "no", "--save", ""];

/// slotraft, Redis and Valkey, in the order of the tables' columns.
pub fn programs() -> Result<[PathBuf; 3]> {
    let redis = tools::redis_server().context("Redis is missing: run scripts/tools")?;
    let valkey = tools::valkey_server().context("Valkey is missing: run scripts/tools")?;
    Ok([tools::slotraft(), redis, valkey])
}

pub struct Nothing {
    process: Child,
    port: Ports,
}

impl Nothing {
    pub fn start(value_size: u32) -> Result<Nothing> {
        let (port, mut command) = (Ports::reserve(1), Command::new(std::env::current_exe()?));
        command.args([
            "--value-size",
            &value_size.to_string(),
            "nothing",
            &port.first().to_string(),
        ]);
        let nothing = Nothing { process: command.spawn()?, port };
        wait_until("the server listens", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, nothing.port())).is_ok()
        });
        Ok(nothing)
    }

    pub fn port(&self) -> u16 {
        self.port.first()
    }
}

impl Drop for Nothing {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A Redis or Valkey primary and its replica. They run outside a cluster, which is their faster mode.
pub fn peer_pair(program: &PathBuf, flags: &[&str]) -> Vec<Server> {
    let flags = [flags, &["--repl-diskless-sync-delay", "0"]].concat();
    let primary = Server::start_program(program, &flags);
    let port = primary.port().to_string();
    let replica = Server::start_program(
        program,
        &[&flags[..], &["--replicaof", "127.0.0.1", &port]].concat(),
    );
    let mut client = primary.client();
    wait_until("the replica follows the stream", || {
        client.call(&["SET", "ready", "1"]).unwrap();
        client.call(&["WAIT", "1", "100"]).unwrap().integer() == Some(1)
    });
    vec![primary, replica]
}

pub fn resident_bytes(server: &Server) -> Result<f64> {
    resident_bytes_of(server.pid())
}

pub fn resident_bytes_of(pid: u32) -> Result<f64> {
    let output = Command::new("ps").args(["-o", "rss=", "-p", &pid.to_string()]).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>()? * 1024.0)
}

/// Runs `work`, and all that it starts, on the `nth` of this process's cores.
#[cfg(target_os = "linux")]
pub fn on_core<T>(nth: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (all, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set(
        (0..CpuSet::MAX_CPU)
            .filter(|&core| all.is_set(core))
            .nth(nth)
            .context("two cores are needed")?,
    );
    sched_setaffinity(None, &one)?;
    let result = work();
    sched_setaffinity(None, &all)?;
    result
}

/// Other systems cannot pin a process, so their figures are not comparable with the documented ones.
#[cfg(not(target_os = "linux"))]
pub fn on_core<T>(_: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}
