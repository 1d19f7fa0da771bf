//! Running `docker` and its like.

use std::path::{Path, PathBuf};
use std::process::Command;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    match try_run(command) {
        Ok(output) => output,
        Err(output) => panic!("{command:?} failed:\n{output}"),
    }
}

pub fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if output.status.success() { Ok(out.trim().into()) } else { Err(format!("{out}{errors}")) }
}

#[track_caller]
pub fn docker(args: &[&str]) -> String {
    run(Command::new("docker").args(args))
}

pub fn try_docker(args: &[&str]) -> Result<String, String> {
    try_run(Command::new("docker").args(args))
}

/// Fills in a Go template with a container's properties.
#[track_caller]
pub fn inspect(container: &str, template: &str) -> String {
    docker(&["inspect", "--format", template, container])
}

#[track_caller]
pub fn address(container: &str) -> String {
    inspect(container, "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
}
