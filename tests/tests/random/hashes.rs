//! Hashes, in each of their forms, and the deadlines of their fields.

use fastrand::Rng;
use slotraft_tests::Value;
use slotraft_tests::differential::{Suite, letters, one_of, sorted};

const PLAIN: &[&str] = &[
    "HSET key pair",
    "HSET key pair pair | pair, pair, pair, pair, field",
    "HMSET key pair | pair, field",
    "HSETNX key pair",
    "HDEL key field | field",
    "HGETDEL key FIELDS fields",
    "HGET key field",
    "HMGET key field | field",
    "HEXISTS key field",
    "HSTRLEN key field",
    "HLEN key",
    "HGETALL key",
    "HKEYS key",
    "HVALS key",
    "HINCRBY key field integer",
    "HRANDFIELD key 100 | WITHVALUES",
    "HSCAN key 0 | MATCH pattern, NOVALUES, COUNT integer, TYPE hash | COUNT 1000",
    "OBJECT ENCODING key",
    "OBJECT ENCODING key",
    "PEXPIREAT key time",
    "SET key text XX | GET, NX",
];

const TIMED: &[&str] = &[
    "HSET key pair | pair",
    "HSET key pair pair pair",
    "HINCRBY key field 1",
    "HINCRBYFLOAT key field 0.5",
    "HDEL key field",
    "HPEXPIREAT key deadline FIELDS fields",
    "HPEXPIREAT key deadline condition FIELDS fields",
    "HEXPIREAT key 4102444800 FIELDS fields | condition",
    "HPERSIST key FIELDS fields",
    "HEXPIRETIME key FIELDS fields",
    "HPEXPIRETIME key FIELDS fields",
    "HGETEX key FIELDS fields | PERSIST, PXAT deadline",
    "HSETEX key | FNX, FXX, KEEPTTL, PXAT deadline | FIELDS pairs",
    "HSETEX key PXAT deadline FIELDS pairs",
    "HGETALL key",
    "OBJECT ENCODING key",
    "SET key text XX | GET, NX",
];

/// Arguments in any order, for the order of the errors.
const JUMBLED: &[&str] = &[
    "HSET key pair",
    "SET key text NX | XX",
    "HPEXPIREAT key time word word word | word, FIELDS fields",
    "HEXPIREAT key time | condition, word, FIELDS fields | FIELDS fields",
    "HGETEX key word word word | word, FIELDS fields, EXAT time",
    "HGETEX key | word, FIELDS fields, PXAT time | FIELDS fields",
    "HSETEX key word word word word | word, FIELDS pairs, EXAT time",
    "HSETEX key | word, FIELDS pairs, PXAT time | FIELDS pairs",
    "HPERSIST key word integer field | field",
    "HGETDEL key FIELDS integer field | field",
    "HPEXPIRETIME key FIELDS integer field | field",
    "HRANDFIELD {t}missing integer | WITHVALUES, word",
];

const FLOATS: &[&str] =
    &["HSET key f float", "HINCRBYFLOAT key f float", "HINCRBYFLOAT key field noise", "HDEL key f"];

const RELATIVE: &[&str] = &[
    "HEXPIRE key lifetime FIELDS fields | condition",
    "HPEXPIRE key 1000000 FIELDS fields",
    "HGETEX key EX lifetime FIELDS fields",
    "HSETEX key EX lifetime FIELDS pairs | FNX, FXX",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    let mut counted = |kind| {
        let count = random.usize(1..=3);
        let items = Vec::from_iter((0..count).filter_map(|_| argument(random, kind)));
        format!("{count}\t{}", items.join("\t"))
    };
    Some(match kind {
        "fields" => counted("field"),
        "pairs" => counted("pair"),
        "pair" => format!("{}\t{}", argument(random, "field")?, argument(random, "value")?),
        "field" | "value" if random.u8(..60) == 0 => {
            one_of(random, "twenty-one-bytes-long twenty-bytes-exactly")
        }
        "field" => one_of(random, "a b ab  0 -1 01 5000"),
        "value" if random.bool() => letters(random, "xyz", 4),
        "value" => one_of(random, "0 7 -300 1.5 9223372036854775807 -9223372036854775808"),
        "deadline" => one_of(random, "1 4102444800000 4102444800001 4102444800999 70368744177663"),
        "lifetime" => one_of(random, "0 1000 2000"),
        "condition" => one_of(random, "NX XX GT LT"),
        "pattern" => one_of(random, "* a* ? [0-9]*"),
        "word" => one_of(random, "FIELDS FIELDS 0 1 2 a NX GT FNX FXX EXAT PXAT PERSIST KEEPTTL"),
        _ => return None,
    })
}

/// A table's order is its own. A listpack's is Redis's.
fn without_order(command: &[String], reply: Value) -> Value {
    let has = |word| command.iter().any(|own| own == word);
    match (command[0].as_str(), reply) {
        ("HGETALL", reply) => sorted(reply, 2),
        ("HKEYS" | "HVALS" | "HRANDFIELD", reply) => sorted(reply, 1),
        ("HSCAN", Value::Array(parts)) => {
            let width = if has("NOVALUES") { 1 } else { 2 };
            Value::Array(parts.into_iter().map(|part| sorted(part, width)).collect())
        }
        (_, reply) => reply,
    }
}

const PACKED: Suite = Suite {
    argument,
    reads: &["HGETALL key", "HPEXPIRETIME key FIELDS 8 a b ab  0 -1 01 5000"],
    episodes: 80,
    commands_per_episode: 40,
    ..Suite::DEFAULT
};

const GROWING: Suite = Suite {
    settle: without_order,
    flags: &["--hash-max-listpack-entries", "4", "--hash-max-listpack-value", "20"],
    ..PACKED
};

#[test]
fn fields_across_the_thresholds() {
    Suite { shapes: PLAIN, ..GROWING }.run();
}

#[test]
fn deadlines_across_the_thresholds() {
    Suite { shapes: TIMED, unpredictable: RELATIVE, ..GROWING }.run();
}

#[test]
fn deadlines_order_a_listpack_as_in_redis() {
    Suite { shapes: TIMED, ..PACKED }.run();
}

#[test]
fn jumbled_arguments() {
    Suite { shapes: JUMBLED, ..GROWING }.run();
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Redis's long double has another size here")]
fn floats() {
    Suite { shapes: FLOATS, episodes: 30, ..GROWING }.run();
}
