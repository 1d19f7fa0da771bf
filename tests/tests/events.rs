//! Where keyspace events are raised. Which ones is for the transcripts and the random tests.

use slotraft_tests::{Client, Cluster, Server, Value};

const ALL_EVENTS: [&str; 2] = ["--notify-keyspace-events", "EAn"];

fn subscriber(server: &Server) -> Client {
    let mut client = server.client();
    client.call(&["PSUBSCRIBE", "__keyevent@0__:*"]).unwrap();
    client
}

fn tell(client: &mut Client, command: &str) {
    let reply = client.call(&Vec::from_iter(command.split(' '))).unwrap();
    assert_eq!(reply.error(), None, "{command}");
}

/// The next events, each as its name and its key.
fn receive(subscriber: &mut Client, count: usize) -> Vec<String> {
    let describe = |message: Value| {
        let [.., channel, key] = message.items().unwrap() else { panic!("{message}") };
        format!("{} {}", channel.text().unwrap().split_once(':').unwrap().1, key.text().unwrap())
    };
    (0..count).map(|_| describe(subscriber.receive().unwrap())).collect()
}

#[test]
fn a_replica_raises_the_events_of_what_it_replays() {
    let cluster = Cluster::form(1, 1, &ALL_EVENTS);
    let (mut writer, mut subscriber) = (cluster.nodes[0].client(), subscriber(&cluster.nodes[1]));
    for command in ["RPUSH list a", "LPOP list", "SET brief 1 PX 50"] {
        tell(&mut writer, command);
    }
    let of_list = ["new list", "rpush list", "lpop list", "del list"];
    assert_eq!(receive(&mut subscriber, 4), of_list);
    // As in Redis, an expiry reaches a replica as a deletion.
    assert_eq!(
        receive(&mut subscriber, 4),
        ["new brief", "set brief", "expire brief", "del brief"]
    );
}

#[test]
fn loading_a_snapshot_raises_none() {
    let server = Server::start(&[ALL_EVENTS, ["--enable-debug-command", "yes"]].concat());
    let (mut writer, mut subscriber) = (server.client(), subscriber(&server));
    for command in ["SET string 1", "SADD set a", "DEBUG RELOAD", "DEL set"] {
        tell(&mut writer, command);
    }
    let expected = ["new string", "set string", "new set", "sadd set", "del set"];
    assert_eq!(receive(&mut subscriber, 5), expected);
}

#[test]
fn a_waiter_raises_its_events_after_the_write_that_served_it() {
    let server = Server::start(&ALL_EVENTS);
    let (mut writer, mut waiter, mut subscriber) =
        (server.client(), server.client(), subscriber(&server));
    waiter.send(&["BLMOVE", "from", "to", "LEFT", "LEFT", "0"]).unwrap();
    slotraft_tests::wait_until("the client waits", || {
        writer.call(&["INFO", "clients"]).unwrap().field("blocked_clients") == Some("1")
    });
    tell(&mut writer, "RPUSH from a");
    let expected = ["new from", "rpush from", "new to", "lpush to", "lpop from", "del from"];
    assert_eq!(receive(&mut subscriber, 6), expected);
}
