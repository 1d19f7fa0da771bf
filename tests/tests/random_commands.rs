//! Sends the same random commands to slotraft and to Redis, and expects the same replies.
//!
//! Transcripts hold the cases that someone thought of. This finds the rest: odd combinations of
//! options, the order of errors, the last digit of a float. `SEED=n` tries another sequence.

use std::env;

use fastrand::Rng;
use slotraft_tests::{Server, tools};

const ROUNDS: usize = 10_000;

/// A word in lower case stands for a random argument of that kind. After `|` come the options, of
/// which any few are added in any order. Deadlines are absolute, so the servers' clocks do not show.
const SHAPES: &[&str] = &[
    "SET key text",
    "SET key integer",
    "SET key text | NX, XX, GET, KEEPTTL, EXAT time, PXAT time, IFEQ text, IFNE text, PERSIST",
    "SET key text | NX, XX, IFEQ text, IFDEQ digest, IFDNE digest",
    "SETNX key text",
    "GETSET key text",
    "GETDEL key",
    "GETEX key | PERSIST, EXAT time, PXAT time, NX",
    "DELEX key | IFEQ text, IFNE text, IFDEQ digest, IFDNE digest, NX text",
    "DIGEST key",
    "MSET key text key text",
    "MSETNX key text key text",
    "MSETEX 2 key text key integer | NX, XX, KEEPTTL, EXAT time, PXAT time, GET",
    "MGET key key key",
    "APPEND key text",
    "STRLEN key",
    "GETRANGE key integer integer",
    "SETRANGE key integer text",
    "LCS key key | LEN, IDX, WITHMATCHLEN, MINMATCHLEN integer",
    "INCRBY key integer",
    "DECRBY key integer",
    "INCREX key | BYINT integer, LBOUND integer, UBOUND integer, SATURATE, PXAT time, ENX, PERSIST",
    "DEL key key",
    "EXISTS key key",
    "EXPIREAT key time | NX, XX, GT, LT",
    "PEXPIREAT key time | NX, XX, GT, LT",
    "PERSIST key",
    "EXPIRETIME key",
    "PEXPIRETIME key",
];

/// Long enough for a row of the table to span several words.
const LCS_SHAPES: &[&str] = &["SET key prose", "LCS key key | IDX"];

const FLOAT_SHAPES: &[&str] = &[
    "DEL key",
    "SET key float",
    "INCRBYFLOAT key float",
    "INCRBYFLOAT key noise",
    "INCREX key BYFLOAT float | LBOUND float, UBOUND float, SATURATE",
];

fn command(random: &mut Rng, shapes: &[&str]) -> Vec<String> {
    let shape = random.choice(shapes).unwrap();
    let (fixed, options) = shape.split_once(" | ").unwrap_or((shape, ""));
    let options: Vec<_> = options.split(", ").collect();
    let mut parts = vec![fixed];
    parts.extend((0..random.usize(0..=3)).map(|_| random.choice(&options).unwrap()));
    parts
        .iter()
        .flat_map(|part| part.split_whitespace())
        .map(|word| argument(random, word))
        .collect()
}

fn argument(random: &mut Rng, word: &str) -> String {
    match word {
        "key" => one_of(random, "a b c"),
        "text" => letters(random, "xyz", 5),
        "prose" => letters(random, "stuvwxyz", 200),
        "integer" if random.u8(..5) == 0 => {
            one_of(random, "9223372036854775807 -9223372036854775807 -9223372036854775808 01")
        }
        "integer" => random.i8(-9..=9).to_string(),
        "time" => one_of(random, "-1 0 1 4102444800000 4102444800500 9223372036854775807 soon"),
        // The first is the digest of the empty string.
        "digest" => one_of(random, "2d06800538d394c2 0000000000000000 short"),
        "float" => float(random),
        "noise" => letters(random, "0019.+-expinf ", 6),
        keyword => keyword.into(),
    }
}

fn float(random: &mut Rng) -> String {
    let sign = if random.bool() { "-" } else { "" };
    let digits =
        format!("{}.{}", letters(random, "0123456789", 6), letters(random, "0123456789", 24));
    match random.u8(..20) {
        0 => format!("{sign}inf"),
        1 => format!("{sign}{digits}e{}", one_of(random, "4926 4931 -4940 -4953 99999999999")),
        2..=4 => format!("{sign}0x{digits}p{}", random.i8(..)),
        5..=9 => format!("{sign}{digits}e{}", random.i8(-30..30)),
        _ => format!("{sign}{digits}"),
    }
}

fn one_of(random: &mut Rng, words: &str) -> String {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().into()
}

fn letters(random: &mut Rng, alphabet: &str, most: usize) -> String {
    (0..random.usize(..=most))
        .map(|_| char::from(random.choice(alphabet.bytes()).unwrap()))
        .collect()
}

fn compare_with_redis(shapes: &[&str]) {
    let Some(redis) = tools::redis_server() else { return };
    let (ours, theirs) =
        (Server::start(&["--appendonly", "no"]), Server::start_program(redis, &[]));
    let (mut ours, mut theirs) = (ours.client(), theirs.client());
    let seed = env::var("SEED").map_or(0, |seed| seed.parse().expect("SEED is not a number"));
    let mut random = Rng::with_seed(seed);
    let mut history = Vec::new();
    for round in 0..ROUNDS {
        // Starting afresh now and then keeps values short, and a failure's history too.
        let command = if round % 25 == 0 {
            history.clear();
            vec!["DEL".into(), "a".into(), "b".into(), "c".into()]
        } else {
            command(&mut random, shapes)
        };
        history.push(format!("{command:?}"));
        let (ours, theirs) = (ours.call(&command).unwrap(), theirs.call(&command).unwrap());
        assert_eq!(
            ours,
            theirs,
            "Redis is on the right. SEED={seed}, after\n{}",
            history.join("\n")
        );
    }
}

#[test]
fn strings_and_deadlines() {
    compare_with_redis(SHAPES);
}

#[test]
fn common_subsequences() {
    compare_with_redis(LCS_SHAPES);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Redis's long double has another size here")]
fn floats() {
    compare_with_redis(FLOAT_SHAPES);
}
