//! Clients that follow redirects as the libraries do, and check every reply against what they wrote.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use slotraft_proto::slot::Slot;
use slotraft_tests::{Client, Cluster, Server, Value, wait_until};

/// What most libraries allow a command.
const MAX_REDIRECTS: usize = 5;
const WORKERS: usize = 2;
const KEYS_PER_TYPE: usize = 4;

/// For each type, a command that makes a value one larger, where `#` is a new number, and one that
/// gives its size.
const TYPES: [(&str, &str); 7] = [
    ("APPEND @ x", "STRLEN @"),
    ("RPUSH @ #", "LLEN @"),
    ("SADD @ m#", "SCARD @"),
    ("ZADD @ # m#", "ZCARD @"),
    ("HSET @ f# #", "HLEN @"),
    ("XADD @ * f #", "XLEN @"),
    ("GEOADD @ 13.4 52.5 p#", "ZCARD @"),
];

pub struct Follower {
    ports: Vec<u16>,
    owners: HashMap<Slot, u16>,
    clients: HashMap<u16, Client>,
}

impl Follower {
    pub fn new(cluster: &Cluster) -> Follower {
        let ports = cluster.nodes.iter().map(Server::port).collect();
        Follower { ports, owners: HashMap::new(), clients: HashMap::new() }
    }

    /// The first argument must be the key. After an I/O error the outcome is unknown.
    pub fn call(&mut self, command: &str) -> io::Result<Value> {
        let words = Vec::from_iter(command.split(' '));
        let (slot, any) = (Slot::of_key(words[1].as_bytes()), fastrand::choice(&self.ports));
        let mut owner = self.owners.remove(&slot).unwrap_or(*any.unwrap());
        let (mut asked, mut trail) = (None, vec![]);
        while trail.len() <= MAX_REDIRECTS {
            let port = asked.unwrap_or(owner);
            let mut client =
                self.clients.remove(&port).map_or_else(|| Client::connect(port), Ok)?;
            if asked.is_some() {
                client.call(&["ASKING"])?;
            }
            let reply = client.call(&words)?;
            self.clients.insert(port, client);
            let to = || reply.error()?.rsplit(':').next()?.parse().ok();
            match reply.error().and_then(|error| error.split(' ').next()) {
                Some("MOVED") => (owner, asked) = (to().unwrap(), None),
                Some("ASK") => asked = to(),
                _ => {
                    self.owners.insert(slot, owner);
                    return Ok(reply);
                }
            }
            trail.push(reply);
        }
        Ok(Value::Error(format!("too many redirects: {trail:?}")))
    }

    #[track_caller]
    pub fn insist(&mut self, command: &str) -> Value {
        let mut answer = None;
        wait_until(&format!("{command} is answered"), || {
            answer = self.call(command).ok().filter(|reply| reply.error().is_none());
            answer.is_some()
        });
        answer.unwrap()
    }
}

/// Workers that grow, read and delete keys of every type. Each key has one worker, which knows the sizes
/// that it can have: a lost write, a stale read and a key that returns all show as another.
pub struct Workload {
    stop: Arc<AtomicBool>,
    workers: Vec<(Arc<AtomicU64>, JoinHandle<Worker>)>,
}

struct Worker {
    follower: Follower,
    keys: Vec<Key>,
    failures: Vec<String>,
}

struct Key {
    name: String,
    commands: (&'static str, &'static str),
    sizes: BTreeSet<i64>,
}

impl Workload {
    pub fn start(cluster: &Cluster, tags: &[&str]) -> Workload {
        let stop = Arc::new(AtomicBool::new(false));
        let start = |worker: usize| {
            let count = tags.len() * TYPES.len() * KEYS_PER_TYPE;
            let keys = (0..count).map(|number| Key {
                name: format!("{}{worker}:{number}", tags[number / TYPES.len() % tags.len()]),
                commands: TYPES[number % TYPES.len()],
                sizes: [0].into(),
            });
            let mut it =
                Worker { follower: Follower::new(cluster), keys: keys.collect(), failures: vec![] };
            let (stop, turns) = (stop.clone(), Arc::new(AtomicU64::new(0)));
            let counted = turns.clone();
            let work = move || {
                let mut rng = fastrand::Rng::with_seed(worker as u64);
                while !stop.load(SeqCst) {
                    let succeeded = it.take_turn(&mut rng);
                    counted.fetch_add(succeeded.into(), SeqCst);
                    thread::sleep(Duration::from_millis(if succeeded { 1 } else { 10 }));
                }
                it
            };
            (turns, thread::spawn(work))
        };
        let workload = Workload { workers: (0..WORKERS).map(start).collect(), stop };
        workload.wait_for_turns(100);
        workload
    }

    #[track_caller]
    pub fn wait_for_turns(&self, count: u64) {
        for (turns, worker) in &self.workers {
            let goal = turns.load(SeqCst) + count;
            wait_until("commands succeed", || turns.load(SeqCst) >= goal || worker.is_finished());
            assert!(!worker.is_finished(), "a client saw a reply taken back");
        }
    }

    /// Stops and reads every key. Returns how many exist, and the errors that the workers met.
    #[track_caller]
    pub fn verify(mut self) -> (i64, Vec<String>) {
        self.stop.store(true, SeqCst);
        let (mut present, mut failures) = (0, vec![]);
        for (_, worker) in self.workers.drain(..) {
            let mut worker = worker.join().expect("a client saw a reply taken back");
            for key in &mut worker.keys {
                let size = worker.follower.insist(&key.commands.1.replace('@', &key.name));
                key.check(size.integer().unwrap());
                present += i64::from(size != Value::Integer(0));
            }
            failures.append(&mut worker.failures);
        }
        (present, failures)
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

impl Worker {
    fn take_turn(&mut self, rng: &mut fastrand::Rng) -> bool {
        let number = rng.usize(..self.keys.len());
        let (key, dice) = (&mut self.keys[number], rng.u8(..8));
        let (command, after): (_, fn(i64) -> i64) = match dice {
            0 => ("DEL @", |_| 0),
            1..=4 => (key.commands.0, |size| size + 1),
            _ => (key.commands.1, |size| size),
        };
        let command = command.replace('#', &rng.u64(..1 << 50).to_string()).replace('@', &key.name);
        let changed = BTreeSet::from_iter(key.sizes.iter().copied().map(after));
        match self.follower.call(&command) {
            Ok(Value::Error(error)) => self.failures.push(error),
            Err(error) => {
                key.sizes.extend(changed);
                self.failures.push(error.to_string());
            }
            Ok(size) => {
                key.sizes = changed;
                if dice > 4 {
                    key.check(size.integer().unwrap());
                }
                return true;
            }
        }
        false
    }
}

impl Key {
    #[track_caller]
    fn check(&mut self, size: i64) {
        assert!(self.sizes.contains(&size), "{} has size {size}, not {:?}", self.name, self.sizes);
        self.sizes = [size].into();
    }
}
