//! A cluster is made, grown and shrunk while clients write to it.

use std::process::{Child, Stdio};

use slotraft_tests::writers::Writers;
use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

use crate::{FLAGS, change, expect, items, json, layout, tool, wait_for_findings};

#[test]
fn a_cluster_grows_and_shrinks_and_loses_no_write() {
    let mut cluster = Cluster::unformed(4, FLAGS);
    create(&cluster);
    let writers = Writers::start(&cluster);

    for _ in 0..2 {
        let flags = [&["--cluster-enabled", "yes"], FLAGS].concat();
        cluster.nodes.push(Server::start_program(tools::slotraft(), &flags));
    }
    change(&cluster, "add @4 --primary", "primary without slots");
    change(&cluster, "add @5", "@5 is an in-sync replica of @4");
    wait_for_findings(&cluster, 3, &["no-slots"]);
    rebalance_with_an_interruption(&cluster);
    writers.wait_for_progress();

    change(&cluster, "failover --from @4", "@5 is the primary");
    change(&cluster, "failover --to @4", "@4 is the primary");
    writers.wait_for_progress();

    // The seed itself goes: first a primary, and then the replica that took its place.
    change(&cluster, "remove @0 --seed @0", "Make @2 the primary");
    wait_for_findings(&cluster, 3, &["one-copy"]);
    change(&cluster, &format!("remove {}", &cluster.id(2)[..8]), "Removed @2");
    assert_eq!(Vec::from_iter(layout(&cluster).iter().map(|it| it.0)), [8192, 8192]);
    writers.wait_for_progress();

    change(&cluster, "add @0 --replica-of @5", "Discard the old data of @0");
    // The primary dies in the middle of the drain. Its replica takes over, and is lent a spare.
    cluster.order(1, &["DEBUG", "PAUSE-MOVES", "STOPPED"]);
    let mut drain = start_and_hold(&cluster, "remove @1 --shard --yes", 3);
    cluster.nodes[3].kill();
    wait_until("a spare is lent", || {
        layout(&cluster).iter().any(|it| it.1[0] == 1 && it.1.len() == 3)
    });
    cluster.order(1, &["DEBUG", "PAUSE-MOVES", "NONE"]);
    assert!(drain.wait().unwrap().success());
    let [(16384, nodes)] = &layout(&cluster)[..] else { panic!("one shard should be left") };
    assert_eq!((nodes[0], nodes.len()), (4, 3));
    expect(&cluster, "remove @4 --shard --yes", 1, "no other shard");
    wait_for_findings(&cluster, 0, &[]);
    writers.verify(&cluster);
}

fn create(cluster: &Cluster) {
    for (node, zone) in ["east", "east", "west", "west"].into_iter().enumerate() {
        cluster.order(node, &["CONFIG", "SET", "availability-zone", zone]);
        wait_until("the node has its zone", || {
            cluster.members(node).values().all(|it| it.get("zone").unwrap().text() == Some(zone))
        });
    }
    expect(cluster, "create @0 @1 @2 @3", 1, "pass --yes");
    expect(cluster, "create @0 @1 @2 @3 --dry-run --yes", 0, "Nothing was changed");
    assert_eq!(cluster.members(0).len(), 1);

    // As if a first run had been cut short.
    cluster.order(2, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]);
    change(cluster, "create @0 @1 @2 @3", "serves all slots");
    assert_eq!(layout(cluster), [(8192, vec![0, 2]), (8192, vec![3, 1])]);
    wait_for_findings(cluster, 0, &[]);
    expect(cluster, "status", 0, "west");
}

fn rebalance_with_an_interruption(cluster: &Cluster) {
    let mut overruled = start_and_hold(cluster, "rebalance --yes", 0);
    let cancelled = cluster.nodes[4].client().call(&["CLUSTER", "MIGRATION", "CANCEL", "ALL"]).ok();
    assert_eq!((cancelled, overruled.wait().unwrap().code()), (Some(Value::Integer(1)), Some(1)));
    cluster.order(0, &["DEBUG", "PAUSE-MOVES", "NONE"]);

    // The first shard gives its share, and then the second is held in its first move.
    let mut first_run = start_and_hold(cluster, "rebalance --yes", 3);
    first_run.kill().and_then(|()| first_run.wait()).unwrap();
    expect(cluster, "status", 3, "from @3 to @4 is open");

    let (_, plan) = json(cluster, "rebalance --dry-run");
    let sources = items(&plan["steps"]).iter().map(|step| &step["from"]["port"]);
    assert!(sources.eq(&[cluster.nodes[3].port(); 2]) && plan["changed"] == false, "{plan}");
    cluster.order(3, &["DEBUG", "PAUSE-MOVES", "NONE"]);
    change(cluster, "rebalance", "evenly spread");
    let mut sizes = Vec::from_iter(layout(cluster).iter().map(|it| it.0));
    sizes.sort_unstable();
    assert_eq!(sizes, [5461, 5461, 5462]);
    wait_for_findings(cluster, 0, &[]);
}

/// Starts the tool, and returns once a move from the node `source` is paused.
fn start_and_hold(cluster: &Cluster, arguments: &str, source: usize) -> Child {
    let pauses = || cluster.nodes[source].log().matches("A move is paused").count();
    cluster.order(source, &["DEBUG", "PAUSE-MOVES", "STOPPED"]);
    let (earlier, run) = (pauses(), tool(cluster, arguments).stdout(Stdio::null()).spawn());
    // Any number of other moves may come first.
    let owners = || cluster.nodes[source].client().call(&["CLUSTER", "SLOTS"]).unwrap();
    while pauses() == earlier {
        let seen = owners();
        wait_until("a move ends or is paused", || pauses() > earlier || owners() != seen);
    }
    run.unwrap()
}

#[test]
fn a_seed_that_was_removed_and_knows_no_member_is_passed_over() {
    let mut cluster = Cluster::form(1, 1, FLAGS);
    expect(&cluster, "remove @1 --yes", 0, "Removed @1");
    cluster.nodes[0].kill();
    wait_until("the node knows that it is out", || {
        let output = tool(&cluster, "status --seed @1").output().unwrap();
        String::from_utf8_lossy(&output.stderr).contains("has left its cluster")
    });
    cluster.nodes.extend(Cluster::form(1, 0, FLAGS).nodes);
    let (_, report) = json(&cluster, "status --seed @1,@2");
    assert_eq!(report["shards"][0]["nodes"][0]["port"], cluster.nodes[2].port());
}
