//! What a snapshot costs in memory, and how fast it is loaded at start-up and sent to a replica.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use slotraft_tests::{Cluster, Server, Value, wait_until};

use crate::ask::{call, info};
use crate::load::{Load, Operation, Shape};
use crate::servers::{NO_PERSISTENCE, programs, resident_bytes};
use crate::{FILL_PIPELINE, header, median, speedup_row, value_row, verdict};

const ROUNDS: usize = 3;
const TURN: Duration = Duration::from_millis(20);

pub fn measure(shape: Shape) -> Result<()> {
    println!("\n## A snapshot of {} keys\n", shape.keys);
    header(&["Figure", "slotraft", "Redis", "Valkey", "Against the better peer", "Target"]);
    let load = Load::new(shape, Operation::Set, FILL_PIPELINE);
    let (mut growth, mut start_up, mut sync) = ([0.0; 3], [0.0; 3], [0.0; 3]);
    for (at, program) in programs()?.into_iter().enumerate() {
        let mut server = Server::start_program(&program, &NO_PERSISTENCE);
        load.fill(server.port())?;
        growth[at] = growth_while_saving(&server, load)?;
        start_up[at] = median_of(|| time_start_up(&mut server, shape))?;
        drop(server);
        sync[at] = median_of(|| time_sync(&program, at == 0, load))?;
    }
    let target = verdict("under 10", growth[0] < 10.0);
    value_row("More memory while keys are overwritten, in %", growth, String::new(), target);
    speedup_row("Seconds to start from it", start_up, 3.0);
    speedup_row("Seconds for a replica's full sync", sync, 2.0);
    Ok(())
}

fn median_of(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(median((0..ROUNDS).map(|_| measure()).collect::<Result<_>>()?))
}

/// The server's own peak, and the pages that the peers' forks had to copy.
fn growth_while_saving(server: &Server, load: Load) -> Result<f64> {
    load.run(server.port(), TURN)?;
    let before = resident_bytes(server)?;
    let mut peak = before;
    call(server, &["BGSAVE"])?;
    while info(server, "rdb_bgsave_in_progress")? != Some(0.0) {
        load.run(server.port(), TURN)?;
        peak = peak.max(resident_bytes(server)?);
    }
    let copied = info(server, "rdb_last_cow_size")?.unwrap_or(0.0);
    Ok((peak + copied - before) / before * 100.0)
}

fn time_start_up(server: &mut Server, shape: Shape) -> Result<f64> {
    server.kill();
    let started = Instant::now();
    server.restart();
    let time = started.elapsed().as_secs_f64();
    ensure!(call(server, &["DBSIZE"])? == Value::Integer(shape.keys as i64), "keys are lost");
    Ok(time)
}

fn time_sync(program: &PathBuf, is_ours: bool, load: Load) -> Result<f64> {
    let (nodes, order);
    if is_ours {
        let cluster = Cluster::unformed(2, &NO_PERSISTENCE);
        cluster.order(0, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        cluster.order(1, &["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]);
        cluster.wait_until_healthy();
        order = ["CLUSTER".into(), "REPLICATE".into(), cluster.id(0)];
        nodes = cluster.nodes;
    } else {
        let flags = [&NO_PERSISTENCE[..], &["--repl-diskless-sync-delay", "0"]].concat();
        nodes = Vec::from([(); 2].map(|()| Server::start_program(program, &flags)));
        order = ["REPLICAOF".into(), "127.0.0.1".into(), nodes[0].port().to_string()];
    }
    let [primary, replica] = nodes.first_chunk().context("it is a pair")?;
    load.fill(primary.port())?;
    let (mut client, started) = (replica.client(), Instant::now());
    call(replica, &order.each_ref().map(String::as_str))?;
    wait_until("the replica has every key", || {
        client.call(&["DBSIZE"]).is_ok_and(|it| it == Value::Integer(load.shape.keys as i64))
    });
    Ok(started.elapsed().as_secs_f64())
}
