//! Our descriptions of a cluster against Redis's descriptions of one that is laid out alike.

use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

use crate::{NO_HOST, ask, call, meet};

const HOST: &str = "127.0.0.1";
/// The lines of `CLUSTER INFO` before the epochs, which the two servers count differently.
const COMPARABLE_INFO_LINES: usize = 7;

fn redis_nodes(count: usize) -> Option<Cluster> {
    let program = tools::redis_server()?;
    let flags = ["--cluster-enabled", "yes", "--repl-diskless-sync-delay", "0"];
    Some(Cluster { nodes: (0..count).map(|_| Server::start_program(&program, &flags)).collect() })
}

/// Node 0 has slots on both sides of node 1's, and node 2 is its replica.
fn lay_out(cluster: &Cluster) {
    let shows = |node, command, text: &str| ask(cluster, node, command).to_string().contains(text);
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "99", "16383", "16383"]);
    cluster.order(1, &["CLUSTER", "ADDSLOTSRANGE", "100", "16382"]);
    for (node, other) in [(1, 0), (2, 0), (2, 1)] {
        assert_eq!(meet(cluster, node, other), Value::ok());
    }
    let (primary, replica) = (cluster.id(0), cluster.id(2));
    wait_until("node 2 replicates", || {
        ask(cluster, 2, &format!("CLUSTER REPLICATE {primary}")).is_ok()
    });
    wait_until("every node lists the replica as ready", || {
        // Redis lists a replica only once that has received a write.
        ask(cluster, 0, "SET {06S} slot-zero");
        (0..3).all(|node| {
            shows(node, "CLUSTER INFO", "cluster_state:ok")
                && shows(node, "CLUSTER SLOTS", &replica)
                && !shows(node, "CLUSTER SHARDS", "loading")
                && !shows(node, "CLUSTER NODES", "handshake")
                && !shows(node, "CLUSTER NODES", "disconnected")
        })
    });
}

/// Rewrites replies so that two clusters' can be compared. `<id2>` in a command is node 2's id.
struct Mask<'a> {
    cluster: &'a Cluster,
    ids: Vec<String>,
}

impl Mask<'_> {
    fn new(cluster: &Cluster) -> Mask<'_> {
        Mask { cluster, ids: (0..cluster.nodes.len()).map(|node| cluster.id(node)).collect() }
    }

    fn reply(&self, node: usize, protocol: u8, command: &str) -> Value {
        let mut client = self.cluster.nodes[node].client();
        assert_eq!(call(&mut client, &format!("HELLO {protocol}")).error(), None);
        let name_node = |text: String, (node, id)| text.replace(&format!("<id{node}>"), id);
        let ids = self.ids.iter().map(String::as_str).enumerate();
        let reply = call(&mut client, &ids.fold(command.to_owned(), name_node));
        self.value(if command == "CLUSTER SHARDS" { "shards" } else { "" }, &reply)
    }

    /// `label` is the text that came before the value, which says what a number means.
    fn value(&self, label: &str, value: &Value) -> Value {
        match value {
            Value::Integer(_) if label == "replication-offset" => Value::Integer(0),
            Value::Integer(port) if label == "port" || label == HOST => {
                let node = self.cluster.nodes.iter().position(|it| i64::from(it.port()) == *port);
                Value::Integer(node.expect("a node has this port") as i64)
            }
            // Redis leaves a fresh node's host empty, where we name one that clients can dial.
            Value::Bulk(host) if host.is_empty() && ["ip", "endpoint"].contains(&label) => {
                Value::bulk(HOST)
            }
            Value::Bulk(_) => Value::Bulk(self.text(value)),
            Value::Verbatim { format, .. } => {
                Value::Verbatim { format: format.clone(), text: self.text(value) }
            }
            Value::Array(items) => {
                let labels = std::iter::once("").chain(items.iter().map(label_of));
                let mut items = Vec::from_iter(labels.zip(items).map(|(l, v)| self.value(l, v)));
                if ["shards", "nodes"].contains(&label) {
                    items.sort();
                }
                Value::Array(items)
            }
            Value::Map(pairs) => {
                let mask =
                    |(key, value): &(Value, _)| (key.clone(), self.value(label_of(key), value));
                Value::Map(pairs.iter().map(mask).collect())
            }
            other => other.clone(),
        }
    }

    fn text(&self, value: &Value) -> Vec<u8> {
        let mut text = label_of(value).to_owned();
        for (node, (id, server)) in self.ids.iter().zip(&self.cluster.nodes).enumerate() {
            let ports = format!(":{}@{}", server.port(), server.port() + 10_000);
            text = text.replace(id, &format!("<id{node}>"));
            text = text.replace(&ports, &format!(":<ports{node}>"));
        }
        let mut lines = Vec::from_iter(text.split_inclusive('\n').map(without_times));
        match text.starts_with("cluster_state:") {
            true => lines.truncate(COMPARABLE_INFO_LINES),
            false => lines.sort(),
        }
        lines.concat().into_bytes()
    }
}

