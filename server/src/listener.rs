//! Listening sockets, and the admission of clients.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::config::Config;
use crate::server::Server;
use crate::worker::Worker;

const PROTECTED: &str = "-DENIED slotraft is running in protected mode, and accepts only connections \
    from its own machine, because the default user has no password. Set one with requirepass. Or, if \
    this network is safe from strangers, run CONFIG SET protected-mode no from that machine, or start \
    the server with --protected-mode no.\r\n";
const FULL: &str = "-ERR max number of clients reached\r\n";
/// File descriptors that clients may not take. A node that cannot open its own files has to stop.
const RESERVED_FILES: u64 = 128;
/// How long to pause after a failed accept, which usually means no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Sockets that have their addresses but refuse connections, so that while the data loads, clients and
/// peers turn elsewhere instead of waiting.
pub struct Bound {
    sockets: Vec<Socket>,
    backlog: i32,
    port: u16,
}

impl Bound {
    pub fn new(config: &Config, port: u16) -> anyhow::Result<Bound> {
        let mut sockets = vec![];
        for address in &config.bind {
            match bind(&address.host, port) {
                Ok(socket) => sockets.push(socket),
                Err(error) if address.optional && error.kind() != io::ErrorKind::AddrInUse => {
                    tracing::debug!("Not listening on {}: {error}", address.host);
                }
                Err(error) => {
                    Err(error).context(format!("cannot listen on {}:{port}", address.host))?
                }
            }
        }
        anyhow::ensure!(!sockets.is_empty(), "none of the `bind` addresses is available");
        Ok(Bound { sockets, backlog: config.tcp_backlog.try_into()?, port })
    }

    pub fn listen(self) -> anyhow::Result<Vec<TcpListener>> {
        let listen = |socket: Socket| socket.listen(self.backlog).map(|()| socket.into());
        let listeners = self.sockets.into_iter().map(listen).collect::<io::Result<_>>();
        listeners.with_context(|| format!("cannot listen on port {}", self.port))
    }
}

fn bind(host: &str, port: u16) -> io::Result<Socket> {
    let address = (host, port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub async fn accept_clients(
    listener: tokio::net::TcpListener,
    server: Arc<Server>,
    workers: Vec<Arc<Worker>>,
) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                if let Err(error) =
                    socket.into_std().and_then(|it| admit(it, peer, &server, &workers))
                {
                    tracing::debug!("Lost {peer} while accepting it: {error}");
                }
            }
            Err(error) => {
                tracing::warn!("Cannot accept a client: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn admit(
    mut socket: std::net::TcpStream,
    peer: SocketAddr,
    server: &Arc<Server>,
    workers: &[Arc<Worker>],
) -> io::Result<()> {
    let config = server.settings.current();
    let has_password = !server.access.default_user().takes_any_password;
    if let Some(refusal) = refusal(&config, has_password, peer, server.clients.count()) {
        metrics::counter!("slotraft_connections_rejected_total").increment(1);
        return socket.write_all(refusal.as_bytes());
    }
    socket.set_nodelay(true)?;
    if !config.tcp_keepalive.is_zero() {
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(config.tcp_keepalive))?;
    }
    metrics::counter!("slotraft_connections_total").increment(1);
    let worker = workers.iter().min_by_key(|worker| worker.load()).expect("there is a worker");
    worker.adopt(server.clone(), socket, peer)
}

fn refusal(
    config: &Config,
    has_password: bool,
    peer: SocketAddr,
    clients: usize,
) -> Option<&'static str> {
    if config.protected_mode && !has_password && !slotraft_cluster::is_same_machine(peer) {
        return Some(PROTECTED);
    }
    (clients >= config.maxclients.min(room_for_clients())).then_some(FULL)
}

fn room_for_clients() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |files| files.saturating_sub(RESERVED_FILES) as usize)
}

/// Raises the limit on open files as far as `clients` need, and the system allows.
pub fn make_room_for(clients: usize) {
    if room_for_clients() >= clients {
        return;
    }
    let (wanted, maximum) = (clients as u64 + RESERVED_FILES, getrlimit(Resource::Nofile).maximum);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(wanted.min(maximum.unwrap_or(wanted))), maximum },
    );
    let room = room_for_clients();
    if room < clients {
        tracing::warn!(
            "The limit on open files allows only {room} clients, not `maxclients` ({clients})"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_admits_only_this_machine() {
        let verdict =
            |config: &Config, peer: &str| refusal(config, false, peer.parse().unwrap(), 0);
        let open = Config { protected_mode: false, ..Config::default() };
        assert_eq!(verdict(&Config::default(), "192.0.2.1:9"), Some(PROTECTED));
        assert_eq!(verdict(&Config::default(), "[::ffff:127.0.0.1]:9"), None);
        assert_eq!(verdict(&open, "192.0.2.1:9"), None);
        assert_eq!(refusal(&Config::default(), true, "192.0.2.1:9".parse().unwrap(), 0), None);
    }
}
