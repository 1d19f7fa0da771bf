//! One real server process on loopback: slotraft, Redis or Valkey.
//!
//! A [`Server`] keeps its port and folder for as long as it lives, across restarts. Dropping it
//! kills the process and removes the folder; if the test is failing, it prints the log first.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::disk::{Disk, Unsynced};
use crate::port::Ports;
use crate::{Client, tools};

/// How long a test waits for something that should happen. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(5);
const LOG_LINES_SHOWN: usize = 200;

/// Polls `condition`, and fails the test if it does not come to hold within [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Every file in a folder and below it, with its contents.
pub fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

/// Keeps any other program from outliving a test that fails.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Server {
    program: PathBuf,
    flags: Vec<String>,
    process: Option<Child>,
    port: Ports,
    dir: PathBuf,
    disk: Option<Disk>,
    /// Holds `dir` and, beside it, the log: the server's folder has only the server's files.
    root: TempDir,
}

impl Server {
    /// Starts slotraft and waits until it answers.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::start_program(tools::slotraft(), flags)
    }

    /// Starts a program that takes redis-server's flags, and waits until it answers.
    #[track_caller]
    pub fn start_program(program: impl Into<PathBuf>, flags: &[&str]) -> Self {
        let mut server = Self::prepare(program, flags);
        server.restart();
        server
    }

    /// Reserves a port and a folder but starts nothing, for a test that must first know the port or
    /// put files in the folder. [`Server::restart`] starts it.
    pub fn prepare(program: impl Into<PathBuf>, flags: &[&str]) -> Self {
        let root =
            TempDir::with_prefix("slotraft-test-").expect("cannot create a temporary folder");
        let dir = root.path().join("data");
        fs::create_dir(&dir).expect("cannot create the server's folder");
        let (program, port) = (program.into(), Ports::reserve(1));
        let mut server =
            Self { program, flags: Vec::new(), process: None, port, dir, disk: None, root };
        server.set_flags(flags);
        server
    }

    /// Replaces the flags for later starts. The first may be the path of a configuration file.
    pub fn set_flags(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(|flag| flag.to_string()).collect();
    }

    /// Replaces the program for later starts, so that one server can open another's files.
    pub fn set_program(&mut self, program: impl Into<PathBuf>) {
        self.program = program.into();
    }

    /// Puts later starts on a disk that can be made to fail.
    pub fn use_faulty_disk(&mut self) {
        self.disk = Some(Disk::new(&self.dir, &self.root.path().join("disk")));
    }

    #[track_caller]
    pub fn disk(&self) -> &Disk {
        self.disk.as_ref().expect("the server is not on a faulty disk")
    }

    /// Kills a server that is on a faulty disk, and leaves its folder as a power cut would.
    #[track_caller]
    pub fn cut_power(&mut self, unsynced: Unsynced) {
        self.kill();
        self.disk().cut_power(unsynced);
    }

    /// Kills the server and empties its folder.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.dir).and_then(|()| fs::create_dir(&self.dir)).unwrap();
        self.disk.iter().for_each(Disk::settle);
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_some() && self.exit_status().is_none()
    }

    pub fn port(&self) -> u16 {
        self.port.first()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is not running").id()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port()).expect("cannot connect to the server")
    }

    /// All that the server has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into()
    }

    /// Starts the server on the same port and folder, and waits until it answers. A process that is
    /// still running is killed first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// Starts the server expecting it to give up, and returns what it printed in that attempt.
    #[track_caller]
    pub fn fail_to_start(&mut self) -> String {
        self.kill();
        let earlier = self.log().len();
        self.spawn();
        assert!(!self.wait_for_exit().success(), "the server exited without reporting failure");
        self.log().split_off(earlier)
    }

    /// As [`Server::restart`] without the wait, for starting several servers at once.
    #[track_caller]
    pub fn spawn(&mut self) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.log_path());
        let log = log.expect("cannot open the server's log");
        // The configuration file must come first, and the test's flags last so that they prevail.
        let has_file = self.flags.first().is_some_and(|first| !first.starts_with("--"));
        let (file, flags) = self.flags.split_at(usize::from(has_file));
        let process = Command::new(&self.program)
            .args(file)
            .args(["--bind", "127.0.0.1", "--port", &self.port().to_string(), "--dir"])
            .arg(&self.dir)
            .args(flags)
            .envs(self.disk.iter().flat_map(Disk::environment))
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("cannot share the server's log"))
            .stderr(log)
            .spawn();
        match process {
            Ok(process) => self.process = Some(process),
            Err(error) => panic!("cannot run {}: {error}", self.program.display()),
        }
    }

    /// Waits until the server has loaded its data and answers `PING`, if only to refuse it.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("the server answers PING", || {
            if let Some(status) = self.exit_status() {
                panic!("the server stopped while starting ({status})");
            }
            let reply = Client::connect(self.port()).and_then(|mut client| client.call(&["PING"]));
            reply.is_ok_and(|reply| !reply.error().is_some_and(|text| text.starts_with("LOADING")))
        });
    }

    /// Sends SIGKILL, if the server is running, and waits until the process is gone.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Either fails only if the process is gone already, and `drop` must not panic.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Sends SIGTERM and waits for the server to exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// Waits for the server to exit by itself, as it does after `SHUTDOWN`.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || self.exit_status().is_some());
        let status = self.exit_status().expect("the server has exited");
        self.process = None;
        status
    }

    /// Sends SIGSTOP, and returns once every thread has stopped. Connections stay open.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        // NOWAIT leaves an exit status for `Child` to collect, should the server have died instead.
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.system_pid()), options)
            .expect("cannot wait for the server to stop");
    }

    #[track_caller]
    pub fn wake(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    fn signal(&self, signal: Signal) {
        kill_process(self.system_pid(), signal).expect("cannot signal the server");
    }

    #[track_caller]
    fn system_pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("the server is not running"))
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let process = self.process.as_mut().expect("the server was not started");
        process.try_wait().expect("cannot check on the server")
    }

    fn log_path(&self) -> PathBuf {
        self.root.path().join("server.log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- log of {} on port {}\n{tail}", self.program.display(), self.port());
        }
    }
}
