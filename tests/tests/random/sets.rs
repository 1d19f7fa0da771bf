//! Sets, with thresholds low enough for every form to meet every other.

use std::collections::BTreeSet;

use fastrand::Rng;
use slotraft_tests::differential::{Suite, one_of, sorted};
use slotraft_tests::{Client, Server, Value};

const FLAGS: &[&str] = &[
    "--set-max-intset-entries",
    "8",
    "--set-max-listpack-entries",
    "6",
    "--set-max-listpack-value",
    "12",
];

const MEMBER_SHAPES: &[&str] = &[
    "SADD key member",
    "SADD key members",
    "SREM key members",
    "SMOVE key key member",
    "SISMEMBER key member",
    "SMISMEMBER key members",
    "SCARD key",
    "SMEMBERS key",
    "SPOP key 99",
    "OBJECT ENCODING key",
    "OBJECT ENCODING key",
];

const ALGEBRA_SHAPES: &[&str] = &[
    "SADD key members",
    "SADD key members members",
    "SADD key members members",
    "SINTER key | key",
    "SUNION key | key",
    "SDIFF key | key",
    "SINTERSTORE key key | key",
    "SUNIONSTORE key key | key",
    "SDIFFSTORE key key key",
    "SINTERCARD 2 key key | LIMIT integer",
    "SRANDMEMBER key 99",
    "SET key text NX",
    "PEXPIREAT key time",
    "COPY key key REPLACE",
];

fn member(random: &mut Rng) -> String {
    match random.u8(..30) {
        0 => one_of(random, "9223372036854775807 -32769 2147483648 a-rather-long-member"),
        1..4 => one_of(random, "a b  01"),
        _ => random.i8(-6..6).to_string(),
    }
}

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "member" => member(random),
        "members" => Vec::from_iter((0..random.u8(1..10)).map(|_| member(random))).join("\t"),
        "few" => random.u8(..4).to_string(),
        _ => return None,
    })
}

const SUITE: Suite = Suite {
    argument,
    settle: |command, reply| if command[0] == "SMISMEMBER" { reply } else { sorted(reply, 1) },
    reads: &["SMEMBERS key"],
    flags: FLAGS,
    episodes: 250,
    ..Suite::DEFAULT
};

#[test]
fn members_and_encodings() {
    let unpredictable = &["SADD key members", "SPOP key", "SPOP key few"];
    Suite { shapes: MEMBER_SHAPES, unpredictable, ..SUITE }.run();
}

#[test]
fn algebra() {
    Suite { shapes: ALGEBRA_SHAPES, ..SUITE }.run();
}

fn items(client: &mut Client, command: &[&str]) -> Vec<Value> {
    client.call(command).unwrap().items().unwrap().to_vec()
}

/// Sends `command` for the members with this prefix and the numbers below `count`, and returns them.
fn change(client: &mut Client, command: &str, prefix: &str, count: usize) -> BTreeSet<Value> {
    let members = Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
    let reply = client.call(&[&[command.into(), "s".into()], &members[..]].concat()).unwrap();
    assert_eq!(reply, Value::Integer(count as i64));
    members.iter().map(Value::bulk).collect()
}

#[test]
fn random_picks_reach_every_member_of_every_form() {
    let server = Server::start(&["--appendonly", "no"]);
    let mut client = server.client();
    for (prefix, len) in [("", 30), ("m", 30), ("m", 200)] {
        let members = change(&mut client, "SADD", prefix, len);
        let repeating = items(&mut client, &["SRANDMEMBER", "s", "-9000"]);
        assert_eq!((repeating.len(), BTreeSet::from_iter(repeating)), (9000, members.clone()));
        for count in [len / 4, len - 1] {
            let picks = items(&mut client, &["SRANDMEMBER", "s", &count.to_string()]);
            assert_eq!(picks.len(), count);
            assert_eq!(BTreeSet::from_iter(picks).intersection(&members).count(), count);
        }
        let refusal = client.call(&["SRANDMEMBER", "s", "-9223372036854775807"]).unwrap();
        assert_eq!(refusal.error(), Some("ERR value is out of range"));

        let mut popped = items(&mut client, &["SPOP", "s", "20"]);
        assert_eq!(popped.len(), 20);
        popped.extend(items(&mut client, &["SPOP", "s", "999"]));
        popped.sort();
        assert_eq!(popped, Vec::from_iter(members));
    }
}

#[test]
fn a_scan_finds_every_member_that_stays_while_the_set_grows_and_shrinks() {
    let server = Server::start(&["--appendonly", "no"]);
    let mut client = server.client();
    let lasting = change(&mut client, "SADD", "lasting", 200);
    let (mut cursor, mut found) = ("0".to_owned(), BTreeSet::new());
    for step in 0.. {
        let reply = items(&mut client, &["SSCAN", "s", &cursor, "MATCH", "lasting*"]);
        found.extend(reply[1].items().unwrap().to_vec());
        cursor = reply[0].text().unwrap().into();
        match step {
            _ if cursor == "0" => {
                assert!(step > 9);
                break;
            }
            3 => drop(change(&mut client, "SADD", "passing", 10_000)),
            9 => drop(change(&mut client, "SREM", "passing", 10_000)),
            _ => {}
        }
    }
    assert_eq!(found, lasting);
}
