//! What a node reports about its cluster and its bus.

use std::time::{SystemTime, UNIX_EPOCH};

use slotraft_tests::writers::Writers;
use slotraft_tests::{Cluster, Value, wait_until};

use crate::{ask, seen, voters, wait_to_see};

fn clock() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[test]
fn the_view_shows_zones_votes_copies_health_and_the_clock() {
    let mut cluster = Cluster::form(1, 2, &["--availability-zone", "east"]);
    let ids = [0, 1, 2].map(|node| cluster.id(node));
    let (before, view, after) = (clock(), ask(&cluster, 0, "CLUSTER VIEW"), clock());
    assert!((before..=after).contains(&view.get("time").unwrap().integer().unwrap()));
    assert_eq!(view.get("myself"), Some(&Value::bulk(&ids[0])));
    assert!(ids.iter().any(|id| view.get("leader") == Some(&Value::bulk(id))));
    let shard = &view.get("shards").unwrap().items().unwrap()[0];
    assert_eq!(shard.get("slots").unwrap().to_string(), "[0, 16383]");
    let expected =
        [("zone", "east"), ("role", "replica"), ("voter", "1"), ("in-sync", "1"), ("health", "up")];
    expected.iter().for_each(|(field, value)| wait_to_see(&cluster, 0, &ids[2], field, value));
    cluster.order(0, &["SET", "foo", "1"]);
    let offset =
        ask(&cluster, 0, "INFO replication").field("master_repl_offset").unwrap().to_owned();
    wait_to_see(&cluster, 0, &ids[2], "offset", &offset);

    cluster.nodes[2].kill();
    wait_to_see(&cluster, 0, &ids[2], "health", "failed");
    wait_to_see(&cluster, 0, &ids[2], "in-sync", "0");
    assert_eq!(seen(&cluster, 0, &ids[2], "offset"), None);
    assert_eq!(
        ask(&cluster, 0, &format!("CLUSTER COUNT-FAILURE-REPORTS {}", ids[2])),
        Value::Integer(1)
    );
    let majority = |cluster: &Cluster| ask(cluster, 0, "CLUSTER VIEW").get("majority")?.integer();
    wait_until("two of three are a majority", || majority(&cluster) == Some(1));
    cluster.nodes[1].kill();
    wait_until("one of three is none", || majority(&cluster) == Some(0));
}

#[test]
fn a_node_without_a_vote_has_links_only_to_the_voters_and_its_shard() {
    let cluster = Cluster::form(7, 0, &[]);
    let voters = voters(&cluster, 0);
    for node in 0..7 {
        let peers = if voters.contains(&node) { 6 } else { 5 };
        wait_until("each peer has a link in each direction", || {
            let links = ask(&cluster, node, "CLUSTER LINKS").to_string();
            [r#""to""#, r#""from""#].map(|it| links.matches(it).count()) == [peers; 2]
        });
    }
}

#[test]
fn a_bumped_epoch_is_the_highest_and_loses_no_write() {
    let cluster = Cluster::of_six(&[]);
    let writers = Writers::start(&cluster);
    writers.wait_for_progress();
    let number = |node, field| cluster.info(node, field).unwrap().parse::<u64>().unwrap();
    let primaries = crate::KEYS.map(|key| cluster.copies(key)[0]);
    let node = primaries.into_iter().min_by_key(|&node| number(node, "cluster_my_epoch")).unwrap();
    let highest = number(node, "cluster_current_epoch");
    let bump = || ask(&cluster, node, "CLUSTER BUMPEPOCH");
    // A busy machine can leave Raft without a leader for longer than a primary will pause.
    let mut reply = Value::Null;
    wait_until("the epoch is bumped", || {
        reply = bump();
        reply.error().is_none()
    });
    let own = number(node, "cluster_my_epoch");
    assert!(own > highest && reply.to_string().ends_with(&format!(" {own}")), "{reply}");
    assert_eq!(bump(), Value::Status(format!("STILL {own}")));
    writers.verify(&cluster);
}
