//! A sample of each family's commands, pipelined on one core: on many small values and on one large one.

use anyhow::Result;
use slotraft_tests::Server;

use crate::load::{Load, Operation, Shape};
use crate::servers::{NO_PERSISTENCE, on_core, programs};
use crate::{FILL_PIPELINE, Options, header, rate_row, verdict};

const PIPELINE: usize = 64;
/// How many small values there are, and how many items a large one has.
const ITEMS: u64 = 500_000;

/// A name, the command that makes the data, and those that are timed. `#` stands for an item's number and
/// `@` for one between one and two million. `;` separates commands that count as one.
const FAMILIES: &[(&str, &str, &[&str])] = &[
    ("Counters", "SET c:# 0", &["INCR c:#", "MGET c:# a b c"]),
    ("Locks", "SET l:# owner EX 9000", &["SET l:# owner EX 9000", "SET l:# rival NX EX 9000"]),
    (
        "Small hashes",
        "HSET h:# name ada city london age 36 visits 1",
        &["HGET h:# city", "HINCRBY h:# visits 1", "HGETALL h:#"],
    ),
    ("A large hash", "HSET h f:# value", &["HGET h f:#", "HSET h f:# other"]),
    (
        "Small lists",
        "RPUSH l:# one two three four",
        &["LRANGE l:# 0 -1", "LPUSH l:# job ; RPOP l:#"],
    ),
    ("A large list", "RPUSH l job:#", &["LPUSH l job:# ; RPOP l"]),
    ("Small sets", "SADD s:# red green blue", &["SISMEMBER s:# blue"]),
    ("A large set", "SADD s m:#", &["SISMEMBER s m:#", "SREM s m:# ; SADD s m:#"]),
    ("Small sorted sets", "ZADD z:# 1 ada 2 bob 3 cy", &["ZINCRBY z:# 1 bob"]),
    (
        "A large sorted set",
        "ZADD z # m:#",
        &["ZINCRBY z 7 m:#", "ZRANK z m:#", "ZRANGE z # +inf BYSCORE LIMIT 0 10"],
    ),
    ("Geo", "GEOADD g 13.@ 52.@ p:#", &["GEOPOS g p:#", "GEOSEARCH g FROMMEMBER p:# BYRADIUS 1 m"]),
    ("A stream", "XADD x * job #", &["XADD x MAXLEN ~ 500000 * job #", "XREVRANGE x + - COUNT 10"]),
    ("Bitmaps", "SETBIT b @ 1", &["SETBIT b @ 0", "GETBIT b @", "BITCOUNT b"]),
    ("HyperLogLog", "PFADD p v:#", &["PFADD p w:#", "PFCOUNT p"]),
    ("Transactions", "SET {#}a 0", &["MULTI ; INCR {#}a ; DECR {#}b ; EXEC"]),
    (
        "A script of one call",
        "EVAL return(redis.call('INCR',KEYS[1])) 1 c:#",
        &["EVALSHA 6a935716be7afd629d740d55c8ec5faf2298e9d5 1 c:#"],
    ),
    (
        "A script that renews a lock",
        "SET l:# owner ; EVAL return(redis.call('GET',KEYS[1])==ARGV[1])and(redis.call('PEXPIRE',KEYS[1],ARGV[2])) 1 l:# owner 9000000",
        &["EVALSHA 7639f8423791fbde6577aaab91c9d80fa39876f4 1 l:# owner 9000000"],
    ),
];

pub fn measure(options: &Options, only: &str) -> Result<()> {
    println!("\n## Each family, pipeline {PIPELINE}, one core, in thousands a second\n");
    header(&["Work", "slotraft", "Redis", "Valkey", "Against the better peer", "Target"]);
    let shape = Shape { keys: ITEMS, ..options.shape };
    for (name, fill, commands) in FAMILIES.iter().filter(|(name, ..)| name.contains(only)) {
        let servers =
            on_core(0, || Ok(programs()?.map(|it| Server::start_program(it, &NO_PERSISTENCE))))?;
        let fill = Load::new(shape, Operation::Other(fill), FILL_PIPELINE);
        servers.iter().try_for_each(|server| fill.fill(server.port()))?;
        for command in *commands {
            let load = Load { spin: true, ..Load::new(shape, Operation::Other(command), PIPELINE) };
            let rates = on_core(1, || {
                options.race(servers.each_ref().map(|server| (server.port(), load)))
            })?;
            let ratio = rates[0] / rates[1].max(rates[2]);
            rate_row(format!("{name}: `{command}`"), &rates, ratio, verdict("1x", ratio >= 1.0));
        }
    }
    Ok(())
}
