use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use slotraft_tests::client::encode;
use slotraft_tests::{Client, Server, Value, wait_until};

use crate::{assert_no_message, info, payload, subscriber};

const WORKERS: &[&str] = &["--io-threads", "4"];

fn id_of(client: &mut Client) -> String {
    client.call(&["CLIENT", "ID"]).unwrap().integer().unwrap().to_string()
}

#[test]
fn no_message_comes_before_its_subscription_or_after_its_end() {
    let (server, done) = (Server::start(WORKERS), AtomicBool::new(false));
    thread::scope(|scope| {
        // Each message waits for the write ahead of it, which widens the race.
        let flood = [encode(&["INCR", "n"]), encode(&["PUBLISH", "news", "x"])].concat();
        let (mut publisher, done) = (server.client(), &done);
        scope.spawn(move || {
            while !done.load(Relaxed) {
                publisher.send_raw(&flood).unwrap();
                (0..2).for_each(|_| drop(publisher.receive().unwrap()));
            }
        });
        let mut client = server.client();
        let kind = |reply: Value| reply.items().unwrap()[0].text().unwrap().to_owned();
        let kinds = Vec::from_iter((0..100).map(|_| {
            let first = kind(client.call(&["SUBSCRIBE", "news"]).unwrap());
            let second = kind(client.receive().unwrap());
            client
                .send_raw(&[encode(&["UNSUBSCRIBE"]), encode(&["ECHO", "end"])].concat())
                .unwrap();
            while kind(client.receive().unwrap()) == "message" {}
            (first, second, client.receive().unwrap())
        }));
        done.store(true, Relaxed);
        let expected = ("subscribe".into(), "message".into(), Value::bulk("end"));
        assert_eq!(kinds, vec![expected; 100]);
    });
}

#[test]
fn a_keys_events_arrive_in_the_order_of_its_changes() {
    let server = Server::start(&[WORKERS, &["--notify-keyspace-events", "Kg$"]].concat());
    let mut watcher = subscriber(&server, &["SUBSCRIBE", "__keyspace@0__:lock"]);
    thread::scope(|scope| {
        for mut client in (0..4).map(|_| server.client()) {
            scope.spawn(move || {
                for _ in 0..100 {
                    while !client.call(&["SET", "lock", "1", "NX"]).unwrap().is_ok() {}
                    client.call(&["DEL", "lock"]).unwrap();
                }
            });
        }
    });
    for _ in 0..400 {
        assert_eq!([payload(&mut watcher), payload(&mut watcher)], ["set", "del"]);
    }
    assert_no_message(&mut watcher);
}

