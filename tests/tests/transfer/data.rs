//! Data of every type, writers that keep changing it, and a way to read it all back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use slotraft_tests::client::encode;
use slotraft_tests::differential::sorted;
use slotraft_tests::{Cluster, Server, Value, wait_until};

use crate::sites::{Site, run, words};

/// In the year 2100.
const LATE: &str = "4102444800123";
pub const LIBRARY: &str =
    "#!lua name=greeting\nredis.register_function('hi', function() return 1 end)";
/// Enough elements for a value to be followed by its commands.
const LARGE: usize = 3000;

pub fn now_millis() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

/// Small and large values of each type, deadlines of keys and of fields, and a library.
pub fn fill(site: &Cluster) {
    let mut router = site.writer();
    let mut write = |command: String| _ = router.insist(&words(&command));
    for (size, count) in [("small", 3), ("large", LARGE)] {
        let numbered = |form: &str| {
            String::from_iter((0..count).map(|it| form.replace('#', &(it * 7919).to_string())))
        };
        write(format!("SET string:{size} {}", numbered("text#")));
        write(format!("RPUSH list:{size} {}", numbered("item# ")));
        write(format!("SADD set:{size} {}", numbered("member# ")));
        write(format!("SADD numbers:{size} {}", numbered("# ")));
        write(format!("ZADD ranks:{size} {}", numbered("#.5 member# ")));
        write(format!("HSET hash:{size} {}", numbered("field# value# ")));
        write(format!("HSET timed:{size} {}", numbered("field# value# ")));
        write(format!("HPEXPIREAT timed:{size} {LATE} FIELDS 1 field0"));
        write(format!("PEXPIREAT set:{size} {LATE}"));
    }
    (1..200).for_each(|id| write(format!("XADD stream {id}-1 field {id}")));
    for number in 0..300 {
        write(format!("SET key:{number} {number}"));
        write(format!("SET {{a}}:{number} {number} PXAT {LATE}"));
    }
    write("PFADD visitors a b c".into());
    for node in site.primaries() {
        // Only the node that has the stream takes these.
        for command in
            ["XGROUP CREATE stream team 0", "XREADGROUP GROUP team ada COUNT 5 STREAMS stream >"]
        {
            node.client().call(&words(command)).unwrap();
        }
        assert!(node.client().call(&["FUNCTION", "LOAD", LIBRARY]).unwrap().error().is_none());
    }
}

/// Each key's deadline and contents, by database and name, and each library.
pub fn contents(site: &Cluster) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for node in site.primaries() {
        let libraries = run(node, "FUNCTION LIST WITHCODE");
        let codes = libraries.items().unwrap().iter().map(|it| it.get("library_code").unwrap());
        let mut codes = Vec::from_iter(codes.map(Value::to_string));
        codes.sort();
        let known = all.entry("libraries".into()).or_insert(codes.concat());
        assert_eq!(*known, codes.concat(), "the primaries have different libraries");
        let keyspace = run(node, "INFO keyspace");
        let lines = keyspace.text().unwrap().lines();
        for db in lines.filter_map(|line| Some(line.strip_prefix("db")?.split_once(':')?.0)) {
            all.extend(database(node, db));
        }
    }
    all
}

fn database(node: &Server, db: &str) -> Vec<(String, String)> {
    let mut client = node.client();
    assert!(client.call(&["SELECT", db]).unwrap().is_ok());
    let keys = client.call(&["KEYS", "*"]).unwrap();
    let describe = |key: &Value| {
        let key = key.text().unwrap();
        let mut ask = |command: &str| client.call(&words(&command.replace('@', key))).unwrap();
        let value = match ask("TYPE @").text() {
            Some("string") => vec![ask("GET @")],
            Some("list") => vec![ask("LRANGE @ 0 -1")],
            Some("set") => vec![sorted(ask("SMEMBERS @"), 1)],
            Some("zset") => vec![ask("ZRANGE @ 0 -1 WITHSCORES")],
            Some("hash") => {
                vec![sorted(ask("HGETALL @"), 2), ask("HPEXPIRETIME @ FIELDS 1 field0")]
            }
            Some("stream") => vec![ask("XRANGE @ - +"), ask("XPENDING @ team")],
            // It is on its way out of this node.
            _ => return None,
        };
        let value = Value::Array(value).to_string().replace("consumer group", "group");
        Some((format!("{db} {key}"), format!("{} {value}", ask("PEXPIRETIME @"))))
    };
    keys.items().unwrap().iter().filter_map(describe).collect()
}

