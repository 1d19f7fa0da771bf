//! A cluster of real slotraft processes, and a client that follows its redirects.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use slotraft_proto::slot::{SLOT_COUNT, Slot};

use crate::{Client, Server, Value, tools, wait_until};

/// A node that takes longer is taken to be frozen.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_REDIRECTS: usize = 5;

pub struct Cluster {
    /// The first primaries, then their replicas in the same order.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries with a replica each.
    pub fn of_six(flags: &[&str]) -> Cluster {
        Cluster::form(3, 1, flags)
    }

    /// Nodes that run, and know nothing of each other.
    pub fn unformed(count: usize, flags: &[&str]) -> Cluster {
        let flags = [&["--cluster-enabled", "yes"], flags].concat();
        let prepare = |_| Server::prepare(tools::slotraft(), &flags);
        let mut cluster = Cluster { nodes: (0..count).map(prepare).collect() };
        cluster.restart_all();
        cluster
    }

    /// Nodes that are told to form a cluster by themselves, and have not been started. `flags_of` gives
    /// each its further flags.
    pub fn listed(count: usize, replicas: usize, flags_of: impl Fn(usize) -> String) -> Cluster {
        let mut nodes = Vec::from_iter((0..count).map(|_| Server::prepare(tools::slotraft(), &[])));
        let list =
            Vec::from_iter(nodes.iter().map(|it| format!("127.0.0.1:{}", it.port()))).join(",");
        for (number, node) in nodes.iter_mut().enumerate() {
            let further = flags_of(number);
            let flags = format!(
                "--cluster-enabled yes --cluster-nodes {list} --cluster-replicas {replicas} {further}"
            );
            node.set_flags(&Vec::from_iter(flags.split_whitespace()));
        }
        Cluster { nodes }
    }

