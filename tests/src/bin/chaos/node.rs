//! One server process, with its own network namespace, disk and wall clock.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use slotraft_tests::disk::Disk;

use crate::network::{self, PORT, SEATS, SPARE};
use crate::setup::{Persistence, Setup};

/// How a node says that it gives up because of a full disk.
const FULL_DISK: [&str; 2] = ["No space left on device", "the disk takes no writes"];

pub struct Node {
    pub disk: Disk,
    number: usize,
    /// Variables, the program and its flags, as `env` takes them.
    command: Vec<String>,
    dir: PathBuf,
    log: PathBuf,
    process: Option<Child>,
    frozen: bool,
}

impl Node {
    pub fn prepare(number: usize, setup: &Setup, folder: &Path) -> Result<Node> {
        let dir = folder.join(format!("node{number}"));
        fs::create_dir(&dir)?;
        let disk = Disk::new(&dir, &dir.with_extension("shim"));
        let variables = disk.environment().map(|(name, it)| format!("{name}={}", it.display()));
        let mut command = Vec::from(variables);
        command.extend(setup.broken_rule.iter().map(|it| format!("SLOTRAFT_BREAK_RULE={it}")));
        command.push(setup.program.display().to_string());
        command.extend(flags(number, setup).split_whitespace().map(String::from));
        let log = dir.with_extension("log");
        Ok(Node { disk, number, command, dir, log, process: None, frozen: false })
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = network::on_node(self.number);
        command.arg("env").args(&self.command).current_dir(&self.dir).stdin(Stdio::null());
        self.process = Some(command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        self.frozen = false;
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.process.iter().try_for_each(|it| kill_process(Pid::from_child(it), signal))?)
    }

    pub fn set_frozen(&mut self, frozen: bool) -> Result<()> {
        if self.is_running() && std::mem::replace(&mut self.frozen, frozen) != frozen {
            self.signal(if frozen { Signal::STOP } else { Signal::CONT })?;
        }
        Ok(())
    }

    pub fn wipe(&self) -> Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        self.disk.settle();
        Ok(())
    }

    /// Notes whether the process has ended by itself, which is an error unless `may_exit`. A node may
    /// also give up if its disk is full as it starts, joins or leaves.
    pub fn reap(&mut self, may_exit: bool) -> Result<()> {
        if let Some(process) = &mut self.process
            && let Some(status) = process.try_wait()?
        {
            (self.process, self.frozen) = (None, false);
            let log = self.log()?;
            let last = log.lines().last().unwrap_or_default();
            let is_excused = may_exit || FULL_DISK.iter().any(|words| last.contains(words));
            ensure!(is_excused, "node {} stopped by itself ({status}): {last}", self.number);
        }
        Ok(())
    }

    /// Once the faults have ended: starts it again if it gave up on a full disk at the last moment.
    pub fn supervise(&mut self) -> Result<()> {
        self.reap(false)?;
        if self.is_running() { Ok(()) } else { self.start() }
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into())
    }

    pub fn check_for_panics(&self) -> Result<()> {
        match self.log()?.lines().find(|line| line.contains("panicked at")) {
            Some(line) => bail!("node {} panicked: {line}", self.number),
            None => Ok(()),
        }
    }
}

fn flags(number: usize, setup: &Setup) -> String {
    let persistence = match setup.persistence {
        Persistence::Always => "--appendonly yes --appendfsync always",
        Persistence::Everysec => "--appendonly yes --appendfsync everysec",
        Persistence::None => "--appendonly no",
    };
    // Small enough that a short absence ends in a snapshot, and that the log is rewritten unasked.
    let sizes = match setup.is_cramped {
        true => "--repl-backlog-size 16kb --auto-aof-rewrite-min-size 32kb",
        false => "",
    };
    let seats = Vec::from_iter((0..SEATS).map(|node| network::address(node).to_string()));
    let cluster = match number {
        // Our defaults, so that Redis fails over as soon.
        _ if setup.is_redis => "--cluster-node-timeout 500 --cluster-require-full-coverage no \
                                --repl-diskless-sync-delay 0"
            .into(),
        SPARE => String::new(),
        _ => format!("--cluster-nodes {} --cluster-replicas {}", seats.join(","), setup.copies - 1),
    };
    format!(
        "--bind {} --port {PORT} --protected-mode no --enable-debug-command yes \
         --loglevel verbose --cluster-enabled yes {cluster} {persistence} {sizes}",
        network::ip(number)
    )
}
