//! `CLUSTER RECOVER` and `CLUSTER FAILOVER TAKEOVER`.

use slotraft_tests::{Cluster, Value, wait_until};

use crate::{ask, assert_error, assert_keys, insist, strand_stale_replica, write_keys};

/// The risk of each shard, in the order of their slots.
fn risks(report: &Value) -> Vec<&str> {
    let mut shards = Vec::from_iter(report.get("shards").and_then(Value::items).expect("a report"));
    shards.sort_by_key(|shard| shard.get("slots").unwrap().items().unwrap()[0].integer());
    shards.iter().filter_map(|shard| shard.get("risk")?.text()).collect()
}

#[test]
fn a_lost_majority_is_rebuilt_from_the_survivors_once_the_dead_are_named() {
    let mut cluster = Cluster::of_six(&[]);
    write_keys(&cluster, "kept");
    cluster.wait_until_healthy();
    let ids = Vec::from_iter((0..6).map(|node| cluster.id(node)));
    let healthy = ask(&cluster, 0, "CLUSTER RECOVER DRYRUN");
    assert_eq!(
        (healthy.get("needed"), risks(&healthy)),
        (Some(&Value::Integer(0)), vec!["none"; 3])
    );
    assert_error(
        ask(&cluster, 0, &format!("CLUSTER RECOVER DEAD {}", ids[1])),
        "nothing to recover",
    );

    // The first shard keeps its primary, the second its replica, and the third nothing.
    let [low, middle, high] = crate::KEYS.map(|key| cluster.copies(key));
    let (survivors, dead) = ([low[0], middle[1]], [low[1], high[0], high[1], middle[0]]);
    dead.iter().for_each(|&node| cluster.nodes[node].kill());
    let plan = ask(&cluster, survivors[0], "CLUSTER RECOVER DRYRUN");
    assert_eq!(plan.get("needed"), Some(&Value::Integer(1)));
    assert_eq!(plan.get("unreachable").and_then(Value::items).map(<[_]>::len), Some(4));
    assert_eq!(risks(&plan), ["cut-off", "cut-off", "total"]);
    assert_error(ask(&cluster, survivors[1], "CLUSTER FAILOVER TAKEOVER"), "see CLUSTER RECOVER");

    let recover = |nodes: &[usize]| {
        let names = Vec::from_iter(nodes.iter().map(|&node| ids[node].as_str())).join(" ");
        ask(&cluster, survivors[0], &format!("CLUSTER RECOVER DEAD {names}"))
    };
    assert_error(recover(&dead[1..]), &format!("{} cannot be reached", ids[dead[0]]));
    assert_error(recover(&[&dead[..], &survivors[1..]].concat()), "is not dead");
    assert_eq!(cluster.members(survivors[0]).len(), 6);
    assert_eq!(risks(&recover(&dead)), risks(&plan));

    cluster.order(survivors[1], &["CLUSTER", "ADDSLOTSRANGE", "10922", "16383"]);
    let values = |cluster: &Cluster| crate::KEYS.map(|key| insist(cluster, &["GET", key]));
    assert_eq!(values(&cluster), [Value::bulk("kept"), Value::bulk("kept"), Value::Null]);
    write_keys(&cluster, "after");
    survivors.iter().for_each(|&node| cluster.nodes[node].restart());
    cluster.nodes[middle[0]].restart();
    wait_until("a node that was not dead after all knows that it is out", || {
        ask(&cluster, middle[0], "CLUSTER VIEW").get("removed") == Some(&Value::Integer(1))
    });
    cluster.nodes[middle[0]].kill();
    assert_keys(&cluster, "after");
}

#[test]
fn takeover_promotes_a_stale_replica_and_the_old_primary_follows_it() {
    let mut cluster = strand_stale_replica(&[]);
    cluster.order(1, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    assert_eq!(ask(&cluster, 1, "GET foo"), Value::bulk("old"));
    cluster.nodes[0].restart();
    cluster.wait_until_healthy();
    cluster.order(0, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    assert_eq!(ask(&cluster, 0, "GET foo"), Value::bulk("old"));
}

#[test]
fn takeover_saves_a_pair_that_has_lost_its_only_voter() {
    let mut cluster = Cluster::form(1, 1, &[]);
    write_keys(&cluster, "kept");
    cluster.wait_until_healthy();
    cluster.nodes[0].kill();
    cluster.order(1, &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    assert_eq!(ask(&cluster, 1, "GETSET foo changed"), Value::bulk("kept"));
    assert_eq!(cluster.members(1).len(), 1);
}

#[test]
fn two_recoveries_at_once_end_in_one_cluster() {
    let cluster = Cluster::form(1, 4, &[]);
    write_keys(&cluster, "kept");
    let dead = Vec::from_iter((2..5).map(|node| cluster.id(node))).join(" ");
    // Frozen nodes keep each survey waiting, so the two overlap.
    cluster.nodes[2..].iter().for_each(|node| node.freeze());
    let recover = |node| ask(&cluster, node, &format!("CLUSTER RECOVER DEAD {dead}"));
    std::thread::scope(|scope| drop([0, 1].map(|node| scope.spawn(move || recover(node)))));
    let group = |node| ask(&cluster, node, "CLUSTER VIEW").get("cluster").cloned();
    wait_until("the survivors are one cluster", || {
        // Each may have given way to the other.
        if cluster.members(0).len() > 2 {
            recover(0);
        }
        (0..2).all(|node| cluster.members(node).len() == 2) && group(0) == group(1)
    });
}
