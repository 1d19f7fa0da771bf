//! Streams, in nodes so small that every command crosses their edges.

use fastrand::Rng;
use slotraft_tests::Value;
use slotraft_tests::differential::{Suite, letters, one_of};

const ADD: &str = "XADD key next fields";
const CREATE: &str = "XGROUP CREATE key group 0 MKSTREAM";
const DELIVER: &str = "XREADGROUP GROUP group consumer | COUNT count, NOACK | STREAMS key >";
const TRIM: &str = "XTRIM key threshold | LIMIT count, policy";

const ENTRY_SHAPES: &[&str] = &[
    ADD,
    ADD,
    ADD,
    ADD,
    ADD,
    ADD,
    "XADD key id fields",
    "XADD key | NOMKSTREAM, threshold, LIMIT count, policy, text | next fields",
    "XLEN key",
    "XRANGE key bound bound | COUNT count",
    "XREVRANGE key bound bound | COUNT count",
    "XREAD | COUNT count, COUNT count, NOACK | STREAMS key key after after",
    "XDEL key id | id",
    "XDELEX key | policy, IDS 2 id id, IDS count id",
    TRIM,
    "XSETID key id | ENTRIESADDED integer, MAXDELETEDID id",
    "XINFO STREAM key",
];

const GROUP_SHAPES: &[&str] = &[
    ADD,
    ADD,
    ADD,
    ADD,
    ADD,
    ADD,
    CREATE,
    CREATE,
    DELIVER,
    DELIVER,
    DELIVER,
    "XGROUP CREATE key group after | MKSTREAM, ENTRIESREAD count",
    "XGROUP SETID key group after | ENTRIESREAD count",
    "XGROUP member key group consumer",
    "XREADGROUP GROUP group consumer | COUNT count, CLAIM idle, NOACK | STREAMS key key > >",
    "XREADGROUP GROUP group consumer | COUNT count, CLAIM idle | STREAMS key after",
    "XACK key group id id | id",
    "XNACK key group mode | FORCE, RETRYCOUNT count | IDS 3 id id id",
    "XACKDEL key group policy IDS 3 id id id",
    "XDELEX key policy IDS 2 id id",
    "XCLAIM key group consumer idle id id | FORCE, JUSTID, TIME 1000, RETRYCOUNT count, LASTID id",
    "XAUTOCLAIM key group consumer idle bound | COUNT count, JUSTID",
    "XPENDING key group",
    "XPENDING key group | IDLE idle | bound bound count consumer",
    "XPENDING key group - bound count",
    "XTRIM key threshold policy",
    "XINFO GROUPS key",
    "XINFO CONSUMERS key group",
    "XINFO STREAM key FULL COUNT count",
];

const PRODUCER_SHAPES: &[&str] = &[
    "XADD key IDMP consumer message * fields",
    "XADD key IDMP consumer message | NOMKSTREAM, MAXLEN 2, IDMPAUTO ada | * fields",
    "XADD key IDMPAUTO consumer * message 1 message 1",
    "XADD key * fields",
    CREATE,
    "XCFGSET key | IDMP-MAXSIZE count, IDMP-DURATION 5000, IDMP-DURATION 6000",
    "XINFO STREAM key",
];

