//! A stand-in for the Rust image, made of this machine's own programs.
//!
//! Its `cargo` only puts the binary under test where a release build would leave it, and every other
//! step of the Dockerfile runs as shipped. It also has `redis-cli`, to be a client in a container.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use slotraft_tests::tools;

use crate::docker::{docker, run, try_docker, try_run};

/// `ldd` is a script for bash.
const PROGRAMS: &str = "bash cp grep install ldd ln mkdir sh sleep strip";
const CARGO: &str =
    "#!/bin/sh\nmkdir -p target/release && ln -s /usr/bin/slotraft target/release\n";

pub struct Builder {
    /// Also a label on all that is made from this image, and the start of other images' names.
    pub name: String,
}

impl Builder {
    /// `None`, with a notice, where there is no engine that can run this machine's programs.
    pub fn import() -> Option<Builder> {
        if !cfg!(target_os = "linux") || try_docker(&["version"]).is_err() {
            tools::skip("found no Docker engine on Linux");
            return None;
        }
        let mut programs = Vec::from_iter(PROGRAMS.split(' ').map(|it| (it, locate(it.as_ref()))));
        programs.extend([("redis-cli", locate(&tools::redis_cli()?))]);
        programs.extend([("slotraft", locate(&tools::slotraft()))]);

        let folder = tempfile::tempdir().unwrap();
        let (root, archive) = (folder.path().join("root"), folder.path().join("root.tar"));
        lay_out(&root, &programs);
        run(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg("."));
        let name = format!("slotraft-test-{:08x}", fastrand::u32(..));
        let label = format!("LABEL {name}=yes");
        docker(&["import", "--change", &label, archive.to_str().unwrap(), &name]);
        Some(Builder { name })
    }

    /// The name for the image that the Dockerfile makes.
    pub fn product(&self) -> String {
        format!("{}-server", self.name)
    }

    /// Starts a container that is removed with this, if not before.
    pub fn start(&self, args: &[&str]) -> String {
        let label = format!("--label={}", self.name);
        docker(&[&["run", "--detach", &label], args].concat())
    }

    /// Runs `redis-cli` in a container on `network`, and returns all that it printed.
    pub fn redis_cli(&self, network: &str, args: &[&str]) -> String {
        let network = format!("--network={network}");
        let start = ["run", "--rm", &network, &self.name, "redis-cli"];
        try_docker(&[&start, args].concat()).unwrap_or_else(|output| output)
    }

    pub fn remove_containers(&self) {
        let containers = try_docker(&["ps", "--all", "--quiet", &self.filter()]);
        for container in containers.unwrap_or_default().lines() {
            let _ = try_docker(&["rm", "--force", "--volumes", container]);
        }
    }

    fn filter(&self) -> String {
        format!("--filter=label={}", self.name)
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        self.remove_containers();
        let _ = try_docker(&["rmi", &self.product()]);
        let images = try_docker(&["images", "--quiet", &self.filter()]).unwrap_or_default();
        for image in images.lines().chain([&*self.name]) {
            let _ = try_docker(&["rmi", image]);
        }
    }
}

fn locate(program: &Path) -> PathBuf {
    let folders = env::var_os("PATH").unwrap();
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(program));
    let found = candidates.find_map(|path| path.canonicalize().ok());
    found.unwrap_or_else(|| panic!("found no {}", program.display()))
}

/// Programs keep their paths, since some find their libraries from there, and get a link in /usr/bin.
fn lay_out(root: &Path, programs: &[(&str, PathBuf)]) {
    let bin = root.join("usr/bin");
    fs::create_dir_all(&bin).unwrap();
    symlink("usr/bin", root.join("bin")).unwrap();
    let mut files = BTreeSet::new();
    for (_, program) in programs {
        let libraries = try_run(Command::new("ldd").arg(program)).unwrap_or_default();
        files.extend(libraries.split_whitespace().filter(|it| it.starts_with('/')).map(Into::into));
        files.insert(program.clone());
    }
    run(Command::new("cp").args(["--parents", "--dereference"]).args(files).arg(root));
    for (name, program) in programs.iter().filter(|(name, _)| !bin.join(name).exists()) {
        symlink(program, bin.join(name)).unwrap();
    }
    fs::write(bin.join("cargo"), CARGO).unwrap();
    fs::set_permissions(bin.join("cargo"), Permissions::from_mode(0o755)).unwrap();
}
