//! `slotraft local`, seen as its user sees it: through what it prints, its ports and its pids.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use slotraft_tests::cluster::Router;
use slotraft_tests::port::Ports;
use slotraft_tests::{Client, Value, tools, wait_until};
use tempfile::{NamedTempFile, TempDir};

const NODES: usize = 6;
const DEFAULT_PORT: u16 = 7000;
/// Keys in the first, second and last third of the slots.
const KEYS: [&str; 3] = ["bar", "c", "foo"];

/// A line of the printed table.
#[derive(Debug)]
struct Row {
    port: u16,
    pid: Option<Pid>,
    role: String,
    slots: String,
}

impl Row {
    fn parse(line: &str) -> Option<Row> {
        let mut words = line.strip_prefix("127.0.0.1:")?.split_whitespace();
        Some(Row {
            port: words.next()?.parse().ok()?,
            pid: words.next()?.parse().ok().and_then(Pid::from_raw),
            role: words.next()?.into(),
            slots: words.next()?.into(),
        })
    }
}

struct Local {
    process: Child,
    output: NamedTempFile,
}

impl Local {
    fn spawn(dir: &Path, flags: &[&str]) -> Local {
        let output = NamedTempFile::new().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let mut command = Command::new(tools::slotraft());
        command.args(["local", "--dir"]).arg(dir).args(flags);
        let process = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn().unwrap();
        Local { process, output }
    }

    #[track_caller]
    fn start(dir: &Path, flags: &[&str]) -> Local {
        let mut local = Local::spawn(dir, flags);
        wait_until("the cluster is announced", || {
            assert_eq!(local.process.try_wait().unwrap(), None);
            local.output().contains("Ctrl-C")
        });
        local
    }

    /// Returns what it printed.
    #[track_caller]
    fn fail_to_start(dir: &Path, flags: &[&str]) -> String {
        let mut local = Local::spawn(dir, flags);
        assert!(!local.wait_for_exit().success());
        local.output()
    }

    fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    /// The last table that has been printed in full.
    fn table(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.output().lines().filter_map(Row::parse));
        rows.truncate(rows.len() / NODES * NODES);
        rows.split_off(rows.len() - NODES)
    }

    fn roles(&self) -> Vec<String> {
        self.table().iter().map(|row| format!("{} {}", row.role, row.slots)).collect()
    }

    fn router(&self) -> Router {
        Router::new(self.table().iter().map(|row| row.port).collect(), Duration::from_secs(5))
    }

    /// Presses Ctrl-C, and checks that no node is left.
    #[track_caller]
    fn interrupt(mut self) {
        let table = self.table();
        kill_process(Pid::from_child(&self.process), Signal::INT).unwrap();
        assert!(self.wait_for_exit().success());
        for row in table {
            assert!(test_kill_process(row.pid.unwrap()).is_err(), "{row:?} still runs");
        }
    }

    #[track_caller]
    fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("slotraft local exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // SIGKILL would leave its nodes running.
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- output of slotraft local\n{}", self.output());
        }
    }
}

/// A cluster that picks its own ports reserves none, so these tests take turns, across processes too.
fn take_turn() -> File {
    let user = rustix::process::getuid().as_raw();
    let path = std::env::temp_dir().join(format!("slotraft-test-local-{user}"));
    let file = File::create(path).unwrap();
    file.lock().unwrap();
    file
}

fn call(port: u16, command: &[&str]) -> Value {
    Client::connect(port).unwrap().call(command).unwrap()
}

