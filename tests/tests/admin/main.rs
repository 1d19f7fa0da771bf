//! `slotraft cluster` against real processes. Each test takes one cluster through many steps.

#[allow(dead_code, reason = "only its files are needed here")]
#[path = "../access/authority.rs"]
mod authority;
mod group;
mod growth;
mod logins;
mod repair;
mod sharing;

use std::process::{Command, Stdio};

use serde_json::Value as Json;
use slotraft_tests::{Cluster, Server, tools, wait_until};

/// No failover happens unasked on a busy machine, and moves can be paused.
const FLAGS: &[&str] = &["--cluster-node-timeout", "1500", "--enable-debug-command", "yes"];

fn address(node: &Server) -> String {
    format!("127.0.0.1:{}", node.port())
}

/// Replaces `@0`, `@1` and so on with the addresses of those nodes.
fn expand(cluster: &Cluster, text: &str) -> String {
    let nodes = cluster.nodes.iter().enumerate();
    nodes.fold(text.into(), |text, (number, node)| {
        text.replace(&format!("@{number}"), &address(node))
    })
}

/// The tool, with every node as a seed. Arguments are separated by spaces.
fn tool(cluster: &Cluster, arguments: &str) -> Command {
    let seeds = Vec::from_iter(cluster.nodes.iter().map(address)).join(",");
    let mut command = Command::new(tools::slotraft());
    command.arg("cluster").args(expand(cluster, arguments).split(' ')).stdin(Stdio::null());
    command.env("SLOTRAFT_SEED", seeds).env_remove("REDISCLI_AUTH");
    command
}

/// Asserts the exit status and a part of the output, and returns all of that.
#[track_caller]
fn expect(cluster: &Cluster, arguments: &str, code: i32, part: &str) -> String {
    let output = tool(cluster, arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("$ slotraft cluster {}\n{text}", expand(cluster, arguments));
    assert_eq!(output.status.code(), Some(code), "{arguments}");
    assert!(text.contains(&expand(cluster, part)), "{arguments} did not say: {part}");
    text
}

/// Makes a change, which a second run must then find made.
#[track_caller]
fn change(cluster: &Cluster, arguments: &str, part: &str) {
    expect(cluster, &format!("{arguments} --yes"), 0, part);
    expect(cluster, arguments, 0, "Nothing to do");
}

fn json(cluster: &Cluster, arguments: &str) -> (Option<i32>, Json) {
    let output = tool(cluster, &format!("{arguments} --json")).output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Waits until `status` has exactly these findings and this exit status, and returns its report.
#[track_caller]
fn wait_for_findings(cluster: &Cluster, code: i32, kinds: &[&str]) -> Json {
    let mut last = Json::Null;
    wait_until(&format!("status finds {kinds:?}"), || {
        let (status, report) = json(cluster, "status");
        if report["findings"] != last["findings"] {
            println!("{}", report["findings"]);
        }
        last = report;
        status == Some(code) && items(&last["findings"]).iter().map(|it| &it["kind"]).eq(kinds)
    });
    last
}

/// Each shard's number of slots and its nodes, primary first, in the order of the slots.
fn layout(cluster: &Cluster) -> Vec<(u64, Vec<usize>)> {
    let size = |range: &Json| range[1].as_u64().unwrap() + 1 - range[0].as_u64().unwrap();
    let number = |node: &Json| cluster.nodes.iter().position(|it| node["port"] == it.port());
    let describe = |shard: &Json| {
        let nodes = items(&shard["nodes"]).iter().map(|node| number(node).unwrap());
        (items(&shard["slots"]).iter().map(size).sum(), nodes.collect())
    };
    items(&json(cluster, "status").1["shards"]).iter().map(describe).collect()
}
