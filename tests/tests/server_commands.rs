//! The server commands whose answers depend on a replica, which a transcript does not have.

use slotraft_tests::{Client, Cluster, Value, wait_until};

/// A primary and its replica. The primary goes on waiting for a replica that is frozen.
fn pair(flags: &[&str]) -> Cluster {
    let patient = ["--replica-ack-timeout", "60000", "--cluster-node-timeout", "60000"];
    Cluster::form(1, 1, &[&patient, flags].concat())
}

fn ask(client: &mut Client, command: &[&str]) -> String {
    client.call(command).unwrap().to_string()
}

fn info(client: &mut Client, field: &str) -> String {
    client.call(&["INFO"]).unwrap().field(field).unwrap().into()
}

#[test]
fn role_info_and_hello_describe_both_ends() {
    let cluster = pair(&[]);
    let [mut primary, mut replica] = [0, 1].map(|node| cluster.nodes[node].client());
    let [primary_port, replica_port] = [0, 1].map(|node| cluster.nodes[node].port());
    ask(&mut primary, &["SET", "k", "v"]);
    ask(&mut primary, &["WAIT", "1", "0"]);

    let end = info(&mut primary, "master_repl_offset");
    assert_eq!(info(&mut primary, "role"), "master");
    assert_eq!(info(&mut primary, "connected_slaves"), "1");
    let line = format!("ip=127.0.0.1,port={replica_port},state=online,offset={end}");
    assert_eq!(info(&mut primary, "slave0"), line);
    let role = format!(r#"["master", {end}, [["127.0.0.1", "{replica_port}", "{end}"]]]"#);
    assert_eq!(ask(&mut primary, &["ROLE"]), role);

    assert_eq!(info(&mut replica, "role"), "slave");
    assert_eq!(info(&mut replica, "master_port"), primary_port.to_string());
    assert_eq!(info(&mut replica, "master_link_status"), "up");
    assert_eq!(info(&mut replica, "slave_repl_offset"), end);
    assert_eq!(info(&mut replica, "master_replid"), info(&mut primary, "master_replid"));
    let role = format!(r#"["slave", "127.0.0.1", {primary_port}, "connected", {end}]"#);
    assert_eq!(ask(&mut replica, &["ROLE"]), role);
    assert_eq!(replica.call(&["HELLO"]).unwrap().get("role"), Some(&Value::bulk("replica")));
}

#[test]
fn after_wait_the_replica_shows_the_write() {
    let cluster = pair(&[]);
    let [mut primary, mut replica] = [0, 1].map(|node| cluster.nodes[node].client());
    assert_eq!(ask(&mut replica, &["READONLY"]), "OK");
    // Each takes a while to apply.
    for value in (0..20).map(|number| number.to_string().repeat(100_000)) {
        primary.send(&["SET", "k", &value]).unwrap();
        assert_eq!(ask(&mut primary, &["WAIT", "1", "0"]), "OK");
        assert_eq!(primary.receive().unwrap(), Value::Integer(1));
        assert!(replica.call(&["GET", "k"]).unwrap().text() == Some(&value));
    }
    assert_eq!(ask(&mut primary, &["WAIT", "2", "10"]), "(integer) 1");
    assert!(ask(&mut replica, &["WAIT", "0", "0"]).contains("cannot be used with replica"));
    assert!(ask(&mut replica, &["WAITAOF", "0", "0", "0"]).contains("cannot be used with replica"));
}

#[test]
fn waitaof_counts_only_copies_that_are_synced() {
    let cluster = pair(&["--appendfsync", "everysec"]);
    let mut primary = cluster.nodes[0].client();
    ask(&mut primary, &["SET", "k", "1"]);
    assert_eq!(ask(&mut primary, &["WAITAOF", "1", "1", "0"]), "[1, 1]");

    cluster.order(1, &["CONFIG", "SET", "appendfsync", "no"]);
    ask(&mut primary, &["SET", "k", "2"]);
    assert_eq!(ask(&mut primary, &["WAIT", "1", "0"]), "(integer) 1");
    assert_eq!(ask(&mut primary, &["WAITAOF", "1", "0", "0"]), "[1, 0]");
}

#[test]
fn a_wait_ends_when_its_primary_becomes_a_replica() {
    let cluster = pair(&[]);
    let [mut waiter, mut observer] = [0, 0].map(|node| cluster.nodes[node].client());
    waiter.send(&["WAIT", "2", "0"]).unwrap();
    wait_until("the client waits", || info(&mut observer, "blocked_clients") == "1");
    cluster.order(1, &["CLUSTER", "FAILOVER"]);
    let reply = waiter.receive().unwrap();
    assert!(reply.error().is_some_and(|error| error.starts_with("UNBLOCKED ")), "{reply}");
}

#[test]
fn a_shutdown_can_be_called_off_while_it_waits_for_the_replica() {
    let cluster = pair(&[]);
    let [mut stopper, mut objector] = [0, 0].map(|node| cluster.nodes[node].client());
    cluster.nodes[1].freeze();
    stopper.send(&["SHUTDOWN"]).unwrap();
    wait_until("it is called off", || objector.call(&["SHUTDOWN", "ABORT"]).unwrap().is_ok());
    assert!(stopper.receive().unwrap().error().is_some());

    // The replica may have been told to take over already, so either node can be the primary.
    cluster.nodes[1].wake();
    assert!(cluster.router(slotraft_tests::server::PATIENCE).insist(&["SET", "k", "v"]).is_ok());
    cluster.wait_until_healthy();
}
