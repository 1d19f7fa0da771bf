//! A connection after `SYNC` or `PSYNC`: it sends a snapshot, if need be, and then the log as it commits.
//!
//! The stream is the log itself, byte for byte, so a follower's offsets are the log's and it can resume on
//! whichever node leads the shard next. That is also why a keep-alive is a log entry and not a `PING`.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Seek, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use slotraft_cluster::{Access, EMPTY_ENTRY, Offset, Outlet};
use slotraft_proto::number::parse_i64;
use slotraft_proto::rdb::{FileWriter, Records, Version};
use slotraft_proto::request::Parser;
use tokio::io::AsyncReadExt;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Connection;
use super::wire::Wire;
use crate::client::{Closed, Handle};
use crate::psync::{Feed, Stage};
use crate::server::Server;

/// How much is taken from the snapshot or the log at a time.
const PIECE_SIZE: usize = 256 << 10;
/// A follower sends nothing but short acknowledgements.
const MAX_INPUT: usize = 64 << 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How often a follower that waits for its snapshot is sent an empty line.
const NEWLINE_INTERVAL: Duration = Duration::from_secs(1);

struct Feeder<'a> {
    connection: &'a mut Connection,
    feed: Feed,
    parser: Parser,
    checks: Interval,
    /// How many bytes had been written when that last changed, and when that was.
    last_written: (u64, Instant),
}

impl Connection {
    pub(super) async fn feed(&mut self, feed: Feed) -> io::Result<()> {
        let mut checks = interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.wire.takes_mail = false;
        self.client.handle.profile.lock().is_leaving = false;
        self.client.handle.is_follower.store(true, Relaxed);
        let (parser, last_written) = (Parser::new(MAX_INPUT), (0, Instant::now()));
        let mut feeder = Feeder { connection: self, feed, parser, checks, last_written };
        let outcome = feeder.run().await;
        if let Err(cause) = &outcome {
            let handle = &feeder.connection.client.handle;
            tracing::info!("The follower at {} is no longer fed: {cause}", handle.peer);
        }
        outcome
    }
}

