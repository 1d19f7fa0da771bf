//! Voters whose round trips are as long as Raft's election timeout.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use slotraft_tests::port::Ports;
use slotraft_tests::{Cluster, Value, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use crate::{LOW_KEY, voters};

/// In milliseconds, each way.
type Delay = Arc<AtomicU64>;

async fn relay(listener: TcpListener, to: u16, delay: Delay) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((caller, _)) = listener.accept().await {
        let Ok(called) = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await else { continue };
        let (caller, called) = (caller.into_split(), called.into_split());
        tokio::spawn(pass_on(caller.0, called.1, delay.clone()));
        tokio::spawn(pass_on(called.0, caller.1, delay.clone()));
    }
}

async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Delay) {
    let mut buffer = vec![0; 1 << 16];
    while from.readable().await.is_ok() {
        sleep(Duration::from_millis(delay.load(Relaxed))).await;
        let Ok(size @ 1..) = from.read(&mut buffer).await else { return };
        if to.write_all(&buffer[..size]).await.is_err() {
            return;
        }
    }
}

#[test]
fn distant_voters_elect_a_leader() {
    let (runtime, delay, relays) = (Runtime::new().unwrap(), Delay::default(), Ports::reserve(3));
    let relay_port = |node: usize| relays.first() + node as u16;
    let mut cluster =
        Cluster::listed(3, 2, |node| format!("--cluster-announce-bus-port {}", relay_port(node)));
    for (node, server) in cluster.nodes.iter().enumerate() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, relay_port(node))).unwrap();
        runtime.spawn(relay(listener, server.port() + 10_000, delay.clone()));
    }
    cluster.restart_all();
    cluster.wait_until_healthy();
    wait_until("all three vote", || voters(&cluster, 0).len() == 3);

    delay.store(50, Relaxed);
    let leader = cluster.raft_leader();
    cluster.nodes[leader].kill();
    wait_until("another leads", || cluster.raft_leader() != leader);
    let mut router = cluster.router(Duration::from_secs(5));
    assert_eq!(router.insist(&["SET", LOW_KEY, "far"]), Value::ok());
}
