use slotraft_tests::{Client, Value, wait_until};

use crate::{Group, NAME, assert_error, text};

/// Reads events until one comes on `channel`, and returns its message.
fn next_event(listener: &mut Client, channel: &str) -> String {
    loop {
        let event = listener.receive().unwrap();
        if let [.., name, message] = event.items().unwrap()
            && name.text() == Some(channel)
        {
            return message.text().unwrap().into();
        }
    }
}

fn count(client: &mut Client) -> i64 {
    let mut count = None;
    wait_until("a write is acknowledged", || {
        count = client.call(&["INCR", "n"]).unwrap().integer();
        count.is_some()
    });
    count.unwrap()
}

#[test]
fn a_killed_primary_is_replaced_announced_and_taken_back_as_a_replica() {
    let mut group = Group::start("");
    let old = group.settled();
    let (witness, old_port) = ((old + 1) % 3, group.cluster.nodes[old].port());
    let mut listener = group.sentinel(witness);
    listener.call(&["PSUBSCRIBE", "*"]).unwrap();
    let written = count(&mut group.cluster.nodes[old].client());
    group.cluster.nodes[old].kill();

    let switch = next_event(&mut listener, "+switch-master");
    let new = group.primary(witness).unwrap();
    let new_port = group.cluster.nodes[new].port();
    assert_eq!(switch, format!("{NAME} 127.0.0.1 {old_port} 127.0.0.1 {new_port}"));
    assert!(count(&mut group.cluster.nodes[new].client()) > written);
    let replicas = group.sentinel(witness).call(&["SENTINEL", "REPLICAS", NAME]).unwrap();
    let dead = replicas.items().unwrap().iter().find(|it| text(it, "port") == old_port.to_string());
    assert_eq!(text(dead.unwrap(), "flags"), "s_down,slave,disconnected");

    group.cluster.nodes[old].restart();
    let back =
        format!("slave 127.0.0.1:{old_port} 127.0.0.1 {old_port} @ {NAME} 127.0.0.1 {new_port}");
    while next_event(&mut listener, "-sdown") != back {}
}

#[test]
fn a_failover_can_be_asked_of_any_node_and_sends_the_old_primarys_clients_away() {
    let group = Group::start("");
    for asked in 0..3 {
        let old = group.settled();
        let [mut idle, mut blocked] = [(); 2].map(|()| group.cluster.nodes[old].client());
        let written = count(&mut idle);
        blocked.send(&["BLPOP", "jobs", "0"]).unwrap();
        let mut reader = group.cluster.nodes[(old + 2) % 3].client();

        let outcome = group.sentinel((old + asked) % 3).call(&["SENTINEL", "FAILOVER", NAME]);
        assert_eq!(outcome.unwrap(), Value::ok());
        let new = group.settled();
        assert_ne!(new, old);
        assert!(idle.receive().is_err());
        if let Ok(reply) = blocked.receive() {
            assert_error(reply, "READONLY");
            assert!(blocked.receive().is_err());
        }
        assert!(count(&mut group.cluster.nodes[new].client()) > written);
        assert_eq!(reader.call(&["PING"]).unwrap().text(), Some("PONG"));
    }
}

#[test]
fn a_primary_that_wakes_up_deposed_serves_no_stale_read() {
    let group = Group::start("");
    let old = group.settled();
    let mut clients =
        [&["GET", "n"][..], &["DBSIZE"]].map(|read| (group.cluster.nodes[old].client(), read));
    clients.iter_mut().for_each(|(client, _)| _ = count(client));
    group.cluster.nodes[old].freeze();
    let witness = (old + 1) % 3;
    wait_until("another node leads", || group.primary(witness) != Some(old));
    let mut writer = group.cluster.nodes[group.primary(witness).unwrap()].client();
    wait_until("the key is deleted", || writer.call(&["DEL", "n"]).unwrap().error().is_none());
    clients.iter_mut().for_each(|(client, read)| client.send(read).unwrap());
    group.cluster.nodes[old].wake();
    for (mut client, _) in clients {
        let reply = client.receive();
        assert!(reply.as_ref().map_or(true, |reply| reply.error().is_some()), "{reply:?}");
    }
}
