//! A server that does nothing: it counts the bytes that arrive and sends as many replies as they make
//! requests. No server that uses the same system calls can be faster.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use crate::load::{Operation, Template};

const LISTENER: Token = Token(usize::MAX);
const BUFFER_SIZE: usize = 256 << 10;

struct Connection {
    socket: TcpStream,
    /// Which of the templates its requests follow.
    kind: Option<usize>,
    /// The bytes of a request that is not whole yet.
    partial: usize,
}

/// Serves until the process is killed.
pub fn serve(port: u16, value_size: u32) -> Result<()> {
    let templates = [Operation::Get, Operation::Set].map(|operation| {
        let Template { request, reply, .. } = Template::new(operation, value_size);
        let most = (BUFFER_SIZE / request.len() + 1).min((64 << 20) / reply.len());
        (request, reply.len(), reply.repeat(most))
    });
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut connections, mut buffer) = (Vec::<Option<Connection>>::new(), vec![0; BUFFER_SIZE]);
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            while event.token() == LISTENER
                && let Ok((mut socket, _)) = listener.accept()
            {
                socket.set_nodelay(true)?;
                poll.registry().register(
                    &mut socket,
                    Token(connections.len()),
                    Interest::READABLE,
                )?;
                connections.push(Some(Connection { socket, kind: None, partial: 0 }));
            }
            let Some(slot) = connections.get_mut(event.token().0) else { continue };
            while let Some(connection) = slot {
                let size = match connection.socket.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Ok(0) | Err(_) => {
                        *slot = None;
                        break;
                    }
                    Ok(size) => size,
                };
                let kind = *connection.kind.get_or_insert(usize::from(buffer[1] != b'2'));
                let ((request, reply_size, replies), bytes) =
                    (&templates[kind], connection.partial + size);
                connection.partial = bytes % request.len();
                let mut unsent = &replies[..bytes / request.len() * reply_size];
                while !unsent.is_empty() {
                    match connection.socket.write(unsent) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => {
                            std::thread::yield_now()
                        }
                        written => unsent = &unsent[written?..],
                    }
                }
                if size < BUFFER_SIZE {
                    break;
                }
            }
        }
    }
}
