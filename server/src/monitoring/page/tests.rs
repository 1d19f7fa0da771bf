//! The page of a cluster that is too large, and too hostile, to start in a test.

use std::time::Instant;

use slotraft_cluster::{Address, NodeId, Topology};
use slotraft_proto::slot::{SLOT_COUNT, Slot};

use super::*;
use crate::monitoring::history::Cause;
use crate::monitoring::survey::Glance;

fn id(number: usize) -> NodeId {
    NodeId([number as u8; 20])
}

/// Fifteen shards of two, in which node 7 is down and node 9 is behind. `text` is in all that a peer says.
fn page_of_thirty(text: &str) -> String {
    let address =
        |number| Address { host: format!("{text}-{number}"), port: 6379, ..Default::default() };
    let (mut topology, mut survey) = (Topology::default(), Survey::new());
    for number in 0..30 {
        let node = slotraft_cluster::Node { raft_id: 0, address: address(number) };
        topology.nodes.insert(id(number), node);
        let traffic = (0..60).map(|age| (number + 1) % 2 * (9000 + number * age * 37 % 4000));
        let glance = Glance {
            problem: (number == 9).then(|| text.into()),
            traffic: traffic.map(|rate| rate as u64).collect(),
            clients: 40,
            memory: 3 << 30,
            lags: [(id(number + 1), 1536)].into(),
        };
        survey.extend((number != 7).then_some((id(number), glance)));
    }
    for number in 0..15 {
        let (shard, members) = (ShardId(id(number).0), [id(2 * number), id(2 * number + 1)]);
        let record = ShardRecord {
            id: shard,
            primary: members[0],
            members: members.into(),
            in_sync: members.into_iter().filter(|it| ![id(7), id(9)].contains(it)).collect(),
            slots: Slot::all().filter(|slot| slot.index() * 15 / SLOT_COUNT == number).collect(),
            ..Default::default()
        };
        topology.shards.insert(shard, record);
    }
    let (topology, voters) = (topology.into(), (0..5).map(id).collect());
    let mut view = View { topology, voters, raft_leader: Some(id(2)), ..View::default() };
    view.failed.nodes.insert(id(7));
    let (shard, from, to) = (ShardId(id(3).0), address(7), address(6));
    let failover = Failover { seen: Instant::now(), shard, from, to, cause: Cause::Failure };
    let scene = Scene::new(&view, &survey);
    frame(scene.verdict(), scene.cluster(&[failover]), "nonce", false)
}

#[test]
fn a_large_cluster_is_added_up() {
    let page = page_of_thirty("cache");
    for text in ["Serving, with 1 node down", "29 of 30", "15 shards", "87.0 GiB", "1,160 clients"]
    {
        assert!(page.contains(text), "{text}");
    }
    assert_eq!(page.matches(">serving<").count(), 15);
    assert_eq!(page.matches(">in sync<").count(), 13);
}

#[test]
fn what_peers_say_is_escaped() {
    let (hostile, escaped) = ("\"><script>&", "&quot;&gt;&lt;script&gt;&amp;");
    let (plain, page) = (page_of_thirty("PEER"), page_of_thirty(hostile));
    assert!(plain.contains("PEER-29:6379") && plain.contains(">PEER<"));
    assert_eq!(page, plain.replace("PEER", escaped));
}
