//! Importing RDB files, AOFs and data folders.

use std::fs;

use slotraft_tests::client::encode;
use slotraft_tests::following::info;
use slotraft_tests::{Cluster, Value, tools, wait_until};

use crate::data::{assert_equal, fill, fill_plainly, now_millis};
use crate::sites::{Site, lone, our_cluster, our_lone, run, words};
use crate::{Tool, expect, transfer};

/// Saves a lone server, and returns its file.
fn saved(source: &Cluster) -> String {
    run(&source.nodes[0], "SAVE");
    source.nodes[0].dir().join("dump.rdb").display().to_string()
}

#[test]
fn an_rdb_goes_into_any_make_and_shape() {
    let (Some(redis), Some(valkey)) = (tools::redis_server(), tools::valkey_server()) else {
        return;
    };
    let peers = [lone(&redis, ""), lone(&valkey, "")];
    let cluster = our_cluster(3, 0);
    for (source, other) in [(&peers[0], &valkey), (&peers[1], &redis)] {
        fill(source);
        // Neither reads the other's hashes with deadlines, so those go by commands.
        for target in [&cluster, &our_lone(""), &lone(other, "")] {
            transfer(&format!("import {} --to {} --replace", saved(source), target.address()));
            assert_equal(source, target);
        }
    }
}

