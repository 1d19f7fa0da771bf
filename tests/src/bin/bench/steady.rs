//! What must disturb a cluster little or not at all, with default settings.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use slotraft_tests::writers::{TAGS, Writers};
use slotraft_tests::{Cluster, Server, wait_until};

use crate::failover::{CLIENT_TIMEOUT, REST, TRIALS};
use crate::load::{Load, Operation, Shape};
use crate::servers::resident_bytes;
use crate::{FILL_PIPELINE, Options, header, median, row, verdict};

const TIMEOUT: Duration = Duration::from_secs(2);
const FLOOD_TIME: Duration = Duration::from_secs(10);
const SLOW_SCRIPT: &str = "
    local ends = os.clock() + 3
    while os.clock() < ends do end
    return redis.call('SET', KEYS[1], 'done')";

pub fn measure_stalls() {
    println!("\n## Stalls, in milliseconds, on six nodes\n");
    header(&["Event", "Median", "Longest", "Target"]);
    let mut six = Cluster::of_six(&[]);
    let writers = Writers::start(&six);
    let restarts = Vec::from_iter((0..12).map(|turn| restart(&mut six, turn % 6)));
    stalls("A node of a rolling restart gets SIGTERM", restarts, 100.0);
    let losses = Vec::from_iter((0..TRIALS).map(|_| lose_host(&mut six)));
    stalls("A primary and a replica that leads Raft are killed", losses, 1000.0);
    writers.verify(&six);
}

pub fn measure(options: &Options, minutes: f64, flushed_keys: u64) -> Result<()> {
    let six = Cluster::of_six(&[]);
    println!("\n## Loads that must cause no failover\n");
    header(&["Load", "Failovers", "Changes to an in-sync set", "Target"]);
    undisturbed(&format!("{minutes} minutes with every core saturated"), &six, || {
        let writers = Writers::start(&six);
        let (cores, spin) = (thread::available_parallelism()?.get(), |_| std::hint::spin_loop());
        beside(cores * 2, spin, || thread::sleep(Duration::from_secs_f64(minutes * 60.0)));
        writers.verify(&six);
        Ok(())
    })?;
    drop(six);

    let shard = Cluster::form(1, 2, &[]);
    let (primary, shape) = (&shard.nodes[0], options.shape);
    let call = |command: &[&str]| {
        let reply = primary.client().call(command)?;
        ensure!(reply.is_ok(), "{command:?} answered {reply}");
        Ok(())
    };
    undisturbed("A script of 3 s", &shard, || call(&["EVAL", SLOW_SCRIPT, "1", "key"]))?;
    Load::new(Shape { keys: flushed_keys, ..shape }, Operation::Set, FILL_PIPELINE)
        .fill(primary.port())?;
    undisturbed(&format!("FLUSHALL of {flushed_keys} keys"), &shard, || {
        call(&["FLUSHALL", "SYNC"])
    })?;
    undisturbed("A flood of PUBLISH, with a subscriber on each node", &shard, || {
        let listen = |node: usize| {
            let mut client = shard.nodes[node].client();
            client
                .set_timeout(TIMEOUT)
                .and_then(|()| client.send(&["SUBSCRIBE", "flood"]))
                .unwrap();
            while client.receive().is_ok() {}
        };
        let flood = Load::new(shape, Operation::Other("PUBLISH flood #"), FILL_PIPELINE);
        beside(shard.nodes.len(), listen, || flood.run(primary.port(), FLOOD_TIME)).map(drop)
    })?;
    drop(shard);
    join_under_load(options)
}

/// Repeats `work` on each of `count` threads for as long as `main` runs.
fn beside<T>(count: usize, work: impl Fn(usize) + Sync, main: impl FnOnce() -> T) -> T {
    let (done, work) = (&AtomicBool::new(false), &work);
    thread::scope(|scope| {
        for number in 0..count {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    work(number);
                }
            });
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(main));
        done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn stalls(name: &str, times: Vec<f64>, limit: f64) {
    let (middle, longest) = (median(times.clone()), times.into_iter().fold(0.0, f64::max));
    let target = verdict(&format!("under {limit}"), longest < limit);
    row([name.to_owned(), format!("{middle:.0}"), format!("{longest:.0}"), target]);
}