#[track_caller]
pub fn assert_same(original: &BTreeMap<String, String>, copy: &Cluster) {
    let copy = contents(copy);
    for key in original.keys().chain(copy.keys()) {
        let [theirs, ours] =
            [original, &copy].map(|it| it.get(key).map_or("nothing", String::as_str));
        assert!(theirs == ours, "{key} is {ours:.300} and should be {theirs:.300}");
    }
}

#[track_caller]
pub fn assert_equal(source: &Cluster, target: &Cluster) {
    assert_same(&contents(source), target);
}

/// Many small keys, in one pipeline.
pub fn fill_plainly(node: &Server, count: usize) {
    let mut client = node.client();
    let set =
        |number: usize| encode(&["SET", &format!("plain:{number}"), &format!("{number:0100}")]);
    client.send_raw(&Vec::from_iter((0..count).flat_map(set))).unwrap();
    (0..count).for_each(|_| assert!(client.receive().unwrap().is_ok()));
}

/// `#` stands for a small number. Hardly any of these is harmless to repeat or to skip.
const WITHIN_SLOTS: [&str; 16] = [
    "INCR counter:#",
    "INCR {a}:#",
    "APPEND string:large #",
    "RPUSH list:large #",
    "RPUSH list:large #",
    "LPOP list:large",
    "LPUSH {a}queue #",
    "LMOVE {a}queue {a}done RIGHT LEFT",
    "HINCRBY hash:large count:# 1",
    "HINCRBY timed:large count:# 1",
    "ZINCRBY ranks:large 1.5 member#",
    "SPOP numbers:large",
    "XADD stream MAXLEN ~ 500 * field #",
    "DEL key:#",
    "SET key:# again EX 90000",
    "PERSIST key:#",
];
const ACROSS_SLOTS: [&str; 6] = [
    "RENAME counter:# renamed:#",
    "MSET key:# one counter:# 7",
    "LMOVE list:large list:small LEFT RIGHT",
    "SUNIONSTORE union:# set:small numbers:small",
    "SMOVE set:large set:# member0",
    "EVAL redis.call('incr','scripted:#');redis.call('rpush','list:large','x') 0",
];

/// Writes until it is stopped, and takes no notice of errors.
pub struct Churn {
    stop: Arc<AtomicBool>,
    done: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl Churn {
    pub fn start(site: &Cluster) -> Churn {
        let (stop, done) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let is_lone = site.info(0, "cluster_state").is_none();
        let commands = [&WITHIN_SLOTS[..], if is_lone { &ACROSS_SLOTS } else { &[] }].concat();
        let (mut router, mut random) = (site.writer(), fastrand::Rng::with_seed(6));
        let (stopped, counted) = (stop.clone(), done.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(SeqCst) {
                let command =
                    random.choice(&commands).unwrap().replace('#', &random.u8(..40).to_string());
                if router.call(&words(&command)).is_ok_and(|reply| reply.error().is_none()) {
                    counted.fetch_add(1, SeqCst);
                }
                // It leaves the cores to the servers, and bounds the data.
                thread::sleep(Duration::from_micros(500));
            }
        });
        Churn { stop, done, thread: Some(thread) }
    }

    /// Lets a few hundred more writes through.
    #[track_caller]
    pub fn go_on(&self) {
        let goal = self.done.load(SeqCst) + 300;
        wait_until("the source takes writes", || self.done.load(SeqCst) >= goal);
    }

    #[track_caller]
    pub fn stop(self) {
        self.go_on();
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
