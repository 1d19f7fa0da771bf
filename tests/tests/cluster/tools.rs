//! `--cluster` of redis-cli and valkey-cli, one subcommand straight after another.

use std::path::Path;
use std::process::{Command, Stdio};

use slotraft_tests::server::Running;
use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

use crate::{ask, assert_keys, write_keys};

/// Both exit with 0 after most failures, so the report is checked too.
#[track_caller]
fn run(cli: &Path, args: &str) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let sink = || log.as_file().try_clone().unwrap();
    let mut command = Command::new(cli);
    command.arg("--cluster").args(args.split(' ')).stdin(Stdio::null());
    let mut process = Running(command.stdout(sink()).stderr(sink()).spawn().unwrap());
    wait_until(&format!("{args} ends"), || process.0.try_wait().unwrap().is_some());
    let report = std::fs::read_to_string(log.path()).unwrap();
    let is_clean = !report.contains("[ERR]") && !report.contains("[WARNING]");
    assert!(process.0.wait().unwrap().success() && is_clean, "{args}:\n{report}");
    report
}

fn grow_and_shrink(cli: &Path) {
    let files = tempfile::tempdir().unwrap();
    let start = |number: usize| {
        let file = files.path().join(format!("{number}.conf"));
        std::fs::write(&file, "cluster-enabled yes\n").unwrap();
        Server::start(&[file.to_str().unwrap()])
    };
    let cluster = Cluster { nodes: (0..5).map(start).collect() };
    let [a, b, c, d, e] =
        [0, 1, 2, 3, 4].map(|it| format!("127.0.0.1:{}", cluster.nodes[it].port()));
    let [first, fourth, fifth] = [0, 3, 4].map(|node| cluster.id(node));
    let says = |args: String, part: &str, times: usize| {
        let report = run(cli, &args);
        assert_eq!(report.matches(part).count(), times, "{args}:\n{report}");
    };
    let covered = "[OK] All 16384 slots covered.";

    says(format!("create {a} {b} {c} --cluster-yes"), covered, 1);
    write_keys(&cluster, "kept");
    says(format!("add-node {d} {b}"), "[OK] New node added correctly.", 1);
    let as_replica = format!("--cluster-slave --cluster-master-id {first}");
    says(format!("add-node {e} {d} {as_replica}"), "[OK] New node added correctly.", 1);
    says(format!("check {e}"), "1 additional replica(s)", 1);
    says(format!("info {d}"), "[OK] 3 keys in 4 ", 1);
    says(format!("call {c} PING"), ": PONG", 5);
    says(format!("set-timeout {a} 2000"), "5 OK, 0 ERR", 1);
    for id in [&fifth, &fourth] {
        says(format!("del-node {a} {id}"), "RESET SOFT", 1);
    }
    says(format!("call {c} PING"), ": PONG", 3);
    assert_eq!(ask(&cluster, 4, "DBSIZE"), Value::Integer(0));
    says(format!("add-node {e} {c}"), "[OK] New node added correctly.", 1);
    says(format!("check {e}"), covered, 1);
    assert_eq!((cluster.id(4), cluster.members(0).len()), (fifth, 4));
    assert_keys(&cluster, "kept");
}

#[test]
fn redis_cli_grows_and_shrinks_a_cluster() {
    tools::redis_cli().inspect(|cli| grow_and_shrink(cli));
}

#[test]
fn valkey_cli_grows_and_shrinks_a_cluster() {
    tools::valkey_cli().inspect(|cli| grow_and_shrink(cli));
}
