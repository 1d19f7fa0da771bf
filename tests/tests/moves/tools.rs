//! The `--cluster` subcommands of both tools, back to back, under clients that must see no error.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use slotraft_tests::tools::{redis_cli, valkey_cli};
use tempfile::NamedTempFile;

use super::clients::Workload;
use super::*;

/// Keys in slots 0, 1 and 2, which are the first that the tools take from the first primary.
const TAGS: [&str; 4] = ["{3560}", "{22179}", "{48756}", "{a}"];

/// No client may see an error, so a busy machine must not be taken for a dead one.
const PATIENT: &[&str] = &["--cluster-node-timeout", "5000"];

/// A run of a tool, which does not outlive its test.
pub struct Tool {
    process: Child,
    output: NamedTempFile,
}

impl Tool {
    pub fn start(cli: &Path, args: &str) -> Tool {
        let output = NamedTempFile::new().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let mut command = Command::new(cli);
        command.args(["--cluster-yes", "--cluster"]).args(args.split(' ')).stdin(Stdio::null());
        Tool { process: command.stdout(sink()).stderr(sink()).spawn().unwrap(), output }
    }

    /// Returns whether it succeeded, and what it printed.
    #[track_caller]
    pub fn finish(mut self) -> (bool, String) {
        wait_until("the tool ends", || self.process.try_wait().unwrap().is_some());
        let output = std::fs::read_to_string(self.output.path()).unwrap();
        (self.process.wait().unwrap().success(), output)
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[track_caller]
pub fn run(cli: &Path, args: &str) -> String {
    let (succeeded, output) = Tool::start(cli, args).finish();
    assert!(succeeded, "--cluster {args} failed:\n{output}");
    output
}

pub fn address(node: &Server) -> String {
    format!("127.0.0.1:{}", node.port())
}

fn grow_and_shrink(cli: &Path, how: &str) {
    let mut cluster = Cluster::unformed(7, PATIENT);
    let extra = cluster.nodes.pop().unwrap();
    let (all, seed) =
        (Vec::from_iter(cluster.nodes.iter().map(address)), address(&cluster.nodes[0]));
    run(cli, &format!("create {} --cluster-replicas 1", all.join(" ")));
    let workload = Workload::start(&cluster, &TAGS);
    let primary = |tag| &cluster.nodes[cluster.copies(tag)[0]];
    let source = primary(TAGS[0]);
    let (first, new) = (id(source), id(&extra));
    run(cli, &format!("add-node {} {seed}", address(&extra)));
    run(
        cli,
        &format!(
            "reshard {seed} --cluster-from {first} --cluster-to {new} --cluster-slots 20{how}"
        ),
    );
    wait_until("keys have moved", || ask(&extra, "DBSIZE").integer() > Some(0));
    assert!(run(cli, &format!("check {seed}")).contains("All 16384 slots covered"));
    assert!(run(cli, &format!("info {seed}")).contains("20 slots"));
    run(cli, &format!("call {seed} DBSIZE"));
    run(cli, &format!("set-timeout {seed} 6000"));

    // As a tool leaves it that is stopped halfway.
    order(source, &format!("CLUSTER SETSLOT 0 IMPORTING {new}"));
    assert!(!Tool::start(cli, &format!("check {seed}")).finish().0);
    run(cli, &format!("fix {seed}"));
    run(cli, &format!("rebalance {seed} --cluster-weight {new}=0{how}"));
    run(cli, &format!("del-node {seed} {new}"));
    run(cli, &format!("check {seed}"));

    workload.wait_for_turns(50);
    let (present, failures) = workload.verify();
    assert_eq!(failures, [""; 0]);
    let sizes =
        ["{b}", "{c}", "{a}"].into_iter().map(|tag| ask(primary(tag), "DBSIZE").integer().unwrap());
    assert_eq!((sizes.sum::<i64>(), stored_keys(&extra)), (present, 0));
}

#[test]
fn the_tags_are_in_the_first_slots() {
    let slot = |tag: &str| slotraft_proto::slot::Slot::of_key(tag.as_bytes()).index();
    assert_eq!(TAGS.map(slot)[..3], [0, 1, 2]);
}

#[test]
fn redis_cli_grows_and_shrinks_a_cluster() {
    redis_cli().inspect(|cli| grow_and_shrink(cli, ""));
}

#[test]
fn valkey_cli_grows_and_shrinks_a_cluster() {
    valkey_cli().inspect(|cli| grow_and_shrink(cli, ""));
}

#[test]
fn valkey_cli_does_so_with_atomic_moves() {
    valkey_cli().inspect(|cli| grow_and_shrink(cli, " --cluster-use-atomic-slot-migration"));
}