/// The longest that any shard's client waits for one write, retries included.
fn restart(cluster: &mut Cluster, node: usize) -> f64 {
    cluster.wait_until_healthy();
    thread::sleep(REST);
    let probes = TAGS.map(|_| std::sync::Mutex::new((cluster.router(TIMEOUT), Duration::ZERO)));
    let probe = |shard: usize| {
        let ((router, longest), started) = (&mut *probes[shard].lock().unwrap(), Instant::now());
        router.insist(&["SET", TAGS[shard], "probe"]);
        *longest = started.elapsed().max(*longest);
    };
    beside(TAGS.len(), probe, || {
        assert!(cluster.nodes[node].terminate().success());
        cluster.nodes[node].restart();
        cluster.wait_until_healthy();
    });
    let longest = probes.iter().map(|probe| probe.lock().unwrap().1).max();
    longest.unwrap_or_default().as_secs_f64() * 1000.0
}

/// Kills what one host of three would run, and times the next write to every shard.
fn lose_host(cluster: &mut Cluster) -> f64 {
    let victims = loop {
        cluster.wait_until_healthy();
        thread::sleep(REST + Duration::from_millis(fastrand::u64(..50)));
        let (leader, shards) = (cluster.raft_leader(), TAGS.map(|tag| cluster.copies(tag)));
        if let Some(own) = shards.iter().position(|copies| copies.get(1) == Some(&leader)) {
            break [leader, shards[(own + 1) % shards.len()][0]];
        }
    };
    let (mut router, started) = (cluster.router(CLIENT_TIMEOUT), Instant::now());
    victims.iter().for_each(|&node| cluster.nodes[node].kill());
    TAGS.iter().for_each(|tag| drop(router.insist(&["SET", tag, "after"])));
    let time = started.elapsed().as_secs_f64() * 1000.0;
    victims.iter().for_each(|&node| cluster.nodes[node].restart());
    time
}

fn undisturbed(name: &str, cluster: &Cluster, load: impl FnOnce() -> Result<()>) -> Result<()> {
    let count = |line: &str| {
        cluster.wait_until_healthy();
        thread::sleep(REST);
        cluster.nodes.iter().map(|node| node.log().matches(line).count()).sum::<usize>()
    };
    let counts = || ["Now the primary", "This shard is in epoch"].map(count);
    let before = counts();
    load()?;
    let after = counts();
    // Each member of a shard logs each change.
    let copies = cluster.copies(TAGS[0]).len();
    let (failovers, records) = (after[0] - before[0], (after[1] - before[1]).div_ceil(copies));
    let changes = records.saturating_sub(failovers).to_string();
    row([name.to_owned(), failovers.to_string(), changes, verdict("none", failovers == 0)]);
    Ok(())
}

fn join_under_load(options: &Options) -> Result<()> {
    println!("\n## A replica is added at the peak write rate\n");
    header(&["Seconds to be in sync", "Primary's growth, MB", "Full syncs", "Target"]);
    let mut cluster = Cluster::form(1, 0, &[]);
    cluster.nodes.push(Server::start(&["--cluster-enabled", "yes"]));
    let (primary, load) =
        (&cluster.nodes[0], Load::new(options.shape, Operation::Set, FILL_PIPELINE));
    cluster.order(1, &["CLUSTER", "MEET", "127.0.0.1", &primary.port().to_string()]);
    load.fill(primary.port())?;
    let (before, started, mut peak) = (resident_bytes(primary)?, Instant::now(), 0.0);
    let write = |_| load.run(primary.port(), TIMEOUT).map(drop).expect("a write failed");
    let seconds = beside(1, write, || {
        cluster.order(1, &["CLUSTER", "REPLICATE", &cluster.id(0)]);
        wait_until("the replica is in sync", || {
            thread::sleep(Duration::from_millis(50));
            peak = resident_bytes(primary).expect("the primary runs").max(peak);
            cluster.copies(TAGS[0]).len() == 2
        });
        started.elapsed().as_secs_f64()
    });
    let syncs = primary.client().call(&["INFO"])?.field("sync_full").unwrap_or("?").to_owned();
    let (growth, target) = ((peak - before) / 1e6, verdict("one", syncs == "1"));
    row([format!("{seconds:.1}"), format!("{growth:.0}"), syncs, target]);
    Ok(())
}
