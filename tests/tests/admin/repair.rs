//! Nodes die, until too few are left to vote.

use slotraft_tests::server::PATIENCE;
use slotraft_tests::writers::Writers;
use slotraft_tests::{Cluster, Value};

use crate::{FLAGS, change, expect, items, json, layout, wait_for_findings};

#[test]
fn dead_nodes_are_removed_and_a_lost_majority_is_rebuilt() {
    let mut cluster = Cluster::form(3, 1, FLAGS);
    give_up_a_write(&mut cluster);
    let writers = Writers::start(&cluster);

    // Its replica waits to be told.
    cluster.order(3, &["CONFIG", "SET", "cluster-replica-no-failover", "yes"]);
    cluster.nodes[0].kill();
    wait_for_findings(&cluster, 4, &["unserved-slots", "node-down"]);
    expect(&cluster, "status", 4, "failover --to @3");
    change(&cluster, "remove @0", "Make @3 the primary");
    writers.verify(&cluster);

    cluster.nodes[3].kill();
    wait_for_findings(&cluster, 4, &["unserved-slots", "node-down"]);
    expect(&cluster, "remove @3 --yes", 1, "--abandon-keys");
    change(&cluster, "remove @3 --abandon-keys", "All keys in 5,461 slots (0-5460) are lost");
    let report = wait_for_findings(&cluster, 0, &[]);
    expect(&cluster, "recover", 0, "nothing to recover from");

    // Of three voters, one shard has two. It dies whole.
    let votes = |shard| items(shard).iter().filter(|node| node["voter"] == true).count();
    let doomed = items(&report["shards"]).iter().position(|shard| votes(&shard["nodes"]) == 2);
    let (doomed, shards) = (doomed.unwrap(), layout(&cluster));
    let mut router = cluster.router(PATIENCE);
    let keys = Vec::from_iter((0..50).map(|number| format!("key:{number}")));
    keys.iter().for_each(|key| _ = router.insist(&["SET", key, "kept"]));
    let kept = Vec::from_iter(keys.iter().map(|key| cluster.copies(key) != shards[doomed].1));
    shards[doomed].1.iter().for_each(|&node| cluster.nodes[node].kill());
    let findings = ["no-majority", "unserved-slots", "node-down", "node-down"];
    wait_for_findings(&cluster, 4, &findings);
    expect(&cluster, "rebalance --yes", 1, "slotraft cluster recover");

    expect(&cluster, "recover", 1, "all its keys");
    let (_, plan) = json(&cluster, "recover --dry-run");
    assert_eq!(plan["steps"][0]["shards"][doomed]["risk"], "total", "{plan}");
    change(&cluster, "recover", "has a majority again");
    wait_for_findings(&cluster, 4, &["unowned-slots", "few-voters"]);
    change(&cluster, "rebalance", "They start out empty");
    wait_for_findings(&cluster, 3, &["few-voters"]);
    for (key, kept) in keys.iter().zip(kept) {
        let expected = if kept { Value::bulk("kept") } else { Value::Null };
        assert_eq!(router.insist(&["GET", key]), expected, "{key}");
    }
}

fn give_up_a_write(cluster: &mut Cluster) {
    cluster.order(2, &["SET", "{a}", "on both"]);
    cluster.nodes[5].kill();
    cluster.order(2, &["SET", "{a}", "on one"]);
    cluster.nodes[2].kill();
    cluster.nodes[5].restart();
    wait_for_findings(cluster, 4, &["unserved-slots", "node-down", "replica-behind"]);
    expect(cluster, "remove @2 --yes", 1, "--takeover");
    expect(cluster, "failover --to @5 --yes", 1, "start @2, or give them up with --takeover");
    change(cluster, "failover --to @5 --takeover", "Every write since @5 was last in sync is lost");
    cluster.nodes[2].restart();
    wait_for_findings(cluster, 0, &[]);
    assert_eq!(cluster.router(PATIENCE).insist(&["GET", "{a}"]), Value::bulk("on both"));
}
