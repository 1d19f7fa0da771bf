//! The sandbox that a run lives in, and the network inside it.
//!
//! A run is the first process of new process, mount and network namespaces. However it ends, the kernel
//! kills its servers and removes its network. It has no route out, and changes nothing on the host.
//! Each node has a further network namespace, joined to a bridge in the run's own, where the clients are.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

/// Those that form the cluster. One more, the spare, comes and goes.
pub const SEATS: usize = 6;
pub const SPARE: usize = SEATS;
pub const NODES: usize = SEATS + 1;
/// The hosts of the clients. A partition may cut the writers off, and never the others.
pub const WRITERS: usize = 100;
pub const READERS: usize = 101;
pub const PORT: u16 = 7000;

const SANDBOX_VARIABLE: &str = "CHAOS_SANDBOX";

pub fn ip(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, host as u8 + 10)
}

pub fn address(node: usize) -> SocketAddrV4 {
    SocketAddrV4::new(ip(node), PORT)
}

pub fn node_at(host: &str) -> Option<usize> {
    (0..NODES).find(|&node| host.parse() == Ok(ip(node)))
}

/// Runs the program that is added as an argument in a new sandbox.
pub fn sandbox() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount-proc", "--pid", "--kill-child"]).env(SANDBOX_VARIABLE, "1");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    let path = env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{path}:/usr/sbin:/sbin"));
    command
}

pub fn is_in_sandbox() -> bool {
    process::id() == 1 && env::var_os(SANDBOX_VARIABLE).is_some()
}

/// Says what this machine lacks, if anything.
pub fn check_machine() -> Result<()> {
    let needs = [
        ("true", "Linux, util-linux's unshare, and root or leave to make user namespaces"),
        ("ip link add name hub type bridge", "iproute2, and bridges in the kernel"),
        ("ip link add name near type veth", "veth in the kernel"),
        ("tc qdisc add dev lo root tbf rate 1mbit burst 9k latency 1s", "tbf in the kernel"),
        ("nft add table bridge faults", "nftables, with its bridge family in the kernel"),
    ];
    needs.into_iter().try_for_each(|(probe, need)| {
        let outcome = run(sandbox().args(probe.split(' ')), "");
        outcome.map(drop).with_context(|| format!("chaos needs {need}"))
    })
}

/// Ends the run when whoever started it is gone, which closes its standard input.
pub fn end_with_parent() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
}

/// Runs the program that is added as an argument in a node's namespace.
pub fn on_node(node: usize) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &format!("node{node}")]);
    command
}

/// Packets from one host to another are lost, with this chance in a hundred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub from: usize,
    pub to: usize,
    pub percent: u8,
}

pub struct Network {
    losses: BTreeSet<Loss>,
    throttled: BTreeSet<usize>,
}

impl Network {
    pub fn build() -> Result<Network> {
        ensure!(is_in_sandbox(), "the network is built only in a sandbox");
        // `ip netns` keeps its names there.
        run(Command::new("mount").args(["-t", "tmpfs", "none", "/run"]), "")?;
        let mut hub = String::from("link add name hub up type bridge\n");
        for host in [READERS, WRITERS] {
            hub += &format!("address add {}/24 dev hub\n", ip(host));
        }
        for node in 0..NODES {
            hub += &format!(
                "netns add node{node}\n\
                 link add name to{node} up master hub type veth peer name eth0 netns node{node}\n"
            );
        }
        run(Command::new("ip").args(["-batch", "-"]), &hub)?;
        for node in 0..NODES {
            let ip = ip(node);
            let own = format!("address add {ip}/24 dev eth0\nlink set eth0 up\nlink set lo up\n");
            run(on_node(node).args(["ip", "-batch", "-"]), &own)?;
        }
        Ok(Network { losses: BTreeSet::new(), throttled: BTreeSet::new() })
    }

    /// The bridge drops them, so that no sender is told.
    pub fn set_losses(&mut self, losses: BTreeSet<Loss>) -> Result<()> {
        if losses == self.losses {
            return Ok(());
        }
        let rules = String::from_iter(losses.iter().map(|&Loss { from, to, percent }| {
            let (from, to, last) = (ip(from), ip(to), percent - 1);
            format!("ip saddr {from} ip daddr {to} numgen random mod 100 <= {last} drop\n")
        }));
        let chains = ["prerouting", "output"].map(|hook| {
            format!("chain {hook} {{\ntype filter hook {hook} priority 0\n{rules}}}\n")
        });
        let script = format!("flush ruleset\ntable bridge faults {{\n{}}}\n", chains.concat());
        self.losses = losses;
        run(Command::new("nft").args(["-f", "-"]), &script).map(drop)
    }

    /// Narrows the way to these nodes, so that packets queue and come late.
    pub fn set_throttled(&mut self, nodes: BTreeSet<usize>) -> Result<()> {
        for node in &nodes ^ &self.throttled {
            let change = match nodes.contains(&node) {
                true => format!("add dev to{node} root tbf rate 200kbit burst 4k latency 400ms"),
                false => format!("delete dev to{node} root"),
            };
            run(Command::new("tc").arg("qdisc").args(change.split(' ')), "")?;
        }
        self.throttled = nodes;
        Ok(())
    }

    /// Resets all of a node's connections. Returns whether there were any, and the kernel can do so.
    pub fn reset_connections(&self, node: usize) -> Result<bool> {
        let arguments =
            ["ss", "--kill", "--tcp", "--numeric", "--no-header", "state", "established"];
        Ok(!run(on_node(node).args(arguments), "")?.is_empty())
    }
}

/// Runs a command that must succeed, and returns its output.
pub fn run(command: &mut Command, input: &str) -> Result<String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let written = child.stdin.take().context("no pipe")?.write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let arguments = Vec::from_iter(command.get_args().map(|it| it.to_string_lossy())).join(" ");
    let program = command.get_program().display();
    ensure!(output.status.success(), "`{program} {arguments}` failed: {}", errors.trim());
    written?;
    Ok(out.into())
}