    pub fn form(primaries: usize, replicas_each: usize, flags: &[&str]) -> Cluster {
        let cluster = Cluster::unformed(primaries * (1 + replicas_each), flags);
        let seed = cluster.nodes[0].port().to_string();
        for number in 0..cluster.nodes.len() {
            cluster.order(number, &["CLUSTER", "MEET", "127.0.0.1", &seed]);
            if number < primaries {
                let first = (number * SLOT_COUNT / primaries).to_string();
                let last = ((number + 1) * SLOT_COUNT / primaries - 1).to_string();
                cluster.order(number, &["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            } else {
                cluster.order(number, &["CLUSTER", "REPLICATE", &cluster.id(number % primaries)]);
            }
        }
        cluster.wait_until_healthy();
        cluster
    }

    /// Kills every node, and only then starts them again.
    pub fn restart_all(&mut self) {
        self.nodes.iter_mut().for_each(Server::kill);
        self.nodes.iter_mut().for_each(Server::spawn);
        self.nodes.iter_mut().for_each(Server::wait_until_ready);
    }

    /// Sends a command that must answer OK.
    #[track_caller]
    pub fn order(&self, node: usize, command: &[&str]) {
        assert_eq!(self.nodes[node].client().call(command).unwrap(), Value::ok(), "{command:?}");
    }

    pub fn id(&self, node: usize) -> String {
        let id = self.nodes[node].client().call(&["CLUSTER", "MYID"]).unwrap();
        id.text().expect("an id is text").to_owned()
    }

    /// `None` if the node is down or frozen.
    pub fn ask(&self, node: usize, command: &[&str]) -> Option<Value> {
        let mut client = Client::connect(self.nodes[node].port()).ok()?;
        client.set_timeout(PROBE_TIMEOUT).ok()?;
        client.call(command).ok()
    }

    /// A field of the node's `CLUSTER INFO`.
    pub fn info(&self, node: usize, field: &str) -> Option<String> {
        Some(self.ask(node, &["CLUSTER", "INFO"])?.field(field)?.to_owned())
    }

    /// Each node in `witness`'s `CLUSTER VIEW`, by id. Empty if the witness is down.
    pub fn members(&self, witness: usize) -> BTreeMap<String, Value> {
        let view = self.ask(witness, &["CLUSTER", "VIEW"]);
        let shards = view.iter().filter_map(|view| view.get("shards")?.items()).flatten();
        let nodes = shards.filter_map(|shard| shard.get("nodes")?.items()).flatten();
        nodes.filter_map(|node| Some((node.get("id")?.text()?.to_owned(), node.clone()))).collect()
    }

    /// Kills a node and empties its folder.
    pub fn wipe(&mut self, node: usize) {
        self.nodes[node].wipe();
    }

    /// Waits until all nodes agree on the slots, every copy is in sync, and the voters are chosen.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        let voters = [1, 1, 3, 3, 5][self.nodes.len().min(5) - 1].to_string();
        wait_until("the cluster is healthy", || {
            let slots = self.ask(0, &["CLUSTER", "SLOTS"]);
            (0..self.nodes.len()).all(|node| {
                let Some(info) = self.ask(node, &["CLUSTER", "INFO"]) else { return false };
                let replication = self.ask(node, &["INFO", "replication"]);
                info.field("cluster_state") == Some("ok")
                    && info.field("cluster_slots_fail") == Some("0")
                    && info.field("cluster_my_in_sync") == Some("1")
                    && info.field("cluster_raft_voters") == Some(&voters)
                    && replication.is_some_and(|it| match it.field("master_link_status") {
                        // A restarted replica may still believe its old record, so all must list it.
                        Some(link) => link == "up" && format!("{slots:?}").contains(&self.id(node)),
                        None => true,
                    })
                    && self.ask(node, &["CLUSTER", "SLOTS"]) == slots
            })
        });
    }

    /// The nodes that `witness` lists for `key`: its primary, then its in-sync replicas.
    pub fn copies_seen_by(&self, witness: usize, key: &str) -> Option<Vec<usize>> {
        let slot = Some(Slot::of_key(key.as_bytes()).index() as i64);
        let slots = self.ask(witness, &["CLUSTER", "SLOTS"])?;
        let mut ranges = slots.items()?.iter().filter_map(Value::items);
        let range =
            ranges.find(|range| (range[0].integer()..=range[1].integer()).contains(&slot))?;
        let node_of = |entry: &Value| {
            let port = entry.items()?[1].integer()?;
            self.nodes.iter().position(|node| i64::from(node.port()) == port)
        };
        range[2..].iter().map(node_of).collect()
    }

    /// The same, from the first node that answers.
    #[track_caller]
    pub fn copies(&self, key: &str) -> Vec<usize> {
        let mut answers = (0..self.nodes.len()).filter_map(|node| self.copies_seen_by(node, key));
        answers.next().expect("no node knows who has the key")
    }

    #[track_caller]
    pub fn raft_leader(&self) -> usize {
        let mut leader = None;
        wait_until("Raft has a leader", || {
            let leads = |&node: &usize| {
                self.info(node, "cluster_raft_leader").is_some_and(|id| id == self.id(node))
            };
            leader = (0..self.nodes.len()).find(leads);
            leader.is_some()
        });
        leader.expect("a leader was found")
    }

    pub fn router(&self, timeout: Duration) -> Router {
        Router::new(self.nodes.iter().map(Server::port).collect(), timeout)
    }
}

/// A cluster client that never sends a command twice, so an I/O error means an unknown outcome.
pub struct Router {
    ports: Vec<u16>,
    timeout: Duration,
    owners: HashMap<Slot, u16>,
    clients: HashMap<u16, Client>,
}

impl Router {
    pub fn new(ports: Vec<u16>, timeout: Duration) -> Router {
        Router { ports, timeout, owners: HashMap::new(), clients: HashMap::new() }
    }

    /// The command's first argument must be its key. `ConnectionRefused` means that it did not run.
    pub fn call(&mut self, command: &[&str]) -> io::Result<Value> {
        let slot = Slot::of_key(command[1].as_bytes());
        let any = self.ports[fastrand::usize(..self.ports.len())];
        let mut port = self.owners.remove(&slot).unwrap_or(any);
        for _ in 0..MAX_REDIRECTS {
            let mut client = match self.clients.remove(&port) {
                Some(client) => client,
                None => Client::connect(port).map_err(|_| io::ErrorKind::ConnectionRefused)?,
            };
            client.set_timeout(self.timeout)?;
            let reply = client.call(command)?;
            self.clients.insert(port, client);
            let Some(moved) = reply.error().and_then(|error| error.strip_prefix("MOVED ")) else {
                if reply.error().is_none() {
                    self.owners.insert(slot, port);
                }
                return Ok(reply);
            };
            port = moved.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a port");
        }
        Ok(Value::Error("too many redirects".into()))
    }

    /// Repeats a command that is harmless to repeat, until it is answered without an error.
    #[track_caller]
    pub fn insist(&mut self, command: &[&str]) -> Value {
        let mut answer = None;
        wait_until(&format!("{command:?} is answered"), || {
            answer = self.call(command).ok().filter(|reply| reply.error().is_none());
            answer.is_some()
        });
        answer.expect("it was answered")
    }
}
