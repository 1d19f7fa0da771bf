//! A node as an operator's tools meet it: the metrics port, `slotraft health`, init systems and the
//! samples in `deploy/`.

mod browser;
mod cluster;
mod lone;
mod port;
mod samples;
mod service;

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Output};

use slotraft_tests::port::Ports;
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Server, tools, wait_until};

/// A reserved `metrics-port`.
struct Monitor(Ports);

struct Response {
    status: u16,
    head: String,
    body: String,
}

/// A lone server with a metrics port.
fn monitored(flags: &[&str]) -> (Server, Monitor) {
    let monitor = Monitor::new();
    (Server::start(&[flags, &["--metrics-port", &monitor.port()]].concat()), monitor)
}

impl Monitor {
    fn new() -> Monitor {
        Monitor(Ports::reserve(1))
    }

    fn port(&self) -> String {
        self.0.first().to_string()
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.0.first()))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// `None` if the port is closed, or closes the connection unanswered.
    fn send(&self, request: &str) -> Option<Response> {
        let (mut stream, mut text) = (self.connect().ok()?, vec![]);
        // A refusal may come before the whole request is read, and then ends in a reset.
        let _ = stream.write_all(request.as_bytes());
        let _ = stream.read_to_end(&mut text);
        let (head, body) = str::from_utf8(&text).unwrap().split_once("\r\n\r\n")?;
        Some(Response {
            status: head[9..12].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        })
    }

    fn try_get(&self, path: &str) -> Option<Response> {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }

    #[track_caller]
    fn get(&self, path: &str) -> Response {
        self.try_get(path).expect("the port does not answer")
    }

    #[track_caller]
    fn wait_for_text(&self, path: &str, text: &str) -> Response {
        let mut response = None;
        wait_until(&format!("{path} shows {text:?}"), || {
            response = self.try_get(path).filter(|response| response.body.contains(text));
            response.is_some()
        });
        response.unwrap()
    }

    /// Waits for a whole line of `/metrics`, without its prefix.
    #[track_caller]
    fn wait_for_metric(&self, line: &str) {
        self.wait_for_text("/metrics", &format!("\nslotraft_{line}\n"));
    }
}

impl Response {
    /// The value of the first series that starts like this, after its prefix.
    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let start = format!("slotraft_{series}{}", if series.contains('{') { "" } else { " " });
        let line = self.body.lines().find(|line| line.starts_with(&start));
        let line = line.unwrap_or_else(|| panic!("no {start} in:\n{}", self.body));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

fn slotraft(args: &[&str]) -> Command {
    let mut command = Command::new(tools::slotraft());
    command.args(args).env_remove("REDISCLI_AUTH").env_remove("NOTIFY_SOCKET");
    command
}

/// The exit status, and all that was printed.
fn outcome(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap().trim().into())
}

fn health(args: &[&str]) -> (i32, String) {
    outcome(&mut slotraft(&[&["health", "--timeout", "30"], args].concat()))
}
