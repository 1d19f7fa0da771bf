//! Passwords, users and TLS, on the client port and on the bus.

mod authority;
mod bus;
mod decisions;
mod files;
mod following;
mod sessions;
mod sockets;

use slotraft_tests::{Client, Server, Value};

/// Sends a command whose arguments hold no spaces.
#[track_caller]
fn call(client: &mut Client, line: &str) -> Value {
    client.call(&Vec::from_iter(line.split(' '))).unwrap()
}

#[track_caller]
fn order(client: &mut Client, line: &str) {
    assert_eq!(call(client, line), Value::ok(), "{line}");
}

#[track_caller]
fn refused(client: &mut Client, line: &str, cause: &str) {
    let reply = call(client, line);
    assert!(reply.error().is_some_and(|error| error.contains(cause)), "{line}: {reply}");
}

#[track_caller]
fn logged_in(server: &Server, credentials: &str) -> Client {
    let mut client = server.client();
    order(&mut client, &format!("AUTH {credentials}"));
    client
}

#[track_caller]
fn assert_closed(client: &mut Client) {
    use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
    let error = client.receive().unwrap_err();
    assert!(matches!(error.kind(), UnexpectedEof | ConnectionReset), "{error}");
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}
