//! Scripts in a cluster: whose keys they may touch, and how they reach replicas and other nodes.

use std::time::{Duration, Instant};

use slotraft_tests::Cluster;

use super::*;

// Of three shards, `b` and `f` are the first one's, and `a` is the last one's.
const GET: &str = "return redis.call('get', ARGV[1])";

/// Sends a command until it gets past a lapse of the lease.
#[track_caller]
fn insist(server: &Server, command: &[&str]) -> Value {
    let mut reply = None;
    wait_until("the node serves", || {
        let answer = reply.insert(server.client().call(command).unwrap());
        !answer.error().is_some_and(|error| error.starts_with("CLUSTERDOWN"))
    });
    reply.unwrap()
}

fn has_script(server: &Server, digest: &str) -> bool {
    run(&mut server.client(), &["SCRIPT", "EXISTS", digest])
        == Value::Array(vec![Value::Integer(1)])
}

#[test]
fn scripts_keep_to_the_keys_that_redis_allows_them() {
    let cluster = Cluster::form(3, 0, &[]);
    let (strict, crossing) =
        (format!("#!lua\n{GET}"), format!("#!lua flags=allow-cross-slot-keys\n{GET}"));
    let both = "#!lua\nredis.call('get', 'b') redis.call('get', 'f')";
    for (command, error) in [
        (&["EVAL", GET, "1", "b", "f"][..], None),
        (&["EVAL", GET, "0", "f"], None),
        (&["EVAL", &strict, "1", "b", "{b}undeclared"], None),
        (&["EVAL", &crossing, "1", "b", "f"], None),
        (&["EVAL", "return redis.call('dbsize')", "1", "b"], None),
        (&["EVAL", &strict, "1", "b", "f"], Some("keys that do not hash to the same slot")),
        (&["EVAL", both, "0"], Some("keys that do not hash to the same slot")),
        (&["EVAL", GET, "1", "b", "a"], Some("a non local key")),
        (&["EVAL", "redis.call('mget', 'b', 'f')", "0"], Some("Command 'mget' in script")),
        (&["EVAL", "#!lua flags=no-cluster\n", "0"], Some("'no-cluster' flag is set")),
        (&["EVAL", "redis.call('cluster', 'addslots', 0)", "0"], Some("not allowed from script")),
        (&["EVAL", GET, "2", "b", "f"], Some("CROSSSLOT")),
        (&["EVALSHA", &"0".repeat(40), "1", "a"], Some("MOVED")),
    ] {
        let reply = insist(&cluster.nodes[0], command);
        let fits = error.map_or(reply.error().is_none(), |it| reply.to_string().contains(it));
        assert!(fits, "{command:?}: {reply}");
    }
}

#[test]
fn replicas_get_effects_and_libraries_and_run_only_what_reads() {
    let mut cluster = Cluster::form(1, 2, &[]);
    let roll = library(
        "roll",
        "redis.call('set', KEYS[1], math.random()) return redis.call('get', KEYS[1])",
    );
    cluster.nodes[2].kill();
    assert_eq!(insist(&cluster.nodes[0], &["FUNCTION", "LOAD", &roll]), Value::bulk("roll"));
    let rolled = insist(&cluster.nodes[0], &["FCALL", "roll", "1", "k"]);
    // A node that joins with no log gets a snapshot.
    cluster.nodes[2].restart();
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes"]));
    cluster.order(3, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]);
    cluster.order(3, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
    cluster.wait_until_healthy();

    let primary = cluster.copies("k")[0];
    for (_, replica) in cluster.nodes.iter().enumerate().filter(|&(node, _)| node != primary) {
        let mut client = replica.client();
        refused(&mut client, &["EVAL", GET, "1", "k", "k"], "MOVED");
        run(&mut client, &["READONLY"]);
        wait_until("the replica has the write", || {
            client.call(&["EVAL", GET, "1", "k", "k"]).unwrap() == rolled
        });
        assert!(run(&mut client, &["FUNCTION", "LIST"]).to_string().contains("roll"));
        refused(&mut client, &["FCALL", "roll", "1", "k"], "MOVED");
        refused(&mut client, &["EVAL", "redis.call('del', KEYS[1])", "1", "k"], "READONLY");
        refused(&mut client, &["FUNCTION", "FLUSH"], "READONLY");
    }
    cluster.nodes[primary].kill();
    let again = cluster.router(Duration::from_secs(5)).insist(&["FCALL", "roll", "1", "k"]);
    assert!(again.text().is_some() && again != rolled, "{again}");
}

/// `redis-cli --cluster add-node` does this before the node has met any other.
#[test]
fn a_node_without_slots_takes_libraries_and_keeps_them_when_it_joins() {
    let mut cluster = Cluster::form(1, 0, &[]);
    insist(&cluster.nodes[0], &["FUNCTION", "LOAD", &library("f", "return 1")]);
    let dump = insist(&cluster.nodes[0], &["FUNCTION", "DUMP"]);
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes"]));
    let mut client = cluster.nodes[1].client();
    assert_eq!(run(&mut client, &["FUNCTION", "LIST"]), Value::Array(vec![]));
    assert_eq!(
        client.call(&[b"FUNCTION", &b"RESTORE"[..], dump.bytes().unwrap()]).unwrap(),
        Value::ok()
    );
    cluster.order(1, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]);
    assert_eq!(insist(&cluster.nodes[1], &["FUNCTION", "DUMP"]), dump);
}

#[test]
fn a_loaded_script_reaches_every_node_and_so_does_a_flush() {
    let mut cluster = Cluster::form(3, 0, &[]);
    let digest = load(&mut cluster.nodes[0].client(), "return 1");
    cluster.nodes[0].kill();
    assert!(cluster.nodes[1..].iter().all(|node| has_script(node, &digest)));

    cluster.nodes[0].restart();
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes"]));
    cluster.order(3, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[1].port().to_string()]);
    wait_until("all have the script", || {
        cluster.nodes.iter().all(|node| has_script(node, &digest))
    });

    // A node that misses the flush must not bring the script back.
    cluster.nodes[3].freeze();
    run(&mut cluster.nodes[2].client(), &["SCRIPT", "FLUSH"]);
    assert!(!cluster.nodes[..3].iter().any(|node| has_script(node, &digest)));
    let later = load(&mut cluster.nodes[1].client(), "return 2");
    cluster.nodes[3].wake();
    let is_current = |node| has_script(node, &later) && !has_script(node, &digest);
    wait_until("all agree again", || cluster.nodes.iter().all(is_current));
}

#[test]
fn a_runaway_script_causes_no_failover() {
    const NODE_TIMEOUT: Duration = Duration::from_secs(1);
    let flags =
        ["--io-threads", "1", "--busy-reply-threshold", "1500", "--cluster-node-timeout", "1000"];
    let cluster = Cluster::form(1, 2, &flags);
    let (mut runner, mut other) = (cluster.nodes[0].client(), cluster.nodes[0].client());
    runner.send(&["EVAL", "while true do end", "1", "k"]).unwrap();
    wait_until_busy(&mut other);
    let busy_since = Instant::now();
    wait_until("a failover would have happened", || {
        assert_eq!(cluster.copies_seen_by(1, "k").map_or(0, |copies| copies[0]), 0);
        busy_since.elapsed() > NODE_TIMEOUT
    });
    run(&mut other, &["SCRIPT", "KILL"]);
    assert!(runner.receive().unwrap().error().is_some());
    assert_eq!(insist(&cluster.nodes[0], &["SET", "k", "v"]), Value::ok());
}