const UNPREDICTABLE: &[&str] = &[
    "XADD key * fields",
    "XADD key threshold policy * fields",
    CREATE,
    DELIVER,
    TRIM,
    "XAUTOCLAIM key group consumer 1 -",
    "XGROUP DESTROY key group",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    let mut other = |kind| argument(random, kind).expect("it is one of these kinds");
    Some(match kind {
        "threshold" => {
            let (count, id) = (other("count"), other("id"));
            let operator = one_of(random, " =\t ~\t ~\t");
            one_of(random, &format!("MAXLEN\t{operator}{count} MINID\t{operator}{id}"))
        }
        "bound" => {
            let id = other("id");
            one_of(random, &format!("- - + + {id} {id} ({id}"))
        }
        "after" => {
            let id = other("id");
            one_of(random, &format!("0 0 $ + {id} {id} {id}"))
        }
        "id" if random.u8(..40) == 0 => one_of(random, "0 x 1- - 01-+2 2-18446744073709551615"),
        "id" if random.u8(..8) == 0 => random.u8(..3).to_string(),
        "id" => format!("1-{}", random.u8(..12)),
        "next" if random.u8(..40) == 0 => "2-*".into(),
        "next" => "1-*".into(),
        "fields" => {
            format!("{}\t{}", one_of(random, "n n n 7 n\t-5\tm"), letters(random, "1x", 30))
        }
        "count" => random.i8(-1..7).to_string(),
        "policy" => one_of(random, "KEEPREF DELREF ACKED ACKED"),
        "group" => one_of(random, "g g g h"),
        "consumer" => one_of(random, "ada bob"),
        "mode" => one_of(random, "SILENT FAIL FATAL"),
        "message" => one_of(random, "a b c d 5"),
        "member" => one_of(random, "CREATECONSUMER DELCONSUMER"),
        // Either every entry is idle enough, or only those that were given a time long ago.
        "idle" => one_of(random, "0 0 1000000"),
        _ => return None,
    })
}

/// Times differ between servers, and so does the index of nodes, where Redis may keep an empty one.
fn settle(command: &[String], mut reply: Value) -> Value {
    if matches!(&*command[0], "XINFO" | "XPENDING" | "XREADGROUP") {
        hide_times(&mut reply);
    }
    reply
}

fn hide_times(value: &mut Value) {
    const ABOUT_NOW: std::ops::Range<i64> = 1 << 40..1 << 42;
    let mut items = match value {
        Value::Integer(time) if ABOUT_NOW.contains(time) => return *time = ABOUT_NOW.start,
        Value::Array(items) => Vec::from_iter(items),
        Value::Map(pairs) => Vec::from_iter(pairs.iter_mut().flat_map(|(key, value)| [key, value])),
        _ => return,
    };
    if let [Value::Bulk(_), _, Value::Integer(idle @ ..0x100_0000), Value::Integer(_)] = &mut *items
    {
        *idle = 0;
    }
    let mut varies = false;
    for item in items {
        if varies && *item != Value::Integer(-1) {
            *item = Value::Null;
        }
        varies = matches!(
            item.text(),
            Some("idle" | "inactive" | "radix-tree-keys" | "radix-tree-nodes")
        );
        hide_times(item);
    }
}

/// As [`settle`], for ids that come from the clock too.
fn settle_ids(command: &[String], mut reply: Value) -> Value {
    fn hide(value: &mut Value) {
        match value {
            Value::Bulk(id) if id.get(13) == Some(&b'-') => *id = b"an id".into(),
            Value::Array(items) => items.iter_mut().for_each(hide),
            Value::Map(pairs) => pairs.iter_mut().for_each(|(_, value)| hide(value)),
            _ => {}
        }
    }
    hide(&mut reply);
    settle(command, reply)
}

const STREAMS: Suite = Suite {
    argument,
    settle,
    reads: &["XINFO STREAM key FULL COUNT 0"],
    flags: &["--stream-node-max-entries", "3", "--stream-node-max-bytes", "100"],
    episodes: 100,
    commands_per_episode: 120,
    ..Suite::DEFAULT
};

#[test]
fn entries() {
    Suite { shapes: ENTRY_SHAPES, ..STREAMS }.run();
}

#[test]
fn producers() {
    let flags = &["--stream-idmp-duration", "5000", "--stream-idmp-maxsize", "3"];
    Suite { shapes: PRODUCER_SHAPES, settle: settle_ids, flags, episodes: 30, ..STREAMS }.run();
}

#[test]
fn groups() {
    Suite { shapes: GROUP_SHAPES, unpredictable: UNPREDICTABLE, ..STREAMS }.run();
}
