//! `slotraft health`: a check by exit status, for an image that has no shell and no curl.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

use super::endpoint::Endpoint;
use super::login::{Login, LoginOptions};
use crate::monitoring::health::Check;

/// More than any answer to a check.
const MAX_RESPONSE: u64 = 4096;

/// Checks a node, and exits with 0 if it passes and 1 if it does not.
#[derive(clap::Parser)]
#[command(name = "slotraft health", bin_name = "slotraft health")]
pub struct Options {
    /// What to check
    #[arg(value_enum, default_value = "ready")]
    check: Check,
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The node's client port
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// Ask this port instead, which needs no password or TLS and answers while the data loads
    #[arg(long, conflicts_with = "port")]
    metrics_port: Option<u16>,
    /// How many seconds to wait for the answer
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=30))]
    timeout: u64,
    #[command(flatten)]
    login: LoginOptions,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let (name, seconds, (sender, answer)) =
        (options.check.name(), options.timeout, mpsc::channel());
    // On a thread, so that one limit covers looking up, connecting and waiting.
    std::thread::spawn(move || sender.send(ask(options)));
    let answer = answer.recv_timeout(Duration::from_secs(seconds));
    let verdict = answer.map_err(|_| anyhow!("no answer in {seconds} s"))??;
    ensure!(verdict == "ok", "not {name}: {verdict}");
    println!("{name}");
    Ok(())
}

fn ask(Options { check, host, port, metrics_port, login, .. }: Options) -> anyhow::Result<String> {
    let node = Endpoint { host, port: metrics_port.unwrap_or(port) };
    if metrics_port.is_none() {
        return as_client(&Login::new(login)?, &node, check);
    }
    let mut answer = Err(anyhow!("{} has no address", node.host));
    for address in node.resolve()? {
        answer = answer.or_else(|_| over_http(address, check));
    }
    answer
}

fn as_client(login: &Login, node: &Endpoint, check: Check) -> anyhow::Result<String> {
    let mut client = login.open_plain(node).with_context(|| format!("cannot reach {node}"))?;
    let (info, field) = (client.call(&["INFO", "health"])?, format!("slotraft_{}:", check.name()));
    let verdict = info.lines().find_map(|line| line.strip_prefix(&field));
    verdict.map(String::from).with_context(|| format!("{node} is not a slotraft node"))
}

fn over_http(address: SocketAddr, check: Check) -> anyhow::Result<String> {
    let mut stream =
        TcpStream::connect(address).with_context(|| format!("cannot reach {address}"))?;
    stream.write_all(format!("GET {} HTTP/1.0\r\n\r\n", check.path()).as_bytes())?;
    let mut response = String::new();
    stream.take(MAX_RESPONSE).read_to_string(&mut response)?;
    let parts = response.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/"));
    let (_, body) = parts.with_context(|| format!("{address} did not answer in HTTP"))?;
    Ok(body.trim_end().into())
}
