//! Copies that are empty, or still being filled.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use slotraft_tests::{Server, tools};

use super::*;

/// Adds a node on a faulty disk, which is not yet a replica.
fn add_node(cluster: &mut Cluster) -> usize {
    let mut node = Server::prepare(tools::slotraft(), &["--cluster-enabled", "yes"]);
    node.use_faulty_disk();
    node.restart();
    cluster.nodes.push(node);
    let (new, seed) = (cluster.nodes.len() - 1, cluster.nodes[0].port().to_string());
    cluster.order(new, &["CLUSTER", "MEET", "127.0.0.1", &seed]);
    cluster.wait_until_healthy();
    new
}

fn number(server: &Server, field: &str) -> u64 {
    server.client().call(&["INFO"]).unwrap().field(field).unwrap().parse().unwrap()
}

/// What a node answers to a client that accepts lag, unless it holds the command.
fn read_on(cluster: &Cluster, node: usize) -> Option<Value> {
    let mut client = cluster.nodes[node].client();
    client.call(&["READONLY"]).and_then(|_| client.call(&["STRLEN", KEY])).ok()
}

#[test]
fn a_primary_that_restarts_empty_at_once_never_empties_its_replica() {
    let mut cluster = Cluster::form(1, 1, &["--appendonly", "no", "--save", ""]);
    add_node(&mut cluster);
    cluster.router(TIMEOUT).insist(&["SET", KEY, "kept"]);
    for _ in 0..2 {
        let (primary, replica) = pair(&cluster);
        // Frozen, the replica cannot take over before the primary is back.
        cluster.nodes[replica].freeze();
        cluster.nodes[primary].kill();
        cluster.nodes[primary].restart();
        cluster.nodes[replica].wake();
        wait_until("the emptied node is refilled", || {
            let replies = [replica, primary].map(|node| read_on(&cluster, node));
            assert!(!replies.contains(&Some(Value::Integer(0))), "{replies:?}");
            replies == [Some(Value::Integer(4)), Some(Value::Integer(4))]
        });
        cluster.wait_until_healthy();
        assert_eq!(pair(&cluster), (replica, primary));
    }
}

#[test]
fn killing_the_primary_during_a_first_sync_gives_errors_and_never_nil() {
    let mut cluster = Cluster::form(1, 0, &[]);
    let (voter, replica) = (add_node(&mut cluster), add_node(&mut cluster));
    let mut random = fastrand::Rng::with_seed(1);
    let value = String::from_iter((0..4 << 20).map(|_| random.alphanumeric()));
    cluster.order(0, &["SET", KEY, &value]);
    // The snapshot does not fit, so the sync cannot end before the primary does.
    cluster.nodes[replica].disk().limit(3 << 20);
    cluster.order(replica, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
    wait_until("part of it has arrived", || cluster.nodes[replica].log().contains("a snapshot"));
    cluster.nodes[0].kill();
    cluster.nodes[replica].disk().mend();
    wait_until("the primary is missed", || cluster.nodes[replica].log().contains("+odown"));
    for node in [replica, voter] {
        let reply = read_on(&cluster, node).unwrap();
        assert!(reply.error().is_some_and(|it| it.starts_with("CLUSTERDOWN")), "{reply}");
    }
    cluster.nodes[0].restart();
    wait_until("the replica has the key", || {
        let reply = read_on(&cluster, replica).unwrap();
        assert_ne!(reply, Value::Integer(0));
        reply == Value::Integer(value.len() as i64)
    });
}

#[test]
fn a_replica_added_at_the_peak_write_rate_catches_up_in_one_attempt() {
    const KEYS: u64 = 64;
    const VALUE_SIZE: usize = 64 << 10;
    /// The data twice, the backlog, and what may be uncommitted or queued for a replica.
    const MEMORY_BOUND: u64 = 256 << 20;
    let mut cluster = Cluster::form(1, 0, &[]);
    let replica = add_node(&mut cluster);
    let (stop, written, mut peak) = (AtomicBool::new(false), AtomicU64::new(0), 0);
    let mut random = fastrand::Rng::with_seed(1);
    let value = String::from_iter((0..VALUE_SIZE).map(|_| random.alphanumeric()));
    let write = || {
        let (mut client, started) = (cluster.nodes[0].client(), std::time::Instant::now());
        while !stop.load(Relaxed) && started.elapsed() < PATIENCE {
            for _ in 0..16 {
                let key = written.fetch_add(1, Relaxed) % KEYS;
                client.send(&["SET", &key.to_string(), &value]).unwrap();
            }
            (0..16).for_each(|_| assert_eq!(client.receive().unwrap(), Value::ok()));
        }
    };
    thread::scope(|scope| {
        (0..2).for_each(|_| drop(scope.spawn(write)));
        wait_until("every key is written", || written.load(Relaxed) > KEYS);
        cluster.order(replica, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
        wait_until("the replica is in sync", || {
            peak = cluster.nodes.iter().map(|it| number(it, "used_memory")).fold(peak, u64::max);
            cluster.copies(KEY).len() == 2
        });
        stop.store(true, Relaxed);
    });
    assert_eq!(number(&cluster.nodes[0], "sync_full"), 1);
    assert!(peak < MEMORY_BOUND, "{peak} bytes were in use");
}
