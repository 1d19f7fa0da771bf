//! What reaches a client unasked, and what other clients can do to it: with real processes and clusters.

mod across_nodes;
mod limits;
mod one_node;

use slotraft_tests::{Client, Server, Value};

fn subscriber(server: &Server, command: &[&str]) -> Client {
    let mut client = server.client();
    assert_eq!(client.call(command).unwrap().error(), None);
    client
}

/// The last element of the next message.
fn payload(client: &mut Client) -> String {
    let message = client.receive().unwrap();
    message.items().and_then(|items| items.last()?.text()).expect("a message").to_owned()
}

/// Fails if a message was waiting for this RESP2 subscriber.
#[track_caller]
fn assert_no_message(client: &mut Client) {
    assert_eq!(client.call(&["PING"]).unwrap().items().unwrap()[0], Value::bulk("pong"));
}

fn info(server: &Server, field: &str) -> u64 {
    server.client().call(&["INFO"]).unwrap().field(field).unwrap().parse().unwrap()
}
