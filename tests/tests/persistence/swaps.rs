//! A snapshot is exact although databases are swapped while it runs.
//!
//! Each step is a transaction that also records its number, so a snapshot says what it must hold.

use super::snapshots::open;
use super::*;

const KEYS: usize = 3000;
/// The last starts empty, so that its shelves are made during the walk.
const SWAPPED: [usize; 3] = [0, 1, 7];
/// Holds the step's number, and is never swapped.
const COUNTER_DB: usize = 2;

/// Swaps two databases, and then writes a key in the first or flushes it.
struct Step {
    first: usize,
    second: usize,
    key: Option<usize>,
}

impl Step {
    fn send(&self, number: usize, client: &mut Client) {
        let Step { first, second, key } = self;
        let change = key.map_or("FLUSHDB".into(), |key| format!("SET {key} {number}"));
        let lines = format!(
            "MULTI,SWAPDB {first} {second},SELECT {first},{change},\
             SELECT {COUNTER_DB},SET step {number},EXEC"
        );
        let requests = lines.split(',').map(|line| encode(&Vec::from_iter(line.split(' '))));
        client.send_raw(&Vec::from_iter(requests).concat()).unwrap();
        lines.split(',').for_each(|_| assert_eq!(client.receive().unwrap().error(), None));
    }
}

/// What the databases hold after these steps.
fn model(steps: &[Step]) -> Contents {
    let mut databases = vec![BTreeMap::new(); DATABASES];
    for db in [0, 1] {
        databases[db].extend((0..KEYS).map(|key| (key.to_string(), format!("first in {db}"))));
    }
    for (number, step) in (1..).zip(steps) {
        databases.swap(step.first, step.second);
        match step.key {
            Some(key) => drop(databases[step.first].insert(key.to_string(), number.to_string())),
            None => databases[step.first].clear(),
        }
    }
    databases[COUNTER_DB].insert("step".into(), steps.len().to_string());
    let entries = databases.iter().enumerate().flat_map(|(db, keys)| {
        keys.iter().map(move |(key, value)| {
            ((db, Value::bulk(key)), (Value::bulk(value), Value::Integer(-1)))
        })
    });
    entries.collect()
}

/// Takes one snapshot under swaps and checks it. Returns how many steps followed its cut.
fn check_snapshot(random: &mut fastrand::Rng, flush_at: Option<usize>) -> usize {
    let mut server = Server::start(&["--appendfsync", "no"]);
    let (mut client, mut steps) = (server.client(), vec![]);
    let fills = model(&[]).into_iter().flat_map(|((db, key), (value, _))| {
        let [key, value] = [&key, &value].map(|it| it.text().unwrap());
        [encode(&["SELECT", &db.to_string()]), encode(&["SET", key, value])]
    });
    for requests in Vec::from_iter(fills).chunks(1000) {
        client.send_raw(&requests.concat()).unwrap();
        requests.iter().for_each(|_| assert!(client.receive().unwrap().is_ok()));
    }
    run(&mut client, &["BGSAVE"]);
    while run(&mut client, &["INFO", "persistence"]).field("rdb_bgsave_in_progress") == Some("1") {
        let mut order = SWAPPED;
        random.shuffle(&mut order);
        let key = (Some(steps.len()) != flush_at).then(|| random.usize(..KEYS));
        let step = Step { first: order[0], second: order[1], key };
        step.send(steps.len() + 1, &mut client);
        steps.push(step);
    }
    let saved = contents(&open(&server.dir().join("dump.rdb")));
    let cut = saved[&(COUNTER_DB, Value::bulk("step"))].0.text().unwrap().parse().unwrap();
    assert!(saved == model(&steps[..cut]), "the snapshot is not exact at step {cut}");
    server.restart();
    assert!(contents(&server) == model(&steps), "the log does not replay the swaps");
    steps.len() - cut
}

#[test]
fn a_snapshot_has_each_key_in_its_database_at_the_cut() {
    let mut random = fastrand::Rng::with_seed(0);
    for flush_at in [None, Some(2)] {
        wait_until("a snapshot overlaps with swaps", || check_snapshot(&mut random, flush_at) > 2);
    }
}
