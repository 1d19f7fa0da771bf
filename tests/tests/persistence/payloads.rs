//! Values move between slotraft and real Redis or Valkey through `DUMP` and `RESTORE`.

use slotraft_proto::rdb::{ValueType, payload};
use slotraft_tests::differential::sorted;
use slotraft_tests::tools;

use super::peers::peers;
use super::*;

/// Each type's key, the command that adds item `#` to it, and the one that reads it.
const TYPES: [(&str, &str, &str); 8] = [
    ("string", "APPEND string #", "GET string"),
    ("list", "RPUSH list element# #", "LRANGE list 0 -1"),
    ("set", "SADD set member#", "SMEMBERS set"),
    ("integers", "SADD integers #", "SMEMBERS integers"),
    ("zset", "ZADD zset #.5 member#", "ZRANGE zset 0 -1 WITHSCORES"),
    ("hash", "HSET hash field# #", "HGETALL hash"),
    ("stream", "XADD stream #-1 field #", "XRANGE stream - +"),
    ("timed", "HSETEX timed PXAT 9000000000# FIELDS 1 f# #", "HPEXPIRETIME timed FIELDS 1 f101"),
];

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Replaces all data with `size` items of each type.
fn fill(server: &Server, size: usize) {
    let mut client = server.client();
    run(&mut client, &["FLUSHALL"]);
    let numbers = (100..100 + size).map(|number| number.to_string());
    let lines = numbers.flat_map(|number| TYPES.map(|(_, add, _)| add.replace('#', &number)));
    let requests = Vec::from_iter(lines.map(|line| encode(&words(&line))));
    client.send_raw(&requests.concat()).unwrap();
    requests.iter().for_each(|_| assert_eq!(client.receive().unwrap().error(), None));
    run(&mut client, &words("XGROUP CREATE stream group 0"));
    run(&mut client, &words("XREADGROUP GROUP group ada COUNT 2 STREAMS stream >"));
}

fn restore(client: &mut Client, key: &str, payload: &[u8]) -> Value {
    client.call(&[b"RESTORE", key.as_bytes(), b"0", payload, b"REPLACE"]).unwrap()
}

fn read(server: &Server, line: &str) -> Value {
    let mut client = server.client();
    run(&mut client, &["HELLO", "3"]);
    match run(&mut client, &words(line)) {
        ordered @ Value::Array(_) => ordered,
        other => sorted(other, 1),
    }
}

fn check_copies(from: &Server, to: &mut Server, skipped: Option<&str>) {
    let types = || TYPES.into_iter().filter(|&(key, ..)| Some(key) != skipped);
    for size in [3, 800] {
        fill(from, size);
        for (key, ..) in types() {
            let payload = ask(from, &["DUMP", key]);
            assert_eq!(restore(&mut to.client(), key, payload.bytes().unwrap()), Value::ok());
        }
        for line in types().map(|(.., line)| line).chain(["XPENDING stream group"]) {
            assert!(read(to, line) == read(from, line), "{line}, with {size} items");
        }
    }
}

#[test]
fn every_type_moves_both_ways() {
    let mut ours = Server::start(&["--appendfsync", "no"]);
    for program in peers() {
        let skipped = (Some(&program) == tools::valkey_server().as_ref()).then_some("timed");
        let mut theirs = Server::start_program(program, &[]);
        check_copies(&ours, &mut theirs, skipped);
        check_copies(&theirs, &mut ours, None);
    }
}

#[test]
fn a_restored_key_keeps_its_deadline_wherever_the_log_is_replayed() {
    let Some(valkey) = tools::valkey_server() else { return };
    let (mut server, source) = (Server::start(&[]), Server::start_program(valkey, &[]));
    ask(&source, &["SET", "key", "value"]);
    let payload = ask(&source, &["DUMP", "key"]);
    let command = [b"RESTORE", &b"key"[..], b"1000000", payload.bytes().unwrap()];
    assert!(server.client().call(&command).unwrap().is_ok());
    let expected = contents(&server);
    shut_down(&mut server, &["NOSAVE"]);
    server.set_flags(&["--appendonly", "yes"]);
    for program in [tools::slotraft()].into_iter().chain(peers()) {
        server.set_program(program);
        server.restart();
        assert_eq!(contents(&server), expected);
    }
}

/// The checksum is made to fit, so the damage reaches each type's own checks.
#[test]
fn a_damaged_body_is_refused_or_gives_a_sound_value() {
    let mut server = Server::start(&["--appendfsync", "no"]);
    let mut client = server.client();
    fill(&server, 3);
    for (key, add, read) in TYPES {
        let original = run(&mut client, &["DUMP", key]);
        let body = payload::open(original.bytes().unwrap()).unwrap();
        for (index, flip) in (0..body.len()).flat_map(|at| [1, 0x40, 0xFF].map(|it| (at, it))) {
            let mut damaged = body.to_vec();
            damaged[index] ^= flip;
            let sealed = payload::seal(ValueType(damaged[0]), |out| out.raw(&damaged[1..]));
            let before = run(&mut client, &["DUMP", key]);
            if let Some(error) = restore(&mut client, key, sealed.bytes()).error() {
                assert_eq!(error, "ERR Bad data format");
                // A damaged field deadline may have passed meanwhile.
                assert!(key == "timed" || run(&mut client, &["DUMP", key]) == before);
                continue;
            }
            for line in [read, &add.replace('#', "999"), "XINFO STREAM stream FULL"] {
                client.call(&words(line)).unwrap();
            }
        }
    }
    server.restart();
    assert_eq!(ask(&server, &["EXISTS", "list", "stream"]), Value::Integer(2));
}
