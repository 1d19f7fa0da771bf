//! compose.yaml, through every way of losing a container.

use std::io::{Read, Write};
use std::net::TcpStream;

use redis::RedisResult;
use redis::cluster::{ClusterClient, ClusterConnection};
use slotraft_tests::{Client, Value, wait_until};

use crate::PASSWORD;
use crate::docker::{address, docker, inspect};
use crate::ledger::{Ledger, TIMEOUT};
use crate::project::Project;

const NODES: [usize; 6] = [1, 2, 3, 4, 5, 6];
const STATUS_PORT: &str = "SLOTRAFT_STATUS_PORT";

fn port_variable(node: usize) -> String {
    format!("SLOTRAFT_PORT_{node}")
}

fn service(node: usize) -> String {
    format!("node{node}")
}

struct Cluster {
    project: Project,
}

impl Cluster {
    fn port(&self, node: usize) -> u16 {
        self.project.port(&port_variable(node))
    }

    fn container(&self, node: usize) -> String {
        self.project.container(&service(node))
    }

    fn ask(&self, node: usize, command: &[&str]) -> Option<Value> {
        let mut client = Client::connect(self.port(node)).ok()?;
        client.set_timeout(TIMEOUT).ok()?;
        client.call(command).ok()
    }

    /// The nodes of each shard as the host is told of them, primary first.
    fn shards(&self, witness: usize) -> Option<Vec<Vec<usize>>> {
        let node_at = |entry: &Value| {
            let entry = entry.items().unwrap();
            assert_eq!(entry[0].text(), Some("127.0.0.1"));
            let is_it = |node: &usize| entry[1].integer() == Some(self.port(*node).into());
            NODES.into_iter().find(is_it).expect("a port that is not published")
        };
        let slots = self.ask(witness, &["CLUSTER", "SLOTS"])?;
        let ranges = slots.items()?.iter().filter_map(Value::items);
        Some(ranges.map(|range| range[2..].iter().map(node_at).collect()).collect())
    }

    /// Waits until any one node may be lost, and returns a shard's primary.
    #[track_caller]
    fn settled_primary(&self, shard: usize) -> usize {
        let (mut shards, mut last_seen) = (None, vec![]);
        wait_until("every node is in sync", || {
            let state = |node| {
                let health = self.ask(node, &["INFO", "health"]);
                (
                    health.and_then(|it| it.field("slotraft_stoppable").map(str::to_owned)),
                    self.shards(node),
                )
            };
            let seen = NODES.map(state).to_vec();
            if std::mem::replace(&mut last_seen, seen.clone()) != seen {
                println!("The nodes report {seen:?}");
            }
            shards = seen[0].1.clone().filter(|shards| shards.concat().len() == NODES.len());
            shards.is_some()
                && seen.iter().all(|it| it.0.as_deref() == Some("ok") && it.1 == shards)
        });
        shards.unwrap()[shard][0]
    }

    fn connector(
        &self,
        password: Option<&str>,
    ) -> impl Fn() -> RedisResult<ClusterConnection> + use<> {
        let seeds = NODES.map(|node| ("127.0.0.1", self.port(node)));
        let mut builder =
            ClusterClient::builder(seeds).connection_timeout(TIMEOUT).response_timeout(TIMEOUT);
        if let Some(password) = password {
            builder = builder.password(password);
        }
        // The writer has its own loop, and the library's pauses start at over a second.
        let client = builder.retries(0).build().unwrap();
        move || client.get_connection()
    }
}

#[test]
fn a_cluster_forms_and_loses_nothing_whatever_happens_to_its_containers() {
    let variables = NODES.map(port_variable).into_iter().chain([STATUS_PORT.into()]).collect();
    let Some(project) = Project::new("compose.yaml", variables) else { return };
    let cluster = Cluster { project };
    cluster.project.compose(&["up", "--detach"]);
    cluster.settled_primary(0);
    assert_eq!(Vec::from_iter(cluster.shards(1).unwrap().iter().map(Vec::len)), [2, 2, 2]);
    cluster.project.check_bindings();
    shows_its_status(&cluster);

    let mut ledger = Ledger::start(cluster.connector(None));
    ledger.wait_for_progress();
    let faults = [disconnect, kill, pause, recreate, stop];
    for (number, fault) in faults.into_iter().enumerate() {
        fault(&cluster, cluster.settled_primary(number % 3), &ledger);
    }
    cluster.settled_primary(0);
    serves_other_containers(&cluster);

    let before = NODES.map(|node| address(&cluster.container(node)));
    cluster.project.builder.remove_containers();
    cluster.project.compose(&["down"]);
    ledger.stop();
    cluster.project.set_password(PASSWORD);
    cluster.project.compose(&["up", "--no-start"]);
    cluster.project.take_an_address();
    cluster.project.compose(&["up", "--detach"]);
    assert_ne!(NODES.map(|node| address(&cluster.container(node))), before);
    cluster.project.wait_until_healthy();
    ledger.verify(cluster.connector(Some(PASSWORD)));
    keeps_its_password(&cluster);
}

