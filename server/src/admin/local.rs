//! `slotraft local`: three primaries and three replicas on this machine, as child processes.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use slotraft_proto::slot::SLOT_COUNT;
use tokio::signal::unix::{SignalKind, signal};

use super::client::{Client, Refused};
use super::endpoint::Endpoint;
use super::login::{Credentials, Login};
use crate::config::BUS_PORT_OFFSET;
use crate::startup::lock_folder;

const PRIMARIES: u16 = 3;
const NODES: u16 = 6;
const DEFAULT_PORT: u16 = 7000;
const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// Holds the first port. It is written once the cluster has been formed.
const PORT_FILE: &str = "port";
const POLL: Duration = Duration::from_millis(100);
/// How long a killed node stays down: enough to watch the failover.
const RESTART_DELAY: Duration = Duration::from_secs(3);
/// How long a node gets to save its data and stop.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// Runs a six-node cluster on this machine until Ctrl-C. Its data is kept between runs.
#[derive(clap::Parser)]
#[command(name = "slotraft local", bin_name = "slotraft local")]
pub struct Options {
    /// The first of six ports [default: as last time, else 7000 or the next free range]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=i64::from(u16::MAX - BUS_PORT_OFFSET - NODES)))]
    port: Option<u16>,
    /// The folder for the nodes' data and logs
    #[arg(long, default_value = "slotraft-local")]
    dir: PathBuf,
    /// A port for the first node's metrics and its status page, which shows all six
    #[arg(long)]
    metrics_port: Option<u16>,
    /// Delete the data of earlier runs
    #[arg(long)]
    fresh: bool,
    #[command(flatten, next_help_heading = "Logging in, if the cluster has been given users")]
    credentials: Credentials,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    fs::create_dir_all(&options.dir)
        .with_context(|| format!("cannot create {}", options.dir.display()))?;
    let dir = options.dir.canonicalize()?;
    let _lock = lock_folder(&dir)?;
    if options.fresh {
        wipe(&dir)?;
    }
    let login = Login::without_tls(options.credentials.clone())?;
    let remembered = remembered_port(&dir)?;
    let port = choose_port(options.port, remembered)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut cluster = Cluster { nodes: vec![], dir, formed: remembered.is_some(), shown: None };
        for number in 0..NODES {
            let metrics_port = options.metrics_port.filter(|_| number == 0).unwrap_or(0);
            let dir = node_dir(&cluster.dir, number);
            cluster.nodes.push(Node::start(dir, port + number, metrics_port, login.clone())?);
        }
        loop {
            tokio::select! {
                _ = interrupt.recv() => return Ok(()),
                _ = terminate.recv() => return Ok(()),
                _ = hang_up.recv() => return Ok(()),
                () = tokio::time::sleep(POLL) => cluster.supervise()?,
            }
        }
    })
}

fn node_dir(dir: &Path, number: u16) -> PathBuf {
    dir.join(format!("node-{number}"))
}

/// Deletes only what an earlier run made.
fn wipe(dir: &Path) -> anyhow::Result<()> {
    let nodes =
        Vec::from_iter((0..NODES).map(|number| node_dir(dir, number)).filter(|node| node.exists()));
    let _unused = nodes.iter().map(|node| lock_folder(node)).collect::<anyhow::Result<Vec<_>>>()?;
    if dir.join(PORT_FILE).exists() {
        fs::remove_file(dir.join(PORT_FILE))?;
    }
    Ok(nodes.iter().try_for_each(fs::remove_dir_all)?)
}

fn remembered_port(dir: &Path) -> anyhow::Result<Option<u16>> {
    let path = dir.join(PORT_FILE);
    if path.exists() {
        let port = fs::read_to_string(&path)?.trim().parse();
        return port.map(Some).with_context(|| format!("{} does not hold a port", path.display()));
    }
    let unfinished = node_dir(dir, 0).exists();
    ensure!(
        !unfinished,
        "{} holds a cluster that was never fully formed: run with --fresh",
        dir.display()
    );
    Ok(None)
}

