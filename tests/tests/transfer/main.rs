//! `slotraft import`, `backup` and `restore` between real processes. What arrived is judged by ordinary
//! commands, and not by the tool's own comparison.

#[allow(dead_code, reason = "only its files are needed here")]
#[path = "../access/authority.rs"]
mod authority;
mod backups;
mod cli;
mod data;
mod faults;
mod files;
mod live;
mod sites;

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use slotraft_tests::server::Running;
use slotraft_tests::{tools, wait_until};
use tempfile::NamedTempFile;

/// A run of the tool.
struct Tool {
    process: Running,
    output: NamedTempFile,
}

impl Tool {
    /// Arguments are separated by spaces.
    fn start(arguments: &str) -> Tool {
        Tool::start_program(Command::new(tools::slotraft()), arguments)
    }

    fn start_program(mut command: Command, arguments: &str) -> Tool {
        println!("$ {arguments}");
        let output = NamedTempFile::new().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        command.args(arguments.split_whitespace()).stdin(Stdio::null()).env_remove("REDISCLI_AUTH");
        Tool { process: Running(command.stdout(sink()).stderr(sink()).spawn().unwrap()), output }
    }

    /// Starts a live import, and returns once it follows.
    #[track_caller]
    fn follow(arguments: &str) -> Tool {
        let mut tool = Tool::start(&format!("import {arguments}"));
        tool.wait_for("Following");
        tool
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into()
    }

    #[track_caller]
    fn wait_for(&mut self, part: &str) {
        wait_until(&format!("the tool says {part:?}"), || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let has_said = self.text().contains(part);
            assert!(has_said || !has_ended, "the tool has ended");
            has_said
        });
    }

    fn interrupt(&self) {
        kill_process(Pid::from_child(&self.process.0), Signal::INT).unwrap();
    }

    #[track_caller]
    fn cut_over(self) -> String {
        self.interrupt();
        self.finish(0, "every value and deadline is equal")
    }

    /// Asserts the exit status and a part of the output, and returns all of that.
    #[track_caller]
    fn finish(mut self, code: i32, part: &str) -> String {
        wait_until("the tool ends", || self.process.0.try_wait().unwrap().is_some());
        assert_eq!(self.process.0.wait().unwrap().code(), Some(code));
        assert!(self.text().contains(part), "it did not say: {part}");
        self.text()
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        println!("{}", self.text());
    }
}

#[track_caller]
fn expect(arguments: &str, code: i32, part: &str) -> String {
    Tool::start(arguments).finish(code, part)
}

/// A transfer that must end in a true copy.
#[track_caller]
fn transfer(arguments: &str) -> String {
    expect(arguments, 0, "every value and deadline is equal")
}
