//! Monitors, statistics, subscribers and tracking clients see the commands that a script calls.

use super::*;

#[test]
fn a_monitor_sees_the_script_and_then_its_commands() {
    let server = Server::start(&[]);
    let (mut monitor, mut client) = (server.client(), server.client());
    run(&mut monitor, &["MONITOR"]);
    run(&mut client, &["EVAL", "redis.call('set', KEYS[1], 1)", "1", "k"]);
    run(&mut client, &["PING"]);
    for end in [r#""1" "k""#, r#"[0 lua] "set" "k" "1""#, r#""PING""#] {
        let line = monitor.receive().unwrap();
        assert!(line.text().unwrap().ends_with(end), "{line}");
    }
}

#[test]
fn an_error_that_a_script_passes_on_counts_once() {
    let server = Server::start(&[]);
    let mut client = server.client();
    refused(
        &mut client,
        &["EVAL", "redis.call('lpush', 'k', 1) redis.call('get', 'k')", "0"],
        "WRONGTYPE",
    );
    refused(&mut client, &["EVAL", "return redis.error_reply('MINE own')", "0"], "MINE");
    refused(&mut client, &["EVAL_RO", "return redis.pcall('del', 'k')", "0"], "ERR Write");
    let info = run(&mut client, &["INFO", "all"]);
    for (field, end) in [
        ("errorstat_WRONGTYPE", "count=1"),
        ("errorstat_MINE", "count=1"),
        ("errorstat_ERR", "count=1"),
        ("cmdstat_lpush", "rejected_calls=0,failed_calls=0"),
        ("cmdstat_get", "rejected_calls=0,failed_calls=1"),
        ("cmdstat_del", "rejected_calls=1,failed_calls=0"),
        ("cmdstat_eval", "rejected_calls=0,failed_calls=2"),
    ] {
        assert!(info.field(field).unwrap().ends_with(end), "{field}: {:?}", info.field(field));
    }
}

#[test]
fn messages_and_events_arrive_in_the_scripts_order() {
    let server = Server::start(&["--notify-keyspace-events", "E$"]);
    let mut subscriber = server.client();
    run(&mut subscriber, &["PSUBSCRIBE", "*"]);
    let script = "redis.call('publish', 'c', 'one') redis.call('set', 'two', 1) redis.call('publish', 'c', 'three')";
    run(&mut server.client(), &["EVAL", script, "0"]);
    for message in ["one", "two", "three"] {
        assert_eq!(subscriber.receive().unwrap().items().unwrap()[3], Value::bulk(message));
    }
}

#[test]
fn a_key_that_a_script_has_read_is_tracked() {
    let server = Server::start(&[]);
    let mut reader = server.client();
    run(&mut reader, &["HELLO", "3"]);
    run(&mut reader, &["CLIENT", "TRACKING", "ON"]);
    run(&mut reader, &["EVAL", "return redis.call('get', 'undeclared')", "0"]);
    run(&mut server.client(), &["SET", "undeclared", "1"]);
    assert!(reader.receive().unwrap().to_string().contains("undeclared"));
}
