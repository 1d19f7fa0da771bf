//! A server at its limit: it keeps to it, and evicts no more than it must.

use super::*;

const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";

#[test]
fn without_eviction_writes_are_refused_until_memory_is_freed() {
    let server = start("noeviction");
    let (client, value) = (&mut server.client(), "v".repeat(10 * KB - 100));
    let limit = counted(client) + 2 * MB;
    limit_to(client, limit);
    for free in [&["FLUSHALL"][..], &["FLUSHDB", "ASYNC"]] {
        let mut replies = (0..1000).map(|it| client.call(&["SET", &format!("k:{it}"), &value]));
        let stored = replies.position(|reply| reply.unwrap().error() == Some(OOM)).unwrap();
        assert!((170..215).contains(&stored), "{stored}");
        assert_eq!(count_keys(client, "k"), stored);
        // The next write comes while the keys are still being freed.
        client.send_raw(&[encode(free), encode(&["SET", "next", "1"])].concat()).unwrap();
        assert!(client.receive().unwrap().is_ok() && client.receive().unwrap().is_ok());
    }
    assert_eq!(figure(client, "evicted_keys"), 0);
}

#[test]
fn several_workers_keep_to_the_limit_together() {
    let flags = ["--io-threads", "4", "--maxmemory-policy", "allkeys-lru"];
    let server = Server::start(&[&NO_PERSISTENCE[..], &flags].concat());
    let client = &mut server.client();
    let limit = counted(client) + 4 * MB;
    limit_to(client, limit);
    std::thread::scope(|scope| {
        for prefix in ["a", "b", "{tag}c", "{tag}d"] {
            scope.spawn(|| fill(&mut server.client(), prefix, 5000));
        }
    });
    assert!(figure(client, "used_memory_peak") < limit + 2 * MB);
    run(client, &["CONFIG", "SET", "maxmemory", "0"]);
    assert!(count_keys(client, "*") > 2000);
    wait_until("every key is kept or counted", || {
        figure(client, "evicted_keys") + count_keys(client, "*") == 20_000
    });
    run(client, &["CONFIG", "RESETSTAT"]);
    assert_eq!(figure(client, "evicted_keys"), 0);
}

#[test]
fn a_large_victim_is_enough_although_it_is_freed_later() {
    let server = start("allkeys-lfu");
    let client = &mut server.client();
    run(client, &["CONFIG", "SET", "lfu-decay-time", "0"]);
    let members = |first| (first..first + 100).map(|number| format!("{number:0100}"));
    let add = |first| ["SADD".into(), "model".into()].into_iter().chain(members(first)).collect();
    run_all(client, (0..50_000).step_by(100).map(add));
    let payload = run(client, &["DUMP", "model"]).bytes().unwrap().to_vec();
    let restore: [&[u8]; 7] = [b"RESTORE", b"model", b"0", &payload, b"REPLACE", b"FREQ", b"0"];
    assert!(client.call(&restore).unwrap().is_ok());

    let client = &mut server.client();
    fill(client, "small", 100);
    wait_until("the old set is freed", || figure(client, "lazyfree_pending_objects") == 0);
    let used = counted(client);
    run(client, &["CONFIG", "SET", "maxmemory", &(used - 3 * MB).to_string()]);
    fill(client, "more", 100);
    assert_eq!(run(client, &["EXISTS", "model"]), Value::Integer(0));
    // While one thread has the set's slot locked, another may take a small key or two.
    assert!((1..40).contains(&figure(client, "evicted_keys")));
}

#[test]
fn a_snapshot_evicts_nothing() {
    let server = start("allkeys-random");
    let client = &mut server.client();
    run(client, &["SETRANGE", "large", &(16 * MB).to_string(), "x"]);
    fill(client, "small", 100);
    let used = counted(client);
    limit_to(client, used + MB);
    run(client, &["SAVE"]);
    assert!(figure(client, "used_memory_peak") > used + 8 * MB);
    assert_eq!(figure(client, "evicted_keys"), 0);
}

#[test]
fn a_pause_holds_eviction_back() {
    let server = start("allkeys-random");
    let client = &mut server.client();
    fill(client, "k", 10);
    run(client, &["CLIENT", "PAUSE", "60000", "WRITE"]);
    run(client, &["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(count_keys(client, "k"), 10);
    run(client, &["CLIENT", "UNPAUSE"]);
    wait_until("the time over the limit is counted", || {
        figure(client, "total_eviction_exceeded_time") > 0 && count_keys(client, "k") == 0
    });
}
