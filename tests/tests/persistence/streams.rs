//! What the random commands cannot compare about a stream's copies: the times of deliveries, and replay
//! under other settings or on another server.

use slotraft_tests::tools;

use super::peers::peers;
use super::*;

fn tell(server: &Server, command: &str) -> Value {
    ask(server, &Vec::from_iter(command.split(' ')))
}

/// Everything but when consumers were last seen, which the log does not hold.
fn state(server: &Server) -> Vec<Value> {
    let stream = tell(server, "XINFO STREAM s FULL COUNT 0");
    let group = &stream.get("groups").unwrap().items().unwrap()[0];
    let of_stream = ["last-generated-id", "entries-added", "entries"].map(|name| stream.get(name));
    let of_group = ["last-delivered-id", "entries-read", "pending"].map(|name| group.get(name));
    of_stream.into_iter().chain(of_group).map(|field| field.unwrap().clone()).collect()
}

#[test]
fn the_log_and_the_dump_mean_the_same_later_and_elsewhere() {
    let mut server = Server::start(&["--stream-node-max-entries", "7"]);
    tell(&server, "XGROUP CREATE s g $ MKSTREAM");
    // More words than a logged command has room for without allocating.
    let add = format!("XADD s MAXLEN ~ 50 *{}", " name value".repeat(20));
    (0..70).for_each(|_| drop(tell(&server, &add)));
    for command in [
        "XREADGROUP GROUP g ada COUNT 45 STREAMS s >",
        "XREADGROUP GROUP g ada COUNT 30 STREAMS s 0",
        "XREADGROUP GROUP g bob COUNT 2 NOACK STREAMS s >",
        "XTRIM s MAXLEN ~ 45",
        "XAUTOCLAIM s g bob 0 - COUNT 12",
        "XREADGROUP GROUP g eve COUNT 3 CLAIM 0 STREAMS s >",
        "SAVE",
    ] {
        tell(&server, command);
    }
    let expected = state(&server);
    shut_down(&mut server, &["NOSAVE"]);
    for program in [tools::slotraft()].into_iter().chain(peers()) {
        for appendonly in ["yes", "no"] {
            server.set_program(&program);
            server.set_flags(&["--appendonly", appendonly]);
            server.restart();
            assert_eq!(state(&server), expected, "{program:?} with appendonly {appendonly}");
            shut_down(&mut server, &["NOSAVE"]);
        }
    }
}

#[test]
fn a_dump_with_producers_and_released_entries_loads() {
    let Some(redis) = tools::redis_server() else { return };
    let mut server = Server::start_program(redis, &[]);
    for command in [
        "XADD s 1 name value",
        "XADD s IDMP producer message * name value",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g ada STREAMS s >",
        "XNACK s g FAIL IDS 1 1",
    ] {
        tell(&server, command);
    }
    let expected = state(&server);
    shut_down(&mut server, &["SAVE"]);
    server.set_program(tools::slotraft());
    server.restart();
    assert_eq!(state(&server), expected);
    let claimed = tell(&server, "XAUTOCLAIM s g bob 1000000 - JUSTID");
    assert_eq!(claimed.items().unwrap()[1], Value::Array(vec![Value::bulk("1-0")]));
}
