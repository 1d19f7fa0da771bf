//! The load generator: one thread, many connections, each with one pipeline in flight.
//!
//! `redis-benchmark` is slower than the server under test. This one patches keys into prepared
//! requests, and knows every byte of every reply in advance, so checking them is one comparison.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mio::{Events, Interest, Poll, Token};
use slotraft_proto::number::parse_i64;
use slotraft_tests::client::encode;

const KEY_PREFIX: &str = "key:";
const DIGITS: usize = 12;
const SHORT_DIGITS: usize = 6;
/// A server that is silent for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Operation {
    Get,
    Set,
    /// SET with a deadline far ahead.
    SetEx,
    /// Commands whose replies vary. Those are counted, and checked for errors.
    #[value(skip)]
    Other(&'static str),
}

/// The data: key number `n` holds a value that starts with `n`.
#[derive(Clone, Copy, clap::Args)]
pub struct Shape {
    #[arg(long, default_value_t = 2_000_000)]
    pub keys: u64,
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(DIGITS as i64..))]
    pub value_size: u32,
    #[arg(long, default_value_t = 50)]
    pub connections: usize,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub shape: Shape,
    pub operation: Operation,
    pub pipeline: usize,
    /// End each pipeline with `WAITAOF 1 1 0`, which is how Redis's clients get durable writes.
    pub wait_for_aof: bool,
    /// The do-nothing server has no values to return, so only the size of its replies is checked.
    pub check_contents: bool,
    /// Never sleep, which needs a core of its own. Otherwise the server pays for waking this thread with
    /// each reply, as it would not for a client on another machine.
    pub spin: bool,
}

/// A request and its reply, with the places where a key's number goes.
pub struct Template {
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
    commands: usize,
    request_places: Vec<usize>,
    /// Those that take only the number's last digits.
    short_places: Vec<usize>,
    reply_places: Vec<usize>,
}

impl Template {
    pub fn new(operation: Operation, value_size: u32) -> Template {
        let (blank, short_blank) = ("#".repeat(DIGITS), "@".repeat(SHORT_DIGITS));
        let key = format!("{KEY_PREFIX}{blank}");
        let value = blank.clone() + &"v".repeat(value_size as usize - DIGITS);
        let (request, reply) = match operation {
            Operation::Get => (encode(&["GET", &key]), format!("${value_size}\r\n{value}\r\n")),
            Operation::Set => (encode(&["SET", &key, &value]), "+OK\r\n".into()),
            Operation::SetEx => (encode(&["SET", &key, &value, "EX", "86400"]), "+OK\r\n".into()),
            Operation::Other(text) => {
                let text = text.replace('#', &blank).replace('@', &format!("1{short_blank}"));
                let commands = text.split(" ; ").map(|command| Vec::from_iter(command.split(' ')));
                (commands.flat_map(|words| encode(&words)).collect(), String::new())
            }
        };
        let places = |text: &[u8], blank: &str| {
            String::from_utf8_lossy(text).match_indices(blank).map(|(at, _)| at).collect()
        };
        Template {
            commands: if let Operation::Other(text) = operation {
                text.split(" ; ").count()
            } else {
                1
            },
            request_places: places(&request, &blank),
            short_places: places(&request, &short_blank),
            reply_places: places(reply.as_bytes(), &blank),
            request,
            reply: reply.into(),
        }
    }
}

struct Connection {
    socket: mio::net::TcpStream,
    requests: Vec<u8>,
    sent: usize,
    expected: Vec<u8>,
    received: usize,
    /// If no reply is expected exactly: how many replies and elements have yet to come, and the part of
    /// one that has.
    uncounted: usize,
    partial: Vec<u8>,
    /// Whether it is registered to be told of room to write.
    blocked: bool,
}

impl Load {
    pub fn new(shape: Shape, operation: Operation, pipeline: usize) -> Load {
        Load { shape, operation, pipeline, wait_for_aof: false, check_contents: true, spin: false }
    }

    /// Writes every key once.
    pub fn fill(&self, port: u16) -> Result<()> {
        self.use_each(port, self.shape.keys, 0..self.shape.keys).map(drop)
    }

    /// Uses these keys in turn, and returns the commands per second.
    pub fn play(&self, port: u16, keys: &[u64]) -> Result<f64> {
        self.use_each(port, keys.len() as u64, keys.iter().copied())
    }

    fn use_each(
        &self,
        port: u16,
        count: u64,
        keys: impl Iterator<Item = u64> + Clone,
    ) -> Result<f64> {
        let (mut numbers, mut started) = (keys.cycle(), 0..count.div_ceil(self.pipeline as u64));
        self.drive(port, || numbers.next().unwrap_or(0), || started.next().is_some())
    }

    /// Uses uniformly chosen keys for `duration`, and returns the commands per second.
    pub fn run(&self, port: u16, duration: Duration) -> Result<f64> {
        let (mut rng, end) = (fastrand::Rng::new(), Instant::now() + duration);
        self.drive(port, || rng.u64(..self.shape.keys), || Instant::now() < end)
    }

