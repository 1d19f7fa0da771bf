//! Following a source that is being written to.

use slotraft_tests::port::Ports;
use slotraft_tests::{Cluster, Value, tools, wait_until};

use crate::authority::Authority;
use crate::data::{Churn, assert_equal, fill, now_millis};
use crate::sites::{Site, lone, our_cluster, our_lone, peer_cluster, run};
use crate::{Tool, expect, transfer};

fn follow_under_writes(source: &Cluster, target: &Cluster, options: &str) -> String {
    let churn = Churn::start(source);
    let tool = Tool::follow(&format!("{} --to {} {options}", source.address(), target.address()));
    churn.stop();
    let report = tool.cut_over();
    assert_equal(source, target);
    report
}

/// How often a lone server has run a command.
fn calls(site: &Cluster, command: &str) -> u64 {
    let stats = run(&site.nodes[0], "INFO commandstats");
    let line = stats.field(&format!("cmdstat_{command}")).unwrap_or("calls=0");
    line["calls=".len()..].split(',').next().unwrap().parse().unwrap()
}

#[test]
fn a_redis_cluster_moves_in_under_writes_and_back_out() {
    let Some(redis) = tools::redis_server() else { return };
    let (theirs, ours) = (peer_cluster(&redis, 3, 0), our_cluster(2, 1));
    fill(&theirs);
    // These are the rights that the manual asks for.
    let rights =
        "+@read +@connection +info +cluster|slots +cluster|nodes +function|list +psync +replconf";
    for node in theirs.nodes.iter().chain(&ours.nodes) {
        run(node, &format!("ACL SETUSER reader on >sesame ~* {rights}"));
    }
    let login = "--source-user reader --source-password sesame";
    let there = follow_under_writes(&theirs, &ours, login);
    let back = follow_under_writes(&ours, &theirs, &format!("{login} --replace"));
    assert!(!there.contains("SCAN") && !back.contains("SCAN"));
}

#[test]
fn commands_across_slots_reach_a_cluster() {
    let Some(valkey) = tools::valkey_server() else { return };
    let source = lone(&valkey, "");
    fill(&source);
    follow_under_writes(&source, &our_cluster(3, 0), "");
}

#[test]
fn a_source_that_refuses_psync_is_scanned() {
    let Some(redis) = tools::redis_server() else { return };
    let source = peer_cluster(&redis, 2, 0);
    fill(&source);
    source.nodes.iter().for_each(|node| _ = run(node, "ACL SETUSER default -psync -sync -config"));
    let report = follow_under_writes(&source, &our_lone(""), "");
    assert!(report.contains("The source refuses PSYNC (NOPERM"));
}

#[test]
fn a_large_key_is_followed_by_its_commands_and_not_read_again() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, target) = (lone(&redis, ""), our_lone(""));
    fill(&source);
    let tool = Tool::follow(&format!("{} --to {}", source.address(), target.address()));
    let mut client = source.nodes[0].client();
    let mut write = |command: &[&str]| {
        assert!(client.call(command).unwrap().error().is_none());
        assert_eq!(client.call(&["WAIT", "1", "20000"]).unwrap(), Value::Integer(1));
    };
    write(&["RPUSH", "list:large", "one"]);
    assert_eq!(run(&target.nodes[0], "LINDEX list:large -1"), Value::bulk("one"));
    assert_eq!(calls(&source, "dump"), 0);
    write(&["RENAME", "set:small", "list:large"]);
    write(&["RENAME", "ranks:large", "ranks"]);
    write(&["ZINCRBY", "ranks", "1", "ada"]);
    let reads = calls(&source, "dump");
    (0..3).for_each(|_| write(&["ZINCRBY", "ranks", "1", "ada"]));
    assert_eq!(calls(&source, "dump"), reads);
    tool.cut_over();
    assert_equal(&source, &target);
}

#[test]
fn flushes_swaps_functions_and_late_extensions_arrive() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, target) = (lone(&redis, ""), our_lone(""));
    fill(&source);
    let tool = Tool::follow(&format!("{} --to {}", source.address(), target.address()));
    let (node, arrived) = (&source.nodes[0], |key| run(&target.nodes[0], key) == Value::Integer(1));
    for command in ["SWAPDB 0 1", "MSET a 1 b 2", "MOVE a 2", "COPY b c DB 3", "FUNCTION FLUSH"] {
        run(node, command);
    }
    // As if the target had let this key expire just before the source extended it.
    let mut client = node.client();
    client.call(&["SET", "session", "5"]).unwrap();
    wait_until("the key arrives", || arrived("EXISTS session"));
    run(&target.nodes[0], &format!("PEXPIREAT session {}", now_millis()));
    client.call(&["INCR", "session"]).unwrap();
    tool.cut_over();
    assert_equal(&source, &target);

    let (source, target) = (peer_cluster(&redis, 2, 0), our_lone(""));
    fill(&source);
    let tool = Tool::follow(&format!("{} --to {}", source.address(), target.address()));
    run(&source.nodes[0], "FLUSHALL");
    tool.cut_over();
    assert_equal(&source, &target);
    assert_eq!(run(&target.nodes[0], "DBSIZE"), run(&source.nodes[1], "DBSIZE"));
}

