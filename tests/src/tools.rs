//! Finds the programs that tests run: slotraft, and what `scripts/tools` installs.
//!
//! A missing tool gives `None` and a notice, and the test that needs it returns early. With
//! `CI=true` it fails the test instead, so that CI never passes by skipping.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

// `scripts/tools` reads these lines.
const REDIS_VERSION: &str = "8.8.0";
const VALKEY_VERSION: &str = "9.1.0";
const DEBIAN_REDIS_VERSION: &str = "7.0.15";
const REDIS_PY_VERSION: &str = "8.2.1";
const GLIDE_VERSION: &str = "2.7.0";
const CELERY_VERSION: &str = "5.7.0";
const BULLMQ_VERSION: &str = "3.4.4";
const NODE_REDIS_VERSION: &str = "4.5.1";

/// `$SLOTRAFT_BIN`, or the binary built with the same profile as the running program.
pub fn slotraft() -> PathBuf {
    if let Some(path) = env::var_os("SLOTRAFT_BIN") {
        // Servers run in their own folders, where a relative path would mean something else.
        return std::path::absolute(path).expect("SLOTRAFT_BIN is not a path");
    }
    built("slotraft")
}

/// The library behind [`crate::disk`].
pub fn fault_shim() -> PathBuf {
    built("examples/libfault_shim.so")
}

fn built(name: &str) -> PathBuf {
    let mut folder = env::current_exe().expect("cannot locate the running program");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    let path = folder.join(name);
    assert!(
        path.exists(),
        "{} is missing: run `cargo build --workspace --all-targets`",
        path.display()
    );
    path
}

/// The pinned Redis. Another version will not do, since its replies differ.
pub fn redis_server() -> Option<PathBuf> {
    find("redis", "redis-server", &["--version"], Some(REDIS_VERSION))
}

pub fn valkey_server() -> Option<PathBuf> {
    find("valkey", "valkey-server", &["--version"], Some(VALKEY_VERSION))
}

/// The Redis of Debian 12, which reads no RDB version above 10.
pub fn debian_redis_server() -> Option<PathBuf> {
    find("debian-redis", "redis-server", &["--version"], Some(DEBIAN_REDIS_VERSION))
}

/// Any version of redis-cli.
pub fn redis_cli() -> Option<PathBuf> {
    find("redis", "redis-cli", &["--version"], None)
}

/// Any version of valkey-cli.
pub fn valkey_cli() -> Option<PathBuf> {
    find("valkey", "valkey-cli", &["--version"], None)
}

/// Any version of redis-benchmark.
pub fn redis_benchmark() -> Option<PathBuf> {
    find("redis", "redis-benchmark", &["--version"], None)
}

/// A Python that has the pinned redis-py.
pub fn python() -> Option<PathBuf> {
    python_with("redis", REDIS_PY_VERSION)
}

pub fn python_with_glide() -> Option<PathBuf> {
    python_with("valkey-glide", GLIDE_VERSION)
}

pub fn python_with_bullmq() -> Option<PathBuf> {
    python_with("bullmq", BULLMQ_VERSION)
}

pub fn python_with_celery() -> Option<PathBuf> {
    python_with("celery", CELERY_VERSION)
}

fn python_with(package: &str, version: &str) -> Option<PathBuf> {
    let probe = format!("from importlib.metadata import version; print(version('{package}'))");
    find("python", "python3", &["-c", &probe], Some(version))
}

/// Node.js, set up to find the node-redis of Debian 12.
pub fn node_with_redis() -> Option<Command> {
    let modules = folder().join("node/usr/share/nodejs");
    let probe = format!("require({:?}).version", modules.join("redis/package.json"));
    let mut node = Command::new(find("node", "node", &["-p", &probe], Some(NODE_REDIS_VERSION))?);
    node.env("NODE_PATH", modules);
    Some(node)
}

/// Any version of Chromium.
pub fn chromium() -> Option<PathBuf> {
    find("chromium", "chromium", &["--version"], None)
}

/// Says that the running test leaves something out, or fails it in CI.
pub fn skip(reason: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI may not skip a test: {reason}");
    // The test harness hides `eprintln!` in a test that passes, but not a direct write.
    let _ =
        writeln!(io::stderr(), "SKIPPED in {}: {reason}", thread::current().name().unwrap_or("?"));
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools")
}

/// Tries `target/tools/<prefix>/bin`, then `PATH`, for a program that reports `version` when run
/// with `probe`.
fn find(prefix: &str, name: &str, probe: &[&str], version: Option<&str>) -> Option<PathBuf> {
    let suits = |program: &PathBuf| {
        let Ok(output) = Command::new(program).args(probe).output() else { return false };
        let report = String::from_utf8_lossy(&output.stdout);
        let reports = |version| report.split([' ', '=', '\n']).any(|word| word == version);
        output.status.success() && version.is_none_or(reports)
    };
    let found = [folder().join(prefix).join("bin").join(name), name.into()].into_iter().find(suits);
    if found.is_none() {
        let wanted = version.unwrap_or("any version");
        skip(&format!("found no {name} that suits ({wanted}); scripts/tools installs it"));
    }
    found
}
