//! `DEBUG`'s digests and reloads, which transcripts cannot compare with Redis's.

use std::collections::BTreeSet;

use slotraft_tests::{Client, Cluster, Server, Value, wait_until};

const ENABLED: [&str; 2] = ["--enable-debug-command", "yes"];
/// Each leaves data that no earlier one has.
const CHANGES: &[&str] = &[
    "SET a 1",
    "SET a 2",
    "EXPIRE a 9000",
    "RENAME a b",
    "MOVE b 1",
    "RPUSH list 1 2",
    "LMOVE list list LEFT RIGHT",
    "SADD set 1 2 3",
    "SADD set x",
    "HSET hash f 1 g 2",
    "HSET hash f 2 g 1",
    "HEXPIRE hash 9000 FIELDS 1 f",
    "ZADD zset 1 a 2 b",
    "ZINCRBY zset 0.5 a",
    "XADD stream 1-1 f v",
    "XGROUP CREATE stream group 0",
    "XREADGROUP GROUP group ada STREAMS stream >",
    "XACK stream group 1-1",
    "DEBUG POPULATE 100",
];

#[track_caller]
fn run(client: &mut Client, line: &str) -> Value {
    let reply = client.call(&Vec::from_iter(line.split(' '))).unwrap();
    assert_eq!(reply.error(), None, "{line}");
    reply
}

#[test]
fn a_digest_follows_the_data_and_not_its_form() {
    let sizes = ["hash-max-listpack-entries", "set-max-listpack-entries", "set-max-intset-entries"];
    let servers = [(); 2].map(|()| Server::start(&ENABLED));
    let [packed, large] = &mut servers.each_ref().map(Server::client);
    for setting in sizes.into_iter().chain(["zset-max-listpack-entries", "list-max-listpack-size"])
    {
        run(large, &format!("CONFIG SET {setting} 1"));
    }
    let mut seen = BTreeSet::from([run(packed, "DEBUG DIGEST")]);
    for change in CHANGES {
        run(packed, change);
        run(large, change);
        let digest = run(packed, "DEBUG DIGEST");
        assert_eq!(run(large, "DEBUG DIGEST"), digest, "after {change}");
        assert!(seen.insert(digest), "after {change}");
    }
    run(packed, "COPY zset twin");
    let digests = run(packed, "DEBUG DIGEST-VALUE zset twin hash");
    let digests = digests.items().unwrap();
    assert!(digests[0] == digests[1] && digests[0] != digests[2]);
}

#[test]
fn a_reload_rebuilds_the_same_data_from_the_files() {
    for reload in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        let server = Server::start(&ENABLED);
        let client = &mut server.client();
        CHANGES.iter().for_each(|change| _ = run(client, change));
        let digest = run(client, "DEBUG DIGEST");
        run(client, "CONFIG SET hash-max-listpack-entries 1");
        run(client, reload);
        assert_eq!(run(client, "OBJECT ENCODING hash"), Value::bulk("hashtable"));
        assert_eq!(run(client, "DEBUG DIGEST"), digest);
    }
}

#[test]
fn a_reload_that_changes_the_data_is_logged() {
    let mut server = Server::start(&ENABLED);
    let client = &mut server.client();
    CHANGES.iter().for_each(|change| _ = run(client, change));
    let saved = run(client, "DEBUG DIGEST");
    run(client, "SAVE");
    run(client, "SET later 1");
    let whole = run(client, "DEBUG DIGEST");
    run(client, "HSET hash g changed");
    let refusal = client.call(&["DEBUG", "RELOAD", "NOSAVE", "NOFLUSH"]).unwrap();
    assert!(refusal.error().unwrap().contains("BUSYKEY"), "{refusal}");
    for (options, digest) in [("NOSAVE NOFLUSH MERGE", whole), ("NOSAVE", saved)] {
        run(&mut server.client(), &format!("DEBUG RELOAD {options}"));
        server.restart();
        assert_eq!(run(&mut server.client(), "DEBUG DIGEST"), digest, "{options}");
    }
}

#[test]
fn no_write_is_lost_to_a_reload() {
    let server = Server::start(&[&ENABLED[..], &["--appendfsync", "no"]].concat());
    let client = &mut server.client();
    let mut acknowledged = 0;
    std::thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            let reloads = ["DEBUG RELOAD", "DEBUG LOADAOF"].repeat(3);
            reloads.iter().for_each(|reload| _ = run(&mut server.client(), reload));
        });
        while !reloads.is_finished() {
            acknowledged += client.call(&["INCR", "n"]).unwrap().integer().map_or(0, |_| 1);
        }
    });
    assert_eq!(run(client, "INCR n"), Value::Integer(acknowledged + 1));
}

#[test]
fn in_a_cluster_populate_is_replicated_and_a_reload_is_refused() {
    let cluster =
        Cluster::form(1, 1, &[&ENABLED[..], &["--cluster-node-timeout", "10000"]].concat());
    let [primary, replica] =
        &mut [0, 1].map(|copy| cluster.nodes[cluster.copies("k")[copy]].client());
    run(primary, "DEBUG POPULATE 100");
    let digest = run(primary, "DEBUG DIGEST");
    wait_until("the replica has the keys", || run(replica, "DEBUG DIGEST") == digest);
    assert_eq!(run(replica, "DBSIZE"), Value::Integer(100));
    assert!(replica.call(&["DEBUG", "POPULATE", "200"]).unwrap().error().is_some());
    for action in ["RELOAD", "LOADAOF"] {
        assert!(primary.call(&["DEBUG", action]).unwrap().error().unwrap().contains("restarting"));
    }
}
