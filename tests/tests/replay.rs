//! The log replays to the data that its commands produced, however much later it is read.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use slotraft_tests::{Client, Server, Value, tools, wait_until};

/// Each row works on keys of its own, so that no later command can cover up a wrong log entry.
const WRITES: &[&str] = &[
    "SET plain v",
    "SET ex v EX 1000; SET px v PX 1000000; SET exat v EXAT 4102444800; SET pxat v PXAT 4102444800123",
    "SET kept v EX 1000; SET kept w KEEPTTL GET",
    "SET dropped v EX 1000; SET dropped w XX",
    "SET refused v; SET refused w NX EX 1000; SET refused x IFEQ w; SET refused-too v XX",
    "SET equal v; SET equal w IFEQ v EX 1000; SET unequal w IFNE v",
    "SET digest hello; SET digest w IFDEQ 9555e8555c62dcfd; SET digest x IFDNE 9555e8555c62dcfd",
    "SET past v; SET past w PXAT 1; APPEND past fresh",
    "SETNX setnx v; SETNX setnx w; SETEX setex 1000 v; PSETEX psetex 1000000 v",
    "SET getset v EX 1000; GETSET getset w",
    "MSET getex v getpx v getexat v; GETEX getex EX 1000; GETEX getpx PX 1000000",
    "GETEX getexat EXAT 4102444800",
    "SET getpersist v EX 1000; GETEX getpersist PERSIST",
    "SET getpast v; GETEX getpast PXAT 1; APPEND getpast fresh",
    "MSET getdel v delex v delex-if v delex-not v; GETDEL getdel; DELEX delex",
    "DELEX delex-if IFEQ v; DELEX delex-not IFNE v",
    "MSETNX m1 v m2 v; MSETNX m2 w m3 w",
    "MSETEX 2 m4 v m5 v NX EX 1000; MSETEX 2 m5 w m6 w KEEPTTL; MSETEX 2 m4 x m7 x XX PX 5000",
    "SET m8 v; MSETEX 2 m8 w m9 w PXAT 1; APPEND m8 fresh",
    "SET text v EX 1000; APPEND text w; SETRANGE text 5 x; SETRANGE padded 3 x",
    "SET count 5 EX 1000; INCR count; INCRBY count 10; DECR count; DECRBY count 3",
    "SET float 0.1 EX 1000; INCRBYFLOAT float 0.2; INCRBYFLOAT new-float 1000.1",
    "INCREX window EX 1000 ENX; INCREX window EX 5 ENX; INCREX window BYINT 9 UBOUND 5 SATURATE",
    "INCREX lasting PX 1000000; INCREX lasting BYFLOAT 0.1 PERSIST; INCREX bounded UBOUND 0",
    "INCREX spent; INCREX spent PXAT 1; INCR spent",
    "MSET del v unlink v; DEL del absent; UNLINK unlink",
    "MSET e1 v e2 v e3 v e4 v; EXPIRE e1 1000; PEXPIRE e2 1000000 NX; EXPIRE e2 5 GT",
    "EXPIREAT e3 4102444800 LT; PEXPIREAT e4 4102444800123",
    "SET expired v; EXPIRE expired -1; APPEND expired fresh",
    "SET persist v EX 1000; PERSIST persist",
    "SET old-name v EX 1000; RENAME old-name new-name; SET taken v; RENAMENX new-name taken",
    "SET original v EX 1000; COPY original copy; APPEND original w; COPY original taken REPLACE",
    "SELECT 1; SET flushed v; FLUSHDB; SET other-database v EX 1000; SELECT 0",
    "SET moved v EX 1000; MOVE moved 1; SET moved w; MOVE moved 1; COPY moved copied DB 1",
    "SELECT 1; SET returned v; COPY returned copied-back DB 0; MOVE returned 0; SELECT 0",
];

const CUT_SKETCH: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x73\xff";

fn run(client: &mut Client, commands: &str) {
    for command in commands.split("; ") {
        let reply = client.call(&command.split(' ').collect::<Vec<_>>()).unwrap();
        assert_eq!(reply.error(), None, "{command}");
    }
}

/// The value and deadline of every key in the first two databases.
fn contents(server: &Server) -> BTreeMap<String, (Value, Value)> {
    let mut client = server.client();
    let mut contents = BTreeMap::new();
    for database in ["0", "1"] {
        assert!(client.call(&["SELECT", database]).unwrap().is_ok());
        for key in client.call(&["KEYS", "*"]).unwrap().items().unwrap() {
            let key = key.text().unwrap();
            let value = client.call(&["GET", key]).unwrap();
            let deadline = client.call(&["PEXPIRETIME", key]).unwrap();
            contents.insert(format!("{database}/{key}"), (value, deadline));
        }
    }
    contents
}