fn choose_port(asked: Option<u16>, remembered: Option<u16>) -> anyhow::Result<u16> {
    if let Some((asked, remembered)) =
        asked.zip(remembered).filter(|(asked, remembered)| asked != remembered)
    {
        bail!(
            "this folder's cluster is on port {remembered}, not {asked}: use another --dir, or --fresh"
        );
    }
    if let Some(first) = asked.or(remembered) {
        return taken_port(first).map_or(Ok(first), |taken| bail!("port {taken} is in use"));
    }
    let mut candidates = (DEFAULT_PORT..DEFAULT_PORT + 1000).step_by(10);
    let first = candidates
        .find(|&first| taken_port(first).is_none())
        .context("no free ports: pass --port")?;
    if first != DEFAULT_PORT {
        println!("Ports from {DEFAULT_PORT} are in use, so this cluster starts at {first}.");
    }
    Ok(first)
}

/// On macOS a bind can succeed beside a listener on all addresses, such as AirPlay's on 7000.
fn taken_port(first: u16) -> Option<u16> {
    let mut ports = (first..first + NODES).flat_map(|port| [port, port + BUS_PORT_OFFSET]);
    ports.find(|&port| {
        TcpListener::bind((HOST, port)).is_err() || TcpStream::connect((HOST, port)).is_ok()
    })
}

struct Cluster {
    nodes: Vec<Node>,
    dir: PathBuf,
    formed: bool,
    /// The table that was last printed.
    shown: Option<String>,
}

impl Cluster {
    fn supervise(&mut self) -> anyhow::Result<()> {
        let started = self.shown.is_some();
        self.nodes.iter_mut().try_for_each(|node| node.supervise(started))?;
        ensure!(
            self.nodes.iter().any(|node| node.state != State::Stopped),
            "every node has stopped"
        );
        if !started
            && let Some(error) = self.nodes[0].client().err().filter(|it| it.is::<Refused>())
        {
            return Err(error.context("cannot log in to the cluster"));
        }
        if !self.formed {
            let Ok(mut clients) =
                self.nodes.iter().map(Node::client).collect::<Result<Vec<_>, _>>()
            else {
                return Ok(());
            };
            form(&mut clients, self.nodes[0].port)?;
            fs::write(self.dir.join(PORT_FILE), format!("{}\n", self.nodes[0].port))?;
            self.formed = true;
        }
        let Some(table) = self.table().filter(|table| Some(table) != self.shown.as_ref()) else {
            return Ok(());
        };
        println!("\n{table}");
        if self.shown.replace(table).is_none() {
            println!("Connect with:   redis-cli -c -p {}", self.nodes[0].port);
            if let port @ 1.. = self.nodes[0].metrics_port {
                println!("Status page:    http://{HOST}:{port}/");
            }
            println!("Data and logs:  {}", self.dir.display());
            println!("Kill a primary's pid to watch a failover. Ctrl-C stops the cluster.");
        }
        Ok(())
    }

    /// Each node's role and slots. At first it is `None` until the whole cluster serves.
    fn table(&self) -> Option<String> {
        let running = self.nodes.iter().filter(|node| node.state == State::Running);
        if self.shown.is_none() && !running.clone().all(Node::is_settled) {
            return None;
        }
        let listing = running
            .filter_map(|node| node.client().ok()?.call(&["CLUSTER", "NODES"]).ok())
            .next()?;
        let lines = Vec::from_iter(listing.lines().map(|line| Vec::from_iter(line.split(' '))));
        let mut table = format!("{:<17}{:<9}{:<9}SLOTS\n", "ADDRESS", "PID", "ROLE");
        for node in &self.nodes {
            let address = format!("{HOST}:{}", node.port);
            let line = lines.iter().find(|line| line[1].split('@').next() == Some(&address))?;
            let primary = lines.iter().find(|other| other[0] == line[3]);
            let (pid, role) = match node.state {
                State::Running => (
                    node.process.id().to_string(),
                    if primary.is_some() { "replica" } else { "primary" },
                ),
                State::Killed(_) | State::Stopped => ("-".to_owned(), "down"),
            };
            table += &format!(
                "{address:<17}{pid:<9}{role:<9}{}\n",
                primary.unwrap_or(line)[8..].join(" ")
            );
        }
        Some(table)
    }
}

