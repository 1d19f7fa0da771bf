//! An atomic move copies exactly, whatever is written meanwhile. A lone server gets the same commands.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use slotraft_tests::client::encode;

use super::clients::Follower;
use super::*;

const SMALL_KEYS: usize = 3000;
const MOVES: usize = 6;
/// Values of several pieces, two of each type.
const HUGE: [(&str, &str); 6] = [
    ("list", "RPUSH @"),
    ("set", "SADD @"),
    ("zset", "ZADD @"),
    ("hash", "HSET @"),
    ("stream", "XADD @"),
    ("string", "APPEND @"),
];
/// `?` is 0 or 1, `#` any small key's number, and `!` a number that grows.
const WRITES: [&str; 19] = [
    "APPEND {b}:# x",
    "DEL {b}:# {b}:#",
    "MSET {b}:# a {b}:# b {b}:# c",
    "RENAME {b}:# {b}:#",
    "COPY {b}:# {b}:# REPLACE",
    "PEXPIREAT {b}:# 99999999999999",
    "LMOVE {b}list? {b}list? LEFT RIGHT",
    "LMOVE {b}list? {b}short? LEFT RIGHT",
    "LPUSH {b}list? !",
    "SMOVE {b}set? {b}set? #",
    "SADD {b}set? n!",
    "ZINCRBY {b}zset? 0.1 #",
    "ZRANGESTORE {b}few? {b}zset? 0 9",
    "ZPOPMIN {b}zset?",
    "HINCRBY {b}hash? # 1",
    "HPEXPIREAT {b}hash? 9999999999999 FIELDS 1 #",
    "XADD {b}stream? !-1 f v",
    "XDEL {b}stream? #-1",
    "SETRANGE {b}string? # yy",
];

fn fill(server: &Server) {
    let mut client = server.client();
    order(server, &format!("DEBUG POPULATE {SMALL_KEYS} {{b}} 40"));
    for ((name, command), number) in HUGE.iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let head = command.replace('@', &format!("{{b}}{name}{number}"));
        let commands = match *name {
            "stream" => Vec::from_iter((1..2000).map(|n| format!("{head} {n}-1 field value"))),
            "string" => vec![format!("{head} {}", "x".repeat(100_000))],
            _ => vec![(0..5000).fold(head, |all, n| format!("{all} {n} {n}"))],
        };
        let pipeline = commands.iter().map(|it| Vec::from_iter(it.split(' ')));
        client.send_raw(&Vec::from_iter(pipeline.flat_map(|it| encode(&it)))).unwrap();
        commands.iter().for_each(|_| assert_eq!(client.receive().unwrap().error(), None));
    }
    order(server, "XGROUP CREATE {b}stream0 readers 0");
    ask(server, "XREADGROUP GROUP readers ada COUNT 500 STREAMS {b}stream0 >");
    ask(server, "PEXPIREAT {b}zset0 99999999999999");
}

#[test]
fn slots_with_huge_values_arrive_as_they_are_after_every_write() {
    let (cluster, reference) = (pair(), Server::start(DEBUG));
    [&cluster.nodes[0], &reference].into_iter().for_each(fill);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let moving = scope.spawn(|| {
            for target in cluster.nodes.iter().cycle().skip(1).take(MOVES) {
                wait_for_state(target, &import(target, "3300 3300"), "completed");
            }
            done.store(true, SeqCst);
        });
        let (mut follower, mut lone) = (Follower::new(&cluster), reference.client());
        let mut rng = fastrand::Rng::with_seed(1);
        for turn in (10_000..).take_while(|_| !moving.is_finished()) {
            let fill_in = |letter| match letter {
                '?' => rng.u8(..2).to_string(),
                '#' => rng.usize(..SMALL_KEYS).to_string(),
                '!' => turn.to_string(),
                letter => letter.into(),
            };
            let command: String = WRITES[turn % WRITES.len()].chars().map(fill_in).collect();
            assert_eq!(follower.call(&command).unwrap(), call(&mut lone, &command), "{command}");
        }
    });
    assert!(done.load(SeqCst));
    let pending = "XPENDING {b}stream0 readers";
    for command in ["DBSIZE", "DEBUG DIGEST", "PEXPIRETIME {b}zset0", pending] {
        assert_eq!(ask(&cluster.nodes[0], command), ask(&reference, command), "{command}");
    }
}
