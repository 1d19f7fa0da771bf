//! What clients see of an atomic move.

use std::time::Duration;

use slotraft_tests::tools::{redis_server, valkey_server};

use super::*;

#[test]
fn both_dialects_move_slots_and_list_each_others_moves() {
    let cluster = pair();
    let [one, other] = &cluster.nodes[..] else { unreachable!() };
    order(one, "SET {b}k v");
    let task = import(other, "3300 3301 5 5");
    wait_for_state(other, &task, "completed");
    wait_for_state(one, &task, "completed");
    expect(ask(one, "GET {b}k"), &redirect("MOVED", other));
    expect(ask(other, "GET {b}k"), "\"v\"");
    let job = |node, field| first_move(node, "CLUSTER GETSLOTMIGRATIONS", field).unwrap();
    expect(job(one, "slot_ranges"), "\"5-5 3300-3301\"");
    expect(job(one, "operation"), "\"EXPORT\"");

    order(other, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE {SLOT} {SLOT} NODE {}", id(one)));
    wait_until("the job succeeds", || job(other, "state") == Value::bulk("success"));
    expect(ask(one, "GET {b}k"), "\"v\"");
    expect(ask(other, "CLUSTER CANCELSLOTMIGRATIONS"), "ERR No migrations ongoing");
    for (ranges, error) in [
        ("0 1", "ERR this node is already the owner"),
        ("8000 9000", "ERR slots belong to different source nodes"),
        ("9000 9001 9001 9002", "ERR Slot 9001 specified multiple times"),
    ] {
        expect(ask(one, &format!("CLUSTER MIGRATION IMPORT {ranges}")), error);
    }
}

#[test]
fn imported_keys_are_hidden_until_the_hand_over_and_both_logs_stay_loadable() {
    let mut cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "DEBUG POPULATE 100 {b}");
    order(source, "SET {b}brief v PX 200");
    order(source, "SET {c}stays v");
    order(target, "SET {a}own v");
    let task = pause_at(source, "CONFIRMED", || import(target, "3300 3300"));
    assert!(stored_keys(target) >= 101);
    for (command, reply) in [
        ("DBSIZE", "(integer) 1"),
        ("KEYS *", "[\"{a}own\"]"),
        ("SCAN 0 COUNT 1000", "[\"0\", [\"{a}own\"]]"),
        ("CLUSTER COUNTKEYSINSLOT 3300", "(integer) 0"),
        ("FLUSHALL", "OK"),
        ("RANDOMKEY", "(nil)"),
    ] {
        expect(ask(target, command), reply);
    }
    assert_eq!(ask(target, "INFO keyspace").field("db0"), None);
    resume(source);
    wait_for_state(target, &task, "completed");
    wait_until("the brief key expires", || ask(target, "DBSIZE") == Value::Integer(100));
    wait_until_swept(source);

    for (node, count) in cluster.nodes.iter_mut().zip([1, 100]) {
        node.terminate();
        for peer in [redis_server(), valkey_server()].into_iter().flatten() {
            let mut peer = Server::prepare(peer, &["--appendonly", "yes"]);
            let folder = peer.dir().join("appendonlydir");
            std::fs::create_dir(&folder).unwrap();
            for file in std::fs::read_dir(node.dir().join("appendonlydir")).unwrap().flatten() {
                std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
            }
            peer.restart();
            assert_eq!(ask(&peer, "DBSIZE"), Value::Integer(count));
        }
    }
}

#[test]
fn held_and_blocked_commands_get_one_redirect() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    let [mut blocked, mut held, mut early] = [source, source, target].map(Server::client);
    order(source, "SET {b}k v");
    blocked.send(&["BLPOP", "{b}list", "0"]).unwrap();
    wait_until("it blocks", || ask(source, "INFO clients").field("blocked_clients") == Some("1"));
    pause_at(source, "CONFIRMED", || import(target, "3300 3300"));
    held.send(&["SET", "{b}k", "w"]).unwrap();
    early.send(&["GET", "{b}k"]).unwrap();
    for client in [&mut held, &mut early] {
        client.set_timeout(Duration::from_millis(30)).unwrap();
        assert!(client.receive().is_err(), "a command was answered during the hand-over");
        client.set_timeout(Duration::from_secs(30)).unwrap();
    }
    resume(source);
    expect(held.receive().unwrap(), &redirect("MOVED", target));
    expect(blocked.receive().unwrap(), &redirect("MOVED", target));
    expect(early.receive().unwrap(), "\"v\"");
}

#[test]
fn a_cancelled_move_leaves_nothing_behind() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "DEBUG POPULATE 1000 {b}");
    let task = pause_at(source, "CONFIRMED", || import(target, "3300 3300"));
    expect(
        ask(target, "CLUSTER MIGRATION IMPORT 3299 3300"),
        "ERR Slot 3300 is already being moved",
    );
    expect(ask(target, "CLUSTER SETSLOT 3300 STABLE"), "ERR Slot 3300 is already being moved");
    // For all that the target knows, its hidden keys are already the only copy.
    expect(ask(target, "CLUSTER RESET"), "ERR CLUSTER RESET can't be called");
    expect(ask(target, &format!("CLUSTER MIGRATION CANCEL ID {task}")), "(integer) 1");
    wait_for_state(source, &task, "canceled");
    expect(ask(source, "DEL {b}:7"), "(integer) 1");
    expect(ask(target, "GET {b}:7"), &redirect("MOVED", source));
    wait_until("the target is swept", || stored_keys(target) == 0);
}

#[test]
fn a_flush_of_the_source_reaches_the_keys_that_it_has_sent() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "SET {b}old v");
    let task = pause_at(source, "COPYING", || import(target, "3300 3300"));
    order(source, "FLUSHALL");
    order(source, "SET {b}new v");
    resume(source);
    wait_for_state(target, &task, "completed");
    expect(ask(target, "KEYS *"), "[\"{b}new\"]");
}

#[test]
fn functions_arrive_before_the_slots_by_either_kind_of_move() {
    let mut cluster = pair();
    let [source, target] = &mut cluster.nodes[..] else { unreachable!() };
    let load = |node: &Server, name: &str, number: u8| {
        let code = format!(
            "#!lua name={name}\nredis.register_function('{name}', function() return {number} end)"
        );
        node.client().call(&["FUNCTION", "LOAD", &code]).unwrap()
    };
    assert_eq!([load(source, "one", 1), load(source, "own", 2)], ["one", "own"].map(Value::bulk));
    load(target, "own", 3);
    wait_for_state(target, &import(target, "0 0"), "completed");
    expect(ask(target, "FCALL one 0"), "(integer) 1");
    load(source, "two", 4);
    open_slot(source, target);
    target.restart();
    for (name, number) in [("one", 1), ("own", 3), ("two", 4)] {
        assert_eq!(ask(target, &format!("FCALL {name} 0")), Value::Integer(number));
    }
}

#[test]
fn a_move_that_does_not_fit_the_target_fails_and_loses_nothing() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "DEBUG POPULATE 1000 {b} 10000");
    let used: u64 = ask(target, "INFO memory").field("used_memory").unwrap().parse().unwrap();
    order(target, &format!("CONFIG SET maxmemory {}", used + 2_000_000));
    wait_for_state(target, &import(target, "3300 3300"), "failed");
    expect(first_move(target, "CLUSTER MIGRATION STATUS ALL", "last_error").unwrap(), "\"OOM");
    expect(ask(source, "DBSIZE"), "(integer) 1000");
    wait_until("the target is swept", || stored_keys(target) == 0);
}
