//! Settings and users that hold on every node: those that were down, those that join, and after restarts.

use std::fs;
use std::path::Path;

use slotraft_tests::{Client, Cluster, Server, Value, tools, wait_until};

use crate::{FLAGS, change, expect, json, wait_for_findings};

const PASSWORD: &str = "tangerine";
/// Its SHA-256 starts so.
const HASH: &str = "cb48108ea0d1b87a";

fn call(client: &mut Client, command: &str) -> Value {
    client.call(&Vec::from_iter(command.split(' '))).unwrap()
}

fn setting(node: &Server, name: &str) -> String {
    let reply = node.client().call(&["CONFIG", "GET", name]).unwrap();
    reply.get(name).and_then(Value::text).unwrap().into()
}

fn admits(node: &Server, user: &str) -> bool {
    node.client().call(&["AUTH", user, PASSWORD]).unwrap().is_ok()
}

fn any_file_holds(dir: &Path, text: &str) -> bool {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match fs::read(&path) {
            Ok(bytes) => bytes.windows(text.len()).any(|window| window == text.as_bytes()),
            Err(_) => path.is_dir() && any_file_holds(&path, text),
        }
    })
}

#[test]
fn a_change_reaches_every_node_and_lasts() {
    let own = [
        "--maxmemory",
        "1gb",
        "--slowlog-log-slower-than",
        "0",
        "--user",
        "old",
        "on",
        ">tangerine",
    ];
    let flags = [FLAGS, &own].concat();
    let mut cluster = Cluster::form(1, 2, &flags);
    cluster.nodes[2].kill();
    wait_for_findings(&cluster, 3, &["node-down"]);

    let mut monitors = [0, 1].map(|node| cluster.nodes[node].client());
    monitors.iter_mut().for_each(|it| assert!(call(it, "MONITOR").is_ok()));
    expect(&cluster, "config set maxmemory 2gb --dry-run", 0, "2147483648");
    assert_eq!(setting(&cluster.nodes[0], "maxmemory"), "1073741824");
    change(&cluster, "config set maxmemory 2gb lua-time-limit 77", "@2 is down");
    let mut shown =
        expect(&cluster, "acl set app -@all on >tangerine ~app:* +get --yes", 0, "#(hash)");
    shown += &expect(&cluster, "acl set app on tangerine --yes", 1, "Syntax error");
    shown +=
        &expect(&cluster, "config set requirepass tangerine --yes", 1, "cluster-previous-secret");
    shown += &expect(&cluster, "acl list", 0, "~app:*");
    shown += &json(&cluster, "acl set app ~more:* --yes").1.to_string();
    change(&cluster, "acl delete old", "(deleted)");
    for (node, monitor) in cluster.nodes.iter().zip(&mut monitors) {
        assert!(admits(node, "app") && !admits(node, "old"));
        shown += &format!("{}{}", call(&mut node.client(), "SLOWLOG GET -1"), node.log());
        call(&mut node.client(), "ECHO enough");
        while !shown.ends_with("enough\"") {
            shown += monitor.receive().unwrap().text().unwrap();
        }
        assert!(!any_file_holds(node.dir(), PASSWORD) && any_file_holds(node.dir(), HASH));
    }
    assert!(shown.contains("\"SHARED\"") && !shown.contains(PASSWORD) && !shown.contains(HASH));

    // One comes back, and one joins.
    cluster.nodes[2].restart();
    let flags = [&["--cluster-enabled", "yes"], &flags[..]].concat();
    cluster.nodes.push(Server::start_program(tools::slotraft(), &flags));
    change(&cluster, "add @3", "in-sync replica");
    let follows = |node: &Server| {
        setting(node, "maxmemory") == "2147483648" && admits(node, "app") && !admits(node, "old")
    };
    wait_until("every node follows", || cluster.nodes.iter().all(follows));
    wait_for_findings(&cluster, 0, &[]);

    cluster.order(1, &["CONFIG", "SET", "busy-reply-threshold", "5"]);
    cluster.order(3, &["ACL", "SETUSER", "old"]);
    wait_for_findings(&cluster, 3, &["drift", "drift"]);
    expect(&cluster, "config list", 0, "@1");
    change(&cluster, "acl delete old", "every node");
    assert_eq!(setting(&cluster.nodes[1], "busy-reply-threshold"), "5");
    change(&cluster, "config set busy-reply-threshold 77", "every node");
    wait_for_findings(&cluster, 0, &[]);

    // Alone, a node has nobody to learn from, and its very first client meets the shared rules.
    cluster.nodes.iter_mut().for_each(Server::kill);
    cluster.nodes[3].restart();
    assert!(follows(&cluster.nodes[3]));
    cluster.nodes[3].set_flags(&[&flags[..], &["--cluster-ignore-shared", "yes"]].concat());
    cluster.nodes[3].restart();
    assert!(admits(&cluster.nodes[3], "old") && !admits(&cluster.nodes[3], "app"));
    cluster.nodes[3].set_flags(&flags);
    cluster.restart_all();
    wait_for_findings(&cluster, 0, &[]);

    change(&cluster, "config unset maxmemory", "(not shared)");
    change(&cluster, "acl unset old", "(not shared)");
    change(&cluster, "acl unset app", "(not shared)");
    for node in &cluster.nodes {
        assert_eq!(setting(node, "maxmemory"), "1073741824");
        assert!(admits(node, "old") && !admits(node, "app"));
    }
}

