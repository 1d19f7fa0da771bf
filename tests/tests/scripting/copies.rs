//! Effects and libraries reach the AOF and snapshots, and move to and from Redis.

use std::path::PathBuf;

use slotraft_tests::tools;

use super::*;

/// Does what only its effects can repeat, over two databases, and then fails.
const ERRATIC: &str = "
    redis.call('sadd', KEYS[1], 1, 2, 3, 4, 5, 6, 7, 8, 9)
    redis.call('set', 'picked', redis.call('spop', KEYS[1]) .. math.random(), 'ex', 9999)
    redis.set_repl(redis.REPL_NONE)
    redis.call('select', 2)
    redis.call('rpush', 'times', unpack(redis.call('time')))
    error('after writing')";

const READ_ALL: &str = "
    local found = {redis.call('sort', 'set'), redis.call('get', 'picked'), redis.call('pexpiretime', 'picked'), redis.call('get', 'after')}
    redis.call('select', 2)
    return {found, redis.call('lrange', 'times', 0, -1)}";

fn peers() -> impl Iterator<Item = PathBuf> {
    [tools::redis_server(), tools::valkey_server()].into_iter().flatten()
}

fn write_samples(server: &Server) {
    let mut client = server.client();
    refused(&mut client, &["EVAL", ERRATIC, "1", "set"], "after writing");
    run(&mut client, &["MULTI"]);
    run(&mut client, &["EVAL", ERRATIC, "1", "set"]);
    run(&mut client, &["INCR", "after"]);
    run(&mut client, &["FUNCTION", "LOAD", "REPLACE", &library("kept", "return 'old'")]);
    run(&mut client, &["EXEC"]);
    // Long enough for Redis to compress it.
    let kept = library("kept", &format!("return 'new'{}", " ".repeat(200)));
    run(&mut client, &["FUNCTION", "LOAD", "REPLACE", &kept]);
    run(&mut client, &["FUNCTION", "LOAD", &library("dropped", "")]);
    run(&mut client, &["FUNCTION", "DELETE", "dropped"]);
}

fn contents(server: &Server) -> [Value; 3] {
    let commands: [&[&str]; 3] =
        [&["EVAL", READ_ALL, "0"], &["FUNCTION", "LIST", "WITHCODE"], &["FCALL", "kept", "0"]];
    commands.map(|command| run(&mut server.client(), command))
}

#[test]
fn the_aof_and_a_snapshot_restore_the_same_here_and_in_redis() {
    for (appendonly, last) in [("yes", "NOSAVE"), ("no", "SAVE")] {
        let mut server = Server::start(&["--appendonly", appendonly]);
        write_samples(&server);
        let expected = contents(&server);
        assert!(server.client().call(&["SHUTDOWN", last]).is_err());
        server.wait_for_exit();
        for program in [tools::slotraft()].into_iter().chain(peers()) {
            server.set_program(&program);
            server.restart();
            assert_eq!(contents(&server), expected, "{}", program.display());
            assert!(server.client().call(&["SHUTDOWN", "NOSAVE"]).is_err());
            server.wait_for_exit();
        }
    }
}

#[test]
fn we_open_the_libraries_in_a_snapshot_of_redis() {
    let Some(redis) = tools::redis_server() else { return };
    let mut server = Server::start_program(redis, &[]);
    write_samples(&server);
    run(&mut server.client(), &["SAVE"]);
    let expected = contents(&server);
    server.set_program(tools::slotraft());
    server.restart();
    assert_eq!(contents(&server), expected);
}

#[test]
fn dumps_of_libraries_go_both_ways() {
    let ours = Server::start(&[]);
    for theirs in peers().map(|peer| Server::start_program(peer, &[])) {
        for (from, to) in [(&ours, &theirs), (&theirs, &ours)] {
            write_samples(from);
            let dump = run(&mut from.client(), &["FUNCTION", "DUMP"]);
            run(&mut to.client(), &["FUNCTION", "FLUSH"]);
            let restore = [b"FUNCTION", &b"RESTORE"[..], dump.bytes().unwrap()];
            assert_eq!(to.client().call(&restore).unwrap(), Value::ok());
            assert_eq!(contents(to)[1..], contents(from)[1..]);
        }
    }
}
