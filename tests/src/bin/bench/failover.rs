//! From the loss of a primary to the next acknowledged write, on six nodes with default settings.

use std::time::{Duration, Instant};

use slotraft_tests::Cluster;
use slotraft_tests::writers::{TAGS, Writers};

use crate::{median, row, verdict};

pub const TRIALS: usize = 9;
/// The client gives up on a frozen node after this, which adds at most as much to the figure.
pub const CLIENT_TIMEOUT: Duration = Duration::from_millis(20);
/// Longer than any promise from before the last trial, and than Raft takes to prefer a replica.
pub const REST: Duration = Duration::from_millis(1000);

pub fn measure() {
    println!("\n## Failover, in milliseconds, under other writers\n");
    crate::header(&["The primary is", "Median", "Longest", "Target"]);
    let mut cluster = Cluster::of_six(&[]);
    for (name, freeze, leads_raft) in [
        ("killed", false, false),
        ("frozen", true, false),
        ("killed while it leads Raft", false, true),
        ("frozen while it leads Raft", true, true),
    ] {
        let writers = Writers::start(&cluster);
        let times = Vec::from_iter((0..TRIALS).map(|_| trial(&mut cluster, freeze, leads_raft)));
        writers.verify(&cluster);
        let (middle, longest) = (median(times.clone()), times.into_iter().fold(0.0, f64::max));
        let target = match freeze || leads_raft {
            true => verdict("under 1000", longest < 1000.0),
            false => verdict("median 400", middle <= 400.0 && longest < 1000.0),
        };
        row([name.to_owned(), format!("{middle:.0}"), format!("{longest:.0}"), target]);
    }
}

pub fn trial(cluster: &mut Cluster, freeze: bool, leads_raft: bool) -> f64 {
    let (key, primary) = loop {
        cluster.wait_until_healthy();
        std::thread::sleep(REST + Duration::from_millis(fastrand::u64(..50)));
        let leader = cluster.raft_leader();
        let in_shard = |key: &&str| cluster.copies(key).contains(&leader);
        let key =
            TAGS.into_iter().find(|key| in_shard(key) == leads_raft).expect("some shard fits");
        // Raft prefers a replica as its leader, so a primary leads only just after its promotion.
        if leads_raft && cluster.copies(key)[0] != leader {
            cluster.order(leader, &["CLUSTER", "FAILOVER"]);
        }
        if let [primary, _] = cluster.copies(key)[..]
            && (cluster.raft_leader() == primary) == leads_raft
        {
            break (key, primary);
        }
    };
    let (mut router, started) = (cluster.router(CLIENT_TIMEOUT), Instant::now());
    if freeze {
        cluster.nodes[primary].freeze()
    } else {
        cluster.nodes[primary].kill()
    }
    router.insist(&["SET", key, "after"]);
    let time = started.elapsed().as_secs_f64() * 1000.0;
    cluster.nodes[primary].restart();
    time
}