fn server_after_writes() -> Server {
    let server = Server::start(&["--appendonly", "yes", "--save", ""]);
    let mut client = server.client();
    run(&mut client, "SET before-flush v; FLUSHALL");
    WRITES.iter().for_each(|commands| run(&mut client, commands));
    server
}

#[test]
fn every_write_survives_a_crash() {
    let mut server = server_after_writes();
    let before = contents(&server);
    assert_eq!(before["0/float"].0, Value::bulk("0.3"));
    server.restart();
    assert_eq!(contents(&server), before);
}

#[test]
fn redis_replays_our_log_to_the_same_data() {
    hand_over_to(tools::redis_server());
}

#[test]
fn valkey_replays_our_log_to_the_same_data() {
    hand_over_to(tools::valkey_server());
}

fn hand_over_to(peer: Option<PathBuf>) {
    let Some(peer) = peer else { return };
    let mut server = server_after_writes();
    let before = contents(&server);
    assert!(server.terminate().success());
    server.set_program(peer);
    server.restart();
    assert_eq!(contents(&server), before);
}

#[test]
fn a_write_after_expiry_does_not_revive_the_old_value() {
    let mut server = Server::start(&[]);
    let mut client = server.client();
    run(&mut client, "SET count 41 PX 1");
    wait_until("the key expires", || client.call(&["GET", "count"]).unwrap().is_null());
    run(&mut client, "INCR count");
    server.restart();
    assert_eq!(contents(&server)["0/count"], (Value::bulk("1"), Value::Integer(-1)));
}

/// The size at which a sketch turns dense shows in its bytes, and another node's may differ.
#[test]
fn a_hyperloglog_replays_to_the_same_bytes_under_other_settings() {
    for (written, replayed) in [("25", "3000"), ("3000", "25")] {
        let mut server = Server::start(&["--hll-sparse-max-bytes", written]);
        let mut client = server.client();
        run(&mut client, "PFADD one a; EXPIRE one 1000; PFADD one b c d; PFADD one e; PFCOUNT one");
        run(&mut client, "PFADD left a b; PFADD right c d; PFMERGE left right");
        // The runs reach the register of `a`, but not that of `b`.
        assert!(client.call(&[&b"SET"[..], b"cut", CUT_SKETCH]).unwrap().is_ok());
        assert!(client.call(&["PFADD", "cut", "a", "b"]).unwrap().error().is_some());
        let before = contents(&server);
        assert_ne!(before["0/cut"].0, Value::bulk(CUT_SKETCH));
        server.set_flags(&["--hll-sparse-max-bytes", replayed]);
        server.restart();
        assert_eq!(contents(&server), before);
    }
}

/// The commands race with background expiry, so there are many: some will meet a key that has just
/// expired, and that deletion belongs to the other database.
#[test]
fn a_move_onto_an_expired_key_replays() {
    let mut server = Server::start(&["--appendfsync", "no"]);
    let mut client = server.client();
    for key in 0..100 {
        run(&mut client, &format!("SET {key} new; SELECT 1; SET {key} old PX 1; SELECT 0"));
        while client.call(&["MOVE", &key.to_string(), "1"]).unwrap() == Value::Integer(0) {}
    }
    let before = contents(&server);
    assert!(before.len() == 100 && before.keys().all(|key| key.starts_with("1/")));
    server.restart();
    assert_eq!(contents(&server), before);
}

/// Replay has to treat a key as it was when the command ran, not as the clock now says.
#[test]
fn deadlines_that_pass_while_the_server_is_down_do_not_change_history() {
    const LIFE: Duration = Duration::from_secs(2);
    let mut server = Server::start(&[]);
    let mut client = server.client();
    run(&mut client, &format!("MSETEX 3 saved 1 extended 1 doomed 1 PX {}", LIFE.as_millis()));
    let deadline = SystemTime::now() + LIFE;
    run(&mut client, "INCR saved; PERSIST saved; EXPIRE extended 1000; INCR doomed");
    let mut expected = contents(&server);
    assert_eq!(expected.remove("0/doomed").unwrap().0, Value::bulk("2"));

    server.kill();
    wait_until("the first deadline passes", || SystemTime::now() > deadline);
    server.restart();
    assert_eq!(contents(&server), expected);
}
