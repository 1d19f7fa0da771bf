//! The metrics and checks of one server.

use std::fs;
use std::process::Command;

use slotraft_tests::{Server, tools, wait_until};

use super::{Monitor, health, monitored, outcome, slotraft};

#[test]
fn metrics_count_what_clients_did() {
    let (server, monitor) = monitored(&["--maxmemory", "1gb"]);
    let mut client = server.client();
    for command in ["SET a 1", "SET b 2 EX 900", "GET a", "GET a", "GET c", "LPUSH a x", "GET"] {
        client.call(&Vec::from_iter(command.split(' '))).unwrap();
    }
    monitor.wait_for_metric("clients 1");
    monitor.wait_for_metric(r#"commands_rejected_total{command="get"} 1"#);
    let scrape = monitor.get("/metrics");
    assert!(scrape.head.contains("content-type: text/plain; version=0.0.4"), "{}", scrape.head);
    for (series, value) in [
        (r#"commands_total{command="set"}"#, 2),
        (r#"commands_total{command="get"}"#, 3),
        (r#"commands_failed_total{command="lpush"}"#, 1),
        (r#"command_duration_seconds_bucket{command="get",le="+Inf"}"#, 3),
        (r#"command_duration_seconds_count{command="get"}"#, 3),
        (r#"errors_total{code="WRONGTYPE"}"#, 1),
        (r#"errors_total{code="OOM"}"#, 0),
        ("keys", 2),
        ("keys_expiring", 1),
        ("keyspace_hits_total", 2),
        ("keyspace_misses_total", 1),
        ("evicted_keys_total", 0),
        ("memory_limit_bytes", 1 << 30),
        ("log_uncommitted_bytes", 0),
        ("log_unapplied_bytes", 0),
        ("ready", 1),
    ] {
        assert_eq!(scrape.metric(series), f64::from(value), "{series}");
    }
    assert!(scrape.metric("fsync_duration_seconds_count") >= 2.0);
    assert!((1.0..=2.0).contains(&scrape.metric("commit_duration_seconds_count")));
    assert!(scrape.metric("commit_duration_seconds_sum") > 0.0);

    // INFO and Prometheus read the same counters, but only INFO's go back to zero.
    client.call(&["CONFIG", "SET", "maxmemory", "1", "maxmemory-policy", "allkeys-lru"]).unwrap();
    monitor.wait_for_metric("evicted_keys_total 2");
    assert_eq!(client.call(&["INFO"]).unwrap().field("evicted_keys"), Some("2"));
    client.call(&["CONFIG", "RESETSTAT"]).unwrap();
    assert_eq!(client.call(&["INFO"]).unwrap().field("evicted_keys"), Some("0"));
    assert_eq!(monitor.get("/metrics").metric("evicted_keys_total"), 2.0);
}

#[test]
fn a_command_counts_in_the_buckets_above_its_time() {
    let (server, monitor) = monitored(&[]);
    assert!(server.client().call(&["EVAL", "for i = 1, 1e5 do end", "0"]).unwrap().is_null());
    monitor.wait_for_metric(r#"command_duration_seconds_count{command="eval"} 1"#);
    let scrape = monitor.get("/metrics");
    let seconds = scrape.metric(r#"command_duration_seconds_sum{command="eval"}"#);
    let start = r#"slotraft_command_duration_seconds_bucket{command="eval",le=""#;
    let buckets = scrape.body.lines().filter_map(|it| it.strip_prefix(start)?.split_once("\"} "));
    let buckets = Vec::from_iter(buckets.map(|(le, count)| (le.parse::<f64>().unwrap(), count)));
    assert_eq!((buckets[0].1, buckets[buckets.len() - 1].1), ("0", "1"));
    // Times are kept to two digits.
    for (bound, count) in buckets.into_iter().filter(|it| (it.0 / seconds - 1.0).abs() > 0.02) {
        assert_eq!(count == "1", seconds <= bound, "{seconds} s, in the bucket for {bound}");
    }
}

#[test]
fn nothing_that_a_client_sent_is_shown() {
    let (server, monitor) = monitored(&[]);
    let mut client = server.client();
    client.call(&["CLIENT", "SETNAME", "SECRET"]).unwrap();
    client.call(&["SET", "SECRET", "SECRET"]).unwrap();
    client.call(&["SECRET"]).unwrap();
    client.call(&["CONFIG", "SECRET"]).unwrap();
    client.call(&["EVAL", "return redis.error_reply(ARGV[1] .. ' no')", "0", "SECRET"]).unwrap();
    monitor.wait_for_metric(r#"errors_total{code="other"} 1"#);
    for path in ["/", "/metrics", "/readyz", "/SECRET"] {
        assert!(!monitor.get(path).body.to_uppercase().contains("SECRET"), "{path}");
    }
}

#[test]
fn a_script_that_never_ends_does_not_hold_up_the_port() {
    let (server, monitor) = monitored(&[]);
    let mut client = server.client();
    client.send(&["EVAL", "redis.call('GET', KEYS[1]) while true do end", "1", "key"]).unwrap();
    wait_until("keys go uncounted", || !monitor.get("/metrics").body.contains("\nslotraft_keys "));
    assert_eq!(monitor.get("/livez").status, 200);
    assert!(monitor.get("/").body.contains("Commands a second"));
}

#[test]
fn a_node_that_loads_is_live_but_not_ready() {
    let monitor = Monitor::new();
    let mut server = Server::prepare(tools::slotraft(), &["--metrics-port", &monitor.port()]);
    // Opening a pipe waits for a writer, so this load never ends.
    let snapshot = server.dir().join("dump.rdb");
    assert!(Command::new("mkfifo").arg(&snapshot).status().unwrap().success());
    server.spawn();
    assert_eq!(monitor.wait_for_text("/livez", "ok").status, 200);
    assert_eq!(monitor.wait_for_text("/readyz", "loading its data").status, 503);
    assert!(monitor.get("/").body.contains("Loading the data"));
    assert_eq!(monitor.get("/metrics").metric("ready"), 0.0);
    let port = monitor.port();
    assert_eq!(health(&["live", "--metrics-port", &port]), (0, "live".into()));
    let loading = (1, "slotraft: not ready: loading its data".into());
    assert_eq!(health(&["--metrics-port", &port]), loading);

    server.kill();
    fs::remove_file(snapshot).unwrap();
    server.restart();
    assert_eq!(health(&["--metrics-port", &port]), (0, "ready".into()));
}

#[test]
fn health_sets_its_exit_status() {
    let mut server = Server::start(&[]);
    let port = server.port().to_string();
    assert_eq!(health(&["--port", &port]), (0, "ready".into()));
    let only_copy = "slotraft: not stoppable: the only in-sync copy of its data";
    assert_eq!(health(&["stoppable", "--port", &port]), (1, only_copy.into()));

    server.freeze();
    let mut impatient = slotraft(&["health", "--port", &port, "--timeout", "1"]);
    assert_eq!(outcome(&mut impatient), (1, "slotraft: no answer in 1 s".into()));
    server.kill();
    let (status, complaint) = health(&["--port", &port]);
    assert!(status == 1 && complaint.contains("cannot reach"), "{complaint}");
}

#[test]
fn health_needs_the_password_only_on_the_client_port() {
    let (server, monitor) = monitored(&["--requirepass", "SECRET"]);
    let check = |password| {
        let port = server.port().to_string();
        outcome(
            slotraft(&["health", "--timeout", "30", "--port", &port])
                .env("REDISCLI_AUTH", password),
        )
    };
    assert_eq!(check("SECRET"), (0, "ready".into()));
    let refusal =
        |cause| (1, format!("slotraft: cannot reach 127.0.0.1:{}: {cause}", server.port()));
    assert_eq!(check("guess"), refusal("it does not accept this user and password"));
    assert_eq!(check(""), refusal("it needs a password, in --password or REDISCLI_AUTH"));
    assert_eq!(health(&["--metrics-port", &monitor.port()]), (0, "ready".into()));
    assert!(["/", "/metrics"].iter().all(|path| !monitor.get(path).body.contains("SECRET")));
}
