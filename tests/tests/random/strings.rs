//! Strings, and the deadlines of keys.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, letters, one_of};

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

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "prose" => letters(random, "stuvwxyz", 200),
        // The first is the digest of the empty string.
        "digest" => one_of(random, "2d06800538d394c2 0000000000000000 short"),
        _ => return None,
    })
}

#[test]
fn strings_and_deadlines() {
    Suite { shapes: SHAPES, argument, ..Suite::DEFAULT }.run();
}

#[test]
fn common_subsequences() {
    Suite { shapes: LCS_SHAPES, argument, ..Suite::DEFAULT }.run();
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Redis's long double has another size here")]
fn floats() {
    Suite { shapes: FLOAT_SHAPES, argument, ..Suite::DEFAULT }.run();
}
