//! SCAN's guarantee: a full scan returns every key that was there throughout, and none that never
//! was, however the tables are resized between its calls.

use std::collections::{BTreeSet, HashSet};

use slotraft_tests::{Client, Server, Value};

const LASTING_KEYS: usize = 500;
/// The keyspace swells to many times its lasting size, and shrinks back, in this many steps each.
const STEPS: usize = 8;
const KEYS_PER_STEP: usize = 1000;

fn keys(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}:{number}")).collect()
}

fn add(client: &mut Client, keys: &[String]) {
    let mut command = vec!["MSET"];
    command.extend(keys.iter().flat_map(|key| [key.as_str(), "v"]));
    assert!(client.call(&command).unwrap().is_ok());
}

fn remove(client: &mut Client, keys: &[String]) {
    let mut command = vec!["DEL"];
    command.extend(keys.iter().map(String::as_str));
    assert_eq!(client.call(&command).unwrap().integer(), Some(keys.len() as i64));
}

fn scan_while_resizing(tag: &str) {
    let server = Server::start(&["--appendonly", "no"]);
    let mut client = server.client();
    let lasting = keys(&format!("{tag}lasting"), LASTING_KEYS);
    let gone = keys(&format!("{tag}gone"), LASTING_KEYS);
    add(&mut client, &lasting);
    add(&mut client, &gone);
    remove(&mut client, &gone);

    let mut seen = HashSet::new();
    let mut cursor = "0".to_string();
    for call in 0.. {
        let reply = client.call(&["SCAN", &cursor, "COUNT", "50"]).unwrap();
        let [next, page] = reply.items().unwrap() else { panic!("SCAN answered {reply}") };
        seen.extend(page.items().unwrap().iter().map(|key| key.text().unwrap().to_string()));
        cursor = next.text().unwrap().into();
        if cursor == "0" {
            assert!(call > 2 * STEPS, "the scan ended before the keyspace had grown and shrunk");
            break;
        }
        assert!(call < 10_000, "the scan does not end");

        let passing = keys(&format!("{tag}passing:{}", call % STEPS), KEYS_PER_STEP);
        let growing = (call / STEPS).is_multiple_of(2);
        if growing { add(&mut client, &passing) } else { remove(&mut client, &passing) }
    }

    seen.retain(|key| !key.contains("passing"));
    let lasting = HashSet::from_iter(lasting);
    let wrong: Vec<_> = seen.symmetric_difference(&lasting).collect();
    assert!(wrong.is_empty(), "missed or invented: {wrong:?}");
}

#[test]
fn keys_spread_over_the_slots() {
    scan_while_resizing("");
}

/// One hash tag puts every key in one table, which then doubles and halves under the cursor.
#[test]
fn keys_in_one_slot() {
    scan_while_resizing("{tag}");
}

#[test]
fn randomkey_reaches_every_key() {
    let server = Server::start(&["--appendonly", "no"]);
    let mut client = server.client();
    let keys = ["a", "b", "{t}1", "{t}2", "{t}3"];
    keys.iter().for_each(|key| drop(client.call(&["SET", key, "m"]).unwrap()));
    let picks = BTreeSet::from_iter((0..120).map(|_| client.call(&["RANDOMKEY"]).unwrap()));
    assert_eq!(picks, keys.map(Value::bulk).into());
}
