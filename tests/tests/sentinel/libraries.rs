//! Real libraries on the group.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use slotraft_tests::server::Running;
use slotraft_tests::tools;

use crate::Group;

#[test]
fn celery_and_redis_pys_sentinel_finish_every_job_through_a_kill() {
    let Some(python) = tools::python_with_celery() else { return };
    let mut group = Group::start("");
    let primary = group.settled();
    let start = |role: &str| {
        let mut command = Command::new(&python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/celery_jobs.py")).arg(role);
        command.args(group.ports.iter().map(|ports| ports.first().to_string()));
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    };
    let (_worker, mut sender) = (start("worker"), start("sender"));
    let mut lines = BufReader::new(sender.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), Some("kill"));
    group.cluster.nodes[primary].kill();
    writeln!(sender.0.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(lines.next().as_deref(), Some("done"));
}
