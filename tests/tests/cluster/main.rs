//! Forming a cluster and being routed through it, with real processes and default settings.

mod addresses;
mod distant;
mod founding;
mod meet;
mod recovery;
mod removal;
mod repair;
mod replies;
mod routing;
mod small;
mod tools;
mod view;

use slotraft_tests::{Client, Cluster, Value, wait_until};

/// Keys in the first, second and last third of the slots.
const LOW_KEY: &str = "bar";
const MIDDLE_KEY: &str = "c";
const HIGH_KEY: &str = "foo";
const KEYS: [&str; 3] = [LOW_KEY, MIDDLE_KEY, HIGH_KEY];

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

#[track_caller]
fn assert_error(reply: Value, part: &str) {
    assert!(reply.error().is_some_and(|text| text.contains(part)), "{reply} lacks {part:?}");
}

/// Gives each of [`KEYS`] this value.
#[track_caller]
fn write_keys(cluster: &Cluster, value: &str) {
    KEYS.iter().for_each(|key| drop(insist(cluster, &["SET", key, value])));
}

#[track_caller]
fn assert_keys(cluster: &Cluster, value: &str) {
    KEYS.iter().for_each(|key| assert_eq!(insist(cluster, &["GET", key]), Value::bulk(value)));
}

#[track_caller]
fn insist(cluster: &Cluster, command: &[&str]) -> Value {
    cluster.router(std::time::Duration::from_secs(2)).insist(command)
}

/// A field of what `witness` says about a node in `CLUSTER VIEW`, as text.
fn seen(cluster: &Cluster, witness: usize, id: &str, field: &str) -> Option<String> {
    let value = cluster.members(witness).get(id)?.get(field)?.clone();
    value.integer().map(|number| number.to_string()).or_else(|| Some(value.text()?.to_owned()))
}

#[track_caller]
fn wait_to_see(cluster: &Cluster, witness: usize, id: &str, field: &str, value: &str) {
    wait_until(&format!("node {witness} sees {field} {value} for {id}"), || {
        seen(cluster, witness, id, field).as_deref() == Some(value)
    });
}

/// The running nodes that `witness` takes for voters.
fn voters(cluster: &Cluster, witness: usize) -> Vec<usize> {
    let members = cluster.members(witness);
    let voting = members.values().filter(|it| it.get("voter") == Some(&Value::Integer(1)));
    let ports = Vec::from_iter(voting.filter_map(|it| it.get("port")?.integer()));
    (0..cluster.nodes.len())
        .filter(|&it| ports.contains(&cluster.nodes[it].port().into()))
        .collect()
}

/// Leaves node 0 of a shard of nodes 0 and 1 dead, and node 1 up with only the first of two writes.
fn strand_stale_replica(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::unformed(5, flags);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    (1..5).for_each(|node| assert_eq!(meet(&cluster, node, 0), Value::ok()));
    cluster.order(1, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
    cluster.wait_until_healthy();
    write_keys(&cluster, "old");
    cluster.wait_until_healthy();
    cluster.nodes[1].kill();
    write_keys(&cluster, "new");
    cluster.nodes[0].kill();
    cluster.nodes[1].restart();
    cluster
}
