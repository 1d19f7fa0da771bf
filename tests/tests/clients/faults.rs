//! What can happen to the shard of a key while a client uses it.

use slotraft_proto::slot::Slot;
use slotraft_tests::{Cluster, wait_until};

/// The key's primary, and a replica that could take over.
fn pair(cluster: &Cluster, key: &str) -> (usize, usize) {
    let mut copies = vec![];
    wait_until("the key has two copies", || {
        copies = cluster.copies(key);
        copies.len() > 1
    });
    (copies[0], copies[1])
}

pub fn hand_over(cluster: &Cluster, key: &str) {
    let (_, replica) = pair(cluster, key);
    // On a busy machine an attempt can run out of time.
    wait_until("the replica takes over", || {
        cluster.nodes[replica].client().call(&["CLUSTER", "FAILOVER"]).unwrap().is_ok()
            || cluster.copies(key)[0] == replica
    });
}

/// Returns the node that was killed, without waiting for the failover.
pub fn kill_primary(cluster: &mut Cluster, key: &str) -> usize {
    let (primary, _) = pair(cluster, key);
    cluster.nodes[primary].kill();
    primary
}

/// The key's slot, its primary, and the primary of another shard.
fn plan_move(cluster: &Cluster, key: &str) -> (String, usize, usize) {
    let source = cluster.copies(key)[0];
    let mut primaries = crate::KEYS.into_iter().map(|other| cluster.copies(other)[0]);
    let target = primaries.find(|&node| node != source).expect("there is another shard");
    (Slot::of_key(key.as_bytes()).index().to_string(), source, target)
}

pub fn move_atomically(cluster: &Cluster, key: &str) {
    let (slot, _, target) = plan_move(cluster, key);
    let import = ["CLUSTER", "MIGRATION", "IMPORT", &slot, &slot];
    assert_eq!(cluster.nodes[target].client().call(&import).unwrap().error(), None);
    wait_until("the slot has moved", || cluster.copies(key).contains(&target));
}

/// Moves the slot that holds just `keys` as `redis-cli --cluster reshard` does, with a call of
/// `meanwhile` after each key, when clients are sent on with `ASK`.
pub fn move_key_by_key(cluster: &Cluster, keys: &[&str], mut meanwhile: impl FnMut()) {
    let (slot, source, target) = plan_move(cluster, keys[0]);
    let set_slot = |node, state, other| {
        cluster.order(node, &["CLUSTER", "SETSLOT", &slot, state, &cluster.id(other)]);
    };
    set_slot(target, "IMPORTING", source);
    set_slot(source, "MIGRATING", target);
    let port = cluster.nodes[target].port().to_string();
    for key in keys {
        cluster.order(source, &["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS", key]);
        meanwhile();
    }
    set_slot(target, "NODE", target);
    set_slot(source, "NODE", target);
}
