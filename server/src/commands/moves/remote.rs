//! Sending `MIGRATE`'s commands to the client port of any server that speaks RESP.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use slotraft_proto::request;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::migrate::Options;
use crate::command::CommandError;
use crate::server::Server;
use crate::transport::Outbound;

/// The timeout is for each step, as in Redis, so a large value may take longer in all.
const WRITE_SIZE: usize = 64 << 10;
const MAX_REPLY: u64 = 4096;
const MAX_IDLE: Duration = Duration::from_secs(10);

/// Each connection holds a reference.
static OPEN: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

const NOT_SENT: CommandError =
    CommandError::fixed("IOERR error or timeout writing to target instance");
pub const NO_ANSWER: CommandError =
    CommandError::fixed("IOERR error or timeout reading to target instance");

pub fn refusal(cause: impl std::fmt::Display) -> CommandError {
    CommandError::general(format_args!("Target instance replied with error: {cause}"))
}

/// Returns which of the `count` commands are known to have succeeded, and the first failure.
pub async fn send(
    server: &Server,
    options: &Options<'_>,
    kept: &mut Option<Box<Remote>>,
    commands: &[u8],
    count: usize,
) -> (Vec<bool>, Result<(), CommandError>) {
    let mut restored = vec![];
    let outcome = converse(server, options, kept, commands, count, &mut restored).await;
    (restored, outcome)
}

async fn converse(
    server: &Server,
    options: &Options<'_>,
    kept: &mut Option<Box<Remote>>,
    commands: &[u8],
    count: usize,
    restored: &mut Vec<bool>,
) -> Result<(), CommandError> {
    let (mut opening, db) = (vec![], options.db.to_string());
    if !options.credentials.is_empty() {
        request::encode(&mut opening, &[&[&b"AUTH"[..]], &options.credentials[..]].concat());
    }
    request::encode(&mut opening, &["SELECT", &db]);
    let (terms, patience) =
        ([options.host, options.port, &opening].map(Vec::from), options.timeout);
    let mut link = match kept.take().take_if(|link| link.terms == terms && link.is_usable()) {
        Some(link) => Remote { patience, ..*link },
        None => {
            let dial = async { server.secure(connect(options).await?).await };
            let stream = within(patience, dial).await.ok_or(NOT_SENT)?;
            let mut link = Remote {
                stream: BufReader::new(stream),
                terms,
                patience,
                used: Instant::now(),
                _counted: OPEN.clone(),
            };
            // The keys wait for these replies, or a refused `SELECT` would put them in the wrong database.
            link.write(&opening).await?;
            for _ in 0..1 + usize::from(!options.credentials.is_empty()) {
                link.read().await??;
            }
            link
        }
    };
    link.write(commands).await?;
    let mut outcome = Ok(());
    for _ in 0..count {
        let reply = link.read().await?;
        restored.push(reply.is_ok());
        outcome = outcome.and(reply);
    }
    *kept = Some(Box::new(Remote { used: Instant::now(), ..link }));
    outcome
}

async fn connect(options: &Options<'_>) -> io::Result<TcpStream> {
    let port = str::from_utf8(options.port).ok().and_then(|port| port.parse::<u16>().ok());
    let address = str::from_utf8(options.host).ok().zip(port);
    let stream = TcpStream::connect(address.ok_or(io::ErrorKind::InvalidInput)?).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Whether the command's host is another name for this one.
pub async fn is_same_host(known: &str, options: &Options<'_>) -> bool {
    let named = String::from_utf8_lossy(options.host);
    let compare = async {
        let known = Vec::from_iter(lookup_host((known, 0)).await?);
        Ok(lookup_host((&*named, 0)).await?.any(|address| known.contains(&address)))
    };
    known == named || within(options.timeout, compare).await == Some(true)
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> Option<T> {
    timeout(patience, work).await.ok()?.ok()
}

/// The connection of a client's last `MIGRATE`, which its next may use again.
pub struct Remote {
    stream: BufReader<Box<dyn Outbound>>,
    /// The host, the port and the commands that it was opened with.
    terms: [Vec<u8>; 3],
    patience: Duration,
    used: Instant,
    _counted: Arc<()>,
}

impl Remote {
    pub fn open_count() -> usize {
        Arc::strong_count(&OPEN) - 1
    }

    /// False if the other end has hung up, or may have.
    fn is_usable(&mut self) -> bool {
        let read =
            Pin::new(&mut self.stream).poll_fill_buf(&mut Context::from_waker(Waker::noop()));
        read.is_pending() && self.used.elapsed() < MAX_IDLE
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), CommandError> {
        for piece in bytes.chunks(WRITE_SIZE) {
            within(self.patience, self.stream.write_all(piece)).await.ok_or(NOT_SENT)?;
        }
        within(self.patience, self.stream.flush()).await.ok_or(NOT_SENT)
    }

    /// The inner result is the server's reply.
    async fn read(&mut self) -> Result<Result<(), CommandError>, CommandError> {
        let (mut line, mut limited) = (vec![], (&mut self.stream).take(MAX_REPLY));
        within(self.patience, limited.read_until(b'\n', &mut line)).await.ok_or(NO_ANSWER)?;
        match line.strip_suffix(b"\r\n") {
            Some(b"+OK") => Ok(Ok(())),
            Some([b'-', text @ ..]) => Ok(Err(refusal(String::from_utf8_lossy(text)))),
            _ => Err(NO_ANSWER),
        }
    }
}
