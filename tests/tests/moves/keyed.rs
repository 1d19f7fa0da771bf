//! What clients see of a slot that moves key by key.

use super::*;

const TRY_AGAIN: &str = "TRYAGAIN Multiple keys request during rehashing of slot";

#[track_caller]
fn converse(node: &Server, lines: &[(&str, &str)]) {
    let mut client = node.client();
    lines.iter().for_each(|(command, reply)| expect(call(&mut client, command), reply));
}

#[test]
fn each_key_is_served_where_it_is() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    let (asked, moved) = (redirect("ASK", target), redirect("MOVED", source));
    order(source, "MSET {b}1 one {b}2 two");
    open_slot(source, target);
    assert!(
        ask(source, "CLUSTER NODES")
            .text()
            .unwrap()
            .contains(&format!("[3300->-{}]\n", id(target)))
    );
    assert!(
        ask(target, "CLUSTER NODES")
            .text()
            .unwrap()
            .contains(&format!("[3300-<-{}]\n", id(source)))
    );
    converse(
        source,
        &[
            (&migrate(target, "{b}1 0 5000"), "OK"),
            (&migrate(target, "{b}1 0 5000"), "NOKEY"),
            ("GET {b}1", &asked),
            ("SET {b}new v", &asked),
            ("GET {b}2", "\"two\""),
            ("MGET {b}1 {b}2", TRY_AGAIN),
            ("MGET {b}1 {b}3", &asked),
            ("SPUBLISH {b}channel hello", "(integer) 0"),
            ("MIGRATE 127.0.0.1 1 {b}2 0 100", "ERR Hash slot 3300 is migrating to another node"),
            (
                &format!("CLUSTER SETSLOT 3300 NODE {}", id(target)),
                "ERR Can't assign hashslot 3300",
            ),
            ("CLUSTER SETSLOT 3300 STABLE", "ERR Keys of hash slot 3300 are already at the target"),
        ],
    );
    converse(
        target,
        &[
            ("GET {b}1", &moved),
            ("ASKING", "OK"),
            ("GET {b}1", "\"one\""),
            ("GET {b}1", &moved),
            ("ASKING", "OK"),
            ("MGET {b}1 {b}2", TRY_AGAIN),
            ("ASKING", "OK"),
            ("MULTI", "OK"),
            ("APPEND {b}1 !", "QUEUED"),
            ("GET {b}1", "QUEUED"),
            ("EXEC", "[4, \"one!\"]"),
            ("GET {b}1", &moved),
        ],
    );

    let mut late = source.client();
    expect(call(&mut late, "MULTI"), "OK");
    expect(call(&mut late, "APPEND {b}2 !"), "QUEUED");
    order(source, &migrate(target, " 0 5000 KEYS {b}2 {b}2 {b}none"));
    expect(call(&mut late, "EXEC"), &asked);
    order(source, &format!("CLUSTER SETSLOT 3300 NODE {}", id(target)));
    expect(ask(source, "GET {b}2"), &redirect("MOVED", target));
    expect(ask(target, "MGET {b}1 {b}2"), "[\"one!\", \"two\"]");
    assert!(!ask(target, "CLUSTER NODES").text().unwrap().contains('['));
}

#[test]
fn a_move_can_be_called_off_and_an_empty_slot_given_away_at_once() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    let give = format!("CLUSTER SETSLOT 3300 NODE {}", id(target));
    open_slot(source, target);
    order(source, "CLUSTER SETSLOT 3300 STABLE");
    order(source, "SET {b}k v");
    expect(ask(target, &give), "ERR Can't assign hashslot 3300");
    converse(source, &[("DEL {b}k {b}none", "(integer) 1"), (&give, "OK")]);
    order(target, "SET {b}k w");
}

#[test]
fn a_key_that_the_target_has_is_replaced_only_on_request() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "SET {b}k true PX 1000000");
    open_slot(source, target);
    converse(target, &[("ASKING", "OK"), ("SET {b}k false", "OK")]);
    converse(
        source,
        &[
            (&migrate(target, "{b}k 0 5000"), "ERR Target instance replied with error: BUSYKEY"),
            ("GET {b}k", "\"true\""),
            (&migrate(target, "{b}k 0 5000 REPLACE"), "OK"),
        ],
    );
    converse(
        target,
        &[
            ("ASKING", "OK"),
            ("GET {b}k", "\"true\""),
            ("ASKING", "OK"),
            ("PERSIST {b}k", "(integer) 1"),
        ],
    );
}

