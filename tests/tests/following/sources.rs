//! slotraft follows real servers.

use slotraft_tests::{Cluster, tools};

use super::*;

#[test]
fn it_copies_follows_resumes_and_takes_over() {
    // Snapshots that end in a mark, and snapshots that come with their size.
    for (program, diskless) in peers().flat_map(|it| [(it.clone(), "yes"), (it, "no")]) {
        let source = Server::start_program(program, &["--repl-diskless-sync", diskless]);
        let mut follower = Server::start(&[]);
        run(&follower, "SET old gone");
        write_samples(&source);
        follow(&follower, &source);
        assert_follows(&follower, &source);

        // The link breaks with another database selected, which the source does not name again.
        run(&source, "SELECT 3; INCR count");
        catch_up(&follower, &source);
        run(&source, "SELECT 3; CLIENT KILL TYPE replica; INCR count");
        write_samples(&source);
        assert_follows(&follower, &source);
        assert_eq!(syncs(&source), [1, 1]);

        assert_eq!(run(&source, "INCR count; WAIT 1 0"), Value::Integer(1));
        run(&follower, "REPLICAOF NO ONE; INCR count");
        run(&source, "INCR count");
        follower.restart();
        assert_eq!(samples(&follower), samples(&source));
    }
}

#[test]
fn it_resumes_after_the_source_fails_over() {
    let Some(redis) = tools::redis_server() else { return };
    let [mut first, second] = [(); 2].map(|()| Server::start_program(&redis, &[]));
    let follower = Server::start(&[]);
    follow(&second, &first);
    follow(&follower, &first);
    write_samples(&first);
    catch_up(&follower, &first);
    catch_up(&second, &first);
    first.kill();
    run(&second, "REPLICAOF NO ONE");
    write_samples(&second);
    follow(&follower, &second);
    assert_follows(&follower, &second);

    // This needs the id that the new primary gave.
    assert_eq!(run(&follower, "CLIENT KILL TYPE master"), Value::Integer(1));
    write_samples(&second);
    assert_follows(&follower, &second);
    assert_eq!(syncs(&second), [0, 2]);
}

#[test]
fn a_replica_as_the_source_says_which_database_its_stream_is_in() {
    let Some(redis) = tools::redis_server() else { return };
    let [primary, replica] = [(); 2].map(|()| Server::start_program(&redis, &[]));
    follow(&replica, &primary);
    run(&primary, "SELECT 3; INCR count");
    catch_up(&replica, &primary);
    let follower = Server::start(&[]);
    follow(&follower, &replica);
    run(&primary, "SELECT 3; INCR count");
    catch_up(&follower, &primary);
    assert_eq!(run(&follower, "SELECT 3; GET count"), Value::bulk("2"));
}

