//! Servers on a disk that loses power, fills up, fails, hangs or damages its files.

mod check;
mod damage;
mod failures;
mod fixtures;
mod power;
mod shards;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use slotraft_tests::disk::Unsynced;
use slotraft_tests::server::files_under;
use slotraft_tests::{Client, Cluster, Server, Value, tools, wait_until};

fn on_faulty_disk(flags: &[&str]) -> Server {
    let mut server = Server::prepare(tools::slotraft(), flags);
    server.use_faulty_disk();
    server.restart();
    server
}

#[track_caller]
fn ask(server: &Server, command: &[&str]) -> Value {
    let reply = server.client().call(command).unwrap();
    assert_eq!(reply.error(), None, "{command:?}");
    reply
}

/// For cases that mostly wait.
fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    let run = &run;
    std::thread::scope(|scope| cases.into_iter().for_each(|it| drop(scope.spawn(move || run(it)))));
}

fn info(server: &Server, field: &str) -> String {
    ask(server, &["INFO", "all"]).field(field).unwrap_or_default().into()
}

#[track_caller]
fn wait_for_info(server: &Server, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || info(server, field) == value);
}

/// Runs a command that starts a job, and waits for that to end, in success or not.
fn run_job(server: &Server, command: &str) -> io::Result<()> {
    let mut client = Client::connect(server.port())?;
    client.call(&[command])?;
    wait_until("the job ends", || {
        let jobs = ["aof_rewrite_in_progress", "rdb_bgsave_in_progress"];
        let info = client.call(&["INFO", "persistence"]);
        !info.is_ok_and(|info| jobs.iter().any(|job| info.field(job) == Some("1")))
    });
    client.call(&["PING"]).map(drop)
}

/// Node 0 is the primary of every slot, node 1 its replica, and node 2 only votes.
fn pair_and_voter(flags: &[&str]) -> Cluster {
    let start = |_| on_faulty_disk(&[&["--cluster-enabled", "yes"], flags].concat());
    let cluster = Cluster { nodes: (0..3).map(start).collect() };
    cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    for node in [1, 2] {
        cluster
            .order(node, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]);
    }
    cluster.order(1, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
    cluster.wait_until_healthy();
    cluster
}

/// Waits until the voter lists just these nodes as the primary and its in-sync replicas.
#[track_caller]
fn wait_for_copies(cluster: &Cluster, copies: &[usize]) {
    wait_until(&format!("the copies are {copies:?}"), || {
        cluster.copies_seen_by(2, "ledger").is_some_and(|seen| seen == copies)
    });
}

/// The one file in use whose name ends in `suffix`.
#[track_caller]
fn file(server: &Server, suffix: &str) -> PathBuf {
    let paths = files_under(server.dir()).into_keys().filter(|path| {
        let name = path.strip_prefix(server.dir()).unwrap().to_str().unwrap();
        name.ends_with(suffix) && !name.starts_with("damaged-")
    });
    let [path] = Vec::from_iter(paths).try_into().unwrap();
    path
}

/// Changes a stopped server's file, and returns its new contents.
fn edit(server: &Server, suffix: &str, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let path = file(server, suffix);
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, &bytes).unwrap();
    bytes
}

fn write_file(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
}

/// Starts a server that is set to crash, and waits until it has done that or got through.
fn try_start(server: &mut Server) {
    server.spawn();
    wait_until("it starts", || !server.is_running() || Client::connect(server.port()).is_ok());
}

fn position(bytes: &[u8], wanted: &str) -> usize {
    bytes.windows(wanted.len()).position(|window| window == wanted.as_bytes()).unwrap()
}

/// Damages a file just past its header. In an increment that is the first of the ledger's entries.
fn spoil(server: &Server, suffix: &str) -> Vec<u8> {
    edit(server, suffix, |bytes| {
        let place = match suffix {
            ".incr.aof" => position(bytes, "RPUSH"),
            ".manifest" => 0,
            _ => 30,
        };
        bytes[place] ^= 1;
    })
}

fn is_kept_aside(server: &Server, contents: &[u8]) -> bool {
    let is_aside = |path: &Path| path.to_str().unwrap().contains("/damaged-");
    files_under(server.dir()).iter().any(|(path, kept)| is_aside(path) && kept == contents)
}

/// Runs `slotraft check`, and returns whether it succeeded and what it printed.
fn run_check(path: &Path, flags: &[&str]) -> (bool, String) {
    let output =
        Command::new(tools::slotraft()).arg("check").arg(path).args(flags).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A list of consecutive numbers, of which a server must keep all that it has acknowledged.
#[derive(Default)]
struct Ledger {
    acknowledged: usize,
    sent: usize,
}

impl Ledger {
    /// Long enough for a write to span sectors.
    fn entry(number: usize) -> String {
        format!("{number:0700}")
    }

    fn write(&mut self, server: &Server) -> io::Result<()> {
        let mut client = Client::connect(server.port())?;
        self.sent += 1;
        let reply = client.call(&["RPUSH", "ledger", &Ledger::entry(self.sent)])?;
        if let Some(error) = reply.error() {
            self.sent -= 1;
            return Err(io::Error::other(error));
        }
        assert_eq!(reply, Value::Integer(self.sent as i64));
        self.acknowledged = self.sent;
        Ok(())
    }

    /// Writes as soon as the server takes it.
    #[track_caller]
    fn insist(&mut self, server: &Server) {
        wait_until("a write is acknowledged", || {
            self.check(server);
            self.write(server).is_ok()
        });
    }

    /// What a read has shown counts as acknowledged from then on.
    #[track_caller]
    fn check(&mut self, server: &Server) {
        let mut list = Value::Null;
        wait_until("the ledger can be read", || {
            let reply = server.client().call(&["LRANGE", "ledger", "0", "-1"]);
            list = reply.unwrap_or(Value::Null);
            list.items().is_some()
        });
        let kept = list.items().unwrap();
        let possible = self.acknowledged..=self.sent;
        assert!(possible.contains(&kept.len()), "kept {} of {possible:?}", kept.len());
        assert!(kept.iter().zip(1..).all(|(it, number)| *it == Value::bulk(Ledger::entry(number))));
        (self.acknowledged, self.sent) = (kept.len(), kept.len());
    }
}
