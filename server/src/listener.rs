//! Listening sockets, and the admission of clients.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slotraft_cluster::next_connection;
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::UnixListener;

use crate::config::Config;
use crate::contact::Entrance;
use crate::server::Server;
use crate::transport::{Arrival, Endpoint};
use crate::worker::Worker;

const PROTECTED: &str = "-DENIED slotraft is running in protected mode, and accepts only connections \
    from its own machine, because the default user has no password. Set one with requirepass. Or, if \
    this network is safe from strangers, run CONFIG SET protected-mode no from that machine, or start \
    the server with --protected-mode no.\r\n";
const FULL: &str = "-ERR max number of clients reached\r\n";
/// File descriptors that clients may not take. A node that cannot open its own files has to stop.
const RESERVED_FILES: u64 = 128;
/// Linux refuses a longer time.
const MAX_KEEPALIVE: Duration = Duration::from_secs(32_767);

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

/// All that clients connect to.
pub struct ClientSockets {
    tcp: Vec<(Bound, EndpointOf, Entrance)>,
    unix: Option<(Socket, Arc<Path>)>,
}

type EndpointOf = fn(SocketAddr) -> Endpoint;

enum Listener {
    Tcp(tokio::net::TcpListener, EndpointOf, Entrance),
    Unix(UnixListener, Arc<Path>),
}

impl ClientSockets {
    pub fn new(config: &Config) -> anyhow::Result<ClientSockets> {
        let mut tcp = vec![];
        let kinds: [(u16, EndpointOf); 2] =
            [(config.port, Endpoint::Tcp), (config.tls_port, Endpoint::Tls)];
        let main = kinds.map(|(port, kind)| (port, kind, Entrance::default()));
        // They are never more open than the main ports.
        let kind = kinds[usize::from(config.port == 0)].1;
        let extra = Entrance::extra_ports(config).map(|(port, entrance)| (port, kind, entrance));
        for (port, kind, entrance) in main.into_iter().chain(extra).filter(|it| it.0 != 0) {
            tcp.push((Bound::new(config, port)?, kind, entrance));
        }
        let unix = config.unix_socket_path().map(|path| {
            let socket = bind_unix(&path, config.unixsocketperm);
            let socket = socket.with_context(|| format!("cannot listen on {}", path.display()));
            socket.map(|socket| (socket, path.into()))
        });
        Ok(ClientSockets { tcp, unix: unix.transpose()? })
    }

    /// Starts to accept clients on the current runtime, and says where.
    pub fn serve(self, server: &Arc<Server>, workers: &[Arc<Worker>]) -> anyhow::Result<String> {
        let (mut listeners, mut places) = (vec![], vec![]);
        for (bound, kind, entrance) in self.tcp {
            let is_tls = bound.port == server.settings.current().tls_port;
            places.push(format!("{}port {}", if is_tls { "TLS " } else { "" }, bound.port));
            for listener in bound.listen()? {
                listeners.push(Listener::Tcp(listener.try_into()?, kind, entrance));
            }
        }
        if let Some((socket, path)) = self.unix {
            socket.listen(server.settings.current().tcp_backlog.try_into()?)?;
            places.push(path.display().to_string());
            listeners.push(Listener::Unix(UnixListener::from_std(socket.into())?, path));
        }
        for listener in listeners {
            tokio::spawn(accept_clients(listener, server.clone(), workers.to_vec()));
        }
        Ok(places.join(", "))
    }
}

/// Nobody can connect before its permissions are set, because it does not listen yet.
fn bind_unix(path: &Path, mode: u32) -> io::Result<Socket> {
    // Only a socket that a crash left behind is replaced.
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(is_dead) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if mode != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(socket)
}

impl Listener {
    /// The inner result is about that one client.
    async fn accept(&self) -> io::Result<io::Result<Arrival>> {
        let arrival = |socket, peer, local, entrance| Arrival {
            socket,
            peer,
            local,
            entrance,
            refusal: None,
        };
        Ok(match self {
            Listener::Tcp(listener, kind, entrance) => {
                let (stream, peer) = listener.accept().await?;
                stream.local_addr().and_then(|local| {
                    Ok(arrival(stream.into_std()?.into(), kind(peer), kind(local), *entrance))
                })
            }
            Listener::Unix(listener, path) => {
                let (stream, end) = (listener.accept().await?.0, Endpoint::Unix(path.clone()));
                stream
                    .into_std()
                    .map(|stream| arrival(stream.into(), end.clone(), end, Entrance::default()))
            }
        })
    }
}

async fn accept_clients(listener: Listener, server: Arc<Server>, workers: Vec<Arc<Worker>>) {
    loop {
        let arrival = next_connection("a client", || listener.accept()).await;
        if let Err(error) = arrival.and_then(|it| admit(it, &server, &workers)) {
            tracing::debug!("Lost a client while accepting it: {error}");
        }
    }
}

fn admit(mut arrival: Arrival, server: &Arc<Server>, workers: &[Arc<Worker>]) -> io::Result<()> {
    let (config, socket) = (server.settings.current(), SockRef::from(&arrival.socket));
    let has_password = !server.access.default_user().takes_any_password;
    arrival.refusal = refusal(&config, has_password, arrival.peer.ip(), server.clients.count());
    match arrival.refusal {
        None => metrics::counter!("slotraft_connections_total").increment(1),
        Some(_) => metrics::counter!("slotraft_connections_rejected_total").increment(1),
    }
    match (arrival.refusal, &arrival.peer) {
        // Telling it why would take a handshake, for which there is no room.
        (Some(FULL), Endpoint::Tls(_)) => return Ok(()),
        (Some(refusal), Endpoint::Tcp(_) | Endpoint::Unix(_)) => {
            return (&*socket).write_all(refusal.as_bytes());
        }
        (None, Endpoint::Unix(_)) => {}
        _ => {
            socket.set_tcp_nodelay(true)?;
            if !config.tcp_keepalive.is_zero() {
                socket.set_tcp_keepalive(
                    &TcpKeepalive::new().with_time(config.tcp_keepalive.min(MAX_KEEPALIVE)),
                )?;
            }
        }
    }
    let worker = workers.iter().min_by_key(|worker| worker.load()).expect("there is a worker");
    worker.adopt(server.clone(), arrival);
    Ok(())
}

fn refusal(
    config: &Config,
    has_password: bool,
    peer: IpAddr,
    clients: usize,
) -> Option<&'static str> {
    if clients >= config.maxclients.min(room_for_clients()) {
        return Some(FULL);
    }
    (config.protected_mode && !has_password && !peer.to_canonical().is_loopback())
        .then_some(PROTECTED)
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
        assert_eq!(verdict(&Config::default(), "192.0.2.1"), Some(PROTECTED));
        assert_eq!(verdict(&Config::default(), "::ffff:127.0.0.1"), None);
        assert_eq!(verdict(&open, "192.0.2.1"), None);
        assert_eq!(refusal(&Config::default(), true, "192.0.2.1".parse().unwrap(), 0), None);
    }
}