fn kill(cluster: &Cluster, node: usize, ledger: &Ledger) {
    docker(&["kill", &cluster.container(node)]);
    ledger.wait_for_progress();
    docker(&["start", &cluster.container(node)]);
}

fn pause(cluster: &Cluster, node: usize, ledger: &Ledger) {
    docker(&["pause", &cluster.container(node)]);
    ledger.wait_for_progress();
    docker(&["unpause", &cluster.container(node)]);
}

/// The process keeps running. It comes back first without its name, and then at another address.
fn disconnect(cluster: &Cluster, node: usize, ledger: &Ledger) {
    let (network, container) = (cluster.project.network(), cluster.container(node));
    let before = address(&container);
    let id = cluster.ask(node, &["CLUSTER", "MYID"]).unwrap().text().unwrap().to_owned();
    docker(&["network", "disconnect", &network, &container]);
    ledger.wait_for_progress();
    wait_until("its peers have hung up", || {
        let links = |peer| cluster.ask(peer, &["CLUSTER", "LINKS"]).map(|it| it.to_string());
        let mut peers = NODES.into_iter().filter(|&peer| peer != node);
        peers.all(|peer| links(peer).is_some_and(|it| !it.contains(&id)))
    });
    docker(&["network", "connect", &network, &container]);
    assert_eq!(address(&container), before);
    cluster.settled_primary(0);

    docker(&["network", "disconnect", &network, &container]);
    cluster.project.take_an_address();
    docker(&["network", "connect", "--alias", &service(node), &network, &container]);
    assert_ne!(address(&container), before);
}

fn recreate(cluster: &Cluster, node: usize, ledger: &Ledger) {
    let before = address(&cluster.container(node));
    docker(&["rm", "--force", &cluster.container(node)]);
    ledger.wait_for_progress();
    cluster.project.take_an_address();
    cluster.project.compose(&["up", "--detach", &service(node)]);
    assert_ne!(address(&cluster.container(node)), before);
}

fn stop(cluster: &Cluster, node: usize, ledger: &Ledger) {
    let container = cluster.container(node);
    docker(&["stop", &container]);
    assert_eq!(inspect(&container, "{{.State.ExitCode}}"), "0");
    ledger.wait_for_progress();
    docker(&["start", &container]);
}

fn shows_its_status(cluster: &Cluster) {
    let mut stream = TcpStream::connect(("127.0.0.1", cluster.project.port(STATUS_PORT))).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    assert!(NODES.iter().all(|&node| page.contains(&format!("{}:6379", service(node)))), "{page}");
}

fn serves_other_containers(cluster: &Cluster) {
    // Two of these three are redirected.
    for key in ["{b}0", "{c}1", "{a}2"] {
        wait_until("another container reads what the host wrote", || {
            cluster.project.redis_cli(&["-c", "-h", "node1", "GET", key]) == key
        });
    }
    let report = cluster.project.redis_cli(&["--cluster", "check", "node1:6379"]);
    assert!(report.contains("All 16384 slots covered"), "{report}");
    assert!(NODES.iter().all(|&node| report.contains(&format!("node{node}:6379"))), "{report}");
}

fn keeps_its_password(cluster: &Cluster) {
    for node in NODES {
        let refusal = cluster.ask(node, &["GET", "{b}0"]).unwrap();
        assert!(refusal.error().is_some_and(|text| text.starts_with("NOAUTH")), "{refusal}");
    }
    let processes = docker(&["top", &cluster.container(1)]);
    assert!(processes.contains("--published-port") && !processes.contains("sesame"), "{processes}");
}
