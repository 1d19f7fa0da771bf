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

const LATER_STATE: [&str; 7] = [
    "XADD s 1 name value",
    "XADD s 2 name value",
    "XCFGSET s IDMP-DURATION 5000",
    "XADD s IDMPAUTO producer * name value other value",
    "XGROUP CREATE s g 0",
    "XREADGROUP GROUP g ada STREAMS s >",
    "XNACK s g FAIL IDS 2 2 1",
];

#[test]
fn producers_and_released_entries_pass_between_us_and_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let ours = tools::slotraft();
    for (writer, reader, appendonly) in [
        (&redis, &ours, "no"),
        (&ours, &redis, "no"),
        (&ours, &redis, "yes"),
        (&ours, &ours, "no"),
        (&ours, &ours, "yes"),
    ] {
        let mut server = Server::start_program(writer, &["--appendonly", appendonly]);
        let first_id = LATER_STATE.map(|command| tell(&server, command))[3].clone();
        let pending = tell(&server, "XPENDING s g - 2 10");
        shut_down(&mut server, &["SAVE"]);
        server.set_program(reader);
        server.restart();
        let case = format!("from {writer:?} to {reader:?} with appendonly {appendonly}");
        assert_eq!(tell(&server, "XPENDING s g - 2 10"), pending, "{case}");
        let again = tell(&server, "XADD s IDMPAUTO producer * other value name value");
        assert_eq!(again, first_id, "{case}");
        let claimed = tell(&server, "XREADGROUP GROUP g bob COUNT 1 CLAIM 1000000 STREAMS s >");
        assert!(claimed.to_string().contains(r#"[["2-0", "#), "{case}: {claimed}");
    }
}

#[test]
fn a_stream_keeps_its_limits_under_other_settings() {
    let mut server = Server::start(&["--stream-idmp-maxsize", "7"]);
    tell(&server, "XADD added 1 name value");
    tell(&server, "XGROUP CREATE grouped g 0 MKSTREAM");
    tell(&server, "CONFIG SET stream-idmp-maxsize 100");
    tell(&server, "XADD usual 1 name value");
    server.set_flags(&["--stream-idmp-maxsize", "9"]);
    server.restart();
    for (key, size, len) in [("added", 7, 1), ("grouped", 7, 0), ("usual", 100, 1)] {
        let info = tell(&server, &format!("XINFO STREAM {key}"));
        let found = ["idmp-maxsize", "length"].map(|name| info.get(name).unwrap().integer());
        assert_eq!(found, [Some(size), Some(len)], "{key}");
    }
}

#[test]
fn the_later_layout_is_written_only_while_a_stream_needs_it() {
    let server = Server::start(&[]);
    let versions = || {
        assert!(tell(&server, "SAVE").is_ok());
        let file = std::fs::read(server.dir().join("dump.rdb")).unwrap();
        let payload = tell(&server, "DUMP s").bytes().unwrap().to_vec();
        (String::from_utf8_lossy(&file[..9]).into_owned(), payload[payload.len() - 10])
    };
    tell(&server, "XADD s 1 name value");
    tell(&server, "XGROUP CREATE s g 0");
    assert_eq!(versions(), ("REDIS0010".into(), 10));
    tell(&server, "XGROUP CREATECONSUMER s g ada");
    assert_eq!(versions(), ("REDIS0011".into(), 11));
    tell(&server, "XNACK s g FAIL IDS 1 1 FORCE");
    assert_eq!(versions(), ("REDIS0014".into(), 14));
    tell(&server, "XACK s g 1");
    assert_eq!(versions(), ("REDIS0011".into(), 11));
}