fn form(clients: &mut [Client], first_port: u16) -> anyhow::Result<()> {
    for client in &mut clients[1..] {
        client.call(&["CLUSTER", "MEET", &HOST.to_string(), &first_port.to_string()])?;
    }
    let (primaries, replicas) = clients.split_at_mut(PRIMARIES.into());
    let bound = |number: usize| (2 * number * SLOT_COUNT).div_ceil(PRIMARIES.into()) / 2;
    for (number, (primary, replica)) in primaries.iter_mut().zip(replicas).enumerate() {
        let (first, last) = (bound(number).to_string(), (bound(number + 1) - 1).to_string());
        primary.call(&["CLUSTER", "ADDSLOTSRANGE", &first, &last])?;
        replica.call(&["CLUSTER", "REPLICATE", &primary.call(&["CLUSTER", "MYID"])?])?;
    }
    Ok(())
}

/// Stops all nodes at once and without hand-overs, so that each finds its role again next time.
impl Drop for Cluster {
    fn drop(&mut self) {
        let deadline = Instant::now() + STOP_PATIENCE;
        self.nodes.retain_mut(|node| matches!(node.process.try_wait(), Ok(None)));
        let mut clients = Vec::from_iter(self.nodes.iter().map(|node| node.client().ok()));
        for (node, client) in self.nodes.iter_mut().zip(&mut clients) {
            // One that does not listen yet is still loading, and has nothing to save.
            if client
                .as_mut()
                .is_none_or(|client| client.send(&["SHUTDOWN", "NOW", "FORCE"]).is_err())
            {
                let _ = node.process.kill();
            }
        }
        for node in &mut self.nodes {
            while matches!(node.process.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(POLL / 10);
            }
            let _ = node.process.kill().and_then(|()| node.process.wait());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Killed(Instant),
    Stopped,
}

struct Node {
    dir: PathBuf,
    port: u16,
    metrics_port: u16,
    login: Login,
    process: Child,
    state: State,
}

impl Node {
    fn start(dir: PathBuf, port: u16, metrics_port: u16, login: Login) -> anyhow::Result<Node> {
        fs::create_dir_all(&dir)?;
        let log = File::options().create(true).append(true).open(dir.join("log"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([
            "--cluster-enabled",
            "yes",
            "--bind",
            &HOST.to_string(),
            "--port",
            &port.to_string(),
            "--metrics-port",
            &metrics_port.to_string(),
        ]);
        // A group of its own keeps Ctrl-C from reaching it directly.
        command.current_dir(&dir).stdout(log.try_clone()?).stderr(log).process_group(0);
        Ok(Node {
            process: command.spawn().context("cannot start a node")?,
            dir,
            port,
            metrics_port,
            login,
            state: State::Running,
        })
    }

    fn client(&self) -> anyhow::Result<Client> {
        self.login.open(&Endpoint { host: HOST.to_string(), port: self.port })
    }

    /// Whether it sees every slot served and, if it is a replica, follows its primary.
    fn is_settled(&self) -> bool {
        let has = |command, text| {
            self.client().and_then(|mut it| it.call(command)).is_ok_and(|it| it.contains(text))
        };
        has(&["CLUSTER", "INFO"], "cluster_state:ok")
            && !has(&["INFO", "replication"], "master_link_status:down")
    }

    fn supervise(&mut self, cluster_started: bool) -> anyhow::Result<()> {
        let (port, log) = (self.port, self.dir.join("log"));
        match (self.state, self.process.try_wait()?) {
            (State::Running, Some(status)) if !cluster_started => {
                let log_text = fs::read_to_string(&log)?;
                let last_words = log_text.lines().last().unwrap_or_default();
                bail!("the node on port {port} ended with {status}: {last_words}");
            }
            (State::Running, Some(status)) if status.signal().is_some() => {
                println!(
                    "The node on port {port} was killed. It restarts in {} s.",
                    RESTART_DELAY.as_secs()
                );
                self.state = State::Killed(Instant::now());
            }
            (State::Running, Some(status)) => {
                println!(
                    "The node on port {port} ended with {status}. Its log is {}.",
                    log.display()
                );
                self.state = State::Stopped;
            }
            (State::Killed(at), _) if at.elapsed() >= RESTART_DELAY => {
                *self = Node::start(self.dir.clone(), port, self.metrics_port, self.login.clone())?
            }
            _ => {}
        }
        Ok(())
    }
}
