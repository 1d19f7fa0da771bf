//! Lone servers and clusters of any make, behind one face.

use std::path::Path;
use std::time::Duration;

use slotraft_proto::slot::{SLOT_COUNT, Slot};
use slotraft_tests::cluster::Router;
use slotraft_tests::following::{follow, info};
use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

/// Redis starts a full sync at once, and keeps enough of its stream to resume from.
pub const PEER: &str =
    "--repl-diskless-sync-delay 0 --repl-backlog-size 64mb --enable-debug-command yes";
/// No failover happens unasked on a busy machine, and no time goes to the disk.
const OURS: &str = "--cluster-node-timeout 3000 --appendfsync everysec --enable-debug-command yes";

pub fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

pub fn address(node: &Server) -> String {
    format!("127.0.0.1:{}", node.port())
}

/// Runs a command that must not fail.
#[track_caller]
pub fn run(node: &Server, command: &str) -> Value {
    let reply = node.client().call(&words(command)).unwrap();
    assert_eq!(reply.error(), None, "{command}");
    reply
}

pub fn lone(program: &Path, flags: &str) -> Cluster {
    let usual = if program == tools::slotraft() { OURS } else { PEER };
    Cluster { nodes: vec![Server::start_program(program, &words(&format!("{usual} {flags}")))] }
}

pub fn our_lone(flags: &str) -> Cluster {
    lone(&tools::slotraft(), flags)
}

pub fn our_cluster(primaries: usize, replicas_each: usize) -> Cluster {
    Cluster::form(primaries, replicas_each, &words(OURS))
}

/// A lone Redis, and its replica.
pub fn peer_pair(program: &Path) -> Cluster {
    let nodes = [0, 1].map(|_| lone(program, "").nodes.remove(0));
    follow(&nodes[1], &nodes[0]);
    Cluster { nodes: nodes.into() }
}

/// A Redis Cluster, whose first primaries have a replica each.
pub fn peer_cluster(program: &Path, primaries: usize, replicas: usize) -> Cluster {
    let flags = "--cluster-enabled yes --cluster-node-timeout 3000 --cluster-ping-interval 100";
    let nodes = (0..primaries + replicas).map(|_| lone(program, flags).nodes.remove(0));
    let cluster = Cluster { nodes: nodes.collect() };
    for (number, node) in cluster.nodes.iter().enumerate() {
        run(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", number + 1));
        if number < primaries {
            let [first, next] = [number, number + 1].map(|it| it * SLOT_COUNT / primaries);
            run(node, &format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1));
        }
        for other in &cluster.nodes[..number] {
            run(node, &format!("CLUSTER MEET 127.0.0.1 {}", other.port()));
        }
    }
    for (number, replica) in cluster.nodes[primaries..].iter().enumerate() {
        let order = ["CLUSTER", "REPLICATE", &cluster.id(number)];
        wait_until("it knows its primary", || replica.client().call(&order).unwrap().is_ok());
        wait_until("it follows", || info(replica, "master_link_status") == "up");
    }
    wait_until("all nodes know every role", || {
        (0..cluster.nodes.len()).all(|node| {
            let listing = run(&cluster.nodes[node], "CLUSTER NODES");
            let count = |word| listing.text().unwrap().matches(word).count();
            cluster.info(node, "cluster_state").as_deref() == Some("ok")
                && (count("master"), count("slave")) == (primaries, replicas)
        })
    });
    cluster
}

pub trait Site {
    fn address(&self) -> String;
    /// The nodes that are up and lead.
    fn primaries(&self) -> Vec<&Server>;
    fn writer(&self) -> Router;
}

impl Site for Cluster {
    fn address(&self) -> String {
        address(&self.nodes[0])
    }

    fn primaries(&self) -> Vec<&Server> {
        let leads = |&node: &usize| {
            let info = self.ask(node, &["INFO", "replication"]);
            info.is_some_and(|info| info.field("role") == Some("master"))
        };
        (0..self.nodes.len()).filter(leads).map(|node| &self.nodes[node]).collect()
    }

    fn writer(&self) -> Router {
        self.router(Duration::from_secs(5))
    }
}

/// Moves the slot of `key` as `redis-cli --cluster reshard` does, and calls `halfway` while it is open.
pub fn move_by_keys(cluster: &Cluster, key: &str, [from, to]: [usize; 2], halfway: impl FnOnce()) {
    let (slot, source, target) =
        (Slot::of_key(key.as_bytes()), &cluster.nodes[from], &cluster.nodes[to]);
    run(target, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", cluster.id(from)));
    run(source, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", cluster.id(to)));
    let migrate = |count: usize| {
        let keys = run(source, &format!("CLUSTER GETKEYSINSLOT {slot} {count}"));
        let port = target.port().to_string();
        let mut command = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "KEYS"];
        command.extend(keys.items().unwrap().iter().map(|key| key.text().unwrap()));
        command.len() > 7 && source.client().call(&command).unwrap().error().is_none()
    };
    assert!(migrate(3));
    halfway();
    let order = ["CLUSTER", "SETSLOT", &slot.to_string(), "NODE", &cluster.id(to)];
    while migrate(1000) {}
    [to, from].into_iter().for_each(|node| cluster.order(node, &order));
}

/// Moves slots in one step, which Redis 8.4 and slotraft can.
pub fn move_at_once(cluster: &Cluster, slots: &str, to: usize) {
    let id = run(&cluster.nodes[to], &format!("CLUSTER MIGRATION IMPORT {slots}"));
    let question = format!("CLUSTER MIGRATION STATUS ID {}", id.text().unwrap());
    wait_until("the move ends", || {
        run(&cluster.nodes[to], &question).to_string().contains("completed")
    });
}
