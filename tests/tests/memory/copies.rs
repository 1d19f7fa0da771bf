//! Replicas and files agree with a primary that evicts.

use std::time::Duration;

use slotraft_tests::Cluster;

use super::*;

const FLAGS: [&str; 4] = ["--maxmemory-policy", "allkeys-lru", "--enable-debug-command", "local"];
/// No replica is dropped, however busy the machine is.
const PATIENT: [&str; 6] =
    ["--cluster-node-timeout", "10000", "--replica-ack-timeout", "10000", "--appendfsync", "no"];

fn digest(server: &Server) -> Value {
    run(&mut server.client(), &["DEBUG", "DIGEST"])
}

#[test]
fn the_aof_holds_each_eviction() {
    let mut server = Server::start(&[&FLAGS[..], &["--appendfsync", "no"]].concat());
    let client = &mut server.client();
    let limit = counted(client) + 6 * MB;
    limit_to(client, limit);
    for db in ["0", "5"] {
        run(client, &["SELECT", db]);
        fill(client, "k", 5000);
    }
    run(client, &["CONFIG", "SET", "maxmemory", "0"]);
    assert!(figure(client, "evicted_keys") > 3000);
    let mut before = digest(&server);
    // A turn of eviction may have begun under the old limit.
    wait_until("eviction has ended", || std::mem::replace(&mut before, digest(&server)) == before);
    server.kill();
    server.restart();
    assert_eq!(digest(&server), before);
}

#[test]
fn a_replica_follows_its_primary_and_the_backlog_costs_no_keys() {
    let cluster = Cluster::form(1, 1, &[&FLAGS[..], &PATIENT].concat());
    let [primary, replica] = [0, 1].map(|copy| &cluster.nodes[cluster.copies("k")[copy]]);
    run(&mut replica.client(), &["CONFIG", "SET", "maxmemory", "1"]);
    let client = &mut primary.client();
    let limit = counted(client) + 4 * MB;
    limit_to(client, limit);
    fill(client, "k", 20_000);

    assert!(figure(client, "mem_not_counted_for_evict") > 12 * MB);
    let kept = count_keys(client, "k");
    assert!((2000..4000).contains(&kept), "{kept}");
    wait_until("the replica has the same data", || digest(replica) == digest(primary));
    assert_eq!(figure(&mut replica.client(), "evicted_keys"), 0);
}

#[test]
fn a_replica_that_takes_over_evicts_and_refuses_no_write() {
    let cluster = Cluster::form(1, 1, &[&FLAGS[..], &PATIENT].concat());
    let [old, new] = [0, 1].map(|copy| cluster.copies("k")[copy]);
    let client = &mut cluster.nodes[new].client();
    fill(&mut cluster.nodes[old].client(), "k", 6000);
    wait_until("the replica has every key", || count_keys(client, "k") == 6000);
    let limit = counted(client) - 2 * MB;
    run(client, &["CONFIG", "SET", "maxmemory", &limit.to_string()]);

    cluster.order(new, &["CLUSTER", "FAILOVER"]);
    wait_until("it takes a write", || {
        let reply = client.call(&["SET", "first", "1"]).unwrap();
        assert!(!reply.error().is_some_and(|error| error.starts_with("OOM")));
        reply.is_ok()
    });
    wait_until("it keeps to its limit", || counted(client) < limit + 64 * KB);
    assert!((2000..5000).contains(&count_keys(client, "k")));
    wait_until("the copies agree", || digest(&cluster.nodes[old]) == digest(&cluster.nodes[new]));
}

#[test]
fn a_full_node_still_redirects() {
    let cluster = Cluster::form(2, 0, &["--maxmemory", "1"]);
    let owner = cluster.copies("k")[0];
    let refusal = cluster.router(Duration::from_secs(5)).call(&["SET", "k", "v"]).unwrap();
    assert!(refusal.error().unwrap().starts_with("OOM "), "{refusal}");
    let redirect = cluster.ask(1 - owner, &["SET", "k", "v"]).unwrap();
    assert!(redirect.error().unwrap().starts_with("MOVED "), "{redirect}");
}
