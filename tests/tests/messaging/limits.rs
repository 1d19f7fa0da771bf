use slotraft_tests::{Server, Value, wait_until};

use crate::{info, payload, subscriber};

const OUTPUT_LIMITED: &str = "client_output_buffer_limit_disconnections";

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_the_others_miss_nothing() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub", "2mb", "0", "0"]);
    let _stalled = subscriber(&server, &["SUBSCRIBE", "news"]);
    let (mut reader, mut publisher) =
        (subscriber(&server, &["SUBSCRIBE", "news"]), server.client());
    let message = "x".repeat(200_000);
    wait_until("one subscriber is left", || {
        let audience = publisher.call(&["PUBLISH", "news", &message]).unwrap();
        assert_eq!(payload(&mut reader), message);
        audience == Value::Integer(1)
    });
    wait_until("it is counted", || info(&server, OUTPUT_LIMITED) == 1);
}

#[test]
fn a_client_that_stays_over_the_soft_limit_is_dropped() {
    let server = Server::start(&["--client-output-buffer-limit", "normal 0 1mb 1"]);
    let mut client = server.client();
    client.call(&["SETRANGE", "big", "30000000", "x"]).unwrap();
    client.send(&["GET", "big"]).unwrap();
    wait_until("it is dropped", || info(&server, OUTPUT_LIMITED) == 1);
    assert!(client.receive().is_err());
}

#[test]
fn the_largest_clients_are_evicted_unless_exempt() {
    let server = Server::start(&["--maxmemory-clients", "5mb"]);
    let (mut large, mut exempt) = (server.client(), server.client());
    exempt.call(&["CLIENT", "NO-EVICT", "on"]).unwrap();
    for (client, size) in [(&mut exempt, 3 << 20), (&mut large, 2 << 20)] {
        client.call(&["MULTI"]).unwrap();
        // The second may be evicted before it is answered.
        let _ = client.call(&["SET", "k", &"x".repeat(size)]);
    }
    assert!(large.receive().is_err());
    assert_eq!(exempt.call(&["EXEC"]).unwrap().to_string(), "[OK]");
}

#[test]
fn a_new_timeout_reaches_idle_clients_but_not_those_that_wait() {
    let server = Server::start(&[]);
    let (mut idle, mut blocked) = (server.client(), server.client());
    let mut listener = subscriber(&server, &["SUBSCRIBE", "news"]);
    blocked.send(&["BLPOP", "jobs", "0"]).unwrap();
    wait_until("the client is blocked", || info(&server, "blocked_clients") == 1);
    server.client().call(&["CONFIG", "SET", "timeout", "1"]).unwrap();
    assert_eq!(idle.receive().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    server.client().call(&["PUBLISH", "news", "still here"]).unwrap();
    server.client().call(&["RPUSH", "jobs", "still here"]).unwrap();
    assert_eq!([payload(&mut listener), payload(&mut blocked)], ["still here"; 2]);
}

#[test]
fn readers_are_told_of_the_keys_that_tracking_has_no_room_for() {
    let server = Server::start(&["--tracking-table-max-keys", "10"]);
    let mut reader = subscriber(&server, &["HELLO", "3"]);
    reader.call(&["CLIENT", "TRACKING", "on"]).unwrap();
    let keys = (0..50).map(|number| format!("key{number}"));
    reader.call(&Vec::from_iter(["MGET".into()].into_iter().chain(keys))).unwrap();
    for _ in 0..40 {
        assert!(
            reader.receive().unwrap().to_string().starts_with(r#"(push) ["invalidate", ["key"#)
        );
    }
    assert_eq!(info(&server, "tracking_total_keys"), 10);
}

#[test]
fn the_events_of_one_command_are_bounded_and_cost_nothing_without_a_subscriber() {
    let flags = ["--notify-keyspace-events", "Ih", "--client-query-buffer-limit", "1mb"];
    let server = Server::start(&flags);
    let (mut writer, key) = (server.client(), "k".repeat(100_000));
    let fields = Vec::from_iter((0..2000).map(|number| number.to_string()));
    let pairs = fields.iter().flat_map(|field| [field.as_str(), "v"]);
    let command = Vec::from_iter(["HSET", &key].into_iter().chain(pairs));
    writer.call(&command).unwrap();
    assert!(!server.log().contains("Dropping"));

    let mut listener =
        subscriber(&server, &["SUBSCRIBE", &format!("__subkeyspaceitem@0__:{key}\n0")]);
    writer.call(&command).unwrap();
    assert_eq!(payload(&mut listener), "hset");
    wait_until("the loss is reported", || server.log().contains("Dropping"));
    assert!(info(&server, "used_memory_peak") < 100 << 20);
}

#[test]
fn the_output_limit_holds_while_a_subscribers_worker_is_publishing() {
    let server =
        Server::start(&["--io-threads", "1", "--client-output-buffer-limit", "pubsub 1mb 0 0"]);
    let _listeners = Vec::from_iter((0..20).map(|_| subscriber(&server, &["SUBSCRIBE", "news"])));
    let script = "for i = 1, 100 do redis.call('publish', 'news', ARGV[1]) end";
    server.client().call(&["EVAL", script, "0", &"x".repeat(100_000)]).unwrap();
    wait_until("all are dropped", || info(&server, OUTPUT_LIMITED) == 20);
    assert!(info(&server, "used_memory_peak") < 150 << 20);
}
