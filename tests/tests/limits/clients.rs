//! Many clients, and clients that do not read.

use std::time::Duration;

use rustix::process::{getrlimit, setrlimit};
use slotraft_tests::client::encode;
use slotraft_tests::tools;

use super::*;

#[test]
fn ten_thousand_are_served_and_one_more_is_told_why_not() {
    let files = getrlimit(Resource::Nofile).maximum;
    if files.is_some_and(|files| files < 11_000) {
        return tools::skip("a process may not open 11,000 files");
    }
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let mut capped = Capped::at(512);
    capped.run(&["SET", "page", &"x".repeat(100 << 10)]);
    wait_until("only the bystander is left", || {
        capped.run(&["INFO", "clients"]).field("connected_clients") == Some("1")
    });
    // Were each to keep the buffer of its reply, they would take twice the ceiling.
    let mut clients = Vec::from_iter((1..10_000).map(|_| {
        let mut client = capped.server.client();
        assert_eq!(client.call(&["GET", "page"]).unwrap().bytes().unwrap().len(), 100 << 10);
        client
    }));
    assert_refused(capped.server.client().receive(), "max number of clients reached");
    clients.iter_mut().for_each(|client| client.send(&["INCR", "count"]).unwrap());
    let counts = clients.iter_mut().map(|client| client.receive().unwrap().integer().unwrap());
    assert_eq!(counts.sum::<i64>(), (1..10_000).sum());
    capped.assert_serves();
}

#[test]
fn those_that_never_read_are_closed_when_memory_runs_short() {
    let mut capped = Capped::at(512);
    capped.run(&["SET", "large", &"x".repeat(MB)]);
    let pipeline = encode(&["GET", "large"]).repeat(1000);
    let _hoarders = Vec::from_iter((0..60).map(|_| {
        let mut hoarder = capped.server.client();
        hoarder.send_raw(&pipeline).unwrap();
        hoarder
    }));
    // Each would hold 64 MB.
    wait_until("most are closed", || {
        capped.assert_serves();
        number(&capped.server, "connected_clients") < 10
    });
    assert!(number(&capped.server, "evicted_clients") > 0);
}

#[test]
fn one_message_to_many_subscribers_cannot_take_all_memory() {
    let mut capped = Capped::at(512);
    let _subscribers = Vec::from_iter((0..100).map(|_| {
        let mut subscriber = capped.server.client();
        subscriber.call(&["SUBSCRIBE", "news"]).unwrap();
        subscriber
    }));
    let published = capped.server.client().call(&["PUBLISH", "news", &"x".repeat(20 * MB)]);
    // The publisher's request is as large as what they hold, so it may be closed with them.
    assert!(published.is_err() || published.unwrap() == Value::Integer(100));
    wait_until("most are closed", || number(&capped.server, "pubsub_clients") < 20);
    capped.assert_serves();
}

#[test]
fn a_pipeline_waits_for_its_client_to_read() {
    let server = Server::start(&["--appendonly", "no"]);
    let (mut client, mut other) = (server.client(), server.client());
    assert!(other.call(&["SET", "large", &"x".repeat(MB)]).unwrap().is_ok());
    let pipeline = [encode(&["GET", "large"]).repeat(120), encode(&["INCR", "count"])];
    client.send_raw(&pipeline.concat()).unwrap();
    wait_until("it is held up", || number(&server, "client_recent_max_output_buffer") > 60 * MB);
    assert!(other.call(&["GET", "count"]).unwrap().is_null());
    assert!(number(&server, "client_recent_max_output_buffer") < 66 * MB);
    let last = (0..=120).map(|_| client.receive().unwrap()).last();
    assert_eq!(last, Some(Value::Integer(1)));
}

#[test]
fn writers_wait_while_too_much_is_uncommitted() {
    let mut server = Server::prepare(tools::slotraft(), &["--auto-aof-rewrite-percentage", "0"]);
    server.use_faulty_disk();
    server.restart();
    let (mut writer, mut watcher) = (server.client(), server.client());
    server.disk().slow_syncs(Duration::from_secs(1));
    let writing = std::thread::spawn(move || {
        let write = encode(&["SET", "key", &"x".repeat(MB)]);
        (0..150).for_each(|_| writer.send_raw(&write).unwrap());
        (0..150).all(|_| writer.receive().unwrap().is_ok())
    });
    wait_until("all is written", || {
        // A client that waits for the log is not answered either, so this looks as each wait ends.
        let info = watcher.call(&["INFO", "replication"]).unwrap();
        let offset = |field| info.field(field).unwrap().parse::<usize>().unwrap();
        assert!(offset("master_repl_offset") - offset("slotraft_committed_offset") < 80 * MB);
        writing.is_finished()
    });
    assert!(writing.join().unwrap());
}
