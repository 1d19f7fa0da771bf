//! Sorted sets, at sizes on both sides of the packed form's limits.

use fastrand::Rng;
use slotraft_tests::Value;
use slotraft_tests::differential::{Suite, letters, one_of, sorted};

const READS: &[&str] = &["ZRANGE key 0 -1 WITHSCORES"];
const LOW_LIMITS: &[&str] = &["--zset-max-listpack-entries", "5", "--zset-max-listpack-value", "6"];

const BY_SCORE: &[&str] = &[
    "ZADD key pairs",
    "ZADD key pairs",
    "ZADD key pairs",
    "ZADD key | NX, XX, GT, LT, CH, INCR | score member",
    "ZADD key | NX, XX, GT, LT, CH, INCR, score | pairs",
    "ZINCRBY key score member",
    "ZREM key member member",
    "ZCARD key",
    "ZSCORE key member",
    "ZMSCORE key member member",
    "ZRANK key member | WITHSCORE, , , text",
    "ZREVRANK key member | WITHSCORE, , ",
    "ZCOUNT key bound bound",
    "ZRANGE key integer integer | REV, WITHSCORES, , , LIMIT integer integer",
    "ZRANGE key bound bound BYSCORE | REV, WITHSCORES, LIMIT integer integer, , LIMIT",
    "ZREVRANGE key integer integer | WITHSCORES, , , REV",
    "ZRANGEBYSCORE key bound bound | WITHSCORES, LIMIT integer integer",
    "ZREVRANGEBYSCORE key bound bound | WITHSCORES, LIMIT integer integer",
    "ZRANGESTORE key key integer integer | REV, BYSCORE, , , LIMIT integer integer, WITHSCORES",
    "ZREMRANGEBYRANK key integer integer",
    "ZREMRANGEBYSCORE key bound bound",
    "ZPOPMIN key | integer, , ",
    "ZPOPMAX key | integer, , ",
    "ZMPOP count key key end | COUNT integer, , ",
    "ZUNION count key key | WEIGHTS score score, AGGREGATE aggregate, WITHSCORES",
    "ZINTER count key key | WEIGHTS score score, AGGREGATE aggregate, WITHSCORES",
    "ZDIFF count key key | WITHSCORES, , , WEIGHTS score score",
    "ZUNIONSTORE key count key key | WEIGHTS score score, AGGREGATE aggregate, , , WITHSCORES",
    "ZINTERSTORE key count key key | WEIGHTS score score, AGGREGATE aggregate, ",
    "ZDIFFSTORE key count key key",
    "ZINTERCARD count key key | LIMIT integer, , , WITHSCORES",
    "ZSCAN key 0 COUNT 1000 | MATCH a*, , , NOVALUES",
    "OBJECT ENCODING key",
    "PEXPIREAT key time",
];

/// All scores are equal, without which a range of members has no meaning.
const BY_MEMBER: &[&str] = &[
    "ZADD key 0 member 0 member 0 member",
    "ZADD key 0 member 0 member 0 member",
    "ZLEXCOUNT key edge edge",
    "ZRANGE key edge edge BYLEX | REV, LIMIT integer integer, , WITHSCORES, BYSCORE",
    "ZRANGEBYLEX key edge edge | LIMIT integer integer, ",
    "ZREVRANGEBYLEX key edge edge | LIMIT integer integer, ",
    "ZRANGESTORE key key edge edge BYLEX | REV, LIMIT integer integer",
    "ZREMRANGEBYLEX key edge edge",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "member" => member(random),
        "score" => score(random),
        "pairs" => {
            let pairs = (0..random.usize(1..7)).map(|_| [score(random), member(random)].join("\t"));
            Vec::from_iter(pairs).join("\t")
        }
        "bound" => one_of(random, "  (") + &score(random),
        "edge" if random.u8(..4) == 0 => one_of(random, "- + - + a +a "),
        "edge" => one_of(random, "[ (") + &member(random),
        "end" => one_of(random, "MIN MAX min max middle"),
        "aggregate" => one_of(random, "SUM MIN MAX COUNT count mean"),
        "count" => one_of(random, "2 2 2 2 2 2 2 2 2 2 2 2 1 3 0 -1 many"),
        _ => return None,
    })
}

fn member(random: &mut Rng) -> String {
    match random.u8(..40) {
        0 => one_of(random, "sixsix seven77 1000000"),
        1..8 => one_of(random, "1 10 9 -1 01"),
        _ => letters(random, "ab", 3),
    }
}

fn score(random: &mut Rng) -> String {
    match random.u8(..80) {
        0 => letters(random, "0019.+-expinf ", 5),
        1..8 => one_of(random, "inf -inf +inf 1e308 5e-324 0x1.8p1 4611686018427387904 5e18 1e23"),
        8..24 => ((random.f64() - 0.5) * 10f64.powi(random.i32(-9..20))).to_string(),
        _ => random.i8(-3..4).to_string(),
    }
}

fn settle(command: &[String], reply: Value) -> Value {
    match without_negative_zero(reply) {
        Value::Array(page) if command[0] == "ZSCAN" => {
            Value::Array(page.into_iter().map(|part| sorted(part, 2)).collect())
        }
        reply => reply,
    }
}

/// Redis's large form stores the sign of zero, and ours does not.
fn without_negative_zero(reply: Value) -> Value {
    match reply {
        Value::Array(items) => Value::Array(items.into_iter().map(without_negative_zero).collect()),
        Value::Double(text) if text == "-0" => Value::Double("0".into()),
        reply if reply == Value::bulk("-0") => Value::bulk("0"),
        reply => reply,
    }
}

const SUITE: Suite = Suite { argument, settle, reads: READS, flags: LOW_LIMITS, ..Suite::DEFAULT };

#[test]
fn by_score() {
    let unpredictable =
        &["ZADD key pairs", "ZREMRANGEBYLEX key edge edge", "ZRANGESTORE key key edge edge BYLEX"];
    Suite {
        shapes: BY_SCORE,
        unpredictable,
        follows_unpredictable: false,
        episodes: 200,
        commands_per_episode: 50,
        ..SUITE
    }
    .run();
}

#[test]
fn by_member() {
    Suite { shapes: BY_MEMBER, episodes: 150, ..SUITE }.run();
}

#[test]
fn with_other_types() {
    let shapes = &[
        "SADD key member member member member",
        "SADD key 1 10 9",
        "ZADD key pairs",
        "ZADD key pairs",
        "ZUNION 3 key key key WEIGHTS score score score WITHSCORES",
        "ZINTERSTORE key count key key | AGGREGATE aggregate, ",
        "ZDIFF 3 key key key WITHSCORES",
        "ZINTERCARD count key key",
        "ZMPOP count key key end",
        "SET key text",
    ];
    Suite { shapes, episodes: 150, commands_per_episode: 12, ..SUITE }.run();
}

#[test]
fn every_digit_of_a_score() {
    let argument = |random: &mut Rng, kind: &str| {
        (kind == "double").then(|| format!("{:e}", f64::from_bits(random.u64(..))))
    };
    let shapes =
        &["ZADD key INCR double noise", "ZINCRBY key float noise", "ZSCAN key 0 COUNT 999"];
    Suite { shapes, argument, episodes: 40, commands_per_episode: 150, ..SUITE }.run();
}
