//! Data moves between slotraft and real Redis or Valkey as files.

use slotraft_tests::tools;

use super::every_type::{Peer, assert_same, words};
use super::payloads::restore;
use super::*;

pub fn peers() -> impl Iterator<Item = PathBuf> {
    [tools::redis_server(), tools::valkey_server()].into_iter().flatten()
}

/// Starts `program` on the folder of a stopped server, and checks what it finds there.
#[track_caller]
fn assert_opens(server: &mut Server, program: PathBuf, appendonly: &str, expected: &Contents) {
    server.set_program(program);
    server.set_flags(&["--appendonly", appendonly]);
    server.restart();
    assert!(contents(server) == *expected);
    server.kill();
}

#[test]
fn every_type_goes_to_each_peer_and_back_in_each_kind_of_file() {
    for peer in Peer::all() {
        let mut server = Server::start(&["--rdb-compatibility", peer.name, "--appendfsync", "no"]);
        let reopen = |server: &mut Server, program: &PathBuf, flags: &[&str]| {
            let (expected, is_ours) = (peer.everything(server), *program == tools::slotraft());
            shut_down(server, &["SAVE"]);
            server.set_program(program);
            let ours = ["--rdb-compatibility", peer.name];
            server.set_flags(&[flags, if is_ours { &ours } else { &[] }].concat());
            server.restart();
            assert_same(&peer.everything(server), &expected);
        };
        peer.fill(&server);
        // Our commands, and then the peer's, which it writes as an AOF without a snapshot.
        reopen(&mut server, &peer.program, &["--appendonly", "yes"]);
        ask(&server, &["CONFIG", "SET", "aof-use-rdb-preamble", "no"]);
        ask(&server, &["BGREWRITEAOF"]);
        finish_jobs(&server);
        reopen(&mut server, &tools::slotraft(), &[]);
        // Our base file, our snapshot, and the peer's snapshot.
        reopen(&mut server, &peer.program, &["--appendonly", "yes"]);
        reopen(&mut server, &tools::slotraft(), &["--appendonly", "no"]);
        reopen(&mut server, &peer.program, &["--appendonly", "no"]);
    }
}

#[test]
fn by_default_a_snapshot_suits_every_peer_unless_its_data_cannot() {
    let mut server = Server::start(&[]);
    for line in ["SADD set b a", "XADD stream 1 a b", "XGROUP CREATE stream group 0", "SAVE"] {
        ask(&server, &words(line));
    }
    for peer in Peer::all() {
        server.set_program(&peer.program);
        server.restart();
        assert_eq!(ask(&server, &["EXISTS", "set", "stream"]), Value::Integer(2));
    }
}

#[test]
fn redis_and_valkey_open_our_aof_after_a_clean_stop() {
    let mut server = Server::start(&[]);
    write_samples(&server, 0);
    ask(&server, &["BGREWRITEAOF"]);
    finish_jobs(&server);
    write_samples(&server, 1);
    server.restart();
    write_samples(&server, 2);
    let expected = contents(&server);
    shut_down(&mut server, &["NOSAVE"]);
    peers().for_each(|peer| assert_opens(&mut server, peer, "yes", &expected));
}

#[test]
fn redis_replays_the_commands_that_only_it_has() {
    let Some(redis) = Peer::all().find(|peer| peer.name == "redis") else { return };
    let mut server = Server::start(&[]);
    let lines = "SET a 1;BITOP ONE b a a;INCREX n;MSETEX 1 c 1 EX 9000;DELEX a IFNE 2;XADD s 1 f v;\
        XADD s IDMP p m * f v;XCFGSET s IDMP-MAXSIZE 5;XGROUP CREATE s g 0;XACKDEL s g IDS 1 1;\
        XDELEX s DELREF IDS 1 1;XADD s ACKED MAXLEN 5 * f v";
    lines.split(';').for_each(|line| drop(ask(&server, &words(line))));
    let expected = redis.values(&server);
    shut_down(&mut server, &["NOSAVE"]);
    server.set_program(&redis.program);
    server.set_flags(&["--appendonly", "yes"]);
    server.restart();
    assert_same(&redis.values(&server), &expected);
}

#[test]
fn we_open_the_dump_of_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let mut server = Server::start_program(redis, &[]);
    write_samples(&server, 0);
    let expected = contents(&server);
    shut_down(&mut server, &["SAVE"]);
    let size = fs::metadata(server.dir().join("dump.rdb")).unwrap().len();
    assert!(size < 3 * (16_384 + 26_000), "Redis compressed nothing");
    assert_opens(&mut server, tools::slotraft(), "no", &expected);

    // With an AOF, the dump is needed only once.
    assert_opens(&mut server, tools::slotraft(), "yes", &expected);
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    assert_opens(&mut server, tools::slotraft(), "yes", &expected);
}

#[test]
fn a_type_that_we_lack_is_refused_by_name() {
    let Some(redis) = tools::redis_server() else { return };
    let ours = Server::start(&[]);
    for (command, name) in [
        ("ARSET key 0 value", "an array"),
        ("VADD key VALUES 2 1 2 element", "the module type 'vectorset'"),
    ] {
        let mut server = Server::start_program(&redis, &["--appendonly", "yes"]);
        ask(&server, &words(command));
        let payload = ask(&server, &["DUMP", "key"]);
        let refusal = restore(&mut ours.client(), "key", payload.bytes().unwrap());
        assert!(refusal.error().unwrap().contains(name), "{refusal:?}");

        shut_down(&mut server, &["SAVE"]);
        server.set_program(tools::slotraft());
        let complaint = server.fail_to_start();
        assert!(
            complaint.contains(words(command)[0]) && complaint.contains("incr.aof"),
            "{complaint}"
        );
        server.set_flags(&["--appendonly", "no"]);
        let complaint = server.fail_to_start();
        let parts = ["dump.rdb: at offset", "the key \"key\"", name];
        assert!(parts.iter().all(|part| complaint.contains(part)), "{complaint}");
    }
}
