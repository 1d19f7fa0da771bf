//! Data of every type, at sizes on each side of each threshold between encodings, in a form that any
//! of the servers can be given and compared by.

use slotraft_tests::differential::sorted;
use slotraft_tests::tools;

use super::*;

/// Around `*-max-listpack-entries`, `set-max-intset-entries` and a stream's nodes. The last is beyond a list's node.
const COUNTS: [usize; 8] = [1, 100, 101, 128, 129, 512, 513, 1500];
/// Around compression, `*-max-listpack-value`, and each size of a length in a listpack or a file.
const LENGTHS: [usize; 17] =
    [0, 20, 21, 44, 45, 63, 64, 65, 125, 126, 4095, 4096, 8150, 8200, 16_378, 16_383, 16_384];
/// Around each size of an integer in a listpack, an intset or a file.
const BITS: [u32; 6] = [7, 12, 15, 23, 31, 63];
const LIBRARY: &str = "#!lua name=lib\nredis.register_function('f', function() return 7 end)";
const FAR: u64 = 9_000_000_000_000;

pub type Values = BTreeMap<String, Value>;

pub struct Peer {
    /// Its `rdb-compatibility`.
    pub name: &'static str,
    pub program: PathBuf,
}

pub fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
pub fn assert_same(found: &Values, expected: &Values) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    for (key, value) in expected {
        let brief = |value: &Value| format!("{:.2000}", format!("{value:?}"));
        assert!(found[key] == *value, "{key} is {}, not {}", brief(&found[key]), brief(value));
    }
}

impl Peer {
    pub fn all() -> impl Iterator<Item = Peer> {
        let programs =
            [tools::redis_server(), tools::valkey_server(), tools::debian_redis_server()];
        let named = ["redis", "valkey", "redis-7.0"].into_iter().zip(programs);
        named.filter_map(|(name, program)| Some(Peer { name, program: program? }))
    }

    fn has_field_deadlines(&self) -> bool {
        self.name != "redis-7.0"
    }

    /// Replaces a server's data with all that the peer can hold.
    pub fn fill(&self, server: &Server) {
        let mut lines = vec!["FLUSHALL".to_owned()];
        for (name, items) in item_lists() {
            let each = |form: &dyn Fn(usize, &str) -> String| {
                Vec::from_iter(items.iter().enumerate().map(|(at, item)| form(at, item))).join(" ")
            };
            let (plain, pairs) = (items.join(" "), each(&|_, item| format!("{item} {item}")));
            lines.extend([
                format!("SET string:{name} {}", items[0]),
                format!("RPUSH list:{name} {plain}"),
                format!("SADD set:{name} {plain}"),
                format!("ZADD zset:{name} {}", each(&|at, it| format!("{} {it}", at as f64 / 10.))),
                format!("HSET hash:{name} {pairs}"),
            ]);
            let entries = items.iter().zip(1..);
            lines.extend(
                entries.map(|(it, id)| format!("XADD stream:{name} {id} f{} {it}", id / 7)),
            );
            if self.has_field_deadlines() {
                lines.push(format!("HSET timed:{name} {pairs}"));
                for (item, later) in items.iter().step_by(50).zip(0..) {
                    lines.push(format!("HPEXPIREAT timed:{name} {} FIELDS 1 {item}", FAR - later));
                }
            }
        }
        lines.extend(OTHERS.split(';').map(|line| line.trim().replace("FAR", &FAR.to_string())));
        let (mut client, requests) = (server.client(), lines.iter().map(|it| encode(&words(it))));
        run(&mut client, &["FUNCTION", "LOAD", "REPLACE", LIBRARY]);
        client.send_raw(&Vec::from_iter(requests).concat()).unwrap();
        for line in &lines {
            assert_eq!(client.receive().unwrap().error(), None, "{line:.100}");
        }
    }

    /// The values in database 0.
    pub fn values(&self, server: &Server) -> Values {
        let mut client = server.client();
        let keys = run(&mut client, &["KEYS", "*"]);
        let keys = keys.items().unwrap().iter().map(|key| key.text().unwrap());
        keys.map(|key| (key.into(), Self::value(&mut client, key))).collect()
    }

