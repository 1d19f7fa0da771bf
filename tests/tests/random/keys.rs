//! Commands that put one key's value in another's place, over keys of every type.

use slotraft_tests::differential::Suite;

const SHAPES: &[&str] = &[
    "SET key text | PXAT time",
    "INCR key",
    "RPUSH key text",
    "SADD key 1",
    "HSET key text text",
    "ZADD key 1 text",
    "XADD key 1-* text text",
    "RENAME key key",
    "RENAMENX key key",
    "COPY key key | REPLACE, DB 0",
    "SORT key ALPHA STORE key",
    "SUNIONSTORE key key",
    "ZUNIONSTORE key 1 key",
    "BITOP OR key key",
    "PEXPIREAT key time",
    "UNLINK key",
    "TOUCH key key",
    "TYPE key",
];

#[test]
fn values_change_places() {
    let reads = &["LRANGE key 0 -1", "SCARD key", "HLEN key", "ZRANGE key 0 -1", "XRANGE key - +"];
    Suite { shapes: SHAPES, reads, episodes: 150, ..Suite::DEFAULT }.run();
}
