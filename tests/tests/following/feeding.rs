//! Others follow slotraft.

use slotraft_tests::client::encode;
use slotraft_tests::{Cluster, tools};

use super::*;

/// A connection that is fed all that comes from now on.
fn tap(source: &Server) -> Client {
    let (id, end) = (info(source, "master_replid"), info(source, "master_repl_offset"));
    let (mut client, next) = (source.client(), end.parse::<u64>().unwrap() + 1);
    let answer = client.call(&["PSYNC", &id, &next.to_string()]).unwrap();
    assert_eq!(answer.text(), Some(&*format!("CONTINUE {id}")));
    client
}

#[test]
fn redis_valkey_and_slotraft_follow_and_resume() {
    let programs = Vec::from_iter(peers().chain([tools::slotraft()]));
    for (program, appendonly) in programs.iter().zip(["no", "yes", "no"]) {
        let source = Server::start(&["--appendonly", appendonly, "--enable-debug-command", "yes"]);
        let follower = Server::start_program(program, &[]);
        // Valkey cannot read Redis's form of field deadlines in a snapshot.
        write_samples(&source);
        run(&source, "HPERSIST hash FIELDS 1 field");
        follow(&follower, &source);
        assert_follows(&follower, &source);
        write_samples(&source);
        assert_follows(&follower, &source);

        assert!(run(&source, "CLIENT LIST TYPE replica").text().unwrap().contains(" flags=S "));
        run(&source, "CONFIG SET appendonly no; CLIENT KILL TYPE replica");
        write_samples(&source);
        assert_follows(&follower, &source);
        assert_eq!(syncs(&source), [1, 1]);

        run(&source, "HPERSIST hash FIELDS 1 field; DEBUG RELOAD; INCR count");
        assert_follows(&follower, &source);
        assert_eq!(syncs(&source), [2, 1]);
    }
}

#[test]
fn an_idle_link_is_kept_alive_at_the_logs_own_offsets() {
    let source = Server::start(&["--repl-ping-replica-period", "1"]);
    let before: usize = info(&source, "master_repl_offset").parse().unwrap();
    assert_eq!(tap(&source).receive().unwrap().to_string(), r#"["SELECT", "0"]"#);
    let after: usize = info(&source, "master_repl_offset").parse().unwrap();
    assert!(after > before && (after - before).is_multiple_of(encode(&["SELECT", "0"]).len()));
}

#[test]
fn a_follower_that_is_behind_the_backlog_or_a_restart_gets_a_snapshot() {
    let mut source = Server::start(&["--repl-backlog-size", "1000"]);
    let answer = |source: &Server, id: &str, next: &str| {
        source
            .client()
            .call(&["PSYNC", id, next])
            .map(|answer| answer.text().unwrap()[..4].to_owned())
    };
    let id = info(&source, "master_replid");
    drop(tap(&source));
    wait_for(&source, "connected_slaves", "0");
    run(&source, "SET a b");
    assert_eq!(answer(&source, &id, "1").unwrap(), "CONT");
    wait_for(&source, "connected_slaves", "0");
    run(&source, &format!("SET a {}; SET b c", "x".repeat(2000)));
    for next in ["1", "0", "-9223372036854775808", "9223372036854775807"] {
        assert_eq!(answer(&source, &id, next).unwrap(), "FULL");
    }
    source.restart();
    let next = info(&source, "master_repl_offset").parse::<u64>().unwrap() + 1;
    assert_eq!(answer(&source, &id, &next.to_string()).unwrap(), "FULL");
}

#[test]
fn a_follower_that_does_not_read_is_dropped() {
    let source =
        Server::start(&["--client-output-buffer-limit", "replica 4mb 0 0", "--appendonly", "no"]);
    let (mut stalled, mut writer, value) = (source.client(), source.client(), "x".repeat(1 << 20));
    stalled.send(&["SYNC"]).unwrap();
    wait_for(&source, "connected_slaves", "1");
    wait_until("it is dropped", || {
        assert!(writer.call(&["SET", "key", &value]).unwrap().is_ok());
        info(&source, "connected_slaves") == "0"
    });
    wait_for(&source, "client_output_buffer_limit_disconnections", "1");
    run(&source, "CONFIG SET repl-backlog-size 1; SET key v; SET key w");
    assert!(info(&source, "repl_backlog_histlen").parse::<usize>().unwrap() < 100);
}

#[test]
fn followers_are_limited_and_a_silent_one_is_dropped() {
    let source = Server::start(&[]);
    let _silent = Vec::from_iter((0..16).map(|_| tap(&source)));
    assert_eq!(refusal(&source, "SYNC"), "TRYAGAIN This node has 16 followers already");
    run(&source, "CONFIG SET repl-timeout 1");
    wait_for(&source, "connected_slaves", "0");
}

#[test]
fn only_committed_writes_are_sent() {
    let patient = ["--replica-ack-timeout", "60000", "--cluster-node-timeout", "60000"];
    let cluster = Cluster::form(1, 1, &patient);
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[1]);
    assert!(refusal(replica, "SYNC").starts_with("NOMASTERLINK Only a shard's primary"));
    let (mut follower, mut writer) = (tap(primary), primary.client());
    let offset = || info(primary, "master_repl_offset");
    // The write must run before the lease that the frozen replica gave runs out.
    wait_until("a write is executed and not committed", || {
        let before = offset();
        replica.freeze();
        writer.send(&["SET", "key", "value"]).unwrap();
        let is_executed = (0..50).any(|_| offset() != before);
        if !is_executed {
            replica.wake();
            writer.receive().unwrap();
            follower = tap(primary);
        }
        is_executed
    });
    follower.set_timeout(std::time::Duration::from_millis(300)).unwrap();
    assert!(follower.receive().is_err());
    replica.wake();
    assert!(writer.receive().unwrap().is_ok());
    follower.set_timeout(slotraft_tests::server::PATIENCE).unwrap();
    assert_eq!(follower.receive().unwrap().to_string(), r#"["SET", "key", "value"]"#);
}

#[test]
fn redis_is_cut_off_by_a_failover_and_resumes_on_the_new_primary() {
    let Some(redis) = tools::redis_server() else { return };
    let (cluster, follower) = (Cluster::form(1, 1, &[]), Server::start_program(redis, &[]));
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[1]);
    follow(&follower, old);
    run(old, "INCR count");
    cluster.order(1, &["CLUSTER", "FAILOVER"]);
    wait_for(&follower, "master_link_status", "down");
    cluster.router(slotraft_tests::server::PATIENCE).insist(&["INCR", "count"]);
    follow(&follower, new);
    catch_up(&follower, new);
    assert_eq!(run(&follower, "GET count"), Value::bulk("2"));
    assert_eq!(syncs(new)[1], 1);
}
