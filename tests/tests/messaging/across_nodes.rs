use std::collections::BTreeSet;
use std::time::Duration;

use slotraft_tests::client::encode;
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Cluster, Value, wait_until};

use crate::{assert_no_message, info, payload, subscriber};

#[test]
fn a_message_published_after_subscribe_reaches_only_the_nodes_that_want_it() {
    let mut cluster = Cluster::of_six(&[]);
    let mut publishers = Vec::from_iter(cluster.nodes.iter().map(|node| node.client()));
    let large = "x".repeat(100_000);
    for turn in 0..60 {
        let (channel, node) = (format!("room:{turn}"), &cluster.nodes[turn / 10]);
        let mut named = subscriber(node, &["SUBSCRIBE", &channel]);
        let mut matching = subscriber(node, &["PSUBSCRIBE", &format!("*:{turn}")]);
        let publisher = &mut publishers[turn % 6];
        for (channel, message) in [("unwanted", &*large), (&channel, "first"), (&channel, "second")]
        {
            publisher.call(&["PUBLISH", channel, message]).unwrap();
        }
        for client in [&mut named, &mut matching] {
            assert_eq!([payload(client), payload(client)], ["first", "second"]);
        }
    }
    let relayed: u64 = cluster.nodes.iter().map(|node| info(node, "slotraft_relayed_bytes")).sum();
    assert!((1..large.len() as u64).contains(&relayed), "{relayed} bytes travelled");

    // A publisher that has just started has heard from nobody.
    let mut listener = subscriber(&cluster.nodes[0], &["SUBSCRIBE", "news"]);
    cluster.nodes[5].restart();
    cluster.nodes[5].client().call(&["PUBLISH", "news", "back"]).unwrap();
    assert_eq!(payload(&mut listener), "back");
}

#[test]
fn a_flood_arrives_whole_and_in_order() {
    let cluster = Cluster::form(3, 0, &["--client-output-buffer-limit", "pubsub 0 0 0"]);
    let mut listener = subscriber(&cluster.nodes[1], &["SUBSCRIBE", "news"]);
    let message = |number: usize| format!("{number:02000}");
    let flood = (0..20_000).flat_map(|number| encode(&["PUBLISH", "news", &message(number)]));
    let mut publisher = cluster.nodes[0].client();
    publisher.send_raw(&Vec::from_iter(flood)).unwrap();
    (0..20_000).for_each(|number| assert!(payload(&mut listener) == message(number), "{number}"));
}

#[test]
fn shard_channels_stay_within_their_shard_and_follow_a_replica_that_leaves_it() {
    let cluster = Cluster::of_six(&[]);
    let copies = cluster.copies("room");
    let stranger = (0..3).find(|node| !copies.contains(node)).unwrap();
    for command in [&["SSUBSCRIBE", "room"][..], &["SPUBLISH", "room", "x"]] {
        let refusal = cluster.nodes[stranger].client().call(command).unwrap();
        assert!(refusal.error().is_some_and(|text| text.starts_with("MOVED")), "{refusal}");
    }
    let crossing = cluster.nodes[copies[0]].client().call(&["SSUBSCRIBE", "room", "hall"]).unwrap();
    assert!(crossing.error().is_some_and(|text| text.starts_with("CROSSSLOT")), "{crossing}");

    let mut listeners =
        [0, 1].map(|copy| subscriber(&cluster.nodes[copies[copy]], &["SSUBSCRIBE", "room"]));
    for node in copies.iter().map(|&node| &cluster.nodes[node]) {
        assert_eq!(node.client().call(&["SPUBLISH", "room", "hello"]).unwrap(), Value::Integer(1));
        listeners.iter_mut().for_each(|listener| assert_eq!(payload(listener), "hello"));
    }
    cluster.order(copies[1], &["CLUSTER", "REPLICATE", &cluster.id(stranger)]);
    assert_eq!(listeners[1].receive().unwrap().to_string(), r#"["sunsubscribe", "room", 0]"#);
    assert_no_message(&mut listeners[0]);
}

#[test]
fn every_shards_events_reach_a_subscriber_on_any_node_once() {
    let cluster =
        Cluster::of_six(&["--notify-keyspace-events", "Ex", "--cluster-keyspace-events", "yes"]);
    let listen = |node| subscriber(node, &["SUBSCRIBE", "__keyevent@0__:expired"]);
    let listeners = Vec::from_iter(cluster.nodes.iter().map(listen));
    let keys = BTreeSet::from_iter((0..100).map(|number| format!("viewer:{number}")));
    let mut router = cluster.router(PATIENCE);
    keys.iter().for_each(|key| drop(router.insist(&["SET", key, "here", "PX", "50"])));
    for mut listener in listeners {
        assert_eq!(BTreeSet::from_iter(keys.iter().map(|_| payload(&mut listener))), keys);
        assert_no_message(&mut listener);
    }
}

/// With the replica frozen nothing commits. Its primary has a moment of lease left, in which to execute.
#[test]
fn nothing_tells_of_a_write_until_it_is_committed() {
    let patient = ["--replica-ack-timeout", "60000", "--cluster-node-timeout", "60000"];
    let cluster = Cluster::of_six(&[&patient[..], &["--notify-keyspace-events", "E$"]].concat());
    let copies = cluster.copies("n");
    let (primary, replica) = (&cluster.nodes[copies[0]], &cluster.nodes[copies[1]]);
    let elsewhere = &cluster.nodes[(0..6).find(|node| !copies.contains(node)).unwrap()];
    let pipeline = [encode(&["INCR", "n"]), encode(&["PUBLISH", "news", "counted"])].concat();
    wait_until("a write is executed while the replica is frozen", || {
        let mut reader = subscriber(primary, &["HELLO", "3"]);
        reader.call(&["CLIENT", "TRACKING", "on"]).unwrap();
        reader.call(&["GET", "n"]).unwrap();
        let mut listeners = [
            subscriber(primary, &["SUBSCRIBE", "__keyevent@0__:incrby"]),
            subscriber(primary, &["SUBSCRIBE", "news"]),
            subscriber(elsewhere, &["SUBSCRIBE", "news"]),
            reader,
        ];
        let (mut writer, before) = (primary.client(), info(primary, "master_repl_offset"));
        replica.freeze();
        writer.send_raw(&pipeline).unwrap();
        let heard_early = listeners.iter_mut().any(|listener| {
            listener.set_timeout(Duration::from_millis(100)).unwrap();
            let heard = listener.receive().is_ok();
            listener.set_timeout(PATIENCE).unwrap();
            heard
        });
        let executed = info(primary, "master_repl_offset") > before;
        replica.wake();
        if executed {
            assert!(!heard_early, "news of an uncommitted write");
            listeners.iter_mut().for_each(|listener| drop(listener.receive().unwrap()));
        }
        (0..2).for_each(|_| drop(writer.receive().unwrap()));
        executed
    });
}
