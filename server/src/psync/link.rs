//! The replica's end of `PSYNC`: a snapshot if one is needed, and then every change. It blocks, and every
//! wait has a limit.
//!
//! Only whole transactions are handed out, and the [`Position`] moves only past what has been handed out,
//! so a later link that resumes there neither repeats nor skips a command.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use slotraft_proto::number::parse_i64;
use slotraft_proto::request::{self, OwnedRequest, Parser, Request};

use super::payload::Payload;
use crate::admin::client::{Client, Refused, Stream, is_timeout};

/// The longest that [`Link::read`] waits.
const POLL: Duration = Duration::from_millis(100);
const ACK_INTERVAL: Duration = Duration::from_secs(1);
const READ_SIZE: usize = 256 << 10;
const MAX_LINE: usize = 4096;
/// The largest command or transaction. Redis takes no request above 1 GB unless it is told to.
const MAX_CHANGE: u64 = 4 << 30;
/// Valkey sends field deadlines only to a replica that names a version that has them.
const VALKEY_VERSION: &str = "9.0.0";

/// A point in a source's history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The source's replication id.
    pub id: String,
    /// Comparable with `master_repl_offset` in its `INFO`.
    pub offset: u64,
    /// The database that its stream has selected there.
    pub db: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The data is to be replaced by [`Link::snapshot`].
    Full,
    /// Changes go on from the position that was asked for.
    Resumed,
}

/// One command, or those of one transaction, each with its database.
#[derive(Debug, Default)]
pub struct Change {
    pub commands: Vec<(usize, OwnedRequest)>,
    /// The offset after it.
    pub end: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// It lacks the command or forbids it, so asking again is of no use.
    #[error("it refuses PSYNC: {0}")]
    Refused(String),
    /// It is loading, has lost its own primary, or the connection failed.
    #[error(transparent)]
    Failed(#[from] io::Error),
}

pub struct Link {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
    patience: Duration,
    last_heard: Instant,
    last_spoke: Instant,
    /// What has arrived. All before `taken` is done with.
    pub(super) input: Vec<u8>,
    pub(super) taken: usize,
    pub(super) payload: Option<Payload>,
    parser: Parser,
    pub(super) position: Position,
    /// A transaction whose `EXEC` has yet to come, with its bytes so far and the database selected in it.
    open: Option<(Change, u64, usize)>,
    confirmed: u64,
    /// The source wants to hear as soon as this offset is confirmed.
    asked: Option<u64>,
}

impl Link {
    /// Takes over a connection that has logged in. A source that is silent for `patience` is given up.
    /// `port` is what it lists as this replica's.
    pub fn new(mut client: Client, port: u16, patience: Duration) -> io::Result<Link> {
        let port = port.to_string();
        for options in [
            &["REPLCONF", "listening-port", &port][..],
            &["REPLCONF", "capa", "eof", "capa", "psync2"],
            &["REPLCONF", "version", VALKEY_VERSION],
        ] {
            // A source that lacks an option does without it.
            if let Err(error) = client.ask(options)
                && !error.is::<Refused>()
            {
                return Err(io::Error::other(error));
            }
        }
        let (stream, socket) = client.into_parts();
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(patience))?;
        Ok(Link {
            stream,
            socket,
            patience,
            last_heard: Instant::now(),
            last_spoke: Instant::now(),
            input: vec![],
            taken: 0,
            payload: None,
            parser: Parser::new(MAX_CHANGE as usize),
            position: Position::default(),
            open: None,
            confirmed: 0,
            asked: None,
        })
    }

    /// Shutting this down, from any thread, makes the call that is waiting fail.
    pub fn socket(&self) -> io::Result<TcpStream> {
        self.socket.try_clone()
    }

    /// Asks for all that follows `resume`, or else for everything. Call it once.
    pub fn start(&mut self, resume: Option<&Position>) -> Result<Start, SyncError> {
        match resume {
            Some(at) => self.send(&["PSYNC", &at.id, &(at.offset + 1).to_string()])?,
            None => self.send(&["PSYNC", "?", "-1"])?,
        }
        let line = self.line()?;
        let start = match (&Vec::from_iter(line.split(' '))[..], resume) {
            (["+FULLRESYNC", id, offset], _) => {
                let offset = offset.parse::<i64>().ok().and_then(|it| it.try_into().ok());
                let offset = offset.ok_or_else(|| unexpected(&line))?;
                self.position = Position { id: (*id).into(), offset, db: 0 };
                self.payload = Some(Payload::Awaited);
                Start::Full
            }
            // After a failover the same history goes on under another id.
            (["+CONTINUE", id @ ..], Some(at)) => {
                let id = id.first().map_or(at.id.clone(), |id| (*id).into());
                self.position = Position { id, ..*at };
                self.confirmed = at.offset;
                Start::Resumed
            }
            (["-LOADING" | "-NOMASTERLINK" | "-MASTERDOWN" | "-BUSY" | "-TRYAGAIN", ..], _) => {
                return Err(io::Error::other(&line[1..]).into());
            }
            _ if line.starts_with('-') => return Err(SyncError::Refused(line[1..].into())),
            _ => return Err(unexpected(&line).into()),
        };
        self.asked = Some(0);
        Ok(start)
    }