    /// The values, and what a file holds besides.
    pub fn everything(&self, server: &Server) -> Values {
        let (mut values, mut client) = (self.values(server), server.client());
        for line in ["FCALL f 0", "PEXPIRETIME scores", "SELECT 15", "GET far", "PEXPIRETIME far"] {
            values.insert(line.into(), run(&mut client, &words(line)));
        }
        values
    }

    fn value(client: &mut Client, key: &str) -> Value {
        let mut ask = |line: &str| run(client, &words(&line.replace('#', key)));
        let kind = ask("TYPE #");
        let value = match kind.text().unwrap() {
            "string" => ask("GET #"),
            "list" => ask("LRANGE # 0 -1"),
            "set" => sorted(ask("SMEMBERS #"), 1),
            "zset" => exact_scores(&ask("ZRANGE # 0 -1 WITHSCORES")),
            "stream" => shared_fields(&ask("XINFO STREAM # FULL COUNT 0")),
            _ if key.starts_with("timed") => {
                let (pairs, names) = (sorted(ask("HGETALL #"), 2), sorted(ask("HKEYS #"), 1));
                let names = Vec::from_iter(names.items().unwrap().iter().flat_map(Value::text));
                let line = format!("HPEXPIRETIME # FIELDS {} {}", names.len(), names.join(" "));
                Value::Array(vec![pairs, ask(&line)])
            }
            _ => sorted(ask("HGETALL #"), 2),
        };
        Value::Array(vec![kind, value])
    }
}

const OTHERS: &str = "ZADD scores -inf a inf b 1e308 c 5e-324 d 9007199254740993 e; PEXPIREAT scores FAR; \
    XGROUP CREATE empty group $ MKSTREAM; XDEL stream:texts-513 1 200 513; \
    XGROUP CREATE stream:texts-513 group 0; XGROUP CREATECONSUMER stream:texts-513 group idle; \
    XREADGROUP GROUP group ada COUNT 150 STREAMS stream:texts-513 >; XACK stream:texts-513 group 7; \
    XCLAIM stream:texts-513 group bob 0 5 RETRYCOUNT 9; XTRIM stream:texts-101 MAXLEN 0; \
    SELECT 15; SET far away PXAT FAR";

fn item_lists() -> Vec<(String, Vec<String>)> {
    let (mut lists, mut random) = (vec![], fastrand::Rng::with_seed(1));
    for count in COUNTS {
        let numbered = |prefix: &str| (0..count).map(|at| format!("{prefix}{at}")).collect();
        lists.push((format!("integers-{count}"), numbered("")));
        lists.push((format!("texts-{count}"), numbered("item")));
    }
    for len in LENGTHS {
        let noise = (0..len).map(|_| random.alphanumeric()).collect();
        lists.push((format!("noise-{len}"), vec![noise, "short".into()]));
        lists.push((format!("repeats-{len}"), vec!["r".repeat(len), "short".into()]));
    }
    for limit in BITS.map(|bits| 1_i128 << bits) {
        for number in [limit - 1, limit, -limit, -limit - 1] {
            lists.push((format!("number{number}"), vec![number.to_string(), "0".into()]));
        }
    }
    lists.push(("lookalikes".into(), ["007", "+1", "-0", "1.0"].map(String::from).into()));
    lists
}

/// Servers spell a score with different numbers of digits.
fn exact_scores(pairs: &Value) -> Value {
    let exact = |pair: &[Value]| {
        let score = pair[1].text().unwrap().parse::<f64>().unwrap();
        [pair[0].clone(), Value::Integer(score.to_bits() as i64)]
    };
    Value::Array(pairs.items().unwrap().chunks(2).flat_map(exact).collect())
}

/// What every server reports of a stream, a group or a consumer, and keeps in a log.
fn shared_fields(info: &Value) -> Value {
    const PLAIN: &str = "length last-generated-id max-deleted-entry-id entries-added entries \
        name last-delivered-id pel-count pending";
    let plain = PLAIN.split(' ').filter_map(|name| info.get(name).cloned());
    let lists = ["groups", "consumers"].into_iter().filter_map(|name| info.get(name)?.items());
    Value::Array(plain.chain(lists.flatten().map(shared_fields)).collect())
}