#[test]
fn a_cache_is_invalidated_before_the_writer_is_answered() {
    let server = Server::start(WORKERS);
    let (mut reader, mut writer) = (subscriber(&server, &["HELLO", "3"]), server.client());
    reader.call(&["CLIENT", "TRACKING", "on"]).unwrap();
    for _ in 0..200 {
        reader.call(&["GET", "n"]).unwrap();
        writer.call(&["INCR", "n"]).unwrap();
        assert_eq!(reader.call(&["PING"]).unwrap().to_string(), r#"(push) ["invalidate", ["n"]]"#);
        reader.receive().unwrap();
    }
}

#[test]
fn invalidations_can_go_to_a_subscriber_until_it_leaves() {
    let server = Server::start(&[]);
    let (mut target, mut reader) = (server.client(), subscriber(&server, &["HELLO", "3"]));
    let id = id_of(&mut target);
    target.call(&["SUBSCRIBE", "__redis__:invalidate"]).unwrap();
    reader.call(&["CLIENT", "TRACKING", "on", "REDIRECT", &id]).unwrap();
    reader.call(&["MGET", "a", "b"]).unwrap();
    server.client().call(&["SET", "a", "1"]).unwrap();
    assert_eq!(
        target.receive().unwrap().to_string(),
        r#"["message", "__redis__:invalidate", ["a"]]"#
    );

    assert_eq!(reader.call(&["CLIENT", "KILL", "ID", &id]).unwrap(), Value::Integer(1));
    assert!(target.receive().is_err());
    server.client().call(&["SET", "b", "1"]).unwrap();
    assert_eq!(
        reader.receive().unwrap().to_string(),
        format!(r#"(push) ["tracking-redir-broken", {id}]"#)
    );
}

#[test]
fn a_blocked_client_can_be_released_or_killed_and_then_takes_nothing() {
    let server = Server::start(&[]);
    let mut admin = server.client();
    for (command, order, expected) in [
        (&["BLPOP", "jobs", "0"], "TIMEOUT", "(nil array)"),
        (&["BLPOP", "jobs", "0"], "ERROR", "(error) UNBLOCKED client unblocked via CLIENT UNBLOCK"),
        (&["WAIT", "1", "0"], "TIMEOUT", "(integer) 0"),
        (&["WAIT", "1", "0"], "ERROR", "(error) UNBLOCKED client unblocked via CLIENT UNBLOCK"),
    ] {
        let mut client = server.client();
        let id = id_of(&mut client);
        client.send(command).unwrap();
        let mut unblock = || admin.call(&["CLIENT", "UNBLOCK", &id, order]).unwrap();
        wait_until("the client is released", || unblock() == Value::Integer(1));
        assert_eq!(client.receive().unwrap().to_string(), expected);
        assert_eq!(unblock(), Value::Integer(0));
    }
    let mut client = server.client();
    let id = id_of(&mut client);
    client.send(&["BLPOP", "jobs", "0"]).unwrap();
    wait_until("the client is blocked", || info(&server, "blocked_clients") == 1);
    admin.call(&["CLIENT", "KILL", "ID", &id]).unwrap();
    assert!(client.receive().is_err());
    admin.call(&["RPUSH", "jobs", "one"]).unwrap();
    assert_eq!(admin.call(&["LLEN", "jobs"]).unwrap(), Value::Integer(1));
}

#[test]
fn every_command_of_a_pipeline_is_counted_once() {
    let server = Server::start(&[]);
    let mut client = server.client();
    let (get, set) = (encode(&["GET", "k"]), encode(&["SET", "k", "v"]));
    let pipeline = [get.repeat(70), set.repeat(3), encode(&["INCR", "k"]).repeat(5), get].concat();
    client.send_raw(&pipeline).unwrap();
    (0..79).for_each(|_| drop(client.receive().unwrap()));
    let stats = client.call(&["INFO", "commandstats"]).unwrap();
    for (command, calls, failed) in [("get", 71, 0), ("set", 3, 0), ("incr", 5, 5)] {
        let line = stats.field(&format!("cmdstat_{command}")).unwrap();
        let is_right = line.starts_with(&format!("calls={calls},"))
            && line.ends_with(&format!("failed_calls={failed}"));
        assert!(is_right, "{command}: {line}");
    }
}

#[test]
fn a_redirect_is_broken_once_its_target_has_said_goodbye() {
    let server = Server::start(WORKERS);
    let (mut reader, mut writer) = (subscriber(&server, &["HELLO", "3"]), server.client());
    for _ in 0..50 {
        let mut target = server.client();
        reader.call(&["CLIENT", "TRACKING", "on", "REDIRECT", &id_of(&mut target)]).unwrap();
        reader.call(&["GET", "k"]).unwrap();
        target.call(&["QUIT"]).unwrap();
        writer.call(&["SET", "k", "v"]).unwrap();
        assert!(reader.receive().unwrap().to_string().contains("tracking-redir-broken"));
    }
}

#[test]
fn an_eviction_is_told_ahead_of_the_reply_to_the_command_that_made_it() {
    let flags = ["--maxmemory-policy", "volatile-random"];
    let server = Server::start(&flags);
    let mut client = subscriber(&server, &["HELLO", "3"]);
    client.call(&["CLIENT", "TRACKING", "on"]).unwrap();
    // The expiry thread may make the eviction first, and then the order is left to chance.
    wait_until("the command makes the eviction", || {
        client.call(&["SET", "k", "v", "EX", "1000"]).unwrap();
        client.call(&["GET", "k"]).unwrap();
        let pipeline = [&["CONFIG", "SET", "maxmemory", "1"][..], &["PING"], &["GET", "other"]];
        client.send_raw(&pipeline.map(encode).concat()).unwrap();
        let replies = [(); 4].map(|()| client.receive().unwrap().to_string());
        client.call(&["CONFIG", "SET", "maxmemory", "0"]).unwrap();
        replies == ["OK", "PONG", r#"(push) ["invalidate", ["k"]]"#, "(nil)"]
    });
}

/// Others that are ahead of it in the queue are released while the key is being offered.
#[test]
fn a_waiter_is_served_whoever_leaves_the_queue_meanwhile() {
    let server = Server::start(WORKERS);
    let (mut writer, mut reader) = (server.client(), server.client());
    let mut others = Vec::from_iter((0..40).map(|_| server.client()));
    let ids = Vec::from_iter(others.iter_mut().map(id_of));
    let release = Vec::from_iter(ids.iter().flat_map(|id| encode(&["CLIENT", "UNBLOCK", id])));
    let mut operator = server.client();
    let wait_for = |count| wait_until("they wait", || info(&server, "blocked_clients") == count);
    for _ in 0..10 {
        let distant = ["XREAD", "BLOCK", "0", "STREAMS", "s", "99999999999999-0"];
        others.iter_mut().for_each(|other| other.send(&distant).unwrap());
        wait_for(40);
        reader.send(&["XREAD", "BLOCK", "0", "STREAMS", "s", "$"]).unwrap();
        wait_for(41);
        writer.send(&["XADD", "s", "*", "f", "v"]).unwrap();
        operator.send_raw(&release).unwrap();
        assert!(!reader.receive().unwrap().is_null());
        writer.receive().unwrap();
        for other in &mut others {
            assert!(other.receive().unwrap().is_null());
            operator.receive().unwrap();
        }
    }
}
