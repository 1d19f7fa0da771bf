//! Lists, and the commands that move whole values.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, one_of};

/// After these, our nodes end where Redis's do, so the encodings must agree too.
const QUEUE_SHAPES: &[&str] = &[
    "LPUSH key elements",
    "RPUSH key elements",
    "LPUSHX key element",
    "RPUSHX key elements",
    "LPOP key",
    "RPOP key",
    "LPOP key index",
    "RPOP key index",
    "LMOVE key key end end",
    "LREM key index element",
    "LTRIM key index index",
    "OBJECT ENCODING key",
    "OBJECT ENCODING key",
];

const SHAPES: &[&str] = &[
    "LPUSH key elements",
    "RPUSH key elements",
    "RPUSH key elements elements",
    "LPOP key",
    "RPOP key integer",
    "LMPOP 2 key key end | COUNT integer, ",
    "LMOVE key key end end",
    "RPOPLPUSH key key",
    "LLEN key",
    "LINDEX key integer",
    "LRANGE key integer integer",
    "LPOS key element | RANK integer, COUNT integer, MAXLEN integer",
    "LSET key index element",
    "LINSERT key BEFORE element element",
    "LINSERT key AFTER element element",
    "LREM key integer element",
    "LTRIM key integer integer",
    "SET key text NX",
    "PEXPIREAT key time",
    "RENAME key key",
    "RENAMENX key key",
    "COPY key key | REPLACE, DB 0",
];

fn element(random: &mut Rng) -> String {
    match random.u8(..40) {
        0 => "x".repeat(9000),
        1..8 => "y".repeat(900),
        _ => one_of(random, "a a b  7 07 -4097 9223372036854775807"),
    }
}

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "element" => element(random),
        "elements" => Vec::from_iter((0..random.u8(1..6)).map(|_| element(random))).join("\t"),
        "end" => one_of(random, "LEFT RIGHT"),
        "index" => one_of(random, "0 1 1 2 3 -1 -1 -2 -3"),
        _ => return None,
    })
}

fn run(shapes: &'static [&'static str], flags: &'static [&'static str]) {
    let (reads, episodes, commands_per_episode) = (&["LRANGE key 0 -1"], 80, 60);
    Suite { shapes, argument, reads, flags, episodes, commands_per_episode, ..Suite::DEFAULT }
        .run();
}

#[test]
fn nodes_limited_by_count() {
    run(SHAPES, &["--list-max-listpack-size", "4"]);
}

#[test]
fn nodes_limited_by_size() {
    run(SHAPES, &["--list-max-listpack-size", "-1"]);
}

#[test]
fn encodings_of_queues() {
    run(QUEUE_SHAPES, &["--list-max-listpack-size", "6"]);
    run(QUEUE_SHAPES, &["--list-max-listpack-size", "-1"]);
}
