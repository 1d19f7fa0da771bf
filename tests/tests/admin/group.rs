//! A one-shard group, whose clients know it through Sentinel and under addresses of their own.

use slotraft_tests::Cluster;
use slotraft_tests::port::Ports;

use crate::{FLAGS, change, layout, wait_for_findings};

#[test]
fn a_group_is_operated_like_a_cluster() {
    let ports = Ports::reserve(3);
    let mut group = Cluster::listed(3, 2, |node| {
        let port = ports.first() + node as u16;
        let own = "--cluster-enabled no --cluster-announce-client-ipv4 localhost";
        format!("{own} --sentinel-port {port} {}", FLAGS.join(" "))
    });
    group.restart_all();
    wait_for_findings(&group, 0, &[]);

    change(&group, "failover --to @1", "is the primary");
    let mut client = group.nodes[1].client();
    for command in [&["SET", "a", "1"][..], &["SELECT", "3"], &["SET", "b", "2"]] {
        assert!(client.call(command).unwrap().is_ok());
    }
    let primary = &wait_for_findings(&group, 0, &[])["shards"][0]["nodes"][0];
    assert!(primary["keys"] == 2 && primary["memory"].as_u64() > Some(0), "{primary}");
    assert!(primary["host"] == "localhost" && primary["bus-host"] == "127.0.0.1", "{primary}");

    change(&group, "config set timeout 300", "every node");
    change(&group, "remove @1", "Removed");
    wait_for_findings(&group, 3, &["few-voters"]);
    assert!(!layout(&group)[0].1.contains(&1));
}