#[test]
fn it_keeps_data_and_roles_between_runs_until_asked_for_a_fresh_start() {
    let (_turn, dir, ports) = (take_turn(), TempDir::new().unwrap(), Ports::reserve(6));
    let (dir, port) = (dir.path(), ports.first().to_string());
    let metrics = Ports::reserve(1);
    let metrics_port = metrics.first().to_string();
    let local = Local::start(dir, &["--port", &port, "--metrics-port", &metrics_port]);
    assert!(local.output().contains(&format!("http://127.0.0.1:{metrics_port}/")));
    let mut check = Command::new(tools::slotraft());
    assert!(
        check
            .args(["health", "live", "--metrics-port", &metrics_port])
            .output()
            .unwrap()
            .status
            .success()
    );
    let ranges = ["0-5460", "5461-10922", "10923-16383"];
    let first_roles = ["primary", "replica"].map(|role| ranges.map(|it| format!("{role} {it}")));
    assert_eq!(local.roles(), first_roles.concat());
    assert!(local.output().contains(&format!("redis-cli -c -p {port}\n")));
    for (row, port) in local.table().iter().zip(ports.first()..) {
        let pid = row.pid.unwrap().as_raw_nonzero().to_string();
        assert_eq!(row.port, port);
        assert_eq!(call(port, &["INFO", "server"]).field("process_id"), Some(&*pid));
    }
    for key in KEYS {
        assert_eq!(local.router().call(&["SET", key, key]).unwrap(), Value::ok());
    }
    assert!(Local::fail_to_start(dir, &["--fresh"]).contains("another server is using"));
    assert_eq!(call(ports.first() + 3, &["CLUSTER", "FAILOVER"]), Value::ok());
    wait_until("the new roles are printed", || local.roles()[3] == "primary 0-5460");
    let roles = local.roles();
    local.interrupt();

    let other_port = (ports.first() + 1).to_string();
    assert!(Local::fail_to_start(dir, &["--port", &other_port]).contains(&format!("port {port}")));
    let local = Local::start(dir, &[]);
    assert_eq!(local.roles(), roles);
    for key in KEYS {
        assert_eq!(local.router().call(&["GET", key]).unwrap(), Value::bulk(key));
    }
    local.interrupt();

    fs::write(dir.join("notes"), "not ours to delete").unwrap();
    let local = Local::start(dir, &["--port", &port, "--fresh"]);
    assert_eq!(local.roles(), first_roles.concat());
    for key in KEYS {
        assert_eq!(local.router().call(&["GET", key]).unwrap(), Value::Null);
    }
    assert!(dir.join("notes").exists());
    local.interrupt();
}

#[test]
fn a_killed_primary_is_restarted_and_comes_back_as_a_replica() {
    let (_turn, dir, ports) = (take_turn(), TempDir::new().unwrap(), Ports::reserve(6));
    let local = Local::start(dir.path(), &["--port", &ports.first().to_string()]);
    assert_eq!(local.router().call(&["SET", "bar", "kept"]).unwrap(), Value::ok());
    let killed = local.table()[0].pid.unwrap();
    kill_process(killed, Signal::KILL).unwrap();
    wait_until("it runs again, as a replica", || {
        let table = local.table();
        table[0].pid != Some(killed) && table[0].role == "replica" && table[3].role == "primary"
    });
    assert!(local.output().contains(&format!("The node on port {} was killed", ports.first())));
    assert_eq!(local.router().insist(&["GET", "bar"]), Value::bulk("kept"));
    local.interrupt();
}

#[test]
fn it_moves_on_from_a_taken_default_port_and_remembers_where_to() {
    let (_turn, dir) = (take_turn(), TempDir::new().unwrap());
    // If this fails the port is taken already, which does as well.
    let occupant = TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
    let local = Local::start(dir.path(), &[]);
    let port = local.table()[0].port;
    assert_ne!(port, DEFAULT_PORT);
    assert!(local.output().contains(&format!("so this cluster starts at {port}.")));
    local.interrupt();
    drop(occupant);

    let local = Local::start(dir.path(), &[]);
    assert_eq!(local.table()[0].port, port);
    local.interrupt();
}

#[test]
fn a_port_that_was_asked_for_is_not_given_up() {
    let (_turn, dir, ports) = (take_turn(), TempDir::new().unwrap(), Ports::reserve(6));
    let taken = ports.first() + 2;
    let _occupant = TcpListener::bind((Ipv4Addr::LOCALHOST, taken)).unwrap();
    let output = Local::fail_to_start(dir.path(), &["--port", &ports.first().to_string()]);
    assert!(output.contains(&format!("port {taken} is in use")), "{output}");
}

#[test]
fn a_cluster_that_was_given_a_password_takes_it() {
    let (dir, ports) = (TempDir::new().unwrap(), Ports::reserve(NODES as u16));
    let port = ports.first().to_string();
    let local = Local::start(dir.path(), &["--port", &port, "--password", "sesame"]);
    let mut tool = Command::new(tools::slotraft());
    tool.args(["cluster", "--yes", "--seed", &format!("127.0.0.1:{port}"), "--password", "sesame"]);
    assert!(
        tool.args(["acl", "set", "ada", "on >sesame ~* &* +@all"])
            .output()
            .unwrap()
            .status
            .success()
    );
    local.interrupt();
    let complaint = Local::fail_to_start(dir.path(), &["--user", "ada", "--password", "guess"]);
    assert!(complaint.contains("does not accept this user and password"), "{complaint}");
    Local::start(dir.path(), &["--user", "ada", "--password", "sesame"]).interrupt();
}
