//! Huge numbers and pathological patterns.

use fastrand::Rng;
use slotraft_tests::tools;

use super::*;

const NUMBERS: [&str; 12] = [
    "1",
    "1",
    "0",
    "-1",
    "536870911",
    "2147483647",
    "-2147483648",
    "4294967295",
    "4611686018427387904",
    "-4611686018427387903",
    "9223372036854775807",
    "-9223372036854775808",
];
/// Each group of commands on data, and what makes a key for them. The last words are repeated, with `#`
/// counting, for a value that is too large to be packed.
const GROUPS: [(&str, &str, &str); 10] = [
    ("string", "APPEND key", ""),
    ("bitmap", "APPEND key", ""),
    ("generic", "RPUSH key", "#"),
    ("list", "RPUSH key", "#"),
    ("set", "SADD key", "#"),
    ("hash", "HSET key", "# #"),
    ("sorted-set", "ZADD key", "# #"),
    ("geo", "GEOADD key", "1.# 1.# #"),
    ("hyperloglog", "PFADD key", "#"),
    ("stream", "XADD key 1-1", "# #"),
];
const CALLS_PER_COMMAND: usize = 60;

/// Appends words that fit an argument of `COMMAND DOCS`.
fn fill_in(argument: &Value, random: &mut Rng, words: &mut Vec<String>) {
    let text = |field| argument.get(field).and_then(Value::text).unwrap_or_default();
    let flags = argument.get("flags").and_then(Value::items).unwrap_or_default();
    if flags.iter().any(|flag| flag.text() == Some("optional")) && random.bool() {
        return;
    }
    words.extend(Some(text("token").to_owned()).filter(|token| !token.is_empty()));
    let parts = argument.get("arguments").and_then(Value::items).unwrap_or_default();
    let number = NUMBERS[random.usize(..NUMBERS.len())];
    let word = match (text("type"), text("name")) {
        ("pure-token", _) => return,
        ("block", _) => return parts.iter().for_each(|part| fill_in(part, random, words)),
        ("oneof", _) => return fill_in(&parts[random.usize(..parts.len())], random, words),
        ("key", _) => "key",
        (_, "encoding") => "u8",
        (_, "group" | "consumer") => "group",
        (_, name) if name.starts_with("num") && random.u8(..4) > 0 => "1",
        _ => number,
    };
    words.push(word.into());
}

fn make_key(client: &mut Client, (head, repeated): (&str, &str), size: usize) {
    let rest = (0..size).map(|number| repeated.replace('#', &number.to_string()));
    let rest = if repeated.is_empty() { "1".repeat(size) } else { Vec::from_iter(rest).join(" ") };
    for command in ["DEL key", &format!("{head} {rest}"), "XGROUP CREATE key group 0"] {
        client.call(&Vec::from_iter(command.split(' '))).unwrap();
    }
}

#[test]
fn every_command_on_data_answers_extreme_numbers() {
    let (mut capped, mut random) = (Capped::at(512), Rng::with_seed(0));
    capped.run(&["CONFIG", "SET", "appendfsync", "no"]);
    capped.run(&["HELLO", "3"]);
    let Value::Map(mut commands) = capped.run(&["COMMAND", "DOCS"]) else { panic!("no map") };
    let (mut client, mut accepted) = (capped.server.client(), std::collections::BTreeSet::new());
    while let Some((name, docs)) = commands.pop() {
        if let Some(Value::Map(subcommands)) = docs.get("subcommands") {
            commands.extend_from_slice(subcommands);
        }
        let (name, group) = (name.text().unwrap(), docs.get("group").and_then(Value::text));
        let Some(&(_, head, repeated)) = GROUPS.iter().find(|it| Some(it.0) == group) else {
            continue;
        };
        // It would call on whatever host its arguments name.
        if name == "migrate" {
            continue;
        }
        for call in 0..CALLS_PER_COMMAND {
            if call % 10 == 0 {
                make_key(&mut client, (head, repeated), if call == 0 { 600 } else { 3 });
            }
            let mut words = Vec::from_iter(name.split('|').map(String::from));
            let arguments = docs.get("arguments").and_then(Value::items).unwrap_or_default();
            arguments.iter().for_each(|argument| fill_in(argument, &mut random, &mut words));
            // In a transaction no command waits.
            let replies =
                [&["MULTI".into()], &words[..], &["EXEC".into()]].map(|it| client.call(it));
            let [_, _, Ok(outcome)] = replies else { panic!("{words:?} is not answered") };
            if outcome.items().is_some_and(|replies| replies[0].error().is_none()) {
                accepted.insert(name.to_owned());
            }
        }
    }
    for name in
        ["srandmember", "hrandfield", "zrandmember", "setrange", "setbit", "lcs", "xautoclaim"]
    {
        assert!(accepted.contains(name), "every {name} was malformed");
    }
    assert!(accepted.len() > 180, "only {} commands ran", accepted.len());
    capped.assert_serves();
}

#[test]
fn quadratic_work_is_refused() {
    let mut capped = Capped::at(512);
    capped.run(&["SET", "text", &"x".repeat(MB)]);
    capped.run(&["SADD", "set", "member"]);
    assert_refused(capped.bystander.call(&["LCS", "text", "text"]), "Insufficient memory");
    assert_refused(capped.bystander.call(&["SRANDMEMBER", "set", "-10000001"]), "out of range");
    capped.assert_serves();
}

/// Trying each place in turn would take hours, and the test would time out.
#[test]
fn patterns_take_linear_time_or_are_refused() {
    let (mut capped, key) = (Capped::at(512), "a".repeat(2 * MB));
    capped.run(&["SET", &key, "value"]);
    let (run, mut client) = ("a".repeat(MB), capped.server.client());
    for pattern in [format!("*{run}b"), format!("*{run}b*"), "a*".repeat(500) + "b"] {
        assert_eq!(capped.run(&["KEYS", &pattern]), Value::Array(vec![]));
    }
    for pattern in [format!("*{}b", "?".repeat(MB)), format!("*[{run}]b"), "*".repeat(MB)] {
        for command in ["KEYS", "SCAN 0 MATCH", "PSUBSCRIBE"] {
            assert_refused(client.call(&repeating(command, &pattern, 1)), "pattern too complex");
        }
        for command in ["CONFIG GET", "COMMAND LIST FILTERBY PATTERN"] {
            assert_eq!(capped.run(&repeating(command, &pattern, 1)), Value::Array(vec![]));
        }
    }
    capped.assert_serves();
}

#[test]
fn a_pattern_with_over_a_thousand_stars_matches_nothing_as_in_redis() {
    let Some(redis) = tools::redis_server() else { return };
    for server in [Server::start(&[]), Server::start_program(redis, &[])] {
        let mut client = server.client();
        assert!(client.call(&["SET", &"a".repeat(50_000), "value"]).unwrap().is_ok());
        let found = [1000, 1001, 50_000].map(|stars| {
            client.call(&["KEYS", &"*?".repeat(stars)]).unwrap().items().unwrap().len()
        });
        assert_eq!(found, [1, 0, 0]);
    }
}
