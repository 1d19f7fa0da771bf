//! `CLUSTERSCAN` finds every key that stays, wherever its slot goes meanwhile.

use std::collections::BTreeSet;

use super::clients::Follower;
use super::*;

const KEYS: usize = 300;

struct Scan {
    follower: Follower,
    cursor: String,
    seen: BTreeSet<Value>,
}

impl Scan {
    fn new(cluster: &Cluster) -> Scan {
        Scan { follower: Follower::new(cluster), cursor: "0".into(), seen: BTreeSet::new() }
    }

    /// Returns whether there is more.
    fn step(&mut self, options: &str) -> bool {
        let reply = self.follower.insist(&format!("CLUSTERSCAN {} {options}", self.cursor));
        let [cursor, page] = reply.items().unwrap() else { panic!("{reply}") };
        self.cursor = cursor.text().unwrap().into();
        self.seen.extend(page.items().unwrap().iter().cloned());
        self.cursor != "0"
    }

    fn go_on_until(&mut self, count: usize) {
        while self.seen.len() < count {
            assert!(self.step("COUNT 10"), "the scan ended after {} keys", self.seen.len());
        }
    }

    fn finish(mut self, options: &str) -> usize {
        while self.step(options) {}
        self.seen.len()
    }
}

#[test]
fn one_cursor_covers_every_shard_and_obeys_its_options() {
    let cluster = pair();
    let mut follower = Follower::new(&cluster);
    (0..KEYS).for_each(|number| drop(follower.insist(&format!("SET key{number} v"))));
    follower.insist("SADD {b}set a");
    for (options, count) in [
        ("COUNT 7", KEYS + 1),
        ("MATCH key1? COUNT 100", 10),
        ("TYPE set COUNT 100", 1),
        ("MATCH {b}*", 1),
        ("SLOT 3300 TYPE set", 1),
        ("SLOT 5 MATCH {b}*", 0),
    ] {
        assert_eq!(Scan::new(&cluster).finish(options), count, "{options}");
    }
    expect(follower.call("CLUSTERSCAN 0-{b}-x").unwrap(), "ERR Invalid cursor");
    expect(follower.call("CLUSTERSCAN 0-{b}-0 SLOT 5").unwrap(), "ERR Cursor slot mismatch");
}

#[test]
fn no_key_is_missed_through_a_failover_and_both_kinds_of_move() {
    let cluster = Cluster::form(2, 1, DEBUG);
    let [first, second, heir, _] = &cluster.nodes[..] else { unreachable!() };
    order(first, &format!("DEBUG POPULATE {KEYS} {{b}}"));
    let halfway = || {
        let mut scan = Scan::new(&cluster);
        scan.go_on_until(KEYS / 2);
        scan
    };

    let scan = halfway();
    order(heir, "CLUSTER FAILOVER");
    assert_eq!(scan.finish("COUNT 10"), KEYS);

    let scan = halfway();
    wait_for_state(second, &import(second, "3300 3300"), "completed");
    assert_eq!(scan.finish("COUNT 10"), KEYS);

    let (scan, mut slower) = (halfway(), halfway());
    open_slot(second, heir);
    let send = |numbers: std::ops::Range<usize>| {
        let keys = numbers.fold("KEYS".to_owned(), |keys, number| format!("{keys} {{b}}:{number}"));
        order(second, &migrate(heir, &format!(" 0 5000 {keys}")));
    };
    send(0..KEYS / 2);
    assert_eq!(scan.finish("COUNT 10"), KEYS);
    slower.go_on_until(KEYS * 7 / 8);
    send(KEYS / 2..KEYS);
    order(heir, &format!("CLUSTER SETSLOT 3300 NODE {}", id(heir)));
    assert_eq!(slower.finish("COUNT 10"), KEYS);
}