#[test]
fn nothing_is_shared_that_would_lock_out_the_operator_or_a_node() {
    let cluster = Cluster::unformed(2, FLAGS);
    for (arguments, cause) in [
        ("config set maxmemory lots", "'maxmemory': argument must be"),
        ("config set maxmemory 1gb port 1", "each one's file"),
        ("config set appendonly no", "each one's file"),
        ("config set protected-mode yes", "out of the bus"),
        ("config set availability-zone east", "describes one node"),
        ("config set nonsense 1", "no such setting"),
        ("config set save 1 2", "quote"),
        ("acl delete default", "cannot be removed"),
        ("acl set default >tangerine", "Set masterauth"),
    ] {
        expect(&cluster, &format!("{arguments} --yes"), 1, cause);
    }
    for bad in ["SET timeout", "UNSET", "DRYRUN", "SETUSER", "DELUSER a b", "LIST all", "GET a"] {
        let reply = call(&mut cluster.nodes[0].client(), &format!("CLUSTER SHARED {bad}"));
        assert!(reply.error().is_some(), "{bad}: {reply}");
    }
    expect(&cluster, "config list", 0, "No setting is shared");

    (0..2).for_each(|node| cluster.order(node, &["CONFIG", "SET", "masterauth", "bus"]));
    for rules in ["off", "resetpass", "-acl", "-cluster|shared"] {
        expect(&cluster, &format!("acl set default {rules} --yes"), 1, "lock you out");
    }
    change(&cluster, "acl set helper on >tangerine +cluster", "every node");
    let mut helper = cluster.nodes[0].client();
    assert!(helper.call(&["AUTH", "helper", PASSWORD]).unwrap().is_ok());
    for (command, right) in
        [("SETUSER helper +@all", "ACL SETUSER"), ("SET timeout 1", "CONFIG SET")]
    {
        let reply = call(&mut helper, &format!("CLUSTER SHARED {command}"));
        assert!(reply.error().unwrap().ends_with(right), "{reply}");
    }

    // The node that has the users is the one that moves.
    cluster.order(0, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[1].port().to_string()]);
    wait_until("the other node has the user", || admits(&cluster.nodes[1], "helper"));
    expect(&cluster, "acl set default >tangerine --yes", 0, "every node");
    expect(&cluster, "status -s @1", 1, "needs a password");
    change(&cluster, "acl set root on >tangerine +@all -a tangerine", "every node");
    change(&cluster, "acl set default off --user root -a tangerine", "every node");
    expect(&cluster, "acl unset root --user root -a tangerine --yes", 1, "lock you out");
    assert!(cluster.nodes.iter().all(|node| !admits(node, "default")));
}
