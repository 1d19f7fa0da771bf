//! No command waits for a slot that its own script or transaction holds.

use super::*;

/// They would end the conversation, or change its form.
const LEFT_OUT: [&str; 5] = ["shutdown", "quit", "subscribe", "psubscribe", "monitor"];

/// Each command and subcommand, with as few arguments as it takes.
fn requests(entries: &Value) -> Vec<Vec<&str>> {
    let mut all = vec![];
    for entry in entries.items().unwrap().iter().map(|entry| entry.items().unwrap()) {
        let mut words = Vec::from_iter(entry[0].text().unwrap().split('|'));
        words.resize(words.len().max(entry[1].integer().unwrap().unsigned_abs() as usize), "1");
        all.extend((!LEFT_OUT.contains(&words[0])).then_some(words));
        all.extend(requests(&entry[9]));
    }
    all
}

fn try_all(server: &Server) {
    let mut client = server.client();
    let table = run(&mut client, &["COMMAND"]);
    let more = [
        "info everything",
        "cluster slot-stats slotsrange 0 16383",
        "cluster countkeysinslot 9842",
        "cluster getkeysinslot 9842 1",
    ]
    .map(|request| Vec::from_iter(request.split(' ')));
    for request in requests(&table).into_iter().chain(more.clone()) {
        // The key is that of every request, so its slot, 9842, is the one that they would lock.
        let script = ["EVAL", "redis.pcall(unpack(ARGV)) return 1", "1", "1"];
        let reply = client.call(&[&script[..], &request].concat());
        assert_eq!(reply.ok(), Some(Value::Integer(1)), "{request:?}");
        // The others may change the node for good.
        if !["cluster", "acl"].contains(&request[0]) || more.contains(&request) {
            for command in [&["MULTI"][..], &["EXISTS", "1"], &request, &["EXEC"]] {
                assert!(client.call(command).is_ok(), "{request:?}");
            }
        }
    }
}

#[test]
fn on_a_lone_server() {
    try_all(&Server::start(&["--appendonly", "no"]));
}

#[test]
fn in_a_cluster() {
    let server = Server::start(&["--cluster-enabled", "yes"]);
    let mut client = server.client();
    run(&mut client, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("it serves", || client.call(&["SET", "k", "v"]).unwrap().is_ok());
    try_all(&server);
}
