//! Running as a service: `daemonize`, `supervised` and `pidfile`.
//!
//! Whoever starts the server learns the truth: systemd and the command that daemonizes both wait until
//! clients are accepted, and both get the reason if that never happens.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::{bail, ensure};
use sd_notify::NotifyState;

use crate::config::{Config, Supervised};

/// Set for the copy of the process that `daemonize` starts. Its standard input is a socket, on which it
/// sends one line: an empty one once it is ready, or else its error.
const DAEMON_MARK: &str = "SLOTRAFT_DAEMON";

fn is_daemon() -> bool {
    std::env::var_os(DAEMON_MARK).is_some()
}

fn is_supervised(config: &Config) -> bool {
    config.supervised != Supervised::No && std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Goes into the background if that is asked for. Returns whether this process is the one to serve.
pub fn detach(config: &Config) -> anyhow::Result<bool> {
    // systemd would take the first process's exit for the end of the service.
    if !config.daemonize || is_supervised(config) {
        return Ok(true);
    }
    if is_daemon() {
        rustix::process::setsid()?;
        return Ok(true);
    }
    let args = Vec::from_iter(std::env::args_os().skip(1));
    ensure!(!args.contains(&"-".into()), "a daemon cannot read its settings from standard input");
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut daemon = Command::new(std::env::current_exe()?)
        .args(args)
        .env(DAEMON_MARK, "1")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut first, mut error) = ([0], vec![]);
    if ours.read_exact(&mut first).is_err() {
        bail!("the server ended while starting, with {}", daemon.wait()?);
    } else if first == *b"\n" {
        return Ok(false);
    }
    first.chain(ours).read_to_end(&mut error)?;
    bail!("{}", String::from_utf8_lossy(&error).trim_end())
}

/// Says that clients are accepted.
pub fn ready(config: &Config) {
    if !config.pidfile.is_empty() {
        let path = config.dir.join(&config.pidfile);
        let written = fs::write(&path, format!("{}\n", std::process::id()));
        written.unwrap_or_else(|error| tracing::warn!("Cannot write {}: {error}", path.display()));
    }
    if config.supervised == Supervised::Systemd && !is_supervised(config) {
        tracing::warn!("`supervised` is systemd, but NOTIFY_SOCKET is not set: use Type=notify");
    }
    notify(config, &[NotifyState::Status("Ready to accept connections"), NotifyState::Ready]);
    tell_parent("");
}

/// Says why they never will be.
pub fn failed(config: &Config, error: &anyhow::Error) {
    let error = format!("{error:#}");
    notify(config, &[NotifyState::Status(&error.replace('\n', " "))]);
    tell_parent(&error);
}

/// Call once a shutdown can no longer be called off: systemd kills a service that says so and stays.
pub fn stopping(config: &Config) {
    notify(config, &[NotifyState::Stopping]);
    let _ = config.unix_socket_path().map(fs::remove_file);
    if !config.pidfile.is_empty() {
        let _ = fs::remove_file(config.dir.join(&config.pidfile));
    }
}

fn notify(config: &Config, states: &[NotifyState<'_>]) {
    if is_supervised(config)
        && let Err(error) = sd_notify::notify(states)
    {
        tracing::warn!("Cannot notify systemd: {error}");
    }
}

/// The parent may have been interrupted, which is no reason to stop.
fn tell_parent(line: &str) {
    if is_daemon()
        && let Ok(socket) = io::stdin().as_fd().try_clone_to_owned()
    {
        let _ = writeln!(File::from(socket), "{line}");
    }
}
