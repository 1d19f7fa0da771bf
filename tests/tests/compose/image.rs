//! The image on its own, as `docker run` starts it.

use std::fs;
use std::process::Command;

use slotraft_tests::wait_until;

use crate::builder::Builder;
use crate::docker::{address, docker, inspect, repository, run, try_docker};

#[test]
fn the_image_is_closed_to_strangers_runs_unprivileged_and_stops_cleanly() {
    let Some(builder) = Builder::import() else { return };
    let build = |args: &[&str]| {
        let base = format!("--build-arg=BUILDER={}", builder.name);
        docker(&[&["build", "--quiet", &base, repository().to_str().unwrap()], args].concat())
    };
    build(&["--tag", &builder.product()]);
    let container = builder.start(&[&builder.product()]);
    let wait_until_ready = || {
        wait_until("it is ready", || {
            try_docker(&["exec", &container, "slotraft", "health"]).is_ok()
        })
    };
    wait_until_ready();

    let processes = docker(&["top", &container, "-o", "pid,uid"]);
    assert_eq!(processes.split_whitespace().nth(3), Some("999"), "{processes}");
    let refusal = builder.redis_cli("bridge", &["-h", &address(&container), "PING"]);
    assert!(refusal.contains("DENIED"), "{refusal}");

    let its_loopback = format!("container:{container}");
    assert_eq!(builder.redis_cli(&its_loopback, &["SET", "kept", "yes"]), "OK");
    docker(&["stop", &container]);
    assert_eq!(inspect(&container, "{{.State.ExitCode}}"), "0");
    docker(&["start", &container]);
    wait_until_ready();
    assert_eq!(builder.redis_cli(&its_loopback, &["GET", "kept"]), "yes");

    // The real cargo must be content with what .dockerignore lets through.
    let stage = builder.start(&[&build(&["--target", "build"]), "sleep", "0"]);
    let copy = tempfile::tempdir().unwrap();
    docker(&["cp", &format!("{stage}:/src/."), copy.path().to_str().unwrap()]);
    run(Command::new(env!("CARGO")).args(["tree", "--locked", "--offline"]).current_dir(&copy));
    assert!(copy.path().join(".cargo/config.toml").exists());
    assert!(!copy.path().join(".git").exists());
}

#[test]
fn the_builder_has_the_rust_that_the_workspace_needs() {
    for file in ["Dockerfile", "compose.yaml", "compose.sentinel.yaml"] {
        let text = fs::read_to_string(repository().join(file)).unwrap();
        assert!(text.contains(concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-")), "{file}");
    }
}
