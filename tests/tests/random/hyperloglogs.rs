//! HyperLogLogs: their estimates and their bytes.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, letters};

const SHAPES: &[&str] = &[
    "PFADD key | element",
    "PFADD key element | element",
    "PFADD key elements",
    "PFCOUNT key",
    "PFCOUNT key | key",
    "PFMERGE key | key",
    "GET key",
    "PEXPIREAT key time",
    "SET key text NX | XX",
];

/// Long enough for runs to meet and join, and then to outgrow the default size.
const FILLING: &[&str] = &["PFADD key elements elements elements", "PFCOUNT key", "GET key"];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    let count = match kind {
        "element" => 1,
        "elements" => random.usize(1..150),
        _ => return None,
    };
    Some(Vec::from_iter((0..count).map(|_| letters(random, "abcdefgh", 20))).join("\t"))
}

#[test]
fn small_sketches_and_their_unions() {
    let flags = &["--hll-sparse-max-bytes", "400"];
    Suite { shapes: SHAPES, argument, flags, episodes: 40, ..Suite::DEFAULT }.run();
}

#[test]
fn crowded_sketches() {
    Suite { shapes: FILLING, argument, episodes: 3, commands_per_episode: 100, ..Suite::DEFAULT }
        .run();
}
