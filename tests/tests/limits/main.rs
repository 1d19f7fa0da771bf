//! Clients that ask for too much, of a server with default settings whose memory the system limits. Each
//! test ends by checking that a client who was there all along is still served. docs/limits.md lists the
//! tests of the other limits.
#![cfg(target_os = "linux")]

mod arguments;
mod clients;
mod sizes;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use slotraft_tests::following::info;
use slotraft_tests::{Client, Server, Value, wait_until};

const MB: usize = 1 << 20;

struct Capped {
    server: Server,
    bystander: Client,
    cap: usize,
}

impl Capped {
    /// The server is told its limit by `ulimit -m`, which Linux does not enforce. [`Self::assert_serves`]
    /// checks instead that a control group of that size would never have had to kill it.
    fn at(megabytes: usize) -> Capped {
        let (server, cap) = (Server::start(&[]), megabytes * MB);
        // The second protects the machine if the server fails the test.
        for (resource, bytes) in [(Resource::Rss, cap), (Resource::Data, cap + 8192 * MB)] {
            let limit = Rlimit { current: Some(bytes as u64), maximum: Some(bytes as u64) };
            prlimit(Pid::from_raw(server.pid() as i32), resource, limit).unwrap();
        }
        wait_until("the server knows its limit", || {
            number(&server, "slotraft_memory_ceiling") <= cap
        });
        Capped { bystander: server.client(), server, cap }
    }

    #[track_caller]
    fn run(&mut self, command: &[&str]) -> Value {
        let reply = self.bystander.call(command).unwrap();
        assert_eq!(reply.error(), None);
        reply
    }

    #[track_caller]
    fn assert_serves(&mut self) {
        let count = self.run(&["INCR", "bystander"]).integer().unwrap();
        assert_eq!(self.run(&["GET", "bystander"]), Value::bulk(count.to_string()));
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.server.pid())).unwrap();
        let size = |label| {
            let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap();
            line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
        };
        // The program's own pages can be dropped and read again.
        let peak = size("VmHWM:") - size("RssFile:");
        assert!(peak < self.cap, "it has taken {} MB", peak / MB);
    }
}

#[track_caller]
fn number(server: &Server, field: &str) -> usize {
    info(server, field).parse().unwrap()
}

#[track_caller]
fn assert_refused(reply: std::io::Result<Value>, cause: &str) {
    let reply = reply.unwrap();
    assert!(reply.error().is_some_and(|error| error.contains(cause)), "{:.200}", reply.to_string());
}

/// A command whose last words are `repeated` many times.
fn repeating<'a>(head: &'a str, repeated: &'a str, times: usize) -> Vec<&'a str> {
    head.split(' ').chain(std::iter::repeat_n(repeated.split(' '), times).flatten()).collect()
}
