//! Forming a cluster and being routed through it, with real processes and default settings.

mod meet;
mod replies;
mod routing;
mod small;

use slotraft_tests::{Client, Cluster, Value};

/// Keys in the first, second and last third of the slots.
const LOW_KEY: &str = "bar";
const MIDDLE_KEY: &str = "c";
const HIGH_KEY: &str = "foo";

/// Like the default, which is every interface, this tells a node no host to announce. It resolves to
/// 127.0.0.1, so the test's servers stay on loopback.
const NO_HOST: &[&str] = &["--bind", "127.1"];

/// Sends a command whose arguments are separated by spaces.
#[track_caller]
fn call(client: &mut Client, command: &str) -> Value {
    client.call(&Vec::from_iter(command.split(' '))).unwrap()
}

/// The same, on a new connection to a node.
#[track_caller]
fn ask(cluster: &Cluster, node: usize, command: &str) -> Value {
    call(&mut cluster.nodes[node].client(), command)
}

fn error(text: impl Into<String>) -> Value {
    Value::Error(text.into())
}

#[track_caller]
fn meet(cluster: &Cluster, node: usize, other: usize) -> Value {
    ask(cluster, node, &format!("CLUSTER MEET 127.0.0.1 {}", cluster.nodes[other].port()))
}

#[track_caller]
fn moved(cluster: &Cluster, key: &str, to: usize) -> Value {
    let slot = slotraft_proto::slot::Slot::of_key(key.as_bytes());
    error(format!("MOVED {slot} 127.0.0.1:{}", cluster.nodes[to].port()))
}