    /// Where the snapshot, or the last [`Self::read`], ended.
    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.elapsed()
    }

    /// The changes that have arrived. It waits a tenth of a second at most, and may return none.
    /// `PING`, `REPLCONF`, `SELECT`, `MULTI` and `EXEC` are dealt with here.
    pub fn read(&mut self) -> io::Result<Vec<Change>> {
        if self.payload.is_some() {
            io::copy(&mut self.snapshot(), &mut io::sink())?;
        }
        self.keep_alive()?;
        let before = self.position.offset;
        let mut changes = self.parse()?;
        if self.position.offset == before {
            self.receive()?;
            changes = self.parse()?;
        }
        Ok(changes)
    }

    /// Says that all up to `offset` is safe with this replica, which is what the source's `WAIT` counts.
    pub fn confirm(&mut self, offset: u64) -> io::Result<()> {
        self.confirmed = offset;
        self.keep_alive()
    }

    /// Call it every few seconds while too busy to read, or the source hangs up.
    pub fn keep_alive(&mut self) -> io::Result<()> {
        let is_due = self.last_spoke.elapsed() >= ACK_INTERVAL;
        if self.payload.is_some() {
            // An acknowledgement would say that the snapshot has been loaded.
            return if is_due { self.write(b"\n") } else { Ok(()) };
        }
        if self.asked.take_if(|asked| *asked <= self.confirmed).is_some() || is_due {
            self.send(&["REPLCONF", "ACK", &self.confirmed.to_string()])?;
        }
        Ok(())
    }

    fn parse(&mut self) -> io::Result<Vec<Change>> {
        let mut changes = vec![];
        loop {
            let input = &self.input[self.taken..];
            let size = self.parser.parse(input, 1).map_err(invalid)?;
            let is_open = self.open.is_some();
            let pending = self.open.as_ref().map_or(0, |(_, bytes, _)| *bytes);
            if size == 0 && pending + input.len() as u64 > MAX_CHANGE {
                return Err(invalid("it sent a command or transaction of over 4 GB"));
            } else if size == 0 {
                return Ok(changes);
            }
            let (change, bytes, db) =
                self.open.get_or_insert_with(|| (Change::default(), 0, self.position.db));
            (self.taken, *bytes) = (self.taken + size, *bytes + size as u64);
            let request = (self.parser.count() > 0).then(|| self.parser.request(0, input));
            let mut is_whole = !is_open;
            match request {
                Some(it) if is(it, 0, "multi") => is_whole = false,
                Some(it) if is(it, 0, "exec") => is_whole = true,
                Some(it) if is(it, 0, "select") => {
                    let number = it.arg(1).and_then(parse_i64).and_then(|it| it.try_into().ok());
                    *db = number.ok_or_else(|| invalid("it selected an invalid database"))?;
                }
                Some(it) if is(it, 0, "replconf") && is(it, 1, "getack") => {
                    self.asked = Some(self.position.offset);
                }
                Some(it) if !is(it, 0, "replconf") && !is(it, 0, "ping") => {
                    change.commands.push((*db, it.into()));
                }
                _ => {}
            }
            if let Some((change, bytes, db)) = self.open.take_if(|_| is_whole) {
                (self.position.offset, self.position.db) = (self.position.offset + bytes, db);
                if !change.commands.is_empty() {
                    changes.push(Change { end: self.position.offset, ..change });
                }
            }
        }
    }

    /// The next line, past the empty ones that a source sends while it prepares a snapshot.
    pub(super) fn line(&mut self) -> io::Result<String> {
        loop {
            let input = &self.input[self.taken..];
            match memchr::memchr(b'\n', input) {
                Some(end) => {
                    let line = String::from_utf8_lossy(input[..end].trim_ascii()).into_owned();
                    self.taken += end + 1;
                    if !line.is_empty() {
                        return Ok(line);
                    }
                }
                None if input.len() > MAX_LINE => return Err(invalid("it sent an endless line")),
                None => self.receive()?,
            }
        }
    }

    /// Adds to `input` what arrives within [`POLL`].
    pub(super) fn receive(&mut self) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.taken));
        if self.input.is_empty() {
            self.input.shrink_to(2 * READ_SIZE);
        }
        let had = self.input.len();
        // Waiting goes through the small buffer, so that an idle link clears no large one.
        let first = match self.stream.fill_buf() {
            Ok([]) => return Err(io::Error::other("it closed the connection")),
            Ok(first) => first,
            Err(error) if !is_timeout(&error) && error.kind() != ErrorKind::Interrupted => {
                return Err(error);
            }
            Err(_) if self.last_heard.elapsed() < self.patience => return Ok(()),
            Err(_) => {
                let cause = format!("it has been silent for {} s", self.patience.as_secs());
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
        };
        self.input.extend_from_slice(first);
        let size = self.input.len() - had;
        self.stream.consume(size);
        if size == self.stream.capacity() {
            self.input.resize(had + size + READ_SIZE, 0);
            // The next call meets any error again.
            let more = self.stream.read(&mut self.input[had + size..]).unwrap_or(0);
            self.input.truncate(had + size + more);
        }
        self.last_heard = Instant::now();
        Ok(())
    }

    fn send(&mut self, command: &[&str]) -> io::Result<()> {
        let mut encoded = vec![];
        request::encode(&mut encoded, command);
        self.write(&encoded)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.last_spoke = Instant::now();
        self.stream.get_mut().write_all(bytes)?;
        self.stream.get_mut().flush()
    }
}

fn is(request: Request<'_>, index: usize, word: &str) -> bool {
    request.arg(index).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

pub(super) fn unexpected(line: &str) -> io::Error {
    invalid(format_args!("it answered PSYNC with {line:.200?}"))
}