#[test]
fn blocked_clients_follow_their_keys() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    let [mut popper, mut reader] = [source.client(), source.client()];
    let blocked = |count| ask(source, "INFO clients").field("blocked_clients") == Some(count);
    ask(source, "XADD {b}stream 1-1 f v");
    popper.send(&["BLPOP", "{b}list", "0"]).unwrap();
    reader.send(&["XREAD", "BLOCK", "0", "STREAMS", "{b}stream", "$"]).unwrap();
    wait_until("both block", || blocked("2"));
    open_slot(source, target);
    expect(popper.receive().unwrap(), &redirect("ASK", target));
    wait_until("the reader stays", || blocked("1"));
    order(source, &migrate(target, "{b}stream 0 5000"));
    expect(reader.receive().unwrap(), &redirect("ASK", target));
}

#[test]
fn a_key_deleted_after_a_migrate_that_timed_out_stays_deleted() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "MSET {b}done v {b}late v {b}other v");
    open_slot(source, target);

    order(source, "DEBUG PAUSE-MOVES TRANSFERRED");
    expect(ask(source, &migrate(target, "{b}done 0 300")), "IOERR");
    resume(source);
    let mut follower = clients::Follower::new(&cluster);
    expect(follower.insist("DEL {b}done"), "(integer) 1");
    expect(follower.insist("GET {b}done"), "(nil)");

    // This one reaches the target only after the source has given up.
    target.freeze();
    expect(ask(source, &migrate(target, "{b}late 0 100")), "IOERR");
    expect(ask(source, "GET {b}other"), "\"v\"");
    target.wake();
    expect(follower.insist("DEL {b}late"), "(integer) 1");
    expect(follower.insist("GET {b}late"), "(nil)");
    expect(ask(target, "DBSIZE"), "(integer) 0");
}

#[test]
fn a_script_runs_where_its_keys_are_and_takes_no_other_for_missing() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    let get = |keys: &str, key: &str| format!("EVAL return(redis.call('GET','{key}')) {keys}");
    order(source, "MSET {b}1 one {b}2 two {b}3 three");
    open_slot(source, target);
    order(source, &migrate(target, "{b}1 0 5000"));
    let not_local = "ERR Script attempted to access a non local key";
    converse(
        source,
        &[
            (&get("1 {b}1", "{b}1"), &redirect("ASK", target)),
            (&get("2 {b}1 {b}2", "{b}2"), TRY_AGAIN),
            (&get("1 {b}2", "{b}3"), "\"three\""),
            (&get("1 {b}2", "{b}1"), not_local),
            (&get("0", "{b}1"), not_local),
            (
                "EVAL return(redis.call('MIGRATE','127.0.0.1',1,KEYS[1],0,1)) 1 {b}2",
                "ERR MIGRATE cannot",
            ),
        ],
    );
    converse(
        target,
        &[
            ("ASKING", "OK"),
            (&get("1 {b}1", "{b}1"), "\"one\""),
            ("ASKING", "OK"),
            (&get("1 {b}1", "{b}2"), not_local),
        ],
    );
}

#[test]
fn neither_side_of_an_open_slot_can_be_taken_away_from_under_its_keys() {
    let cluster = Cluster::unformed(2, DEBUG);
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "CLUSTER ADDSLOTSRANGE 0 16383");
    order(target, &format!("CLUSTER MEET 127.0.0.1 {}", source.port()));
    open_slot(source, target);
    for (node, command) in [
        (source, "CLUSTER DELSLOTS 3300".to_owned()),
        (source, "CLUSTER RESET".to_owned()),
        (target, format!("CLUSTER REPLICATE {}", id(source))),
    ] {
        expect(ask(node, &command), "ERR Slot 3300 is already being moved");
    }
    expect(ask(source, &format!("CLUSTER FORGET {}", id(target))), "ERR Can't forget a master");
}

/// A source that had yet to hear of a move sent plain `RESTORE`s, and its keys ended up on both sides.
#[test]
fn no_key_is_offered_to_another_shard_outside_a_move() {
    let cluster = pair();
    let [source, target] = &cluster.nodes[..] else { unreachable!() };
    order(source, "SET {b}1 one");
    expect(ask(source, &migrate(target, "{b}1 0 50")), "ERR Hash slot 3300 is not migrating");
    assert!(!ask(target, "INFO commandstats").text().unwrap().contains("restore"));
    order(target, &format!("CLUSTER SETSLOT {SLOT} IMPORTING {}", id(source)));
    order(source, &migrate(target, "{b}1 0 5000"));
    expect(ask(source, "GET {b}1"), &redirect("ASK", target));
}