#[test]
fn clients_see_a_replica() {
    let (source, follower) = (Server::start(&[]), Server::start(&[]));
    let (mut popper, mut reader, mut listener) =
        (follower.client(), follower.client(), follower.client());
    popper.send(&["BLPOP", "list", "0"]).unwrap();
    wait_for(&follower, "blocked_clients", "1");
    follow(&follower, &source);
    assert!(popper.receive().unwrap().error().unwrap().starts_with("READONLY"));
    for write in ["SET a b", "FLUSHALL", "MULTI; DEL a", "EVAL redis.call('DEL','a') 0"] {
        assert!(refusal(&follower, write).starts_with("READONLY"), "{write}");
    }
    assert!(refusal(&follower, "WAIT 0 0").contains("cannot be used with replica"));
    assert_eq!(run(&follower, "HELLO 3").get("role"), Some(&Value::bulk("replica")));
    let (port, again) = (source.port(), format!("SLAVEOF 127.0.0.1 {}", source.port()));
    assert_eq!(run(&follower, &again).text(), Some("OK Already connected to specified master"));

    calls(&mut listener, "CONFIG SET notify-keyspace-events Et; SUBSCRIBE __keyevent@0__:xadd");
    run(&follower, "CONFIG SET maxmemory 1 maxmemory-policy allkeys-random");
    reader.send(&["XREAD", "BLOCK", "0", "STREAMS", "stream", "0"]).unwrap();
    wait_for(&follower, "blocked_clients", "1");
    run(&source, "XADD stream 1-1 a b");
    assert_eq!(reader.receive().unwrap().to_string(), r#"[["stream", [["1-1", ["a", "b"]]]]]"#);
    assert_eq!(listener.receive().unwrap().items().unwrap()[2], Value::bulk("stream"));

    assert_eq!(run(&source, "SET a b; WAIT 1 0"), Value::Integer(1));
    assert_eq!(run(&follower, "DBSIZE"), Value::Integer(2));
    let (offset, own_port) = (info(&source, "master_repl_offset"), follower.port());
    let roles = [&follower, &source].map(|server| run(server, "ROLE").to_string());
    assert_eq!(roles[0], format!(r#"["slave", "127.0.0.1", {port}, "connected", {offset}]"#));
    assert_eq!(
        roles[1],
        format!(r#"["master", {offset}, [["127.0.0.1", "{own_port}", "{offset}"]]]"#)
    );
}

#[test]
fn keys_expire_on_the_sources_word_and_messages_pass() {
    let Some(redis) = tools::redis_server() else { return };
    let source = Server::start_program(redis, &["--enable-debug-command", "yes"]);
    let follower = Server::start(&[]);
    follow(&follower, &source);
    let mut listener = follower.client();
    calls(&mut listener, "SUBSCRIBE news");
    run(
        &source,
        "DEBUG SET-ACTIVE-EXPIRE 0; MSET a 1 b 1; PEXPIRE a 50; PEXPIRE b 50; PUBLISH news hi",
    );
    assert_eq!(listener.receive().unwrap().to_string(), r#"["message", "news", "hi"]"#);
    wait_until("the keys are hidden", || run(&follower, "EXISTS a b") == Value::Integer(0));
    assert_eq!(run(&follower, "DBSIZE"), Value::Integer(2));
    run(&source, "GET a");
    catch_up(&follower, &source);
    assert_eq!(run(&follower, "DBSIZE"), Value::Integer(1));
    run(&follower, "REPLICAOF NO ONE");
    wait_until("it expires the other itself", || run(&follower, "DBSIZE") == Value::Integer(0));
}

#[test]
fn what_cannot_be_applied_halts_it_with_the_data_as_it_was() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, follower) = (Server::start_program(redis, &[]), Server::start(&[]));
    follow(&follower, &source);
    run(&source, "SET key 1; MULTI; SET key 2; ARSET array 0 value; EXEC; SET key 3");
    let halts_with = |cause: &str| {
        wait_for(&follower, "slotraft_following_halted", "1");
        assert!(info(&follower, "slotraft_following_error").contains(cause));
        assert_eq!(info(&follower, "master_link_status"), "down");
        assert_eq!(run(&follower, "GET key"), Value::bulk("1"));
        assert!(refusal(&follower, "SET key 4").starts_with("READONLY"));
    };
    halts_with("ARSET");
    run(&follower, &format!("REPLICAOF 127.0.0.1 {}", source.port()));
    halts_with("its snapshot cannot be loaded");
    run(&source, "DEL array");
    follow(&follower, &source);
    assert_eq!(run(&follower, "GET key"), Value::bulk("3"));
}

#[test]
fn the_order_outlasts_a_restart_once_it_is_in_the_file() {
    let (mut source, mut follower) = (Server::start(&[]), Server::prepare(tools::slotraft(), &[]));
    let file = follower.dir().join("redis.conf");
    std::fs::write(&file, "").unwrap();
    follower.set_flags(&[file.to_str().unwrap()]);
    follower.restart();
    write_samples(&source);
    follow(&follower, &source);
    write_samples(&source);
    catch_up(&follower, &source);
    let held = samples(&follower);
    run(&follower, "CONFIG REWRITE");
    source.kill();
    follower.restart();
    assert!(refusal(&follower, "SET a b").starts_with("READONLY"));
    assert!(refusal(&follower, "SYNC").starts_with("NOMASTERLINK"));
    assert_eq!(samples(&follower), held);
    source.restart();
    write_samples(&source);
    assert_follows(&follower, &source);

    run(&follower, "REPLICAOF NO ONE; CONFIG REWRITE");
    follower.restart();
    run(&follower, "SET a b");
}

#[test]
fn a_cluster_node_follows_nobody() {
    let mut node = Cluster::unformed(1, &[]).nodes.remove(0);
    assert_eq!(refusal(&node, "REPLICAOF NO ONE"), "ERR REPLICAOF not allowed in cluster mode.");
    node.set_flags(&["--cluster-enabled", "yes", "--replicaof", "127.0.0.1", "1"]);
    assert!(node.fail_to_start().contains("not allowed in cluster mode"));
}
