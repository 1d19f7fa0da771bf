//! Real tools and client libraries, unchanged, against a six-node cluster with default settings.

mod faults;
mod libraries;
mod recipes;
mod script;

use std::path::Path;
use std::process::{Command, Stdio};

use redis::cluster::{ClusterClientBuilder, cluster_pipe};
use redis::{Commands, ProtocolVersion};
use slotraft_tests::server::Running;
use slotraft_tests::{Cluster, Server, Value, tools, wait_until};

/// Keys in the first, second and last third of the slots.
const KEYS: [&str; 3] = ["bar", "c", "foo"];

/// Runs a program that must succeed, and returns all that it printed. Spaces separate `args`.
#[track_caller]
fn run(program: &mut Command, args: &str) -> String {
    let mut log = tempfile::NamedTempFile::new().unwrap();
    let sink = |log: &mut tempfile::NamedTempFile| log.as_file().try_clone().unwrap();
    program.args(args.split(' ')).stdin(Stdio::null());
    let mut process =
        Running(program.stdout(sink(&mut log)).stderr(sink(&mut log)).spawn().unwrap());
    // `redis-cli --cluster create` would wait for ever for nodes that never agree.
    wait_until(&format!("{program:?} ends"), || process.0.try_wait().unwrap().is_some());
    let output = std::fs::read_to_string(log.path()).unwrap();
    assert!(process.0.wait().unwrap().success(), "{program:?} failed:\n{output}");
    output
}

fn address(node: &Server) -> String {
    format!("127.0.0.1:{}", node.port())
}

fn create_check_and_use(cli: &Path) {
    let cli = |args: String| run(&mut Command::new(cli), &args);
    let cluster = Cluster::unformed(6, &[]);
    let addresses = Vec::from_iter(cluster.nodes.iter().map(address));
    let all = addresses.join(" ");
    // Both exit with 0 after most failures, so the report is what counts.
    let created = cli(format!("--cluster create {all} --cluster-replicas 1 --cluster-yes"));
    let checked = cli(format!("--cluster check {}", addresses[5]));
    for report in [created, checked] {
        let (_, check) = report.split_once("Performing Cluster Check").expect(&report);
        assert!(check.contains("[OK] All nodes agree about slots configuration."), "{report}");
        assert!(check.contains("[OK] All 16384 slots covered."), "{report}");
        assert_eq!(check.matches("1 additional replica(s)").count(), 3, "{report}");
        assert!(!report.contains("[ERR]") && !check.contains("[WARNING]"), "{report}");
    }

    // Scripts go on at once, so there is no wait for the cluster here.
    let [writer, reader] =
        [0, 4].map(|node| format!("-c -h 127.0.0.1 -p {}", cluster.nodes[node].port()));
    for key in KEYS {
        assert_eq!(cli(format!("{writer} set {key} value-of-{key}")), "OK\n");
        assert_eq!(cli(format!("{reader} get {key}")), format!("value-of-{key}\n"));
    }
    cluster.wait_until_healthy();
    assert_eq!(KEYS.map(|key| cluster.copies(key).len()), [2; 3]);
}

#[test]
fn redis_cli_creates_checks_and_uses_a_cluster() {
    let Some(cli) = tools::redis_cli() else { return };
    create_check_and_use(&cli);
}

#[test]
fn valkey_cli_creates_checks_and_uses_a_cluster() {
    let Some(cli) = tools::valkey_cli() else { return };
    create_check_and_use(&cli);
}

#[test]
fn redis_benchmark_loads_every_primary() {
    let Some(benchmark) = tools::redis_benchmark() else { return };
    let cluster = Cluster::of_six(&[]);
    let port = cluster.nodes[0].port();
    let args = format!("--cluster -h 127.0.0.1 -p {port} -t set,get -n 1000 -c 9 -d 17 --csv");
    let report = run(&mut Command::new(benchmark), &args);
    assert!(report.contains("\n\"SET\",") && report.contains("\n\"GET\","), "{report}");
    assert!(!report.contains("WARN") && !report.contains("Error"), "{report}");

    let mut reads = 0;
    for primary in KEYS.map(|key| cluster.copies(key)[0]) {
        let mut client = cluster.nodes[primary].client();
        let stats = client.call(&["INFO", "stats"]).unwrap();
        for field in ["keyspace_hits", "keyspace_misses"] {
            reads += stats.field(field).unwrap().parse::<u32>().unwrap();
        }
        let keys = client.call(&["KEYS", "*"]).unwrap();
        let key = keys.items().unwrap().first().expect("this primary was not written to");
        assert_eq!(client.call(&["STRLEN", key.text().unwrap()]).unwrap(), Value::Integer(17));
    }
    assert!(reads >= 1000, "only {reads} reads arrived");
}

#[test]
fn redis_py_works_in_both_protocols_and_through_a_failover() {
    let Some(python) = tools::python() else { return };
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/redis_py.py");
    let cluster = Cluster::of_six(&[]);
    for protocol in [2, 3] {
        run(Command::new(&python).arg(&script), &format!("{} {protocol}", cluster.nodes[0].port()));
        cluster.wait_until_healthy();
    }
}

#[test]
fn the_redis_crate_works_in_both_protocols_and_after_a_failover() -> redis::RedisResult<()> {
    let cluster = Cluster::of_six(&[]);
    for protocol in [ProtocolVersion::RESP2, ProtocolVersion::RESP3] {
        let seed = format!("redis://{}", address(&cluster.nodes[0]));
        let client = ClusterClientBuilder::new([seed]).use_protocol(protocol).build()?;
        let mut connection = client.get_connection()?;
        let mut pipeline = cluster_pipe();
        for (number, key) in KEYS.into_iter().enumerate() {
            connection.set::<_, _, ()>(key, number)?;
            pipeline.incr(key, 10);
        }
        assert_eq!(pipeline.query::<Vec<i64>>(&mut connection)?, [10, 11, 12]);

        cluster.order(cluster.copies("foo")[1], &["CLUSTER", "FAILOVER"]);
        assert_eq!(connection.incr::<_, _, i64>("foo", 1)?, 13);
        // The client splits these by slot.
        assert_eq!(connection.mget::<_, Vec<i64>>(&KEYS)?, [10, 11, 13]);
        assert_eq!(connection.del::<_, usize>(&KEYS)?, 3);
        cluster.wait_until_healthy();
    }
    Ok(())
}
