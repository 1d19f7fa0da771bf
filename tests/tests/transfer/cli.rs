//! The ways in that redis-cli has.

use std::io::{Seek, Write};
use std::process::Command;

use slotraft_tests::client::encode;
use slotraft_tests::{Value, tools};

use crate::Tool;
use crate::data::{assert_same, contents, fill};
use crate::sites::{Site, lone, our_cluster, our_lone, run};

#[test]
fn pipe_loads_commands_and_counts_errors() {
    let Some(cli) = tools::redis_cli() else { return };
    let (target, mut file) = (our_lone(""), tempfile::tempfile().unwrap());
    let sets = (0..20_000).flat_map(|number| encode(&["SET", &format!("key:{number}"), "a\r\nb"]));
    file.write_all(&Vec::from_iter(sets)).unwrap();
    file.write_all(b"INCR key:1\r\nSET inline yes\r\n").and_then(|()| file.rewind()).unwrap();
    let port = target.nodes[0].port().to_string();
    let output = Command::new(cli).args(["-p", &port, "--pipe"]).stdin(file).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("errors: 1, replies: 20002"),
        "{output:?}"
    );
    assert_eq!(run(&target.nodes[0], "DBSIZE"), Value::Integer(20_001));
}

#[test]
fn cluster_import_takes_a_lone_redis() {
    let (Some(cli), Some(redis)) = (tools::redis_cli(), tools::redis_server()) else { return };
    let (source, target) = (lone(&redis, ""), our_cluster(3, 0));
    fill(&source);
    // It copies only keys.
    run(&source.nodes[0], "FUNCTION FLUSH");
    let import =
        format!("--cluster import {} --cluster-from {}", target.address(), source.address());
    Tool::start_program(Command::new(cli), &format!("{import} --cluster-copy"))
        .finish(0, "Migrating");
    // `MIGRATE` sends a time to live, so a deadline shifts a little.
    let mut original = contents(&source);
    let copy = contents(&target);
    for (key, text) in original.iter_mut().filter(|(_, text)| text.starts_with("(integer) 4")) {
        let [(_, value), (deadline, _)] =
            [&*text, &copy[key]].map(|it| it.split_once(" [").unwrap());
        assert!(deadline.starts_with("(integer) 41024448"), "{key} is due at {deadline}");
        *text = format!("{deadline} [{value}");
    }
    assert_same(&original, &target);
}