impl Feeder<'_> {
    async fn run(&mut self) -> io::Result<()> {
        match self.feed.outlet.as_ref().filter(|_| self.feed.is_resumed).map(Outlet::id) {
            Some(id) => write!(self.connection.wire.output, "+CONTINUE {id}\r\n")?,
            None => self.send_snapshot().await?,
        }
        if self.feed.outlet.is_some() {
            self.enter(Stage::Online);
            self.send_log().await?;
        }
        self.drain().await
    }

    fn enter(&self, stage: Stage) {
        let mut progress = self.feed.seat.progress.lock();
        (progress.stage, progress.last_heard) = (stage, Instant::now());
    }

    async fn send_snapshot(&mut self) -> io::Result<()> {
        metrics::counter!("slotraft_full_syncs_total").increment(1);
        let (server, seat) = (self.connection.server.clone(), self.feed.seat.clone());
        let (functions_only, id) = (self.feed.functions_only, server.shard.history_id());
        // The seat stays taken while the snapshot is, so hanging up cannot pile snapshots up.
        let taking = tokio::task::spawn_blocking(move || {
            let _seat = seat;
            if functions_only { export_functions(&server) } else { server.shard.export() }
        });
        let (file, offset) = match self.wait_for(taking).await?? {
            Ok(taken) => taken,
            Err(cause) => {
                write!(
                    self.connection.wire.output,
                    "-TRYAGAIN No snapshot was taken: {cause}\r\n"
                )?;
                return self.drain().await.and(Err(cause));
            }
        };
        if let Some(outlet) = &mut self.feed.outlet {
            // The snapshot is of the outlet's own history only if that still goes on.
            if outlet.tenure.is_over() || outlet.check().is_err() {
                return Err(io::Error::other("this node's role or data changed meanwhile"));
            }
            outlet.skip_to(offset);
        }
        let (output, size) = (&mut self.connection.wire.output, file.metadata()?.len());
        if self.feed.counts_offsets {
            let id = self.feed.outlet.as_ref().map_or(id, Outlet::id);
            write!(output, "+FULLRESYNC {id} {}\r\n", offset.0)?;
        }
        write!(output, "${size}\r\n")?;
        self.enter(Stage::GetsSnapshot);
        let (mut file, mut piece) = (tokio::fs::File::from_std(file), vec![0; PIECE_SIZE]);
        while let size @ 1.. = self.wait_for(file.read(&mut piece)).await?? {
            self.connection.wire.output.extend_from_slice(&piece[..size]);
            self.drain().await?;
        }
        Ok(())
    }

    /// Ends when the node has lost its office and all that it committed has been sent.
    async fn send_log(&mut self) -> io::Result<()> {
        let (lobby, mut entered) = (self.connection.worker.lobby.clone(), false);
        while let Some(outlet) = &mut self.feed.outlet {
            outlet.read(&mut self.connection.wire.output, PIECE_SIZE).map_err(io::Error::other)?;
            let (tenure, next) = (outlet.tenure.clone(), Offset(outlet.offset().0 + 1));
            self.drain().await?;
            let news =
                self.attend(|_, context| lobby.poll(&tenure, next, context.waker(), &mut entered));
            if news.await?.is_err() {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn drain(&mut self) -> io::Result<()> {
        self.attend(|is_flushed, _| if is_flushed { Poll::Ready(()) } else { Poll::Pending }).await
    }

    async fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> io::Result<T> {
        let mut future = pin!(future);
        self.attend(|_, context| future.as_mut().poll(context)).await
    }

    /// Sends, listens and keeps to the limits until `done`, which is told whether all has been sent.
    async fn attend<T>(
        &mut self,
        mut done: impl FnMut(bool, &mut Context<'_>) -> Poll<T>,
    ) -> io::Result<T> {
        poll_fn(|context| {
            while self.checks.poll_tick(context).is_ready() {
                self.check()?;
            }
            self.connection.wire.discard_mail()?;
            let is_flushed = self.connection.wire.poll_flush(context)?.is_ready();
            while self.connection.wire.poll_read(context, MAX_INPUT)?.is_ready() {
                self.listen()?;
            }
            done(is_flushed, context).map(Ok)
        })
        .await
    }

    fn listen(&mut self) -> io::Result<()> {
        let (wire, mut progress) = (&mut self.connection.wire, self.feed.seat.progress.lock());
        if wire.input_ended {
            return Err(io::Error::other("it has hung up"));
        }
        progress.last_heard = Instant::now();
        let size = self.parser.parse(wire.unconsumed(), usize::MAX).map_err(io::Error::other)?;
        for index in 0..self.parser.count() {
            let request = self.parser.request(index, wire.unconsumed());
            if request.arg(1).is_some_and(|option| option.eq_ignore_ascii_case(b"ack"))
                && let Some(offset @ 0..) = request.arg(2).and_then(parse_i64)
            {
                progress.acknowledged = progress.acknowledged.max(Offset(offset as u64));
                self.connection.server.shard.announce_change();
            }
        }
        wire.consume(size);
        Ok(())
    }

    fn check(&mut self) -> io::Result<()> {
        let Connection { server, client, wire, worker, .. } = &mut *self.connection;
        let (config, handle) = (server.settings.current(), &client.handle);
        let written = handle.traffic.written.load(Relaxed);
        if written != self.last_written.0 {
            self.last_written = (written, Instant::now());
        }
        let (quiet, progress) = (self.last_written.1.elapsed(), *self.feed.seat.progress.lock());
        let must_answer = self.feed.counts_offsets && progress.stage == Stage::Online;
        if (wire.unsent() > 0 && quiet > config.repl_timeout + NEWLINE_INTERVAL)
            || (must_answer && progress.last_heard.elapsed() > config.repl_timeout)
        {
            return Err(io::Error::other("it has stalled for longer than `repl-timeout`"));
        }
        if progress.stage == Stage::AwaitsSnapshot && quiet >= NEWLINE_INTERVAL {
            wire.output.push(b'\n');
        }
        let Some(outlet) = &self.feed.outlet else { return Ok(()) };
        outlet.check().map_err(io::Error::other)?;
        let lag = server.shard.end().ahead_of(outlet.offset()) as usize;
        limit_lag(wire, handle, lag, server)?;
        let is_idle = progress.stage == Stage::Online && lag == 0 && wire.unsent() == 0;
        if is_idle && quiet >= config.repl_ping_replica_period && log_keep_alive(server, outlet) {
            worker.lobby.appended();
        }
        Ok(())
    }
}

fn limit_lag(wire: &Wire, handle: &Handle, lag: usize, server: &Server) -> io::Result<()> {
    handle.traffic.owed.store(lag, Relaxed);
    let limits = server.settings.current().client_output_buffer_limit;
    match lag > Handle::MAX_UNREAD_MAIL {
        true => Err(wire.close(Closed::Overflow)),
        false => handle.check_output(handle.unsent(), &limits).map_err(|why| wire.close(why)),
    }
}

/// Like any entry, it is appended under a lock that stepping down has to pass through.
fn log_keep_alive(server: &Server, outlet: &Outlet) -> bool {
    let locks = server.keyspace.try_lock(&[]).filter(|locks| match locks.access() {
        _ if outlet.tenure.is_over() => false,
        Access::Primary(_) => true,
        access => access == Access::Replica && server.shard.is_mirror(),
    });
    locks.map(|_held| server.shard.append(EMPTY_ENTRY)).is_some()
}

fn export_functions(server: &Arc<Server>) -> io::Result<(File, Offset)> {
    // Libraries change under this lock, and are in the log by the time it is given back.
    let libraries = (server.keyspace.lock_keys(&[]), server.keyspace.libraries()).1;
    server.shard.wait_until_committed()?;
    let mut records = Records::default();
    libraries.sources().for_each(|source| records.push_library(source));
    let mut writer = FileWriter::new(server.shard.scratch_file()?, Version::Eleven, &[])?;
    writer.write(&records)?;
    let mut file = writer.finish()?;
    file.rewind()?;
    Ok((file, Offset(0)))
}
