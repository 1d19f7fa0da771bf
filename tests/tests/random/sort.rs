//! `SORT`, with patterns that stay in the key's slot and patterns that leave it.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, one_of};

/// Redis leaves open the order of an unsorted set, and that of equal texts under `BY` with `ALPHA`.
const SHAPES: &[&str] = &[
    "RPUSH key element element element",
    "SADD key element element element",
    "ZADD key digit element digit element",
    "DEL key",
    "SET weight element",
    "HSET weight field element",
    "DEL weight",
    "SORT key | DESC, ASC, ALPHA, LIMIT integer integer, GET pattern, STORE key, LIMIT 1",
    "SORT key BY pattern | DESC, LIMIT integer integer, GET pattern, GET #, STORE key",
    "SORT_RO key | DESC, BY pattern, LIMIT digit digit, GET pattern, STORE key",
    "SORT key BY nosort | DESC, LIMIT integer integer, GET pattern, BY pattern | STORE key",
];

const UNPREDICTABLE: &[&str] = &[
    "SADD key element element element element",
    "SET weight digit",
    "SORT key BY pattern ALPHA | DESC, LIMIT digit digit | STORE key",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "element" if random.u8(..30) == 0 => one_of(random, "x  1e999"),
        "element" => one_of(random, "0 -0 1 1.0 2 10 -3 2.5 inf"),
        "digit" => random.u8(..4).to_string(),
        "weight" => one_of(random, "w: {t}w:") + &argument(random, "element")?,
        "pattern" => one_of(random, "w:* {t}w:* w:*->field {t}w:*->field w:*-> *"),
        _ => return None,
    })
}

#[test]
fn sorting() {
    let flags = &[
        "--set-max-listpack-entries",
        "4",
        "--zset-max-listpack-entries",
        "3",
        "--locale-collate",
        "C",
    ];
    let (shapes, unpredictable, reads) = (SHAPES, UNPREDICTABLE, &["LRANGE key 0 -1"]);
    Suite {
        shapes,
        unpredictable,
        argument,
        reads,
        flags,
        episodes: 60,
        orders_events: false,
        follows_unpredictable: false,
        ..Suite::DEFAULT
    }
    .run();
}