#[test]
fn what_cannot_be_vouched_for_shows_in_the_exit_status() {
    let (source, target) = (our_lone(""), our_lone(""));
    fill(&source);
    let import = format!("{} --to {}", source.address(), target.address());
    expect(
        &format!("import {0} --to {0} --replace", source.address()),
        1,
        "a part of the target too",
    );

    let churn = Churn::start(&source);
    expect(&format!("import {import} --once"), 3, "still being written to");
    churn.stop();

    let tool = Tool::follow(&format!("{import} --merge"));
    run(&source.nodes[0], "FLUSHALL");
    tool.interrupt();
    tool.finish(3, "may remain");

    let mut tool = Tool::follow(&format!("{import} --replace"));
    target.nodes[0].freeze();
    tool.interrupt();
    tool.wait_for("Cutting over");
    tool.interrupt();
    tool.finish(1, "given up");
}

#[test]
fn each_end_has_its_own_password_and_certificates() {
    let (authorities, ports) = (["theirs", "ours"].map(Authority::new), Ports::reserve(2));
    let [source, target] = [0, 1].map(|end| {
        let (port, tls) = (ports.first() + end, authorities[usize::from(end)].flags());
        our_lone(&format!("--tls-port {port} {tls}"))
    });
    fill(&source);
    let users = [(&source, "reader on >sesame"), (&target, "writer on >hunter2")];
    let mut admins = users.map(|(site, user)| {
        run(&site.nodes[0], &format!("ACL SETUSER {user} ~* +@all"));
        let mut admin = site.nodes[0].client();
        admin.call(&["CONFIG", "SET", "requirepass", "other"]).unwrap();
        admin
    });
    let tls = |dashes: &str, it: &Authority| {
        let [ca, certificate, key] = ["ca.crt", "ada.crt", "ada.key"].map(|name| it.path(name));
        format!("{dashes}tls {dashes}cacert {ca} {dashes}cert {certificate} {dashes}key {key}")
    };
    let [from, to] = [0, 1].map(|end| format!("127.0.0.1:{}", ports.first() + end));
    let import = format!("import {from} --once --to {to} {}", tls("--", &authorities[1]));
    expect(&import, 1, "the target: 127.0.0.1");
    let import = format!("{import} --user writer --password hunter2");
    expect(&import, 1, "whether it needs --source-tls");
    let import = format!("{import} {}", tls("--source-", &authorities[0]));
    expect(&import, 1, "--source-password or SLOTRAFT_SOURCE_AUTH");
    let refusal = expect(&format!("{import} --source-password hunter2"), 1, "does not accept");
    assert!(!refusal.contains("hunter2"));
    let check = format!("health --port {} --user writer --password hunter2", ports.first() + 1);
    expect(&format!("{check} --timeout 30 {}", tls("--", &authorities[1])), 0, "ready");
    transfer(&format!("{import} --source-user reader --source-password sesame"));
    for admin in &mut admins {
        admin.call(&["CONFIG", "SET", "requirepass", ""]).unwrap();
    }
    assert_equal(&source, &target);
}

#[test]
fn a_value_that_slotraft_lacks_is_named_and_the_rest_arrives() {
    let Some(redis) = tools::redis_server() else { return };
    let (source, target) = (lone(&redis, ""), our_lone(""));
    for command in ["ARSET array 0 first", "MSET a 1 b 2", "SAVE"] {
        run(&source.nodes[0], command);
    }
    let (file, to) = (source.nodes[0].dir().join("dump.rdb"), target.address());
    expect(&format!("import {} --to {to} --replace", file.display()), 1, "an array (ARSET)");
    let report =
        expect(&format!("import {} --to {to} --once", source.address()), 3, "1 difference");
    assert!(report.contains("\"array\": an array (ARSET)"));
    assert_eq!(run(&target.nodes[0], "DBSIZE"), Value::Integer(2));
}
