//! Redis's replication protocol, both ways. The `random` suites also send every family of commands
//! through it, and `access` has its passwords and TLS.

mod disks;
mod failover;
mod feeding;
mod scripted;
mod sources;
mod tools;

use std::path::PathBuf;

use slotraft_tests::following::{catch_up, follow, info};
use slotraft_tests::{Client, Server, Value, wait_until};

/// Every type in two databases, with deadlines and a function. It can be run again and again.
const SAMPLES: &str = "INCR count; APPEND text x; PEXPIREAT text 4102444800000; RPUSH list a b; \
    SADD set 1 a; HINCRBY hash field 2; HPEXPIREAT hash 4102444800000 FIELDS 1 field; ZINCRBY zset 1.5 a; \
    XADD stream * field value; SELECT 3; MULTI; INCR count; SELECT 0; INCR count; EXEC; SELECT 3; \
    EVAL redis.call('INCRBYFLOAT','float',0.5) 0; SELECT 0";
const READS: &str = "GET count; GET text; PEXPIRETIME text; LRANGE list 0 -1; SORT_RO set ALPHA; \
    HGETALL hash; HPEXPIRETIME hash FIELDS 1 field; ZRANGE zset 0 -1 WITHSCORES; XRANGE stream - +; DBSIZE; \
    FCALL_RO seven 0; SELECT 3; MGET count float; DBSIZE";
const LIBRARY: &str = "#!lua name=samples\nredis.register_function{function_name='seven', \
    callback=function() return 7 end, flags={'no-writes'}}";

fn peers() -> impl Iterator<Item = PathBuf> {
    use slotraft_tests::tools;
    [tools::redis_server(), tools::valkey_server()].into_iter().flatten()
}

/// Sends commands whose arguments hold no spaces, and returns their replies.
#[track_caller]
fn calls(client: &mut Client, lines: &str) -> Vec<Value> {
    let call = |line: &str| client.call(&Vec::from_iter(line.split_whitespace())).unwrap();
    lines.split(';').map(call).collect()
}

/// The same on a new connection, where none may fail. Returns the last reply.
#[track_caller]
fn run(server: &Server, lines: &str) -> Value {
    let mut replies = calls(&mut server.client(), lines);
    assert!(replies.iter().all(|reply| reply.error().is_none()), "{lines}: {replies:?}");
    replies.pop().unwrap()
}

#[track_caller]
fn refusal(server: &Server, lines: &str) -> String {
    calls(&mut server.client(), lines).pop().unwrap().error().expect("it is refused").into()
}

fn write_samples(server: &Server) {
    let loaded = server.client().call(&["FUNCTION", "LOAD", "REPLACE", LIBRARY]).unwrap();
    assert_eq!(loaded, Value::bulk("samples"));
    run(server, SAMPLES);
}

fn samples(server: &Server) -> Vec<Value> {
    calls(&mut server.client(), READS)
}

#[track_caller]
fn assert_follows(follower: &Server, source: &Server) {
    catch_up(follower, source);
    assert_eq!(samples(follower), samples(source));
}

#[track_caller]
fn wait_for(server: &Server, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || info(server, field) == value);
}

/// How many full and partial syncs it has served.
fn syncs(source: &Server) -> [u32; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| info(source, field).parse().unwrap())
}
