//! Short runs of `scripts/chaos`, and the proof that its checks can fail.

use std::process::Command;
use std::sync::Mutex;

use slotraft_tests::tools;

/// How the program says that the machine lacks something.
const UNFIT: i32 = 77;

/// Returns the report, unless the test is skipped. A run that ends otherwise than it must keeps its files.
fn chaos(arguments: &str, must_pass: bool) -> Option<String> {
    // Several clusters at once would starve each other on a small machine.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let mut dir = tempfile::TempDir::with_prefix("slotraft-chaos-").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_chaos"));
    // A test asserts no timing, so a shard has until it counts as stuck.
    command
        .args("--runs 1 --pace 40 --recovery-limit 60000".split(' '))
        .arg("--dir")
        .arg(dir.path());
    let output = command.args(arguments.split(' ')).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.code() == Some(UNFIT) {
        tools::skip(report.trim());
        return None;
    }
    dir.disable_cleanup(output.status.success() != must_pass);
    assert_eq!(output.status.success(), must_pass, "{report}");
    Some(report)
}

fn passes(arguments: &str) {
    let Some(report) = chaos(&format!("{arguments} --rounds 1"), true) else { return };
    for part in ["Faults: ", "Answered: ", "Service returned"] {
        assert!(report.contains(part), "{report}");
    }
}

/// A run ends with its first wrong answer. This seed's first round cuts a primary off for long enough.
fn gives_a_wrong_answer(arguments: &str) {
    let Some(report) = chaos(
        &format!("{arguments} --seed 4 --persistence always --only isolate --rounds 30"),
        false,
    ) else {
        return;
    };
    assert!(report.contains("is not linearizable"), "{report}");
}

#[test]
fn two_synced_copies_take_no_reply_back() {
    passes("--seed 0 --copies 2 --persistence always");
}

#[test]
fn three_copies_that_sync_each_second_take_no_reply_back() {
    passes("--seed 7 --copies 3 --persistence everysec");
}

#[test]
fn two_copies_in_memory_take_no_reply_back() {
    passes("--seed 2 --copies 2 --persistence none");
}

#[test]
fn the_checker_fails_redis_cluster() {
    if tools::redis_server().is_some() {
        gives_a_wrong_answer("--redis");
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build can break a rule")]
fn the_checker_fails_a_primary_that_answers_without_a_lease() {
    gives_a_wrong_answer("--break R6 --no-operator");
}
