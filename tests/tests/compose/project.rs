//! One of the compose files, running under a name of its own.

use std::process::Command;
use std::{fs, thread};

use slotraft_tests::port::Ports;
use slotraft_tests::{tools, wait_until};
use tempfile::NamedTempFile;

use crate::builder::Builder;
use crate::docker::{docker, inspect, repository, run, try_run};

/// The plug-in, then the program that stands alone.
const COMPOSE: [&[&str]; 2] = [&["docker", "compose"], &["docker-compose"]];

pub struct Project {
    pub builder: Builder,
    compose: &'static [&'static str],
    file: &'static str,
    /// By the variable that sets each.
    ports: Vec<(String, Ports)>,
    /// Takes the place of `.env`, which may be the developer's own.
    env_file: NamedTempFile,
}

impl Project {
    pub fn new(file: &'static str, port_variables: Vec<String>) -> Option<Project> {
        let works =
            |it: &&[&str]| try_run(Command::new(it[0]).args(&it[1..]).arg("version")).is_ok();
        let Some(compose) = COMPOSE.into_iter().find(works) else {
            tools::skip("found no Docker Compose");
            return None;
        };
        let ports = port_variables.into_iter().map(|name| (name, Ports::reserve(1))).collect();
        let (builder, env_file) = (Builder::import()?, NamedTempFile::new().unwrap());
        Some(Project { builder, compose, file, ports, env_file })
    }

    pub fn port(&self, variable: &str) -> u16 {
        self.ports.iter().find(|(name, _)| name == variable).unwrap().1.first()
    }

    pub fn set_password(&self, password: &str) {
        fs::write(&self.env_file, format!("SLOTRAFT_PASSWORD='{password}'\n")).unwrap();
    }

    #[track_caller]
    pub fn compose(&self, args: &[&str]) -> String {
        run(self.command().args(args))
    }

    #[track_caller]
    pub fn container(&self, service: &str) -> String {
        let filters = [("project", &*self.builder.name), ("service", service)]
            .map(|(label, value)| format!("--filter=label=com.docker.compose.{label}={value}"));
        docker(&["ps", "--all", "--quiet", &filters[0], &filters[1]])
    }

    pub fn network(&self) -> String {
        format!("{}_default", self.builder.name)
    }

    /// Runs `redis-cli` in another container on the project's network.
    pub fn redis_cli(&self, args: &[&str]) -> String {
        self.builder.redis_cli(&self.network(), args)
    }

    /// Starts a container that takes the network's first free address.
    pub fn take_an_address(&self) -> String {
        self.builder.start(&["--network", &self.network(), &self.builder.name, "sleep", "600"])
    }

    /// Waits for the image's health check to pass in every container.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        let containers = self.compose(&["ps", "--quiet"]);
        assert!(!containers.is_empty());
        for container in containers.lines() {
            wait_until("each container is healthy", || {
                inspect(container, "{{.State.Health.Status}}") == "healthy"
            });
        }
    }

    /// Checks that each container publishes its ports on loopback only.
    pub fn check_bindings(&self) {
        let containers = self.compose(&["ps", "--quiet"]);
        let lists = Vec::from_iter(containers.lines().map(|it| docker(&["port", it]))).join("\n");
        assert_eq!(lists.lines().count(), self.ports.len(), "{lists}");
        assert!(lists.lines().all(|binding| binding.contains("-> 127.0.0.1:")), "{lists}");
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.compose[0]);
        command
            .args(&self.compose[1..])
            .args(["--project-name", &self.builder.name, "--file", self.file, "--env-file"])
            .arg(self.env_file.path())
            .current_dir(repository())
            .env_remove("SLOTRAFT_PASSWORD")
            .env("SLOTRAFT_BUILDER", &self.builder.name)
            .env("SLOTRAFT_IMAGE", self.builder.product())
            .envs(self.ports.iter().map(|(name, port)| (name, port.first().to_string())));
        command
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = try_run(self.command().args(["logs", "--no-color", "--tail=60"]));
            eprintln!("{}", logs.unwrap_or_else(|output| output));
        }
        // They would keep the network in use.
        self.builder.remove_containers();
        let _ = try_run(self.command().args(["down", "--volumes", "--timeout=0"]));
    }
}