    fn drive(
        &self,
        port: u16,
        mut next_key: impl FnMut() -> u64,
        mut go_on: impl FnMut() -> bool,
    ) -> Result<f64> {
        let template = Template::new(self.operation, self.shape.value_size);
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
        let connect = |number| self.connect(port, &template, &poll, Token(number));
        let mut connections =
            (0..self.shape.connections).map(connect).collect::<Result<Vec<_>>>()?;
        let mut start_next = |connection: &mut Connection| {
            let started = go_on();
            if started {
                connection.prepare(&template, self.pipeline, &mut next_key);
            }
            started
        };
        let (started, mut buffer, mut active, mut completed) =
            (Instant::now(), vec![0; 256 << 10], 0, 0);
        for (number, connection) in connections.iter_mut().enumerate() {
            active += usize::from(start_next(connection));
            connection.send(&poll, Token(number))?;
        }
        while active > 0 {
            let (waiting, timeout) =
                (Instant::now(), if self.spin { Duration::ZERO } else { PATIENCE });
            events.clear();
            while events.is_empty() {
                ensure!(waiting.elapsed() < PATIENCE, "the server stopped answering");
                poll.poll(&mut events, Some(timeout))?;
            }
            for event in &events {
                let connection = &mut connections[event.token().0];
                if event.is_readable() && connection.receive(&mut buffer, self.check_contents)? {
                    completed += self.pipeline;
                    active -= usize::from(!start_next(connection));
                }
                connection.send(&poll, event.token())?;
            }
        }
        Ok(completed as f64 / started.elapsed().as_secs_f64())
    }

    fn connect(
        &self,
        port: u16,
        template: &Template,
        poll: &Poll,
        token: Token,
    ) -> Result<Connection> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut socket = mio::net::TcpStream::from_std(socket);
        poll.registry().register(&mut socket, token, Interest::READABLE)?;
        let (mut requests, mut expected) =
            (template.request.repeat(self.pipeline), template.reply.repeat(self.pipeline));
        if self.wait_for_aof {
            requests.extend(encode(&["WAITAOF", "1", "1", "0"]));
            expected.extend(b"*2\r\n:1\r\n:1\r\n");
        }
        Ok(Connection {
            socket,
            sent: requests.len(),
            requests,
            received: expected.len(),
            expected,
            uncounted: 0,
            partial: vec![],
            blocked: false,
        })
    }
}

impl Connection {
    fn prepare(&mut self, template: &Template, pipeline: usize, mut next_key: impl FnMut() -> u64) {
        for turn in 0..pipeline {
            let digits = digits(next_key());
            let patch = |text: &mut [u8], places: &[usize], digits: &[u8]| {
                places.iter().for_each(|&at| text[at..at + digits.len()].copy_from_slice(digits));
            };
            let request = &mut self.requests[turn * template.request.len()..];
            patch(request, &template.request_places, &digits);
            patch(request, &template.short_places, &digits[DIGITS - SHORT_DIGITS..]);
            patch(
                &mut self.expected[turn * template.reply.len()..],
                &template.reply_places,
                &digits,
            );
        }
        self.uncounted = template.commands * pipeline;
        (self.sent, self.received) = (0, 0);
    }

    fn send(&mut self, poll: &Poll, token: Token) -> Result<()> {
        while self.sent < self.requests.len() {
            match self.socket.write(&self.requests[self.sent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => self.sent += written?,
            }
        }
        let blocked = self.sent < self.requests.len();
        if std::mem::replace(&mut self.blocked, blocked) != blocked {
            let interest =
                if blocked { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
            poll.registry().reregister(&mut self.socket, token, interest)?;
        }
        Ok(())
    }

    /// Returns whether this completed the pipeline.
    fn receive(&mut self, buffer: &mut [u8], check_contents: bool) -> Result<bool> {
        loop {
            let size = match self.socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Ok(0) => bail!("the server closed a connection"),
                read => read?,
            };
            let got = &buffer[..size];
            let complete = if self.expected.is_empty() {
                self.count(got)?
            } else {
                self.compare(got, check_contents)?
            };
            if complete || size < buffer.len() {
                return Ok(complete);
            }
        }
    }

    fn compare(&mut self, got: &[u8], check_contents: bool) -> Result<bool> {
        let wanted = self.expected.get(self.received..self.received + got.len());
        let right = wanted.is_some_and(|wanted| !check_contents || wanted == got);
        ensure!(right, "wrong reply: {}", got[..got.len().min(200)].escape_ascii());
        self.received += got.len();
        Ok(self.received == self.expected.len())
    }

    fn count(&mut self, got: &[u8]) -> Result<bool> {
        self.partial.extend_from_slice(got);
        let mut rest = &self.partial[..];
        while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
            ensure!(rest[0] != b'-', "error reply: {}", rest[..end].escape_ascii());
            let length = parse_i64(&rest[1..end - 1]).and_then(|it| usize::try_from(it).ok());
            let size = end + 1 + length.filter(|_| rest[0] == b'$').map_or(0, |length| length + 2);
            let Some(after) = rest.get(size..) else { break };
            self.uncounted = self.uncounted - 1 + length.filter(|_| rest[0] == b'*').unwrap_or(0);
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(self.uncounted == 0)
    }
}

fn digits(mut number: u64) -> [u8; DIGITS] {
    let mut digits = [b'0'; DIGITS];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    digits
}
