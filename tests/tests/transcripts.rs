//! Plays `tests/transcripts/` against slotraft and the pinned Redis, and checks the runner itself.
//!
//! `TRANSCRIPT=substring` selects files by path. `RECORD=1` first rewrites their expected replies.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use slotraft_tests::tools;
use slotraft_tests::transcript::{self, Peer};

/// The selected files. Recording happens here, once, so that no test reads a file half written.
static FILES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let wanted = env::var("TRANSCRIPT").unwrap_or_default();
    let mut files = transcript::files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("transcripts"));
    files.retain(|file| name(file).contains(&wanted));
    assert!(!files.is_empty(), "no transcript has {wanted:?} in its path");
    if env::var("RECORD").is_ok_and(|record| record == "1") {
        let redis = tools::redis_server().expect("recording needs the pinned Redis");
        for file in &files {
            match transcript::record(&fs::read_to_string(file).unwrap(), &redis) {
                Ok(text) => fs::write(file, text).unwrap(),
                Err(failure) => panic!("{}:{failure}", name(file)),
            }
        }
    }
    files
});

/// The path from the root of the repository.
fn name(file: &Path) -> String {
    format!("tests/{}", file.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap().display())
}

fn play_all(peer: Peer, program: &Path) {
    let mut report = String::new();
    for file in FILES.iter() {
        for failure in transcript::check(&fs::read_to_string(file).unwrap(), peer, program) {
            report += &format!("{}:{failure}\n", name(file));
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn slotraft_gives_the_expected_replies() {
    play_all(Peer::Slotraft, &tools::slotraft());
}

#[test]
fn redis_gives_the_expected_replies() {
    let Some(redis) = tools::redis_server() else { return };
    play_all(Peer::Redis, &redis);
}

#[test]
fn the_runner_reports_each_wrong_or_missing_reply() {
    let Some(redis) = tools::redis_server() else { return };
    let failing_lines = |text| -> Vec<_> {
        transcript::check(text, Peer::Redis, &redis).iter().map(|failure| failure.line).collect()
    };
    assert_eq!(failing_lines("> PING\n\"PONG\"\n> PING\nPONG\n> PING\n"), [1, 5]);
    assert_eq!(failing_lines("> PING\nresp2: PONG\nresp3: PANG\n"), [1]);
    assert_eq!(failing_lines("> QUIT\nOK\n> PING\nPONG\n"), [3]);
}

#[test]
fn recording_changes_only_what_redis_said() {
    let Some(redis) = tools::redis_server() else { return };
    let draft = r#"# A comment.
flags: --databases 2
> CONFIG GET databases
waiter>> BLPOP list 0
> INFO clients
eventually matches *blocked_clients:1*
> RPUSH list c b a
(integer) 99
waiter<
> LRANGE list 0 -1
unordered
> PING
slotraft: PANG
because: an example.
"#;
    let recorded = r#"# A comment.
flags: --databases 2
> CONFIG GET databases
resp2: ["databases", "2"]
resp3: {"databases": "2"}
waiter>> BLPOP list 0
> INFO clients
eventually matches *blocked_clients:1*
> RPUSH list c b a
(integer) 3
waiter<
["list", "c"]
> LRANGE list 0 -1
unordered ["a", "b"]
> PING
redis: PONG
slotraft: PANG
because: an example.
"#;
    assert_eq!(transcript::record(draft, &redis).unwrap(), recorded);
    assert_eq!(transcript::check(recorded, Peer::Redis, &redis), []);
}
