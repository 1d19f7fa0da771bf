//! A cluster of 30 nodes on this machine, with default settings: how soon it forms and fails over, and
//! what each node spends while no client is connected.

use std::time::{Duration, Instant};

use slotraft_tests::{Cluster, Server, Value, wait_until};

use crate::{failover, header, median, row, verdict};

const NODES: usize = 30;
const FORMATIONS: usize = 3;
const FAILOVERS: usize = 5;
/// Time for the voters to be chosen, and for Raft to prefer a replica.
const SETTLE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(10);

pub fn measure() {
    println!("\n## {NODES} nodes, in milliseconds\n");
    header(&["Until", "Median", "Longest", "Target"]);
    let (mut serving, mut in_sync, mut cluster) = (vec![], vec![], Cluster { nodes: vec![] });
    for _ in 0..FORMATIONS {
        cluster = Cluster::listed(NODES, 1, |_| String::new());
        let [first, second] = form(&mut cluster);
        serving.push(first);
        in_sync.push(second);
    }
    time_row("every node knows all slots, from the last one's start", serving);
    time_row("every replica is in sync, from the same", in_sync);
    for (name, freeze) in [("killed", false), ("frozen", true)] {
        let times = (0..FAILOVERS).map(|_| failover::trial(&mut cluster, freeze, false));
        time_row(&format!("the next write, after a primary is {name}"), times.collect());
    }
    idle(&cluster);
}

fn time_row(name: &str, times: Vec<f64>) {
    let (middle, longest) = (median(times.clone()), times.into_iter().fold(0.0, f64::max));
    let target = verdict("under 1000", longest < 1000.0);
    row([name.to_owned(), format!("{middle:.0}"), format!("{longest:.0}"), target]);
}

fn form(cluster: &mut Cluster) -> [f64; 2] {
    let (last, others) = cluster.nodes.split_last_mut().expect("there are nodes");
    others.iter_mut().for_each(Server::restart);
    let started = Instant::now();
    last.restart();
    [("cluster_state", "ok"), ("cluster_in_sync_copies", "2")].map(|(field, value)| {
        for node in 0..NODES {
            wait_until(field, || cluster.info(node, field).as_deref() == Some(value));
        }
        started.elapsed().as_secs_f64() * 1000.0
    })
}

fn idle(cluster: &Cluster) {
    println!("\n## One idle node of {NODES}, each second\n");
    header(&["Node", "CPU, in % of a core", "Messages sent", "KB sent", "KB received"]);
    cluster.wait_until_healthy();
    std::thread::sleep(SETTLE);
    let before = Vec::from_iter((0..NODES).map(|node| (Instant::now(), totals(cluster, node))));
    std::thread::sleep(IDLE);
    let rates = Vec::from_iter(before.iter().enumerate().map(|(node, (taken, before))| {
        let after = totals(cluster, node);
        [0, 1, 2, 3].map(|it| (after[it] - before[it]) / taken.elapsed().as_secs_f64())
    }));

    let (leader, members) = (cluster.raft_leader(), cluster.members(0));
    let kind = |node: usize| match members[&cluster.id(node)].get("voter") {
        _ if node == leader => "Raft's leader",
        Some(Value::Integer(1)) => "Another voter",
        _ => "Any other",
    };
    for name in ["Raft's leader", "Another voter", "Any other"] {
        let nodes = Vec::from_iter((0..NODES).filter(|&node| kind(node) == name));
        let middle = |it: usize| median(nodes.iter().map(|&node| rates[node][it]).collect());
        let cells = [middle(0) * 100.0, middle(1), middle(2) / 1000.0, middle(3) / 1000.0];
        row([name.to_owned()].into_iter().chain(cells.map(|cell| format!("{cell:.1}"))));
    }
}

/// Seconds of CPU, messages sent, bytes sent and bytes received.
fn totals(cluster: &Cluster, node: usize) -> [f64; 4] {
    let ask = |command: [&str; 2]| cluster.nodes[node].client().call(&command).unwrap();
    let (cpu, bus) = (ask(["INFO", "cpu"]), ask(["CLUSTER", "INFO"]));
    let number = |info: &Value, field| info.field(field).expect(field).parse::<f64>().unwrap();
    [
        number(&cpu, "used_cpu_sys") + number(&cpu, "used_cpu_user"),
        number(&bus, "cluster_stats_messages_sent"),
        number(&bus, "cluster_stats_bytes_sent"),
        number(&bus, "cluster_stats_bytes_received"),
    ]
}
