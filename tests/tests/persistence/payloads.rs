//! Values move between slotraft and real Redis or Valkey through `DUMP` and `RESTORE`.

use slotraft_proto::rdb::{Item, Reader, ValueType, payload};
use slotraft_tests::tools;

use super::every_type::{Peer, assert_same, words};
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

pub fn restore(client: &mut Client, key: &str, payload: &[u8]) -> Value {
    client.call(&[b"RESTORE", key.as_bytes(), b"0", payload, b"REPLACE"]).unwrap()
}

#[test]
fn every_type_moves_both_ways() {
    for peer in Peer::all() {
        let ours = Server::start(&["--appendfsync", "no", "--rdb-compatibility", peer.name]);
        let theirs = Server::start_program(&peer.program, &[]);
        for (from, to) in [(&ours, &theirs), (&theirs, &ours)] {
            peer.fill(from);
            let (mut source, mut target) = (from.client(), to.client());
            run(&mut target, &["FLUSHALL"]);
            for key in run(&mut source, &["KEYS", "*"]).items().unwrap() {
                let payload = run(&mut source, &["DUMP", key.text().unwrap()]);
                let restored = restore(&mut target, key.text().unwrap(), payload.bytes().unwrap());
                assert_eq!(restored, Value::ok(), "{key:?} and {}", peer.name);
            }
            assert_same(&peer.values(to), &peer.values(from));
        }
    }
}

/// What an import relies on.
#[test]
fn a_value_copied_out_of_a_file_is_a_payload() {
    let ours = Server::start(&["--appendfsync", "no"]);
    for peer in Peer::all() {
        let theirs = Server::start_program(&peer.program, &[]);
        peer.fill(&theirs);
        ask(&theirs, &["SAVE"]);
        let expected = peer.values(&theirs);
        let mut file = fs::File::open(theirs.dir().join("dump.rdb")).unwrap();
        let (mut reader, mut copy) = (Reader::new(&mut file).unwrap(), vec![]);
        let mut targets = [ours.client(), theirs.client()];
        targets.iter_mut().for_each(|target| drop(run(target, &["FLUSHALL"])));
        while let Some(item) = reader.next_item().unwrap() {
            let Item::Record(record, source) = item else { continue };
            if record.db != 0 {
                source.skip_value(record.value_type).unwrap();
                continue;
            }
            payload::copy(record.value_type, source, &mut copy).unwrap();
            for target in &mut targets {
                assert!(restore(target, str::from_utf8(record.key).unwrap(), &copy).is_ok());
            }
        }
        [&ours, &theirs].into_iter().for_each(|it| assert_same(&peer.values(it), &expected));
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
                assert!(error.starts_with("ERR Bad data format"), "{error}");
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
