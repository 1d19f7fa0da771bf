//! redis-cli's uses of `SYNC`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use slotraft_tests::server::Running;
use slotraft_tests::{Cluster, tools};

use super::*;

fn cli(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' '));
    command
}

#[track_caller]
fn succeed(mut command: Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn redis_cli_fetches_snapshots_and_watches_writes() {
    let Some((program, redis)) = tools::redis_cli().zip(tools::redis_server()) else { return };
    let (source, mut reader) = (Server::start(&[]), Server::prepare(redis, &[]));
    let (port, file) = (source.port(), reader.dir().join("dump.rdb").display().to_string());
    write_samples(&source);
    succeed(cli(&program, &format!("-p {port} --rdb {file}")));
    reader.restart();
    assert_eq!(samples(&reader), samples(&source));
    succeed(cli(&program, &format!("-p {port} --functions-rdb {file}")));
    reader.restart();
    assert_eq!(calls(&mut reader.client(), "DBSIZE; FCALL seven 0"), [0, 7].map(Value::Integer));

    wait_for(&source, "connected_slaves", "0");
    let mut watcher = cli(&program, &format!("-p {port} --replica"));
    let mut watcher =
        Running(watcher.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    wait_until("it is online", || info(&source, "slave0").contains("state=online"));
    run(&source, "SET watched value");
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == r#""SET","watched","value""#));
}

#[test]
fn redis_cli_backs_a_cluster_up_and_fetches_from_a_replica() {
    let Some((program, redis)) = tools::redis_cli().zip(tools::redis_server()) else { return };
    let (cluster, folder) = (Cluster::form(2, 1, &[]), tempfile::tempdir().unwrap());
    let mut router = cluster.router(slotraft_tests::server::PATIENCE);
    (0..100).for_each(|key| drop(router.insist(&["SET", &key.to_string(), "value"])));
    let (port, path) = (cluster.nodes[0].port(), folder.path().display());
    succeed(cli(&program, &format!("--cluster backup 127.0.0.1:{port} {path}")));
    let keys_in = |file: PathBuf| {
        let mut reader = Server::prepare(&redis, &[]);
        std::fs::rename(file, reader.dir().join("dump.rdb")).unwrap();
        reader.restart();
        run(&reader, "DBSIZE").integer().unwrap()
    };
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == "rdb")));
    assert_eq!(files.into_iter().map(keys_in).sum::<i64>(), 100);

    let copies = cluster.copies("0");
    let (primary, replica) = (&cluster.nodes[copies[0]], &cluster.nodes[copies[1]]);
    catch_up(replica, primary);
    succeed(cli(&program, &format!("-p {} --rdb {path}/replica", replica.port())));
    assert_eq!(Some(keys_in(folder.path().join("replica"))), run(primary, "DBSIZE").integer());
}