#[test]
fn a_target_that_is_not_empty_takes_the_operators_word() {
    let (source, target) = (our_lone(""), our_lone(""));
    run(&source.nodes[0], "MSET shared new fresh 1");
    run(&target.nodes[0], "MSET shared old own 1");
    let (file, values) =
        (saved(&source), || run(&target.nodes[0], "MGET shared fresh own").to_string());
    let import = format!("import {file} --to {}", target.address());
    expect(&import, 1, "the target holds 2 keys, and nothing was changed");
    assert_eq!(values(), r#"["old", (nil), "1"]"#);
    transfer(&format!("{import} --merge"));
    assert_eq!(values(), r#"["new", "1", "1"]"#);

    let damaged = format!("{file}.damaged.rdb");
    fs::write(&damaged, fs::read(&file).unwrap().split_last().unwrap().1).unwrap();
    expect(
        &format!("import {damaged} --to {} --replace", target.address()),
        1,
        "nothing was changed",
    );
    assert_eq!(values(), r#"["new", "1", "1"]"#);
    transfer(&format!("{import} --replace"));
    assert_eq!(values(), r#"["new", "1", (nil)]"#);
    expect(&format!("import {damaged} --to {} --merge", target.address()), 1, "holds a part of it");
    expect(&format!("import {file}.gone --to {}", target.address()), 1, "does not exist");
}

#[test]
fn the_comparison_names_each_kind_of_difference() {
    let (source, target) = (our_lone(""), our_lone(""));
    fill(&source);
    let file = saved(&source);
    transfer(&format!("import {file} --to {}", target.address()));
    for damage in [
        "DEL key:1",
        "MSET stranger 1 intruder 1",
        "PEXPIRE key:2 900000",
        "LSET list:large 2000 other",
        "HPEXPIRE timed:small 900000 FIELDS 1 field0",
        "XACK stream team 1-1",
        "FUNCTION FLUSH",
    ] {
        run(&target.nodes[0], damage);
    }
    for (source, extra) in
        [(file, "the target has 1 key too many"), (source.address(), "\"stranger\" is only in")]
    {
        let report =
            expect(&format!("import {source} --to {} --compare-only", target.address()), 3, extra);
        for finding in [
            "\"key:1\" is missing",
            "\"key:2\" has another deadline",
            "\"list:large\" has another value",
            "\"timed:small\" has another value",
            "\"stream\" has another value",
            "name=greeting\" is missing",
        ] {
            assert!(report.contains(finding), "{finding}");
        }
    }
}

#[test]
fn other_databases_are_kept_chosen_or_named() {
    let (source, cluster) = (our_lone(""), our_cluster(2, 0));
    for command in ["SET zero 0", "SET three 3", "MOVE three 3"] {
        run(&source.nodes[0], command);
    }
    let (file, target) = (saved(&source), our_lone(""));
    transfer(&format!("import {file} --to {}", target.address()));
    assert_equal(&source, &target);

    let to = format!("--to {} --replace", cluster.address());
    expect(
        &format!("import {file} {to} --no-compare"),
        3,
        "\"three\" in database 3: the target has no",
    );
    expect(&format!("import {} {to} --once", source.address()), 1, "1 key in database 3");
    expect(&format!("import {file} {to} --db 0,3:0"), 1, "twice");
    for source in [file, format!("{} --once", source.address())] {
        expect(
            &format!("import {source} {to} --db 3:0"),
            0,
            "Left out, by --db: 1 key in database 0",
        );
        let get = |key| cluster.writer().insist(&["GET", key]);
        assert_eq!([get("zero"), get("three")], [Value::Null, Value::bulk("3")]);
    }
}

#[test]
fn a_value_over_the_targets_limit_goes_in_pieces_or_is_named() {
    let (source, target) = (our_lone(""), our_lone("--proto-max-bulk-len 1mb"));
    let (mut client, part) = (source.nodes[0].client(), "x".repeat(100_000));
    for number in 0..12 {
        let text = format!("{number}{part}");
        for command in
            ["RPUSH list @", "SADD set @", "ZADD ranks 1 @", "HSET hash @ 1", "XADD log * f @"]
        {
            assert!(client.call(&words(&command.replace('@', &text))).unwrap().error().is_none());
        }
    }
    run(&source.nodes[0], "PEXPIRE list 900000");
    transfer(&format!("import {} --to {}", saved(&source), target.address()));
    assert_equal(&source, &target);

    client.call(&["SET", "text", &part.repeat(12)]).unwrap();
    client.call(&["RPUSH", "list", &part.repeat(12)]).unwrap();
    let report = expect(
        &format!("import {} --to {} --merge", saved(&source), target.address()),
        3,
        "refused 2",
    );
    assert!(
        report.contains("\"list\": a part of it is longer")
            && report.contains("\"text\": the target")
    );
    assert_eq!(run(&target.nodes[0], "EXISTS text list set"), Value::Integer(1));
}

#[test]
fn a_full_target_stops_the_import() {
    let (source, target) = (our_lone(""), our_lone("--maxmemory 1"));
    run(&source.nodes[0], "SET key value");
    expect(&format!("import {} --to {}", saved(&source), target.address()), 1, "OOM");
}

#[test]
fn an_aof_is_replayed_before_it_reaches_a_cluster() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, target) =
        (lone(&redis, "--appendonly yes --appendfsync always"), our_cluster(2, 0));
    let node = &source.nodes[0];
    fill(&source);
    run(node, "BGREWRITEAOF");
    wait_until("the rewrite ends", || info(node, "aof_rewrite_in_progress") == "0");
    for command in
        ["RENAME key:1 key:2", "SUNIONSTORE both set:small numbers:small", "MSET a 1 b 2"]
    {
        run(node, command);
    }
    transfer(&format!("import {} --to {}", node.dir().display(), target.address()));
    assert_equal(&source, &target);

    // Sent to the target as they are, these would leave `spared` at 1 and `gone` alive.
    let (past, file) = (now_millis() - 5000, node.dir().join("old.aof"));
    let log = format!(
        "SET spared 5 PXAT {past},INCR spared,PERSIST spared,SET gone 5 PXAT {past},INCR gone"
    );
    let mut bytes = Vec::from_iter(log.split(',').flat_map(|command| encode(&words(command))));
    bytes.extend(b"*3\r\n$3\r\nSET\r\n$4\r\nto");
    fs::write(&file, bytes).unwrap();
    let report =
        transfer(&format!("import {} --to {} --replace", file.display(), target.address()));
    assert!(report.contains("unfinished command") && report.contains("1 of them had expired"));
    let get = |key| target.writer().insist(&["GET", key]);
    assert_eq!([get("spared"), get("gone")], [Value::bulk("6"), Value::Null]);
}

#[test]
fn what_the_target_loses_during_an_import_is_written_again() {
    const KEYS: usize = 30_000;
    let Some(redis) = tools::redis_server() else { return };
    let (source, mut target) = (lone(&redis, ""), lone(&redis, "--min-replicas-to-write 1"));
    fill_plainly(&source.nodes[0], KEYS);
    target.nodes[0].set_flags(&[]);
    let tool = Tool::start(&format!("import {} --to {}", saved(&source), target.address()));
    wait_until("writes are refused", || !info(&target.nodes[0], "errorstat_NOREPLICAS").is_empty());
    let mut client = target.nodes[0].client();
    let open_briefly = ["CONFIG SET min-replicas-to-write 0", "CONFIG SET min-replicas-to-write 1"];
    wait_until("some keys have been acknowledged", || {
        open_briefly
            .iter()
            .for_each(|command| assert!(client.call(&words(command)).unwrap().is_ok()));
        client.call(&["DBSIZE"]).unwrap() != Value::Integer(0)
    });
    target.nodes[0].restart();
    tool.finish(0, "The target's nodes changed");
    assert_eq!(run(&target.nodes[0], "DBSIZE"), Value::Integer(KEYS as i64));
}