fn label_of(value: &Value) -> &str {
    value.text().unwrap_or_default()
}

/// Blanks the ping, pong and epoch of a line of `CLUSTER NODES`, if they are numbers.
fn without_times(line: &str) -> String {
    let is_blanked = |index, word: &str| (4..7).contains(&index) && word.parse::<i64>().is_ok();
    let blank = |(index, word)| if is_blanked(index, word) { "_" } else { word };
    Vec::from_iter(line.split(' ').enumerate().map(blank)).join(" ")
}

fn assert_alike(ours: &Cluster, redis: &Cluster, requests: &[(usize, &str)]) {
    let (ours, redis) = (Mask::new(ours), Mask::new(redis));
    for &(node, command) in requests {
        for protocol in [2, 3] {
            let [ours, redis] = [&ours, &redis].map(|it| it.reply(node, protocol, command));
            assert_eq!(ours, redis, "{command} on node {node} in RESP{protocol}");
        }
    }
}

fn descriptions(node: usize) -> [(usize, &'static str); 7] {
    [
        "CLUSTER INFO",
        "CLUSTER MYID",
        "CLUSTER NODES",
        "CLUSTER SLOTS",
        "CLUSTER SHARDS",
        "CLUSTER REPLICAS <id0>",
        "CLUSTER SLAVES <id0>",
    ]
    .map(|command| (node, command))
}

#[test]
fn a_fresh_node_describes_itself_as_redis_does() {
    let Some(redis) = redis_nodes(1) else { return };
    assert_alike(&Cluster::unformed(1, NO_HOST), &redis, &descriptions(0));
}

#[test]
fn a_formed_cluster_describes_itself_and_refuses_changes_as_redis_does() {
    let Some(redis) = redis_nodes(3) else { return };
    lay_out(&redis);
    let ours = Cluster::unformed(3, NO_HOST);
    lay_out(&ours);
    assert_alike(&ours, &redis, &[0, 1, 2].map(descriptions).concat());
    let refused = [
        (0, "CLUSTER REPLICAS <id2>"),
        (0, "CLUSTER REPLICATE <id0>"),
        (0, "CLUSTER REPLICATE <id1>"),
        (1, "CLUSTER REPLICATE <id0>"),
        (1, "CLUSTER REPLICATE <id2>"),
        (1, "CLUSTER ADDSLOTS 50"),
        (1, "CLUSTER SET-CONFIG-EPOCH 100"),
        (1, "CLUSTER FAILOVER"),
    ];
    assert_alike(&ours, &redis, &refused);

    let [primary, other, replica] = [0, 1, 2].map(|node| ask(&ours, node, "CLUSTER MYSHARDID"));
    assert_eq!(primary.text().map(str::len), Some(40));
    assert_eq!(primary, replica);
    assert_ne!(primary, other);
}
